//! Time, and sleeping until a descriptor is ready.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;
use std::time::Duration;

use sheetbend_core::Instant;

/// The monotonic clock.
#[inline]
pub(crate) fn now() -> Instant {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: The pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Instant::from_nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// The deadline that a timeout starting now gives.
#[inline]
pub(crate) fn after(timeout: Option<Duration>) -> Instant {
    timeout.map_or(Instant::NEVER, |timeout| now() + timeout.into())
}

/// Descriptors to sleep on, and afterwards which of them are ready. It can be used again.
#[derive(Default)]
pub(crate) struct PollSet {
    entries: Vec<libc::pollfd>,
    /// How often to try a socket before giving up, for a thread that polls instead of sleeping.
    pub(crate) spins: usize,
}

impl PollSet {
    pub(crate) fn clear(&mut self) {
        self.entries.clear();
        self.spins = 0;
    }

    pub(crate) fn add(&mut self, source: &impl AsRawFd) {
        self.entries.push(libc::pollfd {
            fd: source.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        });
    }

    pub(crate) fn add_with_output(&mut self, source: &impl AsRawFd, has_output: bool) {
        let events = if has_output { libc::POLLIN | libc::POLLOUT } else { libc::POLLIN };
        self.entries.push(libc::pollfd { fd: source.as_raw_fd(), events, revents: 0 });
    }

    /// Sleeps until one is ready, a signal comes or the deadline passes, and says whether one is.
    pub(crate) fn wait(&mut self, deadline: Instant) -> io::Result<bool> {
        let timeout = (deadline != Instant::NEVER).then(|| timespec((deadline - now()).into()));
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: The pointer and count describe the vector, and the timeout is null or live.
        match unsafe {
            libc::ppoll(self.entries.as_mut_ptr(), self.entries.len() as _, timeout, ptr::null())
        } {
            ready @ 0.. => Ok(ready > 0),
            _ => match io::Error::last_os_error() {
                error if error.kind() == io::ErrorKind::Interrupted => Ok(false),
                error => Err(error),
            },
        }
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.entries.iter().map(|entry| entry.fd)
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn assume_ready(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.revents = libc::POLLIN);
    }

    pub(crate) fn is_ready(&self, source: &impl AsRawFd) -> bool {
        self.events(source.as_raw_fd()) != 0
    }

    /// Whether a read is worth trying: it is ready, or was not watched.
    pub(crate) fn may_be_ready(&self, source: &impl AsRawFd) -> bool {
        self.entries.iter().all(|entry| entry.fd != source.as_raw_fd() || entry.revents != 0)
    }

    pub(crate) fn has_error(&self, source: &impl AsRawFd) -> bool {
        self.events(source.as_raw_fd()) & libc::POLLERR != 0
    }

    fn events(&self, fd: RawFd) -> libc::c_short {
        self.entries.iter().find(|entry| entry.fd == fd).map_or(0, |entry| entry.revents)
    }
}

/// Wakes a thread that sleeps in a [`PollSet`].
pub(crate) struct Bell(File);

impl Bell {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: The call takes no pointers.
        match unsafe { libc::eventfd(0, libc::EFD_NONBLOCK | libc::EFD_CLOEXEC) } {
            // SAFETY: The descriptor is new, so nothing else owns it.
            fd @ 0.. => Ok(Self(unsafe { File::from_raw_fd(fd) })),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub(crate) fn ring(&self) {
        // It fails only if it is ringing already.
        let _ = (&self.0).write(&1u64.to_ne_bytes());
    }

    pub(crate) fn silence(&self) {
        // It fails only if it is silent already.
        let _ = (&self.0).read(&mut [0; 8]);
    }
}

impl AsRawFd for Bell {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Wakes a thread that sleeps in a [`PollSet`], at a time that other threads can put off.
pub(crate) struct Alarm(OwnedFd);

impl Alarm {
    pub(crate) fn new() -> io::Result<Self> {
        // SAFETY: The call takes no pointers.
        match unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC) } {
            // SAFETY: The descriptor is new, so nothing else owns it.
            fd @ 0.. => Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) })),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Silences it until `delay`, which is not zero, has passed.
    pub(crate) fn set(&self, delay: Duration) {
        let once =
            libc::itimerspec { it_interval: timespec(Duration::ZERO), it_value: timespec(delay) };
        // SAFETY: The pointer is to a live local. Only bad arguments would fail.
        unsafe { libc::timerfd_settime(self.as_raw_fd(), 0, &once, ptr::null_mut()) };
    }
}

impl AsRawFd for Alarm {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

fn timespec(span: Duration) -> libc::timespec {
    libc::timespec { tv_sec: span.as_secs().min(1 << 30) as _, tv_nsec: span.subsec_nanos() as _ }
}

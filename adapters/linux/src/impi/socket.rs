//! The clock, and waiting on TCP sockets.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time;

use sheetbend_core::{Duration, Instant};
use socket2::{SockRef, TcpKeepalive};

/// The monotonic clock, in the core's terms.
#[derive(Clone, Copy)]
pub(super) struct Clock(time::Instant);

impl Clock {
    pub(super) fn start() -> Self {
        Self(time::Instant::now())
    }

    pub(super) fn now(self) -> Instant {
        Instant::ZERO + self.0.elapsed().into()
    }
}

/// The sockets to sleep on. Callers then try them all, since the sets are small.
#[derive(Default)]
pub(super) struct WaitSet(Vec<libc::pollfd>);

impl WaitSet {
    /// Wakes for input or a close, and for room to write if `has_output`.
    pub(super) fn add(&mut self, socket: &impl AsRawFd, has_output: bool) {
        let events = if has_output { libc::POLLIN | libc::POLLOUT } else { libc::POLLIN };
        self.0.push(libc::pollfd { fd: socket.as_raw_fd(), events, revents: 0 });
    }

    pub(super) fn wait(self, deadline: Option<Instant>, now: Instant) -> io::Result<()> {
        let millis = deadline.map_or(-1, |deadline| {
            (deadline - now).as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX)
        });
        self.poll(millis).map(drop)
    }

    pub(super) fn any_ready(self) -> io::Result<bool> {
        self.poll(0)
    }

    fn poll(mut self, millis: i32) -> io::Result<bool> {
        // SAFETY: the pointer and the length describe `self.0`, which outlives the call.
        let ready = unsafe { libc::poll(self.0.as_mut_ptr(), self.0.len() as _, millis) };
        match (ready, io::Error::last_os_error()) {
            (..0, error) if !is_transient(&error) => Err(error),
            _ => Ok(ready > 0),
        }
    }
}

pub(super) fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// What a non-blocking stream has ready, perhaps nothing. `None` once it has ended or failed.
pub(super) fn receive<'a>(mut stream: &TcpStream, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    match stream.read(buffer) {
        Ok(0) => None,
        Ok(len) => Some(&buffer[..len]),
        Err(error) => is_transient(&error).then_some(&[]),
    }
}

/// Sends what a non-blocking stream has room for. `None` once it has failed.
pub(super) fn send(mut stream: &TcpStream, bytes: &[u8]) -> Option<usize> {
    if bytes.is_empty() {
        return Some(0);
    }
    match stream.write(bytes) {
        Ok(len) => Some(len),
        Err(error) => is_transient(&error).then_some(0),
    }
}

/// Prepares a connection between a client and the server.
///
/// IMPI is silent while a job runs, so only keep-alive probes can find a machine that has vanished.
pub(super) fn configure(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    const PROBES: u32 = 5;
    // The kernel takes whole seconds, up to 32,767.
    let seconds = |span: time::Duration| time::Duration::from_secs(span.as_secs().clamp(1, 32_767));
    let half = time::Duration::from(timeout) / 2;
    let keepalive = TcpKeepalive::new()
        .with_time(seconds(half))
        .with_interval(seconds(half / PROBES))
        .with_retries(PROBES);
    SockRef::from(stream).set_tcp_keepalive(&keepalive)?;
    stream.set_nodelay(true)
}

/// A span for a socket option, where zero would mean no limit or be refused.
pub(super) fn socket_timeout(span: Duration) -> time::Duration {
    time::Duration::from(span).max(time::Duration::from_millis(1))
}

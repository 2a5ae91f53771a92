//! Several descriptors as one, for another event loop to watch.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use super::poll::PollSet;

/// Readable whenever one of its descriptors is.
pub(crate) struct Epoll(OwnedFd);

impl Epoll {
    pub(crate) fn watching(sources: &PollSet) -> io::Result<Self> {
        // SAFETY: The call takes no pointers.
        let this = match unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) } {
            // SAFETY: The descriptor is new, so nothing else owns it.
            fd @ 0.. => Self(unsafe { OwnedFd::from_raw_fd(fd) }),
            _ => return Err(io::Error::last_os_error()),
        };
        for source in sources.descriptors() {
            let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
            // SAFETY: The pointer is to a live local.
            if unsafe { libc::epoll_ctl(this.as_raw_fd(), libc::EPOLL_CTL_ADD, source, &mut event) }
                != 0
            {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(this)
    }
}

impl AsRawFd for Epoll {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

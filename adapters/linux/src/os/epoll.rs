//! Several descriptors as one, for another event loop to watch.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use super::poll::PollSet;

/// Readable whenever one of its descriptors is.
pub(crate) struct Epoll(OwnedFd);

impl Epoll {
    pub(crate) fn watching(sources: &PollSet) -> io::Result<Self> {
        let descriptor = epoll::create(CreateFlags::CLOEXEC)?;
        for source in sources.descriptors() {
            epoll::add(&descriptor, source, EventData::new_u64(0), EventFlags::IN)?;
        }
        Ok(Self(descriptor))
    }
}

impl AsRawFd for Epoll {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

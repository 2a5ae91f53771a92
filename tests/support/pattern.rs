//! Contents in which a lost, repeated or misplaced byte shows.

use std::sync::LazyLock;

use sheetbend_core::{ConnectionId, Endpoint, Error};

/// Prime, so that no whole number of frames or windows is a period.
const PERIOD: usize = 1_000_003;

static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; PERIOD];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes.repeat(2)
});

/// Up to a megabyte of the endless pattern, from `offset` on.
fn window(offset: u64, length: usize) -> &'static [u8] {
    &BYTES[(offset % PERIOD as u64) as usize..][..length.min(PERIOD)]
}

/// `length` bytes of the pattern, from `offset` on.
pub fn pattern(offset: u64, length: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(length);
    while bytes.len() < length {
        bytes.extend(window(offset + bytes.len() as u64, length - bytes.len()));
    }
    bytes
}

/// One end of a stream that writes the pattern, and checks that it reads the pattern.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    /// How much to write before finishing.
    pub length: u64,
    /// How much has been written.
    pub written: u64,
    /// How much has been read.
    pub read: u64,
    /// The end of the stream has been read.
    pub has_ended: bool,
}

impl Flow {
    /// An end that writes `length` bytes.
    pub fn new(length: u64) -> Self {
        Self { length, ..Self::default() }
    }

    /// Writes until it would block or has finished.
    pub fn write(&mut self, endpoint: &mut Endpoint<'_>, id: ConnectionId) -> Result<(), Error> {
        while self.written < self.length {
            let bytes = window(self.written, (self.length - self.written) as usize);
            self.written += endpoint.write(id, bytes)? as u64;
        }
        endpoint.finish(id)
    }

    /// Reads until it would block or the stream has ended.
    pub fn read(&mut self, endpoint: &mut Endpoint<'_>, id: ConnectionId) -> Result<(), Error> {
        while !self.has_ended {
            let bytes = endpoint.fill_buf(id)?;
            let length = bytes.len();
            assert!(bytes == window(self.read, length), "wrong bytes at offset {}", self.read);
            endpoint.consume(id, length);
            self.read += length as u64;
            self.has_ended = length == 0;
        }
        Ok(())
    }

    /// Does both. Succeeds once this end has read everything, and so has the other.
    pub fn pump(&mut self, endpoint: &mut Endpoint<'_>, id: ConnectionId) -> Result<(), Error> {
        all_of([self.write(endpoint, id), self.read(endpoint, id), endpoint.poll_drained(id)])
    }
}

/// The outcome of calls that run side by side: a failure, or else that one would block.
pub fn all_of<const N: usize>(outcomes: [Result<(), Error>; N]) -> Result<(), Error> {
    let errors = || outcomes.into_iter().filter_map(Result::err);
    errors().find(|&error| error != Error::WouldBlock).or(errors().next()).map_or(Ok(()), Err)
}

//! The two simulated carriers behind one interface.

use sheetbend_core::Error;
use sheetbend_sim::StreamPair;
use sheetbend_tests::{End, Scene, seconds};

/// A call on one end of a stream.
pub(super) enum Call {
    Read(usize),
    Write(Vec<u8>),
    Flush,
    Finish,
    Drained,
    Close,
}

pub(super) trait Carrier {
    /// Returns the bytes that were read or written.
    fn call(&mut self, end: usize, call: &Call) -> Result<Vec<u8>, Error>;

    /// Lets something happen, and says whether anything could.
    fn step(&mut self) -> bool;
}

pub(super) struct Frames<'f, 's, 'a> {
    pub(super) scene: &'f mut Scene<'s, 'a>,
    pub(super) ends: [End; 2],
}

fn read(
    length: usize,
    into: impl FnOnce(&mut [u8]) -> Result<usize, Error>,
) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; length];
    into(&mut bytes).map(|length| bytes[..length].to_vec())
}

impl Carrier for Frames<'_, '_, '_> {
    fn call(&mut self, end: usize, call: &Call) -> Result<Vec<u8>, Error> {
        let (node, id) = self.ends[end];
        let endpoint = &mut self.scene[node];
        match call {
            Call::Read(length) => return read(*length, |bytes| endpoint.read(id, bytes)),
            Call::Write(bytes) => return Ok(bytes[..endpoint.write(id, bytes)?].to_vec()),
            Call::Flush => endpoint.flush(id)?,
            Call::Finish => endpoint.finish(id)?,
            Call::Drained => endpoint.poll_drained(id)?,
            Call::Close => endpoint.close(id),
        }
        Ok(Vec::new())
    }

    fn step(&mut self) -> bool {
        let limit = self.scene.now() + seconds(60);
        self.scene.next_event(limit).is_some()
    }
}

impl Carrier for StreamPair<'_> {
    fn call(&mut self, end: usize, call: &Call) -> Result<Vec<u8>, Error> {
        let stream = &mut self[end];
        match call {
            Call::Read(length) => return read(*length, |bytes| stream.read(bytes)),
            Call::Write(bytes) => return Ok(bytes[..stream.write(bytes)?].to_vec()),
            Call::Flush => stream.flush(),
            Call::Finish => stream.finish(),
            Call::Drained => stream.poll_drained()?,
            Call::Close => {
                stream.finish();
                stream.stop_reading();
            }
        }
        Ok(Vec::new())
    }

    fn step(&mut self) -> bool {
        self.step()
    }
}

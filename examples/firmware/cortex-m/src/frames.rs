//! What the scenarios send: ten frames of random lengths, and then an empty one.

use fastrand::Rng;

use crate::nic::SETTINGS;

/// A frame starts with the length of its payload, little-endian.
pub const PREFIX: usize = 4;
/// Twice what a stream can have in flight.
const LARGEST_PAYLOAD: usize = 2 * SETTINGS.buffer_size as usize * SETTINGS.window as usize;
const COUNT: usize = 10;

pub type Frame = heapless::Vec<u8, { PREFIX + LARGEST_PAYLOAD }>;

/// The same seed gives the same frames, so a reader knows what to expect.
pub struct Frames {
    random: Rng,
    made: usize,
}

impl Frames {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), made: 0 }
    }
}

impl Iterator for Frames {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        let length = match self.made {
            ..COUNT => self.random.usize(1..=LARGEST_PAYLOAD),
            COUNT => 0,
            _ => return None,
        };
        self.made += 1;
        // Random bytes, because a uniform payload would hide buffers that changed places.
        let payload = (0..length).map(|_| self.random.u8(..));
        Some((length as u32).to_le_bytes().into_iter().chain(payload).collect())
    }
}

/// The size of the frame that starts with `bytes`, or of its prefix until that is there.
pub fn size(bytes: &[u8]) -> usize {
    PREFIX + bytes.first_chunk().map_or(0, |&prefix| u32::from_le_bytes(prefix) as usize)
}

//! Everything unpredictable that an endpoint needs, drawn from one seed.

use core::hash::Hasher;

use siphasher::sip::SipHasher24;

/// Keeps the outputs for different purposes apart.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Incarnation,
    Magic,
    Token,
    Nonce,
    Bucket,
    Cookie,
}

pub(super) struct Secret(SipHasher24);

impl Secret {
    pub(super) fn new(seed: &[u8; 16]) -> Self {
        Self(SipHasher24::new_with_key(seed))
    }

    /// A pseudo-random function. The parts for one purpose always have the same lengths.
    #[inline(never)]
    pub(super) fn derive(&self, purpose: Purpose, parts: &[&[u8]]) -> u64 {
        let mut hasher = self.0;
        hasher.write(&[purpose as u8]);
        parts.iter().for_each(|part| hasher.write(part));
        hasher.finish()
    }
}

//! Round-trip times, in ticks.

/// The estimator of RFC 6298, and the path's minimum.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Rtt {
    pub(super) smoothed: u32,
    variation: u32,
    pub(super) minimum: u32,
}

impl Rtt {
    /// Assumes 2 ms. Guessing low costs a longer path a few probes and nothing else.
    pub(super) const UNMEASURED: Self = Self { smoothed: 1 << 15, variation: 0, minimum: u32::MAX };

    #[inline]
    pub(super) fn handle_sample(self, sample: u32) -> Self {
        if self.minimum == u32::MAX {
            return Self { smoothed: sample, variation: sample / 2, minimum: sample };
        }
        Self {
            smoothed: self.smoothed - self.smoothed / 8 + sample / 8,
            variation: self.variation - self.variation / 4 + self.smoothed.abs_diff(sample) / 4,
            minimum: self.minimum.min(sample),
        }
    }

    #[inline]
    pub(super) fn jitter(self) -> u32 {
        self.variation.saturating_mul(2)
    }

    /// Twice the path's round trip with its queues empty, or zero if that is unknown.
    #[inline]
    pub(super) fn path(self) -> u64 {
        if self.minimum == u32::MAX { 0 } else { 2 * u64::from(self.minimum) }
    }

    /// How long an acknowledgement may take, apart from late timers.
    #[inline]
    pub(super) fn patience(self) -> u64 {
        u64::from(self.smoothed) + 4 * u64::from(self.variation)
    }
}

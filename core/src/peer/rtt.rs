//! Round-trip times, kept in ticks so that they fit 32 bits.

use crate::{Duration, Instant};

const TICK_SHIFT: u32 = 6;

/// An instant's low bits, in ticks of 64 ns. Differences hold for 274 s.
#[inline]
pub(super) fn stamp(now: Instant) -> u32 {
    (now.as_nanos() >> TICK_SHIFT) as u32
}

#[inline]
pub(super) fn to_ticks(span: Duration) -> u32 {
    u32::try_from(span.as_nanos() >> TICK_SHIFT).unwrap_or(u32::MAX)
}

#[inline]
pub(super) fn from_ticks(ticks: u64) -> Duration {
    Duration::from_nanos(ticks << TICK_SHIFT)
}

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
    pub(super) fn path(self) -> Duration {
        from_ticks(if self.minimum == u32::MAX { 0 } else { 2 * u64::from(self.minimum) })
    }

    /// How long an acknowledgement may take, apart from late timers.
    #[inline]
    pub(super) fn patience(self) -> Duration {
        from_ticks(u64::from(self.smoothed) + 4 * u64::from(self.variation))
    }
}

//! A path's round-trip time.

use crate::base::time::Ticks;

/// The estimator of RFC 6298 section 2, and the least sample.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Rtt {
    smoothed: Ticks,
    variation: Ticks,
    /// The largest value until there is a sample.
    minimum: Ticks,
}

impl Rtt {
    /// Assumes 2 ms. Guessing low costs a longer path a few probes and nothing else.
    pub(super) const UNMEASURED: Self =
        Self { smoothed: Ticks(1 << 15), variation: Ticks::ZERO, minimum: Ticks::MAX };

    #[inline]
    pub(super) fn on_sample(self, sample: Ticks) -> Self {
        if !self.is_measured() {
            return Self { smoothed: sample, variation: sample / 2, minimum: sample };
        }
        // These are weighted means, so they cannot overflow.
        let (smoothed, variation) = (self.smoothed.0, self.variation.0);
        Self {
            smoothed: Ticks(smoothed - smoothed / 8 + sample.0 / 8),
            variation: Ticks(variation - variation / 4 + smoothed.abs_diff(sample.0) / 4),
            minimum: self.minimum.min(sample),
        }
    }

    /// Starts the minimum afresh, for a route that may have grown longer.
    pub(super) fn with_minimum(self, minimum: Ticks) -> Self {
        Self { minimum, ..self }
    }

    #[inline]
    pub(super) fn is_measured(self) -> bool {
        self.minimum != Ticks::MAX
    }

    #[inline]
    pub(super) fn smoothed(self) -> Ticks {
        self.smoothed
    }

    /// The round trip with every queue empty, or the largest value if there is no sample.
    #[inline]
    pub(super) fn minimum(self) -> Ticks {
        self.minimum
    }

    /// How far a sample may lie from the mean by chance alone.
    #[inline]
    pub(super) fn jitter(self) -> Ticks {
        self.variation * 2
    }

    /// The probe timeout before any margin or back-off, as in RFC 9002 section 6.2.1.
    #[inline]
    pub(super) fn probe_timeout(self) -> Ticks {
        self.smoothed + self.variation * 4
    }
}

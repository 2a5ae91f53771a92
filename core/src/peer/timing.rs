//! Time in units that fit 32 bits, and an endpoint's timers in those units.

use crate::{Config, Duration, Instant};

const TICK_SHIFT: u32 = 6;
const COARSE_SHIFT: u32 = 20;

/// An instant's low bits, in ticks of 64 ns. Differences hold for 274 s.
#[inline]
pub(super) fn stamp(now: Instant) -> u32 {
    (now.as_nanos() >> TICK_SHIFT) as u32
}

/// An instant's low bits, in units of about a millisecond. Differences hold for 52 days.
#[inline]
pub(super) fn coarse(now: Instant) -> u32 {
    (now.as_nanos() >> COARSE_SHIFT) as u32
}

/// The end of the unit that `earlier` names.
pub(super) fn from_coarse(earlier: u32, now: Instant) -> Instant {
    let units = (now.as_nanos() >> COARSE_SHIFT) - u64::from(coarse(now).wrapping_sub(earlier));
    Instant::from_nanos(units << COARSE_SHIFT | ((1 << COARSE_SHIFT) - 1))
}

#[inline]
pub(super) fn to_ticks(span: Duration) -> u32 {
    u32::try_from(span.as_nanos() >> TICK_SHIFT).unwrap_or(u32::MAX)
}

#[inline]
pub(super) fn from_ticks(ticks: u64) -> Duration {
    Duration::from_nanos(ticks << TICK_SHIFT)
}

/// What follows from a [`Config`]'s timers. The integers are ticks.
pub(super) struct Timing {
    pub(super) target_delay: u32,
    pub(super) slack: u32,
    /// The longest wait between tries, so that dozens must fail before a peer is lost.
    pub(super) retry_interval: u32,
    /// How long an acknowledgement waits for a frame to ride on.
    pub(super) acknowledgement_delay: Duration,
}

impl Timing {
    pub(super) fn new(config: &Config) -> Self {
        let slack = to_ticks(config.timer_slack);
        Self {
            target_delay: to_ticks(config.target_delay),
            slack,
            retry_interval: to_ticks(Duration::from_nanos(config.timeout.as_nanos() / 32)),
            acknowledgement_delay: from_ticks((slack / 4).into()),
        }
    }

    /// The silence after which a peer is pinged: a quarter of the timeout.
    pub(super) fn keepalive(&self) -> Duration {
        from_ticks(8 * u64::from(self.retry_interval))
    }

    pub(super) fn between_pings(&self) -> Duration {
        from_ticks(self.retry_interval.into())
    }

    /// The most that pacing holds a frame back. On a path with wild jitter the window shrinks to
    /// nothing, and a handshake behind other frames must still make its deadline.
    pub(super) fn longest_pause(&self) -> u32 {
        self.retry_interval / 8
    }
}

//! The lengths of an endpoint's timers. See the table in "Between peers" in docs/wire.md.

use crate::base::config::Config;
use crate::base::time::{Duration, Ticks};

/// What follows from a [`Config`]'s timeout, timer slack and target delay.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    /// How long a peer may be silent, or acknowledge nothing, before it is lost.
    pub(super) timeout: Duration,
    /// The longest wait between tries, so that dozens must fail before a peer is lost.
    pub(super) retry_interval: Ticks,
    /// How late either host may be with a timer.
    pub(super) slack: Ticks,
    /// The queueing delay that congestion control aims for.
    pub(super) target_delay: Ticks,
}

impl Timing {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            timeout: config.timeout,
            retry_interval: Ticks::of(Duration::from_nanos(config.timeout.as_nanos() / 32)),
            slack: Ticks::of(config.timer_slack),
            target_delay: Ticks::of(config.target_delay),
        }
    }

    /// The silence after which a peer is pinged.
    pub(super) fn keepalive(&self) -> Duration {
        Duration::from_nanos(8 * self.retry_interval.duration().as_nanos())
    }

    /// How long an acknowledgement waits for a frame to ride on.
    #[inline]
    pub(super) fn max_ack_delay(&self) -> Duration {
        (self.slack / 4).duration()
    }

    /// The most time's worth of frames that pacing lets leave together.
    #[inline]
    pub(super) fn burst(&self) -> Ticks {
        self.slack / 8
    }

    /// The most that pacing holds a frame back. On a path with wild jitter the window shrinks to
    /// nothing, and a handshake behind other frames must still make its deadline.
    pub(super) fn longest_pause(&self) -> Ticks {
        self.retry_interval / 8
    }
}

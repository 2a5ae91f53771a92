//! Whether a peer is still there, as a pure function of time. See the timers in "Between peers" in
//! docs/wire.md.

use super::timing::Timing;
use crate::base::cause::Departure;
use crate::base::time::{Instant, Ticks};

#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Liveness {
    /// When the last sound packet came from the peer.
    heard_at: Instant,
    /// When the oldest unacknowledged frame became the oldest.
    progress_at: Instant,
    /// The application has asked for a ping, and no `PONG` has come since.
    awaits_pong: bool,
    /// How long the last such ping took.
    last_round_trip: Ticks,
}

/// What to do about a peer that is not lost yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Alive {
    pub(super) sends_ping: bool,
    /// When to check again, if nothing happens first.
    pub(super) check_at: Instant,
}

impl Liveness {
    /// The state of a free slot.
    pub(super) const UNUSED: Self = Self {
        heard_at: Instant::ZERO,
        progress_at: Instant::ZERO,
        awaits_pong: false,
        last_round_trip: Ticks::ZERO,
    };

    /// A packet has come from the peer, or the wait for its first one begins.
    #[inline]
    pub(super) fn on_heard(self, now: Instant) -> Self {
        Self { heard_at: now, ..self }
    }

    /// The oldest frame has been acknowledged, or the first one has been sent.
    #[inline]
    pub(super) fn on_progress(self, now: Instant) -> Self {
        Self { progress_at: now, ..self }
    }

    /// The application wants pings until one is answered.
    pub(super) fn on_ping_request(self) -> Self {
        Self { awaits_pong: true, ..self }
    }

    pub(super) fn on_pong(self, round_trip: Ticks) -> Self {
        Self { awaits_pong: false, last_round_trip: round_trip, ..self }
    }

    pub(super) fn last_round_trip(self) -> Ticks {
        self.last_round_trip
    }

    pub(super) fn awaits_pong(self) -> bool {
        self.awaits_pong
    }

    /// Decides whether the peer is lost. `has_unacked` says whether frames wait for it.
    pub(super) fn check(
        self,
        now: Instant,
        has_unacked: bool,
        timing: &Timing,
    ) -> Result<Alive, Departure> {
        let last_sign =
            if has_unacked { self.heard_at.min(self.progress_at) } else { self.heard_at };
        let lost_at = last_sign + timing.timeout;
        let keepalive_at = self.heard_at + timing.keepalive;
        if now >= lost_at {
            // A peer that answers keepalives is there, so it is the frames that do not get through.
            let answers_keepalives = now < keepalive_at + timing.keepalive;
            return Err(if answers_keepalives { Departure::Stalled } else { Departure::Silent });
        }
        let sends_ping = self.awaits_pong || now >= keepalive_at;
        let ping_at =
            if sends_ping { now + timing.retry_interval.duration() } else { keepalive_at };
        Ok(Alive { sends_ping, check_at: lost_at.min(ping_at) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::config::Config;
    use crate::base::time::Duration;

    fn at(millis: u64) -> Instant {
        Instant::ZERO + Duration::from_millis(millis)
    }

    /// With a timeout of 32 × 64 ms, pings start after 512 ms, and repeat every 64 ms.
    fn check(liveness: Liveness, millis: u64, has_unacked: bool) -> Result<Alive, Departure> {
        let config = Config { timeout: Duration::from_millis(2048), ..Config::HOST };
        liveness.check(at(millis), has_unacked, &Timing::new(&config))
    }

    #[test]
    fn a_quiet_peer_is_pinged_and_a_silent_one_is_lost() {
        let quiet = Liveness::UNUSED.on_heard(at(1000));
        assert_eq!(check(quiet, 1511, false), Ok(Alive { sends_ping: false, check_at: at(1512) }));
        assert_eq!(check(quiet, 1512, false), Ok(Alive { sends_ping: true, check_at: at(1576) }));
        assert_eq!(check(quiet, 3047, false), Ok(Alive { sends_ping: true, check_at: at(3048) }));
        assert_eq!(check(quiet, 3048, false), Err(Departure::Silent));
    }

    #[test]
    fn a_peer_that_is_heard_stalls_only_if_frames_wait_for_it() {
        let heard = Liveness::UNUSED.on_progress(at(1000)).on_heard(at(3000));
        assert_eq!(check(heard, 3048, true), Err(Departure::Stalled));
        assert_eq!(check(heard, 3048, false), Ok(Alive { sends_ping: false, check_at: at(3512) }));
    }

    #[test]
    fn a_ping_of_the_applications_is_repeated_until_it_is_answered() {
        let pinging = Liveness::UNUSED.on_ping_request();
        assert!(check(pinging, 1, false).unwrap().sends_ping);
        assert!(!check(pinging.on_pong(Ticks(1)), 1, false).unwrap().sends_ping);
    }
}

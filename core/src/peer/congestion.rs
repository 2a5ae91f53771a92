//! The congestion window, as a pure function of delay and loss.
//!
//! It follows Swift (Kumar et al., SIGCOMM 2020): the window grows while queueing delay is under
//! a target, shrinks in proportion to the excess at most once a round trip, and below one frame
//! becomes a pause between frames. Loss is handled as in TCP Westwood: the window drops to what
//! the path holds with its queue empty, so loss that comes with no queue costs next to nothing.
//! As in CoDel (RFC 8289), delay counts only once it has lasted: a host that was not scheduled
//! looks like a queue, but only for one flight.

use super::rtt::Rtt;
use super::timing::Timing;
use crate::base::time::{Ticks, Timestamp};
use crate::wire::sequence::{PacketNumber, Sequence};

/// One frame, in the window's fixed point.
const FRAME: u32 = 1 << 16;
const SMALLEST: u32 = FRAME / 256;
const LARGEST: u32 = Sequence::WINDOW * FRAME;

/// In a window of up to this many frames, a lost frame often has too few behind it to show the loss.
const NARROW: u32 = 32;

/// Frames that may leave back to back: one segmentation-offload send.
const BURST: u32 = 64;

#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Congestion {
    /// In units of 1 / [`FRAME`] of a frame.
    window: u32,
    /// Since when every round trip has been over the target.
    late_since: Option<Timestamp>,
    state: State,
}

/// The states of RFC 9002 section 7.3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum State {
    /// The window doubles each round trip, until the first sign of a queue.
    SlowStart,
    CongestionAvoidance,
    /// The window has been cut. News of packets before `start` cannot cut it again.
    Recovery {
        start: PacketNumber,
    },
}

/// What an acknowledgement says about the path.
#[derive(Clone, Copy, Debug)]
pub(super) struct Feedback {
    /// How many frames it newly acknowledges.
    pub(super) acked: u32,
    /// Whether it shows that any frame was lost.
    pub(super) any_lost: bool,
    /// Frames in flight before it came.
    pub(super) in_flight: u32,
    /// The round trip that it measured, or else the smoothed one.
    pub(super) round_trip: Ticks,
    /// The packet that reached the peer last.
    pub(super) latest_received: PacketNumber,
    /// The packet that this end sends next.
    pub(super) next_packet: PacketNumber,
    /// When it arrived.
    pub(super) now: Timestamp,
}

impl Congestion {
    /// The initial window is that of RFC 6928.
    pub(super) const START: Self =
        Self { window: 10 * FRAME, late_since: None, state: State::SlowStart };

    /// How many frames may be in flight. It is at least one.
    #[inline]
    pub(super) fn frames(self) -> u32 {
        // The window is never zero, and so this rounds up.
        (self.window - 1) / FRAME + 1
    }

    /// Whether loss has left so few frames in flight that one more is likely to be the last.
    /// Below a frame, loss is from a queue that many share, and a quick probe only adds to it.
    #[inline]
    pub(super) fn is_narrow(self) -> bool {
        self.state != State::SlowStart && (FRAME + 1..=NARROW * FRAME).contains(&self.window)
    }

    /// Whether the window can shrink no further.
    #[inline]
    pub(super) fn is_smallest(self) -> bool {
        self.window == SMALLEST
    }

    /// How long to wait after sending `sent` frames, if there is a wait.
    #[inline]
    pub(super) fn pause(self, sent: u32, in_flight: u32, rtt: Rtt) -> Option<Ticks> {
        let time_for_a_window = if self.window < 2 * FRAME {
            // So few acknowledgements come that they cannot clock a fraction of a frame.
            rtt.smoothed()
        } else if in_flight > BURST {
            // Twice the window's rate only breaks up bursts.
            rtt.minimum().min(rtt.smoothed()) / 2
        } else {
            return None;
        };
        let share = u64::from(sent) * u64::from(FRAME) * u64::from(time_for_a_window.0);
        Some(Ticks(u32::try_from(share / u64::from(self.window.max(1))).unwrap_or(u32::MAX)))
    }

    #[inline]
    pub(super) fn on_ack(mut self, feedback: &Feedback, rtt: Rtt, timing: &Timing) -> Self {
        if let State::Recovery { start } = self.state
            && feedback.latest_received.since(start) >= 0
        {
            self.state = State::CongestionAvoidance;
        }
        if feedback.any_lost {
            return self.on_loss(feedback, rtt);
        }
        // A sender that leaves its window unused neither caused the delay nor needs more, as in
        // RFC 9002 section 7.8.
        if 2 * feedback.in_flight < self.frames() {
            return Self { late_since: None, ..self };
        }
        self.on_delay(feedback, rtt, timing)
    }

    #[cold]
    fn on_loss(self, feedback: &Feedback, rtt: Rtt) -> Self {
        let queueing = feedback.round_trip - rtt.minimum();
        if self.window <= FRAME {
            return self.drain(queueing, feedback);
        }
        // Delay within the path's own jitter is poor evidence of a queue.
        self.drain((queueing - rtt.jitter()).max(queueing / 8), feedback)
    }

    fn on_delay(self, feedback: &Feedback, rtt: Rtt, timing: &Timing) -> Self {
        let queueing = feedback.round_trip - rtt.minimum();
        let excess = queueing - self.target(timing.target_delay);
        if excess == Ticks::ZERO {
            return Self { late_since: None, ..self.grow(feedback, queueing) };
        }
        let Some(late_since) = self.late_since else {
            return Self { late_since: Some(feedback.now), ..self };
        };
        if feedback.now.since(late_since) < timing.slack + feedback.round_trip {
            return self;
        }
        // Swift's factor beta is three quarters here.
        self.drain(excess - excess / 4, feedback)
    }

    /// Repeated probe timeouts are the only signal from a queue so full that nothing gets through.
    pub(super) fn on_persistent_timeout(self, next_packet: PacketNumber) -> Self {
        self.shrink(self.window / 2, next_packet)
    }

    /// The delay that this window aims for: `base` × (1 + 2 / (frames + 1)). Small windows tolerate
    /// more, which is what makes competing senders converge. Swift calls it flow scaling.
    fn target(self, base: Ticks) -> Ticks {
        let sixteenths = (16 * 2 * FRAME) / self.window.saturating_add(FRAME);
        base + base / 16 * sixteenths
    }

    fn grow(self, feedback: &Feedback, queueing: Ticks) -> Self {
        let for_each_frame = if self.state == State::SlowStart {
            FRAME
        } else if queueing < feedback.round_trip / 8 {
            // An empty queue means that the link is idle part of the time.
            (self.window / 4).min(FRAME / 4)
        } else {
            // A frame a round trip would swamp a queue that hundreds share, so the step is at most
            // a fiftieth of a frame. Below one frame it falls only with the window's square root,
            // which lets the smallest windows catch up.
            (FRAME / self.frames().max(1)).min(5 * self.window.min(FRAME).isqrt())
        };
        Self { window: (self.window + feedback.acked * for_each_frame).min(LARGEST), ..self }
    }

    /// Cuts the window by the frames that `delay` of the round trip stands for, up to half.
    fn drain(self, delay: Ticks, feedback: &Feedback) -> Self {
        if matches!(self.state, State::Recovery { .. }) {
            return self;
        }
        let round_trip = u64::from(feedback.round_trip.0.max(1));
        let cut = u64::from(self.window) * u64::from(delay.0) / round_trip;
        self.shrink((cut as u32).min(self.window / 2), feedback.next_packet)
    }

    fn shrink(self, cut: u32, start: PacketNumber) -> Self {
        Self { window: (self.window - cut).max(SMALLEST), state: State::Recovery { start }, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::config::Config;
    use crate::base::time::Instant;

    const PATH: Ticks = Ticks(100);
    const LATE: Ticks = Ticks(5000);

    /// The window after flights, one after another, with these round trips.
    fn window_after(round_trips: &[Ticks]) -> u32 {
        let (mut congestion, mut now) = (Congestion::START, Instant::ZERO);
        let rtt = Rtt::UNMEASURED.on_sample(PATH);
        let timing =
            Timing { target_delay: Ticks(1000), slack: Ticks(4000), ..Timing::new(&Config::HOST) };
        for &round_trip in round_trips {
            now = now + round_trip.duration();
            let feedback = Feedback {
                acked: 1,
                any_lost: false,
                in_flight: congestion.frames(),
                round_trip,
                latest_received: PacketNumber::FIRST,
                next_packet: PacketNumber::FIRST,
                now: Timestamp::of(now),
            };
            congestion = congestion.on_ack(&feedback, rtt, &timing);
        }
        congestion.frames()
    }

    #[test]
    fn a_host_that_is_often_late_keeps_its_window_but_a_standing_queue_cuts_it() {
        assert_eq!(window_after(&[LATE, LATE, PATH].repeat(10)), 20);
        assert_eq!(window_after(&[LATE, LATE, LATE]), 5);
    }
}

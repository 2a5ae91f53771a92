//! The congestion window, as a pure function of delay and loss.
//!
//! It follows Swift (Kumar et al., SIGCOMM 2020): the window grows while queueing delay is under
//! a target, shrinks in proportion to the excess at most once a round trip, and below one frame
//! becomes a pause between frames. Loss is handled as in TCP Westwood: the window drops to what
//! the path holds with its queue empty, so loss that comes with no queue costs next to nothing.
//! As in CoDel, delay counts only once it has lasted: a host that was not scheduled looks like a
//! queue, but for one flight alone.

use super::rtt::Rtt;
use super::sequence::{Sequence, Serial};
use super::timing::Timing;

/// One frame, in the window's fixed point.
const FRAME: u32 = 1 << 16;
const SMALLEST: u32 = FRAME / 256;
const LARGEST: u32 = Sequence::WINDOW * FRAME;

const NARROW: u32 = 32;

/// Frames that may leave back to back: one segmentation-offload send.
const BURST: u32 = 64;

#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Congestion {
    window: u32,
    /// The first transmission that knows of the last decrease.
    fence: Serial,
    /// The stamp since which every round trip has been over the target, or zero.
    late_since: u32,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum State {
    /// Doubling each round trip, until the first sign of a queue.
    Starting,
    Steady,
    /// Signals from before `fence` have been acted on.
    Fenced,
}

/// What an acknowledgement says about the path.
#[derive(Clone, Copy, Debug)]
pub(super) struct Feedback {
    pub(super) arrived: u32,
    pub(super) any_lost: bool,
    /// Frames in flight before it came.
    pub(super) in_flight: u32,
    /// The round trip that it measured, or else the smoothed one.
    pub(super) round_trip: u32,
    pub(super) echo: Serial,
    pub(super) next_serial: Serial,
    /// The stamp of its arrival.
    pub(super) now: u32,
}

impl Congestion {
    pub(super) const START: Self =
        Self { window: 10 * FRAME, fence: Serial::NONE, late_since: 0, state: State::Starting };

    /// How many frames may be in flight.
    #[inline]
    pub(super) fn frames(self) -> u32 {
        // It is never zero.
        (self.window - 1) / FRAME + 1
    }

    /// Whether loss has left so few frames in flight that one more is likely to be the last.
    /// Below a frame, loss is from a queue that many share, and a quick probe only adds to it.
    #[inline]
    pub(super) fn is_narrow(self) -> bool {
        (FRAME + 1..=NARROW * FRAME).contains(&self.window) && self.state != State::Starting
    }

    /// At the floor, the delay is more likely a longer route than a queue.
    pub(super) fn is_smallest(self) -> bool {
        self.window == SMALLEST
    }

    /// The ticks to wait after sending `sent` frames, if there is a wait.
    #[inline]
    pub(super) fn pause(self, sent: u32, in_flight: u32, rtt: Rtt) -> Option<u64> {
        let round_trip = match self.window {
            // So few acknowledgements come that they cannot clock a fraction of a frame.
            window if window < 2 * FRAME => rtt.smoothed,
            // Twice the window's rate only breaks up bursts.
            _ if in_flight > BURST => rtt.minimum.min(rtt.smoothed) / 2,
            _ => return None,
        };
        Some(divide(u64::from(sent) * u64::from(round_trip) * u64::from(FRAME), self.window))
    }

    #[cfg_attr(feature = "express", inline(always))]
    pub(super) fn handle_feedback(mut self, feedback: Feedback, rtt: Rtt, timing: &Timing) -> Self {
        if self.state == State::Fenced && feedback.echo.since(self.fence) >= 0 {
            self.state = State::Steady;
        }
        let is_used = 2 * feedback.in_flight >= self.frames();
        if !feedback.any_lost && !is_used {
            // A sender that leaves its window unused neither caused the delay nor needs more.
            return Self { late_since: 0, ..self };
        }
        self.adjust(feedback, rtt, timing)
    }

    #[inline]
    fn adjust(self, feedback: Feedback, rtt: Rtt, timing: &Timing) -> Self {
        let queueing = feedback.round_trip.saturating_sub(rtt.minimum);
        let excess = match queueing.saturating_sub(self.scaled(timing.target_delay)) {
            _ if feedback.any_lost && self.window <= FRAME => queueing,
            // Delay within the path's own jitter is poor evidence of a queue.
            _ if feedback.any_lost => queueing.saturating_sub(rtt.jitter()).max(queueing / 8),
            0 => return Self { late_since: 0, ..self.grow(feedback, queueing) },
            _ if self.late_since == 0 => return Self { late_since: feedback.now | 1, ..self },
            _ if feedback.now.wrapping_sub(self.late_since & !1)
                < timing.slack.saturating_add(feedback.round_trip) =>
            {
                return self;
            }
            excess => excess - excess / 4,
        };
        if self.state == State::Fenced {
            return self;
        }
        let cut = divide(u64::from(self.window) * u64::from(excess), feedback.round_trip);
        self.shrink((cut as u32).min(self.window / 2), feedback.next_serial)
    }

    /// Repeated silence is the only signal from a queue so full that nothing gets through.
    pub(super) fn handle_silence(self, next_serial: Serial) -> Self {
        self.shrink(self.window / 2, next_serial)
    }

    /// Small windows tolerate more delay, which is what makes competing senders converge.
    fn scaled(self, target: u32) -> u32 {
        let sixteenths = (16 * 2 * FRAME) / self.window.saturating_add(FRAME);
        target.saturating_add((target / 16).saturating_mul(sixteenths))
    }

    fn grow(self, feedback: Feedback, queueing: u32) -> Self {
        let step = match self.state {
            State::Starting => FRAME,
            // An empty queue means that the link is idle part of the time.
            _ if queueing < feedback.round_trip / 8 => (self.window / 4).min(FRAME / 4),
            // A frame a round trip would swamp a queue that hundreds share. Growing more slowly
            // than in proportion still lets the smallest windows catch up.
            _ => (FRAME / self.frames().max(1)).min(5 * root(self.window.min(FRAME))),
        };
        Self { window: (self.window + feedback.arrived * step).min(LARGEST), ..self }
    }

    fn shrink(self, cut: u32, fence: Serial) -> Self {
        Self { window: (self.window - cut).max(SMALLEST), fence, state: State::Fenced, ..self }
    }
}

/// `dividend / divisor`, with zero read as one.
#[inline]
fn divide(dividend: u64, divisor: u32) -> u64 {
    let divisor = divisor.max(1).into();
    if usize::BITS >= u64::BITS { dividend / divisor } else { long_division(dividend, divisor) }
}

/// A 32-bit core has no instruction for this, and the compiler's routine takes 900 bytes.
fn long_division(mut bits: u64, divisor: u64) -> u64 {
    let mut rest = 0;
    for _ in 0..u64::BITS {
        (rest, bits) = (rest << 1 | bits >> 63, bits << 1);
        if rest >= divisor {
            (rest, bits) = (rest - divisor, bits | 1);
        }
    }
    bits
}

/// The square root of at most [`FRAME`], rounded down. `isqrt` brings a table of 512 bytes.
fn root(value: u32) -> u32 {
    let with_bit =
        |root: u32, bit: u32| Some(root | 1 << bit).filter(|it| it * it <= value).unwrap_or(root);
    (0..=FRAME.ilog2() / 2).rev().fold(0, with_bit)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATH: u32 = 100;
    const LATE: u32 = 5000;

    /// The window after flights, one after another, with these round trips.
    fn window_after(round_trips: &[u32]) -> u32 {
        let (mut congestion, mut now) = (Congestion::START, 0);
        let rtt = Rtt::UNMEASURED.handle_sample(PATH);
        for &round_trip in round_trips {
            now += round_trip;
            let (in_flight, serial) = (congestion.frames(), Serial::FIRST);
            let feedback = Feedback {
                arrived: 1,
                any_lost: false,
                in_flight,
                round_trip,
                echo: serial,
                next_serial: serial,
                now,
            };
            let timing =
                Timing { target_delay: 1000, slack: 4000, ..Timing::new(&crate::Config::HOST) };
            congestion = congestion.handle_feedback(feedback, rtt, &timing);
        }
        congestion.frames()
    }

    #[test]
    fn a_host_that_is_often_late_keeps_its_window_but_a_standing_queue_cuts_it() {
        assert_eq!(window_after(&[LATE, LATE, PATH].repeat(10)), 20);
        assert_eq!(window_after(&[LATE, LATE, LATE]), 5);
    }
}

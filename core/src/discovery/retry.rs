//! The timing of a question that is repeated, with exponential back-off, until it is answered.

use crate::base::time::{Duration, Instant};

const FIRST_WAIT: Duration = Duration::from_millis(5);
const LONGEST_WAIT: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
pub(super) struct RetryTimer {
    /// When to give up.
    deadline: Instant,
    /// When to ask next.
    ask_at: Instant,
    /// How long to wait after that.
    wait: Duration,
}

/// What the asker does now.
pub(super) enum Retry {
    Ask,
    Wait,
    GiveUp,
}

impl RetryTimer {
    pub(super) fn new(now: Instant, timeout: Duration) -> Self {
        Self { deadline: now + timeout, ask_at: now, wait: FIRST_WAIT }
    }

    pub(super) fn poll(&mut self, now: Instant) -> Retry {
        if now >= self.deadline {
            return Retry::GiveUp;
        } else if now < self.ask_at {
            return Retry::Wait;
        }
        self.ask_at = now + self.wait;
        self.wait = Duration::from_nanos(2 * self.wait.as_nanos()).min(LONGEST_WAIT);
        Retry::Ask
    }

    /// Goes on to a further question, under the same deadline.
    pub(super) fn restart(&mut self) {
        self.ask_at = Instant::ZERO;
        self.wait = FIRST_WAIT;
    }

    pub(super) fn next_deadline(&self) -> Instant {
        self.ask_at.min(self.deadline)
    }
}

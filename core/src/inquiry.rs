//! The timing of a question that is repeated until it is answered.

use crate::{Duration, Instant};

const FIRST_WAIT: u64 = Duration::from_millis(5).as_nanos();
const LONGEST_WAIT: u64 = Duration::from_millis(200).as_nanos();

#[derive(Clone, Copy, Debug)]
pub(crate) struct Inquiry {
    deadline: Instant,
    ask_at: Instant,
    wait: u64,
}

impl Inquiry {
    pub(crate) fn new(now: Instant, timeout: Duration) -> Self {
        Self { deadline: now + timeout, ask_at: now, wait: FIRST_WAIT }
    }

    /// Whether to ask now, or `None` once the deadline has passed.
    pub(crate) fn poll(&mut self, now: Instant) -> Option<bool> {
        let is_due = now >= self.ask_at;
        if is_due {
            self.ask_at = now + Duration::from_nanos(self.wait);
            self.wait = (2 * self.wait).min(LONGEST_WAIT);
        }
        (now < self.deadline).then_some(is_due)
    }

    /// Goes on to a further question, under the same deadline.
    pub(crate) fn restart(&mut self) {
        (self.ask_at, self.wait) = (Instant::ZERO, FIRST_WAIT);
    }

    pub(crate) fn next_deadline(&self) -> Instant {
        self.ask_at.min(self.deadline)
    }
}

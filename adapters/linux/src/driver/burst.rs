//! Packs a burst of small writes into fewer packets and system calls, without delaying a lone one.

use sheetbend_core::{ConnectionId, Duration, Instant, PeerId};

use super::State;
use super::keeper::TICK;
use crate::os::poll;

/// Writes closer together than this, with no wait between them, are a burst.
const GAP: Duration = Duration::from_micros(20);

/// How many writes of a burst leave at once: enough for a header, a body and a trailer.
const PROMPT_WRITES: u32 = 3;

/// About what one segmentation-offload send takes.
const BATCH_BYTES: usize = 60_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    Stream(ConnectionId),
    Peer(PeerId),
}

#[derive(Default)]
pub(super) struct Burst {
    /// There has been a write since the last wait.
    has_written: bool,
    /// The length of the burst, not counting that first write.
    writes: u32,
    /// When the last write's call ended. `None` until it has.
    last_ended: Option<Instant>,
    /// Bytes written since the last transmission.
    gathered: usize,
    /// Those with a partly filled buffer, and when it must leave at the latest.
    held: Vec<Target>,
    flush_at: Option<Instant>,
    /// The call that is ending need not transmit.
    is_gathering: bool,
}

impl Burst {
    pub(super) fn next_deadline(&self) -> Instant {
        self.flush_at.unwrap_or(Instant::NEVER)
    }

    #[inline]
    pub(super) fn take_gathering(&mut self) -> bool {
        std::mem::take(&mut self.is_gathering)
    }

    /// The call that is ending adds nothing to send, so it need not disturb a burst.
    #[inline]
    pub(super) fn keep_gathering(&mut self) {
        self.is_gathering = self.gathered > 0;
    }

    /// The time that a transmission took is not a pause in the burst.
    #[inline]
    pub(super) fn handle_transmitted(&mut self) {
        self.gathered = 0;
        if self.writes > 0 && self.last_ended.is_none() {
            self.last_ended = Some(poll::now());
        }
    }

    pub(super) fn forget(&mut self, target: Target) {
        self.held.retain(|&held| held != target);
    }
}

impl State {
    /// Flushes `target` after a write of `length` bytes, now or soon.
    #[inline]
    pub(super) fn handle_written(&mut self, target: Target, length: usize) {
        // A request and its answer need no clock.
        if !std::mem::replace(&mut self.burst.has_written, true) || !self.options.coalesce {
            return self.flush_target(target);
        }
        let (burst, now) = (&mut self.burst, poll::now());
        let goes_on = burst.last_ended.take().is_some_and(|ended| now - ended < GAP);
        burst.writes = if goes_on { burst.writes.saturating_add(1) } else { 1 };
        if burst.writes <= PROMPT_WRITES {
            return self.flush_target(target);
        }
        if !burst.held.contains(&target) {
            burst.held.push(target);
            self.sleepers.remind_keeper(*burst.flush_at.get_or_insert(now + TICK));
        }
        burst.gathered += length;
        if burst.gathered < BATCH_BYTES {
            (burst.is_gathering, burst.last_ended) = (true, Some(now));
        }
    }

    pub(super) fn flush_held(&mut self) {
        self.burst.flush_at = None;
        while let Some(target) = self.burst.held.pop() {
            self.flush_target(target);
        }
    }

    pub(super) fn end_burst(&mut self) {
        (self.burst.has_written, self.burst.writes, self.burst.last_ended) = (false, 0, None);
        self.flush_held();
    }

    #[inline]
    fn flush_target(&mut self, target: Target) {
        match target {
            // A broken stream says so at its next call.
            Target::Stream(id) => drop(self.flush_in_time(id)),
            Target::Peer(peer) => self.core.flush_messages(peer),
        }
    }
}

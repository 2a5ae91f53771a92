//! The frames that one peer has not acknowledged, and which of them to send next.
//!
//! A frame is lost when one that was sent well after it has arrived. Silence only sends the
//! oldest frame again as a probe, whose acknowledgement then shows what else is missing.

use super::congestion::{Congestion, Feedback};
use super::rtt::Rtt;
use super::sequence::{Sequence, Serial};
use super::timing::{Timing, to_ticks};
use crate::storage::pool::{Frame, List, Pool};
use crate::storage::{Memory, NONE};
use crate::wire::{Header, Kind, MAX_RANGES, Range};
use crate::{Discard, Duration};

// The values of `Frame::flight`, which is zero until the frame is first sent.
const IN_FLIGHT: u8 = 1;
const LOST: u8 = 2;
const ARRIVED: u8 = 3;

/// How many later transmissions must overtake a frame before it is lost and not just late.
const REORDERING: i16 = 3;

/// The most frames between two requests for an acknowledgement.
const ACK_INTERVAL: u16 = 128;

#[derive(Clone, Copy, Hash)]
pub(super) struct Sender {
    /// In order of sequence, from `oldest` on.
    pub(super) queue: List,
    /// The first frame in the queue that was never sent.
    pub(super) unsent: u32,
    oldest: Sequence,
    pub(super) next: Sequence,
    pub(super) rtt: Rtt,
    pub(super) congestion: Congestion,
    pub(super) in_flight: u16,
    pub(super) lost: u16,
    /// Frames in flight since the last that asked for an acknowledgement.
    pub(super) unrequested: u16,
    pub(super) serial: Serial,
    /// Timer expiries since the last measured round trip.
    pub(super) backoff: u8,
    /// One frame may go whatever the window says.
    pub(super) probe: bool,
    /// A greeting or a ping must leave.
    pub(super) call_due: bool,
    /// The application is waiting for a pong.
    pub(super) pinging: bool,
}

/// The frames that an acknowledgement completed: a chain that the caller now owns.
#[derive(Clone, Copy)]
pub(crate) struct Completed {
    pub(crate) first: u32,
    pub(crate) count: u32,
}

impl Completed {
    pub(super) const NOTHING: Self = Self { first: NONE, count: 0 };
}

/// What the frames of one transmission share.
pub(super) struct Run {
    header: Header,
    now: u32,
    window: u16,
    /// How many frames in a row may go without asking for an acknowledgement.
    quiet: u16,
    pub(super) is_resend: bool,
}

/// The running result of one acknowledgement.
struct Tally {
    echo: Serial,
    arrived: u32,
    echo_sent_at: Option<u32>,
}

impl Sender {
    pub(super) const NEW: Self = Self {
        queue: List::EMPTY,
        unsent: NONE,
        oldest: Sequence::FIRST,
        next: Sequence::FIRST,
        rtt: Rtt::UNMEASURED,
        congestion: Congestion::START,
        in_flight: 0,
        lost: 0,
        unrequested: 0,
        serial: Serial::FIRST,
        backoff: 0,
        probe: false,
        call_due: false,
        pinging: false,
    };

    /// Frames sent and not yet acknowledged in order.
    #[inline]
    pub(super) fn outstanding(&self) -> u32 {
        self.next.0.wrapping_sub(self.oldest.0)
    }

    #[inline]
    pub(super) fn has_unsent(&self) -> bool {
        self.unsent != NONE
    }

    /// Whether a late acknowledgement more likely means a lost tail than a late timer.
    #[inline]
    pub(super) fn expects_tail_loss(&self) -> bool {
        self.congestion.is_narrow() && self.unrequested == 0 && self.backoff == 0
    }

    /// Whether END is the oldest frame. Those queued behind it are never delivered.
    pub(super) fn is_at_end<M: Memory>(&self, pool: &Pool<'_, M>) -> bool {
        pool.frame(self.queue.head).is_some_and(|frame| frame.kind == Kind::END)
    }

    /// Queues a frame, and says whether it is the only unsent one.
    #[inline]
    pub(super) fn enqueue<M: Memory>(&mut self, pool: &mut Pool<'_, M>, id: u32) -> bool {
        let is_first = !self.has_unsent();
        pool.push(&mut self.queue, id);
        if is_first {
            self.unsent = id;
        }
        is_first
    }

    /// How many frames may leave now.
    #[inline]
    pub(super) fn allowance(&self) -> u32 {
        let wanted = match (self.lost, self.has_unsent()) {
            (0, false) => return 0,
            (0, true) => Sequence::WINDOW - self.outstanding(),
            (lost, _) => lost.into(),
        };
        let room = self.congestion.frames().saturating_sub(self.in_flight.into());
        wanted.min(room.max(self.probe.into()))
    }

    /// The frame to send next: the first lost one, or else the first new one.
    #[inline]
    pub(super) fn front<M: Memory>(&self, pool: &Pool<'_, M>) -> Option<u32> {
        if self.lost == 0 {
            return Some(self.unsent);
        }
        core::hint::cold_path();
        let mut id = self.queue.head;
        loop {
            let frame = pool.frame(id)?;
            if frame.flight == LOST {
                return Some(id);
            }
            id = frame.next;
        }
    }

    /// Numbers a frame that is leaving, and gives its header.
    #[cfg_attr(feature = "express", inline(always))]
    pub(super) fn launch(&mut self, frame: &mut Frame, run: &Run) -> Header {
        let (sequence, serial) =
            (if run.is_resend { Sequence(frame.sequence) } else { self.next }, self.serial);
        if run.is_resend {
            self.lost -= 1;
        } else {
            (self.next, self.unsent) = (sequence.plus(1), frame.next);
        }
        self.serial = serial.next();
        self.in_flight += 1;
        let is_request =
            frame.urgent != 0 || self.in_flight >= run.window || self.unrequested >= run.quiet;
        self.unrequested = if is_request { 0 } else { self.unrequested + 1 };
        (frame.flight, frame.sequence, frame.serial, frame.sent_at) =
            (IN_FLIGHT, sequence.0, serial.0, run.now);
        Header {
            kind: frame.kind,
            flags: run.header.flags | if is_request { Header::ACK_NOW } else { 0 },
            sequence: sequence.0.into(),
            serial: serial.0.into(),
            target: frame.target.into(),
            word: frame.word.into(),
            ..run.header
        }
    }

    #[inline]
    pub(super) fn start_run(&mut self, header: Header, now: u32) -> Run {
        let (window, is_resend) = (self.congestion.frames() as u16, self.lost > 0);
        let quiet = if is_resend { 0 } else { (window / 4).clamp(1, ACK_INTERVAL) - 1 };
        self.probe = false;
        Run { header, now, window, quiet, is_resend }
    }

    /// Applies the acknowledgement in `header`, unless it is impossible.
    #[inline]
    pub(super) fn handle_acknowledgement<M: Memory>(
        &mut self,
        pool: &mut Pool<'_, M>,
        (header, ranges): (&Header, &[Range]),
        (now, timing): (u32, &Timing),
    ) -> Result<Completed, Discard> {
        let Some(count) = Sequence(header.acknowledged.get()).past(self.oldest) else {
            return Ok(Completed::NOTHING);
        };
        let beyond = self.outstanding().checked_sub(count);
        if !beyond.is_some_and(|beyond| are_possible(ranges, beyond)) {
            return Err(Discard::ImpossibleAcknowledgement);
        }

        let in_flight = self.in_flight.into();
        let completed = Completed { first: self.queue.head, count };
        let mut tally = Tally { echo: Serial(header.echo.get()), arrived: 0, echo_sent_at: None };
        for _ in 0..count {
            let Some(frame) = pool.frame_mut(self.queue.head) else { break };
            self.mark_arrived(frame, &mut tally);
            self.queue.head = frame.next;
        }
        if self.queue.is_empty() {
            self.queue = List::EMPTY;
        }
        self.oldest = self.oldest.plus(count);

        let is_whole = header.kind == Kind::ACK || header.flags & Header::GAPS == 0;
        let was_overtaken =
            |frame: &Frame| frame.flight == IN_FLIGHT && tally.echo.since(Serial(frame.serial)) > 0;
        let any_lost = is_whole
            && (!ranges.is_empty() || pool.frame(self.queue.head).is_some_and(was_overtaken))
            && self.survey(pool, ranges, &mut tally);
        self.unrequested = self.unrequested.min(self.in_flight);
        if tally.arrived == 0 && !any_lost {
            return Ok(completed);
        }

        self.learn(&tally, (in_flight, any_lost), header, (now, timing));
        Ok(completed)
    }

    /// The same for the only frame in the queue, if it is in flight and `header` echoes it.
    #[cfg(feature = "express")]
    #[inline(always)]
    pub(super) fn complete_lone(
        &mut self,
        frame: &Frame,
        header: &Header,
        time: (u32, &Timing),
    ) -> Option<()> {
        let echo = Serial(header.echo.get());
        if frame.flight != IN_FLIGHT || Serial(frame.serial) != echo {
            return None;
        }
        (self.queue, self.oldest, self.in_flight, self.unrequested) =
            (List::EMPTY, self.next, 0, 0);
        self.learn(
            &Tally { echo, arrived: 1, echo_sent_at: Some(frame.sent_at) },
            (1, false),
            header,
            time,
        );
        Some(())
    }

    /// Updates the round trip and the window.
    #[cfg_attr(feature = "express", inline(always))]
    fn learn(
        &mut self,
        tally: &Tally,
        (in_flight, any_lost): (u32, bool),
        header: &Header,
        (now, timing): (u32, &Timing),
    ) {
        let mut round_trip = self.rtt.smoothed;
        if let Some(sent_at) = tally.echo_sent_at {
            self.backoff = 0;
            // A saturated hold says only that the wait was long.
            if header.held.get() != u16::MAX {
                let held = to_ticks(Duration::from_micros(header.held.get().into()));
                round_trip = now.wrapping_sub(sent_at).saturating_sub(held).max(1);
                self.rtt = self.rtt.handle_sample(round_trip);
            }
        }
        let Tally { echo, arrived, .. } = *tally;
        let feedback = Feedback {
            arrived,
            any_lost,
            in_flight,
            round_trip,
            echo,
            next_serial: self.serial,
            now,
        };
        self.congestion = self.congestion.handle_feedback(feedback, self.rtt, timing);
        if self.congestion.is_smallest() {
            self.rtt.minimum = round_trip;
        }
    }

    #[inline]
    fn mark_arrived(&mut self, frame: &mut Frame, tally: &mut Tally) {
        match core::mem::replace(&mut frame.flight, ARRIVED) {
            IN_FLIGHT => self.in_flight -= 1,
            LOST => self.lost -= 1,
            _ => return,
        }
        tally.arrived += 1;
        if Serial(frame.serial) == tally.echo {
            tally.echo_sent_at = Some(frame.sent_at);
        }
    }

    /// Marks each outstanding frame as arrived or lost where the ranges tell, and says whether
    /// any was lost.
    #[cold]
    fn survey<M: Memory>(
        &mut self,
        pool: &mut Pool<'_, M>,
        mut ranges: &[Range],
        tally: &mut Tally,
    ) -> bool {
        let known = match ranges.last() {
            Some(last) if ranges.len() >= MAX_RANGES => last.end.get().into(),
            _ => self.outstanding(),
        };
        // When the last frame sent has arrived, nothing more will come to overtake a late one.
        let threshold = if tally.echo.next() == self.serial { 1 } else { REORDERING };
        let (mut id, lost_before) = (self.queue.head, self.lost);
        let mut any_lost = false;
        for offset in 0..known as u16 {
            let Some(frame) = pool.frame_mut(id) else { break };
            if let [range, rest @ ..] = ranges
                && offset >= range.start.get()
            {
                self.mark_arrived(frame, tally);
                if offset + 1 == range.end.get() {
                    ranges = rest;
                }
            } else if frame.flight == IN_FLIGHT
                && tally.echo.since(Serial(frame.serial)) >= threshold
            {
                self.mark_lost(frame);
                any_lost = true;
            }
            id = frame.next;
        }
        // Repair starts at once even if the window has just shrunk.
        self.probe |= any_lost && lost_before == 0 && self.congestion.frames() > 2;
        any_lost
    }

    fn mark_lost(&mut self, frame: &mut Frame) {
        frame.flight = LOST;
        self.in_flight -= 1;
        self.lost += 1;
    }

    /// The resend timer ran out.
    pub(super) fn handle_silence<M: Memory>(&mut self, pool: &mut Pool<'_, M>) {
        if let Some(frame) = pool.frame_mut(self.queue.head).filter(|it| it.flight == IN_FLIGHT) {
            self.mark_lost(frame);
        }
        self.probe = true;
        self.backoff = self.backoff.saturating_add(1);
        // One silence is as likely a lost tail or a late peer as congestion.
        if self.backoff == 2 || self.backoff == 3 {
            self.congestion = self.congestion.handle_silence(self.serial);
        }
    }
}

/// Whether the ranges rise, leave a gap before each, and stay within what was sent.
#[inline]
fn are_possible(ranges: &[Range], sent: u32) -> bool {
    let mut previous_end = 0;
    ranges.iter().all(|range| {
        let (start, end) = (u32::from(range.start.get()), u32::from(range.end.get()));
        core::mem::replace(&mut previous_end, end) < start && start < end && end <= sent
    })
}

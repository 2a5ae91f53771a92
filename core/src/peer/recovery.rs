//! The frames that have been sent to one peer and not acknowledged, and which of them are lost.
//!
//! A frame is lost when one that was sent well after it has arrived (RFC 9002 section 6.1.1). A
//! probe timeout only sends the oldest frame again, whose acknowledgement then shows what else is
//! missing (section 6.2).

use super::packet::Ack;
use super::path::{AckSummary, Path};
use super::timing::Timing;
use crate::base::counters::Discard;
use crate::base::index::{FrameIndex, Link};
use crate::base::time::{Instant, Timestamp};
use crate::storage::frame::{Flight, Frame, FrameList, Owner};
use crate::storage::memory::Memory;
use crate::storage::pool::Pool;
use crate::wire::sequence::Sequence;
use crate::wire::{Kind, MAX_RANGES, Range};

/// How many later packets must overtake a frame before it is lost and not just late.
const PACKET_THRESHOLD: i16 = 3;

#[derive(Clone, Copy, Hash)]
pub(super) struct Recovery {
    /// The frames from `oldest` up to `next`, in order.
    pub(super) unacked: FrameList,
    oldest: Sequence,
    /// The number of the first frame that has not been sent.
    next: Sequence,
    /// How many frames wait to be sent again.
    lost: u16,
    /// One frame may leave whatever the congestion window says.
    pub(super) may_probe: bool,
    /// When the probe timeout fires.
    pub(super) pto_at: Instant,
}

/// The frames that an acknowledgement has completed. They stay in the pool until they are polled.
#[must_use]
pub(crate) struct Acked {
    /// The first of them. It links to the others.
    next: Link<FrameIndex>,
    count: u32,
}

/// Acknowledged frames that were sent one after another, and are alike.
#[derive(Clone, Copy)]
pub(crate) struct AckedFrames {
    pub(crate) kind: Kind,
    /// What their sender attached to them.
    pub(crate) owner: Owner,
    pub(crate) has_body: bool,
    /// How many there are. Frames without a body come one at a time.
    pub(crate) count: u32,
}

impl Acked {
    /// Releases the next frames, and says what they were.
    #[inline]
    pub(crate) fn poll<M: Memory>(&mut self, pool: &mut Pool<'_, M>) -> Option<AckedFrames> {
        if self.count == 0 {
            return None;
        }
        let Frame { kind, owner, length, .. } = pool[self.next.target()];
        let mut frames = AckedFrames { kind, owner, has_body: length > 0, count: 0 };
        while frames.count < self.count {
            let id = self.next.target();
            let frame = &pool[id];
            let is_alike = frame.kind == kind && frame.owner == owner && frame.length > 0;
            if frames.count > 0 && !(frames.has_body && is_alike) {
                break;
            }
            self.next = frame.next;
            pool.release(id);
            frames.count += 1;
        }
        self.count -= frames.count;
        Some(frames)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }
}

impl Recovery {
    pub(super) const NEW: Self = Self {
        unacked: FrameList::EMPTY,
        oldest: Sequence::FIRST,
        next: Sequence::FIRST,
        lost: 0,
        may_probe: false,
        pto_at: Instant::NEVER,
    };

    /// How many frames have been sent and not yet acknowledged in order.
    #[inline]
    pub(super) fn outstanding(&self) -> u32 {
        self.next.0.wrapping_sub(self.oldest.0)
    }

    /// How many frames wait to be sent again.
    #[inline]
    pub(super) fn lost(&self) -> u32 {
        self.lost.into()
    }

    /// The oldest frame that waits to be sent again.
    #[inline]
    pub(super) fn first_lost<M>(&self, pool: &Pool<'_, M>) -> Option<FrameIndex> {
        if self.lost == 0 {
            return None;
        }
        core::hint::cold_path();
        pool.iter(&self.unacked).find(|&id| pool[id].flight == Flight::LOST)
    }

    /// Numbers a frame that is leaving, for the first time or again, and counts it as in flight.
    #[inline]
    pub(super) fn on_packet_sent(&mut self, path: &mut Path, frame: &mut Frame, now: Timestamp) {
        if frame.flight == Flight::UNSENT {
            frame.sequence = self.next;
            self.next = self.next.plus(1);
        } else {
            self.lost -= 1;
        }
        frame.flight = Flight::IN_FLIGHT;
        frame.packet_number = path.on_packet_sent();
        frame.sent_at = now;
    }

    /// Applies an acknowledgement, unless it is impossible. An old one changes nothing.
    #[inline]
    pub(super) fn on_ack<M>(
        &mut self,
        path: &mut Path,
        pool: &mut Pool<'_, M>,
        ack: &Ack<'_>,
        now: Timestamp,
        timing: &Timing,
    ) -> Result<Acked, Discard> {
        const NOTHING: Acked = Acked { next: Link::NO_FRAME, count: 0 };
        let Some(count) = ack.next_expected().past(self.oldest) else { return Ok(NOTHING) };
        let beyond = self.outstanding().checked_sub(count);
        if !beyond.is_some_and(|beyond| ack.ranges.is_empty() || are_possible(ack.ranges, beyond)) {
            return Err(Discard::ImpossibleAcknowledgement);
        }
        // Whoever only receives has nothing to learn.
        let Some(first) = self.unacked.first() else { return Ok(NOTHING) };

        let mut summary = AckSummary {
            latest_received: ack.latest_received(),
            latest_sent_at: None,
            ack_delay: ack.delay(),
            acked: 0,
            any_lost: false,
            prior_in_flight: path.in_flight,
        };
        let mut next = Link::to(first);
        for _ in 0..count {
            let frame = &mut pool[next.target()];
            self.mark_acked(path, frame, &mut summary);
            next = frame.next;
        }
        self.unacked.skip_to(next);
        self.oldest = ack.next_expected();
        if let Some(oldest) = self.unacked.first()
            && ack.lists_every_gap()
            && (!ack.ranges.is_empty() || is_overtaken(&pool[oldest], &summary, 1))
        {
            self.detect_lost_frames(path, pool, ack.ranges, &mut summary);
        }
        path.on_ack(&summary, now, timing);
        Ok(Acked { next: Link::to(first), count })
    }

    /// Gives the oldest frame up for lost, so that it is sent as the probe.
    pub(super) fn on_pto<M>(&mut self, path: &mut Path, pool: &mut Pool<'_, M>) {
        if let Some(oldest) = self.unacked.first()
            && pool[oldest].flight == Flight::IN_FLIGHT
        {
            self.mark_lost(path, &mut pool[oldest]);
        }
        self.may_probe = true;
        path.on_pto();
    }

    /// Marks each outstanding frame as acknowledged or lost, as far as `ranges` tell.
    #[cold]
    fn detect_lost_frames<M>(
        &mut self,
        path: &mut Path,
        pool: &mut Pool<'_, M>,
        mut ranges: &[Range],
        summary: &mut AckSummary,
    ) {
        // A full list of ranges says nothing of the frames beyond it.
        let known = match ranges.last() {
            Some(last) if ranges.len() >= MAX_RANGES => last.end.get(),
            _ => self.outstanding() as u16,
        };
        // When the last packet sent has arrived, nothing more will come to overtake a late one.
        let is_tail = summary.latest_received.next() == path.next_packet;
        let threshold = if is_tail { 1 } else { PACKET_THRESHOLD };
        let was_repairing = self.lost > 0;
        let mut next = self.unacked.first();
        for offset in 0..known {
            let Some(id) = next else { break };
            let frame = &mut pool[id];
            if let [range, rest @ ..] = ranges
                && offset >= range.start.get()
            {
                self.mark_acked(path, frame, summary);
                if offset + 1 == range.end.get() {
                    ranges = rest;
                }
            } else if is_overtaken(frame, summary, threshold) {
                self.mark_lost(path, frame);
                summary.any_lost = true;
            }
            next = frame.next.get();
        }
        // Repair starts at once even if the window has just shrunk, as in RFC 9002 section 7.3.2.
        self.may_probe |= summary.any_lost && !was_repairing && path.congestion.frames() > 2;
    }

    #[inline]
    fn mark_acked(&mut self, path: &mut Path, frame: &mut Frame, summary: &mut AckSummary) {
        match core::mem::replace(&mut frame.flight, Flight::ACKED) {
            Flight::IN_FLIGHT => path.in_flight -= 1,
            Flight::LOST => self.lost -= 1,
            _ => return,
        }
        summary.acked += 1;
        if frame.packet_number == summary.latest_received {
            summary.latest_sent_at = Some(frame.sent_at);
        }
    }

    fn mark_lost(&mut self, path: &mut Path, frame: &mut Frame) {
        frame.flight = Flight::LOST;
        path.in_flight -= 1;
        self.lost += 1;
    }
}

/// Whether `frame` is in flight, although a packet sent `threshold` or more later has arrived.
#[inline]
fn is_overtaken(frame: &Frame, summary: &AckSummary, threshold: i16) -> bool {
    frame.flight == Flight::IN_FLIGHT
        && summary.latest_received.since(frame.packet_number) >= threshold
}

/// Whether the ranges rise, leave a gap before each, and stay within the `sent` frames.
#[cold]
fn are_possible(ranges: &[Range], sent: u32) -> bool {
    let mut previous_end = 0;
    for range in ranges {
        let (start, end) = (u32::from(range.start.get()), u32::from(range.end.get()));
        if start <= previous_end || end <= start || end > sent {
            return false;
        }
        previous_end = end;
    }
    true
}

//! Puts one peer's frames in order, and remembers what to acknowledge and how soon. The rules are
//! in "Between peers" in docs/wire.md.

use super::packet::Routed;
use crate::base::ADAPTIVE;
use crate::base::counters::Discard;
use crate::base::index::FrameIndex;
use crate::base::time::Timestamp;
use crate::storage::frame::{Body, FrameList};
use crate::storage::memory::Memory;
use crate::storage::pool::Pool;
use crate::wire::sequence::{PacketNumber, Sequence};
use crate::wire::{MAX_RANGES, Range};

/// How soon the peer must hear what has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum AckPending {
    /// It has heard.
    No,
    /// With the next packet, or when the timer fires.
    Delayed,
    /// At once.
    Immediate,
}

/// When the layers above can take an arriving frame. One that is not taken is sent again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intake {
    /// Whenever its turn comes, so it is held if it is early.
    Always,
    /// Now, if it is the next in order. Later there may be no room for it.
    OnlyNow,
    /// Not now.
    Refused,
}

#[derive(Clone, Copy, Hash)]
pub(super) struct Receiver {
    /// The number of the next frame to deliver.
    pub(super) next_expected: Sequence,
    /// Frames that came early, in order of sequence.
    reordered: FrameList,
    /// How many of them there are.
    reordered_count: u16,
    /// The packet with a frame that arrived last.
    pub(super) latest_received: PacketNumber,
    /// When it arrived.
    pub(super) latest_received_at: Timestamp,
    /// How many packets have arrived with ECN's mark. It wraps.
    pub(super) marks: u16,
    /// No `ACK` has carried that count yet.
    has_new_marks: bool,
    pub(super) ack_pending: AckPending,
    /// How many more `ACK`s are to be small enough for any path.
    short_acks: u8,
    /// A frame has come in order since the peer's timer last fired.
    pub(super) has_advanced: bool,
    /// The peer sent END. Until the slot is used again, a resent END is acknowledged again.
    pub(super) has_ended: bool,
}

/// The buffers that all peers share for frames that come early.
#[derive(Hash)]
pub(super) struct ReorderBudget {
    free: u32,
    /// The most for one peer, so that its losses leave some for another.
    share: u32,
}

impl ReorderBudget {
    pub(super) fn new(buffers: u32) -> Self {
        Self { free: buffers, share: buffers.div_ceil(2) }
    }
}

impl Receiver {
    pub(super) const NEW: Self = Self {
        next_expected: Sequence::FIRST,
        reordered: FrameList::EMPTY,
        reordered_count: 0,
        latest_received: PacketNumber::NONE,
        latest_received_at: Timestamp::ZERO,
        marks: 0,
        has_new_marks: false,
        ack_pending: AckPending::No,
        short_acks: 0,
        has_advanced: false,
        has_ended: false,
    };

    /// Whether frames are held beyond `next_expected`.
    #[inline]
    pub(super) fn has_gaps(&self) -> bool {
        !self.reordered.is_empty()
    }

    /// Whether there is more to tell than a frame's header has room for.
    #[inline]
    pub(super) fn needs_own_packet(&self) -> bool {
        self.has_gaps() || (ADAPTIVE && self.has_new_marks)
    }

    #[cfg(feature = "adaptive")]
    pub(super) fn on_mark(&mut self) {
        self.marks = self.marks.wrapping_add(1);
        self.has_new_marks = true;
        self.ack_pending = AckPending::Immediate;
    }

    /// A sender that pings while frames are missing may not be getting long `ACK`s. This end sends too
    /// little else to know what its path carries.
    pub(super) fn on_ping(&mut self) {
        if ADAPTIVE && self.has_gaps() {
            self.short_acks = u8::MAX;
            self.ack_pending = AckPending::Immediate;
        }
    }

    /// An `ACK` is leaving. This says how many ranges it may have, if the two ends allow `most`.
    pub(super) fn on_ack_sent(&mut self, most: usize) -> usize {
        self.has_new_marks = false;
        let is_short = self.short_acks > 0;
        self.short_acks = self.short_acks.saturating_sub(1);
        if is_short { MAX_RANGES } else { most }
    }

    /// Takes the frame that is next in order. It says how soon to acknowledge that, unless an
    /// acknowledgement that is pending already will do.
    #[inline]
    pub(super) fn on_next_frame(&mut self, packet: &Routed<'_>, now: Timestamp) -> AckPending {
        self.note_arrival(packet, now);
        self.next_expected = self.next_expected.plus(1);
        self.has_advanced = true;
        if packet.requests_ack() || self.has_gaps() {
            self.ack_pending = AckPending::Immediate;
        } else if self.ack_pending == AckPending::No {
            self.ack_pending = AckPending::Delayed;
        } else {
            return AckPending::No;
        }
        self.ack_pending
    }

    /// Takes a frame that cannot be delivered now: a copy, an early one, or one that is refused.
    #[cold]
    pub(super) fn on_other_frame<M: Memory>(
        &mut self,
        pool: &mut Pool<'_, M>,
        budget: &mut ReorderBudget,
        packet: &Routed<'_>,
        intake: Intake,
        now: Timestamp,
    ) -> Result<(), Discard> {
        let distance = packet.sequence().past(self.next_expected);
        if distance.is_some_and(|distance| distance >= Sequence::WINDOW) {
            return Err(Discard::BeyondWindow);
        }
        self.note_arrival(packet, now);
        self.ack_pending = AckPending::Immediate;
        if distance.is_none() {
            return Err(Discard::Duplicate);
        } else if intake != Intake::Always {
            return Err(Discard::NoBuffer);
        }
        let previous = self.place_of(pool, packet.sequence())?;
        if budget.free == 0 || u32::from(self.reordered_count) >= budget.share {
            return Err(Discard::NoBuffer);
        }
        let id = pool.keep(&mut Body::Borrowed(packet.body())).ok_or(Discard::NoBuffer)?;
        let frame = &mut pool[id];
        frame.kind = packet.kind();
        frame.sequence = packet.sequence();
        frame.target = packet.target();
        frame.word = packet.word();
        pool.insert_after(&mut self.reordered, previous, id);
        self.reordered_count += 1;
        budget.free -= 1;
        Ok(())
    }

    /// The held frame that is next in order, which the caller now owns.
    #[inline]
    pub(super) fn pop_reordered<M>(
        &mut self,
        pool: &mut Pool<'_, M>,
        budget: &mut ReorderBudget,
    ) -> Option<FrameIndex> {
        if pool[self.reordered.first()?].sequence != self.next_expected {
            return None;
        }
        self.next_expected = self.next_expected.plus(1);
        self.reordered_count -= 1;
        budget.free += 1;
        pool.pop_front(&mut self.reordered)
    }

    /// The runs of held frames, from the lowest, for an `ACK`.
    pub(super) fn ranges<M>(&self, pool: &Pool<'_, M>) -> impl Iterator<Item = Range> {
        let offset = |id: FrameIndex| pool[id].sequence.0.wrapping_sub(self.next_expected.0) as u16;
        let mut offsets = pool.iter(&self.reordered).map(offset);
        let mut next = offsets.next();
        core::iter::from_fn(move || {
            let start = next?;
            let mut end = start;
            while next == Some(end) {
                (next, end) = (offsets.next(), end + 1);
            }
            Some(Range { start: start.into(), end: end.into() })
        })
    }

    /// Gives up the held frames of a peer that is gone.
    pub(super) fn close<M: Memory>(&mut self, pool: &mut Pool<'_, M>, budget: &mut ReorderBudget) {
        pool.release_all(&mut self.reordered);
        budget.free += u32::from(core::mem::take(&mut self.reordered_count));
        self.ack_pending = AckPending::No;
    }

    #[inline]
    fn note_arrival(&mut self, packet: &Routed<'_>, now: Timestamp) {
        self.latest_received = packet.packet_number();
        self.latest_received_at = now;
    }

    /// The held frame that `sequence` goes behind, if there is one.
    fn place_of<M>(
        &self,
        pool: &Pool<'_, M>,
        sequence: Sequence,
    ) -> Result<Option<FrameIndex>, Discard> {
        let is_not_later = |&id: &FrameIndex| sequence.past(pool[id].sequence).is_some();
        // Most early frames follow the one before, so the search is rarely needed.
        let previous = match self.reordered.last().filter(is_not_later) {
            Some(last) => Some(last),
            None => pool.iter(&self.reordered).take_while(is_not_later).last(),
        };
        match previous {
            Some(id) if pool[id].sequence == sequence => Err(Discard::Duplicate),
            previous => Ok(previous),
        }
    }
}

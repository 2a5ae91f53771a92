//! Puts one peer's frames in order, and remembers what to acknowledge.

use super::sequence::{Sequence, Serial};
use crate::Discard;
use crate::storage::pool::{Body, List, Pool};
use crate::storage::{Memory, NONE};
use crate::wire::{Header, Kind, MAX_RANGES, Range};

/// How soon the peer must hear what has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Owed {
    Nothing,
    /// With the next frame, or when the timer fires.
    Soon,
    Now,
}

#[derive(Clone, Copy, Hash)]
pub(super) struct Receiver {
    pub(super) expected: Sequence,
    /// Frames that came early, in order of sequence.
    pub(super) early: List,
    pub(super) early_count: u16,
    pub(super) echo: Serial,
    /// The stamp of the arrival of `echo`.
    pub(super) echo_at: u32,
    pub(super) owed: Owed,
    /// It sent END. Until the slot is used again, a resent END is acknowledged again.
    pub(super) has_ended: bool,
    /// Queued answers to its frames that belong to no connection.
    pub(super) replies: u16,
}

/// What all peers share: buffers for early frames, and room for replies.
#[derive(Hash)]
pub(super) struct Spare {
    pub(super) free: u32,
    /// So that one peer's losses leave some for the others.
    pub(super) share: u32,
    pub(super) replies: u32,
    pub(super) reply_share: u16,
}

impl Receiver {
    pub(super) const NEW: Self = Self {
        expected: Sequence::FIRST,
        early: List::EMPTY,
        early_count: 0,
        echo: Serial::NONE,
        echo_at: 0,
        owed: Owed::Nothing,
        has_ended: false,
        replies: 0,
    };

    #[inline]
    pub(super) fn is_next(&self, header: &Header) -> bool {
        header.sequence.get() == self.expected.0
    }

    /// Takes the frame that is next in order, and says whether an acknowledgement is newly owed.
    #[inline]
    pub(super) fn take_next(&mut self, header: &Header, now: u32) -> Option<Owed> {
        (self.echo, self.echo_at) = (Serial(header.serial.get()), now);
        self.expected = self.expected.plus(1);
        self.owed = match self.owed {
            _ if header.flags & Header::ACK_NOW != 0 || !self.early.is_empty() => Owed::Now,
            Owed::Nothing => Owed::Soon,
            _ => return None,
        };
        Some(self.owed)
    }

    /// Takes any other frame. An early one is held, unless it is a request.
    pub(super) fn set_aside<M: Memory>(
        &mut self,
        (pool, spare): (&mut Pool<'_, M>, &mut Spare),
        (header, body): (&Header, &[u8]),
        now: u32,
    ) -> Result<(), Discard> {
        let distance = Sequence(header.sequence.get()).past(self.expected);
        if distance.is_some_and(|distance| distance >= Sequence::WINDOW) {
            return Err(Discard::BeyondWindow);
        }
        (self.echo, self.echo_at, self.owed) = (Serial(header.serial.get()), now, Owed::Now);
        match distance {
            None => Err(Discard::Duplicate),
            _ if header.kind == Kind::REQUEST => Err(Discard::NoBuffer),
            _ => self.hold(pool, spare, header, body),
        }
    }

    #[cold]
    fn hold<M: Memory>(
        &mut self,
        pool: &mut Pool<'_, M>,
        spare: &mut Spare,
        header: &Header,
        body: &[u8],
    ) -> Result<(), Discard> {
        let sequence = Sequence(header.sequence.get());
        let distance_from = |id| sequence.past(Sequence(pool.frame(id)?.sequence));
        // Most early frames follow the one before, so the search rarely starts at the head.
        let mut next = match distance_from(self.early.tail) {
            Some(_) => self.early.tail,
            None => self.early.head,
        };
        let mut previous = NONE;
        while let Some(distance) = distance_from(next) {
            if distance == 0 {
                return Err(Discard::Duplicate);
            }
            (previous, next) = (next, pool.frame(next).map_or(NONE, |frame| frame.next));
        }
        if spare.free == 0 || u32::from(self.early_count) >= spare.share {
            return Err(Discard::NoBuffer);
        }
        let id = pool.keep(&mut Body::Lent(body)).ok_or(Discard::NoBuffer)?;
        if let Some(frame) = pool.frame_mut(id) {
            (frame.kind, frame.sequence) = (header.kind, sequence.0);
            (frame.target, frame.word) = (header.target.get(), header.word.get());
        }
        pool.insert(&mut self.early, previous, id);
        self.early_count += 1;
        spare.free -= 1;
        Ok(())
    }

    /// The held frame that is next in order, which the caller now owns.
    #[inline]
    pub(super) fn pop_early<M: Memory>(
        &mut self,
        pool: &mut Pool<'_, M>,
        spare: &mut Spare,
    ) -> Option<u32> {
        pool.frame(self.early.head).filter(|frame| frame.sequence == self.expected.0)?;
        self.expected = self.expected.plus(1);
        self.early_count -= 1;
        spare.free += 1;
        pool.pop(&mut self.early)
    }

    /// The lowest runs of held frames.
    pub(super) fn ranges<M: Memory>(&self, pool: &Pool<'_, M>) -> heapless::Vec<Range, MAX_RANGES> {
        let mut ranges = heapless::Vec::<Range, MAX_RANGES>::new();
        let mut id = self.early.head;
        while let Some(frame) = pool.frame(id) {
            let offset = frame.sequence.wrapping_sub(self.expected.0) as u16;
            let end = offset.wrapping_add(1).into();
            if let Some(last) = ranges.last_mut().filter(|last| last.end.get() == offset) {
                last.end = end;
            } else if ranges.push(Range { start: offset.into(), end }).is_err() {
                break;
            }
            id = frame.next;
        }
        ranges
    }
}

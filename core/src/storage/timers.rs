//! An indexed heap with one deadline for each slot.
//!
//! Arming is lazy: a deadline only ever moves earlier, so the data path, which mostly postpones,
//! pays one comparison. The owner of a timer that fires early finds nothing due and arms it again.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Carver, NONE};
use crate::Instant;

/// Two arrays in one: `deadline` and `position` describe the slot with this index, and `slot` is
/// the heap's entry at this position.
#[derive(Clone, Copy, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    deadline: u64,
    position: u32,
    slot: u32,
}

const IDLE: Entry = Entry { deadline: u64::MAX, position: NONE, slot: NONE };

#[derive(Hash)]
pub(crate) struct Timers<'a> {
    entries: &'a mut [Entry],
    len: u32,
    /// The deadline at the top of the heap.
    earliest: Instant,
}

impl<'a> Timers<'a> {
    pub(crate) const fn size(count: u64) -> u64 {
        Carver::size::<Entry>(count)
    }

    pub(crate) fn new(carver: &mut Carver<'a>, count: u32) -> Self {
        Self { entries: carver.fill(count, IDLE), len: 0, earliest: Instant::NEVER }
    }

    /// Makes the timer of `slot` fire no later than `deadline`.
    #[inline]
    pub(crate) fn arm(&mut self, slot: u32, deadline: Instant) {
        if self.entries.get(slot as usize).is_some_and(|it| deadline.as_nanos() < it.deadline) {
            self.advance(slot, deadline.as_nanos());
        }
    }

    #[inline]
    pub(crate) fn earliest(&self) -> Instant {
        self.earliest
    }

    /// Disarms and returns a slot whose deadline has come.
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<u32> {
        let (due, _) = self.at(0).filter(|&(_, deadline)| deadline <= now.as_nanos())?;
        let (last, deadline) = self.at(self.len - 1)?;
        self.len -= 1;
        let mut hole = 0;
        loop {
            let left = 2 * hole + 1;
            let (position, (child, earliest)) = match (self.at(left), self.at(left + 1)) {
                (Some(first), Some(second)) if second.1 < first.1 => (left + 1, second),
                (Some(first), _) => (left, first),
                (None, _) => break,
            };
            if earliest >= deadline {
                break;
            }
            self.place(child, hole)?;
            hole = position;
        }
        self.place(last, hole)?;
        let entry = self.entries.get_mut(due as usize)?;
        *entry = Entry { slot: entry.slot, ..IDLE };
        self.earliest = Instant::from_nanos(self.at(0).map_or(u64::MAX, |(_, deadline)| deadline));
        Some(due)
    }

    #[cold]
    fn advance(&mut self, slot: u32, deadline: u64) -> Option<()> {
        self.earliest = self.earliest.min(Instant::from_nanos(deadline));
        let entry = self.entries.get_mut(slot as usize)?;
        entry.deadline = deadline;
        let mut hole = entry.position;
        if hole == NONE {
            hole = self.len;
            self.len += 1;
        }
        while hole > 0 {
            let above = (hole - 1) / 2;
            let (parent, earlier) = self.at(above)?;
            if earlier <= deadline {
                break;
            }
            self.place(parent, hole)?;
            hole = above;
        }
        self.place(slot, hole)
    }

    /// The slot at a position of the heap, with its deadline.
    #[inline]
    fn at(&self, position: u32) -> Option<(u32, u64)> {
        let slot = self.entries.get(position as usize).filter(|_| position < self.len)?.slot;
        Some((slot, self.entries.get(slot as usize)?.deadline))
    }

    fn place(&mut self, slot: u32, position: u32) -> Option<()> {
        self.entries.get_mut(position as usize)?.slot = slot;
        self.entries.get_mut(slot as usize)?.position = position;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn fires_each_slot_at_its_earliest_deadline(
            steps in prop::collection::vec((prop::option::weighted(0.7, 0..20u32), 0..50u64), 0..200),
        ) {
            let mut bytes = [0; 400];
            let mut timers = Timers::new(&mut Carver::new(&mut bytes), 20);
            let mut model = BTreeMap::new();
            for (slot, time) in steps {
                let time = Instant::from_nanos(time);
                let earliest = model.values().min().copied().unwrap_or(Instant::NEVER);
                prop_assert_eq!(timers.earliest(), earliest);
                if let Some(slot) = slot {
                    timers.arm(slot, time);
                    let deadline = model.entry(slot).or_insert(time);
                    *deadline = time.min(*deadline);
                } else {
                    let fired = timers.pop_due(time).map(|slot| model.remove(&slot).unwrap());
                    prop_assert_eq!(fired, (earliest <= time).then_some(earliest));
                }
            }
        }
    }
}

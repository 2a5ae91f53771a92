//! Hands out the lowest free index.
//!
//! Lowest first keeps the buffers in use few, warm and adjacent, and one segmentation-offload
//! send then covers a run of them. A free list would scatter them over time.

use core::num::NonZeroU32;

use super::arena::Arena;
use crate::base::broken_invariant;

const BITS: u32 = u32::BITS;

pub(super) struct Bitmap<'a> {
    /// The free indices of word `position`, as bits. No lower word has any.
    current: u32,
    /// The word that indices are being taken from.
    position: u32,
    /// The other words. That of `position` is zero, and those from `fresh` on are never touched.
    words: &'a mut [u32],
    /// The first word that has never been used.
    fresh: u32,
    /// How many indices there are.
    count: u32,
    /// A set bit is a word that has a free index.
    summary: &'a mut [u32],
    /// No summary word before this one has a set bit.
    first: u32,
}

impl<'a> Bitmap<'a> {
    pub(super) const fn size(count: u64) -> u64 {
        let words = count.div_ceil(BITS as u64);
        Arena::size::<u32>(words) + Arena::size::<u32>(words.div_ceil(BITS as u64))
    }

    pub(super) fn new(arena: &mut Arena<'a>, count: u32) -> Self {
        let words = arena.slice(count.div_ceil(BITS));
        let summary = arena.slice(count.div_ceil(BITS * BITS));
        summary.fill(0);
        Self { current: 0, position: 0, words, fresh: 0, count, summary, first: 0 }
    }

    /// Takes the lowest free index, if any is free.
    #[inline]
    pub(super) fn take(&mut self) -> Option<u32> {
        let bits = NonZeroU32::new(self.current).or_else(|| self.refill())?;
        self.current = bits.get() & (bits.get() - 1);
        Some(self.position * BITS + bits.trailing_zeros())
    }

    /// Moves on to the lowest word with a free index, and takes its bits.
    #[cold]
    fn refill(&mut self) -> Option<NonZeroU32> {
        while self.first * BITS < self.fresh {
            let summary = self.summary.get_mut(self.first as usize)?;
            if *summary != 0 {
                self.position = self.first * BITS + summary.trailing_zeros();
                *summary &= summary.wrapping_sub(1);
                return NonZeroU32::new(core::mem::take(
                    self.words.get_mut(self.position as usize)?,
                ));
            }
            self.first += 1;
        }
        *self.words.get_mut(self.fresh as usize)? = 0;
        let left = self.count - self.fresh * BITS;
        self.position = self.fresh;
        self.fresh += 1;
        NonZeroU32::new(u32::MAX >> BITS.saturating_sub(left))
    }

    /// Frees an index that was taken.
    #[inline]
    pub(super) fn give(&mut self, index: u32) {
        debug_assert!(!self.is_free(index), "released twice");
        let (position, bit) = (index / BITS, 1 << (index % BITS));
        if position == self.position {
            self.current |= bit;
        } else if let Some(word @ 1..) = self.words.get_mut(position as usize) {
            *word |= bit;
        } else {
            self.open(position, bit);
        }
    }

    /// Frees the first index of a word that is not the current one.
    #[cold]
    fn open(&mut self, mut position: u32, mut bits: u32) {
        if position < self.position {
            core::mem::swap(&mut position, &mut self.position);
            core::mem::swap(&mut bits, &mut self.current);
        }
        if bits == 0 {
            return;
        }
        let word = self.words.get_mut(position as usize);
        let summary = self.summary.get_mut((position / BITS) as usize);
        let (Some(word), Some(summary)) = (word, summary) else {
            return broken_invariant("an index beyond the bitmap was freed");
        };
        *word = bits;
        *summary |= 1 << (position % BITS);
        self.first = self.first.min(position / BITS);
    }

    pub(super) fn is_free(&self, index: u32) -> bool {
        let word = match index / BITS {
            position if position >= self.fresh => u32::MAX,
            position if position == self.position => self.current,
            position => self.words.get(position as usize).copied().unwrap_or(0),
        };
        word & 1 << (index % BITS) != 0
    }

    pub(super) fn in_use(&self) -> u32 {
        let words = self.words.iter().take(self.fresh as usize).chain([&self.current]);
        self.count.min(self.fresh * BITS) - words.map(|word| word.count_ones()).sum::<u32>()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::{vec, vec::Vec};

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn always_hands_out_the_lowest_free_index(
            count in 0..2200u32,
            steps in prop::collection::vec((0..1500usize, any::<prop::sample::Index>()), 0..20),
        ) {
            let mut bytes = vec![0xaa; Bitmap::size(count.into()) as usize + Arena::ALIGNMENT];
            let mut bitmap = Bitmap::new(&mut Arena::new(&mut bytes), count);
            let mut free: BTreeSet<u32> = (0..count).collect();
            let mut taken = Vec::new();
            for (takes, release) in steps {
                for _ in 0..takes {
                    let lowest = free.pop_first();
                    prop_assert_eq!(bitmap.take(), lowest);
                    taken.extend(lowest);
                }
                for _ in 0..taken.len() / 3 {
                    let index = taken.swap_remove(release.index(taken.len()));
                    bitmap.give(index);
                    free.insert(index);
                }
                prop_assert_eq!(bitmap.in_use() as usize, taken.len());
                prop_assert!((0..count).all(|it| bitmap.is_free(it) == free.contains(&it)));
            }
        }
    }
}

//! Hands out the lowest free index.
//!
//! Lowest first keeps the buffers in use few, warm and adjacent, and one segmentation-offload
//! send then covers a run of them. A free list would scatter them over time.

use super::Carver;

const BITS: u32 = u32::BITS;

pub(super) struct Bitmap<'a> {
    /// A set bit is a free index.
    words: &'a mut [u32],
    /// A set bit is a word that has a free index.
    summary: &'a mut [u32],
    /// No summary word before this one has a set bit.
    first: usize,
}

impl<'a> Bitmap<'a> {
    pub(super) const fn size(count: u64) -> u64 {
        let words = count.div_ceil(BITS as u64);
        Carver::size::<u32>(words) + Carver::size::<u32>(words.div_ceil(BITS as u64))
    }

    pub(super) fn new(carver: &mut Carver<'a>, count: u32) -> Option<Self> {
        let words = set_bits(carver, count)?;
        let summary = set_bits(carver, count.div_ceil(BITS))?;
        Some(Self { words, summary, first: 0 })
    }

    #[inline]
    pub(super) fn take(&mut self) -> Option<u32> {
        while *self.summary.get(self.first)? == 0 {
            self.first += 1;
        }
        let summary = self.summary.get_mut(self.first)?;
        let position = self.first as u32 * BITS + summary.trailing_zeros();
        let word = self.words.get_mut(position as usize)?;
        let index = position * BITS + word.trailing_zeros();
        *word &= word.wrapping_sub(1);
        if *word == 0 {
            *summary &= summary.wrapping_sub(1);
        }
        Some(index)
    }

    #[inline]
    pub(super) fn give(&mut self, index: u32) {
        let position = index / BITS;
        let Some(word) = self.words.get_mut(position as usize) else { return };
        debug_assert_eq!(*word & (1 << (index % BITS)), 0, "released twice");
        let was_full = *word == 0;
        *word |= 1 << (index % BITS);
        let group = (position / BITS) as usize;
        if was_full && let Some(summary) = self.summary.get_mut(group) {
            *summary |= 1 << (position % BITS);
            self.first = self.first.min(group);
        }
    }

    pub(super) fn is_free(&self, index: u32) -> bool {
        self.words.get((index / BITS) as usize).is_some_and(|word| word & 1 << (index % BITS) != 0)
    }

    pub(super) fn free(&self) -> u32 {
        self.words.iter().map(|word| word.count_ones()).sum()
    }
}

fn set_bits<'a>(carver: &mut Carver<'a>, count: u32) -> Option<&'a mut [u32]> {
    let words = carver.fill(count.div_ceil(BITS), u32::MAX)?;
    if let Some(last) = words.last_mut() {
        *last >>= count.wrapping_neg() % BITS;
    }
    Some(words)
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
            let mut bytes = vec![0xaa; Bitmap::size(count.into()) as usize + Carver::ALIGNMENT];
            let mut bitmap = Bitmap::new(&mut Carver::new(&mut bytes), count).unwrap();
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
                prop_assert_eq!(bitmap.free() as usize, free.len());
            }
        }
    }
}

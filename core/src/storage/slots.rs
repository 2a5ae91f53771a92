//! A table that is never empty, and so needs no spare entry.

use core::hash::{Hash, Hasher};
use core::marker::PhantomData;
use core::ops::{Index, IndexMut};

use crate::base::index::TableIndex;

/// Like a [`Table`](super::table::Table), for entries so large that a spare one would strain a
/// firmware's stack. Should a fault put an index out of range, a debug build fails an assertion,
/// and a release build reaches the last entry.
pub(crate) struct Slots<'a, I, T> {
    others: &'a mut [T],
    last: &'a mut T,
    index: PhantomData<I>,
}

impl<'a, I: TableIndex, T> Slots<'a, I, T> {
    /// It gives `None` if there are no entries.
    pub(crate) fn new(entries: &'a mut [T]) -> Option<Self> {
        let (last, others) = entries.split_last_mut()?;
        Some(Self { others, last, index: PhantomData })
    }

    /// The entry at an index that may be out of range.
    #[inline]
    pub(crate) fn lookup(&self, index: I) -> Option<&T> {
        self.contains(index).then(|| &self[index])
    }

    #[inline]
    fn contains(&self, index: I) -> bool {
        index.get() as usize <= self.others.len()
    }
}

impl<I: TableIndex, T> Index<I> for Slots<'_, I, T> {
    type Output = T;

    #[cfg_attr(feature = "express", inline)]
    #[cfg_attr(not(feature = "express"), inline(never))]
    #[track_caller]
    fn index(&self, index: I) -> &T {
        debug_assert!(self.contains(index), "an index is out of range");
        self.others.get(index.get() as usize).unwrap_or(self.last)
    }
}

impl<I: TableIndex, T> IndexMut<I> for Slots<'_, I, T> {
    #[cfg_attr(feature = "express", inline)]
    #[cfg_attr(not(feature = "express"), inline(never))]
    #[track_caller]
    fn index_mut(&mut self, index: I) -> &mut T {
        debug_assert!(self.contains(index), "an index is out of range");
        self.others.get_mut(index.get() as usize).unwrap_or(self.last)
    }
}

impl<I, T: Hash> Hash for Slots<'_, I, T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.others, &self.last).hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::index::PeerIndex;

    #[test]
    fn every_entry_is_found_and_nothing_beyond_the_last() {
        let mut entries = [1, 2];
        let slots = Slots::new(&mut entries).unwrap();
        assert_eq!(
            [0, 1, 2].map(|at| slots.lookup(PeerIndex::new(at))),
            [Some(&1), Some(&2), None]
        );
    }
}

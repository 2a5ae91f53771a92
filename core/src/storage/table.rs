//! An array that is indexed by one type of index.

use core::borrow::BorrowMut;
use core::hash::{Hash, Hasher};
use core::marker::PhantomData;
use core::ops::{Index, IndexMut};

use crate::base::broken_invariant;
use crate::base::index::TableIndex;

/// Entries of type `T`, by index `I`.
///
/// An index that comes from outside, in a packet or a handle, goes through [`Self::lookup`]. One
/// that the core made itself is always in range, so it is used as `table[index]`. Should a fault
/// put it out of range, a debug build fails an assertion, and a release build reaches the spare
/// entry `S`, which belongs to nobody.
pub(crate) struct Table<'a, I, T, S = T> {
    entries: &'a mut [T],
    spare: S,
    index: PhantomData<I>,
}

/// A table of large entries. Its spare is in the arena too, which keeps an endpoint small.
pub(crate) type ZeroedTable<'a, I, T> = Table<'a, I, T, &'a mut T>;

impl<'a, I: TableIndex, T, S: BorrowMut<T>> Table<'a, I, T, S> {
    pub(crate) fn new(entries: &'a mut [T], spare: S) -> Self {
        Self { entries, spare, index: PhantomData }
    }

    pub(crate) fn len(&self) -> u32 {
        self.entries.len() as u32
    }

    /// Every index, in order.
    pub(crate) fn indices(&self) -> impl Iterator<Item = I> + use<I, T, S> {
        (0..self.len()).map(I::new)
    }

    /// The entry at an index that may be out of range.
    #[inline]
    pub(crate) fn lookup(&self, index: I) -> Option<&T> {
        self.entries.get(index.get() as usize)
    }

    /// The entry at an index that may be out of range, to be changed.
    #[inline]
    pub(crate) fn lookup_mut(&mut self, index: I) -> Option<&mut T> {
        self.entries.get_mut(index.get() as usize)
    }
}

impl<I: TableIndex, T, S: BorrowMut<T>> Index<I> for Table<'_, I, T, S> {
    type Output = T;

    #[cfg_attr(feature = "express", inline)]
    #[cfg_attr(not(feature = "express"), inline(never))]
    #[track_caller]
    fn index(&self, index: I) -> &T {
        let Some(entry) = self.entries.get(index.get() as usize) else {
            broken_invariant("an index is out of range");
            return self.spare.borrow();
        };
        entry
    }
}

impl<I: TableIndex, T, S: BorrowMut<T>> IndexMut<I> for Table<'_, I, T, S> {
    #[cfg_attr(feature = "express", inline)]
    #[cfg_attr(not(feature = "express"), inline(never))]
    #[track_caller]
    fn index_mut(&mut self, index: I) -> &mut T {
        let Some(entry) = self.entries.get_mut(index.get() as usize) else {
            broken_invariant("an index is out of range");
            return self.spare.borrow_mut();
        };
        entry
    }
}

impl<I, T: Hash, S> Hash for Table<'_, I, T, S> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.entries.hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::index::PeerIndex;

    #[test]
    fn an_index_from_outside_may_be_out_of_range() {
        let mut entries = [1, 2];
        let table = Table::<PeerIndex, u8, u8>::new(&mut entries, 0);
        assert_eq!([1, 2].map(|at| table.lookup(PeerIndex::new(at))), [Some(&2), None]);
    }

    #[test]
    #[cfg_attr(debug_assertions, should_panic = "out of range")]
    fn a_wrong_index_of_the_cores_own_is_reported_and_reaches_no_entry() {
        let mut entries = [1, 2];
        Table::<PeerIndex, u8, u8>::new(&mut entries, 0)[PeerIndex::new(2)] = 7;
        assert_eq!(entries, [1, 2]);
    }
}

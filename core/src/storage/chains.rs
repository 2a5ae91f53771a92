//! Many lists over one set of items, such as the streams of each peer.

use super::arena::Arena;
use super::table::Table;
use crate::base::index::{Link, TableIndex};

/// One list for each `L`, of items `I`. An item is in at most one list, and joins or leaves it in
/// constant time. Each list is a ring, so its first item also leads to its last.
#[derive(Hash)]
pub(crate) struct Chains<'a, L, I> {
    firsts: Table<'a, L, Link<I>>,
    /// For each item in a list, the one before it.
    previous: Table<'a, I, Link<I>>,
    /// For each item in a list, the one after it. The link is empty for any other item.
    next: Table<'a, I, Link<I>>,
}

impl<'a, L: TableIndex, I: TableIndex> Chains<'a, L, I> {
    pub(crate) const fn size(lists: u64, items: u64) -> u64 {
        Arena::size::<Link<I>>(lists) + 2 * Arena::size::<Link<I>>(items)
    }

    pub(crate) fn new(arena: &mut Arena<'a>, lists: u32, items: u32) -> Self {
        Self {
            firsts: arena.filled(lists, Link::none()),
            previous: arena.filled(items, Link::none()),
            next: arena.filled(items, Link::none()),
        }
    }

    pub(crate) fn first(&self, list: L) -> Option<I> {
        self.firsts[list].get()
    }

    /// Whether `item` is in any list.
    pub(crate) fn contains(&self, item: I) -> bool {
        !self.next[item].is_none()
    }

    /// The items of `list`, from first to last.
    pub(crate) fn iter(&self, list: L) -> impl Iterator<Item = I> {
        let first = self.firsts[list];
        core::iter::successors(first.get(), move |&item| {
            let next = self.next[item];
            if next == first { None } else { next.get() }
        })
    }

    pub(crate) fn push_front(&mut self, list: L, item: I) {
        self.push_back(list, item);
        self.firsts[list] = Link::to(item);
    }

    pub(crate) fn push_back(&mut self, list: L, item: I) {
        debug_assert!(!self.contains(item), "an item joins a second list");
        let Some(first) = self.first(list) else {
            self.firsts[list] = Link::to(item);
            return self.join(item, item);
        };
        self.join(self.previous[first].target(), item);
        self.join(item, first);
    }

    /// Takes `item` out of `list`, which it must be in.
    pub(crate) fn remove(&mut self, list: L, item: I) {
        let previous = core::mem::replace(&mut self.previous[item], Link::none());
        let next = core::mem::replace(&mut self.next[item], Link::none());
        if next == Link::to(item) {
            self.firsts[list] = Link::none();
            return;
        }
        self.join(previous.target(), next.target());
        if self.firsts[list] == Link::to(item) {
            self.firsts[list] = next;
        }
    }

    /// Moves the first item of `list` to its back.
    pub(crate) fn rotate(&mut self, list: L) {
        if let Some(first) = self.first(list) {
            self.firsts[list] = self.next[first];
        }
    }

    fn join(&mut self, before: I, after: I) {
        self.next[before] = Link::to(after);
        self.previous[after] = Link::to(before);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;
    use crate::base::index::{PeerIndex, StreamIndex};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_list_keeps_its_own_items_in_order(
            steps in prop::collection::vec((0..3u32, 0..8u32, any::<bool>()), 0..100),
        ) {
            let mut bytes = [0xaa; 128];
            let mut chains = Chains::new(&mut Arena::new(&mut bytes), 3, 8);
            let mut model = [const { VecDeque::new() }; 3];
            for (list, item, is_front) in steps {
                let item = StreamIndex::new(item);
                if let Some(list) = model.iter().position(|items| items.contains(&item)) {
                    chains.remove(PeerIndex::new(list as u32), item);
                    model[list].retain(|&other| other != item);
                } else if is_front {
                    chains.push_front(PeerIndex::new(list), item);
                    model[list as usize].push_front(item);
                } else {
                    chains.push_back(PeerIndex::new(list), item);
                    model[list as usize].push_back(item);
                }
                for (items, list) in model.iter().zip(0..) {
                    prop_assert!(chains.iter(PeerIndex::new(list)).eq(items.iter().copied()));
                }
                prop_assert_eq!(chains.contains(item), model.iter().any(|it| it.contains(&item)));
            }
        }
    }
}

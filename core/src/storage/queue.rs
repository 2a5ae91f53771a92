//! A first-in, first-out set of slot indices. It cannot overflow: an index is in it at most once.

use super::{Carver, NONE};

const ABSENT: u32 = NONE - 1;

#[derive(Hash)]
pub(crate) struct Queue<'a> {
    /// For each index, the one behind it.
    links: &'a mut [u32],
    head: u32,
    tail: u32,
    len: u32,
}

impl<'a> Queue<'a> {
    pub(crate) const fn size(count: u64) -> u64 {
        Carver::size::<u32>(count)
    }

    pub(crate) fn new(carver: &mut Carver<'a>, count: u32) -> Self {
        Self { links: carver.fill(count, ABSENT), head: NONE, tail: NONE, len: 0 }
    }

    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    /// The index in it, if there is just one.
    #[cfg(feature = "express")]
    #[inline]
    pub(crate) fn sole(&self) -> Option<u32> {
        (self.len == 1).then_some(self.head)
    }

    /// Adds `index` at the back, unless it is already queued.
    #[inline]
    pub(crate) fn push(&mut self, index: u32) {
        let Some(link @ &mut ABSENT) = self.links.get_mut(index as usize) else { return };
        *link = NONE;
        *self.links.get_mut(self.tail as usize).unwrap_or(&mut self.head) = index;
        self.tail = index;
        self.len += 1;
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<u32> {
        let index = self.head;
        self.head = core::mem::replace(self.links.get_mut(index as usize)?, ABSENT);
        if self.head == NONE {
            self.tail = NONE;
        }
        self.len -= 1;
        Some(index)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn keeps_order_and_holds_each_index_once(
            steps in prop::collection::vec(prop::option::of(0..8u32), 0..100),
        ) {
            let mut bytes = [0; 64];
            let mut queue = Queue::new(&mut Carver::new(&mut bytes), 8);
            let mut model = VecDeque::new();
            for step in steps {
                match step {
                    Some(index) => {
                        queue.push(index);
                        if !model.contains(&index) {
                            model.push_back(index);
                        }
                    }
                    None => prop_assert_eq!(queue.pop(), model.pop_front()),
                }
                prop_assert_eq!(queue.len() as usize, model.len());
            }
        }
    }
}

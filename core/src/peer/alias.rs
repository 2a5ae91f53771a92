//! The addresses of peers, by alias. An entry outlives any one incarnation of its peer.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::base::address::Address;
use crate::base::config::Config;
use crate::base::error::Error;
use crate::storage::arena::Arena;
use crate::storage::bucket_of;

#[derive(Clone, Copy, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    /// Zero in a vacant entry.
    alias: u64,
    address: Address,
}

/// A hash table with linear probing, never more than half full.
#[derive(Hash)]
pub(crate) struct Aliases<'a> {
    entries: &'a mut [Entry],
    len: usize,
}

impl<'a> Aliases<'a> {
    pub(crate) const fn table_size(config: &Config) -> u64 {
        Arena::size::<Entry>(2 * config.aliases as u64)
    }

    pub(crate) fn new(arena: &mut Arena<'a>, capacity: u32) -> Self {
        let entries = arena.slice(2 * capacity);
        entries.fill(Entry::new_zeroed());
        Self { entries, len: 0 }
    }

    pub(crate) fn get(&self, alias: u64) -> Option<Address> {
        self.entries.get(self.position(alias)).filter(|it| it.alias != 0).map(|it| it.address)
    }

    /// Adds or changes the entry for `alias`, which is not zero.
    pub(crate) fn insert(&mut self, alias: u64, address: Address) -> Result<(), Error> {
        if self.get(alias).is_none() {
            if 2 * self.len == self.entries.len() {
                return Err(Error::TooManyAliases);
            }
            self.len += 1;
        }
        self.place(Entry { alias, address });
        Ok(())
    }

    pub(crate) fn remove(&mut self, alias: u64) -> Option<Address> {
        let mut position = self.position(alias);
        let removed = self.vacate(position)?;
        self.len -= 1;
        // Entries behind the hole may have probed past it.
        loop {
            position = self.after(position);
            let Some(entry) = self.vacate(position) else { return Some(removed.address) };
            self.place(entry);
        }
    }

    /// Where `alias` is, or would go.
    fn position(&self, alias: u64) -> usize {
        // Aliases come from the application, so Fibonacci hashing is enough.
        let mut position = bucket_of(alias.wrapping_mul(0x9e37_79b9_7f4a_7c15), self.entries.len());
        while self.entries.get(position).is_some_and(|it| it.alias != 0 && it.alias != alias) {
            position = self.after(position);
        }
        position
    }

    fn after(&self, position: usize) -> usize {
        if position + 1 == self.entries.len() { 0 } else { position + 1 }
    }

    fn place(&mut self, entry: Entry) {
        if let Some(place) = self.entries.get_mut(self.position(entry.alias)) {
            *place = entry;
        }
    }

    fn vacate(&mut self, position: usize) -> Option<Entry> {
        let entry = self.entries.get_mut(position).filter(|it| it.alias != 0)?;
        Some(core::mem::replace(entry, Entry::new_zeroed()))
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
        fn behaves_as_a_map_of_fixed_capacity(
            capacity in 0..8u32,
            steps in prop::collection::vec((1..14u64, prop::option::of(any::<u32>())), 0..100),
        ) {
            let mut bytes = [0xaa; 600];
            let mut aliases = Aliases::new(&mut Arena::new(&mut bytes), capacity);
            let mut model = BTreeMap::new();
            for (alias, port) in steps {
                if let Some(port) = port {
                    let address = Address { port, ..Address::default() };
                    let fits = model.contains_key(&alias) || model.len() < capacity as usize;
                    prop_assert_eq!(aliases.insert(alias, address).is_ok(), fits);
                    if fits {
                        model.insert(alias, address);
                    }
                } else {
                    prop_assert_eq!(aliases.remove(alias), model.remove(&alias));
                }
                for alias in 0..14 {
                    prop_assert_eq!(aliases.get(alias), model.get(&alias).copied());
                }
            }
        }
    }
}

//! The addresses of peers, by alias. An entry outlives any one incarnation of its peer.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::storage::{Carver, Memory, bucket_of};
use crate::{Address, Endpoint, Error, PeerId};

#[derive(Clone, Copy, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    /// Zero in a vacant entry.
    alias: u64,
    address: Address,
}

/// A hash table with linear probing, never more than half full.
#[derive(Hash)]
pub(crate) struct Roster<'a> {
    entries: &'a mut [Entry],
    len: usize,
}

impl<'a> Roster<'a> {
    pub(crate) const fn table_size(aliases: u64) -> u64 {
        Carver::size::<Entry>(2 * aliases)
    }

    pub(crate) fn new(carver: &mut Carver<'a>, aliases: u32) -> Self {
        Self { entries: carver.fill(2 * aliases, Entry::new_zeroed()), len: 0 }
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

    fn get(&self, alias: u64) -> Option<Address> {
        self.entries.get(self.position(alias)).filter(|it| it.alias != 0).map(|it| it.address)
    }

    fn insert(&mut self, alias: u64, address: Address) -> Option<()> {
        let (position, is_full) = (self.position(alias), 2 * self.len == self.entries.len());
        let entry = self.entries.get_mut(position).filter(|it| it.alias != 0 || !is_full)?;
        self.len += usize::from(entry.alias == 0);
        *entry = Entry { alias, address };
        Some(())
    }

    fn remove(&mut self, alias: u64) -> Option<Address> {
        let mut position = self.position(alias);
        let removed = self.vacate(position)?;
        // Entries behind the hole may have probed past it.
        loop {
            position = self.after(position);
            let Some(entry) = self.vacate(position) else { return Some(removed.address) };
            self.insert(entry.alias, entry.address);
        }
    }

    fn vacate(&mut self, position: usize) -> Option<Entry> {
        let entry = self.entries.get_mut(position).filter(|it| it.alias != 0)?;
        self.len -= 1;
        Some(core::mem::replace(entry, Entry::new_zeroed()))
    }
}

/// Peers by alias.
impl<M: Memory> Endpoint<'_, M> {
    /// Records where the peer with `alias` is. If it was elsewhere, that peer is released.
    pub fn add_alias(&mut self, alias: u64, address: Address) -> Result<(), Error> {
        if alias == 0 {
            return Err(Error::UnknownAlias);
        }
        let old = self.roster.get(alias);
        self.roster.insert(alias, address).ok_or(Error::TooManyAliases)?;
        if let Some(old) = old.filter(|old| !old.matches(&address)) {
            self.release_at(&old);
        }
        Ok(())
    }

    /// Forgets `alias`, and releases its peer.
    pub fn remove_alias(&mut self, alias: u64) -> Result<(), Error> {
        let address = self.roster.remove(alias).ok_or(Error::UnknownAlias)?;
        self.release_at(&address);
        Ok(())
    }

    /// Where the peer with `alias` is. [`Self::dial`] turns that into its present incarnation.
    pub fn address_of(&self, alias: u64) -> Result<Address, Error> {
        self.roster.get(alias).ok_or(Error::UnknownAlias)
    }

    fn release_at(&mut self, address: &Address) {
        let peer: Option<PeerId> = self.peers.find(address).and_then(|index| self.peers.id(index));
        if let Some(peer) = peer {
            self.release(peer);
        }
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
            let mut roster = Roster::new(&mut Carver::new(&mut bytes), capacity);
            let mut model = BTreeMap::new();
            for (alias, port) in steps {
                if let Some(port) = port {
                    let address = Address { port, ..Address::default() };
                    let fits = model.contains_key(&alias) || model.len() < capacity as usize;
                    prop_assert_eq!(roster.insert(alias, address).is_some(), fits);
                    if fits {
                        model.insert(alias, address);
                    }
                } else {
                    prop_assert_eq!(roster.remove(alias), model.remove(&alias));
                }
                for alias in 0..14 {
                    prop_assert_eq!(roster.get(alias), model.get(&alias).copied());
                }
            }
        }
    }
}

//! The addresses of peers, by name. An entry outlives any one incarnation of its peer.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::storage::{Carver, Memory, bucket_of};
use crate::{Address, Endpoint, Error, PeerId};

#[derive(Clone, Copy, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    /// Zero in a vacant entry.
    name: u64,
    address: Address,
}

/// A hash table with linear probing, never more than half full.
#[derive(Hash)]
pub(crate) struct Roster<'a> {
    entries: &'a mut [Entry],
    len: usize,
}

impl<'a> Roster<'a> {
    pub(crate) const fn table_size(names: u64) -> u64 {
        Carver::size::<Entry>(2 * names)
    }

    pub(crate) fn new(carver: &mut Carver<'a>, names: u32) -> Self {
        Self { entries: carver.fill(2 * names, Entry::new_zeroed()), len: 0 }
    }

    /// Where `name` is, or would go.
    fn position(&self, name: u64) -> usize {
        // Names come from the application, so Fibonacci hashing is enough.
        let mut position = bucket_of(name.wrapping_mul(0x9e37_79b9_7f4a_7c15), self.entries.len());
        while self.entries.get(position).is_some_and(|it| it.name != 0 && it.name != name) {
            position = self.after(position);
        }
        position
    }

    fn after(&self, position: usize) -> usize {
        if position + 1 == self.entries.len() { 0 } else { position + 1 }
    }

    fn get(&self, name: u64) -> Option<Address> {
        self.entries.get(self.position(name)).filter(|it| it.name != 0).map(|it| it.address)
    }

    fn insert(&mut self, name: u64, address: Address) -> Option<()> {
        let (position, is_full) = (self.position(name), 2 * self.len == self.entries.len());
        let entry = self.entries.get_mut(position).filter(|it| it.name != 0 || !is_full)?;
        self.len += usize::from(entry.name == 0);
        *entry = Entry { name, address };
        Some(())
    }

    fn remove(&mut self, name: u64) -> Option<Address> {
        let mut position = self.position(name);
        let removed = self.vacate(position)?;
        // Entries behind the hole may have probed past it.
        loop {
            position = self.after(position);
            let Some(entry) = self.vacate(position) else { return Some(removed.address) };
            self.insert(entry.name, entry.address);
        }
    }

    fn vacate(&mut self, position: usize) -> Option<Entry> {
        let entry = self.entries.get_mut(position).filter(|it| it.name != 0)?;
        self.len -= 1;
        Some(core::mem::replace(entry, Entry::new_zeroed()))
    }
}

/// Peers by name.
impl<M: Memory> Endpoint<'_, M> {
    /// Records where the peer called `name` is. If it was elsewhere, that peer is released.
    pub fn add_name(&mut self, name: u64, address: Address) -> Result<(), Error> {
        if name == 0 {
            return Err(Error::UnknownName);
        }
        let old = self.roster.get(name);
        self.roster.insert(name, address).ok_or(Error::TooManyNames)?;
        if let Some(old) = old.filter(|old| !old.matches(&address)) {
            self.release_at(&old);
        }
        Ok(())
    }

    /// Forgets `name`, and releases its peer.
    pub fn remove_name(&mut self, name: u64) -> Result<(), Error> {
        let address = self.roster.remove(name).ok_or(Error::UnknownName)?;
        self.release_at(&address);
        Ok(())
    }

    /// Where the peer called `name` is. [`Self::dial`] turns that into its present incarnation.
    pub fn address_of(&self, name: u64) -> Result<Address, Error> {
        self.roster.get(name).ok_or(Error::UnknownName)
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
            for (name, port) in steps {
                if let Some(port) = port {
                    let address = Address { port, ..Address::default() };
                    let fits = model.contains_key(&name) || model.len() < capacity as usize;
                    prop_assert_eq!(roster.insert(name, address).is_some(), fits);
                    if fits {
                        model.insert(name, address);
                    }
                } else {
                    prop_assert_eq!(roster.remove(name), model.remove(&name));
                }
                for name in 0..14 {
                    prop_assert_eq!(roster.get(name), model.get(&name).copied());
                }
            }
        }
    }
}

//! Lists of RDMA reads and writes.

use std::sync::Arc;

use sheetbend_core::wire::RemoteRange;

use super::buffer::Lease;
use super::{Descriptor, RemoteError, Source, Target};
use crate::Error;
use crate::verbs::Domain;

/// Reads and writes for [`Stream::transfer`](crate::Stream::transfer), of any number and size. They
/// may overlap in time, so none should depend on another in the same batch.
#[derive(Debug, Default)]
pub struct Batch(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    is_write: bool,
    remote: RemoteRange,
    /// Each with its local key, once it is registered.
    local: Vec<(Lease, u32)>,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a read from the start of `from`, which fills each of `into` in turn.
    pub fn read(
        &mut self,
        from: Descriptor,
        into: impl IntoIterator<Item = Target>,
    ) -> Result<(), Error> {
        self.push(false, from, into.into_iter().map(|it| it.0))
    }

    /// Adds a write of each of `from` in turn, to the start of `to`.
    pub fn write(
        &mut self,
        to: Descriptor,
        from: impl IntoIterator<Item = Source>,
    ) -> Result<(), Error> {
        self.push(true, to, from.into_iter().map(|it| it.0))
    }

    fn push(
        &mut self,
        is_write: bool,
        Descriptor(remote): Descriptor,
        local: impl Iterator<Item = Lease>,
    ) -> Result<(), Error> {
        let local: Vec<_> = local.map(|lease| (lease, 0)).collect();
        let length: u128 = local.iter().map(|(lease, _)| lease.memory().len() as u128).sum();
        if remote.rights & (if is_write { RemoteRange::WRITE } else { RemoteRange::READ }) == 0 {
            return Err(RemoteError::Rights.into());
        } else if length > remote.length.get().into() {
            return Err(RemoteError::Range(remote.length.get()).into());
        }
        self.0.push(Entry { is_write, remote, local });
        Ok(())
    }

    pub(super) fn has_writes(&self) -> bool {
        self.0.iter().any(|entry| entry.is_write)
    }

    pub(super) fn register(&mut self, domain: &Arc<Domain>) -> Result<(), Error> {
        for (lease, key) in self.0.iter_mut().flat_map(|entry| &mut entry.local) {
            *key = lease.register(domain)?;
        }
        Ok(())
    }

    /// Whether each entry is a write, its remote range, and its pieces' addresses, lengths and keys.
    #[cfg_attr(not(any(feature = "verbs", feature = "verbs-dlopen")), allow(dead_code))]
    pub(crate) fn entries(
        &self,
    ) -> impl Iterator<Item = (bool, &RemoteRange, impl Iterator<Item = (u64, usize, u32)>)> {
        let piece = |(lease, key): &(Lease, u32)| {
            (lease.memory().expose_provenance() as u64, lease.memory().len(), *key)
        };
        self.0
            .iter()
            .map(move |entry| (entry.is_write, &entry.remote, entry.local.iter().map(piece)))
    }
}

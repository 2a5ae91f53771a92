//! The memory that the caller lends to an endpoint, and the containers built in it.
//!
//! Containers link entries by `u32` index. An index out of range reads as "nothing there", so no
//! mistake in one can panic.

mod bitmap;
mod memory;
pub(crate) mod pool;
pub(crate) mod queue;
pub(crate) mod timers;

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use memory::Memory;

use crate::{ConnectionSlot, PeerSlot};

/// The index that names no entry.
pub(crate) const NONE: u32 = u32::MAX;

/// What an [`Endpoint`](crate::Endpoint) borrows. [`Config`](crate::Config) gives each size; the
/// contents do not matter. It will gain no field: whatever a later release needs is cut from
/// `tables`, so ask `Config` for the sizes.
pub struct Storage<'a, M = &'a mut [u8]> {
    /// [`Config::peers`](crate::Config::peers) slots.
    pub peers: &'a mut [PeerSlot],
    /// [`Config::connection_slots`](crate::Config::connection_slots) slots.
    pub connections: &'a mut [ConnectionSlot],
    /// [`Config::table_bytes`](crate::Config::table_bytes) bytes, of any alignment.
    pub tables: &'a mut [u8],
    /// [`Config::buffer_bytes`](crate::Config::buffer_bytes) bytes. The lowest free buffer is
    /// always used first, so memory that is mapped on demand stays untouched until it is needed.
    pub buffers: M,
}

/// Cuts typed tables out of lent bytes.
pub(crate) struct Carver<'a>(&'a mut [u8]);

impl<'a> Carver<'a> {
    /// No table entry needs more alignment than this.
    pub(crate) const ALIGNMENT: usize = 8;

    pub(crate) fn new(bytes: &'a mut [u8]) -> Self {
        let skipped = bytes.as_ptr().addr().wrapping_neg() % Self::ALIGNMENT;
        Self(bytes.get_mut(skipped..).unwrap_or_default())
    }

    /// The bytes that a table of `count` entries takes.
    pub(crate) const fn size<T>(count: u64) -> u64 {
        (count * size_of::<T>() as u64).next_multiple_of(Self::ALIGNMENT as u64)
    }

    /// A table that holds whatever the bytes held. The caller has checked that there are enough.
    pub(crate) fn take<T: FromBytes + IntoBytes + Immutable>(&mut self, count: u32) -> &'a mut [T] {
        let table =
            <[T]>::mut_from_bytes(self.cut(count as usize * size_of::<T>())).unwrap_or_default();
        debug_assert_eq!(table.len(), count as usize, "a table is missing from the sum of sizes");
        table
    }

    /// One copy of this serves every type.
    #[inline(never)]
    fn cut(&mut self, size: usize) -> &'a mut [u8] {
        let (table, rest) =
            core::mem::take(&mut self.0).split_at_mut_checked(size).unwrap_or_default();
        self.0 = rest.get_mut(size.wrapping_neg() % Self::ALIGNMENT..).unwrap_or_default();
        table
    }

    pub(crate) fn fill<T: FromBytes + IntoBytes + Immutable + Copy>(
        &mut self,
        count: u32,
        value: T,
    ) -> &'a mut [T] {
        let table = self.take(count);
        table.fill(value);
        table
    }
}

/// Copies as much as fits, and returns how much that was.
#[cfg_attr(feature = "express", inline)]
#[cfg_attr(not(feature = "express"), inline(never))]
pub(crate) fn copy(to: &mut [u8], from: &[u8]) -> usize {
    let length = to.len().min(from.len());
    if let Some(from) = from.get(..length) {
        // `copy_from_slice` keeps its panic in builds that are optimised for size.
        let _ = from.write_to_prefix(to);
    }
    length
}

/// Maps a hash onto `0..count` without a division.
pub(crate) fn bucket_of(hash: u64, count: usize) -> usize {
    (((hash >> 32) * count as u64) >> 32) as usize
}

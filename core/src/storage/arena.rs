//! Cuts typed tables out of the bytes that the caller lends.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, TryFromBytes};

use super::table::{Table, ZeroedTable};
use crate::base::broken_invariant;
use crate::base::config::ConfigError;
use crate::base::index::TableIndex;

/// The bytes that no table has taken yet.
pub(crate) struct Arena<'a>(&'a mut [u8]);

impl<'a> Arena<'a> {
    /// No table entry needs more alignment than this.
    pub(crate) const ALIGNMENT: usize = 8;

    pub(crate) fn new(bytes: &'a mut [u8]) -> Self {
        let skipped = bytes.as_ptr().addr().wrapping_neg() % Self::ALIGNMENT;
        Self(bytes.get_mut(skipped..).unwrap_or_default())
    }

    /// The bytes that a slice or a [`Table`] of `count` entries takes.
    pub(crate) const fn size<T>(count: u64) -> u64 {
        (count * size_of::<T>() as u64).next_multiple_of(Self::ALIGNMENT as u64)
    }

    /// The bytes that a [`ZeroedTable`] of `count` entries takes, with its spare one.
    pub(crate) const fn zeroed_size<T>(count: u64) -> u64 {
        Self::size::<T>(count + 1)
    }

    /// Entries that hold whatever the bytes held, so that pages mapped on demand stay untouched.
    pub(crate) fn slice<T: FromBytes + IntoBytes + Immutable>(
        &mut self,
        count: u32,
    ) -> &'a mut [T] {
        <[T]>::mut_from_bytes(self.cut(count as usize * size_of::<T>())).unwrap_or_default()
    }

    /// A table whose entries are all `value`.
    pub(crate) fn filled<I: TableIndex, T: FromBytes + IntoBytes + Immutable + Copy>(
        &mut self,
        count: u32,
        value: T,
    ) -> Table<'a, I, T> {
        let entries = self.slice(count);
        entries.fill(value);
        Table::new(entries, value)
    }

    /// A table whose entries hold whatever the bytes held. Its user writes each before reading it.
    pub(crate) fn untouched<I: TableIndex, T: FromBytes + IntoBytes + Immutable>(
        &mut self,
        count: u32,
    ) -> Table<'a, I, T> {
        Table::new(self.slice(count), T::new_zeroed())
    }

    /// A table of zeros. Its entries may have flags and enums, which arbitrary bytes could not be.
    pub(crate) fn zeroed<I: TableIndex, T: FromZeros + IntoBytes + Immutable>(
        &mut self,
        count: u32,
    ) -> Result<ZeroedTable<'a, I, T>, ConfigError> {
        let bytes = self.cut((count as usize + 1) * size_of::<T>());
        bytes.fill(0);
        let entries = <[T]>::try_mut_from_bytes(bytes).unwrap_or_default();
        let (spare, entries) = entries.split_last_mut().ok_or(ConfigError::Storage)?;
        Ok(Table::new(entries, spare))
    }

    fn cut(&mut self, size: usize) -> &'a mut [u8] {
        let Some((table, rest)) = core::mem::take(&mut self.0).split_at_mut_checked(size) else {
            broken_invariant("a table is missing from the sum of sizes");
            return &mut [];
        };
        self.0 = rest.get_mut(size.wrapping_neg() % Self::ALIGNMENT..).unwrap_or_default();
        table
    }
}

//! Sets of clients.

use core::fmt;

use super::limits::MAX_CLIENTS;

/// A set of client ranks. It displays as a list, such as `0, 3`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Ranks(pub(super) u32);

impl Ranks {
    /// Whether `rank` is in the set.
    pub fn contains(self, rank: u32) -> bool {
        self.0 & bit(rank) != 0
    }

    /// The ranks, rising.
    pub fn iter(self) -> impl Iterator<Item = u32> {
        (0..MAX_CLIENTS).filter(move |rank| self.contains(*rank))
    }

    /// The ranks below `count`.
    pub(super) fn below(count: u32) -> Self {
        Self(bit(count).wrapping_sub(1))
    }

    pub(super) fn insert(&mut self, rank: u32) {
        self.0 |= bit(rank);
    }

    pub(super) fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

fn bit(rank: u32) -> u32 {
    1_u32.checked_shl(rank).unwrap_or(0)
}

/// Ranks from [`MAX_CLIENTS`] up are left out.
impl FromIterator<u32> for Ranks {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        Self(ranks.into_iter().fold(0, |mask, rank| mask | bit(rank)))
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for rank in self.iter() {
            write!(formatter, "{separator}{rank}")?;
            separator = ", ";
        }
        Ok(())
    }
}

//! A timeout that can be changed through a shared reference, as those of `std::net` can.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Nanoseconds plus one, so that zero is none.
#[derive(Debug, Default)]
pub(crate) struct Timeout(AtomicU64);

impl Timeout {
    pub(crate) fn set(&self, timeout: Option<Duration>) {
        let stored = timeout.map_or(0, |it| u64::try_from(it.as_nanos() + 1).unwrap_or(0));
        self.0.store(stored, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<Duration> {
        self.0.load(Ordering::Relaxed).checked_sub(1).map(Duration::from_nanos)
    }
}

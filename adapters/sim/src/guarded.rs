//! Memory that knows which of its ranges a device owns.

use std::ops::Range;

use sheetbend_core::Memory;

/// Registered memory. It panics if software touches a range that the device owns.
#[derive(Debug)]
pub struct GuardedMemory {
    bytes: Vec<u8>,
    is_lent: Vec<bool>,
}

impl GuardedMemory {
    /// `size` bytes of junk, all owned by software.
    pub fn new(size: usize) -> Self {
        Self { bytes: vec![0x60; size], is_lent: vec![false; size] }
    }

    pub(crate) fn lend(&mut self, range: Range<usize>) {
        let owners = self.is_lent.get_mut(range).expect("a buffer lies outside the memory");
        assert!(!owners.contains(&true), "a buffer is posted twice");
        owners.fill(true);
    }

    pub(crate) fn reclaim(&mut self, range: Range<usize>) {
        self.is_lent[range].fill(false);
    }

    pub(crate) fn device_view(&mut self, range: Range<usize>) -> &mut [u8] {
        &mut self.bytes[range]
    }

    fn check(&self, offset: usize, length: usize) -> Option<Range<usize>> {
        let range = offset..offset.checked_add(length)?;
        let is_lent = self.is_lent.get(range.clone())?.contains(&true);
        assert!(!is_lent, "a buffer is touched while the device owns it");
        Some(range)
    }
}

impl Memory for GuardedMemory {
    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn range(&self, offset: usize, length: usize) -> Option<&[u8]> {
        self.bytes.get(self.check(offset, length)?)
    }

    fn range_mut(&mut self, offset: usize, length: usize) -> Option<&mut [u8]> {
        let range = self.check(offset, length)?;
        self.bytes.get_mut(range)
    }
}

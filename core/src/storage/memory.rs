//! Access to buffer memory, one range at a time.

/// Memory that holds buffers.
///
/// The core asks only for ranges that it owns at that moment. An adapter can therefore let a
/// device or another thread use the other ranges, which one slice over the whole would forbid.
pub trait Memory {
    /// The size in bytes.
    fn size(&self) -> usize;

    /// `length` bytes at `offset`, or `None` if they are out of range.
    fn range(&self, offset: usize, length: usize) -> Option<&[u8]>;

    /// The same, for writing.
    fn range_mut(&mut self, offset: usize, length: usize) -> Option<&mut [u8]>;
}

impl Memory for &mut [u8] {
    #[inline]
    fn size(&self) -> usize {
        self.len()
    }

    #[cfg_attr(feature = "express", inline)]
    #[cfg_attr(not(feature = "express"), inline(never))]
    fn range(&self, offset: usize, length: usize) -> Option<&[u8]> {
        self.get(offset..offset.checked_add(length)?)
    }

    #[cfg_attr(feature = "express", inline)]
    #[cfg_attr(not(feature = "express"), inline(never))]
    fn range_mut(&mut self, offset: usize, length: usize) -> Option<&mut [u8]> {
        self.get_mut(offset..offset.checked_add(length)?)
    }
}

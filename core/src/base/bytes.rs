//! Copying that cannot panic.

use zerocopy::IntoBytes;

/// Copies as much of `from` as fits in `to`, and returns how much that was.
#[cfg_attr(feature = "express", inline)]
#[cfg_attr(not(feature = "express"), inline(never))]
pub(crate) fn copy(to: &mut [u8], from: &[u8]) -> usize {
    let length = to.len().min(from.len());
    if let Some(from) = from.get(..length) {
        // `copy_from_slice` keeps its panic in builds that are optimised for size.
        let _always_fits = from.write_to_prefix(to);
    }
    length
}

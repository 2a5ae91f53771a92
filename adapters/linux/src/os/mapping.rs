//! Anonymous memory that is mapped on demand.

use std::io;
use std::ptr::{self, NonNull};

use sheetbend_core::Memory;

/// Whole zeroed pages, shared with nothing else, which is what registering memory needs in order
/// to survive a fork. References are only ever made to the range asked for.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: The mapping is owned, and is not tied to a thread.
unsafe impl Send for Mapping {}
// SAFETY: A shared reference to it gives only shared references and raw pointers.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn new(size: usize) -> io::Result<Self> {
        let size = size.max(1);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: A new anonymous mapping touches no existing memory.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), size, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
        };
        match NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED) {
            Some(start) => Ok(Self { start, size }),
            None => {
                let cause = io::Error::last_os_error();
                let advice = "lower the limits on streams and peers, or the stream settings";
                Err(io::Error::new(
                    cause.kind(),
                    format!("cannot map {size} bytes of buffers ({cause}); {advice}"),
                ))
            }
        }
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub(crate) fn whole(&self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.start(), self.size)
    }

    #[inline]
    pub(crate) fn locate(&self, offset: usize, length: usize) -> Option<*mut [u8]> {
        (offset.checked_add(length)? <= self.size)
            .then(|| ptr::slice_from_raw_parts_mut(self.start().wrapping_add(offset), length))
    }
}

impl Memory for Mapping {
    fn size(&self) -> usize {
        self.size
    }

    #[inline]
    fn range(&self, offset: usize, length: usize) -> Option<&[u8]> {
        // SAFETY: The range is mapped and initialised. Whoever lends part of the mapping to a
        // device or a thread promises that it is not asked for meanwhile.
        self.locate(offset, length).map(|range| unsafe { &*range })
    }

    #[inline]
    fn range_mut(&mut self, offset: usize, length: usize) -> Option<&mut [u8]> {
        // SAFETY: As above, and `&mut self` excludes other references made here.
        self.locate(offset, length).map(|range| unsafe { &mut *range })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: It was mapped in `new`, and every reference into it borrowed `self`.
        unsafe { libc::munmap(self.start().cast(), self.size) };
    }
}

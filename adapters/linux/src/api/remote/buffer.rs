//! Memory that devices and peers may use, and the record of who is using it.

use std::fmt;
use std::ops::{Range, RangeBounds};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use super::{RemoteError, within};
use crate::Error;
use crate::base::device::Access;
use crate::os::mapping::Mapping;
use crate::verbs::{Domain, Registration};

/// Zeroed memory for RDMA, in pages of its own. It can be used with any number of streams.
pub struct Buffer(Arc<Pages>);

/// Part of a buffer that a device or a peer may read. Until it is dropped, or the grant or batch
/// that took it has ended, the buffer cannot be written.
#[derive(Debug)]
pub struct Source(pub(super) Lease);

/// Part of a buffer that a device or a peer may write. Until it is dropped, or the grant or batch
/// that took it has ended, the buffer cannot be read or written.
#[derive(Debug)]
pub struct Target(pub(super) Lease);

struct Pages {
    /// One for each stream, for local use alone. They are dropped before the mapping.
    registrations: Mutex<Vec<Registration>>,
    mapping: Mapping,
    length: usize,
    sources: AtomicUsize,
    targets: AtomicUsize,
}

pub(super) struct Lease {
    pages: Arc<Pages>,
    range: Range<usize>,
    pub(super) is_target: bool,
}

#[expect(clippy::len_without_is_empty, reason = "an empty one has no use")]
impl Buffer {
    /// A buffer of `length` bytes.
    pub fn new(length: usize) -> Result<Self, Error> {
        let (registrations, sources, targets) = Default::default();
        let mapping = Mapping::new(length)?;
        Ok(Self(Arc::new(Pages { registrations, mapping, length, sources, targets })))
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.0.length
    }

    /// Its bytes, unless it has a [`Target`].
    pub fn bytes(&self) -> Result<&[u8], Error> {
        is_free(&self.0.targets)?;
        // SAFETY: No device writes without a target, and making one needs `&mut self`.
        Ok(unsafe { &*self.0.locate(&(0..self.len())) })
    }

    /// Its bytes, unless it has a [`Source`] or a [`Target`].
    pub fn bytes_mut(&mut self) -> Result<&mut [u8], Error> {
        is_free(&self.0.sources).and(is_free(&self.0.targets))?;
        // SAFETY: No device has any of it, and the result borrows the only handle exclusively.
        Ok(unsafe { &mut *self.0.locate(&(0..self.len())) })
    }

    /// Lends `range` to be read.
    pub fn source(&self, range: impl RangeBounds<usize>) -> Result<Source, Error> {
        self.lease(range, false).map(Source)
    }

    /// Lends `range` to be written.
    pub fn target(&mut self, range: impl RangeBounds<usize>) -> Result<Target, Error> {
        self.lease(range, true).map(Target)
    }

    fn lease(&self, range: impl RangeBounds<usize>, is_target: bool) -> Result<Lease, Error> {
        let lease =
            Lease { range: within(range, self.len() as u64)?, pages: self.0.clone(), is_target };
        lease.count().fetch_add(1, Ordering::Relaxed);
        Ok(lease)
    }

    pub(super) fn register(&self, domain: &Arc<Domain>) -> Result<u32, Error> {
        self.0.register(domain)
    }
}

fn is_free(leases: &AtomicUsize) -> Result<(), RemoteError> {
    if leases.load(Ordering::Acquire) == 0 { Ok(()) } else { Err(RemoteError::Busy) }
}

impl Pages {
    fn locate(&self, range: &Range<usize>) -> *mut [u8] {
        self.mapping.locate(range.start, range.len()).expect("the range has been checked")
    }

    /// The local key in `domain`.
    fn register(&self, domain: &Arc<Domain>) -> Result<u32, Error> {
        let mut registrations = self.registrations.lock().unwrap_or_else(PoisonError::into_inner);
        registrations.retain(|it| !it.is_orphaned());
        if let Some(known) = registrations.iter().find(|it| it.is_in(domain)) {
            return Ok(known.keys().0);
        }
        // SAFETY: The mapping outlives the registration, which no peer can use.
        let registration =
            unsafe { Registration::new(domain, self.mapping.whole(), Access::Local) }?;
        Ok(registrations.push_mut(registration).keys().0)
    }
}

impl Lease {
    pub(super) fn memory(&self) -> *mut [u8] {
        self.pages.locate(&self.range)
    }

    pub(super) fn register(&self, domain: &Arc<Domain>) -> Result<u32, Error> {
        self.pages.register(domain)
    }

    fn count(&self) -> &AtomicUsize {
        if self.is_target { &self.pages.targets } else { &self.pages.sources }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.count().fetch_sub(1, Ordering::Release);
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.range.fmt(formatter)
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Buffer({} bytes)", self.len())
    }
}

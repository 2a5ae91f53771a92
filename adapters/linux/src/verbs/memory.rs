//! Protection domains, and the memory registered in them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sheetbend_core::Memory;
use sys::ibv_access_flags as Flags;

use super::device::Device;
use super::{checked, created, sys};
use crate::base::device::Access;
use crate::base::error::Error;
use crate::os::mapping::Mapping;

/// Each queue pair has its own. Keys are easy to guess, so in a shared one any peer could reach
/// what was granted to another.
pub(crate) struct Domain {
    pub(crate) domain: *mut sys::ibv_pd,
    /// Its queue pair has been destroyed.
    pub(crate) is_closed: AtomicBool,
    _device: Arc<Device>,
}

// SAFETY: libibverbs is thread-safe, and its objects are not tied to a thread.
unsafe impl Send for Domain {}
// SAFETY: libibverbs is thread-safe, and its objects are not tied to a thread.
unsafe impl Sync for Domain {}

impl Domain {
    pub(crate) fn new(device: &Arc<Device>) -> Result<Arc<Self>, Error> {
        // SAFETY: The context lives as long as the device, which the domain holds.
        let domain = unsafe { sys::ibv_alloc_pd(device.context()) };
        Ok(Arc::new(Self {
            domain: created("allocate a protection domain", domain)?,
            is_closed: AtomicBool::new(false),
            _device: device.clone(),
        }))
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: Everything made in it holds it, so is gone.
        unsafe { sys::ibv_dealloc_pd(self.domain) };
    }
}

/// A range that one queue pair's device may use.
pub(crate) struct Registration {
    /// Null once it has ended.
    region: *mut sys::ibv_mr,
    domain: Arc<Domain>,
}

// SAFETY: libibverbs is thread-safe, and its objects are not tied to a thread.
unsafe impl Send for Registration {}
// SAFETY: libibverbs is thread-safe, and its objects are not tied to a thread.
unsafe impl Sync for Registration {}

impl Registration {
    /// # Safety
    /// The range must stay mapped until the registration has ended. Until then nothing may write to
    /// it if the peer may read it, or refer to it if the peer may write.
    pub(crate) unsafe fn new(
        domain: &Arc<Domain>,
        range: *mut [u8],
        access: Access,
    ) -> Result<Self, Error> {
        let flags = match access {
            Access::Local => Flags::IBV_ACCESS_LOCAL_WRITE,
            Access::RemoteRead => Flags::IBV_ACCESS_REMOTE_READ,
            Access::RemoteWrite => Flags::IBV_ACCESS_LOCAL_WRITE | Flags::IBV_ACCESS_REMOTE_WRITE,
        };
        // SAFETY: The caller's promise, and the registration holds the domain.
        let region =
            unsafe { sys::ibv_reg_mr(domain.domain, range.cast(), range.len(), flags.0 as _) };
        Ok(Self { region: created("register memory", region)?, domain: domain.clone() })
    }

    /// The local key and the remote one.
    pub(crate) fn keys(&self) -> (u32, u32) {
        // SAFETY: It is null only inside `end`, which takes `self`.
        unsafe { ((*self.region).lkey, (*self.region).rkey) }
    }

    pub(crate) fn is_in(&self, domain: &Arc<Domain>) -> bool {
        Arc::ptr_eq(&self.domain, domain)
    }

    /// Whether its queue pair is gone, so that nothing can use it.
    pub(crate) fn is_orphaned(&self) -> bool {
        self.domain.is_closed.load(Ordering::Acquire)
    }

    /// After an error, the device may still reach the range.
    pub(crate) fn end(mut self) -> Result<(), Error> {
        // SAFETY: It was registered in `new`, and is not used again.
        checked("deregister memory", unsafe { sys::ibv_dereg_mr(std::mem::take(&mut self.region)) })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if !self.region.is_null() {
            // SAFETY: It was registered in `new`, and is not used again.
            unsafe { sys::ibv_dereg_mr(self.region) };
        }
    }
}

/// Pages that the device may read and write, and that no peer can name.
pub(crate) struct Region {
    registration: Registration,
    memory: Mapping,
}

impl Region {
    pub(crate) fn new(domain: &Arc<Domain>, size: usize) -> Result<Self, Error> {
        let memory = Mapping::new(size)?;
        // SAFETY: The mapping is dropped after the registration.
        let registration = unsafe { Registration::new(domain, memory.whole(), Access::Local) }?;
        Ok(Self { registration, memory })
    }

    /// Names a range for a work request.
    pub(crate) fn sge(&self, offset: usize, length: u32) -> sys::ibv_sge {
        let addr = (self.memory.start().expose_provenance() + offset) as u64;
        sys::ibv_sge { addr, length, lkey: self.registration.keys().0 }
    }
}

impl Memory for Region {
    fn size(&self) -> usize {
        self.memory.size()
    }

    #[inline]
    fn range(&self, offset: usize, length: usize) -> Option<&[u8]> {
        self.memory.range(offset, length)
    }

    #[inline]
    fn range_mut(&mut self, offset: usize, length: usize) -> Option<&mut [u8]> {
        self.memory.range_mut(offset, length)
    }
}

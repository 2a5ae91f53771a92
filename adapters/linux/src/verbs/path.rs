//! The way from a port to another.

use std::sync::Arc;

use super::memory::Domain;
use super::port::Port;
use super::{blank, created, sys};
use crate::Error;

/// Enough for any routed fabric.
const HOP_LIMIT: u8 = 64;

/// The path from `port` to a GID and a LID. Without a GID it stays within the subnet.
pub(super) fn path(port: &Port, gid: [u8; 16], lid: u16, traffic_class: u8) -> sys::ibv_ah_attr {
    // SAFETY: It is a plain C structure.
    let mut path: sys::ibv_ah_attr = unsafe { blank() };
    (path.dlid, path.port_num, path.is_global) = (lid, port.number, (gid != [0; 16]).into());
    (path.grh.dgid, path.grh.sgid_index) = (sys::ibv_gid { raw: gid }, port.gid_index);
    (path.grh.hop_limit, path.grh.traffic_class) = (HOP_LIMIT, traffic_class);
    path
}

/// A resolved path, for UD sends.
pub(super) struct AddressHandle(pub(super) *mut sys::ibv_ah, Arc<Domain>);

// SAFETY: As for `Device`.
unsafe impl Send for AddressHandle {}

impl AddressHandle {
    pub(super) fn new(domain: &Arc<Domain>, mut path: sys::ibv_ah_attr) -> Result<Self, Error> {
        // SAFETY: The handle holds the domain, and the pointer is to a live local.
        let handle = unsafe { sys::ibv_create_ah(domain.domain, &mut path) };
        Ok(Self(created("find a path to the other end's GID", handle)?, domain.clone()))
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        let Self(handle, _domain) = self;
        // SAFETY: It was created in `new`, and its owner keeps it until its sends have completed.
        unsafe { sys::ibv_destroy_ah(*handle) };
    }
}

//! Heap storage for the core's types, which only borrow theirs.

use std::ptr::NonNull;
use std::slice;

use sheetbend_core::{Config, ConnectionSlot, PeerSlot, Storage};

use super::error::Error;
use crate::os::{self, mapping::Mapping};

pub(crate) type Core = sheetbend_core::Endpoint<'static, Mapping>;

/// Owns a slice that something beside it borrows.
pub(crate) struct Leaked<T>(NonNull<[T]>);

// SAFETY: It is a `Box<[T]>` that promises nothing about aliasing.
unsafe impl<T: Send> Send for Leaked<T> {}

impl<T: Clone> Leaked<T> {
    /// # Safety
    /// The slice must not be used once its owner is dropped.
    pub(crate) unsafe fn new(value: T, count: usize) -> (&'static mut [T], Self) {
        let mut slice = NonNull::from(Box::leak(vec![value; count].into_boxed_slice()));
        // SAFETY: The owner touches it only to free it.
        (unsafe { slice.as_mut() }, Self(slice))
    }
}

impl<T> Drop for Leaked<T> {
    fn drop(&mut self) {
        // SAFETY: It came from a box, and is no longer borrowed.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// What a [`Core`] borrows.
pub(crate) struct Backing {
    _peers: Leaked<PeerSlot>,
    _connections: Leaked<ConnectionSlot>,
    _tables: Mapping,
}

/// # Safety
/// The core must not be used once its backing is dropped.
pub(crate) unsafe fn new_core(config: &Config) -> Result<(Core, Backing), Error> {
    let (tables, buffers) =
        (Mapping::new(config.table_bytes())?, Mapping::new(config.buffer_bytes())?);
    // SAFETY: The caller's promise. Nothing else refers to the tables' mapping.
    let ((peers, leaked_peers), (connections, leaked_connections), table_bytes) = unsafe {
        (
            Leaked::new(PeerSlot::EMPTY, config.peers as usize),
            Leaked::new(ConnectionSlot::EMPTY, config.connection_slots()),
            slice::from_raw_parts_mut(tables.start(), config.table_bytes()),
        )
    };
    let core = Core::new(
        config,
        os::random()?,
        Storage { peers, connections, tables: table_bytes, buffers },
    )?;
    Ok((core, Backing { _peers: leaked_peers, _connections: leaked_connections, _tables: tables }))
}

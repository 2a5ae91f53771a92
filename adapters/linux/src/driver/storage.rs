//! Heap storage for the core's types, which only borrow theirs.

use std::ptr::{self, NonNull};
use std::slice;

use sheetbend_core::{Config, ConnectionSlot, PeerSlot, Storage};

use crate::Error;
use crate::os::{self, mapping::Mapping};

pub(crate) type Core = sheetbend_core::Endpoint<'static, Mapping>;

/// Owns a slice that something beside it borrows.
pub(crate) struct Lent<T>(NonNull<[T]>);

// SAFETY: It is a `Box<[T]>` that promises nothing about aliasing.
unsafe impl<T: Send> Send for Lent<T> {}

impl<T: Clone> Lent<T> {
    /// # Safety
    /// The slice must not be used once its owner is dropped.
    pub(crate) unsafe fn new(value: T, count: usize) -> (&'static mut [T], Self) {
        let mut slice = NonNull::from(Box::leak(vec![value; count].into_boxed_slice()));
        // SAFETY: The owner touches it only to free it.
        (unsafe { slice.as_mut() }, Self(slice))
    }
}

impl<T> Drop for Lent<T> {
    fn drop(&mut self) {
        // SAFETY: It came from a box, and is no longer borrowed.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// What a [`Core`] borrows.
pub(super) struct Backing {
    _peers: Lent<PeerSlot>,
    _connections: Lent<ConnectionSlot>,
    _tables: Mapping,
}

/// # Safety
/// The core must not be used once its backing is dropped.
pub(super) unsafe fn new_core(config: &Config) -> Result<(Core, Backing), Error> {
    let (tables, buffers) =
        (Mapping::new(config.table_bytes())?, Mapping::new(config.buffer_bytes())?);
    // SAFETY: The caller's promise. Nothing else refers to the tables' mapping.
    let ((peers, lent_peers), (connections, lent_connections), table_bytes) = unsafe {
        (
            Lent::new(PeerSlot::EMPTY, config.peers as usize),
            Lent::new(ConnectionSlot::EMPTY, config.connection_slots()),
            slice::from_raw_parts_mut(tables.start(), config.table_bytes()),
        )
    };
    let core = Core::new(
        config,
        os::random()?,
        Storage { peers, connections, tables: table_bytes, buffers },
    )?;
    Ok((core, Backing { _peers: lent_peers, _connections: lent_connections, _tables: tables }))
}

/// A stream's buffer, on its way out from under the driver's lock.
#[derive(Clone, Copy)]
pub(crate) struct Loan(*mut [u8]);

impl Loan {
    pub(crate) fn to_read(bytes: &[u8]) -> Self {
        Self(ptr::from_ref(bytes).cast_mut())
    }

    pub(crate) fn to_write(bytes: &mut [u8]) -> Self {
        Self(bytes)
    }

    /// # Safety
    /// While the result lives, the stream must stay open, and nothing may consume from it.
    pub(crate) unsafe fn read<'a>(self) -> &'a [u8] {
        // SAFETY: An unread buffer is not touched or reused until it is consumed or its stream
        // is closed, even if the connection breaks.
        unsafe { &*self.0 }
    }

    /// # Safety
    /// It must come from [`Self::to_write`]. While the result lives, the stream must stay open,
    /// and nothing may write to it, flush it or finish it.
    pub(crate) unsafe fn write<'a>(self) -> &'a mut [u8] {
        // SAFETY: Reserved room is not touched or reused until one of those calls, even if the
        // connection breaks.
        unsafe { &mut *self.0 }
    }
}

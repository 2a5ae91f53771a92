//! Handles and addresses. Each handle is a type of its own, so that C cannot mix them up.

use sheetbend_core::{Address, ConnectionId, ListenerId, PeerId, TransferId};
use zerocopy::{FromBytes, IntoBytes};

/// Where a datagram comes from or goes to. The library only compares and hashes it.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct sheetbend_address {
    /// An IPv6 or IPv4-mapped address, or a GID.
    pub host: [u8; 16],
    /// A UDP port or a queue-pair number, in host order.
    pub port: u32,
    /// An IPv6 scope or a LID.
    pub link: u16,
    /// The caller's own number for the local address in use. Zero matches any.
    pub via: u16,
}

impl From<sheetbend_address> for Address {
    fn from(sheetbend_address { host, port, link, via }: sheetbend_address) -> Self {
        Self { host, port, link, via }
    }
}

impl From<Address> for sheetbend_address {
    fn from(Address { host, port, link, via }: Address) -> Self {
        Self { host, port, link, via }
    }
}

/// A connection, from its attempt or offer until it is closed, aborted or rejected. One of those
/// must be called, whatever has happened to it.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct sheetbend_connection {
    /// Equal in equal handles.
    pub id: u64,
}

/// A name being listened on.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct sheetbend_listener {
    /// Equal in equal handles.
    pub id: u64,
}

/// One incarnation of a peer, until its departure is polled and its messages are received.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct sheetbend_peer {
    /// Equal in equal handles.
    pub id: u64,
}

/// A large message under way.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct sheetbend_transfer {
    /// Equal in equal handles.
    pub id: u64,
}

macro_rules! conversions {
    ($($c:ident = $core:ident),*) => {$(
        impl From<$c> for $core {
            fn from(handle: $c) -> Self {
                handle.id.into()
            }
        }

        impl From<$core> for $c {
            fn from(handle: $core) -> Self {
                Self { id: handle.into() }
            }
        }
    )*};
}

conversions!(
    sheetbend_connection = ConnectionId,
    sheetbend_listener = ListenerId,
    sheetbend_peer = PeerId,
    sheetbend_transfer = TransferId
);

/// A connection's slot, below `streams + 2 * transfers`, for tables kept beside the library's.
#[unsafe(no_mangle)]
pub extern "C" fn sheetbend_connection_index(connection: sheetbend_connection) -> usize {
    ConnectionId::from(connection).index()
}

/// A peer's slot, below `peers`.
#[unsafe(no_mangle)]
pub extern "C" fn sheetbend_peer_index(peer: sheetbend_peer) -> usize {
    PeerId::from(peer).index()
}

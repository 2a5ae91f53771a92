//! The packets that find an endpoint: its queue pair, or its port.

use zerocopy::network_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Preamble, QueuePairAddress};

/// Asks over UDP for an endpoint's UD queue pair, or answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Location {
    /// The kind and the version.
    pub preamble: Preamble,
    /// Chosen by the asker, and echoed.
    pub nonce: U64,
    /// Zero in a question, and in the answer of an endpoint that is not on UD.
    pub queue_pair: QueuePairAddress,
}

/// The start of a packet to or from a directory. [`Entry`]s follow: one in a `REGISTER`, and in a
/// `LIST` as many blank ones as the answer may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Listing {
    /// The kind and the version.
    pub preamble: Preamble,
    /// Chosen by the asker, and echoed.
    pub nonce: U64,
    /// Only ports above this one are listed.
    pub after: U16,
}

/// An endpoint in a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Entry {
    /// Its UDP port.
    pub port: U16,
    /// Identifies the port's present occupant. In a `REGISTER`, zero removes the entry.
    pub magic: U32,
}

const _: () = assert!(size_of::<Location>() == 44);
const _: () = assert!(size_of::<Listing>() == 14 && size_of::<Entry>() == 6);

//! Layouts. Integers are big-endian and nothing is padded.

use zerocopy::network_endian::{I32, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// A frame's type, as four ASCII letters.
pub(super) type Code = [u8; 4];

pub(super) const AUTH: Code = *b"AUTH";
pub(super) const IMPI: Code = *b"IMPI";
pub(super) const COLL: Code = *b"COLL";
pub(super) const DONE: Code = *b"DONE";
pub(super) const FINI_CODE: Code = *b"FINI";

/// The frame that a client sends once all its processes have succeeded. It has no reply.
pub const FINI: [u8; 8] = zerocopy::transmute!(Header::new(FINI_CODE, 0));

/// Opens every frame.
#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Header {
    pub(super) code: Code,
    /// Of the payload alone.
    pub(super) len: I32,
}

impl Header {
    /// `len` is at most `MAX_PAYLOAD`, so it stays positive.
    pub(super) const fn new(code: Code, len: u32) -> Self {
        Self { code, len: I32::new(len.cast_signed()) }
    }
}

/// The server's answer to AUTH. It has no frame header, and nor has the key that may follow.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct AuthReply {
    pub(super) method: U32,
    /// Bytes that follow. Neither method uses any.
    pub(super) len: I32,
}

/// Opens the payload of the server's COLL.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct CollReply {
    pub(super) label: U32,
    /// Bit `i` says that client `i` contributed.
    pub(super) mask: U32,
}

/// An element of C_VERSION. The halves are separate numbers, not one of 64 bits.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct VersionPair {
    pub(super) major: U32,
    pub(super) minor: U32,
}

const _: () = assert!(size_of::<Header>() == 8);
const _: () = assert!(size_of::<AuthReply>() == 8);
const _: () = assert!(size_of::<CollReply>() == 8);
const _: () = assert!(size_of::<VersionPair>() == 8);

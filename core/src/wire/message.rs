//! The records in a frame of tagged messages.

use zerocopy::network_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The start of one message. Records follow each other to the end of the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Record {
    /// [`Self::EAGER`] or [`Self::ANNOUNCED`].
    pub kind: u8,
    /// Zero.
    pub reserved: u8,
    /// How many bytes follow.
    pub length: U16,
    /// The message's tag.
    pub tag: U64,
}

impl Record {
    /// The message follows.
    pub const EAGER: u8 = 1;
    /// An [`Announcement`] follows.
    pub const ANNOUNCED: u8 = 2;
}

/// Offers a large message. It stands for a connection request: the receiver accepts it when the
/// application has a buffer, and the message is the whole of that stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
#[doc(alias = "RTS", alias = "rendezvous")]
pub struct Announcement {
    /// The message's length.
    pub size: U64,
    /// The sender's reference to the connection.
    pub reference: U32,
    /// The sender's window.
    pub window: U16,
    /// The sender's credit batch.
    pub credit_batch: U16,
    /// The sender's largest frame.
    pub buffer_size: U32,
}

const _: () = assert!(size_of::<Record>() == 12 && size_of::<Announcement>() == 20);

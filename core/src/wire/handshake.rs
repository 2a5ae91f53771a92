//! The packets that make two endpoints peers.

use zerocopy::network_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Kind, Route, VERSION};
use crate::base::cause::Denial;

/// The start of every packet between strangers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Preamble {
    /// What the packet is.
    pub kind: Kind,
    /// The sender's wire version.
    pub version: u8,
    /// [`Self::MAGIC`], so that other protocols' traffic draws no reply.
    pub magic: [u8; 2],
}

impl Preamble {
    /// "SB".
    pub const MAGIC: [u8; 2] = *b"SB";

    /// The preamble that this version sends.
    pub const fn new(kind: Kind) -> Self {
        Self { kind, version: VERSION, magic: Self::MAGIC }
    }
}

/// Proof that the sender receives at the address it sends from. Only its maker reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Cookie {
    /// When it was made.
    pub epoch: U32,
    /// A keyed hash of the epoch and the greeting.
    pub tag: U64,
}

/// One layout for all four steps, so no reply is larger than its request.
///
/// Every wire version keeps this size and the first 32 bytes, so that each can deny another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Handshake {
    /// The kind and the version.
    pub preamble: Preamble,
    /// [`Self::KEYED`].
    pub flags: u8,
    /// In a `DENIAL`, why.
    pub reason: u8,
    /// The largest datagram that the sender takes.
    pub mtu: U16,
    /// In a reply, the `from` of the `HELLO`.
    pub to: Route,
    /// Chosen at random by the sender of the `HELLO`, and echoed.
    pub nonce: U64,
    /// The route that reaches the sender.
    pub from: Route,
    /// Drawn at random each time the sender starts.
    pub incarnation: U64,
    /// The sender's alias, or zero.
    pub alias: U64,
    /// A bit for each optional feature that the sender has.
    pub features: U16,
    /// How many frames of messages the sender can hold for the receiver.
    pub message_frames: U16,
    /// Zero in a first `HELLO`.
    pub cookie: Cookie,
    /// With a shared key, the start of the HMAC-SHA-256 of all the fields above.
    pub proof: [u8; 16],
}

impl Handshake {
    /// The sender has a shared key.
    pub const KEYED: u8 = 1;

    /// A reply of `kind` to this `HELLO`, with only the fields that echo it.
    pub(crate) fn reply(&self, kind: Kind) -> Self {
        let preamble = Preamble::new(kind);
        Self { preamble, to: self.from, nonce: self.nonce, ..Self::new_zeroed() }
    }

    /// The `DENIAL` of this `HELLO`.
    pub(crate) fn denial(&self, denial: Denial) -> Self {
        Self { reason: denial as u8, ..self.reply(Kind::DENIAL) }
    }
}

const _: () = assert!(size_of::<Handshake>() == 80);

//! Handles as integers, for callers that cannot hold Rust's types.
//!
//! No handle is zero, so a zeroed variable names nothing. Any integer is safe to turn back: at
//! worst it is stale, or names something else of the caller's.

use crate::{ConnectionId, ListenerId, PeerId, Ticket, TransferId};

const fn join(index: u32, generation: u32) -> u64 {
    (generation as u64) << 32 | index.wrapping_add(1) as u64
}

const fn split(bits: u64) -> (u32, u32) {
    ((bits as u32).wrapping_sub(1), (bits >> 32) as u32)
}

macro_rules! slot_handles {
    ($($handle:ident),*) => {$(
        impl From<$handle> for u64 {
            fn from(handle: $handle) -> Self {
                join(handle.index, handle.generation)
            }
        }

        impl From<u64> for $handle {
            fn from(bits: u64) -> Self {
                let (index, generation) = split(bits);
                Self { index, generation }
            }
        }
    )*};
}

slot_handles!(ConnectionId, ListenerId, PeerId);

impl From<TransferId> for u64 {
    fn from(transfer: TransferId) -> Self {
        transfer.0.into()
    }
}

impl From<u64> for TransferId {
    fn from(bits: u64) -> Self {
        Self(bits.into())
    }
}

impl From<Ticket> for (u64, u32) {
    fn from(ticket: Ticket) -> Self {
        (ticket.peer.into(), ticket.number)
    }
}

impl From<(u64, u32)> for Ticket {
    fn from((peer, number): (u64, u32)) -> Self {
        Self { peer: peer.into(), number }
    }
}

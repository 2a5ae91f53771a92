//! Tagged messages.
//!
//! Small ones are packed into frames, which wait in the receiver's mailbox for that peer. Each
//! mailbox has its own credit, so a message that nobody receives holds up only its sender's later
//! messages. A large one leaves just an announcement there, which keeps its place in the order,
//! and moves as a one-way stream once the receiver has a buffer for it.

mod receive;
mod send;
mod transfer;

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use receive::{Envelope, Filter, Received};
pub use send::{Sent, Ticket};
pub use transfer::TransferId;

use crate::storage::pool::List;
use crate::storage::queue::Queue;
use crate::storage::{Carver, NONE};

/// The messages to and from one peer.
#[derive(Clone, Copy, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Mailbox {
    /// Frames with messages that have not been received. In each, `word` counts those, and
    /// `target` is an offset that none of them is before.
    held: List,
    /// The frame being filled, or [`NONE`]. Its `owner` counts the small messages in it.
    open: u32,
    /// Small messages queued and acknowledged, ever. Both wrap.
    sent: u32,
    delivered: u32,
    /// Frames sent whose credit has not come back.
    spent: u16,
    unacknowledged: u16,
    held_frames: u16,
    /// Frames emptied whose credit has not gone back.
    owed: u16,
    /// Large messages under way to this peer.
    transfers: u16,
    /// Frames of credit alone that are unacknowledged: at most one.
    credit_frames: u16,
}

impl Mailbox {
    const EMPTY: Self = Self {
        held: List::EMPTY,
        open: NONE,
        sent: 0,
        delivered: 0,
        spent: 0,
        unacknowledged: 0,
        held_frames: 0,
        owed: 0,
        transfers: 0,
        credit_frames: 0,
    };
}

#[derive(Hash)]
pub(crate) struct Mailboxes<'a> {
    by_peer: &'a mut [Mailbox],
    /// Every peer with held frames, and some that had them. Receives from any peer take turns.
    occupied: Queue<'a>,
    /// Peers for which a large message found no slot.
    starved: Queue<'a>,
}

impl<'a> Mailboxes<'a> {
    pub(crate) const fn table_size(peers: u64) -> u64 {
        Carver::size::<Mailbox>(peers) + 2 * Queue::size(peers)
    }

    pub(crate) fn new(carver: &mut Carver<'a>, peers: u32) -> Self {
        Self {
            by_peer: carver.fill(peers, Mailbox::EMPTY),
            occupied: Queue::new(carver, peers),
            starved: Queue::new(carver, peers),
        }
    }

    #[inline]
    fn of(&mut self, peer: u32) -> Option<&mut Mailbox> {
        self.by_peer.get_mut(peer as usize)
    }

    /// The small messages to `peer` that it has not acknowledged.
    pub(crate) fn undelivered(&self, peer: u32) -> u32 {
        self.by_peer.get(peer as usize).map_or(0, |it| it.sent.wrapping_sub(it.delivered))
    }

    pub(crate) fn holds_any(&self, peer: u32) -> bool {
        self.by_peer.get(peer as usize).is_some_and(|mailbox| !mailbox.held.is_empty())
    }

    /// Makes an empty mailbox ready for the slot's next peer.
    pub(crate) fn reset(&mut self, peer: u32) {
        if let Some(mailbox) = self.of(peer) {
            *mailbox = Mailbox::EMPTY;
        }
    }
}

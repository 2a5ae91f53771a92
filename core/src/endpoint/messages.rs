//! What applications can do with tagged messages.

use super::Endpoint;
use crate::base::error::Error;
use crate::base::handle::{PeerId, Ticket, TransferId};
use crate::message::{Filter, Received, Sent};
use crate::storage::memory::Memory;

/// Messages.
impl<M: Memory> Endpoint<'_, M> {
    /// Sends a message of any length. It is small if it fits in one datagram.
    ///
    /// It would block until the peer has joined, and while the peer's mailbox is full.
    #[inline]
    #[doc(alias = "tsend")]
    pub fn send(&mut self, peer: PeerId, tag: u64, message: &[u8]) -> Result<Sent, Error> {
        self.messages.send(&mut self.lower, peer, tag, message)
    }

    /// Lets the small messages queued for `peer` leave. This never waits.
    #[inline]
    pub fn flush_messages(&mut self, peer: PeerId) {
        if self.lower.peers.resolve(peer).is_ok() {
            self.messages.flush(&mut self.lower.peer(peer.index));
        }
    }

    /// Succeeds once the peer has the message. Until then it flushes, and hurries the
    /// acknowledgement along. If the peer departs first, delivery is unknown.
    pub fn poll_ticket(&mut self, ticket: Ticket) -> Result<(), Error> {
        self.messages.poll_ticket(&mut self.lower, ticket)
    }

    /// Receives the first matching message. Those from one peer match in the order sent, and
    /// stay receivable after it has departed.
    #[inline]
    #[doc(alias = "trecv")]
    pub fn receive(&mut self, filter: Filter, buffer: &mut [u8]) -> Result<Received, Error> {
        let received = self.messages.receive(&mut self.lower, filter, buffer)?;
        self.forget_if_done(received.peer().index);
        Ok(received)
    }
}

/// Large messages. The core keeps no reference to the application's bytes, so each call is given
/// them again, and moves as many as credit allows.
impl<M: Memory> Endpoint<'_, M> {
    /// Sends more of `message`. Succeeds once all of it is in the receiver's buffer.
    pub fn push(&mut self, transfer: TransferId, message: &[u8]) -> Result<(), Error> {
        self.messages.push(&mut self.lower, transfer, message)
    }

    /// Receives more into `buffer`. Succeeds once all of the message is there.
    pub fn pull(&mut self, transfer: TransferId, buffer: &mut [u8]) -> Result<(), Error> {
        self.messages.pull(&mut self.lower, transfer, buffer)
    }

    /// Gives up on a large message. The other end gets an error, or never sees it.
    pub fn cancel(&mut self, transfer: TransferId) {
        self.messages.cancel(&mut self.lower, transfer);
    }
}

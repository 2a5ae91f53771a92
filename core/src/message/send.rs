//! Sending messages, and learning that they have arrived.

use super::{Messages, record};
use crate::base::cause::Departure;
use crate::base::error::Error;
use crate::base::handle::{PeerId, Ticket, TransferId};
use crate::peer::{PeerMut, Phase};
use crate::storage::memory::Memory;
use crate::stream::Lower;
use crate::wire::Record;

/// How a message is on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Sent {
    /// It was small, and has been copied. It leaves when its frame is full or flushed.
    #[doc(alias = "eager")]
    Queued(Ticket),
    /// It was large. Call [`push`](crate::Endpoint::push) with the same bytes until that ends.
    #[doc(alias = "rendezvous")]
    Announced(TransferId),
}

impl Messages<'_> {
    #[inline]
    pub(crate) fn send<M: Memory>(
        &mut self,
        lower: &mut Lower<'_, M>,
        id: PeerId,
        tag: u64,
        message: &[u8],
    ) -> Result<Sent, Error> {
        let slot = lower.peers.resolve(id)?;
        match slot.phase() {
            Phase::Gone(cause) => return Err(Error::Peer(cause)),
            Phase::Ending => return Err(Error::Peer(Departure::Released)),
            Phase::Dialing => return Err(Error::WouldBlock),
            _ if slot.message_frames() == 0 => return Err(Error::MessagesOff),
            _ => {}
        }
        if record::size_with_header(message.len()) > slot.max_body().into() {
            return self.announce(lower, id.index, tag, message.len() as u64).map(Sent::Announced);
        }
        let (mailbox, mut peer) = (&mut self.mailboxes[id.index], lower.peer(id.index));
        let frame = mailbox.frame_with_room(&mut peer, message.len()).ok_or(Error::WouldBlock)?;
        record::append(&mut peer.context.pool, frame, Record::EAGER, tag, message);
        mailbox.sent = mailbox.sent.wrapping_add(1);
        Ok(Sent::Queued(Ticket { peer: id, number: mailbox.sent }))
    }

    /// Lets the small messages that are queued for `peer` leave.
    #[inline]
    pub(crate) fn flush<M: Memory>(&mut self, peer: &mut PeerMut<'_, '_, M>) {
        self.mailboxes[peer.index()].flush(peer);
    }

    /// Succeeds once the peer has the message. Until then it hurries that along.
    pub(crate) fn poll_ticket<M: Memory>(
        &mut self,
        lower: &mut Lower<'_, M>,
        ticket: Ticket,
    ) -> Result<(), Error> {
        let departure = lower.peers.resolve(ticket.peer)?.phase().departure();
        let mailbox = &mut self.mailboxes[ticket.peer.index];
        let sent_since = mailbox.sent.wrapping_sub(ticket.number);
        if sent_since >= mailbox.undelivered() {
            return Ok(());
        } else if let Some(cause) = departure {
            return Err(Error::Peer(cause));
        }
        let mut peer = lower.peer(ticket.peer.index);
        mailbox.flush(&mut peer);
        peer.request_ack();
        Err(Error::WouldBlock)
    }
}

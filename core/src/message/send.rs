//! Sending messages, and the credit for doing so.

use zerocopy::IntoBytes;

use super::TransferId;
use crate::peer::{Label, Notice, Phase};
use crate::storage::{Memory, NONE};
use crate::wire::{HEADER_SIZE, Kind, Record};
use crate::{Departure, Endpoint, Error, PeerId};

/// How a message is on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Sent {
    /// It was small, and has been copied. It leaves when its frame is full or flushed.
    Queued(Ticket),
    /// It was large. Call [`Endpoint::push`] with the same bytes until that ends.
    Announced(TransferId),
}

/// Stands for a small message, and for those queued before it to the same peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Ticket {
    pub(crate) peer: PeerId,
    pub(crate) number: u32,
}

/// Sending messages.
impl<M: Memory> Endpoint<'_, M> {
    /// Sends a message of any length. It is small if it fits in one datagram.
    ///
    /// It would block until the peer has joined, and while the peer's mailbox is full.
    #[inline]
    pub fn send(&mut self, peer: PeerId, tag: u64, message: &[u8]) -> Result<Sent, Error> {
        let slot = self.peers.resolve(peer)?;
        match slot.phase {
            Phase::Gone(cause) => return Err(Error::Peer(cause)),
            Phase::Ending => return Err(Error::Peer(Departure::Released)),
            Phase::Dialing => return Err(Error::WouldBlock),
            _ if slot.message_frames == 0 => return Err(Error::MessagesOff),
            _ => {}
        }
        if message.len() > usize::from(slot.mtu) - HEADER_SIZE - size_of::<Record>() {
            return self.announce(peer.index, tag, message.len() as u64).map(Sent::Announced);
        }
        let frame = self.make_room(peer.index, message.len()).ok_or(Error::WouldBlock)?;
        self.append_record(frame, Record::EAGER, tag, message);
        if let Some(frame) = self.peers.pool.frame_mut(frame) {
            frame.owner += 1;
        }
        let mailbox = self.mailboxes.of(peer.index).ok_or(Error::StaleHandle)?;
        mailbox.sent = mailbox.sent.wrapping_add(1);
        Ok(Sent::Queued(Ticket { peer, number: mailbox.sent }))
    }

    /// Lets the small messages queued for `peer` leave. This never waits.
    #[inline]
    pub fn flush_messages(&mut self, peer: PeerId) {
        if self.peers.resolve(peer).is_ok() {
            self.seal_messages(peer.index);
        }
    }

    /// Succeeds once the peer has the message. Until then it flushes, and hurries the
    /// acknowledgement along. If the peer departs first, delivery is unknown.
    pub fn poll_ticket(&mut self, ticket: Ticket) -> Result<(), Error> {
        let (index, phase) = (ticket.peer.index, self.peers.resolve(ticket.peer)?.phase);
        let newer = self.mailboxes.of(index).map_or(0, |it| it.sent.wrapping_sub(ticket.number));
        if newer >= self.mailboxes.undelivered(index) {
            return Ok(());
        } else if let Phase::Gone(cause) = phase {
            return Err(Error::Peer(cause));
        }
        self.seal_messages(index);
        self.peers.hurry(index);
        Err(Error::WouldBlock)
    }

    /// The open frame, once it has room for a record with `length` bytes.
    #[inline]
    pub(super) fn make_room(&mut self, peer: u32, length: usize) -> Option<u32> {
        let (mtu, credit) = self.peers.slot(peer).map(|slot| (slot.mtu, slot.message_frames))?;
        let used = self.peers.pool.length(self.mailboxes.of(peer)?.open);
        if HEADER_SIZE + used + size_of::<Record>() + length > mtu.into() {
            self.seal_messages(peer);
        }
        let mailbox = self.mailboxes.of(peer)?;
        if mailbox.open == NONE && mailbox.spent < credit {
            mailbox.open = self.peers.pool.allocate()?;
        }
        Some(mailbox.open).filter(|&open| open != NONE)
    }

    #[inline]
    pub(super) fn append_record(&mut self, frame: u32, kind: u8, tag: u64, body: &[u8]) {
        let record =
            Record { kind, reserved: 0, length: (body.len() as u16).into(), tag: tag.into() };
        self.peers.pool.append(frame, record.as_bytes());
        self.peers.pool.append(frame, body);
    }

    #[inline]
    pub(super) fn seal_messages(&mut self, peer: u32) -> Option<()> {
        let mailbox = self.mailboxes.of(peer)?;
        let messages = self.peers.pool.frame(mailbox.open)?.owner;
        let id = core::mem::replace(&mut mailbox.open, NONE);
        mailbox.spent += 1;
        mailbox.unacknowledged += 1;
        self.peers.send(peer, id, label(core::mem::take(&mut mailbox.owed), messages))
    }

    /// Returns credit on a frame of its own, if the peer may be about to run out.
    #[inline]
    pub(super) fn return_credit(&mut self, peer: u32) -> Option<()> {
        let slot = self.peers.slot(peer).filter(|slot| slot.phase.is_established())?;
        let mailbox = self.mailboxes.of(peer).filter(|it| it.owed > 0 && it.credit_frames == 0)?;
        if 2 * (mailbox.held_frames + mailbox.owed) < slot.message_frames {
            return None;
        }
        mailbox.credit_frames = 1;
        self.peers.send_bare(peer, label(core::mem::take(&mut mailbox.owed), 0))
    }

    /// A frame with `messages` small messages, or with no body, has been acknowledged.
    #[inline]
    pub(crate) fn handle_messages_sent(
        &mut self,
        peer: u32,
        messages: u32,
        has_body: bool,
    ) -> Option<()> {
        let mailbox = self.mailboxes.of(peer)?;
        if !has_body {
            mailbox.credit_frames = 0;
            return self.return_credit(peer);
        }
        mailbox.unacknowledged -= 1;
        mailbox.delivered = mailbox.delivered.wrapping_add(messages);
        self.peers.notify(peer, Notice::Mail);
        Some(())
    }

    /// Keeps only what can still be received from a peer that is gone.
    pub(crate) fn orphan_mailbox(&mut self, peer: u32) -> Option<()> {
        self.peers.pool.release(core::mem::replace(&mut self.mailboxes.of(peer)?.open, NONE));
        self.withdraw_announcements(peer, None)
    }
}

fn label(credit: u16, messages: u32) -> Label {
    Label { owner: messages, urgent: false, ..Label::new(Kind::MESSAGES, 0, credit.into()) }
}

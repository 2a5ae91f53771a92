//! Large messages: a connection whose request is the announcement, and whose stream is the message.

use zerocopy::IntoBytes;

use super::receive::settings_in;
use crate::connection::{Input, Purpose, Side, State};
use crate::peer::{Notice, Phase};
use crate::socket::Violation;
use crate::storage::Memory;
use crate::wire::{Announcement, Record};
use crate::{ConnectionId, Endpoint, Error, Failure};

/// A large message under way. The handle ends when [`Endpoint::push`] or [`Endpoint::pull`] gives
/// anything but [`Error::WouldBlock`], or at [`Endpoint::cancel`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct TransferId(pub(crate) ConnectionId);

impl TransferId {
    /// Its slot, which no connection has at the same time: see [`ConnectionId::index`].
    pub fn index(self) -> usize {
        self.0.index()
    }
}

/// Large messages. The core keeps no reference to the application's bytes, so each call is given
/// them again, and moves as many as credit allows.
impl<M: Memory> Endpoint<'_, M> {
    /// Sends more of `message`. Succeeds once all of it is in the receiver's buffer.
    pub fn push(&mut self, transfer: TransferId, message: &[u8]) -> Result<(), Error> {
        let outcome = self.unmoved(transfer, Purpose::Sending, message.len()).and_then(|range| {
            if let Some(rest @ [_, ..]) = message.get(range) {
                let length = self.write(transfer.0, rest)?;
                self.connections.resolve_mut(transfer.0)?.moved += length as u64;
                if length < rest.len() {
                    return Err(Error::WouldBlock);
                }
                self.flush(transfer.0)?;
            }
            self.poll_drained(transfer.0)
        });
        self.conclude(transfer, outcome)
    }

    /// Receives more into `buffer`. Succeeds once all of the message is there.
    pub fn pull(&mut self, transfer: TransferId, buffer: &mut [u8]) -> Result<(), Error> {
        let outcome = self.unmoved(transfer, Purpose::Receiving, buffer.len()).and_then(|range| {
            let mut rest = buffer.get_mut(range).unwrap_or_default();
            while !rest.is_empty() {
                let length = self.read(transfer.0, rest)?;
                if length == 0 {
                    return Err(Failure::Violation(Violation::Length).into());
                }
                self.connections.resolve_mut(transfer.0)?.moved += length as u64;
                rest = rest.get_mut(length..).unwrap_or_default();
            }
            if let Ok([_, ..]) = self.fill_buf(transfer.0) {
                return Err(Failure::Violation(Violation::Length).into());
            }
            self.stop_reading(transfer.0);
            Ok(())
        });
        self.conclude(transfer, outcome)
    }

    /// Gives up on a large message. The other end gets an error, or never sees it.
    pub fn cancel(&mut self, transfer: TransferId) {
        if let Ok(slot) = self.connections.resolve(transfer.0)
            && slot.purpose == Some(Purpose::Sending)
            && let Some(mailbox) = self.mailboxes.of(slot.peer)
        {
            mailbox.transfers -= 1;
        }
        self.abort(transfer.0);
    }

    /// The part of the application's `length` bytes that is still to be moved.
    fn unmoved(
        &self,
        transfer: TransferId,
        purpose: Purpose,
        length: usize,
    ) -> Result<core::ops::Range<usize>, Error> {
        let slot = self.connections.resolve(transfer.0)?;
        if slot.purpose != Some(purpose) || (length as u64) < slot.size {
            return Err(Error::WrongState);
        }
        Ok(slot.moved as usize..slot.size as usize)
    }

    fn conclude(&mut self, transfer: TransferId, outcome: Result<(), Error>) -> Result<(), Error> {
        if outcome != Err(Error::WouldBlock) {
            self.cancel(transfer);
        }
        outcome
    }

    pub(super) fn announce(&mut self, peer: u32, tag: u64, size: u64) -> Result<TransferId, Error> {
        // A peer that receives nothing must leave slots for the others.
        let share = self.peers.config.transfers.div_ceil(4).min(u16::MAX.into());
        let has_share = self.mailboxes.of(peer).is_some_and(|it| u32::from(it.transfers) < share);
        if !has_share {
            return Err(Error::TooManyTransfers);
        } else if !self.connections.has_room(Purpose::Sending) {
            return Err(self.starve(peer, Purpose::Sending));
        }
        let frame = self.make_room(peer, size_of::<Announcement>()).ok_or(Error::WouldBlock)?;
        let transfer =
            self.open_transfer(peer, Purpose::Sending, size).ok_or(Error::TooManyTransfers)?;
        self.connections.resolve_mut(transfer.0)?.state = State::Requesting;
        let settings = self.peers.config.framed_stream();
        let announcement = Announcement {
            size: size.into(),
            reference: self.connections.reference(transfer.0.index).into(),
            window: settings.window.into(),
            credit_batch: settings.credit_batch.into(),
            buffer_size: settings.buffer_size.into(),
        };
        self.append_record(frame, Record::ANNOUNCED, tag, announcement.as_bytes());
        self.seal_messages(peer);
        self.mailboxes.of(peer).ok_or(Error::StaleHandle)?.transfers += 1;
        Ok(transfer)
    }

    /// Why a large message finds no slot. One that is only closing is worth waiting for.
    pub(super) fn starve(&mut self, peer: u32, purpose: Purpose) -> Error {
        self.mailboxes.starved.push(peer);
        let is_at_limit = self.connections.held(purpose) >= self.peers.config.transfers;
        if is_at_limit { Error::TooManyTransfers } else { Error::WouldBlock }
    }

    /// A large message's slot is free.
    pub(crate) fn wake_starved(&mut self) {
        while let Some(peer) = self.mailboxes.starved.pop() {
            if self
                .peers
                .slot(peer)
                .is_some_and(|it| matches!(it.phase, Phase::Open | Phase::Ending))
            {
                self.peers.notify(peer, Notice::Mail);
            }
        }
    }

    pub(super) fn accept_announcement(
        &mut self,
        peer: u32,
        announcement: &Announcement,
    ) -> Option<TransferId> {
        let transfer = self.open_transfer(peer, Purpose::Receiving, announcement.size.get())?;
        let index = transfer.0.index;
        let slot = self.connections.slot_mut(index)?;
        slot.remote = Side::framed(settings_in(announcement));
        slot.remote_reference = announcement.reference.get();
        self.set_deadline(index, self.peers.config.timeout);
        self.transition(index, Input::Matched);
        self.transition(index, Input::Proceed);
        Some(transfer)
    }

    fn open_transfer(&mut self, peer: u32, purpose: Purpose, size: u64) -> Option<TransferId> {
        let (index, slot) = self.connections.occupy(purpose)?;
        (slot.local, slot.size) = (Side::framed(self.peers.config.framed_stream()), size);
        self.connections.attach(index, peer);
        self.connections.id(index).map(TransferId)
    }
}

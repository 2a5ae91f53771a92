//! Sends and receives messages, and owns the bytes of large ones whose callers do not wait.

use std::sync::{Arc, OnceLock};

use sheetbend_core::wire::Record;
use sheetbend_core::{
    Envelope, Error as CoreError, Filter, PeerId, Received, Sent, Ticket, TransferId,
};

use super::{Engine, PeerEnd, Target, Topic};
use crate::base::error::{CoreResult, Error};

/// How a large message ended. It is set once.
pub(crate) type Outcome = Arc<OnceLock<CoreResult<()>>>;

/// A large message that the engine pushes by itself.
pub(super) struct Outgoing {
    message: Vec<u8>,
    outcome: Outcome,
}

/// A message that matched a receive. If it is large, it has still to be pulled.
pub(crate) struct Arrival {
    pub(crate) envelope: Envelope,
    pub(crate) transfer: Option<TransferId>,
    pub(crate) sender_end: PeerEnd,
}

impl Engine {
    /// Queues a small message, or announces a large one.
    #[inline]
    pub(crate) fn send(
        &mut self,
        peer: PeerId,
        tag: u64,
        message: &[u8],
    ) -> CoreResult<Option<TransferId>> {
        match self.core.send(peer, tag, message)? {
            Sent::Queued(ticket) => self.record(peer).last_ticket = Some(ticket),
            Sent::Announced(transfer) => return Ok(Some(transfer)),
        }
        self.handle_written(Target::Messages(peer), size_of::<Record>() + message.len());
        Ok(None)
    }

    /// Stands for every small message queued for `peer` so far.
    pub(crate) fn last_ticket(&mut self, peer: PeerId) -> CoreResult<Option<Ticket>> {
        self.core.peer_info(peer)?;
        Ok(self.record(peer).last_ticket)
    }

    /// Has the engine push an announced message.
    pub(crate) fn adopt(&mut self, transfer: TransferId, message: Vec<u8>) -> Outcome {
        let outcome = Outcome::default();
        self.outgoing[transfer.index()] = Some(Outgoing { message, outcome: outcome.clone() });
        self.handle_transfer_event(transfer);
        outcome
    }

    /// Matches a receive. The inner error is for a message that does not fit `buffer`.
    #[inline]
    pub(crate) fn start_receive(
        &mut self,
        filter: Filter,
        buffer: &mut [u8],
    ) -> CoreResult<Result<Arrival, Error>> {
        let too_small =
            |it: Envelope| Ok(Err(Error::BufferTooSmall { needed: it.len, tag: it.tag }));
        if let Some(position) = self.set_aside.iter().position(|it| filter.matches(&it.0.envelope))
        {
            let (arrival, bytes) = &self.set_aside[position];
            let Some(room) = buffer.get_mut(..bytes.len()) else {
                return too_small(arrival.envelope);
            };
            room.copy_from_slice(bytes);
            return Ok(Ok(self.set_aside.remove(position).0));
        }
        let (envelope, transfer) = match self.core.receive(filter, buffer)? {
            Received::Whole(envelope) => (envelope, None),
            Received::Started(envelope, transfer) => (envelope, Some(transfer)),
            Received::TooLarge(envelope) => return too_small(envelope),
        };
        Ok(Ok(Arrival { envelope, transfer, sender_end: self.end_of(envelope.peer) }))
    }

    /// Leaves a large message, with what has come of it, for the next receive that matches.
    #[cfg(feature = "tokio")]
    pub(crate) fn set_aside(&mut self, arrival: Arrival, bytes: Vec<u8>) {
        self.report_peer(arrival.envelope.peer);
        self.set_aside.push((arrival, bytes));
    }

    pub(super) fn handle_transfer_event(&mut self, transfer: TransferId) {
        let outgoing = &mut self.outgoing[transfer.index()];
        if let Some(Outgoing { message, outcome }) = outgoing {
            match self.core.push(transfer, message) {
                Err(CoreError::WouldBlock) => return,
                result => outcome.get_or_init(|| result),
            };
            *outgoing = None;
        }
        self.report(Topic::Connection(transfer.index()));
    }
}

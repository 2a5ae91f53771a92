//! What outlives a peer's slot in the core, and the large messages that the driver sends itself.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sheetbend_core::{
    Departure, Envelope, Error as CoreError, Filter, PeerId, Received, Sent, Ticket, TransferId,
};

use super::burst::Target;
use super::{Attempted, State, Topic};
use crate::Error;
use crate::os::poll;

/// Why a peer went, and how many messages it had not acknowledged. It is set once.
pub(crate) type Fate = Arc<OnceLock<(Departure, u32)>>;

/// How a large message ended. It is set once.
pub(crate) type Outcome = Arc<OnceLock<Attempted<()>>>;

pub(super) struct PeerEntry {
    id: PeerId,
    fate: Fate,
    pong: Option<Duration>,
    last_ticket: Option<Ticket>,
}

pub(super) struct Outgoing {
    message: Vec<u8>,
    outcome: Outcome,
}

/// A message that matched a receive. If it is large, it has still to be pulled.
pub(crate) struct Arrival {
    pub(crate) envelope: Envelope,
    pub(crate) transfer: Option<TransferId>,
    pub(crate) fate: Fate,
}

impl State {
    /// The entry for a handle that the core has just given out or accepted.
    #[inline]
    fn entry(&mut self, id: PeerId) -> &mut PeerEntry {
        let entry = &mut self.peers[id.index()];
        entry.take_if(|entry| entry.id != id);
        entry.get_or_insert_with(|| PeerEntry {
            id,
            fate: Fate::default(),
            pong: None,
            last_ticket: None,
        })
    }

    pub(crate) fn dial(&mut self, address: sheetbend_core::Address) -> Attempted<PeerId> {
        match self.carrier.is_own(&address) {
            true => self.core.dial_self(poll::now(), address),
            false => self.core.dial(poll::now(), address),
        }
    }

    pub(crate) fn fate(&mut self, peer: PeerId) -> Fate {
        self.entry(peer).fate.clone()
    }

    #[inline]
    pub(super) fn wake_peer(&mut self, peer: PeerId) {
        self.sleepers.wake(Topic::Peer(peer.index()));
        self.sleepers.wake(Topic::AnyPeer);
    }

    pub(super) fn handle_pong(&mut self, peer: PeerId, round_trip: Duration) {
        self.entry(peer).pong = Some(round_trip);
        self.wake_peer(peer);
    }

    pub(super) fn handle_departure(&mut self, peer: PeerId, fate: (Departure, u32)) {
        self.entry(peer).fate.get_or_init(|| fate);
        self.sleepers.wake_if(|topic| matches!(topic, Topic::Listener(_)));
        self.wake_peer(peer);
    }

    pub(crate) fn start_ping(&mut self, peer: PeerId) -> Attempted<()> {
        self.core.ping(poll::now(), peer)?;
        self.entry(peer).pong = None;
        Ok(())
    }

    pub(crate) fn poll_pong(&mut self, peer: PeerId) -> Attempted<Duration> {
        let departure = self.core.peer_info(peer)?.departure;
        self.entry(peer).pong.ok_or(departure.map_or(CoreError::WouldBlock, CoreError::Peer))
    }

    /// Queues a small message, or announces a large one.
    #[inline]
    pub(crate) fn send(
        &mut self,
        peer: PeerId,
        tag: u64,
        message: &[u8],
    ) -> Attempted<Option<TransferId>> {
        match self.core.send(peer, tag, message)? {
            Sent::Queued(ticket) => self.entry(peer).last_ticket = Some(ticket),
            Sent::Announced(transfer) => return Ok(Some(transfer)),
        }
        self.handle_written(
            Target::Peer(peer),
            message.len() + size_of::<sheetbend_core::wire::Record>(),
        );
        Ok(None)
    }

    #[inline]
    pub(crate) fn start_receive(
        &mut self,
        filter: Filter,
        buffer: &mut [u8],
    ) -> Attempted<Result<Arrival, Error>> {
        let too_small =
            |it: Envelope| Ok(Err(Error::BufferTooSmall { needed: it.len, tag: it.tag }));
        if let Some(position) =
            self.set_aside.iter().position(|(it, _)| filter.matches(&it.envelope))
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
        Ok(Ok(Arrival { envelope, transfer, fate: self.fate(envelope.peer) }))
    }

    /// Leaves a large message, with what has come of it, for the next receive that matches.
    #[cfg(feature = "tokio")]
    pub(crate) fn set_aside(&mut self, arrival: Arrival, bytes: Vec<u8>) {
        self.wake_peer(arrival.envelope.peer);
        self.set_aside.push((arrival, bytes));
    }

    /// Stands for every small message queued for `peer` so far.
    pub(crate) fn last_ticket(&mut self, peer: PeerId) -> Attempted<Option<Ticket>> {
        self.core.peer_info(peer)?;
        Ok(self.entry(peer).last_ticket)
    }

    /// Has the driver push an announced message.
    pub(crate) fn adopt(&mut self, transfer: TransferId, message: Vec<u8>) -> Outcome {
        let outcome = Outcome::default();
        self.links[transfer.index()].outgoing =
            Some(Outgoing { message, outcome: outcome.clone() });
        self.handle_transfer_news(transfer);
        outcome
    }

    pub(super) fn handle_transfer_news(&mut self, transfer: TransferId) {
        let link = &mut self.links[transfer.index()];
        if let Some(Outgoing { message, outcome }) = &link.outgoing {
            match self.core.push(transfer, message) {
                Err(CoreError::WouldBlock) => return,
                result => outcome.get_or_init(|| result),
            };
            link.outgoing = None;
        }
        self.sleepers.wake(Topic::Connection(transfer.index()));
    }
}

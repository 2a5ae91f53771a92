//! What the application's handles need to know of a peer, after the core has forgotten it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sheetbend_core::{Address, Departure, Error as CoreError, PeerId, Ticket};

use super::{Engine, News, Topic};
use crate::base::error::CoreResult;
use crate::os::clock;

/// Why a peer went, and how many messages it had not acknowledged. It is set once.
pub(crate) type PeerEnd = Arc<OnceLock<(Departure, u32)>>;

pub(super) struct PeerRecord {
    id: PeerId,
    end: PeerEnd,
    /// The round trip of the last ping, once it has been answered.
    pong: Option<Duration>,
    /// Stands for every small message queued so far.
    pub(super) last_ticket: Option<Ticket>,
}

impl Engine {
    /// Dials for a caller that must [conclude](sheetbend_core::Endpoint::conclude_dial) the dial.
    pub(crate) fn dial(&mut self, address: Address) -> CoreResult<PeerId> {
        self.core.dial_tentatively(clock::now(), address, self.carrier.is_own(&address))
    }

    pub(crate) fn end_of(&mut self, peer: PeerId) -> PeerEnd {
        self.record(peer).end.clone()
    }

    pub(crate) fn start_ping(&mut self, peer: PeerId) -> CoreResult<()> {
        self.core.ping(clock::now(), peer)?;
        self.record(peer).pong = None;
        Ok(())
    }

    pub(crate) fn poll_pong(&mut self, peer: PeerId) -> CoreResult<Duration> {
        let departure = self.core.peer_info(peer)?.departure;
        self.record(peer).pong.ok_or(departure.map_or(CoreError::WouldBlock, CoreError::Peer))
    }

    /// The record for a handle that the core has just given out or accepted.
    #[inline]
    pub(super) fn record(&mut self, id: PeerId) -> &mut PeerRecord {
        let slot = &mut self.peers[id.index()];
        slot.take_if(|record| record.id != id);
        slot.get_or_insert_with(|| PeerRecord {
            id,
            end: PeerEnd::default(),
            pong: None,
            last_ticket: None,
        })
    }

    #[inline]
    pub(super) fn report_peer(&mut self, peer: PeerId) {
        self.report(Topic::Peer(peer.index()));
        self.report(Topic::AnyPeer);
    }

    pub(super) fn handle_joined(&mut self, peer: PeerId) {
        tracing::debug!(peer = peer.index(), info = ?self.core.peer_info(peer).ok(), "a peer joined");
        if let Ok(info) = self.core.peer_info(peer) {
            self.carrier.measure_path(&mut self.core, &info.address);
        }
        self.report_peer(peer);
    }

    pub(super) fn handle_pong(&mut self, peer: PeerId, round_trip: Duration) {
        self.record(peer).pong = Some(round_trip);
        self.report_peer(peer);
    }

    pub(super) fn handle_departure(&mut self, peer: PeerId, cause: Departure, undelivered: u32) {
        if cause.is_orderly() {
            tracing::debug!(peer = peer.index(), %cause, "a peer left");
        } else {
            tracing::warn!(peer = peer.index(), %cause, undelivered, "a peer was lost");
        }
        self.record(peer).end.get_or_init(|| (cause, undelivered));
        self.news.push(News::Departure);
        self.report_peer(peer);
    }
}

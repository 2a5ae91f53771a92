//! What applications can do with peers.

use super::lifecycle::Phase;
use super::timing::from_ticks;
use crate::storage::Memory;
use crate::{Address, Counters, Departure, Duration, Endpoint, Error, Instant};

/// One incarnation of a peer. The handle goes stale once the peer has departed, the event has
/// been polled, and its messages have been received.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PeerId {
    pub(crate) index: u32,
    pub(crate) generation: u32,
}

impl PeerId {
    /// Its slot, below [`Config::peers`](crate::Config::peers), for tables kept beside the core's.
    pub fn index(self) -> usize {
        self.index as usize
    }
}

/// What is known about a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct PeerInfo {
    /// Where it is.
    pub address: Address,
    /// The alias that it gave, or zero.
    pub alias: u64,
    /// It is this very endpoint.
    pub is_self: bool,
    /// The datagram size in use, or zero before the handshake ends.
    pub mtu: u16,
    /// The smoothed round-trip time.
    pub round_trip: Duration,
    /// The congestion window, in frames.
    pub window: u32,
    /// Why it is gone, if it is.
    pub departure: Option<Departure>,
}

/// Peers.
impl<M: Memory> Endpoint<'_, M> {
    /// The peer at `address`, which is greeted if it is new.
    /// [`Event::Joined`](crate::Event::Joined) or [`Event::Departed`](crate::Event::Departed)
    /// then follows within the timeout.
    pub fn dial(&mut self, now: Instant, address: Address) -> Result<PeerId, Error> {
        self.peers.advance(now);
        let index = self.peers.dial(&address)?;
        self.peers.id(index).ok_or(Error::StaleHandle)
    }

    /// [`Self::dial`], for an address that is known to be this endpoint's own. With a shared key
    /// there is no other way to reach oneself, since an impostor could pose as that by echoing.
    pub fn dial_self(&mut self, now: Instant, address: Address) -> Result<PeerId, Error> {
        let peer = self.dial(now, address)?;
        self.peers.slots.get_mut(peer.index()).ok_or(Error::StaleHandle)?.is_self = true;
        Ok(peer)
    }

    /// Pings a peer until it answers, with [`Event::Pong`](crate::Event::Pong), or departs.
    pub fn ping(&mut self, now: Instant, peer: PeerId) -> Result<(), Error> {
        self.peers.advance(now);
        if let Phase::Gone(cause) = self.peers.resolve(peer)?.phase {
            return Err(Error::Peer(cause));
        }
        self.peers.ping(peer.index);
        Ok(())
    }

    /// Parts with a peer in order: what was flushed goes first, then END. Its departure follows.
    pub fn release(&mut self, peer: PeerId) {
        if self.peers.resolve(peer).is_ok() {
            self.flush_messages(peer);
            self.peers.release(peer.index);
            self.settle();
        }
    }

    /// Releases every peer. The endpoint can stop when [`Self::peer_count`] reaches zero.
    pub fn release_all(&mut self) {
        for index in 0..self.peers.config.peers {
            if let Some(peer) = self.peers.id(index) {
                self.release(peer);
            }
        }
    }

    /// Succeeds once the peer has answered, and would block until then.
    pub fn poll_joined(&self, peer: PeerId) -> Result<(), Error> {
        match self.peer_info(peer)? {
            PeerInfo { departure: Some(cause), .. } => Err(Error::Peer(cause)),
            PeerInfo { mtu: 0, .. } => Err(Error::WouldBlock),
            _ => Ok(()),
        }
    }

    /// How many peers are being greeted, are established or are being released.
    pub fn peer_count(&self) -> usize {
        self.peers.live as usize
    }

    /// What is known about a peer.
    pub fn peer_info(&self, peer: PeerId) -> Result<PeerInfo, Error> {
        let slot = self.peers.resolve(peer)?;
        Ok(PeerInfo {
            address: slot.address,
            alias: slot.alias,
            is_self: slot.incarnation == self.peers.incarnation,
            mtu: slot.mtu,
            round_trip: from_ticks(slot.sender.rtt.smoothed.into()),
            window: slot.sender.congestion.frames(),
            departure: if let Phase::Gone(cause) = slot.phase { Some(cause) } else { None },
        })
    }

    /// A peer's totals, if [`Config::peer_counters`](crate::Config::peer_counters) is on.
    pub fn peer_counters(&self, peer: PeerId) -> Result<&Counters, Error> {
        self.peers.resolve(peer)?;
        self.peers.counters.by_peer.get(peer.index()).ok_or(Error::WrongState)
    }

    pub(crate) fn last_pong(&self, index: u32) -> Duration {
        Duration::from_nanos(self.peers.slot(index).map_or(0, |slot| slot.pong.into()))
    }
}

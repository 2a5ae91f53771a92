//! All that is kept about one peer.

use super::ack::Receiver;
use super::handshake::Session;
use super::lifecycle::Phase;
use super::liveness::Liveness;
use super::packet::max_body;
use super::path::Path;
use super::recovery::Recovery;
use super::schedule::Schedule;
use crate::base::address::Address;
use crate::base::cause::Departure;
use crate::base::time::Duration;

/// Room for one peer. An idle peer holds no buffer.
#[derive(Clone, Hash)]
// The first release had this layout attribute, so it stays. Wide fields come first, to avoid padding.
#[repr(C)]
pub struct PeerSlot {
    pub(super) session: Session,
    /// The one way to the peer.
    pub(super) path: Path,
    pub(super) recovery: Recovery,
    pub(super) liveness: Liveness,
    pub(super) schedule: Schedule,
    pub(super) receiver: Receiver,
    /// Counts the slot's uses, so that an old handle is refused.
    pub(super) generation: u32,
    /// How many tentative dials have not been concluded.
    pub(super) tentative_dials: u16,
    pub(super) phase: Phase,
    pub(super) unreported: Unreported,
    /// The application says that the address is this endpoint's own.
    pub(super) is_self: bool,
    /// A tentative dial made the peer, and nobody has used it since.
    pub(super) is_tentative: bool,
}

/// What the application has still to hear about a peer.
#[derive(Clone, Copy, Hash)]
pub(super) struct Unreported {
    pub(super) joined: bool,
    pub(super) pong: bool,
    pub(super) departure: bool,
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
    #[doc(alias = "rtt")]
    pub round_trip: Duration,
    /// The congestion window, in frames.
    #[doc(alias = "cwnd")]
    pub window: u32,
    /// Why it is gone, if it is.
    pub departure: Option<Departure>,
}

impl PeerSlot {
    /// A slot to fill storage with.
    pub const EMPTY: Self = Self {
        phase: Phase::Free,
        generation: 0,
        session: Session::UNKNOWN,
        path: Path::UNUSED,
        schedule: Schedule::EMPTY,
        recovery: Recovery::NEW,
        receiver: Receiver::NEW,
        liveness: Liveness::UNUSED,
        unreported: Unreported { joined: false, pong: false, departure: false },
        is_self: false,
        is_tentative: false,
        tentative_dials: 0,
    };

    #[inline]
    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    pub(crate) fn address(&self) -> Address {
        self.path.address
    }

    /// The random number of the peer's present start.
    pub(crate) fn incarnation(&self) -> u64 {
        self.session.incarnation
    }

    /// The most bytes in the body of a frame, in either direction.
    #[inline]
    pub(crate) fn max_body(&self) -> u16 {
        max_body(self.session.mtu)
    }

    /// How many frames of messages each end holds for the other.
    #[inline]
    pub(crate) fn message_frames(&self) -> u16 {
        self.session.message_frames
    }

    /// What the application may know, in an endpoint whose own incarnation is `own`.
    pub(crate) fn info(&self, own: u64) -> PeerInfo {
        PeerInfo {
            address: self.path.address,
            alias: self.session.alias,
            is_self: self.session.incarnation == own,
            mtu: self.session.mtu,
            round_trip: self.path.rtt.smoothed().duration(),
            window: self.path.congestion.frames(),
            departure: self.phase.departure(),
        }
    }
}

impl Default for PeerSlot {
    fn default() -> Self {
        Self::EMPTY
    }
}

//! The life of a peer, as a pure function.

/// Why a greeting was turned away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Denial {
    /// A reason that this version does not know.
    #[error("the peer turned this endpoint away, for a reason that this version does not know")]
    Other = 0,
    /// The wire versions differ.
    #[error("the peer speaks another wire version; upgrade the older end")]
    Version = 1,
    /// The peer has a key, and this endpoint has none.
    #[error("the peer requires a shared key; give both ends the same one")]
    KeyRequired = 2,
    /// This endpoint has a key, and the peer has none.
    #[error("this end has a shared key and the peer has none; give both ends the same one")]
    KeyUnexpected = 3,
    /// The keys differ.
    #[error("the peer has a different shared key; give both ends the same one")]
    WrongKey = 4,
    /// The peer's table is full.
    #[error("the peer has reached its limit of peers")]
    Full = 5,
    /// The endpoint at that UDP port takes its datagrams on a UD queue pair.
    #[error("the peer is listening on a UD queue pair; use ud://")]
    OnQueuePair = 6,
    /// The proof of the key was this endpoint's own: see [`dial_self`](crate::Endpoint::dial_self).
    #[error("the peer proved the shared key only by echoing this endpoint's own proof")]
    OwnProof = 7,
}

impl Denial {
    pub(super) fn from_wire(reason: u8) -> Self {
        use Denial::*;
        [Version, KeyRequired, KeyUnexpected, WrongKey, Full, OnQueuePair, OwnProof]
            .into_iter()
            .find(|&known| known as u8 == reason)
            .unwrap_or(Other)
    }
}

/// Why a peer is gone. It is final for that incarnation, and whatever the peer had not
/// acknowledged may or may not have arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Departure {
    /// It sent END, after everything else.
    #[error("the peer shut down")]
    Ended,
    /// This endpoint released it.
    #[error("the peer was released")]
    Released,
    /// It never answered the greeting.
    #[error("no answer within the timeout; check the address, and that the peer is running")]
    Unanswered,
    /// Its host said that nothing has that port.
    #[error("nobody is listening at that address")]
    Absent,
    /// It turned the greeting away.
    #[error(transparent)]
    Denied(Denial),
    /// Nothing came from it for the whole timeout.
    #[error("the peer was lost: nothing came from it within the timeout")]
    Silent,
    /// Its host said that its port has closed.
    #[error("the peer was lost: its process is gone")]
    Vanished,
    /// It is heard, but frames do not reach it.
    #[error(
        "the peer was lost: it is heard but acknowledges no data, so the path probably drops \
         large datagrams; lower the MTU"
    )]
    Stalled,
    /// It no longer knows this endpoint.
    #[error("the peer was lost: it restarted, or gave up on this endpoint")]
    Restarted,
    /// It broke the protocol.
    #[error("the peer was lost: it broke the protocol")]
    Violation,
}

impl Departure {
    /// Whether one of the two ends meant it.
    pub fn is_orderly(self) -> bool {
        matches!(self, Self::Ended | Self::Released)
    }
}

/// Where a peer's slot is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(crate) enum Phase {
    Free,
    /// Greeting, with frames queued but not sent.
    Dialing,
    /// Welcomed, but not heard since. The application does not know it, and it can be evicted.
    Unconfirmed,
    Open,
    /// END is queued behind the other frames.
    Ending,
    /// Kept until the application has had the notice and the messages.
    Gone(Departure),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Input {
    Dial,
    /// A greeting with a good cookie.
    Greeted,
    Welcomed,
    /// A packet that quotes the slot's token.
    Heard,
    Release,
    Depart(Departure),
}

impl Phase {
    pub(super) fn step(self, input: Input) -> Self {
        use {Input::*, Phase::*};
        match (self, input) {
            (Free | Unconfirmed, Dial) => Dialing,
            (Free, Greeted) => Unconfirmed,
            // A greeting opens nothing, since it may be from a slot that has gone.
            (Dialing, Welcomed) | (Dialing | Unconfirmed, Heard) => Open,
            (Open, Release) => Ending,
            (Unconfirmed, Release | Depart(_)) => Free,
            (Dialing, Release) => Gone(Departure::Released),
            (Dialing, Depart(Departure::Silent)) => Gone(Departure::Unanswered),
            (Dialing, Depart(Departure::Vanished)) => Gone(Departure::Absent),
            (Dialing | Open | Ending, Depart(cause)) => Gone(cause),
            _ => self,
        }
    }

    /// Whether the peer's route is known, and packets flow.
    #[inline]
    pub(crate) fn is_established(self) -> bool {
        matches!(self, Self::Unconfirmed | Self::Open | Self::Ending)
    }

    pub(crate) fn is_dialing(self) -> bool {
        matches!(self, Self::Dialing)
    }

    pub(super) fn is_live(self) -> bool {
        !matches!(self, Self::Free | Self::Gone(_))
    }
}

//! The life of a peer, as a pure function. See "Becoming peers" in docs/wire.md.

use crate::base::cause::Departure;

/// Where a peer's slot is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[repr(u8)]
pub(crate) enum Phase {
    /// The slot has no peer.
    Free,
    /// This end sends `HELLO`. Frames are queued, but not sent.
    Dialing,
    /// This end sent `WELCOME`, and has heard nothing since. The application does not know the
    /// peer, and it can be evicted.
    Unconfirmed,
    /// Frames flow.
    Open,
    /// END is queued behind the other frames.
    Ending,
    /// The slot is kept until the application has had the event and the messages.
    Gone(Departure),
}

/// What can happen to a peer.
#[derive(Clone, Copy, Debug)]
pub(super) enum Input {
    /// The application wants the peer.
    Dial,
    /// A `HELLO` with a good cookie has arrived.
    Hello,
    /// A `WELCOME` has arrived.
    Welcome,
    /// A packet that quotes the slot's token has arrived.
    Heard,
    /// The application parts with the peer, or its slot is wanted for another.
    Release,
    /// The peer is lost, or has ended.
    Close(Departure),
    /// Nothing refers to the peer any more.
    Forget,
}

impl Phase {
    /// The phase that `input` leads to, or `None` if it changes nothing.
    pub(super) fn step(self, input: Input) -> Option<Self> {
        use {Input::*, Phase::*};
        Some(match (self, input) {
            (Free | Unconfirmed, Dial) => Dialing,
            (Free, Hello) => Unconfirmed,
            // A HELLO opens nothing, since it may be from a slot that has gone.
            (Dialing, Welcome) | (Dialing | Unconfirmed, Heard) => Open,
            (Open, Release) => Ending,
            (Unconfirmed, Release | Close(_)) | (Gone(_), Forget) => Free,
            (Dialing, Release) => Gone(Departure::Released),
            (Dialing, Close(Departure::Silent)) => Gone(Departure::Unanswered),
            (Dialing, Close(Departure::Vanished)) => Gone(Departure::Absent),
            (Dialing | Open | Ending, Close(cause)) => Gone(cause),
            _ => return None,
        })
    }

    #[inline]
    pub(super) fn is_free(self) -> bool {
        matches!(self, Self::Free)
    }

    #[inline]
    pub(crate) fn is_dialing(self) -> bool {
        matches!(self, Self::Dialing)
    }

    /// Whether the peer's route is known, and packets flow.
    #[inline]
    pub(crate) fn is_established(self) -> bool {
        matches!(self, Self::Unconfirmed | Self::Open | Self::Ending)
    }

    /// Whether both ends have finished the handshake, and the peer has not gone.
    #[inline]
    pub(crate) fn is_confirmed(self) -> bool {
        matches!(self, Self::Open | Self::Ending)
    }

    /// Whether the slot has a peer that has not gone.
    #[inline]
    pub(super) fn is_live(self) -> bool {
        !matches!(self, Self::Free | Self::Gone(_))
    }

    /// Why the peer is gone, if it is.
    #[inline]
    pub(crate) fn departure(self) -> Option<Departure> {
        if let Self::Gone(cause) = self { Some(cause) } else { None }
    }
}

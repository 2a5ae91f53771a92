//! The handshake of a large message, as a pure function.
//!
//! ```text
//! sender                     receiver
//! announcement          ->                 waits in the mailbox for a receive
//!                       <-  ACCEPT
//! CONFIRM, the bytes    ->
//!                       <-  DONE
//! ```

use zerocopy::{FromZeros, Immutable, IntoBytes};

use crate::base::cause::{Departure, Failure, Refusal};
use crate::stream::{Signal, Step};

/// Where a large message is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromZeros, IntoBytes, Immutable)]
#[repr(u8)]
pub(super) enum Phase {
    /// The sender has announced it, and waits for as long as the receiver takes.
    Announced,
    /// A receive has matched the announcement, and the receiver has not answered yet.
    Matched,
    /// The receiver has sent `ACCEPT`.
    Accepting,
    /// The bytes flow.
    Moving,
    /// It has ended. Its stream says why.
    Closed,
}

/// What can happen to a large message.
#[derive(Clone, Copy, Debug)]
pub(super) enum Input {
    /// The receiver has a buffer and a stream for it.
    Ready,
    /// This end gives up, or has finished.
    Abandon(Failure),
    Accepted,
    Refused(Refusal),
    Confirmed,
    Withdrawn,
    Disconnected,
    /// The peer is gone.
    PeerClosed(Departure),
}

impl Phase {
    /// What `input` leads to, or `None` if it does not belong in this phase.
    pub(super) fn step(self, input: Input) -> Option<Step<Self>> {
        use {Input::*, Phase::*};
        let close = |failure| Step::to(Closed).closing(failure);
        Some(match (self, input) {
            (Closed, _) => return None,

            (Matched, Ready) => Step::to(Accepting).sending(Signal::Accept),
            (Announced, Accepted) => Step::to(Moving).sending(Signal::Confirm).opening(),
            (Accepting, Confirmed) => Step::to(Moving).opening(),

            (Announced, Abandon(why)) => close(why).sending(Signal::Withdraw),
            (Accepting | Moving, Abandon(why)) => close(why).sending(Signal::Disconnect),

            (Announced, Refused(reason)) => close(Failure::Refused(reason)),
            (Accepting, Withdrawn) => close(Failure::Withdrawn),
            (Accepting | Moving, Disconnected) => close(Failure::Disconnected),
            (_, PeerClosed(cause)) => close(Failure::Peer(cause)),
            _ => return None,
        })
    }
}

//! The life of a connection, as a pure function.
//!
//! Frames between two peers arrive once and in order, so nothing here is repeated or deduplicated.
//!
//! In peer-to-peer mode both ends send a request, but only one of them, chosen by a total order,
//! ever accepts. To the other, a request is an invitation to ask again.

use crate::socket::Violation;
use crate::{Denial, Departure};

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Refusal {
    /// The application said no, or the reason is one that this version does not know.
    #[error("the other end rejected the connection")]
    Rejected = 0,
    /// Nothing there has that name, or the magic is stale.
    #[error("the endpoint is there, but nothing is listening on that name")]
    NoMatch = 1,
    /// The backlog or the connection table is full.
    #[error("the other end is busy: its backlog or its table of streams is full")]
    Busy = 2,
    /// The reliability levels differ.
    #[error("the two ends ask for different reliability levels")]
    Reliability = 3,
    /// The maximum transfer sizes differ.
    #[error("the two ends ask for different maximum transfer sizes")]
    MaxTransfer = 4,
    /// The QoS values differ.
    #[error("the two ends ask for different QoS")]
    Qos = 5,
    /// One end needs RDMA writes that the other does not allow.
    #[error("one end needs RDMA writes, and the other does not allow them")]
    RdmaWrite = 6,
    /// Only one end has an RC queue pair.
    #[error("only one end uses an RC queue pair; give both the same scheme")]
    Carrier = 7,
    /// The stream settings cannot make progress.
    #[error("the stream settings cannot make progress")]
    Settings = 8,
    /// The other end could not set up its queue pair.
    #[error("the other end could not set up its queue pair")]
    Resources = 9,
}

impl Refusal {
    pub(super) fn from_wire(reason: u32) -> Self {
        use Refusal::*;
        [NoMatch, Busy, Reliability, MaxTransfer, Qos, RdmaWrite, Carrier, Settings, Resources]
            .into_iter()
            .find(|&known| known as u32 == reason)
            .unwrap_or(Rejected)
    }
}

/// Why a connection was not made, or ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Failure {
    /// The request was refused.
    #[error(transparent)]
    Refused(Refusal),
    /// The deadline passed.
    #[error("the connection was not made within the timeout")]
    TimedOut,
    /// The requester gave up.
    #[error("the other end withdrew its request")]
    Withdrawn,
    /// The other end let go of the connection.
    #[error("the other end dropped the connection before the stream was complete")]
    Disconnected,
    /// The peer is gone.
    #[error(transparent)]
    Peer(Departure),
    /// The other end broke the protocol.
    #[error("the other end broke the protocol: {0}")]
    Violation(Violation),
    /// The queue pair failed.
    #[error("the queue pair failed")]
    QueuePair,
    /// This end broke it off.
    #[error("the stream was aborted")]
    Aborted,
}

/// Where a connection is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(crate) enum State {
    /// Has no peer: new, or about to dial again.
    Unlinked,
    Requesting,
    /// Peer-to-peer, and the other end had not started.
    Waiting,
    /// Holds a request, and has not answered.
    Offered,
    /// Holds an acceptance, and has not acknowledged it.
    Answered,
    Accepting,
    Connected,
    /// Never was connected.
    Failed(Failure),
    /// Was connected.
    Broken(Failure),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Input {
    Linked,
    /// Accept the request, or acknowledge the acceptance.
    Proceed,
    /// This end gives up, for this reason.
    Abandon(Failure),
    /// A request that this end may accept.
    Matched,
    /// A request that the other end must accept.
    Invited,
    Accepted,
    Refused(Refusal),
    Confirmed,
    Withdrawn,
    Disconnected,
    PeerGone(Departure),
    /// The peer had restarted, and never acknowledged the request.
    Bounced,
}

/// A frame to send.
#[derive(Clone, Copy, Debug)]
pub(super) enum Signal {
    Request,
    Accept,
    Refuse(Refusal),
    Confirm,
    Withdraw,
    Disconnect,
}

impl State {
    /// `None` if the input does not belong in this state.
    pub(super) fn step(
        self,
        is_peer_to_peer: bool,
        input: Input,
    ) -> Option<(Self, Option<Signal>)> {
        use {Input::*, State::*};
        let quietly = |state| Some((state, None));
        let with = |state, signal| Some((state, Some(signal)));
        match (self, input) {
            (Failed(_) | Broken(_), _) => None,

            (Unlinked, Linked) | (Waiting, Invited) => with(Requesting, Signal::Request),
            (Unlinked | Requesting | Waiting, Matched) => quietly(Offered),
            (Requesting, Accepted) => quietly(Answered),
            (Offered, Proceed) => with(Accepting, Signal::Accept),
            (Answered, Proceed) => with(Connected, Signal::Confirm),
            (Accepting, Confirmed) => quietly(Connected),

            (Requesting, Refused(Refusal::NoMatch)) if is_peer_to_peer => quietly(Waiting),
            // The answer to the accepting end's own request, which no longer matters.
            (_, Refused(Refusal::NoMatch)) if is_peer_to_peer => quietly(self),
            (Requesting, Refused(reason)) => quietly(Failed(Failure::Refused(reason))),

            (Unlinked | Waiting, Abandon(why)) => quietly(Failed(why)),
            (Requesting | Answered, Abandon(why)) => with(Failed(why), Signal::Withdraw),
            (Offered, Abandon(why)) => {
                let reason = if let Failure::Refused(it) = why { it } else { Refusal::Rejected };
                with(Failed(why), Signal::Refuse(reason))
            }
            (Accepting, Abandon(why)) => with(Failed(why), Signal::Disconnect),
            (Connected, Abandon(why)) => with(Broken(why), Signal::Disconnect),

            (Offered | Accepting, Withdrawn) => quietly(Failed(Failure::Withdrawn)),
            (Answered | Accepting, Disconnected) => quietly(Failed(Failure::Disconnected)),
            (Connected, Disconnected) => quietly(Broken(Failure::Disconnected)),

            (Requesting, Bounced) => quietly(Unlinked),
            (Connected, PeerGone(cause)) => quietly(Broken(Failure::Peer(cause))),
            (Requesting | Waiting, PeerGone(cause)) if is_peer_to_peer && may_return(cause) => {
                quietly(Unlinked)
            }
            (_, PeerGone(cause)) => quietly(Failed(Failure::Peer(cause))),
            _ => None,
        }
    }

    pub(super) fn is_pending(self) -> bool {
        !matches!(self, Self::Connected | Self::Failed(_) | Self::Broken(_))
    }
}

/// Whether dialling the same address again could do better.
fn may_return(cause: Departure) -> bool {
    match cause {
        Departure::Denied(denial) => matches!(denial, Denial::Full),
        Departure::Released | Departure::Violation => false,
        _ => true,
    }
}

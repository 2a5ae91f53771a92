//! What a driver must do for a connection: serve its listener's accept queue, and bring its RC queue
//! pair up and down.
//!
//! A driver makes the queue pair, with its receives posted, before it connects or approves. From
//! then on the order is decided here. Each end connects its queue pair before it sends the frame
//! that lets the other end send: the acceptor before `ACCEPT`, and the requester before `CONFIRM`.

use super::lifecycle::Phase;
use super::listener::AcceptQueue;
use super::{Connections, resolve};
use crate::base::cause::Failure;
use crate::base::handle::{ConnectionId, ListenerId};
use crate::base::index::StreamIndex;
use crate::base::settings::Settings;
use crate::stream::{State, Streams};
use crate::wire::QueuePairAddress;

/// The next thing to do for a connection. One that asks for a call is given until that is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Approve this offer with the listener's attributes, or reject it if that fails.
    Approve,
    /// The connection has joined this listener's accept queue.
    Acceptable(ListenerId),
    /// Reject the connection and free what it had, since nobody will take it from an accept queue.
    Discard,
    /// Connect the queue pair and start its stream. Then confirm the connection, or else break it
    /// off with [`Failure::QueuePair`].
    ConnectQueuePair {
        /// The other end's queue pair.
        remote: QueuePairAddress,
        /// The traffic class of its packets.
        traffic_class: u8,
        /// What the stream runs with.
        settings: Settings,
    },
    /// The connection has broken. Its stream's last frames took another way and may have been there
    /// first, so take every completion, and only then give the stream this failure.
    StopQueuePair(Failure),
}

impl Connections<'_> {
    #[inline]
    pub(crate) fn poll_action(
        &mut self,
        streams: &Streams<'_>,
        id: ConnectionId,
    ) -> Option<Action> {
        let index = resolve(streams, id).ok()?;
        let state = streams.slot(index).state();
        if self.records[index].is_unclaimed
            && let Some(action) = self.poll_accept_queue(index, state)
        {
            return Some(action);
        }
        let record = &mut self.records[index];
        record.local.queue_pair()?;
        match state {
            State::Opening if record.phase.awaits_queue_pair() => Some(Action::ConnectQueuePair {
                remote: *record.remote.queue_pair()?,
                traffic_class: record.local.attributes().qos,
                settings: record.local.agree(&record.remote),
            }),
            State::Broken(failure) if !record.is_queue_pair_stopped => {
                record.is_queue_pair_stopped = true;
                Some(Action::StopQueuePair(failure))
            }
            _ => None,
        }
    }

    #[cold]
    fn poll_accept_queue(&mut self, index: StreamIndex, state: State) -> Option<Action> {
        let record = &self.records[index];
        let listener = record.listener()?;
        let is_offered = record.phase == Phase::Offered;
        let is_acceptable = match (self.listeners.queue_of(listener), state) {
            (None, _) | (_, State::Failed(_)) => return Some(Action::Discard),
            (Some(AcceptQueue::Connections), _) if is_offered => return Some(Action::Approve),
            // One that has broken since it was made may still have bytes to read.
            (_, state) => is_offered || state != State::Opening,
        };
        (is_acceptable && self.listeners.enqueue(listener, index))
            .then_some(Action::Acceptable(listener))
    }
}

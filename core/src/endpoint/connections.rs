//! What applications can do with listeners and connections.

use super::Endpoint;
use crate::base::cause::{Failure, Refusal};
use crate::base::error::Error;
use crate::base::handle::{ConnectionId, ListenerId};
use crate::base::time::Instant;
use crate::connection::{AcceptQueue, Attempt, ConnectionInfo, Name, Status};
use crate::storage::memory::Memory;
use crate::stream::parameters::Proposal;

/// Listening.
impl<M: Memory> Endpoint<'_, M> {
    /// Listens on `name`. Each request becomes an [`Event::Offer`](crate::Event::Offer), and
    /// while `backlog` offers are unanswered, further clients are told that it is busy.
    pub fn listen(&mut self, name: &Name, backlog: u32) -> Result<ListenerId, Error> {
        self.connections.listen(name, backlog, AcceptQueue::Unused)
    }

    /// Changes how many offers may be unanswered.
    pub fn set_backlog(&mut self, listener: ListenerId, backlog: u32) -> Result<(), Error> {
        self.connections.set_backlog(listener, backlog)
    }

    /// Stops listening. Offers already made stay open.
    pub fn unlisten(&mut self, listener: ListenerId) {
        self.connections.unlisten(&mut self.lower.streams, listener);
    }
}

/// Connections.
impl<M: Memory> Endpoint<'_, M> {
    /// Starts an attempt. It ends, by its deadline, as connected or failed. If a peer at its address
    /// is being released, it waits for that to end, and then dials anew.
    pub fn connect(&mut self, now: Instant, attempt: &Attempt) -> Result<ConnectionId, Error> {
        self.lower.context.advance(now);
        self.connections.connect(&mut self.lower, attempt)
    }

    /// Accepts an offer. A queue pair in the proposal must be ready to receive. The connection is
    /// made when the client acknowledges, which it has the endpoint's timeout to do.
    pub fn accept(
        &mut self,
        now: Instant,
        connection: ConnectionId,
        proposal: &Proposal,
    ) -> Result<(), Error> {
        self.approve(now, connection, proposal)?;
        if proposal.queue_pair.is_some() { self.confirm(connection) } else { Ok(()) }
    }

    /// Goes on with an attempt whose queue pair is now ready to receive.
    #[doc(alias = "establish", alias = "RTU")]
    pub fn confirm(&mut self, connection: ConnectionId) -> Result<(), Error> {
        self.connections.confirm(&mut self.lower, connection)
    }

    /// Refuses an offer, and gives up its handle. In any other state it is [`Self::abort`].
    pub fn reject(&mut self, connection: ConnectionId, reason: Refusal) {
        self.connections.reject(&mut self.lower, connection, reason);
    }

    /// Gives up the handle. What was written still goes, followed by the end of the stream, as
    /// long as the endpoint runs. A stream on a queue pair must be delivered first.
    pub fn close(&mut self, connection: ConnectionId) {
        if self.finish(connection).is_ok() {
            self.stop_reading(connection);
        }
        self.abort(connection);
    }

    /// Gives up the handle without ending the stream, so that the other end gets an error.
    #[doc(alias = "reset")]
    pub fn abort(&mut self, connection: ConnectionId) {
        self.reject(connection, Refusal::Rejected);
    }

    /// Ends a connection, as when its queue pair has failed, and tells the other end. The handle
    /// stays, and reports `failure`.
    #[doc(alias = "fail")]
    pub fn break_off(&mut self, connection: ConnectionId, failure: Failure) {
        self.connections.break_off(&mut self.lower, connection, failure);
    }

    /// Where a connection stands.
    pub fn status(&self, connection: ConnectionId) -> Result<Status, Error> {
        self.connections.status(&self.lower.streams, connection)
    }

    /// Succeeds once a connection has been made, whatever has become of it since.
    pub fn poll_connected(&self, connection: ConnectionId) -> Result<(), Error> {
        match self.status(connection)? {
            Status::Connected | Status::Broken(_) => Ok(()),
            Status::Failed(failure) => Err(failure.into()),
            _ => Err(Error::WouldBlock),
        }
    }

    /// What is known about the other end.
    pub fn connection_info(&self, connection: ConnectionId) -> Result<ConnectionInfo, Error> {
        self.connections.info(&self.lower, connection)
    }
}

//! What applications can do with connections.

use core::mem::discriminant;

use super::{Attributes, Failure, Input, Name, Proposal, Purpose, Refusal, Side, State};
use crate::socket::Settings;
use crate::storage::Memory;
use crate::wire::QueuePairAddress;
use crate::{Address, Duration, Endpoint, Error, Instant, PeerId};

/// A connection, from the first attempt or offer until the application closes, aborts or rejects
/// it. It must do one of those, whatever has happened to the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct ConnectionId {
    pub(crate) index: u32,
    pub(crate) generation: u32,
}

impl ConnectionId {
    /// Its slot, below [`Config::connection_slots`](crate::Config::connection_slots), for tables
    /// kept beside the core's.
    pub fn index(self) -> usize {
        self.index as usize
    }
}

/// A connection to ask for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// Where the other endpoint is.
    pub address: Address,
    /// The name to ask for there.
    pub name: Name,
    /// This end's name, which the other end is told.
    pub own_name: Name,
    /// Match the other end's own attempt, whose names mirror these, and not a listener. The two
    /// may start in any order.
    pub is_peer_to_peer: bool,
    /// The magic that a directory listed for the address, or zero for whoever is there.
    pub magic: u32,
    /// How long to try. The default is the endpoint's timeout.
    pub timeout: Option<Duration>,
    /// This end's side.
    pub proposal: Proposal,
}

impl Attempt {
    /// A client's attempt, with the default attributes.
    pub fn new(address: Address, name: Name) -> Self {
        Self {
            address,
            name,
            own_name: Name::EMPTY,
            is_peer_to_peer: false,
            magic: 0,
            timeout: None,
            proposal: Proposal::default(),
        }
    }
}

/// Where a connection stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Status {
    /// Waiting for the other end.
    Connecting,
    /// Waiting for [`Endpoint::accept`] or [`Endpoint::reject`].
    Offered,
    /// The other end's queue pair is known. Connect this end's to it, then [`Endpoint::confirm`].
    AwaitingQueuePair,
    /// The stream is open.
    Connected,
    /// It was never connected.
    Failed(Failure),
    /// It was connected. Bytes that arrived before can still be read, up to the end of the stream
    /// if that arrived too.
    Broken(Failure),
}

/// What is known about the other end of a connection, once it has been heard.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConnectionInfo {
    /// Where its endpoint is.
    pub address: Address,
    /// That endpoint, unless it is gone.
    pub peer: Option<PeerId>,
    /// Its name.
    pub name: Name,
    /// Its attributes.
    pub attributes: Attributes,
    /// Its queue pair, if the stream runs on one.
    pub queue_pair: Option<QueuePairAddress>,
    /// What the stream runs with, once both sides are known.
    pub settings: Settings,
}

/// Connections.
impl<M: Memory> Endpoint<'_, M> {
    /// Starts an attempt. It ends, by its deadline, as connected or failed.
    pub fn connect(&mut self, now: Instant, attempt: &Attempt) -> Result<ConnectionId, Error> {
        self.peers.advance(now);
        let side = self.side(&attempt.proposal)?;
        let (index, slot) =
            self.connections.occupy(Purpose::Stream).ok_or(Error::TooManyStreams)?;
        (slot.address, slot.magic, slot.local) = (attempt.address, attempt.magic, side);
        (slot.name, slot.remote_name) = (attempt.own_name.clone(), attempt.name.clone());
        slot.is_peer_to_peer = attempt.is_peer_to_peer;
        if let Err(error) = self.link(index) {
            self.let_go(index, Failure::Withdrawn);
            return Err(error);
        }
        self.set_deadline(index, attempt.timeout.unwrap_or(self.peers.config.timeout));
        self.connections.id(index).ok_or(Error::StaleHandle)
    }

    /// Accepts an offer. A queue pair in the proposal must be ready to receive. The connection is
    /// made when the client acknowledges, which it has the endpoint's timeout to do.
    pub fn accept(
        &mut self,
        now: Instant,
        connection: ConnectionId,
        proposal: &Proposal,
    ) -> Result<(), Error> {
        self.peers.advance(now);
        self.expect(connection, Status::Offered)?;
        let side = self.side(proposal)?;
        let slot = self.connections.resolve_mut(connection)?;
        side.check(&slot.remote).map_err(Error::Mismatch)?;
        slot.local = side;
        self.set_deadline(connection.index, self.peers.config.timeout);
        self.transition(connection.index, Input::Proceed).ok_or(Error::WrongState)
    }

    /// Goes on with an attempt whose queue pair is now ready to receive.
    pub fn confirm(&mut self, connection: ConnectionId) -> Result<(), Error> {
        self.expect(connection, Status::AwaitingQueuePair)?;
        self.transition(connection.index, Input::Proceed).ok_or(Error::WrongState)
    }

    /// Refuses an offer, and gives up its handle. In any other state it is [`Self::abort`].
    pub fn reject(&mut self, connection: ConnectionId, reason: Refusal) {
        if self.connections.resolve(connection).is_ok() {
            self.let_go(connection.index, Failure::Refused(reason));
        }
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
    pub fn abort(&mut self, connection: ConnectionId) {
        self.reject(connection, Refusal::Rejected);
    }

    /// Ends a connection, as when its queue pair has failed, and tells the other end. The handle
    /// stays, and reports `failure`.
    pub fn break_off(&mut self, connection: ConnectionId, failure: Failure) {
        if self.connections.resolve(connection).is_ok() {
            self.transition(connection.index, Input::Abandon(failure));
        }
    }

    /// Where a connection stands.
    pub fn status(&self, connection: ConnectionId) -> Result<Status, Error> {
        let slot = self.connections.resolve(connection)?;
        Ok(match slot.state {
            State::Offered if slot.listener.is_some() => Status::Offered,
            State::Offered | State::Answered => Status::AwaitingQueuePair,
            State::Connected => Status::Connected,
            State::Failed(failure) => Status::Failed(failure),
            State::Broken(failure) => Status::Broken(failure),
            _ => Status::Connecting,
        })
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
        let slot = self.connections.resolve(connection)?;
        Ok(ConnectionInfo {
            address: slot.address,
            peer: self.peers.id(slot.peer),
            name: slot.remote_name.clone(),
            attributes: slot.remote.attributes,
            queue_pair: slot.remote.queue_pair,
            settings: slot.local.agree(&slot.remote),
        })
    }

    fn expect(&self, connection: ConnectionId, expected: Status) -> Result<(), Error> {
        match self.status(connection)? {
            status if discriminant(&status) == discriminant(&expected) => Ok(()),
            Status::Failed(failure) | Status::Broken(failure) => Err(failure.into()),
            _ => Err(Error::WrongState),
        }
    }

    fn side(&self, proposal: &Proposal) -> Result<Side, Error> {
        let side = Side::new(proposal, self.peers.config.framed_stream());
        side.settings.validate()?;
        Ok(side)
    }
}

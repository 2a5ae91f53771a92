//! Peers, and the tagged messages between them.

use std::time::Duration;

use sheetbend_core::{
    Counters, Departure, Error as CoreError, Filter, Instant, PeerId, TransferId,
};

use crate::base::address::Place;
use crate::base::error::CoreResult;
use crate::engine::{Arrival, Engine, Outcome, PeerEnd, Topic};
use crate::os::clock;
use crate::{Address, Endpoint, Error, ToAddress};

/// One incarnation of another endpoint. Once it has gone, every call on it fails with the reason,
/// and [`Endpoint::peer`] gives the next incarnation.
#[derive(Clone, Debug)]
pub struct Peer {
    pub(crate) endpoint: Endpoint,
    pub(crate) id: PeerId,
    end: PeerEnd,
}

/// What is known about a peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerInfo {
    /// Where it is.
    pub address: Address,
    /// The [alias](crate::Options::alias) that it gave, or zero.
    pub alias: u64,
    /// Whether it is this very endpoint.
    pub is_self: bool,
    /// The largest datagram that both ends allow.
    pub mtu: u16,
    /// The largest datagram that the path to it is known to carry, which may be less.
    pub path_mtu: u16,
    /// The smoothed round-trip time.
    pub round_trip: Duration,
    /// The congestion window, in frames.
    pub window: u32,
}

/// A message that has been received.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Message {
    /// Who sent it.
    pub peer: Peer,
    /// Its tag.
    pub tag: u64,
    /// How much of the buffer it fills.
    pub len: usize,
}

/// A message that goes on being sent while its endpoint lives.
#[derive(Debug)]
#[must_use = "only `wait` tells whether the message arrived"]
pub struct Sending {
    peer: Peer,
    large: Option<(TransferId, Outcome)>,
}

/// Peers and messages.
impl Endpoint {
    /// The endpoint at `address`, once it has answered. The name in the address is ignored.
    pub fn peer(&self, address: impl ToAddress) -> Result<Peer, Error> {
        self.find(&address.to_address()?, |address, deadline| self.reach(address, deadline))
    }

    /// Records where the peer with `alias` is, without dialling it. If it was elsewhere, the
    /// peer there is released.
    pub fn add_alias(&self, alias: u64, address: impl ToAddress) -> Result<(), Error> {
        self.find(&address.to_address()?, |address, _| {
            Ok(self.driver().with(|engine| engine.core.add_alias(alias, address))?)
        })
    }

    /// Forgets `alias`, and releases its peer.
    pub fn remove_alias(&self, alias: u64) -> Result<(), Error> {
        Ok(self.driver().with(|engine| engine.core.remove_alias(alias))?)
    }

    /// The present incarnation of the peer with `alias`, once it has answered.
    pub fn peer_by_alias(&self, alias: u64) -> Result<Peer, Error> {
        let address = self.driver().with(|engine| engine.core.address_of(alias))?;
        self.reach(address, clock::after(Some(self.0.options.timeout)))
    }

    /// Limits how long a receive waits for a message to match. With zero it does not wait.
    pub fn set_recv_timeout(&self, timeout: Option<Duration>) {
        self.0.recv_timeout.set(timeout);
    }

    /// Receives the next message from any peer with `tag`, or with any tag for `None`.
    pub fn recv(&self, tag: impl Into<Option<u64>>, buffer: &mut [u8]) -> Result<Message, Error> {
        self.receive(Filter::new(None, tag.into()), buffer, || Ok(()))
    }

    /// `check` can end the wait while nothing matches. It is called whenever a peer has news.
    #[inline]
    pub(crate) fn receive(
        &self,
        filter: Filter,
        buffer: &mut [u8],
        check: impl Fn() -> CoreResult<()>,
    ) -> Result<Message, Error> {
        let arrival = self.driver().wait(
            topic_of(filter),
            self.0.recv_timeout.get(),
            |engine| match engine.start_receive(filter, buffer) {
                Err(CoreError::WouldBlock) => check().and(Err(CoreError::WouldBlock)),
                outcome => outcome,
            },
        )??;
        if let Some(transfer) = arrival.transfer {
            self.await_transfer(transfer, |engine| engine.core.pull(transfer, buffer))?;
        }
        Ok(self.message(arrival))
    }

    #[inline]
    pub(crate) fn message(&self, Arrival { envelope, sender_end, .. }: Arrival) -> Message {
        let peer = Peer { endpoint: self.clone(), id: envelope.peer, end: sender_end };
        Message { peer, tag: envelope.tag, len: envelope.len as usize }
    }

    fn await_transfer(
        &self,
        transfer: TransferId,
        step: impl FnMut(&mut Engine) -> CoreResult<()>,
    ) -> Result<(), Error> {
        let outcome = self.driver().wait(Topic::Connection(transfer.index()), None, step);
        outcome.inspect_err(|_| self.driver().with(|engine| engine.core.cancel(transfer)))
    }

    pub(crate) fn find<T>(
        &self,
        address: &Address,
        mut found: impl FnMut(sheetbend_core::Address, Instant) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if let Place::Host { port: None, .. } = address.place {
            return Err(Error::Unsuitable(
                "only a connection can do without a port; add one to the address",
            ));
        }
        self.search(address, clock::after(Some(self.0.options.timeout)), |it| {
            found(it.address, it.deadline)
        })
    }
}

impl Peer {
    pub(crate) fn new(endpoint: &Endpoint, engine: &mut Engine, id: PeerId) -> Self {
        Self { endpoint: endpoint.clone(), id, end: engine.end_of(id) }
    }

    /// Sends a message. One that fits in a datagram is queued, and [`Self::flush`] confirms it.
    /// A larger one goes straight into the receiver's buffer, so the call lasts until it has been
    /// received, unless it is to this endpoint itself.
    #[inline]
    pub fn send(&self, tag: u64, message: &[u8]) -> Result<(), Error> {
        let transfer = self.wait(None, |engine| self.offer(engine, tag, message))?;
        let Some(transfer) = transfer else { return Ok(()) };
        self.endpoint
            .await_transfer(transfer, |engine| engine.core.push(transfer, message))
            .map_err(unknown)
    }

    /// Gives the large message that the caller has still to push, if any.
    #[inline]
    pub(crate) fn offer(
        &self,
        engine: &mut Engine,
        tag: u64,
        message: &[u8],
    ) -> CoreResult<Option<TransferId>> {
        match engine.send(self.id, tag, message)? {
            Some(transfer) if engine.core.peer_info(self.id)?.is_self => {
                engine.adopt(transfer, message.to_vec());
                Ok(None)
            }
            transfer => Ok(transfer),
        }
    }

    /// Sends a message without waiting for it to be received, so that two ends can both send large
    /// ones first.
    pub fn start_send(&self, tag: u64, mut message: Vec<u8>) -> Result<Sending, Error> {
        let large = self.wait(None, |engine| {
            let transfer = engine.send(self.id, tag, &message)?;
            Ok(transfer
                .map(|transfer| (transfer, engine.adopt(transfer, std::mem::take(&mut message)))))
        })?;
        Ok(Sending { peer: self.clone(), large })
    }

    /// Waits until the peer has every small message sent so far.
    pub fn flush(&self) -> Result<(), Error> {
        let ticket = self.wait(None, |engine| engine.last_ticket(self.id));
        let outcome = ticket.and_then(|it| {
            it.map_or(Ok(()), |it| self.wait(None, |engine| engine.core.poll_ticket(it)))
        });
        self.conclude_flush(outcome)
    }

    pub(crate) fn conclude_flush(&self, outcome: Result<(), Error>) -> Result<(), Error> {
        match (outcome, self.end.get()) {
            (Err(_), Some((_, 0))) => Ok(()),
            (Err(_), Some(&(cause, messages))) => Err(Error::DeliveryUnknown { messages, cause }),
            (outcome, _) => outcome,
        }
    }

    /// Receives this peer's next message with `tag`, or with any tag for `None`. Those that it sent
    /// before it went can still be received.
    #[inline]
    pub fn recv(&self, tag: impl Into<Option<u64>>, buffer: &mut [u8]) -> Result<Message, Error> {
        let filter = Filter::new(Some(self.id), tag.into());
        self.endpoint.receive(filter, buffer, || Ok(())).map_err(|error| self.explain(error))
    }

    /// The time of one round trip. A ping that is lost is repeated.
    pub fn ping(&self) -> Result<Duration, Error> {
        self.wait(None, |engine| engine.start_ping(self.id))?;
        self.wait(None, |engine| engine.poll_pong(self.id))
    }

    /// Its address.
    pub fn addr(&self) -> Result<Address, Error> {
        Ok(self.info()?.address)
    }

    /// Its alias, datagram size, round-trip time and window.
    pub fn info(&self) -> Result<PeerInfo, Error> {
        let known = self.wait(None, |engine| engine.core.peer_info(self.id))?;
        Ok(PeerInfo {
            address: self.endpoint.describe(&known.address),
            alias: known.alias,
            is_self: known.is_self,
            mtu: known.mtu,
            path_mtu: known.path_mtu,
            round_trip: known.round_trip.into(),
            window: known.window,
        })
    }

    /// What has been sent to it, received from it and dropped.
    pub fn counters(&self) -> Result<Counters, Error> {
        self.wait(None, |engine| engine.core.peer_counters(self.id).copied())
    }

    /// Why it has gone, if it has. [`Departure::is_orderly`] tells an end from a loss.
    pub fn departure(&self) -> Option<Departure> {
        self.end.get().map(|&(cause, _)| cause)
    }

    /// Parts with it in order, without waiting. Small messages already sent still go; streams with
    /// it break. Merely dropping a `Peer` does nothing.
    pub fn release(&self) {
        self.endpoint.driver().with(|engine| engine.core.release(self.id));
    }

    #[inline]
    pub(super) fn wait<T>(
        &self,
        timeout: Option<Duration>,
        call: impl FnMut(&mut Engine) -> CoreResult<T>,
    ) -> Result<T, Error> {
        self.endpoint
            .driver()
            .wait(Topic::Peer(self.id.index()), timeout, call)
            .map_err(|error| self.explain(error))
    }

    /// The core forgets a peer once its departure is known here.
    pub(crate) fn explain(&self, error: Error) -> Error {
        match (error, self.departure()) {
            (Error::Core(CoreError::StaleHandle), Some(cause)) => Error::Peer(cause),
            (error, _) => error,
        }
    }
}

impl PartialEq for Peer {
    fn eq(&self, other: &Self) -> bool {
        std::sync::Arc::ptr_eq(&self.end, &other.end)
    }
}

impl Eq for Peer {}

impl Sending {
    /// Waits until the peer has the message.
    pub fn wait(self) -> Result<(), Error> {
        let Some((transfer, outcome)) = self.large else { return self.peer.flush() };
        let poll = |_: &mut Engine| outcome.get().copied().unwrap_or(Err(CoreError::WouldBlock));
        self.peer
            .endpoint
            .driver()
            .wait(Topic::Connection(transfer.index()), None, poll)
            .map_err(unknown)
    }
}

/// A peer that goes during a large message may or may not have all of it.
pub(crate) fn unknown(error: Error) -> Error {
    if let Error::Peer(cause) = error {
        Error::DeliveryUnknown { messages: 1, cause }
    } else {
        error
    }
}

#[inline]
pub(crate) fn topic_of(filter: Filter) -> Topic {
    filter.peer.map_or(Topic::AnyPeer, |peer| Topic::Peer(peer.index()))
}

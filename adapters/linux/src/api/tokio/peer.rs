//! Peers, and the tagged messages between them.

use std::time::Duration;

use sheetbend_core::{Filter, TransferId};

use super::{Endpoint, if_indirect};
use crate::api::dial::Dial;
use crate::api::peer::{topic_of, unknown};
use crate::base::error::CoreResult;
use crate::engine::{Arrival, Engine, Topic};
use crate::wait::Driver;
use crate::{Error, ToAddress};

/// See [`crate::Peer`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer(crate::Peer);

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

impl Endpoint {
    /// See [`crate::Endpoint::peer`].
    pub async fn peer(&self, address: impl ToAddress) -> Result<Peer, Error> {
        let (address, endpoint) = (address.to_address()?, self.0.clone());
        if let Some(outcome) = if_indirect(&address, move |it| endpoint.peer(it)).await {
            return outcome.map(Peer);
        }
        let address = self.0.find(&address, |address, _| Ok(address))?;
        let start = |engine: &mut Engine| Dial::start(&self.0, engine, address);
        let dial = self.0.driver().until(Topic::AnyPeer, start).await?;
        // The handshake goes on if this future is dropped, so that another call can finish it.
        let peer = Peer(dial.keep());
        let (id, driver) = (peer.0.id, self.0.driver());
        let joined =
            driver.until_timeout(Topic::Peer(id.index()), |engine| engine.core.poll_joined(id));
        joined.await.map_err(|error| peer.0.explain_silence(error))?;
        Ok(peer)
    }

    /// See [`crate::Endpoint::recv`]. If it is cancelled partway through a large message, the next
    /// receive that matches gets all of that message.
    pub async fn recv(
        &self,
        tag: impl Into<Option<u64>>,
        buffer: &mut [u8],
    ) -> Result<Message, Error> {
        receive(&self.0, Filter::new(None, tag.into()), buffer).await
    }
}

impl Peer {
    /// See [`crate::Peer::send`]. If it is cancelled once a large message has been announced, a copy
    /// of that message goes on being sent.
    pub async fn send(&self, tag: u64, message: &[u8]) -> Result<(), Error> {
        let Some(transfer) = self.until(|engine| self.0.offer(engine, tag, message)).await? else {
            return Ok(());
        };
        let driver = self.0.endpoint.driver();
        let mut push = Push { driver, transfer: Some(transfer), message };
        let outcome =
            await_transfer(driver, transfer, |engine| engine.core.push(transfer, message)).await;
        push.transfer = None;
        outcome.map_err(unknown)
    }

    /// See [`crate::Peer::flush`].
    pub async fn flush(&self) -> Result<(), Error> {
        self.0.conclude_flush(match self.until(|engine| engine.last_ticket(self.0.id)).await {
            Ok(Some(ticket)) => self.until(|engine| engine.core.poll_ticket(ticket)).await,
            outcome => outcome.map(drop),
        })
    }

    /// See [`crate::Peer::recv`] and [`Endpoint::recv`].
    pub async fn recv(
        &self,
        tag: impl Into<Option<u64>>,
        buffer: &mut [u8],
    ) -> Result<Message, Error> {
        let filter = Filter::new(Some(self.0.id), tag.into());
        receive(&self.0.endpoint, filter, buffer).await.map_err(|error| self.0.explain(error))
    }

    /// See [`crate::Peer::ping`].
    pub async fn ping(&self) -> Result<Duration, Error> {
        self.until(|engine| engine.start_ping(self.0.id)).await?;
        self.until(|engine| engine.poll_pong(self.0.id)).await
    }

    /// The blocking peer.
    pub fn get_ref(&self) -> &crate::Peer {
        &self.0
    }

    async fn until<T>(&self, call: impl FnMut(&mut Engine) -> CoreResult<T>) -> Result<T, Error> {
        let outcome = self.0.endpoint.driver().until(Topic::Peer(self.0.id.index()), call).await;
        outcome.map_err(|error| self.0.explain(error))
    }
}

impl From<crate::Peer> for Peer {
    fn from(peer: crate::Peer) -> Self {
        peer.endpoint.driver().mark_async();
        Self(peer)
    }
}

async fn receive(
    endpoint: &crate::Endpoint,
    filter: Filter,
    buffer: &mut [u8],
) -> Result<Message, Error> {
    let driver = endpoint.driver();
    let mut arrival =
        driver.until(topic_of(filter), |engine| engine.start_receive(filter, buffer)).await??;
    if let Some(transfer) = arrival.transfer {
        let mut pull = Pull { driver, arrival: Some(arrival), buffer };
        let outcome =
            await_transfer(driver, transfer, |engine| engine.core.pull(transfer, pull.buffer))
                .await;
        arrival = pull.arrival.take().expect("only a drop takes it otherwise");
        outcome?;
    }
    let crate::Message { peer, tag, len } = endpoint.message(arrival);
    Ok(Message { peer: Peer(peer), tag, len })
}

async fn await_transfer(
    driver: &Driver,
    transfer: TransferId,
    step: impl FnMut(&mut Engine) -> CoreResult<()>,
) -> Result<(), Error> {
    let outcome = driver.until(Topic::Connection(transfer.index()), step).await;
    outcome.inspect_err(|_| driver.with(|engine| engine.core.cancel(transfer)))
}

/// Hands a large message over to the engine if its sender is cancelled.
struct Push<'a> {
    driver: &'a Driver,
    transfer: Option<TransferId>,
    message: &'a [u8],
}

impl Drop for Push<'_> {
    fn drop(&mut self) {
        if let Some(transfer) = self.transfer {
            let copy = self.message.to_vec();
            self.driver.with(|engine| engine.adopt(transfer, copy));
        }
    }
}

/// Sets a large message aside if its receiver is cancelled.
struct Pull<'a> {
    driver: &'a Driver,
    arrival: Option<Arrival>,
    buffer: &'a mut [u8],
}

impl Drop for Pull<'_> {
    fn drop(&mut self) {
        if let Some(arrival) = self.arrival.take() {
            let copy = self.buffer[..arrival.envelope.len as usize].to_vec();
            self.driver.with(|engine| engine.set_aside(arrival, copy));
        }
    }
}

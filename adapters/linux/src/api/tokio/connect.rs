//! Making and accepting connections.

use super::{Endpoint, Stream, if_indirect};
use crate::api::connect::Connection;
use crate::engine::Topic;
use crate::os::clock;
use crate::{Address, Error, Options, ToAddress};

/// See [`crate::Listener`].
#[derive(Debug)]
pub struct Listener(crate::Listener);

impl Listener {
    /// A listener with the default options. A host name is resolved on this thread.
    pub fn bind(address: impl ToAddress) -> Result<Self, Error> {
        crate::Listener::bind(address).map(Self::from)
    }

    /// What clients connect to, with the real port.
    pub fn local_addr(&self) -> Address {
        self.0.local_addr()
    }

    /// The next stream, and where it is from.
    pub async fn accept(&self) -> Result<(Stream, Address), Error> {
        let (endpoint, listener) = (self.0.endpoint(), self.0.id);
        let topic = Topic::Listener(listener.index());
        let id = endpoint.driver().until(topic, |engine| engine.core.claim(listener)).await?;
        let stream = crate::Stream::new(Connection::new(endpoint, id))?;
        let address = stream.peer_addr();
        Ok((stream.into(), address))
    }

    /// The blocking listener.
    pub fn get_ref(&self) -> &crate::Listener {
        &self.0
    }
}

impl From<crate::Listener> for Listener {
    fn from(listener: crate::Listener) -> Self {
        listener.endpoint().driver().mark_async();
        Self(listener)
    }
}

impl Endpoint {
    /// See [`crate::Endpoint::listen`].
    pub fn listen(&self, name: impl AsRef<[u8]>) -> Result<Listener, Error> {
        self.0.listen(name).map(Listener)
    }

    /// A stream to the listener at `address`.
    pub async fn connect(&self, address: impl ToAddress) -> Result<Stream, Error> {
        let (address, endpoint) = (address.to_address()?, self.0.clone());
        match if_indirect(&address, move |it| endpoint.connect(it).map(Unclaimed::new)).await {
            Some(outcome) => outcome.map(Unclaimed::claim),
            None => self.connect_directly(&address).await,
        }
    }

    async fn connect_directly(&self, address: &Address) -> Result<Stream, Error> {
        let deadline = clock::after(Some(self.0.0.options.timeout));
        let connection =
            self.0.search(address, deadline, |it| self.0.start(&it, &address.name, None))?;
        connection.until(|engine, id| engine.core.poll_connected(id)).await?;
        crate::Stream::new(connection).map(Stream::from)
    }
}

impl Stream {
    /// A stream with the default options, on an endpoint of its own.
    pub async fn connect(address: impl ToAddress) -> Result<Self, Error> {
        Self::connect_with(&Options::new(), address).await
    }

    /// A stream with `options`, on an endpoint of its own.
    pub async fn connect_with(options: &Options, address: impl ToAddress) -> Result<Self, Error> {
        let (address, copy) = (address.to_address()?, options.clone());
        if let Some(outcome) =
            if_indirect(&address, move |it| copy.connect(it).map(Unclaimed::new)).await
        {
            return outcome.map(Unclaimed::claim);
        }
        Endpoint::from(options.for_one_stream().bind_towards(&address)?)
            .connect_directly(&address)
            .await
    }
}

/// A stream whose caller may have been cancelled. Merely dropped, it would look complete and empty.
struct Unclaimed(Option<Stream>);

impl Unclaimed {
    fn new(stream: crate::Stream) -> Self {
        Self(Some(stream.into()))
    }

    fn claim(mut self) -> Stream {
        self.0.take().expect("it is claimed once")
    }
}

impl Drop for Unclaimed {
    fn drop(&mut self) {
        self.0.iter().for_each(|stream| stream.get_ref().abort());
    }
}

//! The rendezvous server: one thread, and no call that blocks on a single connection.

use std::collections::{BTreeMap, VecDeque};
use std::net::{SocketAddr, TcpStream};
use std::{io, mem};

use sheetbend_core::Instant;
use sheetbend_core::impi::{self as protocol, Handshake};

use super::listener::Stranger;
use super::socket::{configure, receive, send};
use super::{Admission, Error, Listener, MAX_CLIENTS, Refusal, ServerConfig, ServerError};
use crate::os::clock;
use crate::os::poll::PollSet;

const BUFFER_LEN: usize = 64 * 1024;

/// Something that a server's operator may want to see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ServerEvent {
    /// The connection from this address became a client.
    Joined(SocketAddr, Admission),
    /// The connection from this address was turned away.
    Refused(SocketAddr, Refusal),
    /// The connection from this address was the oldest of too many without a rank, and was closed.
    Evicted(SocketAddr),
    /// Every client has sent DONE.
    Started,
}

/// The server of one job, listening but not yet serving.
#[derive(Debug)]
pub struct Server {
    listener: Listener,
    config: ServerConfig,
}

impl Server {
    /// Listens on `address`. Port 0 picks a free port.
    ///
    /// # Errors
    /// If the number of clients is out of range, or the address cannot be used.
    pub fn bind(address: SocketAddr, config: ServerConfig) -> Result<Self, Error> {
        if !(1..=MAX_CLIENTS).contains(&config.clients) {
            return Err(ServerError::ClientCount(config.clients).into());
        }
        Ok(Self { listener: Listener::bind(address)?, config })
    }

    /// Where it listens, with the real port.
    pub fn local_addr(&self) -> SocketAddr {
        self.listener.local_addr()
    }

    /// Serves the job until every client has sent FINI.
    ///
    /// # Errors
    /// As soon as a client is lost, late or malformed. The others then see their connections close.
    pub fn run(self, observe: impl FnMut(ServerEvent)) -> Result<(), Error> {
        let mut storage = super::job_storage();
        let mut serving = Serving {
            core: protocol::Server::new(self.config, &mut storage, clock::now())?,
            config: self.config,
            listener: Some(self.listener),
            strangers: VecDeque::new(),
            clients: BTreeMap::new(),
            buffer: vec![0; BUFFER_LEN],
            observe,
        };
        loop {
            serving.wait()?;
            serving.turn(clock::now())?;
            if let Some(outcome) = serving.core.poll_outcome() {
                return Ok(outcome?);
            }
        }
    }
}

struct Serving<'a, O> {
    core: protocol::Server<'a>,
    config: ServerConfig,
    listener: Option<Listener>,
    strangers: VecDeque<Stranger<Handshake>>,
    clients: BTreeMap<u32, TcpStream>,
    buffer: Vec<u8>,
    observe: O,
}

impl<O: FnMut(ServerEvent)> Serving<'_, O> {
    fn wait(&self) -> io::Result<()> {
        let mut set = PollSet::default();
        if let Some(listener) = &self.listener {
            listener.watch(&mut set);
        }
        for stranger in &self.strangers {
            set.add_with_output(&stranger.stream, stranger.state.poll_output(&mut [0]) != 0);
        }
        for (rank, stream) in &self.clients {
            set.add_with_output(stream, self.core.poll_output(*rank, &mut [0]) != 0);
        }
        let oldest = self.strangers.front().map(|stranger| stranger.state.next_deadline());
        set.wait(
            self.core.next_deadline().into_iter().chain(oldest).min().unwrap_or(Instant::NEVER),
        )
        .map(drop)
    }

    /// Gives each connection one read and one write, so that none can starve the others.
    fn turn(&mut self, now: Instant) -> io::Result<()> {
        if let Some(listener) = &self.listener {
            for address in listener.accept(&mut self.strangers, || self.core.handle_accept(now))? {
                (self.observe)(ServerEvent::Evicted(address));
            }
        }
        let was_started = self.core.is_started();
        for stranger in mem::take(&mut self.strangers) {
            self.serve_stranger(stranger, now)?;
        }
        if !self.core.is_accepting() {
            self.listener = None;
        }
        self.serve_clients(now);
        if self.core.is_started() && !was_started {
            (self.observe)(ServerEvent::Started);
        }
        self.core.handle_timeout(now);
        Ok(())
    }

    fn serve_stranger(
        &mut self,
        mut stranger: Stranger<Handshake>,
        now: Instant,
    ) -> io::Result<()> {
        match self.shake_hands(&mut stranger, now) {
            Ok(None) => self.strangers.push_back(stranger),
            Ok(Some(admission)) => {
                configure(&stranger.stream, self.config.timeouts.step)?;
                self.clients.insert(admission.rank, stranger.stream);
                (self.observe)(ServerEvent::Joined(stranger.address, admission));
            }
            Err(refusal) => (self.observe)(ServerEvent::Refused(stranger.address, refusal)),
        }
        Ok(())
    }

    fn shake_hands(
        &mut self,
        Stranger { stream, state: handshake, .. }: &mut Stranger<Handshake>,
        now: Instant,
    ) -> Result<Option<Admission>, Refusal> {
        let input = receive(stream, &mut self.buffer).ok_or(Refusal::Closed)?;
        if let Some(admission) = self.core.handle_handshake(handshake, input, now)? {
            return Ok(Some(admission));
        }
        let len = handshake.poll_output(&mut self.buffer);
        handshake.handle_written(send(stream, &self.buffer[..len]).ok_or(Refusal::Closed)?);
        handshake.handle_timeout(now).map(|()| None)
    }

    /// Writes come last, so that a reply released in a failing turn still reaches everyone.
    fn serve_clients(&mut self, now: Instant) {
        let Self { core, clients, buffer, .. } = self;
        clients.retain(|&rank, stream| {
            let input = receive(stream, buffer);
            match input {
                Some(bytes) => core.handle_input(rank, bytes, now),
                None => core.handle_close(rank),
            }
            input.is_some()
        });
        clients.retain(|&rank, stream| {
            let len = core.poll_output(rank, buffer);
            let sent = send(stream, &buffer[..len]);
            match sent {
                Some(len) => core.handle_written(rank, len),
                None => core.handle_close(rank),
            }
            sent.is_some()
        });
    }
}

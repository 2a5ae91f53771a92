//! The layers joined: datagrams and time in, datagrams and events out.

use core::hash::{Hash, Hasher};

use crate::connection::Connections;
use crate::message::Mailboxes;
use crate::peer::{Arrival, Inbound, Notice, Peers, Phase};
use crate::roster::Roster;
use crate::storage::pool::Body;
use crate::storage::{Carver, Memory, NONE};
use crate::wire::{Header, Kind, Packet};
use crate::{
    Address, Config, ConfigError, ConnectionId, Counters, Departure, Discard, Duration, Instant,
    ListenerId, PeerId, Storage, TransferId, Transmit, locate,
};

/// The most timers that one call serves.
const TIMER_BATCH: usize = 64;

/// Something that the application should look at. Events of the same kind for the same handle
/// merge, so after one, repeat the call that would block until it would block again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Event {
    /// A client asks for a connection. The application now holds its handle.
    Offer {
        /// What it asked for.
        listener: ListenerId,
        /// To be accepted or rejected. It may have been withdrawn already.
        connection: ConnectionId,
    },
    /// A connection's status may have changed, or its stream may be ready.
    Connection(ConnectionId),
    /// A large message may be able to move.
    Transfer(TransferId),
    /// A peer's handshake is over.
    Joined(PeerId),
    /// A peer's messages, message credit or acknowledgements have arrived, or a large message
    /// that found no slot may now have one.
    Mail(PeerId),
    /// A peer has answered a ping.
    Pong {
        /// Which.
        peer: PeerId,
        /// How long the ping that it answered took.
        round_trip: Duration,
    },
    /// A peer is gone. This is said once, and is the last event for its handle.
    Departed {
        /// Which.
        peer: PeerId,
        /// Why.
        cause: Departure,
        /// How many of the last small messages to it may or may not have arrived.
        undelivered: u32,
    },
}

/// How much of an endpoint's storage is in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Usage {
    /// Live peers.
    pub peers: usize,
    /// Connections and large messages, those that are still closing included.
    pub connections: usize,
    /// Frames held or unacknowledged.
    pub frames: usize,
}

/// One address on a datagram carrier, with its peers, connections and messages.
///
/// It does no I/O and reads no clock. Its owner loops:
///
/// 1. give each datagram to [`handle_datagram`](Self::handle_datagram), and send its reply;
/// 2. call [`handle_timeout`](Self::handle_timeout) once [`next_deadline`](Self::next_deadline)
///    has come;
/// 3. act on every [`poll_event`](Self::poll_event);
/// 4. send every [`poll_transmit`](Self::poll_transmit).
///
/// Any other order is safe too.
pub struct Endpoint<'a, M = &'a mut [u8]> {
    pub(crate) peers: Peers<'a, M>,
    pub(crate) connections: Connections<'a>,
    pub(crate) mailboxes: Mailboxes<'a>,
    pub(crate) roster: Roster<'a>,
}

/// Driving the endpoint.
impl<'a, M: Memory> Endpoint<'a, M> {
    /// An endpoint in lent storage.
    ///
    /// The `seed` must be secret, and different each time the endpoint starts. Peers tell a
    /// restart by it, and cookies and tokens are made from it.
    pub fn new(
        config: &Config,
        seed: [u8; 16],
        storage: Storage<'a, M>,
    ) -> Result<Self, ConfigError> {
        config.validate()?;
        if storage.buffers.size() < config.buffer_bytes() {
            return Err(ConfigError::Storage);
        }
        let carver = &mut Carver::new(storage.tables);
        let build = || {
            Some(Self {
                peers: Peers::new(config, &seed, (storage.peers, storage.buffers), carver)?,
                connections: Connections::new(config, storage.connections, carver)?,
                mailboxes: Mailboxes::new(carver, config.peers)?,
                roster: Roster::new(carver, config.names)?,
            })
        };
        build().ok_or(ConfigError::Storage)
    }

    /// Takes any datagram. What it returns is to be sent back to `from`, or dropped; it is never
    /// longer than the datagram.
    #[inline]
    pub fn handle_datagram(
        &mut self,
        now: Instant,
        from: &Address,
        datagram: &[u8],
    ) -> Option<&[u8]> {
        self.peers.advance(now);
        self.peers.counters.total.receive(datagram.len());
        let reason = match Packet::parse(datagram) {
            Ok(Packet::Routed(header, body)) => {
                let reply = match self.peers.sender_of(from, header) {
                    Some(peer) => self.handle_routed(peer, header, body),
                    None => self.peers.handle_stray(from, header),
                };
                self.settle();
                return Some(self.peers.stage(&reply?));
            }
            Ok(Packet::Handshake(packet)) => {
                let outcome = self.peers.handle_handshake(from, packet);
                self.settle();
                match outcome {
                    Ok(reply) => return Some(self.peers.stage(&reply?)),
                    Err(reason) => reason,
                }
            }
            Ok(Packet::Location(question)) if question.preamble.kind == Kind::LOCATE => {
                return Some(self.peers.stage(&locate::location(question, None)));
            }
            Ok(_) => Discard::UnknownKind,
            Err(reason) => reason,
        };
        self.peers.counters.total.discard(reason);
        None
    }

    /// Takes the news, such as ICMP's "port unreachable", that nothing is at `to`. It is believed
    /// only if `datagram` is the start of one that this endpoint sent there.
    ///
    /// Hand over the datagrams that have arrived first: the peer may have ended in order.
    pub fn handle_unreachable(&mut self, to: &Address, datagram: &[u8]) {
        self.peers.handle_unreachable(to, datagram);
        self.settle();
    }

    /// Serves timers that are due. If many are, the next deadline is still in the past.
    pub fn handle_timeout(&mut self, now: Instant) {
        self.peers.advance(now);
        for _ in 0..TIMER_BATCH {
            if !self.peers.handle_timer() && !self.handle_connection_timer() {
                break;
            }
            self.settle();
        }
    }

    /// When to call [`Self::handle_timeout`]. Any other call may bring it forward.
    #[inline]
    pub fn next_deadline(&self) -> Instant {
        self.peers.next_deadline().min(self.connections.next_deadline())
    }

    /// The next datagrams to send: at least one, and at most `max_datagrams`.
    #[inline]
    pub fn poll_transmit(&mut self, now: Instant, max_datagrams: usize) -> Option<Transmit<'_, M>> {
        self.peers.advance(now);
        self.peers.poll_transmit(u32::try_from(max_datagrams).unwrap_or(u32::MAX))
    }

    /// Whether [`Self::poll_transmit`] may have something, for callers whose clock is costly.
    #[inline]
    pub fn wants_to_transmit(&self) -> bool {
        self.peers.wants_to_transmit()
    }

    /// The next event. A departed peer keeps its slot until its event has been polled.
    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        if let Some(event) = self.poll_connection_event() {
            return Some(event);
        }
        let (index, notice) = self.peers.poll_notice()?;
        let peer = self.peers.id(index)?;
        Some(match (notice, self.peers.slot(index)?.phase) {
            (Notice::Joined, _) => Event::Joined(peer),
            (Notice::Pong, _) => Event::Pong { peer, round_trip: self.last_pong(index) },
            (Notice::Departed, Phase::Gone(cause)) => {
                let undelivered = self.mailboxes.undelivered(index);
                self.forget_if_done(index);
                Event::Departed { peer, cause, undelivered }
            }
            _ => Event::Mail(peer),
        })
    }

    /// The configuration that it was made with.
    pub fn config(&self) -> &Config {
        &self.peers.config
    }

    /// What a directory lists for this start of the endpoint. It is never zero.
    pub fn magic(&self) -> u32 {
        self.peers.magic
    }

    /// Its totals.
    pub fn counters(&self) -> &Counters {
        &self.peers.counters.total
    }

    /// How much of its storage is in use. This reads a bit for every buffer.
    pub fn usage(&self) -> Usage {
        let frames = self.peers.pool.in_use() as usize;
        Usage { peers: self.peer_count(), connections: self.connections.count(), frames }
    }

    #[inline]
    fn handle_routed(&mut self, peer: u32, header: &Header, body: &[u8]) -> Option<Header> {
        let arrival = self.peers.handle_routed(peer, header, body);
        let Arrival { completed, deliver } =
            arrival.inspect_err(|&reason| self.peers.counters.discard_from(peer, reason)).ok()?;
        let mut id = completed.first;
        let mut has_ended = false;
        for _ in 0..completed.count {
            id = self.complete(peer, id, &mut has_ended)?;
        }
        if has_ended {
            // Only now, and with nothing delivered: a peer that is gone must not be sent frames.
            self.peers.depart(peer, Departure::Released);
            return None;
        }
        let (target, word) = (header.target.get(), header.word.get());
        let mut next =
            deliver.then_some(Inbound { kind: header.kind, target, word, body: Body::Lent(body) });
        while let Some(mut frame) = next {
            if let Err(reason) = self.deliver(peer, &mut frame) {
                self.peers.counters.discard_from(peer, reason);
            }
            if let Body::Held(id) = frame.body {
                self.peers.pool.release(id);
            }
            next = self.peers.poll_early(peer);
        }
        self.peers.reply_to(peer, header)
    }

    /// Hands an acknowledged frame back to whoever sent it, and returns the one behind it.
    #[inline]
    fn complete(&mut self, peer: u32, id: u32, has_ended: &mut bool) -> Option<u32> {
        let frame = self.peers.pool.frame(id)?;
        let (kind, owner, has_body, next) = (frame.kind, frame.owner, frame.length > 0, frame.next);
        self.peers.pool.release(id);
        match kind {
            Kind::MESSAGES => self.handle_messages_sent(peer, owner, has_body),
            Kind::END => {
                *has_ended = true;
                None
            }
            _ if owner == NONE => self.peers.handle_reply_completed(peer),
            _ => self.handle_connection_sent(owner, kind, has_body),
        };
        Some(next)
    }

    #[inline]
    fn deliver(&mut self, peer: u32, frame: &mut Inbound<'_>) -> Result<(), Discard> {
        match frame.kind {
            Kind::STREAM => self.handle_stream_frame(peer, frame),
            Kind::MESSAGES => self.handle_messages(peer, frame),
            Kind::END => self.peers.handle_end(peer).ok_or(Discard::Stranger),
            _ => self.handle_connection_frame(peer, frame),
        }
    }

    /// Tells the upper layers if the peer layer has lost a peer.
    #[inline]
    pub(crate) fn settle(&mut self) {
        if let Some((peer, cause)) = self.peers.take_fallen() {
            self.orphan_connections(peer, cause);
            self.orphan_mailbox(peer);
        }
    }

    #[inline]
    pub(crate) fn forget_if_done(&mut self, peer: u32) {
        if !self.mailboxes.holds_any(peer) && self.peers.forget(peer) {
            self.mailboxes.reset(peer);
        }
    }
}

/// Hashes all that decides what the endpoint does next, apart from its configuration, so that a
/// model checker can tell when two histories have met. It reads all the storage.
impl<M: Memory> Hash for Endpoint<'_, M> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { peers, connections, mailboxes, roster } = self;
        (peers, connections, mailboxes, roster).hash(state);
    }
}

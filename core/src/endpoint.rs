//! The layers joined: datagrams and time in, datagrams and events out.

use core::hash::{Hash, Hasher};

use crate::connection::Connections;
use crate::message::Mailboxes;
use crate::peer::{Completed, Inbound, Notice, Peers, Phase};
use crate::roster::Roster;
use crate::storage::pool::{Body, Frame};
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
/// Any other order is safe too. The [crate's page](crate) has this loop in full.
// The fields in use most come first, where Thumb code reaches them with short instructions.
#[repr(C)]
pub struct Endpoint<'a, M = &'a mut [u8]> {
    pub(crate) connections: Connections<'a>,
    pub(crate) peers: Peers<'a, M>,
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
        let (Some(peers), Some(connections), true) = (
            storage.peers.get_mut(..config.peers as usize),
            storage.connections.get_mut(..config.connection_slots()),
            storage.tables.len() >= config.table_bytes()
                && storage.buffers.size() >= config.buffer_bytes(),
        ) else {
            return Err(ConfigError::Storage);
        };
        let carver = &mut Carver::new(storage.tables);
        Ok(Self {
            peers: Peers::new(config, &seed, (peers, storage.buffers), carver),
            connections: Connections::new(config, connections, carver),
            mailboxes: Mailboxes::new(carver, config.peers),
            roster: Roster::new(carver, config.aliases),
        })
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
        express!(self, () = self.handle_expected(from, datagram) => None);
        self.handle_any(from, datagram)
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
        if !self.peers.wants_to_transmit() {
            return None;
        }
        express!(self, sent = self.peers.transmit_lone() => self.peers.lone_transmit(sent));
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
        match self.poll_connection_event() {
            None if self.peers.has_notices() => self.poll_peer_event(),
            event => event,
        }
    }

    fn poll_peer_event(&mut self) -> Option<Event> {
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

    #[inline(never)]
    fn handle_any(&mut self, from: &Address, datagram: &[u8]) -> Option<&[u8]> {
        let routed = self.peers.sender_of(from, datagram);
        let peer = routed.map_or(NONE, |(peer, ..)| peer);
        self.peers.counters.count(peer, |counters| counters.receive(datagram.len()));
        let outcome = match routed {
            Some((_, header, body)) => self.handle_routed(peer, header, body),
            None => self.handle_stranger(from, datagram),
        };
        self.settle();
        let length = outcome.inspect_err(|&reason| self.peers.counters.discard_from(peer, reason));
        self.peers.staged(length.ok()??)
    }

    /// Gives the length of the reply that it has staged, if any.
    #[cold]
    fn handle_stranger(
        &mut self,
        from: &Address,
        datagram: &[u8],
    ) -> Result<Option<usize>, Discard> {
        match Packet::parse(datagram)? {
            Packet::Routed(header, _) => Ok(self.peers.handle_stray(from, header)),
            Packet::Handshake(packet) => self.peers.handle_handshake(from, packet),
            Packet::Location(question) if question.preamble.kind == Kind::LOCATE => {
                Ok(Some(self.peers.stage(&locate::location(question, None))))
            }
            _ => Err(Discard::UnknownKind),
        }
    }

    /// Likewise.
    fn handle_routed(
        &mut self,
        peer: u32,
        header: &Header,
        body: &[u8],
    ) -> Result<Option<usize>, Discard> {
        let ranges = self.peers.admit(peer, header, body)?;
        let completed = self.peers.handle_acknowledgement(peer, (header, ranges))?;
        if self.complete(peer, completed) == Some(true) {
            // Only now, and with nothing delivered: a peer that is gone must not be sent frames.
            self.peers.depart(peer, Departure::Released);
            return Ok(None);
        }
        let mut next = self.peers.take(peer, header, body)?.then(|| Inbound::new(header, body));
        while let Some(mut frame) = next {
            if let Err(reason) = self.deliver(peer, &mut frame) {
                self.peers.counters.discard_from(peer, reason);
            }
            if let Body::Held(id) = frame.body {
                self.peers.pool.release(id);
            }
            next = self.peers.poll_early(peer);
        }
        Ok(self.peers.reply_to(peer, header))
    }

    /// Hands acknowledged frames back to whoever sent them, and says whether END was among them.
    #[inline]
    fn complete(
        &mut self,
        peer: u32,
        Completed { mut first, mut count }: Completed,
    ) -> Option<bool> {
        let mut has_ended = false;
        while count > 0 {
            let Frame { kind, owner, length, .. } = *self.peers.pool.frame(first)?;
            let is_data =
                |it: &Frame| it.kind == Kind::STREAM && it.length > 0 && it.owner == owner;
            let mut run = 0;
            while let Some(frame) =
                self.peers.pool.frame(first).filter(|it| run < count && is_data(it))
            {
                let id = core::mem::replace(&mut first, frame.next);
                self.peers.pool.release(id);
                run += 1;
            }
            if run > 0 {
                self.handle_data_sent(owner, run as u16);
            } else {
                has_ended |= kind == Kind::END;
                first = self.complete_other(peer, first, (kind, owner, length > 0))?;
            }
            count -= run.max(1);
        }
        Some(has_ended)
    }

    /// Returns the frame behind it.
    #[inline(never)]
    fn complete_other(
        &mut self,
        peer: u32,
        id: u32,
        (kind, owner, has_body): (Kind, u32, bool),
    ) -> Option<u32> {
        let next = self.peers.pool.frame(id)?.next;
        self.peers.pool.release(id);
        match kind {
            Kind::MESSAGES => self.handle_messages_sent(peer, owner, has_body),
            Kind::END => None,
            _ if owner == NONE => self.peers.handle_reply_completed(peer),
            _ => self.handle_connection_sent(owner, kind),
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

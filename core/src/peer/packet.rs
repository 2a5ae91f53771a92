//! Builds and opens every packet between established peers.
//!
//! No other module reads or writes a field of a [`Header`]. The pool only keeps room for one in
//! each buffer. So whatever is to be added to each packet, such as a counter and a tag, goes here.

use core::num::NonZeroUsize;

use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::ack::Receiver;
use super::slot::PeerSlot;
use crate::base::address::Address;
use crate::base::bytes::copy;
use crate::base::counters::Discard;
use crate::base::index::{PeerIndex, TableIndex};
use crate::base::time::{Duration, Instant, Ticks, Timestamp};
use crate::storage::arena::Arena;
use crate::storage::frame::Frame;
use crate::wire::sequence::{PacketNumber, Sequence};
use crate::wire::{HEADER_SIZE, Header, Kind, MAX_RANGES, Range, Route, elements, split};

/// The most bytes in the body of a frame, in datagrams of `mtu` bytes.
#[inline]
pub(crate) const fn max_body(mtu: u16) -> u16 {
    mtu.saturating_sub(HEADER_SIZE as u16)
}

/// The bytes that a frame takes on the wire.
#[inline]
pub(super) fn wire_size(frame: &Frame) -> u32 {
    HEADER_SIZE as u32 + u32::from(frame.length)
}

/// An arriving packet that quotes a route.
#[derive(Clone, Copy)]
pub(crate) struct Routed<'d> {
    header: &'d Header,
    body: &'d [u8],
}

/// The acknowledgement that every routed packet carries.
#[derive(Clone, Copy)]
pub(super) struct Ack<'d> {
    header: &'d Header,
    /// The frames that are held beyond the next expected one.
    pub(super) ranges: &'d [Range],
}

impl Ack<'_> {
    /// Every frame before this one has arrived.
    #[inline]
    pub(super) fn next_expected(&self) -> Sequence {
        Sequence(self.header.acknowledged.get())
    }

    /// Whether a frame that is not listed can be taken to be missing.
    #[inline]
    pub(super) fn lists_every_gap(&self) -> bool {
        self.header.kind == Kind::ACK || self.header.flags & Header::GAPS == 0
    }

    /// The packet that arrived last.
    #[inline]
    pub(super) fn latest_received(&self) -> PacketNumber {
        PacketNumber(self.header.echo.get())
    }

    /// How long ago that packet arrived, unless that was too long to tell.
    #[inline]
    pub(super) fn delay(&self) -> Option<Ticks> {
        let micros = self.header.held.get();
        (micros != u16::MAX).then(|| Ticks::of(Duration::from_micros(micros.into())))
    }
}

impl<'d> Routed<'d> {
    /// Reads a datagram in place, if it is of a routed kind.
    #[inline]
    pub(crate) fn open(datagram: &'d [u8]) -> Option<Self> {
        let (header, body) = split::<Header>(datagram).ok()?;
        header.kind.is_routed().then_some(Self { header, body })
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.header.kind
    }

    /// The slot that it names, which may not exist.
    #[inline]
    pub(super) fn destination(&self) -> PeerIndex {
        PeerIndex::new(self.header.route.slot.get())
    }

    /// Whether it comes from the peer in `slot`. Only that peer knows the token.
    #[inline]
    pub(super) fn is_from(&self, slot: &PeerSlot, from: &Address) -> bool {
        slot.session.route.token == self.header.route.token
            && slot.session.is_known()
            && slot.path.address.matches(from)
    }

    /// Whether it is a packet that was sent to the peer in `slot`, and has come back.
    pub(super) fn was_sent_to(&self, slot: &PeerSlot) -> bool {
        slot.session.route == self.header.route
    }

    /// The acknowledgement in it, if it fits the datagram size that was agreed.
    #[inline]
    pub(super) fn ack(&self, mtu: u16) -> Result<Ack<'d>, Discard> {
        let header = self.header;
        let ranges = if header.kind == Kind::ACK { elements(self.body) } else { &[] };
        if self.size() > mtu.into() || ranges.len() > MAX_RANGES {
            return Err(Discard::Malformed);
        }
        Ok(Ack { header, ranges })
    }

    /// The bytes that it took on the wire.
    #[inline]
    pub(super) fn size(&self) -> usize {
        HEADER_SIZE + self.body.len()
    }

    #[inline]
    pub(super) fn requests_ack(&self) -> bool {
        self.header.flags & Header::ACK_NOW != 0
    }

    #[inline]
    pub(super) fn sequence(&self) -> Sequence {
        Sequence(self.header.sequence.get())
    }

    #[inline]
    pub(super) fn packet_number(&self) -> PacketNumber {
        PacketNumber(self.header.serial.get())
    }

    #[inline]
    pub(super) fn target(&self) -> u32 {
        self.header.target.get()
    }

    #[inline]
    pub(super) fn word(&self) -> u32 {
        self.header.word.get()
    }

    #[inline]
    pub(super) fn body(&self) -> &'d [u8] {
        self.body
    }

    /// In a `PONG`, when its `PING` was sent.
    pub(super) fn ping_time(&self) -> Instant {
        Instant::from_nanos(u64::from(self.target()) << 32 | u64::from(self.word()))
    }
}

/// Makes the headers of the packets that leave for one peer at one instant.
pub(super) struct Builder {
    /// The route and the acknowledgement, which they all share.
    common: Header,
}

impl Builder {
    #[inline]
    pub(super) fn new(route: Route, receiver: &Receiver, now: Instant) -> Self {
        let delay = Timestamp::of(now).since(receiver.latest_received_at).duration();
        let micros = u32::try_from(delay.as_nanos()).unwrap_or(u32::MAX) / 1000;
        let common = Header {
            flags: if receiver.has_gaps() { Header::GAPS } else { 0 },
            held: u16::try_from(micros).unwrap_or(u16::MAX).into(),
            route,
            acknowledged: receiver.next_expected.0.into(),
            echo: receiver.latest_received.0.into(),
            ..Header::new_zeroed()
        };
        Self { common }
    }

    /// The header of a frame that has been numbered.
    #[inline]
    pub(super) fn frame(&self, frame: &Frame, requests_ack: bool) -> Header {
        Header {
            kind: frame.kind,
            flags: self.common.flags | if requests_ack { Header::ACK_NOW } else { 0 },
            sequence: frame.sequence.0.into(),
            serial: frame.packet_number.0.into(),
            target: frame.target.into(),
            word: frame.word.into(),
            ..self.common
        }
    }

    pub(super) fn ack(&self) -> Header {
        Header { kind: Kind::ACK, ..self.common }
    }

    /// A `PING` carries the time, so nothing need be kept until its `PONG` comes.
    pub(super) fn ping(&self, now: Instant) -> Header {
        let (target, word) = ((now.as_nanos() >> 32) as u32, now.as_nanos() as u32);
        Header { kind: Kind::PING, target: target.into(), word: word.into(), ..self.common }
    }

    pub(super) fn pong(&self, ping: &Routed<'_>) -> Header {
        let Header { target, word, .. } = *ping.header;
        Header { kind: Kind::PONG, target, word, ..self.common }
    }

    /// The answer to a packet that leads to no peer.
    pub(super) fn reset(stray: &Routed<'_>) -> Header {
        Header { kind: Kind::RESET, ..*stray.header }
    }
}

/// Holds the last packet that was built outside the pool: one that has no buffer of its own.
pub(super) struct Outbox<'a>(&'a mut [u8]);

/// Stands for the packet in the [`Outbox`], until the next one is put there.
#[derive(Clone, Copy)]
#[must_use]
pub(crate) struct Staged {
    length: NonZeroUsize,
}

impl Staged {
    fn of(length: usize) -> Self {
        Self { length: NonZeroUsize::new(length).unwrap_or(NonZeroUsize::MAX) }
    }
}

impl<'a> Outbox<'a> {
    /// The bytes of tables that it takes: those of the longest `ACK`.
    pub(super) const SIZE: u32 = (HEADER_SIZE + MAX_RANGES * size_of::<Range>()) as u32;

    pub(super) fn new(arena: &mut Arena<'a>) -> Self {
        Self(arena.slice(Self::SIZE))
    }

    pub(super) fn stage(&mut self, packet: &(impl IntoBytes + Immutable)) -> Staged {
        Staged::of(copy(self.0, packet.as_bytes()))
    }

    pub(super) fn stage_ack(&mut self, header: &Header, ranges: &[Range]) -> Staged {
        copy(self.0, header.as_bytes());
        let room = self.0.get_mut(HEADER_SIZE..).unwrap_or_default();
        Staged::of(HEADER_SIZE + copy(room, ranges.as_bytes()))
    }

    #[inline]
    pub(super) fn packet(&self, staged: Staged) -> &[u8] {
        self.0.get(..staged.length.get()).unwrap_or_default()
    }
}

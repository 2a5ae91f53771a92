//! What a packet from an established peer does.

use zerocopy::IntoBytes;
use zerocopy::network_endian::U32;

use super::lifecycle::{Departure, Input, Phase};
use super::receiver::Owed;
use super::sender::Completed;
use super::timing::{coarse, stamp};
use super::{Notice, Peers};
use crate::storage::pool::Body;
use crate::storage::{Memory, copy};
use crate::wire::{HEADER_SIZE, Header, Kind, MAX_RANGES, Packet, Range, elements, split};
use crate::{Address, Discard, Instant};

/// A frame, in order.
pub(crate) struct Inbound<'d> {
    pub(crate) kind: Kind,
    pub(crate) target: u32,
    pub(crate) word: u32,
    pub(crate) body: Body<'d>,
}

impl<'d> Inbound<'d> {
    #[inline]
    pub(crate) fn new(header: &Header, body: &'d [u8]) -> Self {
        let (target, word) = (header.target.get(), header.word.get());
        Self { kind: header.kind, target, word, body: Body::Lent(body) }
    }
}

impl<M: Memory> Peers<'_, M> {
    /// The peer whose route `datagram` quotes, with its header and body.
    #[inline]
    pub(crate) fn sender_of<'d>(
        &self,
        from: &Address,
        datagram: &'d [u8],
    ) -> Option<(u32, &'d Header, &'d [u8])> {
        let (header, body) = split::<Header>(datagram).ok()?;
        let index = header.route.slot.get();
        let slot = self.slot(index)?;
        (slot.route.token == header.route.token
            && slot.phase.is_live()
            && slot.has_route()
            && (header.kind.is_frame() || header.kind.is_routed() && header.kind != Kind::RESET)
            && slot.address.matches(from))
        .then_some((index, header, body))
    }

    /// Checks a packet's size, and gives the ranges in it.
    pub(crate) fn admit<'d>(
        &mut self,
        index: u32,
        header: &Header,
        body: &'d [u8],
    ) -> Result<&'d [Range], Discard> {
        if self.slot(index).is_some_and(|slot| !matches!(slot.phase, Phase::Open)) {
            self.apply(index, Input::Heard);
        }
        let ranges = if header.kind == Kind::ACK { elements(body) } else { &[] };
        let fits = self.slot(index).is_some_and(|it| HEADER_SIZE + body.len() <= it.mtu.into());
        if fits && ranges.len() <= MAX_RANGES { Ok(ranges) } else { Err(Discard::Malformed) }
    }

    #[inline]
    pub(crate) fn handle_acknowledgement(
        &mut self,
        index: u32,
        packet: (&Header, &[Range]),
    ) -> Result<Completed, Discard> {
        let (now, timing) = (self.now, &self.timing);
        let slot = self.slots.get_mut(index as usize).ok_or(Discard::Stranger)?;
        let completed =
            slot.sender.handle_acknowledgement(&mut self.pool, packet, (stamp(now), timing))?;
        if completed.count > 0 {
            if slot.sender.outstanding() == 0 {
                slot.resend_at = Instant::NEVER;
            } else {
                slot.progress_at = coarse(now);
                slot.restart_timer(now, timing);
                self.timers.arm(index, slot.resend_at);
            }
        }
        if slot.sender.allowance() > 0 {
            self.ready.push(index);
        }
        Ok(completed)
    }

    /// Takes any packet, and says whether it is a frame to deliver now.
    pub(crate) fn take(
        &mut self,
        index: u32,
        header: &Header,
        body: &[u8],
    ) -> Result<bool, Discard> {
        let slot = self.slots.get_mut(index as usize).ok_or(Discard::Stranger)?;
        slot.heard_at = self.now;
        // A request is taken only when there is room to refuse it. Until then its sender repeats it.
        let is_put_off =
            header.kind == Kind::REQUEST && slot.receiver.replies >= self.spare.reply_share;
        match header.kind {
            kind if kind.is_frame() && slot.receiver.is_next(header) && !is_put_off => {
                match slot.receiver.take_next(header, stamp(self.now)) {
                    Some(Owed::Now) => self.ready.push(index),
                    Some(_) => self.timers.arm(index, self.now + self.timing.acknowledgement_delay),
                    None => {}
                }
                return Ok(true);
            }
            kind if kind.is_frame() => {
                self.ready.push(index);
                let storage = (&mut self.pool, &mut self.spare);
                slot.receiver.set_aside(storage, (header, body), stamp(self.now))?;
            }
            Kind::PONG if slot.sender.pinging => {
                let sent = u64::from(header.target.get()) << 32 | u64::from(header.word.get());
                let round_trip = self.now - Instant::from_nanos(sent);
                slot.pong = u32::try_from(round_trip.as_nanos()).unwrap_or(u32::MAX);
                slot.sender.pinging = false;
                self.notify(index, Notice::Pong);
            }
            Kind::ACK | Kind::PING | Kind::PONG => {}
            _ => return Err(Discard::UnknownKind),
        }
        Ok(false)
    }

    /// The frame that came early and is now next. The caller must release or keep its body.
    #[inline]
    pub(crate) fn poll_early(&mut self, index: u32) -> Option<Inbound<'static>> {
        let receiver = &mut self.slots.get_mut(index as usize)?.receiver;
        let id = receiver.pop_early(&mut self.pool, &mut self.spare)?;
        let frame = self.pool.frame(id)?;
        let body = Body::Held(id);
        Some(Inbound { kind: frame.kind, target: frame.target, word: frame.word, body })
    }

    pub(crate) fn handle_end(&mut self, index: u32) -> Option<()> {
        self.slots.get_mut(index as usize)?.receiver.has_ended = true;
        self.depart(index, Departure::Ended)
    }

    /// Stages the reply that a packet from a peer calls for at once.
    #[inline]
    pub(crate) fn reply_to(&mut self, index: u32, header: &Header) -> Option<usize> {
        let slot = self.slot(index)?;
        if slot.receiver.has_ended {
            self.stage_header(index, Kind::ACK, [U32::ZERO; 2])
        } else if header.kind == Kind::PING {
            self.stage_header(index, Kind::PONG, [header.target, header.word])
        } else {
            None
        }
    }

    /// Handles a packet that leads to no established peer, and stages the reply.
    pub(crate) fn handle_stray(&mut self, from: &Address, header: &Header) -> Option<usize> {
        if header.kind == Kind::RESET && self.handle_bounce(from, header, Departure::Restarted) {
            return None;
        }
        self.counters.total.discard(Discard::Stranger);
        let index = header.route.slot.get();
        match self.slot(index).filter(|slot| slot.address.matches(from)) {
            _ if header.kind == Kind::RESET => None,
            // It may have overtaken its WELCOME.
            Some(slot) if slot.phase.is_dialing() => None,
            Some(slot) if slot.receiver.has_ended && slot.route.token == header.route.token => {
                self.reply_to(index, header).filter(|_| header.kind.is_frame())
            }
            _ => Some(self.stage(&Header { kind: Kind::RESET, ..*header })),
        }
    }

    /// Handles the news that `datagram` found no port at `to`.
    pub(crate) fn handle_unreachable(&mut self, to: &Address, datagram: &[u8]) -> Option<()> {
        match Packet::parse(datagram).ok()? {
            Packet::Routed(header, _) => {
                self.handle_bounce(to, header, Departure::Vanished).then_some(())
            }
            Packet::Handshake(hello) if hello.preamble.kind == Kind::HELLO => {
                let index = hello.from.slot.get();
                self.slot_with(hello.from, to).filter(|slot| slot.phase.is_dialing())?;
                self.depart(index, Departure::Vanished)
            }
            _ => None,
        }
    }

    /// Loses the peer at `address` if `header` is one that was sent to it. Only someone who saw
    /// that packet knows its route.
    fn handle_bounce(&mut self, address: &Address, header: &Header, cause: Departure) -> bool {
        let was_sent_to = |&index: &u32| {
            self.slot(index).is_some_and(|it| it.phase.is_established() && it.route == header.route)
        };
        self.find(address).filter(was_sent_to).and_then(|index| self.depart(index, cause)).is_some()
    }

    /// Keeps `packet` until the next one, and gives its length.
    #[inline]
    pub(crate) fn stage(&mut self, packet: &(impl IntoBytes + zerocopy::Immutable)) -> usize {
        copy(&mut self.scratch, packet.as_bytes())
    }

    /// The same for a packet to peer `index` that is not a frame.
    pub(super) fn stage_header(
        &mut self,
        index: u32,
        kind: Kind,
        [target, word]: [U32; 2],
    ) -> Option<usize> {
        let header = Header { target, word, ..self.slot(index)?.header(kind, self.now) };
        Some(self.stage(&header))
    }

    /// The packet that was staged.
    #[inline]
    pub(crate) fn staged(&self, length: usize) -> Option<&[u8]> {
        self.scratch.get(..length)
    }
}

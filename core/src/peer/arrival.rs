//! What a packet from an established peer does.

use zerocopy::IntoBytes;

use super::congestion::Timing;
use super::lifecycle::{Departure, Input, Phase};
use super::receiver::Owed;
use super::rtt::{stamp, to_ticks};
use super::sender::Completed;
use super::{Notice, Peers, reply_share};
use crate::storage::pool::Body;
use crate::storage::{Memory, copy};
use crate::wire::{HEADER_SIZE, Header, Kind, MAX_RANGES, Packet, elements};
use crate::{Address, Discard, Duration, Instant};

/// What the layers above must do about a packet.
pub(crate) struct Arrival {
    pub(crate) completed: Completed,
    /// It is a frame, and the next in order.
    pub(crate) deliver: bool,
}

/// A frame, in order.
pub(crate) struct Inbound<'d> {
    pub(crate) kind: Kind,
    pub(crate) target: u32,
    pub(crate) word: u32,
    pub(crate) body: Body<'d>,
}

impl<M: Memory> Peers<'_, M> {
    /// The established peer that `header` is from.
    #[inline]
    pub(crate) fn sender_of(&self, from: &Address, header: &Header) -> Option<u32> {
        let index = header.route.slot.get();
        let slot = self.slot(index)?;
        (slot.route.token == header.route.token
            && slot.phase.is_established()
            && header.kind != Kind::RESET
            && slot.address.matches(from))
        .then_some(index)
    }

    #[inline]
    pub(crate) fn handle_routed(
        &mut self,
        index: u32,
        header: &Header,
        body: &[u8],
    ) -> Result<Arrival, Discard> {
        if self.slot(index).is_some_and(|slot| slot.phase == Phase::Unconfirmed) {
            self.apply(index, Input::Heard);
        }
        if let Some(counters) = self.counters.by_peer.get_mut(index as usize) {
            counters.receive(HEADER_SIZE + body.len());
        }
        let (now, config) = (self.now, &self.config);
        let slot = self.slots.get_mut(index as usize).ok_or(Discard::Stranger)?;
        let ranges = if header.kind == Kind::ACK { elements(body) } else { &[] };
        if HEADER_SIZE + body.len() > slot.mtu.into() || ranges.len() > MAX_RANGES {
            return Err(Discard::Malformed);
        }
        let timing = Timing {
            now: stamp(now),
            target_delay: to_ticks(config.target_delay),
            timer_slack: to_ticks(config.timer_slack),
        };
        let completed =
            slot.sender.handle_acknowledgement(&mut self.pool, (header, ranges), timing)?;
        slot.heard_at = now;
        if completed.count > 0 {
            slot.progress_at = now;
            if slot.sender.outstanding() == 0 {
                slot.resend_at = Instant::NEVER;
            } else {
                slot.restart_timer(now, config);
                self.timers.arm(index, slot.resend_at);
            }
        }

        let mut deliver = false;
        if header.kind.is_frame() {
            let can_refuse = slot.replies < reply_share(config);
            let storage = (&mut self.pool, &mut self.spare);
            match slot.receiver.handle_frame(storage, (header, body), (stamp(now), can_refuse)) {
                Ok(is_next) => deliver = is_next,
                Err(reason) => self.counters.discard_from(index, reason),
            }
            if slot.receiver.owed == Owed::Soon {
                self.timers
                    .arm(index, now + Duration::from_nanos(config.timer_slack.as_nanos() / 4));
            }
        }
        if slot.has_work() {
            self.ready.push(index);
        }
        match header.kind {
            Kind::PONG if slot.pinging => {
                let sent = u64::from(header.target.get()) << 32 | u64::from(header.word.get());
                slot.pong =
                    (now - Instant::from_nanos(sent)).as_nanos().min(u32::MAX.into()) as u32;
                slot.pinging = false;
                self.notify(index, Notice::Pong);
            }
            Kind::ACK | Kind::PING | Kind::PONG => {}
            kind if kind.is_frame() => {}
            _ => self.counters.discard_from(index, Discard::UnknownKind),
        }
        Ok(Arrival { completed, deliver })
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
        self.slots.get_mut(index as usize)?.ended = true;
        self.depart(index, Departure::Ended)
    }

    /// The reply that a packet from a peer calls for at once.
    #[inline]
    pub(crate) fn reply_to(&self, index: u32, header: &Header) -> Option<Header> {
        let slot = self.slot(index)?;
        if slot.ended {
            Some(slot.header(Kind::ACK, self.now))
        } else if header.kind == Kind::PING {
            let Header { target, word, .. } = *header;
            Some(Header { target, word, ..slot.header(Kind::PONG, self.now) })
        } else {
            None
        }
    }

    /// Handles a packet that leads to no established peer, and returns the reply.
    pub(crate) fn handle_stray(&mut self, from: &Address, header: &Header) -> Option<Header> {
        if header.kind == Kind::RESET && self.handle_bounce(from, header, Departure::Restarted) {
            return None;
        }
        self.counters.total.discard(Discard::Stranger);
        let slot = self.slot(header.route.slot.get());
        match slot.filter(|slot| slot.address.matches(from)) {
            _ if header.kind == Kind::RESET => None,
            // It may have overtaken its WELCOME.
            Some(slot) if slot.phase == Phase::Dialing => None,
            Some(slot) if slot.ended && slot.route.token == header.route.token => {
                header.kind.is_frame().then(|| slot.header(Kind::ACK, self.now))
            }
            _ => Some(Header { kind: Kind::RESET, ..*header }),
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
                self.slot(index).filter(|slot| {
                    slot.phase == Phase::Dialing
                        && slot.token == hello.from.token.get()
                        && slot.address.matches(to)
                })?;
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

    /// Keeps `packet` until the next one, for the caller to send.
    #[inline]
    pub(crate) fn stage(&mut self, packet: &(impl IntoBytes + zerocopy::Immutable)) -> &[u8] {
        let length = copy(&mut self.scratch, packet.as_bytes());
        self.scratch.get(..length).unwrap_or_default()
    }
}

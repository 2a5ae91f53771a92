//! What the frames that set up and end connections do on arrival.

use core::mem::discriminant;

use super::{Failure, Input, Name, Purpose, Refusal, Side, State};
use crate::peer::{Inbound, Label};
use crate::socket::Violation;
use crate::storage::Memory;
use crate::wire::{Kind, Request, Terms, split};
use crate::{Discard, Endpoint};

/// A request, read and checked.
struct Asked {
    reference: u32,
    side: Side,
    target: Name,
    source: Name,
}

impl<M: Memory> Endpoint<'_, M> {
    pub(crate) fn handle_connection_frame(
        &mut self,
        peer: u32,
        frame: &Inbound<'_>,
    ) -> Result<(), Discard> {
        let input = match frame.kind {
            Kind::REQUEST => return self.handle_request(peer, frame),
            Kind::ACCEPT => return self.handle_accept(peer, frame),
            Kind::WITHDRAW => return self.handle_withdraw(peer, frame.word),
            Kind::REFUSE => Input::Refused(Refusal::from_wire(frame.word)),
            Kind::CONFIRM => Input::Confirmed,
            Kind::DISCONNECT => Input::Disconnected,
            _ => return Err(Discard::UnknownKind),
        };
        let index = self.connections.target(peer, frame.target).ok_or(Discard::StaleConnection)?;
        if matches!(input, Input::Confirmed) {
            self.check_turn(index, State::Accepting)?;
        }
        self.transition(index, input).ok_or(Discard::StaleConnection)
    }

    /// An answer always acknowledges its question. A peer that answered without doing so could
    /// make a connection hold more than its share of the pool.
    fn check_turn(&mut self, index: u32, state: State) -> Result<(), Discard> {
        let slot = self
            .connections
            .slot(index)
            .filter(|slot| discriminant(&slot.state) == discriminant(&state));
        if slot.ok_or(Discard::StaleConnection)?.unacknowledged > 0 {
            return Err(self.violate(index, Violation::Handshake));
        }
        Ok(())
    }

    #[cold]
    pub(super) fn violate(&mut self, index: u32, violation: Violation) -> Discard {
        self.transition(index, Input::Abandon(Failure::Violation(violation)));
        Discard::Violation
    }

    fn handle_request(&mut self, peer: u32, frame: &Inbound<'_>) -> Result<(), Discard> {
        let (request, _) = split::<Request>(self.peers.pool.bytes(frame.body))?;
        let reference = request.terms.reference.get();
        let target = Name::from_wire(&request.target).ok_or(Discard::Malformed)?;
        let source = Name::from_wire(&request.source).ok_or(Discard::Malformed)?;
        let is_for_us = [0, self.peers.magic].contains(&request.magic.get());
        let mode = request.mode;
        let outcome = Side::from_wire(&request.terms).and_then(|side| {
            let asked = Asked { reference, side, target, source };
            match mode {
                Request::CLIENT if is_for_us => self.make_offer(peer, asked),
                Request::PEER if is_for_us => self.match_attempt(peer, &asked),
                _ => Err(Refusal::NoMatch),
            }
        });
        outcome.or_else(|reason| {
            self.peers.send_reply(peer, Label::new(Kind::REFUSE, reference, reason as u32))
        })
    }

    fn make_offer(&mut self, peer: u32, asked: Asked) -> Result<(), Refusal> {
        let address = self.peers.slot(peer).ok_or(Refusal::NoMatch)?.address;
        let listener = self.connections.join_backlog(&asked.target)?;
        let (index, slot) = self.connections.occupy(Purpose::Stream).ok_or(Refusal::Busy)?;
        (slot.listener, slot.is_new, slot.address) = (Some(listener), true, address);
        (slot.name, slot.remote_name) = (asked.target, asked.source);
        (slot.remote, slot.remote_reference) = (asked.side, asked.reference);
        self.connections.attach(index, peer);
        self.transition(index, Input::Matched);
        Ok(())
    }

    /// Finds the peer-to-peer attempt that mirrors a request. The end with the higher incarnation
    /// accepts; within one endpoint, the attempt in the higher slot does.
    fn match_attempt(&mut self, peer: u32, asked: &Asked) -> Result<(), Refusal> {
        let theirs = self.peers.slot(peer).ok_or(Refusal::NoMatch)?.incarnation;
        let theirs = (theirs, self.connections.index_in(asked.reference));
        let ours = |index| (self.peers.incarnation, index);
        let found = self.connections.of_peer(peer).find(|&(index, slot)| {
            let is_free = match ours(index).cmp(&theirs) {
                core::cmp::Ordering::Greater => {
                    matches!(slot.state, State::Requesting | State::Waiting)
                }
                core::cmp::Ordering::Less => {
                    matches!(slot.state, State::Waiting) && slot.unacknowledged == 0
                }
                core::cmp::Ordering::Equal => false,
            };
            is_free
                && slot.is_peer_to_peer
                && (&slot.name, &slot.remote_name) == (&asked.target, &asked.source)
        });
        let (index, _) = found.ok_or(Refusal::NoMatch)?;
        if ours(index) < theirs {
            self.transition(index, Input::Invited);
            return Err(Refusal::NoMatch);
        }
        let slot = self.connections.slot_mut(index).ok_or(Refusal::NoMatch)?;
        (slot.remote, slot.remote_reference) = (asked.side, asked.reference);
        let verdict = slot.local.check(&asked.side);
        self.transition(index, Input::Matched);
        match verdict {
            Ok(()) => self.proceed_if_framed(index),
            Err(reason) => drop(self.transition(index, Input::Abandon(Failure::Refused(reason)))),
        }
        Ok(())
    }

    fn handle_accept(&mut self, peer: u32, frame: &Inbound<'_>) -> Result<(), Discard> {
        let terms = *split::<Terms>(self.peers.pool.bytes(frame.body))?.0;
        let is_requesting = |&index: &u32| {
            self.connections.slot(index).is_some_and(|it| matches!(it.state, State::Requesting))
        };
        let Some(index) = self.connections.target(peer, frame.target).filter(is_requesting) else {
            // Usually a WITHDRAW is on its way already, but the acceptor must not depend on it.
            self.peers.send_reply(peer, Label::new(Kind::DISCONNECT, terms.reference.get(), 0))?;
            return Err(Discard::StaleConnection);
        };
        self.check_turn(index, State::Requesting)?;
        let slot = self.connections.slot_mut(index).ok_or(Discard::StaleConnection)?;
        let Some(side) = Side::from_wire(&terms).ok().filter(|it| slot.local.check(it).is_ok())
        else {
            return Err(self.violate(index, Violation::Handshake));
        };
        (slot.remote, slot.remote_reference) = (side, terms.reference.get());
        self.transition(index, Input::Accepted);
        self.proceed_if_framed(index);
        Ok(())
    }

    /// A stream in frames has no queue pair to wait for.
    fn proceed_if_framed(&mut self, index: u32) {
        if self.connections.slot(index).is_some_and(|slot| slot.local.queue_pair.is_none()) {
            self.transition(index, Input::Proceed);
        }
    }

    fn handle_withdraw(&mut self, peer: u32, reference: u32) -> Result<(), Discard> {
        let found = self.connections.of_peer(peer).find(|(_, slot)| {
            matches!(slot.state, State::Offered | State::Accepting)
                && slot.remote_reference == reference
        });
        match found {
            Some((index, _)) => self.transition(index, Input::Withdrawn),
            None => self.withdraw_announcements(peer, Some(reference)),
        }
        .ok_or(Discard::StaleConnection)
    }
}

//! Steps a connection's lifecycle, and does what the step calls for.

use zerocopy::IntoBytes;

use super::lifecycle::Signal;
use super::{Failure, Input, Purpose, State};
use crate::peer::Label;
use crate::storage::{Memory, NONE};
use crate::wire::{Kind, Request};
use crate::{Departure, Duration, Endpoint, Error, Event, TransferId};

/// How soon a peer-to-peer attempt dials again an address where nobody was.
const REDIAL: Duration = Duration::from_millis(50);

impl<M: Memory> Endpoint<'_, M> {
    /// `None` if the input does not belong in the connection's state.
    pub(crate) fn transition(&mut self, index: u32, input: Input) -> Option<()> {
        let slot = self.connections.slot_mut(index)?;
        let (state, signal) = slot.state.step(slot.is_peer_to_peer, input)?;
        let before = core::mem::replace(&mut slot.state, state);
        if let (State::Offered, Some(listener)) = (before, slot.listener) {
            self.connections.leave_backlog(listener);
        }
        if let Some(signal) = signal {
            self.signal(index, signal);
        }
        match state {
            State::Connected if !matches!(before, State::Connected) => self.open_stream(index)?,
            State::Unlinked if matches!(input, Input::Bounced) => {
                self.connections.timers.arm(index, self.peers.now);
            }
            State::Unlinked => self.connections.timers.arm(index, self.peers.now + REDIAL),
            _ => {}
        }
        self.connections.changed.push(index);
        Some(())
    }

    fn signal(&mut self, index: u32, signal: Signal) -> Option<()> {
        let reference = self.connections.reference(index);
        let slot = self.connections.slot_mut(index)?;
        let terms = slot.local.terms(reference);
        let (kind, word) = match signal {
            Signal::Request => (Kind::REQUEST, 0),
            Signal::Accept => (Kind::ACCEPT, 0),
            Signal::Refuse(reason) => (Kind::REFUSE, reason as u32),
            Signal::Confirm => (Kind::CONFIRM, 0),
            Signal::Withdraw => (Kind::WITHDRAW, reference),
            Signal::Disconnect => (Kind::DISCONNECT, 0),
        };
        let pool = &mut self.peers.pool;
        let has_body = matches!(signal, Signal::Request | Signal::Accept);
        let id = if has_body { pool.allocate() } else { pool.allocate_bare() }?;
        match signal {
            Signal::Request => {
                let request = Request {
                    terms,
                    magic: slot.magic.into(),
                    mode: if slot.is_peer_to_peer { Request::PEER } else { Request::CLIENT },
                    target: slot.remote_name.to_wire(),
                    source: slot.name.to_wire(),
                };
                pool.append(id, request.as_bytes());
            }
            Signal::Accept => drop(pool.append(id, terms.as_bytes())),
            _ => {}
        }
        slot.unacknowledged += 1;
        let label = Label { owner: index, ..Label::new(kind, slot.remote_reference, word) };
        self.peers.send(slot.peer, id, label)
    }

    /// Dials the connection's address, and sends its request.
    pub(super) fn link(&mut self, index: u32) -> Result<(), Error> {
        let address = self.connections.slot(index).ok_or(Error::StaleHandle)?.address;
        let peer = self.peers.dial(&address)?;
        self.connections.attach(index, peer);
        self.transition(index, Input::Linked);
        Ok(())
    }

    pub(crate) fn set_deadline(&mut self, index: u32, timeout: Duration) -> Option<()> {
        let deadline = self.peers.now + timeout;
        self.connections.slot_mut(index)?.deadline = deadline;
        self.connections.timers.arm(index, deadline);
        Some(())
    }

    /// Serves one timer that is due, and says whether there was one.
    pub(crate) fn handle_connection_timer(&mut self) -> bool {
        self.connections.timers.pop_due(self.peers.now).map(|index| self.tick(index)).is_some()
    }

    fn tick(&mut self, index: u32) -> Option<()> {
        let slot = self.connections.slot(index).filter(|it| it.is_held && it.state.is_pending())?;
        let (now, mut next) = (self.peers.now, slot.deadline);
        if now >= slot.deadline {
            let is_unanswered = self.peers.slot(slot.peer).is_some_and(|it| it.phase.is_dialing());
            let why = if is_unanswered {
                Failure::Peer(Departure::Unanswered)
            } else {
                Failure::TimedOut
            };
            return self.transition(index, Input::Abandon(why));
        }
        if matches!(slot.state, State::Unlinked) && self.link(index).is_err() {
            next = next.min(now + REDIAL);
        }
        self.connections.timers.arm(index, next);
        Some(())
    }

    /// The peer layer has released the frames of `peer`, which is gone.
    pub(crate) fn orphan_connections(&mut self, peer: u32, cause: Departure) {
        while let Some(index) = { self.connections.of_peer(peer).next().map(|(index, _)| index) } {
            self.connections.detach(index);
            let is_bounced = self.connections.slot_mut(index).is_some_and(|slot| {
                core::mem::take(&mut slot.unacknowledged) > 0
                    && matches!((slot.state, cause), (State::Requesting, Departure::Restarted))
            });
            self.transition(
                index,
                if is_bounced { Input::Bounced } else { Input::PeerGone(cause) },
            );
            self.reap(index);
        }
    }

    /// Ends a connection, and takes back its handle.
    pub(crate) fn let_go(&mut self, index: u32, why: Failure) -> Option<()> {
        self.transition(index, Input::Abandon(why));
        let slot = self.connections.slot_mut(index)?;
        slot.is_held = false;
        self.peers.pool.release(core::mem::replace(&mut slot.open, NONE));
        self.peers.pool.release_all(&mut slot.unread);
        let purpose = slot.purpose?;
        *self.connections.held.get_mut(purpose as usize)? -= 1;
        self.reap(index)
    }

    /// Frees a slot that nothing needs any more.
    #[cold]
    pub(super) fn reap(&mut self, index: u32) -> Option<()> {
        let purpose = self.connections.slot(index)?.purpose;
        self.connections.reap(index)?;
        if purpose != Some(Purpose::Stream) {
            self.wake_starved();
        }
        Some(())
    }

    #[inline]
    pub(crate) fn poll_connection_event(&mut self) -> Option<Event> {
        loop {
            let index = self.connections.changed.pop()?;
            let connection = self.connections.id(index)?;
            let Ok(slot) = self.connections.resolve_mut(connection) else { continue };
            return Some(match (core::mem::take(&mut slot.is_new), slot.listener, slot.purpose) {
                (true, Some(listener), _) => Event::Offer { listener, connection },
                (_, _, Some(Purpose::Stream)) => Event::Connection(connection),
                _ => Event::Transfer(TransferId(connection)),
            });
        }
    }
}

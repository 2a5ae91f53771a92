//! Everything under the driver's lock, and the steps that move it along.

use std::collections::HashMap;

use sheetbend_core::{Config, ConnectionId, Event, Instant};

use super::burst::Burst;
use super::connections::{Link, Porch};
use super::peers::{Arrival, PeerEntry};
use super::registration::Registration;
use super::sleepers::Sleepers;
use super::storage::{Backing, Core, new_core};
use super::{Carrier, Sources};
use crate::os::poll::{self, PollSet};
use crate::verbs::Fabric;
use crate::{Error, Options};

pub(crate) struct State {
    pub(crate) core: Core,
    _backing: Backing,
    pub(crate) carrier: Carrier,
    pub(crate) options: Options,
    /// Beside the core's tables, by slot.
    pub(super) links: Vec<Link>,
    pub(super) porches: Vec<Option<Porch>>,
    pub(super) peers: Vec<Option<PeerEntry>>,
    /// For `rc://`, with the stream of each queue pair.
    pub(super) fabric: Option<Fabric>,
    pub(super) queue_pairs: HashMap<(usize, u32), ConnectionId>,
    /// The streams that the last poll had news for.
    pub(super) polled: Vec<ConnectionId>,
    /// Large messages whose receives were cancelled, oldest first.
    pub(super) set_aside: Vec<(Arrival, Vec<u8>)>,
    pub(super) sleepers: Sleepers,
    #[cfg(feature = "tokio")]
    pub(super) pump: super::tasks::Pump,
    pub(super) burst: Burst,
    pub(super) registration: Option<Registration>,
    /// It is to stop without parting from its peers, so that they count it as lost.
    pub(crate) is_abandoned: bool,
    pub(super) is_stopped: bool,
}

impl State {
    pub(crate) fn new(
        options: &Options,
        config: &Config,
        carrier: Carrier,
        fabric: Option<Fabric>,
    ) -> Result<Self, Error> {
        let sleepers = Sleepers::new()?;
        // SAFETY: The two stay together, and the core is dropped first.
        let (core, backing) = unsafe { new_core(config) }?;
        Ok(Self {
            core,
            _backing: backing,
            carrier,
            options: options.clone(),
            links: defaults(config.connection_slots()),
            porches: defaults(config.listeners as usize),
            peers: defaults(config.peers as usize),
            fabric,
            queue_pairs: HashMap::new(),
            polled: Vec::new(),
            set_aside: Vec::new(),
            sleepers,
            #[cfg(feature = "tokio")]
            pump: Default::default(),
            burst: Burst::default(),
            registration: None,
            is_abandoned: false,
            is_stopped: false,
        })
    }

    pub(super) fn add_sources(&self, set: &mut PollSet, sources: Sources) {
        self.carrier.add_sources(set, sources);
        self.fabric.iter().for_each(|fabric| fabric.add_sources(set, sources));
    }

    pub(super) fn next_deadline(&self) -> Instant {
        let heartbeat = self.registration.as_ref().map_or(Instant::NEVER, |it| it.due_at);
        self.core.next_deadline().min(self.burst.next_deadline()).min(heartbeat)
    }

    /// Takes in what has arrived, then what is overdue, and wakes those that it concerns.
    /// It says whether more may be waiting.
    pub(super) fn receive(&mut self, ready: &PollSet) -> bool {
        let has_more = self.carrier.receive(&mut self.core, ready);
        self.poll_queue_pairs(ready);
        let now = poll::now();
        if now >= self.core.next_deadline() {
            self.core.handle_timeout(now);
        }
        self.dispatch();
        if self.carrier.failure().is_some() {
            self.sleepers.wake_if(|_| true);
        }
        has_more
    }

    pub(super) fn serve_own_timers(&mut self, now: Instant) {
        if now >= self.burst.next_deadline() {
            self.flush_held();
        }
        if let Some(registration) = self.registration.as_mut().filter(|it| now >= it.due_at) {
            registration.beat(now);
        }
    }

    /// Does what a call has left to be done.
    #[inline]
    pub(super) fn settle(&mut self) {
        if self.burst.take_gathering() {
            return;
        }
        self.dispatch();
        self.carrier.transmit(&mut self.core);
        self.burst.handle_transmitted();
        self.sleepers.remind_keeper(self.core.next_deadline());
    }

    fn dispatch(&mut self) {
        while let Some(event) = self.core.poll_event() {
            match event {
                Event::Offer { listener, connection } => self.handle_offer(listener, connection),
                Event::Connection(connection) => self.handle_connection_news(connection),
                Event::Transfer(transfer) => self.handle_transfer_news(transfer),
                Event::Joined(peer) => {
                    tracing::debug!(peer = peer.index(), info = ?self.core.peer_info(peer).ok(), "a peer joined");
                    self.wake_peer(peer);
                }
                Event::Mail(peer) => self.wake_peer(peer),
                Event::Pong { peer, round_trip } => self.handle_pong(peer, round_trip.into()),
                Event::Departed { peer, cause, undelivered } => {
                    if cause.is_orderly() {
                        tracing::debug!(peer = peer.index(), %cause, "a peer left");
                    } else {
                        tracing::warn!(peer = peer.index(), %cause, undelivered, "a peer was lost");
                    }
                    self.handle_departure(peer, (cause, undelivered))
                }
                _ => {}
            }
        }
    }

    pub(super) fn begin_shutdown(&mut self) {
        self.registration = None;
        self.end_burst();
    }

    pub(super) fn stop(&mut self) {
        self.is_stopped = true;
        self.sleepers.rouse_keeper();
    }
}

fn defaults<T: Default>(count: usize) -> Vec<T> {
    std::iter::repeat_with(T::default).take(count).collect()
}

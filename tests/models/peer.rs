//! The peer layer, from the greeting to END, seen through the messages that it carries.

use sheetbend_core::{Config, Endpoint, Event, Filter, Instant, PeerId, Received, Sent, Ticket};
use stateright::Property;

use crate::machine::{Application, State, address};
use crate::network::{Budget, Network, Specification};
use crate::{bound, explore};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Call {
    Dial,
    Send,
    Release,
}

/// Sends some messages, and dials again if its peer is lost before the last.
#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Correspondent {
    side: usize,
    messages: u64,
    releases: bool,
    incarnation: u64,
    peer: Option<PeerId>,
    has_joined: bool,
    has_parted: bool,
    sent: u64,
    tickets: Vec<(u64, Ticket)>,
    losses: u64,
    /// Tags. These two outlive a restart.
    confirmed: Vec<u64>,
    received: Vec<u64>,
}

impl Application for Correspondent {
    type Call = Call;

    fn calls(&self) -> Vec<(Call, bool)> {
        let call = match (self.sent < self.messages, self.peer) {
            _ if self.has_parted => None,
            (true, None) => Some(Call::Dial),
            (true, Some(_)) => self.has_joined.then_some(Call::Send),
            (false, Some(_)) => self.releases.then_some(Call::Release),
            (false, None) => None,
        };
        call.map(|call| (call, true)).into_iter().collect()
    }

    fn call(&mut self, endpoint: &mut Endpoint<'_>, now: Instant, call: Call) {
        match call {
            Call::Dial => self.peer = Some(endpoint.dial(now, address(1 - self.side)).unwrap()),
            Call::Send => {
                let (peer, tag) = (self.peer.unwrap(), 10 * self.incarnation + self.sent);
                let Ok(Sent::Queued(ticket)) = endpoint.send(peer, tag, &[]) else { panic!() };
                endpoint.flush_messages(peer);
                self.tickets.push((tag, ticket));
                self.sent += 1;
            }
            Call::Release => {
                endpoint.release(self.peer.unwrap());
                self.has_parted = true;
            }
        }
    }

    fn handle_event(&mut self, endpoint: &mut Endpoint<'_>, event: Event) {
        while let Ok(Received::Whole(envelope)) = endpoint.receive(Filter::default(), &mut []) {
            self.received.push(envelope.tag);
        }
        match event {
            Event::Joined(peer) => (self.peer, self.has_joined) = (Some(peer), true),
            Event::Mail(_) => {
                let done = self.tickets.extract_if(.., |it| endpoint.poll_ticket(it.1).is_ok());
                self.confirmed.extend(done.map(|(tag, _)| tag));
            }
            Event::Departed { peer, cause, undelivered } => {
                let tickets: Vec<_> = self.tickets.drain(..).map(|(tag, _)| tag).collect();
                self.confirmed.extend(&tickets[..tickets.len() - undelivered as usize]);
                if self.peer == Some(peer) {
                    (self.peer, self.has_joined) = (None, false);
                }
                self.has_parted |= cause.is_orderly();
                self.losses += u64::from(!cause.is_orderly());
            }
            _ => {}
        }
    }

    fn restarted(&self) -> Self {
        let Self { side, messages, releases, incarnation, confirmed, received, .. } = self.clone();
        Self {
            side,
            messages,
            releases,
            incarnation: incarnation + 1,
            confirmed,
            received,
            ..Self::default()
        }
    }
}

impl Specification for Correspondent {
    fn is_settled(ends: [&State<Self>; 2]) -> bool {
        ends.map(|end| &end.application).iter().all(|it| {
            it.tickets.is_empty() && (it.peer.is_none() || it.has_joined && !it.has_parted)
        })
    }

    fn properties() -> Vec<Property<Network<Self>>> {
        type Claim = Property<Network<Correspondent>>;
        vec![
            Claim::always("messages arrive at most once, in order", |model, world| {
                model.both_ways(world, |it, _| it.received.is_sorted_by(|a, b| a < b))
            }),
            Claim::always("a confirmed message has arrived", |model, world| {
                model.both_ways(world, |it, other| {
                    it.confirmed.iter().all(|tag| other.received.contains(tag))
                })
            }),
            // An end's own restart counts: a late greeting from its predecessor can displace it.
            Claim::always("only a restart loses a peer, and only once", |model, world| {
                model.both_ways(world, |it, other| {
                    it.losses + 2 <= it.incarnation + other.incarnation
                })
            }),
            Claim::always("an orderly end comes after every message", |model, world| {
                model.check(world, |first, second| {
                    let is_unbroken = first.incarnation == 1 && second.incarnation == 1;
                    !(is_unbroken && second.has_parted)
                        || second.received.len() as u64 == first.messages
                })
            }),
            Claim::sometimes("every message is confirmed", |model, world| {
                model.both_ways(world, |it, _| it.confirmed.len() as u64 == it.messages)
            }),
        ]
    }
}

fn check(messages: [u64; 2], releases: bool, faults: u8, restarts: u8) {
    let mut config = Config::EMBEDDED;
    (config.mtu, config.peers, config.streams, config.transfers) = (Config::MIN_MTU, 2, 0, 0);
    (config.message_frames, config.reorder_buffers) = (8, 4);
    let applications = [0, 1].map(|side| Correspondent {
        side,
        messages: messages[side],
        releases: releases && side == 0,
        ..Correspondent::default()
    });
    let budget = Budget { faults, restarts };
    let states = explore(Network::new(config, applications, [1, 2], budget));
    println!("peer, messages {messages:?}, END {releases}, {budget:?}: {states} states");
}

#[test]
fn messages_and_end_survive_loss_duplication_and_reordering() {
    check([3, 0], true, bound([2, 3, 3]), 0);
}

#[test]
fn both_ends_dial_and_send_at_once() {
    check([2, 1], false, bound([2, 3, 3]), 0);
}

#[test]
fn either_end_restarts() {
    check([2, 0], true, bound([1, 2, 2]), 1);
    check([1, 1], false, bound([1, 2, 2]), 1);
}

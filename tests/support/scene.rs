//! Blocking-style steps on top of the simulator.

use std::ops::{Deref, DerefMut};

use sheetbend_core::socket::Settings;
use sheetbend_core::{
    Attempt, Config, ConnectionId, Departure, Discard, Duration, Error, Event, Name, PeerId,
    Proposal, Status, Usage,
};
use sheetbend_sim::{Link, NodeId, Simulation, simulate};

use crate::{Flow, all_of};

/// One end of a connection.
pub type End = (NodeId, ConnectionId);

/// A simulation, and the events that it has given.
pub struct Scene<'s, 'a> {
    simulation: &'s mut Simulation<'a>,
    /// Every event but those about readiness, in order.
    pub log: Vec<(NodeId, Event)>,
}

/// Runs `script` in a new scene.
pub fn scene<T>(seed: u64, script: impl FnOnce(&mut Scene<'_, '_>) -> T) -> T {
    simulate(seed, |simulation| script(&mut Scene { simulation, log: Vec::new() }))
}

/// A configuration whose windows fill quickly.
pub fn small() -> Config {
    let mut config = Config::EMBEDDED;
    config.stream = Settings::new(Settings::MAX_BUFFER_SIZE, 16, 4);
    (config.listeners, config.aliases, config.reorder_buffers) = (2, 4, 64);
    (config.message_frames, config.transfers) = (4, 8);
    config
}

/// A name.
pub fn name(text: &str) -> Name {
    Name::new(text.as_bytes()).unwrap()
}

/// A duration.
pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl Scene<'_, '_> {
    /// Two nodes alike.
    pub fn pair(&mut self, config: &Config, link: Link) -> (NodeId, NodeId) {
        (self.add(config, link), self.add(config, link))
    }

    /// Lets time pass, with the applications away.
    pub fn pass(&mut self, span: Duration) {
        let limit = self.now() + span;
        while self.step(limit) {}
    }

    fn step(&mut self, limit: sheetbend_core::Instant) -> bool {
        let Some((node, event)) = self.simulation.next_event(limit) else { return false };
        if !matches!(event, Event::Connection(_) | Event::Transfer(_) | Event::Mail(_)) {
            self.log.push((node, event));
        }
        true
    }

    /// Repeats `call` after each event until it would not block. It panics after ten minutes, and
    /// so also if the event that should wake it never comes.
    #[track_caller]
    pub fn wait<T>(
        &mut self,
        mut call: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let limit = self.now() + seconds(600);
        loop {
            match call(self) {
                Err(Error::WouldBlock) => assert!(self.step(limit), "waited for ever"),
                outcome => return outcome,
            }
        }
    }

    /// Waits for the first event at `node` that `select` wants, and takes it out of the log.
    #[track_caller]
    pub fn expect<T>(&mut self, node: NodeId, select: impl Fn(Event) -> Option<T>) -> T {
        let position = self.wait(|scene| {
            let is_wanted = |&(at, event): &(NodeId, Event)| at == node && select(event).is_some();
            scene.log.iter().position(is_wanted).ok_or(Error::WouldBlock)
        });
        select(self.log.remove(position.unwrap()).1).unwrap()
    }

    /// Makes two nodes peers, and returns the handle that each has for the other.
    pub fn join(&mut self, a: NodeId, b: NodeId) -> (PeerId, PeerId) {
        let (peer, now) = (self.dial(a, b), self.clock(a));
        self[a].ping(now, peer).unwrap();
        (self.joined(a), self.joined(b))
    }

    /// Greets another node.
    pub fn dial(&mut self, from: NodeId, to: NodeId) -> PeerId {
        let (now, address) = (self.clock(from), self.address(to));
        self[from].dial(now, address).unwrap()
    }

    /// Waits for a peer to join.
    #[track_caller]
    pub fn joined(&mut self, node: NodeId) -> PeerId {
        self.expect(node, |event| if let Event::Joined(peer) = event { Some(peer) } else { None })
    }

    /// Waits for a peer to depart, and returns why.
    #[track_caller]
    pub fn departure(&mut self, node: NodeId) -> Departure {
        self.expect(
            node,
            |it| if let Event::Departed { cause, .. } = it { Some(cause) } else { None },
        )
    }

    /// Whether the log has a departure in it.
    pub fn has_departure(&self) -> bool {
        self.log.iter().any(|(_, event)| matches!(event, Event::Departed { .. }))
    }

    /// How much a node has thrown away for `reason`.
    pub fn discarded(&self, node: NodeId, reason: Discard) -> u64 {
        self[node].counters().discarded(reason)
    }

    /// Starts an attempt, after `adjust` has had its say.
    pub fn attempt(
        &mut self,
        from: NodeId,
        to: NodeId,
        text: &str,
        adjust: impl FnOnce(&mut Attempt),
    ) -> End {
        let mut attempt = Attempt::new(self.address(to), name(text));
        adjust(&mut attempt);
        let now = self.clock(from);
        (from, self[from].connect(now, &attempt).unwrap())
    }

    /// Waits for an offer.
    #[track_caller]
    pub fn offer(&mut self, node: NodeId) -> End {
        let select = |event| {
            if let Event::Offer { connection, .. } = event { Some(connection) } else { None }
        };
        (node, self.expect(node, select))
    }

    /// Accepts an offer with the default attributes.
    pub fn accept(&mut self, (node, id): End) -> Result<(), Error> {
        let now = self.clock(node);
        self[node].accept(now, id, &Proposal::default())
    }

    /// Waits until a connection is no longer connecting.
    #[track_caller]
    pub fn settled(&mut self, (node, id): End) -> Status {
        let status = |scene: &mut Self| match scene[node].status(id)? {
            Status::Connecting => Err(Error::WouldBlock),
            status => Ok(status),
        };
        self.wait(status).unwrap()
    }

    /// Opens a stream, and returns the client's end and the server's.
    pub fn connect(&mut self, client: NodeId, server: NodeId) -> (End, End) {
        let listener = self[server].listen(&name("test"), 1).unwrap();
        let near = self.attempt(client, server, "test", |_| {});
        let far = self.offer(server);
        self.accept(far).unwrap();
        self[server].unlisten(listener);
        assert_eq!([self.settled(near), self.settled(far)], [Status::Connected; 2]);
        (near, far)
    }

    /// Moves the pattern both ways to the end, and closes both ends.
    #[track_caller]
    pub fn exchange(&mut self, ends: (End, End), lengths: (u64, u64)) {
        let mut flows = [(ends.0, Flow::new(lengths.0)), (ends.1, Flow::new(lengths.1))];
        self.wait(|scene| {
            let outcomes =
                flows.each_mut().map(|((node, id), flow)| flow.pump(&mut scene[*node], *id));
            all_of(outcomes)
        })
        .unwrap();
        assert_eq!((flows[1].1.read, flows[0].1.read), lengths);
        for ((node, id), _) in flows {
            self[node].close(id);
        }
    }

    /// Checks that, given time, the nodes hold no connection and no frame.
    #[track_caller]
    pub fn assert_idle(&mut self, nodes: &[NodeId]) {
        self.pass(seconds(30));
        for &node in nodes {
            let Usage { connections, frames, .. } = self[node].usage();
            assert_eq!((connections, frames), (0, 0), "{node:?} still holds connections or frames");
        }
    }
}

impl<'a> Deref for Scene<'_, 'a> {
    type Target = Simulation<'a>;

    fn deref(&self) -> &Simulation<'a> {
        self.simulation
    }
}

impl<'a> DerefMut for Scene<'_, 'a> {
    fn deref_mut(&mut self) -> &mut Simulation<'a> {
        self.simulation
    }
}

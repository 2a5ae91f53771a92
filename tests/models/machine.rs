//! A real [`Endpoint`] and its application, as a table of states that is filled in on demand.
//!
//! An endpoint cannot be copied, so a state is the first history found that leads to it, and a step
//! replays that history. Histories that hash alike are one state.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::{BuildHasher, Hash, RandomState};

use sheetbend_core::{
    Address, Config, ConnectionSlot, Endpoint, Event, Instant, PeerSlot, Storage, Usage,
};

/// What runs on an endpoint, with the record that properties look at.
pub(crate) trait Application: Clone + Debug + Hash + Send + Sync + 'static {
    type Call: Copy + Debug + Eq + Hash + Send + Sync;

    /// The calls that it may make now, and for each, whether it must make one in the end.
    fn calls(&self) -> Vec<(Self::Call, bool)>;

    fn call(&mut self, endpoint: &mut Endpoint<'_>, now: Instant, call: Self::Call);

    fn handle_event(&mut self, endpoint: &mut Endpoint<'_>, event: Event);

    /// Its next incarnation.
    fn restarted(&self) -> Self;
}

/// An index into [`Machine::states`].
pub(crate) type StateId = u32;

/// An index into the datagrams that either end has ever sent.
pub(crate) type DatagramId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Input<C> {
    /// Starts the endpoint of this side with this seed.
    Start(usize, u8),
    Call(C),
    Datagram(DatagramId),
    Timeout,
}

pub(crate) struct State<A: Application> {
    pub(crate) application: A,
    pub(crate) deadline: Instant,
    pub(crate) usage: Usage,
    cause: (StateId, Instant, Input<A::Call>),
}

type Step = (StateId, Vec<DatagramId>);

pub(crate) struct Machine<A: Application> {
    config: Config,
    pub(crate) states: Vec<State<A>>,
    hasher: RandomState,
    by_hash: HashMap<u64, StateId>,
    steps: HashMap<(StateId, Instant, Input<A::Call>), Step>,
    datagrams: Vec<Vec<u8>>,
    by_bytes: HashMap<Vec<u8>, DatagramId>,
}

pub(crate) fn address(side: usize) -> Address {
    Address { port: 1 + side as u32, ..Address::default() }
}

impl<A: Application> Machine<A> {
    /// States 0 and 1 hold the applications, and are only there to be started.
    pub(crate) fn new(config: Config, applications: [A; 2]) -> Self {
        let (deadline, usage, cause) =
            (Instant::NEVER, Usage::default(), (0, Instant::ZERO, Input::Timeout));
        Self {
            config,
            states: applications
                .map(|application| State { application, deadline, usage, cause })
                .into(),
            hasher: RandomState::new(),
            by_hash: HashMap::new(),
            steps: HashMap::new(),
            datagrams: Vec::new(),
            by_bytes: HashMap::new(),
        }
    }

    /// The next state, and the datagrams sent on the way to it.
    pub(crate) fn step(&mut self, from: StateId, now: Instant, input: Input<A::Call>) -> &Step {
        let cause = (from, now, input);
        if !self.steps.contains_key(&cause) {
            let (state, hash, sent) = self.replay(cause);
            let next = *self.by_hash.entry(hash).or_insert_with(|| {
                self.states.push(state);
                self.states.len() as StateId - 1
            });
            let sent = sent.into_iter().map(|bytes| {
                *self.by_bytes.entry(bytes).or_insert_with_key(|bytes| {
                    self.datagrams.push(bytes.clone());
                    self.datagrams.len() as DatagramId - 1
                })
            });
            self.steps.insert(cause, (next, sent.collect()));
        }
        &self.steps[&cause]
    }

    fn replay(&self, cause: (StateId, Instant, Input<A::Call>)) -> (State<A>, u64, Vec<Vec<u8>>) {
        let mut history = vec![cause];
        let (origin, side, seed) = loop {
            match history[history.len() - 1] {
                (origin, _, Input::Start(side, seed)) => break (origin, side, seed),
                (earlier, ..) => history.push(self.states[earlier as usize].cause),
            }
        };
        let config = &self.config;
        let storage = Storage {
            peers: &mut vec![PeerSlot::EMPTY; config.peers as usize],
            connections: &mut vec![ConnectionSlot::EMPTY; config.connection_slots()],
            tables: &mut vec![0; config.table_bytes()],
            buffers: &mut vec![0; config.buffer_bytes()][..],
        };
        let mut endpoint = Endpoint::new(config, [seed; 16], storage).unwrap();
        let (mut application, mut sent) =
            (self.states[origin as usize].application.restarted(), Vec::new());
        for (_, now, input) in history.into_iter().rev() {
            sent.clear();
            match input {
                Input::Start(..) => {}
                Input::Call(call) => application.call(&mut endpoint, now, call),
                Input::Datagram(id) => {
                    let reply = endpoint.handle_datagram(
                        now,
                        &address(1 - side),
                        &self.datagrams[id as usize],
                    );
                    sent.extend(reply.map(<[u8]>::to_vec));
                }
                Input::Timeout => endpoint.handle_timeout(now),
            }
            while let Some(event) = endpoint.poll_event() {
                application.handle_event(&mut endpoint, event);
            }
            while let Some(transmit) = endpoint.poll_transmit(now, 1) {
                sent.extend(transmit.map(<[u8]>::to_vec));
            }
        }
        let hash = self.hasher.hash_one((side, &application, &endpoint));
        (
            State {
                application,
                deadline: endpoint.next_deadline(),
                usage: endpoint.usage(),
                cause,
            },
            hash,
            sent,
        )
    }
}

//! Two real endpoints, and every way that their datagrams and calls can interleave.
//!
//! A fault loses a datagram, or holds it or a copy back until any later moment. Time passes only
//! when nothing else must happen, and then to the next timer. So every path ends, and progress is
//! the safety property that the clock never passes [`PATIENCE`] with work left to do.

use std::sync::Mutex;

use sheetbend_core::{Config, Instant};
use stateright::{Model, Property};

use crate::machine::{Application, DatagramId, Input, Machine, State, StateId};

/// Time for a keepalive, but too little for any timeout to come to the rescue.
const PATIENCE: Instant = Instant::from_nanos(6_000_000_000);

/// What is asked of a pair of applications.
pub(crate) trait Specification: Application {
    /// Whether neither waits for anything.
    fn is_settled(ends: [&State<Self>; 2]) -> bool;

    fn properties() -> Vec<Property<Network<Self>>>;
}

/// How much may go wrong on one path.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub(crate) struct Budget {
    pub(crate) faults: u8,
    pub(crate) restarts: u8,
}

#[derive(Clone, Debug, Hash, PartialEq)]
pub(crate) struct World {
    ends: [StateId; 2],
    /// On their way to each side, in order.
    wires: [Vec<DatagramId>; 2],
    /// Held back, with the side that each is for.
    late: Vec<(usize, DatagramId)>,
    now: Instant,
    budget: Budget,
}

/// The number is the side that calls, receives or restarts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Move<C> {
    Call(usize, C),
    Deliver(usize),
    Lose(usize),
    Delay(usize),
    Duplicate(usize),
    DeliverLate { position: usize },
    Restart(usize),
    Wait,
}

pub(crate) struct Network<A: Application> {
    machine: Mutex<Machine<A>>,
    budget: Budget,
    seeds: [u8; 2],
}

impl<A: Specification> Network<A> {
    /// The seeds decide which end has the higher incarnation.
    pub(crate) fn new(
        config: Config,
        applications: [A; 2],
        seeds: [u8; 2],
        budget: Budget,
    ) -> Self {
        Self { machine: Mutex::new(Machine::new(config, applications)), budget, seeds }
    }

    pub(crate) fn check(&self, world: &World, holds: impl Fn(&A, &A) -> bool) -> bool {
        let machine = self.machine.lock().unwrap();
        let [first, second] = world.ends.map(|id| &machine.states[id as usize].application);
        holds(first, second)
    }

    /// Whether `holds` is true in both directions.
    pub(crate) fn both_ways(&self, world: &World, holds: impl Fn(&A, &A) -> bool) -> bool {
        self.check(world, |first, second| holds(first, second) && holds(second, first))
    }
}

impl World {
    fn step<A: Application>(
        &mut self,
        machine: &mut Machine<A>,
        side: usize,
        input: Input<A::Call>,
    ) {
        let (next, sent) = machine.step(self.ends[side], self.now, input);
        self.ends[side] = *next;
        self.wires[1 - side].extend(sent);
    }

    fn must_wait<A: Specification>(&self, machine: &Machine<A>) -> bool {
        let ends = self.ends.map(|id| &machine.states[id as usize]);
        self.wires.iter().all(Vec::is_empty)
            && self.now <= PATIENCE
            && !ends.iter().flat_map(|end| end.application.calls()).any(|(_, is_due)| is_due)
            && !(A::is_settled(ends) && ends.iter().all(|end| end.usage.frames == 0))
    }
}

impl<A: Specification> Model for Network<A> {
    type State = World;
    type Action = Move<A::Call>;

    fn init_states(&self) -> Vec<World> {
        let (wires, late) = Default::default();
        let mut world =
            World { ends: [0, 1], wires, late, now: Instant::ZERO, budget: self.budget };
        for (side, seed) in self.seeds.into_iter().enumerate() {
            world.step(&mut self.machine.lock().unwrap(), side, Input::Start(side, seed));
        }
        vec![world]
    }

    fn actions(&self, world: &World, moves: &mut Vec<Self::Action>) {
        let machine = self.machine.lock().unwrap();
        for side in 0..2 {
            let calls = machine.states[world.ends[side] as usize].application.calls();
            moves.extend(calls.into_iter().map(|(call, _)| Move::Call(side, call)));
            if !world.wires[side].is_empty() {
                moves.push(Move::Deliver(side));
                if world.budget.faults > 0 {
                    moves.extend([Move::Lose(side), Move::Delay(side), Move::Duplicate(side)]);
                }
            }
            moves.extend((world.budget.restarts > 0).then_some(Move::Restart(side)));
        }
        moves.extend((0..world.late.len()).map(|position| Move::DeliverLate { position }));
        moves.extend(world.must_wait(&machine).then_some(Move::Wait));
    }

    fn next_state(&self, world: &World, step: Self::Action) -> Option<World> {
        let (mut world, machine) = (world.clone(), &mut *self.machine.lock().unwrap());
        match step {
            Move::Call(side, call) => world.step(machine, side, Input::Call(call)),
            Move::Deliver(side) | Move::Lose(side) | Move::Delay(side) | Move::Duplicate(side) => {
                let datagram = world.wires[side].remove(0);
                world.budget.faults -= u8::from(step != Move::Deliver(side));
                if matches!(step, Move::Delay(_) | Move::Duplicate(_)) {
                    world.late.push((side, datagram));
                    world.late.sort_unstable();
                }
                if matches!(step, Move::Deliver(_) | Move::Duplicate(_)) {
                    world.step(machine, side, Input::Datagram(datagram));
                }
            }
            Move::DeliverLate { position } => {
                let (side, datagram) = world.late.remove(position);
                world.step(machine, side, Input::Datagram(datagram));
            }
            Move::Restart(side) => {
                world.step(machine, side, Input::Start(side, 100 + world.budget.restarts));
                world.budget.restarts -= 1;
            }
            // Timers are armed lazily, so many fire for nothing.
            Move::Wait => {
                while world.must_wait(machine) {
                    let deadlines = world.ends.map(|id| machine.states[id as usize].deadline);
                    world.now = deadlines[0].min(deadlines[1]).max(world.now);
                    for (side, deadline) in deadlines.into_iter().enumerate() {
                        if deadline <= world.now && world.now <= PATIENCE {
                            world.step(machine, side, Input::Timeout);
                        }
                    }
                }
            }
        }
        Some(world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let progress =
            Property::<Self>::always("everything settles", |_, world| world.now <= PATIENCE);
        A::properties().into_iter().chain([progress]).collect()
    }
}

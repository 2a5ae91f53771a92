//! The background thread that keeps an endpoint alive while its application is away.

use sheetbend_core::{Duration, Instant};

use super::State;
use super::lock::Lock;
use super::sleepers::Duty;
use crate::os::poll::{self, PollSet};

/// How often the keeper checks on a busy application. Telling it each time that a thread stops
/// waiting would cost that thread a system call.
pub(super) const TICK: Duration = Duration::from_millis(1);

pub(super) fn run(shared: &Lock) {
    let (mut set, mut was_woken, mut is_routine) = (PollSet::default(), false, false);
    loop {
        let state = if is_routine { shared.lock_or_delegate() } else { Some(shared.lock()) };
        let Some(mut state) = state else {
            was_woken = set.wait(poll::now() + TICK).unwrap_or(false);
            is_routine = !was_woken;
            continue;
        };
        if state.is_stopped {
            return;
        }
        let (duty, was_watching) = state.sleepers.review_duty();
        let now = poll::now();
        // Traffic that woke the keeper is left for an application that has come back.
        if duty == Duty::Watching || now >= state.next_deadline() || (was_woken && !was_watching) {
            serve(&mut state, &set, now);
        }
        let next_check = if duty == Duty::Checking { now + TICK } else { Instant::NEVER };
        let until = state.next_deadline().min(next_check);
        set.clear();
        duty.sources().iter().for_each(|&sources| state.add_sources(&mut set, sources));
        state.sleepers.keeper_sleeps(&mut set, until);
        drop(state);
        was_woken = set.wait(until).unwrap_or(false);
        is_routine = !was_woken && duty == Duty::Checking;
    }
}

/// The keeper's round, on the thread that held the lock when it was due.
pub(super) fn stand_in(state: &mut State) {
    let now = poll::now();
    state.sleepers.postpone_keeper(now + TICK);
    serve(state, &PollSet::default(), now);
}

fn serve(state: &mut State, ready: &PollSet, now: Instant) {
    state.receive(ready);
    state.serve_own_timers(now);
    state.settle();
}

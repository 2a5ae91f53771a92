//! The background thread that keeps an endpoint alive while its application is away.

use sheetbend_core::{Duration, Instant};

use super::State;
use super::lock::Lock;
use super::sleepers::Duty;
use crate::os::poll::{self, PollSet};

/// How often the keeper checks on a busy application. Telling it each time that a thread stops
/// waiting would cost that thread a system call.
pub(super) const TICK: Duration = Duration::from_millis(1);

/// How long it stands by for a thread that polls, which renews that after each [`TICK`].
pub(super) const GRACE: std::time::Duration = std::time::Duration::from_millis(2);

pub(super) fn run(shared: &Lock) {
    let (mut set, alarm) = (PollSet::default(), shared.lock().sleepers.alarm.clone());
    let (mut duty, mut until, mut was_woken, mut is_routine) =
        (Duty::Checking, Instant::NEVER, false, false);
    loop {
        let state = if is_routine { shared.lock_or_delegate() } else { Some(shared.lock()) };
        let now = poll::now();
        if let Some(mut state) = state {
            if state.is_stopped {
                return;
            }
            let was_watching = duty == Duty::Watching;
            duty = state.sleepers.review_duty(set.is_ready(&*alarm));
            // Traffic that woke the keeper is left for an application that has come back.
            if duty == Duty::Watching
                || now >= state.next_deadline()
                || (was_woken && !was_watching)
            {
                serve(&mut state, &set, now);
            }
            set.clear();
            duty.sources().iter().for_each(|&sources| state.add_sources(&mut set, sources));
            until = match duty {
                Duty::Checking => state.next_deadline().min(now + TICK),
                Duty::StandingBy => Instant::NEVER,
                Duty::Resting | Duty::Watching => state.next_deadline(),
            };
            state.sleepers.keeper_sleeps(&mut set, until);
        } else if duty == Duty::Checking {
            until = now + TICK;
        }
        if duty == Duty::StandingBy {
            alarm.set(GRACE);
        }
        was_woken = set.wait(until).unwrap_or(false) && !set.is_ready(&*alarm);
        is_routine = !was_woken && matches!(duty, Duty::Checking | Duty::StandingBy);
    }
}

/// Lets a thread that polls do the keeper's round, so that the keeper need not take its processor.
#[inline]
pub(super) fn relieve(state: &mut State) {
    let now = poll::now();
    if state.sleepers.note_polled(now) {
        serve(state, &PollSet::default(), now);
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

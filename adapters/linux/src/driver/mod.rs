//! Runs a core on Linux, for any number of threads.
//!
//! A thread that waits does the I/O itself, so the latency path has no hand-off. The first to wait
//! is the *leader* and sleeps on the descriptors; the others park. A background thread, the
//! *keeper*, serves the timers, and reads the descriptors while the application is away.

mod burst;
mod carrier;
mod connections;
mod keeper;
mod lock;
mod peers;
mod registration;
mod sleepers;
mod state;
mod storage;
mod streams;
#[cfg(feature = "tokio")]
mod tasks;

use std::cell::Cell;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use sheetbend_core::Instant;

pub(crate) use carrier::Carrier;
pub(crate) use peers::{Arrival, Fate, Outcome};
pub(crate) use sleepers::Topic;
pub(crate) use state::State;
#[cfg(any(feature = "verbs", feature = "verbs-dlopen"))]
pub(crate) use storage::Lent;

use self::lock::{Lock, Locked};
use crate::Error;
use crate::os::poll::{self, PollSet};

/// What a call on the state gives. [`sheetbend_core::Error::WouldBlock`] is what makes it wait.
pub(crate) type Attempted<T> = Result<T, sheetbend_core::Error>;

/// How often a thread that polls tries before it lets others have the lock: a few microseconds.
const SPINS: usize = 16;

/// How many polls of a completion queue take as long as one try of a socket.
pub(crate) const POLLS_FOR_A_CALL: usize = 16;

/// A class of descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sources {
    /// Datagrams and completions.
    Traffic,
    /// Everything else, which only the keeper watches.
    Rare,
}

/// Dropping it parts with every peer in order, and stops the keeper.
pub(crate) struct Driver {
    shared: Arc<Lock>,
    keeper: Option<JoinHandle<()>>,
}

impl Driver {
    pub(crate) fn start(state: State) -> Result<Self, Error> {
        let shared = Arc::new(Lock::new(state));
        let for_keeper = shared.clone();
        let keeper = thread::Builder::new()
            .name("sheetbend".into())
            .spawn(move || keeper::run(&for_keeper))?;
        Ok(Self { shared, keeper: Some(keeper) })
    }

    /// Makes a call that does not wait.
    #[inline]
    pub(crate) fn with<T>(&self, call: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.shared.lock();
        let outcome = call(&mut state);
        state.conclude();
        outcome
    }

    /// Repeats a call, each time that `topic` has news, until it would not block.
    #[inline]
    pub(crate) fn wait<T>(
        &self,
        topic: Topic,
        timeout: Option<Duration>,
        mut call: impl FnMut(&mut State) -> Attempted<T>,
    ) -> Result<T, Error> {
        let mut state = self.shared.lock();
        let mut deadline = None;
        let outcome = loop {
            match call(&mut state) {
                Err(sheetbend_core::Error::WouldBlock) => {}
                outcome => break outcome.map_err(Error::from),
            }
            if let Some(failure) = state.carrier.failure() {
                break Err(failure);
            } else if deadline.is_some_and(|it| it != Instant::NEVER && poll::now() >= it) {
                break Err(Error::TimedOut);
            }
            state = self.sleep(state, topic, *deadline.get_or_insert_with(|| poll::after(timeout)));
        };
        state.conclude();
        if deadline.is_some() {
            state.sleepers.hand_over();
        }
        outcome
    }

    /// Returns once there may be news, perhaps early.
    fn sleep<'s>(&'s self, mut state: Locked<'s>, topic: Topic, deadline: Instant) -> Locked<'s> {
        thread_local!(static SET: Cell<PollSet> = Cell::default());

        // Joining comes first, because settling may itself bring the news.
        let is_leader = state.sleepers.join(topic);
        state.end_burst();
        state.conclude();
        if !is_leader {
            drop(state);
            match deadline {
                Instant::NEVER => thread::park(),
                _ => thread::park_timeout((deadline - poll::now()).into()),
            }
            state = self.shared.lock();
            state.sleepers.stop_parking();
            return state;
        }

        let mut set = SET.try_with(Cell::take).unwrap_or_default();
        set.clear();
        if state.options.busy_poll {
            if self.shared.is_contended() || !state.sleepers.woken.is_empty() {
                drop(state);
                while self.shared.is_contended() {
                    thread::yield_now();
                }
                state = self.shared.lock();
            }
            keeper::relieve(&mut state);
            if state.sleepers.stop_leading() || state.spin_on_queue_pairs(topic) {
                let _ = SET.try_with(|cell| cell.set(set));
                return state;
            }
            set.spins = if state.fabric.is_some() { 1 } else { SPINS };
        } else {
            if state.sleepers.fall_asleep(&mut set) {
                state.add_sources(&mut set, Sources::Traffic);
                drop(state);
                // A poll that fails is an early wake-up.
                let _ = set.wait(deadline);
                state = self.shared.lock();
            }
            state.sleepers.stop_leading();
        }
        state.receive(&set);
        let _ = SET.try_with(|cell| cell.set(set));
        state
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        #[cfg(feature = "tokio")]
        if self.drop_elsewhere() {
            return;
        }
        self.with(State::begin_shutdown);
        // Each peer acknowledges END or is given up on, within the timeout.
        let _ = self.wait(Topic::AnyPeer, None, |state| {
            if state.is_abandoned {
                return Ok(());
            }
            state.core.release_all();
            if state.core.peer_count() == 0 {
                Ok(())
            } else {
                Err(sheetbend_core::Error::WouldBlock)
            }
        });
        self.with(State::stop);
        if let Some(keeper) = self.keeper.take() {
            // Its panic has been printed already.
            let _ = keeper.join();
        }
    }
}

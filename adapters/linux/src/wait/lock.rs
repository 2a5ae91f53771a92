//! The one lock of an endpoint.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering;
use std::sync::{PoisonError, TryLockError};

use super::progress;
use super::state::State;
use super::waiters::Woken;
use crate::os::sync::{AtomicBool, AtomicU32, Mutex, MutexGuard};

/// How many waiters are taken out from under the lock at a time.
const WAKE_BATCH: usize = 16;

pub(super) struct Lock {
    state: Mutex<State>,
    /// Threads that are blocked on it. One that spins stands back for them.
    contenders: AtomicU32,
    /// The progress thread found it taken, and has left its round to the holder.
    has_delegated_round: AtomicBool,
}

/// Dropping it unlocks, and then wakes those that have news.
pub(super) struct Locked<'l> {
    /// `None` only while it is being dropped.
    guard: Option<MutexGuard<'l, State>>,
    lock: &'l Lock,
}

impl Lock {
    pub(super) fn new(state: State) -> Self {
        Self {
            state: Mutex::new(state),
            contenders: AtomicU32::new(0),
            has_delegated_round: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn lock(&self) -> Locked<'_> {
        Locked { guard: Some(self.guard()), lock: self }
    }

    /// Locks, or else has the holder do the progress thread's round. Waiting for the lock would cost
    /// the holder several switches of context.
    pub(super) fn lock_or_delegate(&self) -> Option<Locked<'_>> {
        let guard = match self.state.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        };
        self.has_delegated_round.store(guard.is_none(), Ordering::Relaxed);
        Some(Locked { guard: Some(guard?), lock: self })
    }

    /// Whether any thread is blocked on the lock.
    pub(super) fn is_contended(&self) -> bool {
        self.contenders.load(Ordering::Relaxed) > 0
    }

    #[inline]
    fn guard(&self) -> MutexGuard<'_, State> {
        self.state.try_lock().unwrap_or_else(|_| {
            self.contenders.fetch_add(1, Ordering::Relaxed);
            let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
            self.contenders.fetch_sub(1, Ordering::Relaxed);
            state
        })
    }

    fn unlock_and_wake<'l>(&'l self, mut state: MutexGuard<'l, State>) {
        loop {
            let batch: [_; WAKE_BATCH] = std::array::from_fn(|_| state.waiters.pop_woken());
            let is_last = !state.waiters.has_woken();
            drop(state);
            batch.into_iter().map_while(|it| it).for_each(Woken::tell);
            if is_last {
                return;
            }
            state = self.guard();
        }
    }
}

impl Locked<'_> {
    /// Does what a call has left to be done, and any round that the progress thread has left.
    #[inline]
    pub(super) fn conclude(&mut self) {
        if self.engine.awaits_acknowledgements() {
            self.receive_in_passing();
        }
        self.settle();
        if self.lock.has_delegated_round.load(Ordering::Relaxed) {
            self.lock.has_delegated_round.store(false, Ordering::Relaxed);
            progress::stand_in(self);
        }
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        self.guard.as_ref().expect("it is not being dropped")
    }
}

impl DerefMut for Locked<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        self.guard.as_mut().expect("it is not being dropped")
    }
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(state) = self.guard.take_if(|state| state.waiters.has_woken()) {
            self.lock.unlock_and_wake(state);
        }
    }
}

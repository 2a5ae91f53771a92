//! Waiting in tokio's tasks.
//!
//! The keeper alone would serve them, at the cost of a hand-off between threads. So a task of the
//! endpoint's own, the *pump*, reads the descriptors on the runtime, as a leader does for threads.
//! Nothing depends on it: if the runtime stalls or ends, the keeper takes over.

use std::future::poll_fn;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;
use tokio::task::{AbortHandle, coop};

use super::lock::Lock;
use super::{Attempted, Driver, Sources, State, Topic};
use crate::Error;
use crate::os::epoll::Epoll;
use crate::os::poll::PollSet;

/// The number of the one waiter that a stream's `poll_*` methods can have on a topic.
const SOLE: u64 = 0;

#[derive(Default)]
pub(super) struct Pump {
    task: Option<AbortHandle>,
    /// The endpoint has an async handle, so its last one may be dropped on a runtime.
    is_async: bool,
}

impl Pump {
    /// The next task to wait starts another.
    pub(super) fn stop(&mut self) {
        self.task.take().inspect(|task| task.abort());
    }
}

/// Takes a future's waker off the list when the future is dropped.
struct Waiter<'d> {
    driver: &'d Driver,
    topic: Topic,
    number: u64,
    is_listed: bool,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.is_listed {
            self.driver.shared.lock().sleepers.withdraw(self.topic, self.number);
        }
    }
}

impl Driver {
    pub(crate) fn mark_async(&self) {
        self.shared.lock().pump.is_async = true;
    }

    /// [`Self::wait`], for the only task that can be waiting on `topic` this way.
    #[inline]
    pub(crate) fn poll<T>(
        &self,
        context: &mut Context<'_>,
        topic: Topic,
        call: impl FnOnce(&mut State) -> Attempted<T>,
    ) -> Poll<Result<T, Error>> {
        self.poll_as(SOLE, context, topic, call)
    }

    /// [`Self::wait`], for any number of tasks. Dropping it between calls undoes nothing.
    pub(crate) async fn until<T>(
        &self,
        topic: Topic,
        mut call: impl FnMut(&mut State) -> Attempted<T>,
    ) -> Result<T, Error> {
        static NUMBERS: AtomicU64 = AtomicU64::new(SOLE + 1);
        let mut waiter = Waiter { driver: self, topic, number: SOLE, is_listed: false };
        poll_fn(|context| {
            if waiter.number == SOLE {
                waiter.number = NUMBERS.fetch_add(1, Ordering::Relaxed);
            }
            let outcome = self.poll_as(waiter.number, context, topic, &mut call);
            waiter.is_listed |= outcome.is_pending();
            outcome
        })
        .await
    }

    #[inline]
    fn poll_as<T>(
        &self,
        number: u64,
        context: &mut Context<'_>,
        topic: Topic,
        call: impl FnOnce(&mut State) -> Attempted<T>,
    ) -> Poll<Result<T, Error>> {
        let budget = ready!(coop::poll_proceed(context));
        let mut state = self.shared.lock();
        let outcome = match call(&mut state) {
            Err(sheetbend_core::Error::WouldBlock) => state.carrier.failure().map(Err),
            outcome => Some(outcome.map_err(Error::from)),
        };
        if outcome.is_some() {
            budget.made_progress();
        } else {
            // Listing comes first, because settling may itself bring the news.
            state.sleepers.enlist(topic, number, context.waker());
            state.end_burst();
            if state.pump.task.as_ref().is_none_or(AbortHandle::is_finished) {
                state.pump.task = self.start_pump(&state);
            }
        }
        state.conclude();
        outcome.map_or(Poll::Pending, Poll::Ready)
    }

    fn start_pump(&self, state: &State) -> Option<AbortHandle> {
        let (runtime, mut sources) = (Handle::try_current().ok()?, PollSet::default());
        state.add_sources(&mut sources, Sources::Traffic);
        // Unlike copies of the descriptors, this does not keep the port bound after the endpoint.
        let any = Epoll::watching(&sources).ok()?;
        // SAFETY: It owns its descriptor, and never changes it.
        let any = unsafe { AsyncFd::register_with_interest(any, Interest::READABLE) }.ok()?;
        sources.assume_ready();
        Some(runtime.spawn(pump(Arc::downgrade(&self.shared), any, sources)).abort_handle())
    }

    /// Moves the parting with peers, which waits, off a runtime's thread. It says whether it did.
    pub(super) fn drop_elsewhere(&mut self) -> bool {
        let was_async = self.with(|state| {
            state.pump.stop();
            std::mem::take(&mut state.pump.is_async)
        });
        let Some(runtime) = Handle::try_current().ok().filter(|_| was_async) else { return false };
        let this = Self { shared: self.shared.clone(), keeper: self.keeper.take() };
        // A runtime that is ending drops the closure instead, which comes to the same.
        runtime.spawn_blocking(move || drop(this));
        true
    }
}

async fn pump(shared: Weak<Lock>, any: AsyncFd<Epoll>, sources: PollSet) -> io::Result<()> {
    let step = || {
        let Some(shared) = shared.upgrade() else { return false };
        let mut state = shared.lock();
        state.sleepers.note_led();
        let has_more = state.receive(&sources);
        state.conclude();
        has_more
    };
    loop {
        any.readable().await?.clear_ready();
        while step() {
            tokio::task::yield_now().await;
        }
    }
}

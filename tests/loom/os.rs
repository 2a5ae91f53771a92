//! The adapter's `os` module, on Loom's threads and locks.
//!
//! Time is virtual. The sleeper with the earliest deadline lets the other threads run, and then moves
//! the clock there. The others block for real, and Loom reports a deadlock if nothing wakes them.

use std::borrow::Borrow;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use loom::sync::atomic::{AtomicU64, Ordering};
use loom::sync::mpsc::{Sender, channel};
use sheetbend_core::Instant;

struct Sleeper {
    descriptors: Vec<Descriptor>,
    until: Instant,
    /// It is taken by whoever wakes the sleeper.
    waker: Cell<Option<Sender<()>>>,
}

// Loom runs all its threads on one real thread, so they share these. It switches between them only
// in its own types, so what a call does here after its one atomic step is part of that step.
thread_local! {
    static NOW: Cell<Instant> = const { Cell::new(Instant::ZERO) };
    /// For each descriptor, when it becomes ready, and an atomic that orders the calls on it.
    static DESCRIPTORS: RefCell<Vec<(Instant, Rc<AtomicU64>)>> = const { RefCell::new(Vec::new()) };
    static SLEEPERS: RefCell<Vec<Rc<Sleeper>>> = const { RefCell::new(Vec::new()) };
}

/// Starts an execution.
pub(crate) fn boot() {
    NOW.set(Instant::from_nanos(1_000_000_000));
    DESCRIPTORS.take();
}

/// Wakes the blocked sleepers that are `meant`.
fn wake(meant: impl Fn(&Sleeper) -> bool) {
    let sleepers = SLEEPERS.with_borrow(Vec::clone);
    let wakers: Vec<_> =
        sleepers.iter().filter(|it| meant(it)).flat_map(|it| it.waker.take()).collect();
    wakers.into_iter().for_each(|waker| waker.send(()).unwrap());
}

fn earliest_deadline() -> Instant {
    SLEEPERS
        .with_borrow(|sleepers| sleepers.iter().map(|it| it.until).fold(Instant::NEVER, Ord::min))
}

/// Sleeps until `until`, or until one of `descriptors` changes. It may return earlier.
fn sleep(descriptors: Vec<Descriptor>, until: Instant) {
    let is_earliest = until != Instant::NEVER && until <= earliest_deadline();
    let (waker, woken) = channel();
    let waker = Cell::new((!is_earliest).then_some(waker));
    let sleeper = Rc::new(Sleeper { descriptors, until, waker });
    SLEEPERS.with_borrow_mut(|sleepers| sleepers.push(sleeper.clone()));
    if is_earliest {
        loom::thread::yield_now();
        let is_ready = sleeper.descriptors.iter().any(|it| it.ready_at() <= clock::now());
        if !is_ready && until == earliest_deadline() {
            NOW.set(clock::now().max(until));
        }
    } else {
        woken.recv().unwrap();
    }
    SLEEPERS.with_borrow_mut(|sleepers| sleepers.retain(|it| !Rc::ptr_eq(it, &sleeper)));
    let next = earliest_deadline();
    wake(|it| it.until == next && next != Instant::NEVER);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Descriptor(usize);

impl Descriptor {
    pub(crate) fn open() -> Self {
        let order = Rc::new(AtomicU64::new(0));
        DESCRIPTORS.with_borrow_mut(|all| all.push((Instant::NEVER, order)));
        Self(DESCRIPTORS.with_borrow(Vec::len) - 1)
    }

    /// Says whether it was ready, and if so makes it no longer so.
    pub(crate) fn take(self) -> bool {
        self.step();
        let is_ready = self.ready_at() <= clock::now();
        if is_ready {
            DESCRIPTORS.with_borrow_mut(|all| all[self.0].0 = Instant::NEVER);
        }
        is_ready
    }

    /// Makes it ready from `instant` on.
    pub(crate) fn set(self, instant: Instant) {
        self.step();
        DESCRIPTORS.with_borrow_mut(|all| all[self.0].0 = instant);
        wake(|it| instant < it.until && it.descriptors.contains(&self));
    }

    fn ready_at(self) -> Instant {
        DESCRIPTORS.with_borrow(|all| all[self.0].0)
    }

    /// Lets Loom switch threads, and tells it that this call's order among the descriptor's matters.
    fn step(self) {
        DESCRIPTORS.with_borrow(|all| all[self.0].1.clone()).fetch_add(1, Ordering::SeqCst);
    }
}

pub(crate) mod clock {
    use super::*;

    pub(crate) fn now() -> Instant {
        NOW.get()
    }

    pub(crate) fn after(timeout: Option<std::time::Duration>) -> Instant {
        timeout.map_or(Instant::NEVER, |timeout| now() + timeout.into())
    }
}

pub(crate) mod event {
    use std::io;

    use super::*;

    pub(crate) struct EventFd(Descriptor);
    pub(crate) type TimerFd = EventFd;

    impl EventFd {
        pub(crate) fn new() -> io::Result<Self> {
            Ok(Self(Descriptor::open()))
        }

        pub(crate) fn signal(&self) {
            self.0.set(Instant::ZERO);
        }

        pub(crate) fn reset(&self) {
            self.0.set(Instant::NEVER);
        }

        pub(crate) fn set(&self, delay: std::time::Duration) {
            self.0.set(clock::after(Some(delay)));
        }
    }

    impl Borrow<Descriptor> for EventFd {
        fn borrow(&self) -> &Descriptor {
            &self.0
        }
    }
}

pub(crate) mod poll {
    use super::*;

    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(crate) enum Sources {
        Traffic,
        Rare,
    }

    #[derive(Default)]
    pub(crate) struct PollSet(Vec<(Descriptor, bool)>);

    impl PollSet {
        pub(crate) fn clear(&mut self) {
            self.0.clear();
        }

        pub(crate) fn add(&mut self, source: &impl Borrow<Descriptor>) {
            self.0.push((*source.borrow(), false));
        }

        pub(crate) fn is_ready(&self, source: &impl Borrow<Descriptor>) -> bool {
            self.0.contains(&(*source.borrow(), true))
        }

        /// Whether a read is worth trying: `source` is ready, or was not watched.
        pub(crate) fn may_be_ready(&self, source: &Descriptor) -> bool {
            !self.0.contains(&(*source, false))
        }

        pub(crate) fn wait(&mut self, deadline: Instant) -> std::io::Result<bool> {
            let descriptors: Vec<_> = self.0.iter().map(|&(descriptor, _)| descriptor).collect();
            descriptors.iter().for_each(|descriptor| descriptor.step());
            loop {
                let until = descriptors.iter().map(|it| it.ready_at()).fold(deadline, Ord::min);
                if until <= clock::now() {
                    break;
                }
                sleep(descriptors.clone(), until);
            }
            for (descriptor, is_ready) in &mut self.0 {
                *is_ready = descriptor.ready_at() <= clock::now();
            }
            Ok(self.0.iter().any(|&(_, is_ready)| is_ready))
        }
    }
}

pub(crate) mod sync {
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU32};
    pub(crate) use loom::sync::{Mutex, MutexGuard};

    /// Loom cannot park with a timeout, so here a thread parks on a descriptor of its own.
    pub(crate) mod thread {
        pub(crate) use loom::thread::{Builder, JoinHandle, yield_now};

        use super::super::poll::PollSet;
        use super::super::*;

        #[derive(Clone)]
        pub(crate) struct Thread(Descriptor);

        loom::thread_local!(static TOKEN: Descriptor = Descriptor::open());

        impl Thread {
            pub(crate) fn id(&self) -> Descriptor {
                self.0
            }

            pub(crate) fn unpark(&self) {
                self.0.set(Instant::ZERO);
            }
        }

        pub(crate) fn current() -> Thread {
            Thread(TOKEN.with(|token| *token))
        }

        pub(crate) fn park() {
            park_until(Instant::NEVER);
        }

        pub(crate) fn park_timeout(timeout: std::time::Duration) {
            park_until(clock::after(Some(timeout)));
        }

        fn park_until(deadline: Instant) {
            let (token, mut set) = (current().0, PollSet::default());
            set.add(&token);
            set.wait(deadline).unwrap();
            token.set(Instant::NEVER);
        }
    }
}

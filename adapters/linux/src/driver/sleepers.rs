//! Who is waiting for what, and how each is woken.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::thread::{self, Thread};

use sheetbend_core::{Duration, Instant};

use super::Sources;
use super::keeper::{GRACE, TICK};
use crate::os::poll::{Alarm, Bell, PollSet};

/// How late the keeper may be with a timer, rather than be woken to reconsider.
const LATENESS: Duration = Duration::from_micros(100);

/// What a call waits for. The numbers are slots in the core's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    /// Bytes or the end of a stream. It is apart so that acknowledgements wake no reader.
    Readable(usize),
    /// Room in a stream, likewise.
    Writable(usize),
    /// Anything else about a connection or a large message.
    Connection(usize),
    Listener(usize),
    Peer(usize),
    AnyPeer,
}

/// A thread or a task that has news. It is told once the lock is free, or it would only block on it.
pub(super) enum Woken {
    Thread(Thread),
    Task(Waker),
}

impl Woken {
    pub(super) fn tell(self) {
        match self {
            Self::Thread(thread) => thread.unpark(),
            Self::Task(waker) => waker.wake(),
        }
    }
}

/// The waiting thread that sleeps on the descriptors, and reads them for everyone.
struct Leader {
    topic: Topic,
    is_woken: bool,
    is_asleep: bool,
}

/// What the keeper last decided.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    /// Application threads have been leading. It looks again shortly.
    Checking,
    /// A thread is polling, and serves the timers. The alarm rings soon after it stops.
    StandingBy,
    /// A leader has been asleep for a while, and will say when it leaves.
    Resting,
    /// The application is away, so it reads the descriptors itself.
    Watching,
}

pub(super) struct Sleepers {
    leader: Option<Leader>,
    leader_bell: Bell,
    parked: Vec<(Topic, Thread)>,
    /// Each with the number that it can be withdrawn by.
    tasks: HashMap<Topic, Vec<(u64, Waker)>>,
    pub(super) woken: Vec<Woken>,
    /// A thread or a task has taken the lead since the keeper last looked.
    was_led: bool,
    /// Likewise, and it polled.
    was_polled: bool,
    /// When such a thread is next to put off the alarm.
    renew_at: Instant,
    pub(super) alarm: Arc<Alarm>,
    duty: Duty,
    keeper_bell: Bell,
    keeper_wakes_at: Instant,
}

impl Sleepers {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            leader: None,
            leader_bell: Bell::new()?,
            parked: Vec::new(),
            tasks: HashMap::new(),
            woken: Vec::new(),
            was_led: false,
            was_polled: false,
            renew_at: Instant::ZERO,
            alarm: Arc::new(Alarm::new()?),
            duty: Duty::Checking,
            keeper_bell: Bell::new()?,
            keeper_wakes_at: Instant::ZERO,
        })
    }

    #[inline]
    pub(super) fn is_awaited(&self, topic: Topic) -> bool {
        self.leader.as_ref().is_some_and(|it| it.topic == topic)
            || self.parked.iter().any(|it| it.0 == topic)
            || self.tasks.get(&topic).is_some_and(|tasks| !tasks.is_empty())
    }

    #[inline]
    pub(super) fn wake(&mut self, topic: Topic) {
        self.wake_threads(|wanted| wanted == topic);
        if !self.tasks.is_empty()
            && let Some(tasks) = self.tasks.get_mut(&topic)
        {
            self.woken.extend(tasks.drain(..).map(|(_, waker)| Woken::Task(waker)));
        }
    }

    /// For rare news: it looks at every task.
    pub(super) fn wake_if(&mut self, is_meant: impl Fn(Topic) -> bool) {
        self.wake_threads(&is_meant);
        for (_, tasks) in self.tasks.iter_mut().filter(|(topic, _)| is_meant(**topic)) {
            self.woken.extend(tasks.drain(..).map(|(_, waker)| Woken::Task(waker)));
        }
    }

    #[inline]
    fn wake_threads(&mut self, is_meant: impl Fn(Topic) -> bool) {
        if let Some(leader) = self.leader.as_mut().filter(|it| !it.is_woken && is_meant(it.topic)) {
            leader.is_woken = true;
            if leader.is_asleep {
                self.leader_bell.ring();
            }
        }
        for (_, thread) in self.parked.extract_if(.., |(topic, _)| is_meant(*topic)) {
            self.woken.push(Woken::Thread(thread));
        }
    }

    /// Has `waker` woken by the next news of `topic`, in place of any earlier one with `number`.
    #[cfg(feature = "tokio")]
    pub(super) fn enlist(&mut self, topic: Topic, number: u64, waker: &Waker) {
        self.withdraw(topic, number);
        self.tasks.entry(topic).or_default().push((number, waker.clone()));
        self.note_led();
    }

    /// Keeps the keeper off the descriptors for now.
    #[inline]
    pub(super) fn note_led(&mut self) {
        self.was_led = true;
    }

    /// Keeps the keeper asleep for now, and says whether its round is due.
    #[inline]
    pub(super) fn note_polled(&mut self, now: Instant) -> bool {
        self.was_polled = true;
        let is_due = self.duty == Duty::StandingBy && now >= self.renew_at;
        if is_due {
            self.renew_at = now + TICK;
            self.alarm.set(GRACE);
        } else if self.duty == Duty::Checking {
            self.rouse_keeper();
        }
        is_due
    }

    #[cfg(feature = "tokio")]
    pub(super) fn withdraw(&mut self, topic: Topic, number: u64) {
        if let Some(tasks) = self.tasks.get_mut(&topic) {
            tasks.retain(|(listed, _)| *listed != number);
        }
    }

    /// Makes this thread the leader if there is none, and says so. Otherwise it is to park.
    pub(super) fn join(&mut self, topic: Topic) -> bool {
        if self.leader.is_some() {
            self.parked.push((topic, thread::current()));
            return false;
        }
        self.leader = Some(Leader { topic, is_woken: false, is_asleep: false });
        self.note_led();
        true
    }

    /// Whether the leader may sleep, because nothing has woken it since it joined.
    pub(super) fn fall_asleep(&mut self, set: &mut PollSet) -> bool {
        set.add(&self.leader_bell);
        self.leader.as_mut().filter(|it| !it.is_woken).map(|it| it.is_asleep = true).is_some()
    }

    /// Says whether the leader had been woken.
    pub(super) fn stop_leading(&mut self) -> bool {
        let woken = self.leader.take().filter(|leader| leader.is_woken);
        if woken.as_ref().is_some_and(|leader| leader.is_asleep) {
            self.leader_bell.silence();
        }
        woken.is_some()
    }

    pub(super) fn stop_parking(&mut self) {
        let this = thread::current().id();
        self.parked.retain(|(_, thread)| thread.id() != this);
    }

    /// A thread that waited is leaving. Someone must go on reading the descriptors.
    pub(super) fn hand_over(&mut self) {
        match (&self.leader, self.parked.last()) {
            (None, Some((_, thread))) => self.woken.push(Woken::Thread(thread.clone())),
            (None, None) if self.duty == Duty::Resting => self.rouse_keeper(),
            _ => {}
        }
    }

    /// Makes sure that the keeper looks again by `deadline`, or within its grace.
    #[inline]
    pub(super) fn remind_keeper(&mut self, deadline: Instant) {
        if deadline + LATENESS < self.keeper_wakes_at && self.duty != Duty::StandingBy {
            self.rouse_keeper();
        }
    }

    /// The keeper has gone back to sleep without the lock, until `deadline` at the latest.
    pub(super) fn postpone_keeper(&mut self, deadline: Instant) {
        if self.keeper_wakes_at != Instant::ZERO {
            self.keeper_wakes_at = deadline;
        }
    }

    pub(super) fn rouse_keeper(&mut self) {
        if std::mem::take(&mut self.keeper_wakes_at) != Instant::ZERO {
            self.keeper_bell.ring();
        }
    }

    /// The keeper has woken, and decides what to do next.
    pub(super) fn review_duty(&mut self, has_alarm_rung: bool) -> Duty {
        if std::mem::take(&mut self.keeper_wakes_at) == Instant::ZERO {
            self.keeper_bell.silence();
        }
        let was_led = std::mem::take(&mut self.was_led) && !has_alarm_rung;
        self.duty = match (was_led, std::mem::take(&mut self.was_polled), &self.leader) {
            (true, true, _) => Duty::StandingBy,
            (true, false, _) => Duty::Checking,
            (false, _, Some(_)) => Duty::Resting,
            (false, _, None) => Duty::Watching,
        };
        self.duty
    }

    pub(super) fn keeper_sleeps(&mut self, set: &mut PollSet, until: Instant) {
        set.add(&self.keeper_bell);
        if self.duty == Duty::StandingBy {
            set.add(&*self.alarm);
        }
        self.keeper_wakes_at = until;
    }
}

impl Duty {
    pub(super) fn sources(self) -> &'static [Sources] {
        if self == Self::Watching { &[Sources::Rare, Sources::Traffic] } else { &[Sources::Rare] }
    }
}

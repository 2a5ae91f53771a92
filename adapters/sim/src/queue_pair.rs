//! A reliable-connected queue pair that forgives nothing.

use std::collections::VecDeque;
use std::ops::Range;

use sheetbend_core::socket::{Completion, ReceiveWork, SendWork, Settings};

use crate::GuardedMemory;

/// How many entries a queue pair's queues have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Depths {
    /// The send queue.
    pub sends: usize,
    /// The receive queue.
    pub receives: usize,
    /// The completion queue that both share.
    pub completions: usize,
}

impl Depths {
    /// Exactly what a stream with `settings` says that it needs.
    pub fn of(settings: &Settings) -> Self {
        let (sends, receives) = (settings.send_depth() as usize, settings.receive_depth() as usize);
        Self { sends, receives, completions: sends + receives }
    }
}

/// One of a queue pair's two queues. Their completions have no mutual order, so each is polled
/// apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The send queue.
    Send,
    /// The receive queue.
    Receive,
}

/// One end of an RC connection. Nothing moves until the test says so.
///
/// It panics when a queue overflows, a buffer is posted twice, or a send finds no receive or one
/// that is too small. An unsignalled send keeps its slot and its buffer until a later send's
/// completion has been polled.
#[derive(Debug)]
pub struct QueuePair {
    depths: Depths,
    sends: Queue<SendWork>,
    /// With each, what arrived in it.
    receives: Queue<(ReceiveWork, Completion)>,
    completions: usize,
    has_failed: bool,
}

/// Work that holds a slot. The device is done with the first `done`.
#[derive(Debug)]
struct Queue<T> {
    work: VecDeque<T>,
    done: usize,
}

fn span(offset: usize, length: u32) -> Range<usize> {
    offset..offset + length as usize
}

impl QueuePair {
    /// A queue pair with nothing posted.
    pub fn new(depths: Depths) -> Self {
        Self {
            depths,
            sends: Queue { work: VecDeque::new(), done: 0 },
            receives: Queue { work: VecDeque::new(), done: 0 },
            completions: 0,
            has_failed: false,
        }
    }

    /// Posts a send.
    pub fn post_send(&mut self, memory: &mut GuardedMemory, work: SendWork) {
        assert!(self.sends.work.len() < self.depths.sends, "the send queue overflows");
        memory.lend(span(work.offset, work.length));
        self.sends.work.push_back(work);
    }

    /// Posts a receive.
    pub fn post_receive(&mut self, memory: &mut GuardedMemory, work: ReceiveWork) {
        assert!(self.receives.work.len() < self.depths.receives, "the receive queue overflows");
        memory.lend(span(work.offset, work.length));
        self.receives.work.push_back((work, Completion::new(work.id, 0, 0)));
    }

    /// Carries the oldest waiting send to `remote`, reading its buffer only now. Says whether
    /// there was one.
    pub fn transmit(
        &mut self,
        memory: &mut GuardedMemory,
        remote: &mut Self,
        remote_memory: &mut GuardedMemory,
    ) -> bool {
        let is_up = !self.has_failed && !remote.has_failed;
        let Some(&send) = self.sends.work.get(self.sends.done).filter(|_| is_up) else {
            return false;
        };
        let posted = remote.receives.work.get_mut(remote.receives.done);
        let (receive, completion) = posted.expect("a send finds no receive posted");
        assert!(send.length <= receive.length, "a send is larger than its receive");
        let bytes = memory.device_view(span(send.offset, send.length));
        remote_memory.device_view(span(receive.offset, send.length)).copy_from_slice(bytes);
        (completion.length, completion.immediate) = (send.length, send.immediate);
        remote.receives.done += 1;
        remote.add_completion();
        self.sends.done += 1;
        if send.is_signalled {
            self.add_completion();
        }
        true
    }

    /// Takes the oldest successful completion of one side, and gives back the buffers it covers.
    pub fn poll(&mut self, memory: &mut GuardedMemory, side: Side) -> Option<Completion> {
        let completion = match side {
            Side::Send => {
                let mut done = self.sends.work.range(..self.sends.done);
                let last = done.position(|work| work.is_signalled)?;
                // Only the identifier means anything in a send's completion.
                let junk = Completion::new(self.sends.work[last].id, !0, !0);
                for work in self.sends.work.drain(..=last) {
                    memory.reclaim(span(work.offset, work.length));
                }
                self.sends.done -= last + 1;
                junk
            }
            Side::Receive => {
                self.receives.done = self.receives.done.checked_sub(1)?;
                let (work, completion) = self.receives.work.pop_front()?;
                memory.reclaim(span(work.offset, work.length));
                completion
            }
        };
        self.completions -= 1;
        Some(completion)
    }

    /// Moves to the error state, where nothing more is carried. All work that is not done then
    /// completes with an error, signalled or not, and the completion queue must have room for it.
    pub fn fail(&mut self) {
        if !std::mem::replace(&mut self.has_failed, true) {
            let flushed = self.sends.work.len() - self.sends.done + self.receives.work.len()
                - self.receives.done;
            (0..flushed).for_each(|_| self.add_completion());
        }
    }

    fn add_completion(&mut self) {
        assert!(self.completions < self.depths.completions, "the completion queue overflows");
        self.completions += 1;
    }
}

//! The express paths of the peer layer: see `express!`.

use super::lifecycle::Phase;
use super::receiver::Owed;
use super::timing::{coarse, stamp};
use super::{Label, Peers, Transmit};
use crate::storage::pool::{Frame, List};
use crate::storage::{Memory, NONE};
use crate::wire::{HEADER_SIZE, Header, Kind, split};
use crate::{Address, Instant};

/// A stream's frame from an open peer. It is the next in order, and none is held behind it.
pub(crate) struct Expected<'d> {
    pub(crate) peer: u32,
    pub(crate) header: &'d Header,
    pub(crate) body: &'d [u8],
}

impl<M: Memory> Peers<'_, M> {
    /// Queues a frame for each body. Only the first has the label's word.
    #[inline]
    pub(crate) fn send_run<'b>(
        &mut self,
        index: u32,
        label: Label,
        bodies: impl Iterator<Item = &'b [u8]>,
    ) -> Option<()> {
        let (sender, mut model) = (&mut self.slots.get_mut(index as usize)?.sender, Frame::BLANK);
        label.apply(&mut model);
        for body in bodies {
            let id = self.pool.store(model, body)?;
            if sender.enqueue(&mut self.pool, id) {
                self.ready.push(index);
            }
            model.word = 0;
        }
        Some(())
    }

    /// Queues a frame, if it has a body and the queue is empty.
    #[inline(always)]
    pub(crate) fn send_lone(&mut self, index: u32, id: u32, label: Label) -> Option<()> {
        let sender = &mut self.slots.get_mut(index as usize)?.sender;
        label.apply(self.pool.frame_mut(id).filter(|it| it.length > 0 && sender.queue.is_empty())?);
        (sender.queue, sender.unsent) = (List { head: id, tail: id }, id);
        self.ready.push(index);
        Some(())
    }

    /// Sends the only queued frame of the only ready peer.
    #[inline(always)]
    pub(crate) fn transmit_lone(&mut self) -> Option<(u32, u32)> {
        let (index, now) = (self.ready.sole()?, self.now);
        let slot = self.slots.get_mut(index as usize)?;
        let (id, sender) = (slot.sender.unsent, &slot.sender);
        let is_idle = (sender.queue.head, sender.queue.tail) == (id, id) && !sender.call_due;
        let is_free = sender.congestion.frames() > 2 && now >= slot.paced_until;
        if !(is_idle
            && is_free
            && matches!(slot.phase, Phase::Open)
            && slot.receiver.early.is_empty())
        {
            return None;
        }
        let (frame, header) = self.pool.header_mut(id).filter(|(frame, _)| frame.length > 0)?;
        // Nothing is in flight. Saying so lets the compiler drop most of what follows.
        (slot.sender.in_flight, slot.sender.lost, slot.sender.unrequested) = (0, 0, 0);
        let run = slot.sender.start_run(slot.header(Kind::STREAM, now), stamp(now));
        let bytes = HEADER_SIZE as u64 + u64::from(frame.length);
        *header = slot.sender.launch(frame, &run);
        (slot.progress_at, slot.receiver.owed) = (coarse(now), Owed::Nothing);
        slot.restart_timer(now, &self.timing);
        self.timers.arm(index, slot.resend_at);
        self.counters.count(index, |counters| {
            (counters.bytes_sent, counters.frames_sent) =
                (counters.bytes_sent + bytes, counters.frames_sent + 1);
        });
        self.ready.pop();
        Some((index, id))
    }

    #[inline(always)]
    pub(crate) fn expect<'d>(&self, from: &Address, datagram: &'d [u8]) -> Option<Expected<'d>> {
        let (header, body) = split::<Header>(datagram).ok()?;
        let peer = header.route.slot.get();
        let slot = self.slot(peer)?;
        let is_from_peer = slot.route.token == header.route.token && slot.address == *from;
        let is_next = slot.receiver.is_next(header) && slot.receiver.early.is_empty();
        (header.kind == Kind::STREAM
            && matches!(slot.phase, Phase::Open)
            && is_from_peer
            && is_next)
            .then_some(Expected { peer, header, body })
    }

    /// Takes the packet if it acknowledges nothing new, or the one queued frame, which is data of
    /// `owner`. It says whether it was the latter.
    #[inline(always)]
    pub(crate) fn take_expected(&mut self, packet: &Expected<'_>, owner: u32) -> Option<bool> {
        let Expected { peer, header, body } = *packet;
        let slot = self.slots.get_mut(peer as usize)?;
        let sender = &mut slot.sender;
        if header.acknowledged.get() != sender.next.0 {
            return None;
        }
        let is_answer = sender.outstanding() > 0;
        if is_answer {
            let List { head, tail } = sender.queue;
            let is_data =
                |it: &&Frame| it.kind == Kind::STREAM && it.length > 0 && it.owner == owner;
            let frame = self.pool.frame(head).filter(is_data).filter(|_| head == tail)?;
            sender.complete_lone(frame, header, (stamp(self.now), &self.timing))?;
            slot.resend_at = Instant::NEVER;
            self.pool.release_buffered(head);
        } else if sender.unsent != NONE {
            return None;
        }
        slot.heard_at = self.now;
        match slot.receiver.take_next(header, stamp(self.now)) {
            Some(Owed::Now) => self.ready.push(peer),
            Some(_) => self.timers.arm(peer, self.now + self.timing.acknowledgement_delay),
            None => {}
        }
        self.counters.count(peer, |counters| counters.receive(HEADER_SIZE + body.len()));
        Some(is_answer)
    }

    #[inline(always)]
    pub(crate) fn lone_transmit(&self, (index, id): (u32, u32)) -> Option<Transmit<'_, M>> {
        let traffic_class = self.pool.frame(id)?.traffic_class;
        Some(Transmit::of_one(
            self.slot(index)?.address,
            traffic_class,
            &self.pool,
            self.pool.datagram(id)?,
        ))
    }
}

//! Chooses what to send next, and writes its headers.

use zerocopy::{FromZeros, IntoBytes};

use super::Peers;
use super::receiver::Owed;
use super::sender::Sender;
use super::timing::{coarse, from_ticks, stamp};
use crate::storage::pool::{Frame, Pool};
use crate::storage::{Memory, NONE, copy};
use crate::wire::{Cookie, HEADER_SIZE, Kind};
use crate::{Address, Instant};

/// Datagrams for one address, as an iterator. All but the last have the same size, so one
/// segmentation-offload send can take them, and they are usually adjacent in memory.
///
/// They count as sent: dropping some is the same as the network losing them.
pub struct Transmit<'e, M = &'e mut [u8]> {
    /// Where they go.
    pub to: Address,
    /// The IP traffic class to send them with.
    pub traffic_class: u8,
    pool: &'e Pool<'e, M>,
    next: u32,
    frames: u32,
    /// The one datagram, if there are no `frames`.
    extra: &'e [u8],
}

#[cfg(feature = "express")]
impl<'e, M> Transmit<'e, M> {
    #[inline]
    pub(super) fn of_one(
        to: Address,
        traffic_class: u8,
        pool: &'e Pool<'e, M>,
        extra: &'e [u8],
    ) -> Self {
        Self { to, traffic_class, pool, next: NONE, frames: 0, extra }
    }
}

impl<'e, M: Memory> Iterator for Transmit<'e, M> {
    type Item = &'e [u8];

    #[inline]
    fn next(&mut self) -> Option<&'e [u8]> {
        if self.frames == 0 {
            return Some(core::mem::take(&mut self.extra)).filter(|extra| !extra.is_empty());
        }
        self.frames -= 1;
        let id = self.next;
        self.next = self.pool.frame(id)?.next;
        self.pool.datagram(id)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let count = self.frames as usize + usize::from(!self.extra.is_empty());
        (count, Some(count))
    }
}

impl<M: Memory> ExactSizeIterator for Transmit<'_, M> {}

/// A run of frames in the pool, or else `extra` bytes of scratch.
struct Plan {
    first: u32,
    frames: u32,
    extra: usize,
    traffic_class: u8,
}

impl Plan {
    fn scratch(extra: usize) -> Self {
        Self { first: NONE, frames: 0, extra, traffic_class: 0 }
    }
}

impl<M: Memory> Peers<'_, M> {
    #[inline]
    pub(crate) fn wants_to_transmit(&self) -> bool {
        self.ready.len() > 0
    }

    /// Peers take turns, one run each.
    #[inline(never)]
    pub(crate) fn poll_transmit(&mut self, max_datagrams: u32) -> Option<Transmit<'_, M>> {
        let (index, plan) = loop {
            let index = self.ready.pop()?;
            if let Some(plan) = self.plan(index, max_datagrams) {
                break (index, plan);
            }
        };
        let slot = self.slots.get(index as usize)?;
        if slot.has_work() {
            self.ready.push(index);
        }
        Some(Transmit {
            to: slot.address,
            traffic_class: plan.traffic_class,
            pool: &self.pool,
            next: plan.first,
            frames: plan.frames,
            extra: self.scratch.get(..plan.extra)?,
        })
    }

    #[inline]
    fn plan(&mut self, index: u32, max_datagrams: u32) -> Option<Plan> {
        let slot = self.slots.get_mut(index as usize)?;
        // Only an ACK has room for ranges.
        let has_ranges = slot.receiver.owed == Owed::Now && !slot.receiver.early.is_empty();
        let allowance = slot.sender.allowance().min(max_datagrams.max(1));
        if allowance > 0 && slot.phase.is_established() && !has_ranges {
            if self.now >= slot.paced_until {
                return self.plan_frames(index, allowance);
            }
            self.timers.arm(index, slot.paced_until);
        }
        self.stage_due(index, has_ranges).map(Plan::scratch)
    }

    /// Stages the greeting, ping or acknowledgement that is due, if one is.
    #[inline(never)]
    fn stage_due(&mut self, index: u32, has_ranges: bool) -> Option<usize> {
        let slot = self.slots.get_mut(index as usize).filter(|slot| slot.phase.is_live())?;
        let is_call = !has_ranges && core::mem::take(&mut slot.sender.call_due);
        if !is_call && slot.receiver.owed != Owed::Now {
            return None;
        }
        slot.receiver.owed = Owed::Nothing;
        if slot.phase.is_dialing() {
            slot.restart_timer(self.now, &self.timing);
            self.timers.arm(index, slot.resend_at);
            return Some(self.hello(index, &Cookie::new_zeroed()));
        } else if is_call {
            let time = self.now.as_nanos();
            return self.stage_header(index, Kind::PING, zerocopy::transmute!(time.to_be_bytes()));
        }
        let ranges = slot.receiver.ranges(&self.pool);
        let length = self.stage_header(index, Kind::ACK, FromZeros::new_zeroed())?;
        Some(length + copy(self.scratch.get_mut(length..)?, ranges.as_bytes()))
    }

    #[inline]
    fn plan_frames(&mut self, index: u32, allowance: u32) -> Option<Plan> {
        let now = self.now;
        let slot = self.slots.get_mut(index as usize)?;
        if slot.sender.outstanding() == 0 {
            slot.progress_at = coarse(now);
        }
        let first = slot.sender.front(&self.pool)?;
        let Frame { flight, traffic_class, length, .. } = *self.pool.frame(first)?;
        let run = slot.sender.start_run(slot.header(Kind::STREAM, now), stamp(now));
        let (mut id, mut sent, mut last) = (first, 0, length);
        if length == 0 {
            // A frame without a body has no buffer for its header.
            let header = slot.sender.launch(self.pool.frame_mut(id)?, &run);
            copy(&mut self.scratch, header.as_bytes());
            sent = 1;
        }
        while length > 0
            && let Some((frame, header)) = self.pool.header_mut(id)
            && (frame.flight, frame.traffic_class) == (flight, traffic_class)
            && (1..=length).contains(&frame.length)
        {
            (id, last, sent) = (frame.next, frame.length, sent + 1);
            *header = slot.sender.launch(frame, &run);
            if last < length || sent == allowance {
                break;
            }
        }

        let bytes = sent * (HEADER_SIZE as u32 + u32::from(length)) - u32::from(length - last);
        self.counters.count(index, |counters| {
            counters.bytes_sent += u64::from(bytes);
            counters.frames_sent += u64::from(sent);
            if run.is_resend {
                counters.frames_resent += u64::from(sent);
            }
        });
        slot.receiver.owed = Owed::Nothing;
        let Sender { congestion, in_flight, rtt, .. } = slot.sender;
        if let Some(pause) = congestion.pause(sent, in_flight.into(), rtt) {
            slot.paced_until = now + from_ticks(pause.min(self.timing.longest_pause().into()));
        }
        if slot.resend_at == Instant::NEVER || run.is_resend {
            slot.restart_timer(now, &self.timing);
            self.timers.arm(index, slot.resend_at);
        }
        let (frames, extra) = if length == 0 { (0, HEADER_SIZE) } else { (sent, 0) };
        Some(Plan { first, frames, extra, traffic_class })
    }
}

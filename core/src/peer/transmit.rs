//! Chooses what to send next, and writes its headers.

use zerocopy::{FromZeros, IntoBytes};

use super::Peers;
use super::lifecycle::Phase;
use super::receiver::Owed;
use super::rtt::{from_ticks, stamp};
use super::sender::LOST;
use crate::storage::pool::Pool;
use crate::storage::{Memory, NONE, copy};
use crate::wire::{Cookie, HEADER_SIZE, Header, Kind};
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
    /// A last datagram that is not in the pool, or nothing.
    extra: &'e [u8],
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

/// A run of frames in the pool, then `extra` bytes of scratch.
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
    #[inline]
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
        if !slot.phase.is_established() {
            return self.plan_greeting(index);
        }
        let must_acknowledge = slot.receiver.owed == Owed::Now;
        // Only an ACK has room for ranges.
        if must_acknowledge && !slot.receiver.early.is_empty() {
            return self.plan_acknowledgement(index);
        }
        let allowance = slot.sender.allowance().min(max_datagrams.max(1));
        if allowance > 0 {
            if self.now >= slot.paced_until {
                return self.plan_frames(index, allowance);
            }
            self.timers.arm(index, slot.paced_until);
        }
        if core::mem::take(&mut slot.call_due) {
            let time = self.now.as_nanos();
            let (target, word) = (((time >> 32) as u32).into(), (time as u32).into());
            let ping = Header { target, word, ..slot.header(Kind::PING, self.now) };
            slot.receiver.owed = Owed::Nothing;
            return Some(Plan::scratch(self.stage(&ping).len()));
        }
        if must_acknowledge { self.plan_acknowledgement(index) } else { None }
    }

    fn plan_greeting(&mut self, index: u32) -> Option<Plan> {
        let slot = self.slots.get_mut(index as usize)?;
        if slot.phase != Phase::Dialing || !core::mem::take(&mut slot.call_due) {
            return None;
        }
        slot.restart_timer(self.now, &self.config);
        self.timers.arm(index, slot.resend_at);
        let hello = self.hello(index, Cookie::new_zeroed())?;
        Some(Plan::scratch(self.stage(&hello).len()))
    }

    fn plan_acknowledgement(&mut self, index: u32) -> Option<Plan> {
        let slot = self.slots.get_mut(index as usize)?;
        slot.receiver.owed = Owed::Nothing;
        let (header, ranges) = self.scratch.split_at_mut_checked(HEADER_SIZE)?;
        copy(header, slot.header(Kind::ACK, self.now).as_bytes());
        Some(Plan::scratch(HEADER_SIZE + copy(ranges, slot.receiver.ranges(&self.pool).as_bytes())))
    }

    #[inline]
    fn plan_frames(&mut self, index: u32, allowance: u32) -> Option<Plan> {
        let now = self.now;
        let slot = self.slots.get_mut(index as usize)?;
        let first = slot.sender.front(&self.pool)?;
        let model = *self.pool.frame(first)?;
        let template = slot.header(model.kind, now);
        if slot.sender.outstanding() == 0 {
            slot.progress_at = now;
        }

        let mut plan = Plan { first, frames: 0, extra: 0, traffic_class: model.traffic_class };
        let (mut id, mut sent, mut bytes) = (first, 0, 0);
        while let Some(frame) = self.pool.frame_mut(id).filter(|frame| {
            (frame.flight, frame.traffic_class) == (model.flight, model.traffic_class)
                && frame.length <= model.length
        }) {
            let request = slot.sender.launch(frame, stamp(now));
            let header = Header {
                kind: frame.kind,
                flags: template.flags | if request { Header::ACK_NOW } else { 0 },
                sequence: frame.sequence.into(),
                serial: frame.serial.into(),
                target: frame.target.into(),
                word: frame.word.into(),
                ..template
            };
            let (next, is_short) = (frame.next, frame.length < model.length);
            sent += 1;
            bytes += HEADER_SIZE as u32 + u32::from(frame.length);
            if !self.pool.has_buffer(id) {
                plan.extra = copy(&mut self.scratch, header.as_bytes());
                break;
            }
            copy(self.pool.header_mut(id)?, header.as_bytes());
            plan.frames += 1;
            if is_short || sent == allowance {
                break;
            }
            id = next;
        }

        self.counters.count(index, |counters| {
            counters.bytes_sent += u64::from(bytes);
            counters.frames_sent += u64::from(sent);
            if model.flight == LOST {
                counters.frames_resent += u64::from(sent);
            }
        });
        slot.receiver.owed = Owed::Nothing;
        let pause =
            slot.sender.congestion.pause(sent, slot.sender.in_flight.into(), slot.sender.rtt);
        slot.paced_until = now + from_ticks(pause).min(self.config.longest_pause());
        if slot.resend_at == Instant::NEVER || model.flight == LOST {
            slot.restart_timer(now, &self.config);
            self.timers.arm(index, slot.resend_at);
        }
        Some(plan)
    }
}

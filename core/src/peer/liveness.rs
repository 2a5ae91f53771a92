//! A peer's timer: resends, delayed acknowledgements, keepalives and giving up.

use super::Peers;
use super::lifecycle::{Departure, Phase};
use super::receiver::Owed;
use super::timing::from_coarse;
use crate::Instant;
use crate::storage::Memory;

/// How often END is resent. If only its acknowledgement is lost, the peer may be gone for good.
const END_RESENDS: u8 = 6;

impl<M: Memory> Peers<'_, M> {
    #[inline]
    pub(crate) fn next_deadline(&self) -> Instant {
        self.timers.earliest()
    }

    /// Serves one timer that is due, and says whether there was one.
    pub(crate) fn handle_timer(&mut self) -> bool {
        self.timers.pop_due(self.now).map(|index| self.tick(index)).is_some()
    }

    fn tick(&mut self, index: u32) -> Option<()> {
        let (now, timeout, keepalive) = (self.now, self.config.timeout, self.timing.keepalive());
        let slot = self.slots.get_mut(index as usize).filter(|slot| slot.phase.is_live())?;
        let stalls_at = match slot.sender.outstanding() {
            0 => Instant::NEVER,
            _ => from_coarse(slot.progress_at, now) + timeout,
        };
        let expires_at = stalls_at.min(slot.heard_at + timeout);
        if now >= expires_at {
            let is_heard = now < slot.heard_at + keepalive + keepalive;
            return self
                .depart(index, if is_heard { Departure::Stalled } else { Departure::Silent });
        }

        if now >= slot.resend_at {
            // The transmission restarts it.
            slot.resend_at = Instant::NEVER;
            if slot.phase.is_dialing() {
                slot.sender.backoff = slot.sender.backoff.saturating_add(1);
                slot.sender.call_due = true;
            } else if slot.sender.is_at_end(&self.pool) && slot.sender.backoff >= END_RESENDS {
                return self.depart(index, Departure::Released);
            } else {
                slot.sender.handle_silence(&mut self.pool);
            }
        }
        if slot.receiver.owed == Owed::Soon {
            slot.receiver.owed = Owed::Now;
        }

        let mut pings_at = slot.heard_at + keepalive;
        if now >= pings_at || slot.sender.pinging {
            slot.sender.call_due |= matches!(slot.phase, Phase::Open | Phase::Ending);
            pings_at = now + self.timing.between_pings();
        }
        self.timers.arm(index, expires_at.min(pings_at).min(slot.resend_at));
        self.ready.push(index);
        Some(())
    }

    pub(super) fn ping(&mut self, index: u32) -> Option<()> {
        let slot = self.slots.get_mut(index as usize)?;
        slot.sender.pinging = true;
        slot.sender.call_due |= slot.phase.is_established();
        self.ready.push(index);
        self.timers.arm(index, self.now + self.timing.between_pings());
        Some(())
    }
}

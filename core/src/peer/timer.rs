//! Each peer's one timer, which serves probes, delayed acknowledgements, pacing and liveness.

use super::ack::AckPending;
use super::table::PeerClosed;
use super::{PeerMut, Peers};
use crate::base::cause::Departure;
use crate::base::index::PeerIndex;
use crate::base::time::Instant;
use crate::context::Context;
use crate::storage::memory::Memory;

/// How often END is resent. If only its acknowledgement is lost, the peer may be gone for good.
const END_RESENDS: u8 = 6;

impl<'a> Peers<'a> {
    /// A peer whose timer is due. It is to be given to [`Self::handle_timer`].
    pub(crate) fn pop_due_timer(&mut self, now: Instant) -> Option<PeerIndex> {
        self.common.timers.pop_due(now)
    }

    pub(crate) fn handle_timer<M: Memory>(
        &mut self,
        context: &mut Context<'a, M>,
        index: PeerIndex,
    ) -> Option<PeerClosed> {
        // Timers are never cancelled, so this one may be left from a peer that has gone.
        if !self.slots[index].phase.is_live() {
            return None;
        }
        match self.view(context, index).handle_timer() {
            Ok(()) => None,
            Err(cause) => self.close(context, index, cause),
        }
    }
}

impl<M: Memory> PeerMut<'_, '_, M> {
    /// Pings the peer until it answers.
    pub(crate) fn ping(&mut self) {
        self.slot.liveness = self.slot.liveness.on_ping_request();
        self.slot.schedule.is_ping_due |= self.slot.phase.is_established();
        self.mark_ready();
        self.arm_timer(self.context.now() + self.common.timing.retry_interval.duration());
    }

    /// Does whatever is due, or says why the peer is to be closed.
    fn handle_timer(&mut self) -> Result<(), Departure> {
        let now = self.context.now();
        let has_unacked = self.slot.recovery.outstanding() > 0;
        let alive = self.slot.liveness.check(now, has_unacked, &self.common.timing)?;
        if now >= self.slot.recovery.pto_at {
            self.handle_pto()?;
        }
        if self.slot.receiver.ack_pending == AckPending::Delayed {
            self.slot.receiver.ack_pending = AckPending::Immediate;
        }
        self.slot.schedule.is_ping_due |= alive.sends_ping && self.slot.phase.is_confirmed();
        self.arm_timer(alive.check_at.min(self.slot.recovery.pto_at));
        self.mark_ready();
        Ok(())
    }

    /// Repeats the `HELLO` or the oldest frame. Sending it starts the timeout again.
    fn handle_pto(&mut self) -> Result<(), Departure> {
        let (slot, pool) = (&mut *self.slot, &mut self.context.pool);
        slot.recovery.pto_at = Instant::NEVER;
        if slot.phase.is_dialing() {
            slot.path.pto_count = slot.path.pto_count.saturating_add(1);
            slot.schedule.is_hello_due = true;
        } else if slot.has_only_end_left(pool) && slot.path.pto_count >= END_RESENDS {
            return Err(Departure::Released);
        } else {
            slot.recovery.on_pto(&mut slot.path, pool);
        }
        Ok(())
    }
}

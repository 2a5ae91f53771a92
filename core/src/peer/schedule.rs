//! What waits to be sent to one peer, and which of it goes next.
//!
//! Frames get their place in the order only as they leave, so the choice among them is made here
//! alone. They leave in the order queued.

use super::ack::AckPending;
use super::slot::PeerSlot;
use crate::base::time::Instant;
use crate::storage::frame::FrameList;
use crate::wire::sequence::Sequence;

#[derive(Clone, Copy, Hash)]
pub(super) struct Schedule {
    /// The frames that have never been sent.
    pub(super) unsent: FrameList,
    pub(super) is_hello_due: bool,
    pub(super) is_ping_due: bool,
}

impl Schedule {
    pub(super) const EMPTY: Self =
        Self { unsent: FrameList::EMPTY, is_hello_due: false, is_ping_due: false };
}

/// What a peer sends next.
pub(super) enum Turn {
    /// Up to this many frames: lost ones if there are any, or else new ones.
    Frames(u32),
    /// A packet that is not a frame, if one is due.
    Control(Option<Control>),
    /// Frames must wait for pacing. A packet that is not a frame need not.
    Paced(Option<Control>),
}

/// The packets that are not frames, and answer nothing directly.
#[derive(Clone, Copy)]
pub(super) enum Control {
    Hello,
    Ping,
    Ack,
}

impl PeerSlot {
    #[inline]
    pub(super) fn next_turn(&self, now: Instant) -> Turn {
        // Only an ACK has room for ranges, and the peer needs those to repair a loss.
        if self.receiver.has_gaps() && self.receiver.ack_pending == AckPending::Immediate {
            return Turn::Control(Some(Control::Ack));
        }
        match self.send_budget() {
            0 => Turn::Control(self.due_control()),
            _ if now < self.path.paced_until => Turn::Paced(self.due_control()),
            frames => Turn::Frames(frames),
        }
    }

    /// Whether another turn may find something to send. Pacing can still hold it back.
    #[inline]
    pub(super) fn wants_another_turn(&self) -> bool {
        self.send_budget() > 0 || self.due_control().is_some()
    }

    /// How many frames the congestion window and the receiver's window let leave.
    #[inline]
    pub(super) fn send_budget(&self) -> u32 {
        let wanted = match self.recovery.lost() {
            0 if self.schedule.unsent.is_empty() => return 0,
            0 => Sequence::WINDOW - self.recovery.outstanding(),
            lost => lost,
        };
        if !self.phase.is_established() {
            return 0;
        }
        wanted.min(self.path.room().max(self.recovery.may_probe.into()))
    }

    #[inline]
    fn due_control(&self) -> Option<Control> {
        if self.schedule.is_hello_due {
            Some(Control::Hello)
        } else if self.schedule.is_ping_due {
            Some(Control::Ping)
        } else if self.receiver.ack_pending == AckPending::Immediate {
            Some(Control::Ack)
        } else {
            None
        }
    }
}

//! All that is kept about one peer.

use zerocopy::FromZeros;

use super::lifecycle::Phase;
use super::receiver::{Owed, Receiver};
use super::sender::Sender;
use super::timing::{Timing, from_ticks, stamp};
use crate::storage::NONE;
use crate::wire::{Header, Kind, Route};
use crate::{Address, Instant};

/// Room for one peer. An idle peer holds no buffer.
#[derive(Clone, Hash)]
// The fields in use most come first, where Thumb code reaches them with short instructions.
#[repr(C)]
pub struct PeerSlot {
    pub(crate) phase: Phase,
    /// [`Notice`](super::Notice) bits that the application has not polled.
    pub(super) notices: u8,
    pub(crate) mtu: u16,
    pub(crate) generation: u32,
    pub(super) receiver: Receiver,
    pub(super) sender: Sender,
    pub(super) heard_at: Instant,
    pub(super) resend_at: Instant,
    /// No frame leaves before this.
    pub(super) paced_until: Instant,
    /// When the oldest outstanding frame became the oldest, [coarsely](super::timing::coarse).
    pub(super) progress_at: u32,
    /// The next slot in the same bucket, or in the list of free slots.
    pub(super) next: u32,
    /// The peer's slot, and the token that both ends quote once established.
    pub(super) route: Route,
    pub(crate) address: Address,
    pub(crate) incarnation: u64,
    pub(super) alias: u64,
    /// The last ping's round trip, in nanoseconds.
    pub(super) pong: u32,
    pub(crate) message_frames: u16,
    /// The application says that the address is this endpoint's own.
    pub(super) is_self: bool,
}

impl PeerSlot {
    /// A slot to fill storage with.
    pub const EMPTY: Self = Self::empty();

    /// As a function it takes less flash than a copy of the constant.
    const fn empty() -> Self {
        Self {
            phase: Phase::Free,
            generation: 0,
            address: Address { host: [0; 16], port: 0, link: 0, via: 0 },
            next: NONE,
            route: zerocopy::transmute!([0u8; 8]),
            incarnation: 0,
            alias: 0,
            mtu: 0,
            message_frames: 0,
            sender: Sender::NEW,
            receiver: Receiver::NEW,
            heard_at: Instant::ZERO,
            progress_at: 0,
            resend_at: Instant::NEVER,
            paced_until: Instant::ZERO,
            pong: 0,
            notices: 0,
            is_self: false,
        }
    }

    #[inline(never)]
    pub(super) fn clear(&mut self) -> &mut Self {
        *self = Self::empty();
        self
    }

    /// A slot that is dialling has one only if it has welcomed a greeting.
    #[inline]
    pub(super) fn has_route(&self) -> bool {
        self.mtu != 0
    }

    /// A header with this endpoint's acknowledgement in it.
    #[cfg_attr(feature = "express", inline(always))]
    pub(super) fn header(&self, kind: Kind, now: Instant) -> Header {
        let held = from_ticks(stamp(now).wrapping_sub(self.receiver.echo_at).into()).as_nanos();
        let held = u32::try_from(held).unwrap_or(u32::MAX) / 1000;
        Header {
            kind,
            flags: if self.receiver.early.is_empty() { 0 } else { Header::GAPS },
            held: u16::try_from(held).unwrap_or(u16::MAX).into(),
            route: self.route,
            acknowledged: self.receiver.expected.0.into(),
            echo: self.receiver.echo.0.into(),
            ..Header::new_zeroed()
        }
    }

    /// Whether a transmission may be waiting. Pacing can still hold it back.
    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.sender.call_due || self.receiver.owed == Owed::Now || self.sender.allowance() > 0
    }

    /// Restarts the resend timer.
    #[cfg_attr(feature = "express", inline(always))]
    pub(super) fn restart_timer(&mut self, now: Instant, timing: &Timing) {
        // A needless probe costs one frame, and waiting out the slack costs many round trips.
        let margin = if self.sender.expects_tail_loss() { timing.slack / 32 } else { timing.slack };
        let mut wait = self.sender.rtt.patience() + u64::from(margin);
        if self.sender.backoff > 0 {
            // Senders that lost their frames to one full queue must not all come back together.
            let spread = (wait >> 9) * u64::from(self.route.token.get() as u8);
            wait = (wait - spread) << self.sender.backoff.min(16);
        }
        let cap = u64::from(timing.retry_interval);
        if wait > cap {
            // The cap must not undercut the path itself. It ignores the smoothed time, which one
            // pause of this host can raise so far that no resend would come before the timeout.
            wait = wait.min(cap.max(self.sender.rtt.path().min(8 * cap) + u64::from(timing.slack)));
        }
        self.resend_at = now + from_ticks(wait);
    }
}

impl Default for PeerSlot {
    fn default() -> Self {
        Self::EMPTY
    }
}

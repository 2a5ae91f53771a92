//! All that is kept about one peer.

use zerocopy::FromZeros;

use super::lifecycle::Phase;
use super::receiver::{Owed, Receiver};
use super::rtt::{from_ticks, stamp};
use super::sender::Sender;
use crate::storage::NONE;
use crate::wire::{Header, Kind, Route};
use crate::{Address, Config, Duration, Instant};

/// Room for one peer. An idle peer holds no buffer.
#[derive(Clone, Hash)]
pub struct PeerSlot {
    pub(crate) phase: Phase,
    pub(crate) generation: u32,
    pub(crate) address: Address,
    /// The next slot in the same bucket, or in the list of free slots.
    pub(super) next: u32,
    /// What the peer must quote in the handshake.
    pub(super) token: u32,
    /// The peer's slot, and the token that both ends quote once established.
    pub(super) route: Route,
    pub(crate) incarnation: u64,
    pub(super) name: u64,
    pub(crate) mtu: u16,
    pub(crate) message_frames: u16,
    pub(super) sender: Sender,
    pub(super) receiver: Receiver,
    pub(super) heard_at: Instant,
    /// When the oldest outstanding frame became the oldest.
    pub(super) progress_at: Instant,
    pub(super) resend_at: Instant,
    /// No frame leaves before this.
    pub(super) paced_until: Instant,
    /// The last ping's round trip, in nanoseconds.
    pub(super) pong: u32,
    /// Queued frames that belong to no connection.
    pub(super) replies: u32,
    /// [`Notice`](super::Notice) bits that the application has not polled.
    pub(super) notices: u8,
    /// A greeting or a ping must leave.
    pub(super) call_due: bool,
    /// The application is waiting for a pong.
    pub(super) pinging: bool,
    /// It sent END. Until the slot is used again, a resent END is acknowledged again.
    pub(super) ended: bool,
    /// The application says that the address is this endpoint's own.
    pub(super) is_self: bool,
}

impl PeerSlot {
    /// A slot to fill storage with.
    pub const EMPTY: Self = Self {
        phase: Phase::Free,
        generation: 0,
        address: Address { host: [0; 16], port: 0, link: 0, via: 0 },
        next: NONE,
        token: 0,
        route: zerocopy::transmute!([0u8; 8]),
        incarnation: 0,
        name: 0,
        mtu: 0,
        message_frames: 0,
        sender: Sender::NEW,
        receiver: Receiver::NEW,
        heard_at: Instant::ZERO,
        progress_at: Instant::ZERO,
        resend_at: Instant::NEVER,
        paced_until: Instant::ZERO,
        pong: 0,
        replies: 0,
        notices: 0,
        call_due: false,
        pinging: false,
        ended: false,
        is_self: false,
    };

    #[inline(never)]
    pub(super) fn clear(&mut self) -> &mut Self {
        *self = Self::EMPTY;
        self
    }

    /// The route to a peer that gave `theirs` in its handshake. The token depends on both ends,
    /// since one greeting can be welcomed twice, and only one of those peers may be heard.
    pub(super) fn pair(&self, theirs: Route) -> Route {
        Route { token: theirs.token.get().wrapping_add(self.token).into(), ..theirs }
    }

    /// A header with this endpoint's acknowledgement in it.
    #[inline]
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
        self.call_due || self.receiver.owed == Owed::Now || self.sender.allowance() > 0
    }

    /// Restarts the resend timer.
    #[inline]
    pub(super) fn restart_timer(&mut self, now: Instant, config: &Config) {
        let slack = config.timer_slack;
        // A needless probe costs one frame, and waiting out the slack costs many round trips.
        let margin = slack.as_nanos() >> if self.sender.expects_tail_loss() { 5 } else { 0 };
        let patience = self.sender.rtt.patience().as_nanos().saturating_add(margin);
        // The cap must not undercut the path itself. It ignores the smoothed time, which one
        // pause of this host can raise so far that no resend would come before the timeout.
        let path = self.sender.rtt.path().min(config.keepalive()).as_nanos();
        let cap = config.retry_interval().as_nanos().max(path.saturating_add(slack.as_nanos()));
        let wait = patience.saturating_mul(1 << self.sender.backoff.min(16)).min(cap);
        self.resend_at = now + Duration::from_nanos(wait);
    }
}

impl Default for PeerSlot {
    fn default() -> Self {
        Self::EMPTY
    }
}

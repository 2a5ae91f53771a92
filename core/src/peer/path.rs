//! One way to a peer: an address, and all that is measured and limited on the way there.
//!
//! The order of frames belongs to the peer, and the numbering of packets to the path.

use super::congestion::{Congestion, Feedback};
use super::rtt::Rtt;
use super::timing::Timing;
use crate::base::address::Address;
use crate::base::time::{Instant, Ticks, Timestamp};
use crate::wire::sequence::PacketNumber;

/// The most frames between two requests for an acknowledgement.
const ACK_INTERVAL: u32 = 128;

#[derive(Clone, Copy, Hash)]
pub(super) struct Path {
    pub(super) address: Address,
    pub(super) rtt: Rtt,
    pub(super) congestion: Congestion,
    /// No frame leaves before this.
    pub(super) paced_until: Instant,
    /// The number of the next packet that carries a frame.
    pub(super) next_packet: PacketNumber,
    /// Frames that are neither acknowledged nor known to be lost.
    pub(super) in_flight: u16,
    /// How many of those were sent after the last request for an acknowledgement.
    since_ack_request: u16,
    /// Probe timeouts since the last measured round trip.
    pub(super) pto_count: u8,
}

/// Which packets ask for an acknowledgement at once.
#[derive(Clone, Copy)]
pub(super) struct AckPolicy {
    /// The one that brings this many frames into flight.
    window: u16,
    /// One in this many.
    interval: u16,
}

/// What one acknowledgement newly tells of the packets on a path.
pub(super) struct AckSummary {
    /// The packet that reached the peer last.
    pub(super) latest_received: PacketNumber,
    /// When that packet was sent, if it is newly acknowledged.
    pub(super) latest_sent_at: Option<Timestamp>,
    /// How long the peer took to acknowledge it, unless that was too long to tell.
    pub(super) ack_delay: Option<Ticks>,
    /// How many frames are newly acknowledged.
    pub(super) acked: u32,
    /// Whether any frame is newly found to be lost.
    pub(super) any_lost: bool,
    /// Frames in flight before the acknowledgement came.
    pub(super) prior_in_flight: u16,
}

impl Path {
    /// The path of a free slot.
    pub(super) const UNUSED: Self = Self {
        address: Address { host: [0; 16], port: 0, link: 0, via: 0 },
        rtt: Rtt::UNMEASURED,
        congestion: Congestion::START,
        paced_until: Instant::ZERO,
        next_packet: PacketNumber::FIRST,
        in_flight: 0,
        since_ack_request: 0,
        pto_count: 0,
    };

    /// How many more frames the congestion window allows.
    #[inline]
    pub(super) fn room(&self) -> u32 {
        self.congestion.frames().saturating_sub(self.in_flight.into())
    }

    /// Counts a packet as in flight, and gives its number.
    #[inline]
    pub(super) fn on_packet_sent(&mut self) -> PacketNumber {
        let number = self.next_packet;
        self.next_packet = number.next();
        self.in_flight += 1;
        number
    }

    /// When the packets of the next burst ask for an acknowledgement at once. Four do in each window,
    /// and so does the one that fills it, which keeps the window turning.
    #[inline]
    pub(super) fn ack_policy(&self) -> AckPolicy {
        let window = self.congestion.frames();
        AckPolicy { window: window as u16, interval: (window / 4).min(ACK_INTERVAL) as u16 }
    }

    /// Whether the packet just sent asks for an acknowledgement at once.
    #[inline]
    pub(super) fn requests_ack(&mut self, policy: AckPolicy, is_urgent: bool) -> bool {
        self.since_ack_request += 1;
        if is_urgent || self.in_flight >= policy.window || self.since_ack_request >= policy.interval
        {
            self.since_ack_request = 0;
            return true;
        }
        false
    }

    /// Holds the next burst back, after one of `frames` frames.
    #[inline]
    pub(super) fn pace(&mut self, frames: u32, now: Instant, timing: &Timing) {
        if let Some(pause) = self.congestion.pause(frames, self.in_flight.into(), self.rtt) {
            self.paced_until = now + pause.min(timing.longest_pause()).duration();
        }
    }

    /// Updates the round trip, as in RFC 9002 section 5, and the congestion window.
    #[inline]
    pub(super) fn on_ack(&mut self, summary: &AckSummary, now: Timestamp, timing: &Timing) {
        self.since_ack_request = self.since_ack_request.min(self.in_flight);
        if summary.acked == 0 && !summary.any_lost {
            return;
        }
        let mut round_trip = self.rtt.smoothed();
        if let Some(sent_at) = summary.latest_sent_at {
            self.pto_count = 0;
            if let Some(ack_delay) = summary.ack_delay {
                round_trip = (now.since(sent_at) - ack_delay).max(Ticks(1));
                self.rtt = self.rtt.on_sample(round_trip);
            }
        }
        let feedback = Feedback {
            acked: summary.acked,
            any_lost: summary.any_lost,
            in_flight: summary.prior_in_flight.into(),
            round_trip,
            latest_received: summary.latest_received,
            next_packet: self.next_packet,
            now,
        };
        self.congestion = self.congestion.on_ack(&feedback, self.rtt, timing);
        if self.congestion.is_smallest() {
            // Delay that outlasts every cut is more likely a longer route than a queue.
            self.rtt = self.rtt.with_minimum(round_trip);
        }
    }

    /// Backs off after a probe timeout.
    pub(super) fn on_pto(&mut self) {
        self.pto_count = self.pto_count.saturating_add(1);
        // One timeout is as likely a lost tail or a late peer as congestion.
        if matches!(self.pto_count, 2 | 3) {
            self.congestion = self.congestion.on_persistent_timeout(self.next_packet);
        }
    }

    /// How long to wait for an acknowledgement before probing: the PTO of RFC 9002 section 6.2.
    /// `jitter` is a random byte, which takes up to half off a timeout that has backed off.
    #[inline]
    pub(super) fn probe_timeout(&self, jitter: u8, timing: &Timing) -> Ticks {
        // A needless probe costs one frame, and waiting out the slack costs many round trips.
        let margin = if self.expects_tail_loss() { timing.slack / 32 } else { timing.slack };
        let mut timeout = self.rtt.probe_timeout() + margin;
        if self.pto_count > 0 {
            // Senders that lost their frames to one full queue must not all come back together.
            timeout = (timeout - timeout / 512 * jitter.into()) * (1 << self.pto_count.min(16));
        }
        if timeout <= timing.retry_interval {
            return timeout;
        }
        // The cap must not undercut the path itself. It ignores the smoothed time, which one pause
        // of this host can raise so far that no resend would come before the peer is lost.
        let path = if self.rtt.is_measured() { self.rtt.minimum() * 2 } else { Ticks::ZERO };
        timeout.min(timing.retry_interval.max(path.min(timing.retry_interval * 8) + timing.slack))
    }

    /// Whether a late acknowledgement more likely means a lost tail than a late timer.
    #[inline]
    fn expects_tail_loss(&self) -> bool {
        self.congestion.is_narrow() && self.since_ack_request == 0 && self.pto_count == 0
    }
}

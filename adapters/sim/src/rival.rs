//! A flow of TCP CUBIC (RFC 9438) that shares a link's queue, and always has data to send.

use std::collections::VecDeque;

use sheetbend_core::Instant;

use crate::Link;
use crate::link::Port;

/// The bytes of a segment that count as a datagram's would.
const SEGMENT: usize = 1472;

/// The constants of RFC 9438 section 4.1.1.
const BETA: f64 = 0.7;
const C: f64 = 0.4;
const ALPHA: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);

/// The rise in delay that ends slow start, as in RFC 9406.
const SLOW_START_DELAY_NANOS: u64 = 4_000_000;

pub(crate) struct Rival {
    window: f64,
    /// `None` during slow start.
    epoch: Option<Epoch>,
    /// The segments in flight, in the order sent.
    in_flight: VecDeque<Segment>,
    /// Segments that have been acknowledged.
    pub(crate) delivered: u64,
}

/// The time since the window was last cut.
struct Epoch {
    start: Instant,
    /// The window before the cut.
    peak: f64,
    /// The seconds that the cubic curve takes to come back to that.
    return_time: f64,
    /// The window that Reno would have.
    reno: f64,
}

struct Segment {
    sent_at: Instant,
    /// When its acknowledgement comes, or its loss shows.
    known_at: Instant,
    is_lost: bool,
}

impl Rival {
    pub(crate) fn start(now: Instant, link: &Link, port: &mut Port) -> Self {
        let mut rival =
            Self { window: 10.0, epoch: None, in_flight: VecDeque::new(), delivered: 0 };
        rival.send(now, link, port);
        rival
    }

    pub(crate) fn next_news(&self) -> Instant {
        self.in_flight.front().map_or(Instant::NEVER, |segment| segment.known_at)
    }

    /// Takes the news of its oldest segment, and sends what its window then allows.
    pub(crate) fn step(&mut self, now: Instant, link: &Link, port: &mut Port) {
        let Some(Segment { sent_at, is_lost, .. }) = self.in_flight.pop_front() else { return };
        let queueing = (now - sent_at).as_nanos().saturating_sub(2 * link.delay.as_nanos());
        self.delivered += u64::from(!is_lost);
        match &mut self.epoch {
            Some(epoch) if is_lost && sent_at < epoch.start => {}
            _ if is_lost => self.cut(now, BETA),
            None if queueing > SLOW_START_DELAY_NANOS => self.cut(now, 1.0),
            None => self.window += 1.0,
            Some(epoch) => {
                let seconds = (now - epoch.start).as_nanos() as f64 / 1e9;
                let cubic = C * (seconds - epoch.return_time).powi(3) + epoch.peak;
                epoch.reno += ALPHA / self.window;
                let target = cubic.max(epoch.reno).clamp(self.window, 1.5 * self.window);
                self.window += (target - self.window) / self.window;
            }
        }
        self.send(now, link, port);
    }

    fn cut(&mut self, start: Instant, factor: f64) {
        let peak = self.window;
        self.window = (peak * factor).max(2.0);
        let return_time = ((peak - self.window) / C).cbrt();
        self.epoch = Some(Epoch { start, peak, return_time, reno: self.window });
    }

    fn send(&mut self, now: Instant, link: &Link, port: &mut Port) {
        while (self.in_flight.len() as f64) < self.window.floor() {
            let is_lost = port.enqueue(now, link, SEGMENT).is_none();
            let known_at = port.empty_at().max(now) + link.delay + link.delay;
            self.in_flight.push_back(Segment { sent_at: now, known_at, is_lost });
        }
    }
}

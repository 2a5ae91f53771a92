use super::*;
use crate::base::config::Config;
use crate::base::time::Duration;

/// A sender that keeps its window full, and gets one acknowledgement for each round.
struct Sender {
    congestion: Congestion,
    next_packet: PacketNumber,
}

impl Sender {
    /// It has left slow start on a path of 100 µs.
    fn new() -> Self {
        let congestion =
            Congestion { window: Window::of(400), mode: Mode::Yielding, ..Congestion::START };
        let mut sender = Self { congestion, next_packet: PacketNumber::FIRST };
        sender.round(100, 0);
        sender
    }

    /// Gives the window after a round that took `micros` and lost that many frames.
    fn round(&mut self, micros: u64, lost: u32) -> u32 {
        let (frames, latest) = (self.congestion.frames(), self.next_packet);
        self.next_packet = latest.next();
        let feedback = Feedback {
            acked: frames - lost,
            lost,
            latest_lost: latest,
            spurious: 0,
            timeouts: 0,
            is_marked: false,
            in_flight: frames,
            sample: Some(Ticks::of(Duration::from_micros(micros))),
            latest_received: latest,
            next_packet: self.next_packet,
        };
        let timing = Timing::new(&Config::HOST);
        self.congestion = self.congestion.on_feedback(&feedback, &Rtt::UNMEASURED, &timing);
        self.congestion.frames()
    }
}

#[test]
fn a_late_host_keeps_the_window_and_a_standing_queue_cuts_it() {
    let mut sender = Sender::new();
    for micros in [20_000, 100, 20_000, 100, 20_000, 100] {
        assert!(sender.round(micros, 0) >= 400);
    }
    let before = sender.congestion.frames();
    assert!((0..4).any(|_| sender.round(20_000, 0) < before * 2 / 3));
}

#[test]
fn delay_that_no_cut_drains_gives_the_window_back() {
    let mut sender = Sender::new();
    let windows = [(); 8].map(|()| sender.round(20_000, 0));
    assert!(windows.iter().any(|&it| it < 300) && windows[7] >= 400, "{windows:?}");
}

#[test]
fn loss_cuts_the_window_only_beside_a_queue() {
    let mut sender = Sender::new();
    assert!(sender.round(100, 4) >= 400);
    sender.round(900, 0);
    let before = sender.round(900, 0);
    assert!(sender.round(900, 4) < before * 3 / 4);
}

//! Goodput and fairness, in virtual time. Run with `--nocapture` for the figures.

use sheetbend_core::{Config, Duration, Error, Event, Status};
use sheetbend_sim::Link;
use sheetbend_tests::{Flow, scene};

const PAYLOAD: usize = 1440;

/// The two presets' timers, with the same buffers.
fn presets(peers: u32) -> [(&'static str, Config); 2] {
    let mut host = Config::HOST;
    (host.peers, host.streams, host.message_frames, host.transfers) = (peers, peers, 0, 0);
    let mut firmware = host;
    firmware.timer_slack = Config::EMBEDDED.timer_slack;
    firmware.target_delay = Config::EMBEDDED.target_delay;
    [("firmware", firmware), ("host", host)]
}

#[derive(Debug)]
struct Outcome {
    /// Bytes read, as a share of what the link could carry.
    goodput: f64,
    resent: f64,
    fairness: f64,
}

/// Has `senders` nodes write to one without pause for `span`, all starting at once.
fn flood(seed: u64, senders: u32, config: &Config, link: Link, span: Duration) -> Outcome {
    scene(seed, |s| {
        let receiver = s.add(config, link);
        let mut one_stream = *config;
        (one_stream.peers, one_stream.streams) = (1, 1);
        let nodes: Vec<_> = (0..senders).map(|_| s.add(&one_stream, link)).collect();
        let mut streams: Vec<_> = nodes
            .iter()
            .map(|&node| (s.connect(node, receiver), Flow::new(u64::MAX), Flow::new(0)))
            .collect();
        for (((node, id), _), writer, _) in &mut streams {
            assert_eq!(writer.write(&mut s[*node], *id), Err(Error::WouldBlock));
        }

        let limit = s.now() + span;
        while let Some((node, event)) = s.next_event(limit) {
            let Event::Connection(id) = event else { panic!("{event:?} at {node:?}") };
            let outcome = if node == receiver {
                streams[id.index()].2.read(&mut s[node], id)
            } else {
                streams[node.index() - 1].1.write(&mut s[node], id)
            };
            assert_eq!(
                (outcome, s[node].status(id)),
                (Err(Error::WouldBlock), Ok(Status::Connected))
            );
        }

        let shares: Vec<f64> = streams.iter().map(|(_, _, reader)| reader.read as f64).collect();
        let total: f64 = shares.iter().sum();
        let frames =
            span.as_nanos() as f64 / link.transmission_time(config.mtu.into()).as_nanos() as f64;
        let sum = |count: fn(&sheetbend_core::Counters) -> u64| {
            nodes.iter().map(|&node| count(s[node].counters())).sum::<u64>() as f64
        };
        Outcome {
            goodput: total / (frames * PAYLOAD as f64),
            resent: sum(|it| it.frames_resent) / sum(|it| it.frames_sent),
            fairness: total * total
                / shares.iter().map(|it| it * it).sum::<f64>()
                / f64::from(senders),
        }
    })
}

#[test]
fn one_stream_fills_the_link_and_random_loss_costs_little() {
    for (preset, config) in presets(1) {
        for seed in 0..3 {
            let span = Duration::from_millis(50);
            let clean = flood(seed, 1, &config, Link::DATACENTRE, span).goodput;
            let lossy = flood(seed, 1, &config, Link::DATACENTRE.with_loss(0.01), span).goodput;
            println!("{preset}: goodput {clean:.3}, with 1% loss {lossy:.3}");
            assert!(clean >= 0.9 && lossy >= 0.7 * clean);
        }
    }
}

#[test]
fn a_hundred_senders_share_one_shallow_queue() {
    for (preset, config) in presets(100) {
        let link = Link::DATACENTRE.with_queue(64);
        for seed in 0..3 {
            let outcome = flood(seed, 100, &config, link, Duration::from_millis(250));
            println!("{preset}: {outcome:.3?}");
            assert!(outcome.goodput >= 0.85 && outcome.resent < 0.1 && outcome.fairness >= 0.9);
        }
    }
}

#[test]
fn a_thousand_senders_each_go_below_one_frame_a_round_trip() {
    for (preset, config) in presets(1000) {
        let link = Link::DATACENTRE.with_queue(64);
        let outcome = flood(1, 1000, &config, link, Duration::from_millis(250));
        println!("{preset}: {outcome:.3?}");
        assert!(outcome.goodput >= 0.85 && outcome.resent < 0.25);
    }
}

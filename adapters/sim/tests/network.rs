//! The network does what its links say, and does it again for the same seed.

use sheetbend_core::{Config, Duration, Instant};
use sheetbend_sim::{Datagram, Link, Simulation, simulate};

/// A second of pings over a hostile link, with `then` to look at the result.
fn ping<T>(seed: u64, then: impl FnOnce(&Simulation<'_>) -> T) -> T {
    simulate(seed, |sim| {
        let [a, b] = [(); 2].map(|()| sim.add(&Config::EMBEDDED, Link::HOSTILE));
        let address = sim.address(b);
        sim.start_capture();
        let peer = sim[a].dial(Instant::ZERO, address).unwrap();
        while sim.next_event(Instant::ZERO + Duration::from_secs(1)).is_some() {
            let now = sim.clock(a);
            sim[a].ping(now, peer).unwrap();
        }
        then(sim)
    })
}

/// How many of 10,000 datagrams, sent at once, arrive over `link` within `span`.
fn arrivals(link: Link, span: Duration) -> u64 {
    simulate(1, |sim| {
        let node = sim.add(&Config::EMBEDDED, link);
        let address = sim.address(node);
        (0..10_000).for_each(|_| sim.inject(address, address, &[0; 59]));
        assert_eq!(sim.next_event(Instant::ZERO + span), None);
        sim[node].counters().datagrams_received
    })
}

#[test]
fn a_seed_replays_exactly() {
    let [first, again, other]: [Vec<Datagram>; 3] =
        [1, 1, 2].map(|seed| ping(seed, |sim| sim.captured().to_vec()));
    assert!(first.len() > 10 && first == again && first != other);
}

#[test]
fn a_link_keeps_its_rate_delay_queue_and_faults() {
    let (deep, long) = (Link::DATACENTRE.with_queue(10_000), Duration::from_secs(1));
    // Each datagram takes 100 ns on the wire, and 25 µs to cross.
    assert_eq!(arrivals(deep, Duration::from_micros(125)), 1000);
    assert_eq!(arrivals(deep.with_queue(64), long), 64);
    assert_eq!(arrivals(deep.with_mtu(58), long), 0);
    assert!((7850..8150).contains(&arrivals(deep.with_loss(0.2), long)));
    assert!((10_420..10_580).contains(&arrivals(deep.with_duplication(0.05), long)));
    let late = deep.with_reordering(0.5).with_jitter(long);
    assert!((4800..5200).contains(&arrivals(late, Duration::from_millis(2))));
}

#[test]
fn a_capture_is_a_pcap_of_every_datagram() {
    ping(1, |sim| {
        let mut file = Vec::new();
        sim.write_pcap(&mut file).unwrap();
        let (header, mut rest) = file.split_at(24);
        assert_eq!(header[..8], [0x4d, 0x3c, 0xb2, 0xa1, 2, 0, 4, 0]);
        for datagram in sim.captured() {
            let length = u32::from_le_bytes(rest[8..12].try_into().unwrap()) as usize;
            let packet;
            (packet, rest) = rest[16..].split_at(length);
            assert_eq!((packet[0] >> 4, &packet[24..40]), (6, &datagram.to.host[..]));
            assert_eq!(packet[48..], datagram.bytes);
        }
        assert!(rest.is_empty());
    });
}

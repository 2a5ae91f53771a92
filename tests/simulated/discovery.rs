//! Finding an endpoint: its port by the directory, and its queue pair by its port.

use sheetbend_core::directory::{
    Directory, DirectorySlot, HEARTBEAT, LIFETIME, Step, Walk, registration,
};
use sheetbend_core::locate::{self, LocateError, Locator};
use sheetbend_core::wire::QueuePairAddress;
use sheetbend_core::{
    Denial, Departure, Discard, Duration, Failure, Instant, Key, Refusal, Status,
};
use sheetbend_sim::Link;
use sheetbend_tests::{name, scene, seconds, small};
use zerocopy::FromZeros;

const START: Instant = Instant::ZERO;

fn register(directory: &mut Directory<'_>, now: Instant, port: u16, magic: u32) {
    assert_eq!(directory.handle_datagram(now, true, &registration(port, magic)), Ok(None));
}

/// Everything that a walk is told to try, when half of the answers are lost and the rest repeated
/// after every later step.
fn list(directory: &mut Directory<'_>, mut now: Instant) -> Vec<(u16, u32)> {
    let (mut walk, mut rng) = (Walk::new(now, seconds(10), 5), fastrand::Rng::with_seed(1));
    let (mut answers, mut found) = (Vec::new(), Vec::new());
    loop {
        match walk.poll(now) {
            Step::Send(question) => {
                let answer = directory.handle_datagram(now, false, question).unwrap().unwrap();
                assert!(answer.len() <= question.len());
                answers.extend(rng.bool().then(|| answer.to_vec()));
            }
            Step::Wait(until) => now = until,
            Step::Try { port, magic } => found.push((port, magic)),
            Step::Exhausted => return found,
            Step::Unanswered => panic!("the directory answered"),
        }
        answers.iter().for_each(|answer| walk.handle_datagram(answer));
    }
}

#[test]
fn a_walk_gives_each_port_once_across_pages_losses_and_copies() {
    for count in [0, 1, 39, 40, 41, 80, 200] {
        let mut slots = [DirectorySlot::default(); 200];
        let mut directory = Directory::new(&mut slots);
        let expected: Vec<_> =
            (0..count).map(|it| (u16::MAX - 7 * it, u32::from(it) + 1)).rev().collect();
        let mut shuffled = expected.repeat(2);
        fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
        shuffled.into_iter().for_each(|(port, magic)| register(&mut directory, START, port, magic));
        assert_eq!(list(&mut directory, START), expected);
    }
}

#[test]
fn entries_last_as_long_as_their_heartbeat_and_their_room_is_reused() {
    let mut slots = [DirectorySlot::default(); 3];
    let mut directory = Directory::new(&mut slots);
    (1..=3).for_each(|port| register(&mut directory, START, port, 9));
    assert_eq!(
        directory.handle_datagram(START, true, &registration(4, 9)),
        Err(Discard::TableFull)
    );
    register(&mut directory, START, 1, 0);
    assert_eq!(list(&mut directory, START), [(2, 9), (3, 9)]);

    register(&mut directory, START + HEARTBEAT, 3, 10);
    assert_eq!(list(&mut directory, START + LIFETIME), [(3, 10)]);
    [5, 2].into_iter().for_each(|port| register(&mut directory, START + LIFETIME, port, 11));
    assert_eq!(list(&mut directory, START + LIFETIME), [(2, 11), (3, 10), (5, 11)]);

    let mut restarted = Directory::new(&mut slots);
    assert_eq!(list(&mut restarted, START), []);
    register(&mut restarted, START + HEARTBEAT, 3, 10);
    assert_eq!(list(&mut restarted, START + HEARTBEAT), [(3, 10)]);
}

#[test]
fn only_a_sound_registration_from_this_host_counts() {
    let mut slots = [DirectorySlot::default(); 1];
    let mut directory = Directory::new(&mut slots);
    let (sound, mut newer) = (registration(1, 9), registration(1, 9));
    newer[1] += 1;
    assert_eq!(directory.handle_datagram(START, false, &sound), Err(Discard::Stranger));
    assert_eq!(directory.handle_datagram(START, true, &newer), Err(Discard::Version));
    assert_eq!(directory.handle_datagram(START, true, &sound[..19]), Err(Discard::Malformed));
    assert_eq!(directory.handle_datagram(START, true, &[16; 32]), Err(Discard::UnknownKind));
    assert_eq!(list(&mut directory, START), []);
}

#[test]
fn a_silent_directory_ends_the_walk_at_its_deadline() {
    let (mut walk, mut now) = (Walk::new(START, seconds(2), 5), START);
    loop {
        match walk.poll(now) {
            Step::Send(_) => {}
            Step::Wait(until) => now = until,
            step => break assert_eq!((step, now), (Step::Unanswered, START + seconds(2))),
        }
    }
}

#[test]
fn a_client_walks_past_other_names_keys_dead_ports_and_stale_magics() {
    let mut keyed = small();
    keyed.key = Key::new(b"key");
    scene(1, |s| {
        // A node stands for each port of one host.
        let ports = [small(), keyed, small(), small(), small()].map(|it| s.add(&it, Link::HOSTILE));
        let (client, mut slots) = (s.add(&small(), Link::HOSTILE), [DirectorySlot::default(); 5]);
        let mut directory = Directory::new(&mut slots);
        (1..)
            .zip(ports)
            .for_each(|(port, node)| register(&mut directory, START, port, s[node].magic()));
        s.crash(ports[2]);
        s.restart(ports[3]);
        for (node, text) in ports.into_iter().zip(["other", "test", "test", "test", "test"]) {
            s[node].listen(&name(text), 1).unwrap();
        }

        let mut attempts = list(&mut directory, START).into_iter().map(|(port, magic)| {
            let end =
                s.attempt(client, ports[usize::from(port) - 1], "test", |it| it.magic = magic);
            if port == 5 {
                let offer = s.offer(ports[4]);
                s.accept(offer).unwrap();
            }
            let status = s.settled(end);
            s[client].close(end.1);
            status
        });
        let no_match = Failure::Refused(Refusal::NoMatch);
        let denied = Failure::Peer(Departure::Denied(Denial::KeyRequired));
        for failure in [no_match, denied, Failure::Peer(Departure::Unanswered), no_match] {
            assert_eq!(attempts.next(), Some(Status::Failed(failure)));
            assert!(Walk::goes_on_after(failure));
        }
        assert_eq!(attempts.next(), Some(Status::Connected));
    });
    for found in
        [Failure::Refused(Refusal::Rejected), Failure::Refused(Refusal::Busy), Failure::TimedOut]
    {
        assert!(!Walk::goes_on_after(found));
    }
}

#[test]
fn a_locator_takes_only_the_answer_to_its_own_question() {
    let queue_pair = QueuePairAddress { number: 17.into(), ..QueuePairAddress::new_zeroed() };
    let [mut locator, other] = [1, 2].map(|nonce| Locator::new(START, seconds(1), nonce));
    let (question, mut room) = (locator.poll_transmit(START).unwrap().unwrap().to_vec(), [0; _]);
    assert_eq!(locator.poll_transmit(START), Ok(None));
    let mut answer = locate::answer(&question, &queue_pair, &mut room).unwrap().to_vec();
    assert_eq!(answer.len(), question.len());
    assert_eq!(locator.handle_datagram(&answer), Some(Ok(queue_pair)));
    assert_eq!([other.handle_datagram(&answer), locator.handle_datagram(&question)], [None; 2]);
    assert_eq!(locate::answer(&answer, &queue_pair, &mut room), None);
    answer[1] += 1;
    assert_eq!(locator.handle_datagram(&answer), Some(Err(LocateError::Version)));

    assert_eq!(locator.poll_transmit(locator.next_deadline()), Ok(Some(&question[..])));
    assert_eq!(locator.poll_transmit(START + seconds(1)), Err(LocateError::Unanswered));
}

#[test]
fn the_wrong_scheme_is_named_in_both_directions() {
    scene(1, |s| {
        let (a, b) = s.pair(&small(), Link::DATACENTRE);
        let (mut locator, address) = (Locator::new(START, seconds(1), 1), s.address(b));
        let answer =
            s[a].handle_datagram(START, &address, locator.poll_transmit(START).unwrap().unwrap());
        assert_eq!(
            locator.handle_datagram(answer.unwrap()),
            Some(Err(LocateError::NotOnQueuePair))
        );

        s.crash(b);
        s.start_capture();
        s.dial(a, b);
        s.pass(Duration::from_micros(1));
        let (hello, mut room) = (s.captured()[0].clone(), [0; _]);
        let denial = locate::answer(&hello.bytes, &QueuePairAddress::new_zeroed(), &mut room);
        s.inject(hello.to, hello.from, denial.unwrap());
        assert_eq!(s.departure(a), Departure::Denied(Denial::OnQueuePair));
    });
}

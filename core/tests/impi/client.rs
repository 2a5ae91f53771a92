//! The client's side of the conversation.

use sheetbend_core::Duration;
use sheetbend_core::impi::{
    Auth, Client, ClientConfig, ClientError, FrameError, Key, Label, MAX_PAYLOAD, Offer, Stage,
};

use super::support::*;

const KEY: Key = Key::new(0x1122_3344_5566_7788);

#[test]
fn each_frame_waits_for_the_reply_to_the_one_before() {
    let mut storage = [0; 1024];
    let mut client = client(0, Auth::None, &mut storage);
    let replies = replies(&[]);
    assert_eq!(drain(&mut client), frame(b"AUTH", &words(&[1])));
    client.handle_input(&replies[0][..8], START).unwrap();
    assert_eq!(drain(&mut client), frame(b"IMPI", &words(&[0])));
    client.handle_input(&replies[0][8..], START).unwrap();
    for ((label, data), reply) in LABELS.into_iter().zip(our_data()).zip(&replies[1..]) {
        assert_eq!(drain(&mut client), coll(label, &data));
        client.handle_input(reply, START).unwrap();
    }
    assert_eq!(drain(&mut client), header(b"DONE", 0));
    assert!(!client.is_started());

    client.handle_input(&replies[15], START).unwrap();
    assert!(client.is_started());
    assert_eq!(client.next_deadline(), None);
}

#[test]
fn the_key_is_sent_bare_and_only_when_asked_for() {
    for (method, key) in [(0, vec![]), (1, words(&[0x1122_3344, 0x5566_7788]))] {
        let mut client = client(3, Auth::KeyThenNone(KEY), &mut []);
        assert_eq!(drain(&mut client), frame(b"AUTH", &words(&[3])));
        client.handle_input(&words(&[method, 0]), START).unwrap();
        assert_eq!(drain(&mut client), [key, frame(b"IMPI", &words(&[3]))].concat());
    }
}

#[test]
fn a_method_that_was_not_offered_is_refused() {
    for (auth, method) in [(Auth::Key(KEY), 0), (Auth::None, 1), (Auth::KeyThenNone(KEY), 33)] {
        let mut client = client(0, auth, &mut []);
        let error = client.handle_input(&words(&[method, 0]), START);
        assert_eq!(error, Err(ClientError::MethodNotOffered(method as u32)));
        assert_eq!(drain(&mut client), []);
    }
}

#[test]
fn settings_never_print_the_key() {
    let printed = format!("{0:?} {0:x?}", ClientConfig::new(0, Auth::Key(Key::new(0x7b7b))));
    assert!(printed.contains("Key(..)"), "{printed}");
    assert!(["31611", "123", "7b"].iter().all(|form| !printed.contains(form)), "{printed}");
}

#[test]
fn a_close_is_explained_by_the_step_it_came_in() {
    let replies = replies(&[]);
    let closed = |stage| Some(ClientError::Closed(stage));
    assert_eq!(conclude(&[]).err(), Some(ClientError::NoCommonMethod));
    assert_eq!(conclude(&words(&[0, 0])).err(), Some(ClientError::RankRefused(0)));
    assert_eq!(conclude(&replies[0]).err(), Some(ClientError::NotAdmitted(0)));
    assert_eq!(conclude(&replies[..2].concat()).err(), closed(Stage::Label(Label::HostCount)));
    assert_eq!(conclude(&replies[..15].concat()).err(), closed(Stage::Done));

    let mut keyed = client(1, Auth::Key(KEY), &mut []);
    keyed.handle_input(&words(&[1, 0]), START).unwrap();
    assert_eq!(keyed.handle_close(), Err(ClientError::KeyOrRankRefused(1)));
}

#[test]
fn the_announced_size_must_be_possible_and_hold_the_rank() {
    for size in [0, -1, 33, i32::MIN] {
        assert_eq!(conclude(&welcome(size)).err(), Some(ClientError::ClientCount(size)));
    }
    let error = client(2, Auth::None, &mut []).handle_input(&welcome(2), START);
    assert_eq!(error, Err(ClientError::RankOutOfRange { rank: 2, clients: 2 }));
}

#[test]
fn an_impossible_length_fails_at_the_header() {
    let over = MAX_PAYLOAD + 1;
    for (bytes, error) in [
        (words(&[0, -1]), FrameError::Negative(-1)),
        ([words(&[0, 0]), header(b"IMPI", 3)].concat(), FrameError::Short(3)),
        ([welcome(2), header(b"COLL", 7)].concat(), FrameError::Short(7)),
        ([welcome(2), header(b"COLL", -8)].concat(), FrameError::Negative(-8)),
        ([welcome(2), header(b"COLL", over as i32)].concat(), FrameError::Oversize(over)),
        ([welcome(2), header(b"DONE", i32::MAX)].concat(), FrameError::Oversize(i32::MAX as u32)),
    ] {
        assert_eq!(conclude(&bytes).err(), Some(ClientError::Frame(error)));
    }
}

#[test]
fn extra_bytes_unknown_frames_and_other_labels_are_skipped() {
    let mut replies = replies(&[]);
    replies[0] = [words(&[0, 3]), vec![1, 2, 3], frame(b"IMPI", &words(&[2, 9]))].concat();
    replies[15] = frame(b"DONE", b"extra");
    let repeated = reply(0x1200, 3, &words(&[5, 5]));
    replies.insert(4, [frame(b"NEWS", b"odd"), reply(0x1250, 2, b"later"), repeated].concat());

    assert_eq!(conclude(&replies.concat()).unwrap().process_count(), 2);
}

#[test]
fn done_before_the_last_label_is_an_error() {
    let stream = [welcome(2), header(b"DONE", 0)].concat();
    let stage = Stage::Label(Label::Versions);
    assert_eq!(conclude(&stream).err(), Some(ClientError::EarlyDone(stage)));
}

#[test]
fn only_the_replies_that_await_other_clients_get_the_long_timeout() {
    let replies = replies(&[]);
    for (stream, stage, timeout) in [
        (vec![], Stage::Auth, STEP),
        (words(&[0, 0]), Stage::Rank, JOIN),
        (welcome(2), Stage::Label(Label::Versions), JOIN),
        (replies[..2].concat(), Stage::Label(Label::HostCount), STEP),
        (replies[..15].concat(), Stage::Done, STEP),
    ] {
        let mut storage = [0; 1024];
        let mut client = client(0, Auth::None, &mut storage);
        client.handle_input(&stream, START).unwrap();
        assert_eq!(client.next_deadline(), Some(START + timeout));
        assert_eq!(client.handle_timeout(START + timeout), Err(ClientError::TimedOut(stage)));
    }
}

#[test]
fn chatter_does_not_extend_a_wait() {
    let mut client = client(0, Auth::None, &mut []);
    client.handle_input(&welcome(2), START).unwrap();
    client.handle_input(&frame(b"NEWS", b""), START + Duration::from_secs(599)).unwrap();
    assert_eq!(client.next_deadline(), Some(START + JOIN));
}

#[test]
fn the_first_error_is_final() {
    let mut storage = [0; 20];
    let mut client = client(0, Auth::None, &mut storage);
    let error = Err(ClientError::NoRoom(Label::HostCount));
    assert_eq!(client.handle_input(&replies(&[]).concat(), START), error);
    assert_eq!(client.handle_input(&header(b"DONE", 0), START), error);
    assert_eq!(client.handle_close(), error);
    assert!(client.into_table().is_none());
}

#[test]
fn a_bad_offer_fails_before_anything_is_sent() {
    let start = |rank, offer| {
        Client::new(ClientConfig::new(rank, Auth::None), offer, &mut [], START).err().unwrap()
    };
    let out_of_range = |offer| match start(0, offer) {
        ClientError::OutOfRange { label, .. } => label,
        other => panic!("{other}"),
    };
    let good = Offer::new(&HOSTS, &PROCESSES);
    let (mut no_port, mut marks) = (HOSTS, HOSTS);
    no_port[0].port = 0;
    marks[0].high_water = 9;
    let (mut no_versions, mut threshold) = (good, good);
    no_versions.versions = &[];
    threshold.thresholds.xsize = Some(u32::MAX);
    let too_many = [PROCESSES[0]; 2];

    assert_eq!(start(32, good), ClientError::RankOutOfRange { rank: 32, clients: 32 });
    assert_eq!(start(0, no_versions), ClientError::Versions);
    assert_eq!(start(0, Offer::new(&HOSTS, &too_many)), ClientError::ProcessCounts(0));
    assert_eq!(out_of_range(Offer::new(&[], &PROCESSES)), Label::HostCount);
    assert_eq!(out_of_range(Offer::new(&no_port, &PROCESSES)), Label::HostPort);
    assert_eq!(out_of_range(Offer::new(&marks, &PROCESSES)), Label::HighWater);
    assert_eq!(out_of_range(threshold), Label::CollXsize);
}

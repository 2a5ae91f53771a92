//! The server, against scripted clients.

use sheetbend_core::Duration;
use sheetbend_core::impi::{
    Auth, FINI, FrameError, Key, Label, MAX_PAYLOAD, Ranks, Refusal, Server, ServerConfig,
    ServerError, Stage,
};

use super::support::*;

fn server(clients: u32, auth: Auth, storage: &mut [u8]) -> Server<'_> {
    Server::new(ServerConfig::new(clients, auth), storage, START).unwrap()
}

fn connect(server: &mut Server<'_>, bytes: &[u8]) -> Result<Option<u32>, Refusal> {
    let mut handshake = server.handle_accept(START);
    Ok(server.handle_handshake(&mut handshake, bytes, START)?.map(|admission| admission.rank))
}

fn output(server: &mut Server<'_>, rank: u32) -> Vec<u8> {
    let mut buffer = [0; 1024];
    let len = server.poll_output(rank, &mut buffer);
    server.handle_written(rank, len);
    buffer[..len].to_vec()
}

/// A server whose two clients have joined.
fn pair(storage: &mut [u8]) -> Server<'_> {
    let mut server = server(2, Auth::None, storage);
    for rank in 0..2 {
        assert_eq!(connect(&mut server, &hello(rank as i32)), Ok(Some(rank)));
        assert_eq!(output(&mut server, rank), welcome(2));
    }
    server
}

fn send(server: &mut Server<'_>, rank: u32, frames: &[Vec<u8>]) {
    server.handle_input(rank, &frames.concat(), START);
}

/// The same once start-up is complete.
fn running() -> Server<'static> {
    let mut server = pair(&mut []);
    (0..2).for_each(|rank| send(&mut server, rank, &[header(b"DONE", 0)]));
    (0..2).for_each(|rank| drop(output(&mut server, rank)));
    server
}

#[test]
fn a_job_has_one_to_thirty_two_clients() {
    for clients in [0, 33] {
        let error = Server::new(ServerConfig::new(clients, Auth::None), &mut [], START).err();
        assert_eq!(error, Some(ServerError::ClientCount(clients)));
    }
}

#[test]
fn each_refusal_has_its_reason_and_uses_up_no_rank() {
    let keyed = |key, rank| {
        [frame(b"AUTH", &words(&[2])), words(&[0, key]), frame(b"IMPI", &words(&[rank]))].concat()
    };
    let mut server = server(2, Auth::Key(Key::new(9)), &mut []);
    assert_eq!(connect(&mut server, &keyed(9, 1)), Ok(Some(1)));
    for (bytes, refusal) in [
        (keyed(8, 0), Refusal::WrongKey),
        (hello(0), Refusal::NoCommonMethod),
        (frame(b"AUTH", &words(&[0])), Refusal::NoCommonMethod),
        (frame(b"IMPI", &words(&[0])), Refusal::UnexpectedFrame),
        ([&keyed(9, 0)[..20], &coll(0x1000, &[])].concat(), Refusal::UnexpectedFrame),
        (header(b"AUTH", -1), Refusal::BadLength(-1)),
        (header(b"AUTH", i32::MAX), Refusal::BadLength(i32::MAX)),
        (keyed(9, 1), Refusal::RankTaken(1)),
        (keyed(9, 2), Refusal::RankOutOfRange { rank: 2, clients: 2 }),
        (keyed(9, -1), Refusal::RankOutOfRange { rank: -1, clients: 2 }),
    ] {
        assert_eq!(connect(&mut server, &bytes), Err(refusal));
    }
    assert_eq!(connect(&mut server, &keyed(9, 0)), Ok(Some(0)));
    assert!(!server.is_accepting());
}

#[test]
fn a_refused_rank_gets_no_reply_and_no_second_try() {
    let mut server = server(1, Auth::None, &mut []);
    let mut handshake = server.handle_accept(START);
    let refused = server.handle_handshake(&mut handshake, &hello(5), START);
    assert!(refused.is_err());
    assert_eq!(handshake.poll_output(&mut [0; 64]), 8, "only the reply to AUTH");
    assert_eq!(server.handle_handshake(&mut handshake, &words(&[0]), START), refused);
}

#[test]
fn a_silent_handshake_times_out_alone() {
    let mut server = server(1, Auth::None, &mut []);
    let mut silent = server.handle_accept(START);
    let late = START + Duration::from_secs(9);
    assert_eq!(server.handle_handshake(&mut silent, b"AUT", late), Ok(None));
    assert_eq!(connect(&mut server, &hello(0)), Ok(Some(0)));
    assert_eq!(silent.handle_timeout(late), Ok(()));
    assert_eq!(silent.handle_timeout(START + STEP), Err(Refusal::TimedOut));
}

#[test]
fn a_label_goes_out_in_rank_order_once_everyone_is_past_it() {
    let mut storage = [0; 64];
    let mut server = pair(&mut storage);
    send(&mut server, 1, &[coll(0x1000, b"odd"), coll(0x1100, b""), coll(0x1200, b"x")]);
    assert_eq!(output(&mut server, 1), []);

    send(&mut server, 0, &[coll(0x1000, b"first"), coll(0x1200, b"y")]);
    let expected = [reply(0x1000, 3, b"firstodd"), reply(0x1100, 2, b""), reply(0x1200, 3, b"yx")];
    assert_eq!(output(&mut server, 0), expected.concat());
    assert_eq!(output(&mut server, 1), expected.concat());
}

#[test]
fn an_early_done_keeps_its_data_and_every_label_goes_out() {
    let mut storage = [0; 64];
    let mut server = pair(&mut storage);
    send(&mut server, 0, &[coll(0x2100, b"kept"), frame(b"DONE", b"payload"), coll(0x3000, b"no")]);
    send(&mut server, 1, &[header(b"DONE", 0)]);

    let labels = LABELS.map(|label| match label {
        0x2100 => reply(label, 1, b"kept"),
        _ => reply(label, 0, b""),
    });
    assert_eq!(output(&mut server, 1), [labels.concat(), header(b"DONE", 0)].concat());
}

#[test]
fn unknown_and_repeated_frames_are_dropped_without_using_storage() {
    let mut storage = [0; 2];
    let mut server = pair(&mut storage);
    let noise = [coll(0, b"zero"), coll(0x9000, b"high"), frame(b"WHAT", b"?"), FINI.to_vec()];
    send(&mut server, 0, &noise);
    send(&mut server, 1, &[coll(0x1000, b"b"), coll(0x1000, b"again")]);
    assert_eq!(output(&mut server, 0), []);

    send(&mut server, 0, &[coll(0x1000, b"a")]);
    assert_eq!(output(&mut server, 0), reply(0x1000, 3, b"ab"));
}

#[test]
fn a_label_out_of_order_counts_only_until_it_goes_out() {
    let mut storage = [0; 64];
    let mut server = pair(&mut storage);
    let late = coll(0x1100, b"late");
    send(&mut server, 0, &[coll(0x1200, b"c"), coll(0x1000, b"a"), late[..13].to_vec()]);
    send(&mut server, 1, &[coll(0x1100, b"b")]);
    send(&mut server, 0, &[late[13..].to_vec()]);
    assert_eq!(output(&mut server, 0), [reply(0x1000, 1, b"a"), reply(0x1100, 2, b"b")].concat());
}

#[test]
fn an_impossible_length_fails_the_job_at_the_header() {
    let over = MAX_PAYLOAD + 1;
    let framing = |error| ServerError::Frame { rank: 1, error };
    for (bytes, error) in [
        (header(b"COLL", -4), framing(FrameError::Negative(-4))),
        (header(b"COLL", 3), framing(FrameError::Short(3))),
        (header(b"WHAT", over as i32), framing(FrameError::Oversize(over))),
        (
            [header(b"COLL", 13), words(&[0x1000])].concat(),
            ServerError::NoRoom { rank: 1, label: Label::Versions, len: 9 },
        ),
    ] {
        let mut storage = [0; 8];
        let mut server = pair(&mut storage);
        send(&mut server, 1, &[bytes]);
        assert_eq!(server.poll_outcome(), Some(Err(error)));
    }
}

#[test]
fn contributions_may_not_join_into_an_oversize_reply() {
    let mut storage = vec![0; 2 * MAX_PAYLOAD as usize];
    let mut server = pair(&mut storage);
    let len = MAX_PAYLOAD / 2;
    for rank in 0..2 {
        send(&mut server, rank, &[header(b"COLL", 4 + len as i32), words(&[0x3000])]);
    }
    let error = ServerError::NoRoom { rank: 1, label: Label::ProcessAddress, len };
    assert_eq!(server.poll_outcome(), Some(Err(error)));
}

#[test]
fn a_timeout_names_the_ranks_that_never_joined() {
    let mut server = server(3, Auth::None, &mut []);
    connect(&mut server, &hello(1)).unwrap();
    server.handle_timeout(START + STEP);
    assert_eq!(server.poll_outcome(), None);

    server.handle_timeout(START + JOIN);
    assert_eq!(server.poll_outcome(), Some(Err(ServerError::Absent(Ranks::from_iter([0, 2])))));
}

#[test]
fn a_timeout_names_the_silent_rank_despite_its_chatter() {
    let mut server = pair(&mut []);
    send(&mut server, 0, &[coll(0x1000, b"")]);
    server.handle_input(1, &frame(b"WHAT", b""), START + Duration::from_secs(9));
    server.handle_timeout(START + STEP);

    let (ranks, stage) = (Ranks::from_iter([1]), Stage::Label(Label::Versions));
    assert_eq!(server.poll_outcome(), Some(Err(ServerError::Silent { ranks, stage })));
}

#[test]
fn a_client_that_does_not_read_times_out() {
    let mut server = pair(&mut []);
    (0..2).for_each(|rank| send(&mut server, rank, &[header(b"DONE", 0)]));
    output(&mut server, 0);
    server.handle_timeout(START + STEP);
    assert_eq!(server.poll_outcome(), Some(Err(ServerError::NotReading(Ranks::from_iter([1])))));
}

#[test]
fn a_running_job_has_no_deadline_and_ends_with_the_last_fini() {
    let mut server = running();
    assert_eq!(server.next_deadline(), None);
    server.handle_timeout(START + JOIN);
    send(&mut server, 0, &[header(b"DONE", 0), frame(b"FINI", b"payload")]);
    server.handle_close(0);
    assert_eq!(server.poll_outcome(), None);

    send(&mut server, 1, &[FINI.to_vec()]);
    assert_eq!(server.poll_outcome(), Some(Ok(())));
}

#[test]
fn losing_a_client_fails_the_job_before_and_after_done() {
    for mut server in [pair(&mut []), running()] {
        send(&mut server, 0, &[FINI.to_vec()]);
        server.handle_close(1);
        assert_eq!(server.poll_outcome(), Some(Err(ServerError::Lost(1))));
    }
}

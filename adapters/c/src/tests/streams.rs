//! Connections, and streams in the endpoint's own datagrams.

use super::*;

fn is_ok(status: sheetbend_status) -> bool {
    assert!(matches!(status, SHEETBEND_OK | SHEETBEND_WOULD_BLOCK), "status {status}");
    status == SHEETBEND_OK
}

#[test]
fn bytes_echo_straight_from_the_buffer_where_they_arrived() {
    let mut pair = Pair::new();
    let ([client, server], [near, far]) = (pair.ends, pair.connect());
    let (sent, mut echoed, mut written) = (pattern(20_000), Vec::<u8>::new(), 0);

    for _ in 0..100 {
        let (rest, mut buffer, mut data, mut length) = (&sent[written..], [0u8; 1500], null(), 0);
        unsafe {
            if is_ok(sheetbend_write(client, near, rest.as_ptr().cast(), rest.len(), &mut length)) {
                written += length;
            }
            if is_ok(sheetbend_fill_buf(server, far, &mut data, &mut length))
                && is_ok(sheetbend_write(server, far, data.cast(), length, &mut length))
            {
                assert!(is_ok(sheetbend_consume(server, far, length)));
            }
            if is_ok(sheetbend_read(client, near, buffer.as_mut_ptr().cast(), 1500, &mut length)) {
                echoed.extend(&buffer[..length]);
            }
            assert!(is_ok(sheetbend_flush(client, near)) && is_ok(sheetbend_flush(server, far)));
        }
        pair.run();
    }

    assert_eq!(echoed, sent);
}

#[test]
fn a_stream_ends_after_its_last_byte() {
    let mut pair = Pair::new();
    let ([client, server], [near, far]) = (pair.ends, pair.connect());
    let (mut room, mut length, mut bytes) = (null_mut(), 0, [0u8; 8]);
    check!(sheetbend_reserve(client, near, &mut room, &mut length));
    unsafe { room.copy_from(b"last".as_ptr(), 4) };
    check!(sheetbend_commit(client, near, length + 1), SHEETBEND_WRONG_STATE);
    check!(sheetbend_commit(client, near, 4));
    check!(sheetbend_finish(client, near));
    check!(sheetbend_poll_delivered(client, near), SHEETBEND_WOULD_BLOCK);
    pair.run();
    check!(sheetbend_poll_delivered(client, near));
    check!(sheetbend_reserve(client, near, &mut room, &mut length), SHEETBEND_FINISHED);

    check!(sheetbend_consume(server, far, 5), SHEETBEND_WRONG_STATE);
    check!(sheetbend_read(server, far, null_mut(), 0, &mut length), SHEETBEND_SHORT);
    for expected in [&b"last"[..], b""] {
        check!(sheetbend_read(server, far, bytes.as_mut_ptr().cast(), 8, &mut length));
        assert_eq!(&bytes[..length], expected);
    }
    pair.run();
    check!(sheetbend_poll_drained(client, near));
}

#[test]
fn a_writer_hears_that_its_bytes_were_not_read() {
    let mut pair = Pair::new();
    let ([client, server], [near, far]) = (pair.ends, pair.connect());
    check!(sheetbend_write(client, near, memory(8), 8, &mut 0));
    check!(sheetbend_finish(client, near));
    check!(sheetbend_stop_reading(server, far));
    pair.run();

    check!(sheetbend_poll_drained(client, near), SHEETBEND_UNREAD);
}

#[test]
fn an_offer_tells_who_asks_and_on_what_terms() {
    let mut pair = Pair::new();
    let (server, mut named, mut told) = (pair.ends[1], attempt(b"name"), blank());
    (named.own_name[0], named.own_name_length) = (b'c', 1);
    let flags = SHEETBEND_TERMS_RECEPTION | SHEETBEND_TERMS_ALLOWS_RDMA_WRITE;
    let near = pair.start(named, sheetbend_terms { flags, qos: 32, max_transfer: 99, ..blank() });
    let offer = pair.expect(1, SHEETBEND_EVENT_OFFER);
    let (far, known) = (offer.connection, info(server, offer.connection));

    assert_eq!((offer.listener.id, known.state), (pair.listener.id, SHEETBEND_STATE_OFFERED));
    assert_eq!((known.name[0], known.name_length, known.address.port), (b'c', 1, 1));
    check!(sheetbend_get_remote_terms(server, far, &mut told));
    assert_eq!((told.flags, told.qos, told.max_transfer), (flags, 32, 99));

    check!(sheetbend_accept(server, pair.now, far, &blank()), SHEETBEND_RELIABILITY_DIFFERS);
    check!(sheetbend_accept(server, pair.now, far, &told));
    pair.run();
    assert_eq!(info(pair.ends[0], near).state, SHEETBEND_STATE_CONNECTED);
}

#[test]
fn a_client_gets_the_reason_for_its_refusal() {
    let mut pair = Pair::new();
    let [client, server] = pair.ends;
    for reason in SHEETBEND_NO_RESOURCES..=SHEETBEND_REJECTED {
        let [near, far] = pair.offer(blank());
        check!(sheetbend_reject(server, far, SHEETBEND_NULL), SHEETBEND_INVALID);
        check!(sheetbend_reject(server, far, reason));
        pair.run();
        let known = info(client, near);
        assert_eq!((known.state, known.failure), (SHEETBEND_STATE_FAILED, reason));
        check!(sheetbend_abort(client, near));
    }

    check!(sheetbend_unlisten(server, pair.listener));
    let near = pair.start(attempt(b"name"), blank());
    assert_eq!(info(client, near).failure, SHEETBEND_NO_LISTENER);
}

#[test]
fn two_attempts_meet_peer_to_peer() {
    let (mut pair, mut far) = (Pair::new(), sheetbend_connection { id: 0 });
    let ours = sheetbend_attempt { flags: SHEETBEND_ATTEMPT_PEER_TO_PEER, ..attempt(b"") };
    let near = pair.start(ours, blank());
    let theirs = sheetbend_attempt { address: address(0), ..ours };
    check!(sheetbend_connect(pair.ends[1], pair.now, &theirs, &blank(), &mut far));
    pair.run();

    let states = [info(pair.ends[0], near).state, info(pair.ends[1], far).state];
    assert_eq!(states, [SHEETBEND_STATE_CONNECTED; 2]);
}

#[test]
fn an_attempt_ends_by_its_own_deadline() {
    let mut pair = Pair::new();
    let near =
        pair.start(sheetbend_attempt { timeout_ns: 15_000_000, ..attempt(b"name") }, blank());
    let mut deadline = u64::MAX;
    check!(sheetbend_next_deadline(pair.ends[0], &mut deadline));
    assert!(deadline <= 15_000_000);
    pair.run();

    assert_eq!(info(pair.ends[0], near).failure, SHEETBEND_TIMED_OUT);
}

#[test]
fn news_that_nothing_is_there_ends_an_attempt_at_once() {
    let (pair, mut near) = (Pair::new(), sheetbend_connection { id: 0 });
    check!(sheetbend_connect(pair.ends[0], 0, &attempt(b"name"), &blank(), &mut near));
    let sent = pair.transmit(0).unwrap();

    check!(sheetbend_handle_unreachable(
        pair.ends[0],
        &address(1),
        sent.as_ptr().cast(),
        sent.len()
    ));

    assert_eq!(info(pair.ends[0], near).failure, SHEETBEND_PEER_ABSENT);
}

#[test]
fn handles_that_have_ended_or_were_made_up_are_stale() {
    let mut pair = Pair::new();
    let (end, [closed, _]) = (pair.ends[0], pair.connect());
    check!(sheetbend_close(end, closed));
    for id in [0, closed.id + (7 << 32), 4, u64::MAX] {
        for it in [closed, sheetbend_connection { id }] {
            check!(sheetbend_close(end, it), SHEETBEND_STALE_HANDLE);
            check!(sheetbend_write(end, it, memory(1), 1, &mut 0), SHEETBEND_STALE_HANDLE);
        }
        check!(sheetbend_release(end, sheetbend_peer { id }), SHEETBEND_STALE_HANDLE);
        check!(sheetbend_unlisten(end, sheetbend_listener { id }), SHEETBEND_STALE_HANDLE);
        check!(sheetbend_cancel(end, sheetbend_transfer { id }), SHEETBEND_STALE_HANDLE);
    }
}

#[cfg(feature = "key")]
#[test]
fn only_a_peer_with_the_same_key_is_admitted() {
    for (key, failure) in
        [("secret\n", SHEETBEND_OK), ("other", SHEETBEND_PEER_KEY), ("", SHEETBEND_PEER_KEY)]
    {
        let mut pair = Pair::with_keys([key.as_bytes(), b"secret"]);
        let near = pair.start(attempt(b"name"), blank());
        assert_eq!(info(pair.ends[0], near).failure, failure);
        if failure == SHEETBEND_OK {
            pair.expect(1, SHEETBEND_EVENT_OFFER);
        }
    }
}

//! Peers and tagged messages.

use super::*;

/// The pair, and the client's handle for the server.
fn joined() -> (Pair, sheetbend_peer) {
    let (mut pair, mut peer) = (Pair::new(), sheetbend_peer { id: 0 });
    check!(sheetbend_dial(pair.ends[0], 0, &address(1), &mut peer));
    assert_eq!(pair.expect(0, SHEETBEND_EVENT_JOINED).peer.id, peer.id);
    (pair, peer)
}

fn send(pair: &Pair, peer: sheetbend_peer, tag: u64, bytes: &[u8]) -> sheetbend_message {
    let mut sent = blank();
    check!(sheetbend_send(pair.ends[0], peer, tag, bytes.as_ptr().cast(), bytes.len(), &mut sent));
    sent
}

#[test]
fn small_messages_match_by_tag_and_otherwise_in_order() {
    let (mut pair, peer) = joined();
    let ([client, server], mut buffer, mut got) = (pair.ends, [0u8; 8], blank());
    send(&pair, peer, 1, b"first");
    send(&pair, peer, 2, b"");
    let last = send(&pair, peer, 0, b"third");
    check!(sheetbend_flush_messages(client, peer));
    check!(sheetbend_poll_ticket(client, peer, last.ticket), SHEETBEND_WOULD_BLOCK);
    let peer_there = pair.expect(1, SHEETBEND_EVENT_MAIL).peer;
    check!(sheetbend_poll_ticket(client, peer, last.ticket));

    for (filter, tag, bytes) in [
        (sheetbend_filter { flags: SHEETBEND_FILTER_TAG, ..blank() }, 0, "third"),
        (sheetbend_filter { peer: peer_there, ..blank() }, 1, "first"),
        (blank(), 2, ""),
    ] {
        check!(sheetbend_receive(server, &filter, buffer.as_mut_ptr().cast(), 8, &mut got));
        assert_eq!((got.peer.id, got.tag, got.transfer.id), (peer_there.id, tag, 0));
        assert_eq!(&buffer[..got.length as usize], bytes.as_bytes());
    }
    check!(sheetbend_receive(server, &blank(), null_mut(), 0, &mut got), SHEETBEND_WOULD_BLOCK);
}

#[test]
fn a_large_message_tells_its_length_and_then_moves_in_pieces() {
    let (mut pair, peer) = joined();
    let ([client, server], bytes, mut got) = (pair.ends, pattern(30_000), blank());
    let sent = send(&pair, peer, 9, &bytes);
    pair.run();

    check!(
        sheetbend_receive(server, &blank(), null_mut(), 0, &mut got),
        SHEETBEND_BUFFER_TOO_SMALL
    );
    let (length, mut buffer) = (got.length as usize, vec![0u8; got.length as usize]);
    check!(sheetbend_receive(server, &blank(), buffer.as_mut_ptr().cast(), length, &mut got));
    assert_eq!(pair.expect(0, SHEETBEND_EVENT_TRANSFER).transfer.id, sent.transfer.id);
    let (mut pushed, mut pulled) = (SHEETBEND_WOULD_BLOCK, SHEETBEND_WOULD_BLOCK);
    for _ in 0..30 {
        if pushed == SHEETBEND_WOULD_BLOCK {
            pushed =
                unsafe { sheetbend_push(client, sent.transfer, bytes.as_ptr().cast(), length) };
        }
        if pulled == SHEETBEND_WOULD_BLOCK {
            pulled =
                unsafe { sheetbend_pull(server, got.transfer, buffer.as_mut_ptr().cast(), length) };
        }
        pair.run();
    }

    assert_eq!((pushed, pulled, got.tag), (SHEETBEND_OK, SHEETBEND_OK, 9));
    assert_eq!(buffer, bytes);
}

#[test]
fn a_cancelled_message_is_never_seen() {
    let (mut pair, peer) = joined();
    let ([client, server], mut got) = (pair.ends, blank());
    check!(sheetbend_cancel(client, send(&pair, peer, 9, &pattern(5000)).transfer));
    pair.run();

    check!(sheetbend_receive(server, &blank(), null_mut(), 0, &mut got), SHEETBEND_WOULD_BLOCK);
}

#[test]
fn a_peer_answers_pings_until_it_is_released() {
    let (mut pair, peer) = joined();
    let (client, mut known, mut stats) = (pair.ends[0], blank(), blank());
    check!(sheetbend_ping(client, pair.now, peer));
    assert_eq!(pair.expect(0, SHEETBEND_EVENT_PONG).peer.id, peer.id);
    check!(sheetbend_get_peer_info(client, peer, &mut known));
    assert_eq!((known.departure, known.mtu, known.address.port), (SHEETBEND_OK, 1024, 2));
    assert!(sheetbend_peer_index(peer) < config().peers as usize);

    check!(sheetbend_release(client, peer));

    assert_eq!(pair.expect(1, SHEETBEND_EVENT_DEPARTED).cause, SHEETBEND_PEER_ENDED);
    assert_eq!(pair.expect(0, SHEETBEND_EVENT_DEPARTED).cause, SHEETBEND_PEER_RELEASED);
    check!(sheetbend_get_stats(client, &mut stats));
    assert_eq!((stats.peers, stats.frames, stats.frames_sent), (0, 0, 1));
}

#[test]
fn a_silent_peer_departs_with_a_count_of_what_it_may_have_missed() {
    let (pair, peer) = joined();
    let (client, mut event) = (pair.ends[0], blank::<sheetbend_event>());
    send(&pair, peer, 1, b"lost");
    // One leap of the clock would be this end's own pause, and not the peer's silence.
    for step in 1..=100 {
        check!(sheetbend_handle_timeout(client, pair.now + config().timeout_ns / 100 * step));
    }

    while event.kind != SHEETBEND_EVENT_DEPARTED {
        check!(sheetbend_poll_event(client, &mut event));
    }
    assert_eq!((event.cause, event.undelivered), (SHEETBEND_PEER_SILENT, 1));
}

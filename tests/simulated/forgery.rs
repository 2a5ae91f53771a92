//! Packets that an admitted peer must never send, and what each costs it.

use sheetbend_core::socket::Violation;
use sheetbend_core::wire::{Announcement, Header, Kind, Record, Request, Terms};
use sheetbend_core::{
    ConnectionId, Departure, Discard, Duration, Error, Failure, Filter, Received, Refusal, Status,
};
use sheetbend_sim::{Link, NodeId};
use sheetbend_tests::intruder::{Forger, request, terms};
use sheetbend_tests::{Scene, name, scene, small};
use zerocopy::{FromZeros, IntoBytes};

/// A victim with a stream to a forger.
struct Plot<'p, 's, 'a> {
    s: &'p mut Scene<'s, 'a>,
    forger: Forger,
    impostor: NodeId,
    victim: NodeId,
    stream: ConnectionId,
}

/// Runs `script`, and checks that the victim's stream with an honest peer still works.
fn plot(script: impl FnOnce(&mut Plot<'_, '_, '_>)) {
    scene(1, |s| {
        let [victim, honest, impostor] = [(); 3].map(|()| s.add(&small(), Link::DATACENTRE));
        let bystander = s.connect(honest, victim);
        let mut forger = Forger::new(s, impostor, victim);
        let (_, (_, stream)) = s.connect(impostor, victim);
        forger.take_over(s);
        s.log.clear();
        script(&mut Plot { s, forger, impostor, victim, stream });
        s.exchange(bystander, (5000, 5000));
    });
}

impl Plot<'_, '_, '_> {
    fn send(&mut self, kind: Kind, body: &[u8], adjust: impl FnOnce(&mut Header)) {
        let mut header = self.forger.header(kind);
        adjust(&mut header);
        self.forger.send(self.s, header, body);
        self.s.pass(Duration::from_micros(10));
    }

    fn status(&self, id: ConnectionId) -> Status {
        self.s[self.victim].status(id).unwrap()
    }

    fn discarded(&self, reason: Discard) -> u64 {
        self.s.discarded(self.victim, reason)
    }

    /// Has the victim ask for a connection, and returns it with its reference.
    fn be_asked(&mut self) -> (ConnectionId, u32) {
        self.s.start_capture();
        let (_, id) = self.s.attempt(self.victim, self.impostor, "", |_| {});
        self.s.pass(Duration::from_micros(10));
        let request = &self.s.captured().last().unwrap().bytes;
        (id, u32::from_be_bytes(request[32..36].try_into().unwrap()))
    }
}

#[test]
fn an_acknowledgement_of_unsent_frames_is_counted_and_releases_nothing() {
    plot(|p| {
        p.s[p.victim].write(p.stream, &[0; 3 * 992]).unwrap();
        p.s.pass(Duration::from_micros(10));
        for beyond in [1, 1000, (1 << 31) - 4] {
            p.send(Kind::ACK, &[], |it| {
                it.acknowledged = it.acknowledged.get().wrapping_add(beyond).into()
            });
        }
        // Beyond what was sent, without a gap, backwards, and out of order.
        for ranges in [&[0, 1, 0, 4][..], &[0, 0, 0, 1], &[0, 2, 0, 1], &[0, 2, 0, 3, 0, 1, 0, 2]] {
            p.send(Kind::ACK, ranges, |it| it.acknowledged -= 3);
        }
        assert_eq!(p.discarded(Discard::ImpossibleAcknowledgement), 7);
        p.send(Kind::ACK, &[], |it| it.route.token += 1);
        assert_eq!((p.discarded(Discard::Stranger), p.s[p.victim].usage().frames), (1, 3));
        p.send(Kind::ACK, &[], |_| {});
        assert_eq!(p.s[p.victim].usage().frames, 0);
    });
}

#[test]
fn each_dropped_packet_is_counted_by_reason() {
    plot(|p| {
        p.send(Kind::STREAM, &[0; 993], |_| {});
        p.send(Kind::ACK, &[0; 4 * 33], |_| {});
        p.send(Kind(20), &[], |_| {});
        p.send(Kind::STREAM, b"old", |it| it.sequence -= 3);
        p.send(Kind::STREAM, b"far", |it| {
            it.sequence = it.sequence.get().wrapping_add(5000).into()
        });
        let reasons =
            [Discard::Malformed, Discard::UnknownKind, Discard::Duplicate, Discard::BeyondWindow];
        assert_eq!(reasons.map(|it| p.discarded(it)), [2, 1, 1, 1]);
        assert_eq!(p.s[p.victim].fill_buf(p.stream), Err(Error::WouldBlock));
    });
}

#[test]
fn a_frame_counts_only_with_the_peers_token_and_from_its_address() {
    plot(|p| {
        let (header, now) = (p.forger.header(Kind::STREAM), p.s.clock(p.victim));
        let (own, mut other) = (p.s.address(p.impostor), p.s.address(p.impostor));
        other.port += 1;
        let mut guessed = header;
        guessed.route.token ^= 1;
        for (from, header, byte) in [(other, header, 1), (own, guessed, 2), (own, header, 3)] {
            p.s[p.victim].handle_datagram(now, &from, &[header.as_bytes(), &[byte]].concat());
        }
        assert_eq!(p.discarded(Discard::Stranger), 2);
        assert_eq!(p.s[p.victim].fill_buf(p.stream), Ok(&[3][..]));
    });
}

#[test]
fn one_peer_holds_at_most_half_of_the_reorder_buffers() {
    plot(|p| {
        for ahead in 1..=100 {
            p.send(Kind::STREAM, b"early", |it| {
                it.sequence = it.sequence.get().wrapping_add(ahead).into()
            });
        }
        assert_eq!((p.s[p.victim].usage().frames, p.discarded(Discard::NoBuffer)), (32, 68));
    });
}

#[test]
fn a_broken_rule_of_streams_ends_only_that_connection() {
    const FIN: u32 = 1 << 24;
    let cases: [(&[(usize, u32)], Violation); 5] = [
        (&[(1, 0); 17], Violation::Overrun),
        (&[(0, 1)], Violation::Credit),
        (&[(0, 0)], Violation::Empty),
        (&[(1, FIN), (1, 0)], Violation::AfterEnd),
        (&[(1, FIN), (0, FIN)], Violation::AfterEnd),
    ];
    for (frames, violation) in cases {
        plot(|p| {
            for &(length, word) in frames {
                assert_eq!(p.status(p.stream), Status::Connected);
                p.send(Kind::STREAM, &[0][..length], |it| it.word = word.into());
            }
            assert_eq!(p.status(p.stream), Status::Broken(Failure::Violation(violation)));
            assert!(p.discarded(Discard::Violation) == 1 && !p.s.has_departure());
        });
    }
}

#[test]
fn a_frame_longer_than_the_agreed_buffer_ends_that_connection() {
    plot(|p| {
        let (id, reference) = p.be_asked();
        p.send(Kind::ACCEPT, terms(9).as_bytes(), |it| it.target = reference.into());
        let broken = Status::Broken(Failure::Violation(Violation::Length));
        for (length, status) in [(200, Status::Connected), (201, broken)] {
            p.send(Kind::STREAM, &[0; 201][..length], |it| it.target = reference.into());
            assert_eq!(p.status(id), status);
        }
    });
}

#[test]
fn no_reference_reaches_a_connection_with_another_peer() {
    plot(|p| {
        let own = p.forger.header(Kind::STREAM).target.get();
        for target in (0..200).chain([u32::MAX]).filter(|&it| it != own) {
            for kind in [Kind::STREAM, Kind::DISCONNECT, Kind::CONFIRM, Kind::REFUSE] {
                p.send(kind, b"x", |it| it.target = target.into());
            }
        }
        assert_eq!(
            (p.discarded(Discard::StaleConnection), p.status(p.stream)),
            (800, Status::Connected)
        );
    });
}

#[test]
fn a_reply_in_the_wrong_phase_changes_nothing() {
    plot(|p| {
        p.send(Kind::REFUSE, &[], |it| it.word = 1.into());
        p.send(Kind::CONFIRM, &[], |_| {});
        p.send(Kind::ACCEPT, terms(9).as_bytes(), |_| {});
        p.send(Kind::WITHDRAW, &[], |_| {});
        assert_eq!(
            (p.discarded(Discard::StaleConnection), p.status(p.stream)),
            (4, Status::Connected)
        );
    });
}

#[test]
fn an_unknown_reason_for_a_refusal_reads_as_a_rejection() {
    plot(|p| {
        let (id, reference) = p.be_asked();
        p.send(Kind::REFUSE, &[], |it| (it.target, it.word) = (reference.into(), 999.into()));
        assert_eq!(p.status(id), Status::Failed(Failure::Refused(Refusal::Rejected)));
    });
}

#[test]
fn an_acceptance_with_bad_terms_or_ahead_of_its_request_fails_the_attempt() {
    let no_batch = Terms { credit_batch: 0.into(), ..terms(9) };
    for (terms, behind) in [(no_batch, 0), (Terms { qos: 1, ..terms(9) }, 0), (terms(9), 1)] {
        plot(|p| {
            let (id, reference) = p.be_asked();
            p.send(Kind::ACCEPT, terms.as_bytes(), |it| {
                it.target = reference.into();
                it.acknowledged -= behind;
            });
            assert_eq!(p.status(id), Status::Failed(Failure::Violation(Violation::Handshake)));
        });
    }
}

#[test]
fn a_request_with_an_impossible_length_or_terms_makes_no_offer() {
    plot(|p| {
        p.s[p.victim].listen(&name(""), 4).unwrap();
        let mut requests = [request(9); 6];
        requests[0].source.length = 65;
        requests[1].target.length = 255;
        requests[2].terms.credit_batch = 0.into();
        requests[3].terms.buffer_size = u32::MAX.into();
        requests[4].terms.reliability = 3;
        requests[5].mode = 2;
        requests.iter().for_each(|it| p.send(Kind::REQUEST, it.as_bytes(), |_| {}));
        p.send(Kind::REQUEST, &request(9).as_bytes()[..size_of::<Request>() - 1], |_| {});
        assert_eq!((&p.s.log[..], p.discarded(Discard::Malformed)), (&[][..], 3));
        p.send(Kind::REQUEST, request(9).as_bytes(), |_| {});
        assert_eq!(p.s.log.len(), 1);
    });
}

#[test]
fn a_peer_that_acknowledges_no_refusal_gets_only_its_share() {
    plot(|p| {
        let acknowledged = p.forger.header(Kind::REQUEST).acknowledged;
        for _ in 0..1000 {
            p.send(Kind::REQUEST, request(9).as_bytes(), |it| it.acknowledged = acknowledged);
        }
        let queued = p.s[p.victim].usage().frames as u64;
        assert!(queued < 50 && queued + p.discarded(Discard::NoBuffer) == 1000);
    });
}

fn record(kind: u8, length: u16, body: &[u8]) -> Vec<u8> {
    [Record { kind, length: length.into(), ..Record::new_zeroed() }.as_bytes(), body].concat()
}

fn announcement(size: u64) -> Announcement {
    let (window, credit_batch, buffer_size) = (4.into(), 1.into(), 100.into());
    Announcement { size: size.into(), reference: 77.into(), window, credit_batch, buffer_size }
}

#[test]
fn a_large_message_that_is_longer_than_announced_is_an_error() {
    plot(|p| {
        p.send(Kind::MESSAGES, &record(Record::ANNOUNCED, 20, announcement(10).as_bytes()), |_| {});
        let mut buffer = [0; 100];
        p.s.start_capture();
        let Ok(Received::Started(_, transfer)) =
            p.s[p.victim].receive(Filter::default(), &mut buffer)
        else {
            panic!("it was not announced")
        };
        p.s.pass(Duration::from_micros(10));
        let accept = &p.s.captured().last().unwrap().bytes;
        let reference = u32::from_be_bytes(accept[32..36].try_into().unwrap());
        p.send(Kind::CONFIRM, &[], |it| it.target = reference.into());
        p.send(Kind::STREAM, &[0; 11], |it| it.target = reference.into());
        let outcome = p.s[p.victim].pull(transfer, &mut buffer);
        assert_eq!(outcome, Err(Failure::Violation(Violation::Length).into()));
    });
}

#[test]
fn a_broken_rule_of_messages_loses_only_that_peer() {
    // How many frames, their body, and the credit that they return.
    let cases = [
        (1, record(Record::EAGER, 5, b"four"), 0),
        (1, record(9, 0, b""), 0),
        (1, record(Record::ANNOUNCED, 20, &[0; 20]), 0),
        (1, record(Record::ANNOUNCED, 20, announcement(0).as_bytes()), 0),
        (5, record(Record::EAGER, 0, b""), 0),
        (1, Vec::new(), 1),
    ];
    for (frames, body, credit) in cases {
        plot(|p| {
            for _ in 0..frames {
                assert!(!p.s.has_departure());
                p.send(Kind::MESSAGES, &body, |it| it.word = credit.into());
            }
            assert_eq!(p.s.departure(p.victim), Departure::Violation);
        });
    }
}

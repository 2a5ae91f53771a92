//! Every parser on arbitrary bytes. What parses must encode to the same bytes again.

use sheetbend_core::directory::{Directory, DirectorySlot, Step, Walk};
use sheetbend_core::locate::{self, Locator};
use sheetbend_core::wire::{Packet, QueuePairAddress};
use sheetbend_core::{Duration, Instant, Key, Name, impi};
use sheetbend_sim::{Link, simulate};
use zerocopy::{FromZeros, IntoBytes};

use crate::{Choices, seconds, small};

/// Cuts `choices` into datagrams, and gives each to everything that reads one from a stranger.
pub fn run(mut choices: Choices<'_>) {
    read_text(choices.0);
    simulate(0, |sim| {
        let node = sim.add(&small(), Link::DATACENTRE);
        let (from, mut now) = (sim.address(node), Instant::ZERO);
        let mut slots = [DirectorySlot::default(); 3];
        let mut directory = Directory::new(&mut slots);
        let (mut walk, mut last_port) = (Walk::new(now, seconds(60), 0), 0);
        let locator = Locator::new(now, seconds(60), 0);
        while !choices.is_empty() {
            let datagram = &datagram(&mut choices);
            round_trip(datagram);
            now = now + Duration::from_millis(400);

            sim[node].handle_unreachable(&from, datagram);
            let mut room = [0; _];
            let replies = [
                sim[node].handle_datagram(now, &from, datagram),
                directory.handle_datagram(now, true, datagram).unwrap_or(None),
                locate::answer(datagram, &QueuePairAddress::new_zeroed(), &mut room),
            ];
            for reply in replies.into_iter().flatten() {
                assert!(reply.len() <= datagram.len() && Packet::parse(reply).is_ok());
            }
            assert_eq!(sim[node].peer_count(), 0, "a slot was taken without a cookie");

            if let Some(Ok(queue_pair)) = locator.handle_datagram(datagram) {
                assert_eq!(queue_pair.as_bytes(), &datagram[12..44]);
            }
            walk.handle_datagram(datagram);
            while let Step::Try { port, .. } = walk.poll(now) {
                assert!(std::mem::replace(&mut last_port, port) < port, "a walk turned back");
            }
        }
    });
}

/// Raw bytes, or the same behind a sound preamble and perhaps the nonce that is expected.
fn datagram(choices: &mut Choices<'_>) -> Vec<u8> {
    let head = [1 + choices.below(12) as u8, 1, b'S', b'B', 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let (kept, length) = (choices.pick(&[0, 4, 14]), choices.below(256));
    [&head[..kept], choices.bytes(length)].concat()
}

fn round_trip(datagram: &[u8]) {
    let encoded = match Packet::parse(datagram) {
        Ok(Packet::Routed(header, body)) => [header.as_bytes(), body].concat(),
        Ok(Packet::Handshake(packet)) => packet.as_bytes().to_vec(),
        Ok(Packet::Location(packet)) => packet.as_bytes().to_vec(),
        Ok(Packet::Listing(head, entries)) => [head.as_bytes(), entries.as_bytes()].concat(),
        Ok(packet) => panic!("{packet:?} has no round trip here"),
        Err(_) => return,
    };
    assert!(datagram.starts_with(&encoded));
    assert_eq!(format!("{:?}", Packet::parse(&encoded)), format!("{:?}", Packet::parse(datagram)));
}

/// What comes from a file, a command line or a job table.
fn read_text(bytes: &[u8]) {
    let name = Name::new(bytes).ok();
    assert_eq!(name.as_ref().map(Name::as_bytes), (bytes.len() <= 64).then_some(bytes));

    let is_key = |contents: &[u8]| Key::from_file_contents(contents).is_some();
    assert_eq!(is_key(bytes), is_key(&[bytes, b"\r\n"].concat()));

    let text = String::from_utf8_lossy(bytes);
    assert_eq!(text.parse::<impi::Key>().is_ok(), text.parse::<i64>().is_ok());
    if let Some((&address, &pid)) = bytes.first_chunk().zip(bytes.last_chunk()) {
        let process =
            impi::Process { address: impi::Address(address), pid: u64::from_be_bytes(pid) };
        assert!(impi::Contact::of_process(process).is_none_or(|it| it.to_process() == process));
    }
}

//! Blocking-style steps for tagged messages.

use sheetbend_core::{Envelope, Error, Filter, PeerId, Received, Sent, TransferId};
use sheetbend_sim::NodeId;

use crate::{Scene, all_of};

impl Scene<'_, '_> {
    /// Sends and flushes a message, and does not wait for its delivery.
    #[track_caller]
    pub fn post(&mut self, node: NodeId, peer: PeerId, tag: u64, message: &[u8]) -> Sent {
        let sent = self.wait(|s| s[node].send(peer, tag, message)).unwrap();
        self[node].flush_messages(peer);
        sent
    }

    /// Announces a large message.
    #[track_caller]
    pub fn announce(&mut self, node: NodeId, peer: PeerId, tag: u64, message: &[u8]) -> TransferId {
        let Sent::Announced(transfer) = self.post(node, peer, tag, message) else {
            panic!("the message is small")
        };
        transfer
    }

    /// Waits for a small message.
    #[track_caller]
    pub fn take(&mut self, node: NodeId, filter: Filter) -> (Envelope, Vec<u8>) {
        let mut buffer = [0; 2048];
        let received = self.wait(|s| s[node].receive(filter, &mut buffer));
        let Ok(Received::Whole(envelope)) = received else { panic!("{received:?}") };
        (envelope, buffer[..envelope.len as usize].to_vec())
    }

    /// Receives a message of either kind, and waits until its sender knows that.
    #[track_caller]
    pub fn land(
        &mut self,
        (from, sent, message): (NodeId, Sent, &[u8]),
        (to, filter, buffer): (NodeId, Filter, &mut [u8]),
    ) -> Envelope {
        match (sent, self.wait(|s| s[to].receive(filter, buffer)).unwrap()) {
            (Sent::Queued(ticket), Received::Whole(envelope)) => {
                self.wait(|s| s[from].poll_ticket(ticket)).unwrap();
                envelope
            }
            (Sent::Announced(outgoing), Received::Started(envelope, incoming)) => {
                let (mut pushed, mut pulled) = (Err(Error::WouldBlock), Err(Error::WouldBlock));
                self.wait(|s| {
                    pushed = pushed.or_else(|_| s[from].push(outgoing, message));
                    assert!(pushed.is_err() || pulled.is_ok(), "confirmed before it arrived");
                    pulled = pulled.or_else(|_| s[to].pull(incoming, buffer));
                    all_of([pushed, pulled])
                })
                .unwrap();
                envelope
            }
            mismatch => panic!("{mismatch:?}"),
        }
    }

    /// Takes one message from its send to its confirmation, and checks what arrives.
    #[track_caller]
    pub fn convey(&mut self, (from, peer): (NodeId, PeerId), to: NodeId, message: &[u8]) {
        let (sent, mut buffer) = (self.post(from, peer, 7, message), vec![0xff; message.len()]);
        let filter = Filter::new(None, Some(7));
        let envelope = self.land((from, sent, message), (to, filter, &mut buffer));
        assert_eq!((envelope.tag, envelope.len), (7, message.len() as u64));
        assert!(buffer == message, "the message differs");
    }
}

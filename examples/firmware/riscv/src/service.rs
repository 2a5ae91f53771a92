//! The application: whatever a peer sends comes back to it.

use sheetbend_core::{
    ConnectionId, Endpoint, Envelope, Error, Event, Filter, Instant, Name, Proposal, Received,
    Sent, TransferId,
};
use static_cell::ConstStaticCell;

const NAME: &str = "echo";
const LARGEST_MESSAGE: usize = 8 * 1024;

/// Echoes streams, and messages under the tags that they came with.
///
/// It has room for one message, so a peer that does not receive its echoes holds up the others'.
pub struct Echo {
    buffer: &'static mut [u8; LARGEST_MESSAGE],
    stage: Stage,
}

/// How far the message in the buffer has come.
#[derive(Clone, Copy)]
enum Stage {
    Empty,
    Pulling(Envelope, TransferId),
    Whole(Envelope),
    Pushing(TransferId),
}

impl Echo {
    /// Listens on the name `echo`. It panics if called again.
    pub fn listen(endpoint: &mut Endpoint<'_>) -> Self {
        static BUFFER: ConstStaticCell<[u8; LARGEST_MESSAGE]> = ConstStaticCell::new([0; _]);
        let name = defmt::unwrap!(Name::new(NAME.as_bytes()));
        defmt::unwrap!(endpoint.listen(&name, endpoint.config().streams));
        defmt::info!("listening on {}", NAME);
        Self { buffer: BUFFER.take(), stage: Stage::Empty }
    }

    /// Acts on every event, and does all that can be done without waiting.
    pub fn serve(&mut self, endpoint: &mut Endpoint<'_>, now: Instant) {
        while let Some(event) = endpoint.poll_event() {
            match event {
                Event::Offer { connection, .. } => {
                    if let Err(error) = endpoint.accept(now, connection, &Proposal::default()) {
                        defmt::warn!("cannot accept: {}", error);
                        endpoint.abort(connection);
                    }
                }
                Event::Connection(connection) => serve_stream(endpoint, connection),
                Event::Joined(peer) => defmt::info!("peer {} joined", peer.index()),
                Event::Departed { peer, cause, .. } => {
                    let resent = endpoint.counters().frames_resent;
                    defmt::info!(
                        "peer {} left: {}; {} resends so far",
                        peer.index(),
                        cause,
                        resent
                    );
                }
                _ => {}
            }
        }
        self.serve_messages(endpoint);
    }

    fn serve_messages(&mut self, endpoint: &mut Endpoint<'_>) {
        loop {
            self.stage = match self.advance(endpoint) {
                Ok(stage) => stage,
                Err(Error::WouldBlock | Error::TooManyTransfers) => return,
                Err(error) => {
                    defmt::warn!("a message was not echoed: {}", error);
                    Stage::Empty
                }
            };
        }
    }

    fn advance(&mut self, endpoint: &mut Endpoint<'_>) -> Result<Stage, Error> {
        Ok(match self.stage {
            Stage::Empty => match endpoint.receive(Filter::default(), self.buffer)? {
                Received::Whole(envelope) => Stage::Whole(envelope),
                Received::Started(envelope, transfer) => Stage::Pulling(envelope, transfer),
                Received::TooLarge(envelope) => {
                    // Parting with the sender is the only way to turn a message down.
                    defmt::warn!("a message of {} bytes is too large", envelope.len);
                    endpoint.release(envelope.peer);
                    return Err(Error::WouldBlock);
                }
            },
            Stage::Pulling(envelope, transfer) => {
                endpoint.pull(transfer, self.buffer)?;
                Stage::Whole(envelope)
            }
            Stage::Whole(Envelope { peer, tag, len, .. }) => {
                let sent = endpoint.send(peer, tag, &self.buffer[..len as usize])?;
                endpoint.flush_messages(peer);
                match sent {
                    Sent::Queued(_) => Stage::Empty,
                    Sent::Announced(transfer) => Stage::Pushing(transfer),
                }
            }
            Stage::Pushing(transfer) => {
                endpoint.push(transfer, self.buffer)?;
                Stage::Empty
            }
        })
    }
}

fn serve_stream(endpoint: &mut Endpoint<'_>, connection: ConnectionId) {
    match copy_back(endpoint, connection) {
        Err(Error::WouldBlock) => {
            // A failure here comes back as the connection's next event.
            let _ = endpoint.flush(connection);
        }
        Ok(()) => {
            defmt::info!("stream {} ended", connection.index());
            endpoint.close(connection);
        }
        Err(error) => {
            defmt::warn!("stream {} broke: {}", connection.index(), error);
            endpoint.abort(connection);
        }
    }
}

/// Reads only what there is room to write, so a slow reader slows its own writer. Succeeds at the
/// end of the stream.
fn copy_back(endpoint: &mut Endpoint<'_>, connection: ConnectionId) -> Result<(), Error> {
    let mut piece = [0; 512];
    while !endpoint.fill_buf(connection)?.is_empty() {
        let room = endpoint.reserve(connection)?.len().min(piece.len());
        let length = endpoint.read(connection, &mut piece[..room])?;
        endpoint.write(connection, &piece[..length])?;
    }
    Ok(())
}

//! Finding an endpoint's UD queue pair by asking its UDP port.

use zerocopy::{FromZeros, IntoBytes};

use super::retry::{Retry, RetryTimer};
use crate::base::bytes::copy;
use crate::base::cause::Denial;
use crate::base::time::{Duration, Instant};
use crate::wire::{Handshake, Kind, Location, Packet, Preamble, QueuePairAddress, VERSION};

/// Why a queue pair was not found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum LocateError {
    /// The deadline passed.
    #[error("no answer within the timeout; check the address, and that the peer is running")]
    Unanswered,
    /// The endpoint there takes its datagrams over UDP.
    #[error("the peer is not listening on a UD queue pair; use udp:// or rc://")]
    NotOnQueuePair,
    /// It speaks another wire version.
    #[error("the peer speaks another wire version; upgrade the older end")]
    Version,
}

/// Asks one UDP address until it answers.
#[derive(Clone, Copy, Debug)]
pub struct Locator {
    retry: RetryTimer,
    question: Location,
}

impl Locator {
    /// Starts asking. The `nonce` must be random.
    pub fn new(now: Instant, timeout: Duration, nonce: u64) -> Self {
        let preamble = Preamble::new(Kind::LOCATE);
        let question = Location { preamble, nonce: nonce.into(), ..Location::new_zeroed() };
        Self { retry: RetryTimer::new(now, timeout), question }
    }

    /// The datagram to send now, if one is due.
    pub fn poll_transmit(&mut self, now: Instant) -> Result<Option<&[u8]>, LocateError> {
        match self.retry.poll(now) {
            Retry::Ask => Ok(Some(self.question.as_bytes())),
            Retry::Wait => Ok(None),
            Retry::GiveUp => Err(LocateError::Unanswered),
        }
    }

    /// When to call [`Self::poll_transmit`] again.
    pub fn next_deadline(&self) -> Instant {
        self.retry.next_deadline()
    }

    /// The outcome, if `datagram` is the answer.
    pub fn handle_datagram(
        &self,
        datagram: &[u8],
    ) -> Option<Result<QueuePairAddress, LocateError>> {
        let Ok(Packet::Location(answer)) = Packet::parse(datagram) else { return None };
        if answer.preamble.kind != Kind::LOCATION || answer.nonce != self.question.nonce {
            None
        } else if answer.preamble.version != VERSION {
            Some(Err(LocateError::Version))
        } else if answer.queue_pair.number.get() == 0 {
            Some(Err(LocateError::NotOnQueuePair))
        } else {
            Some(Ok(answer.queue_pair))
        }
    }
}

/// Serves the UDP port of an endpoint that is on `queue_pair`. The reply, if there is one, is never
/// longer than the datagram.
pub fn answer<'r>(
    datagram: &[u8],
    queue_pair: &QueuePairAddress,
    reply: &'r mut [u8; size_of::<Handshake>()],
) -> Option<&'r [u8]> {
    let length = match Packet::parse(datagram).ok()? {
        Packet::Location(question) if question.preamble.kind == Kind::LOCATE => {
            copy(reply, location(question, Some(queue_pair)).as_bytes())
        }
        Packet::Handshake(hello) if hello.preamble.kind == Kind::HELLO => {
            copy(reply, hello.denial(Denial::OnQueuePair).as_bytes())
        }
        _ => return None,
    };
    reply.get(..length)
}

/// The answer to `question`, from an endpoint on `queue_pair` or on none.
pub(crate) fn location(question: &Location, queue_pair: Option<&QueuePairAddress>) -> Location {
    Location {
        preamble: Preamble::new(Kind::LOCATION),
        nonce: question.nonce,
        queue_pair: queue_pair.copied().unwrap_or_else(QueuePairAddress::new_zeroed),
    }
}

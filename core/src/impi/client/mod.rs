//! The client. It sends each frame only after the reply to the one before.
//!
//! That order finds a disagreement at its own label, and keeps DONE behind the last reply: Notre
//! Dame's server discards the unanswered labels of a client that has sent DONE.

mod blocking;
mod error;
mod offer;
mod reconcile;
mod rules;
mod table;

use zerocopy::network_endian::U32;

pub use self::blocking::{PipeError, finish, join};
pub use self::error::{ClientError, Stage};
pub use self::offer::{Host, Offer, Process, Thresholds, Version};
pub use self::table::{ClientEntry, HostEntry, JobTable, Parameters, ProcessEntry};
use super::frame::{Deframer, Frame, Piece, Sender, check_len};
use super::stream::{Gather, Span, Window};
use super::wire::{self, AuthReply, Header};
use super::{Auth, Label, MAX_CLIENTS, Method, Timeouts};
use crate::base::time::Instant;

/// A client's settings.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct ClientConfig {
    /// Its place among the clients, from 0.
    pub rank: u32,
    /// The methods that it offers.
    pub auth: Auth,
    /// How long to wait.
    pub timeouts: Timeouts,
}

impl ClientConfig {
    /// Settings with the default timeouts.
    pub fn new(rank: u32, auth: Auth) -> Self {
        Self { rank, auth, timeouts: Timeouts::default() }
    }
}

/// One client's start-up. The first error is final, and every later input repeats it.
///
/// After [`Self::into_table`], keep the connection open and end the job with [`FINI`](super::FINI).
pub struct Client<'a> {
    config: ClientConfig,
    offer: Offer<'a>,
    table: JobTable<&'a mut [u8]>,
    stage: Stage,
    outcome: Option<Result<(), ClientError>>,
    deadline: Instant,
    method: Option<Method>,
    written: usize,
    auth_reply: Gather,
    deframer: Deframer,
    /// The unwritten part of the awaited label's storage, while its reply arrives.
    incoming: Option<Span>,
}

impl<'a> Client<'a> {
    /// Starts on a new connection. [`storage_len`](super::storage_len) gives the size of `storage`.
    ///
    /// # Errors
    /// If the rank or the offer is one that no job could accept.
    pub fn new(
        config: ClientConfig,
        offer: Offer<'a>,
        storage: &'a mut [u8],
        now: Instant,
    ) -> Result<Self, ClientError> {
        if config.rank >= MAX_CLIENTS {
            return Err(ClientError::RankOutOfRange { rank: config.rank, clients: MAX_CLIENTS });
        }
        offer.check(config.rank)?;
        Ok(Self {
            config,
            offer,
            table: JobTable::empty(config.rank, storage),
            stage: Stage::Auth,
            outcome: None,
            deadline: now + config.timeouts.step,
            method: None,
            written: 0,
            auth_reply: Gather::default(),
            deframer: Deframer::default(),
            incoming: None,
        })
    }

    /// The method that the server chose, once it has.
    pub fn method(&self) -> Option<Method> {
        self.method
    }

    /// Whether the server's DONE has arrived.
    pub fn is_started(&self) -> bool {
        self.outcome == Some(Ok(()))
    }

    /// The job table, if start-up is complete.
    pub fn into_table(self) -> Option<JobTable<&'a [u8]>> {
        self.is_started().then(|| self.table.freeze())
    }

    /// Copies unsent bytes into `buffer`, and returns how many.
    pub fn poll_output(&self, buffer: &mut [u8]) -> usize {
        if let Some(Err(_)) = self.outcome { 0 } else { self.replay(buffer).filled }
    }

    /// Records that `len` bytes of the output were sent.
    pub fn handle_written(&mut self, len: usize) {
        self.written = self.written.saturating_add(len).min(self.replay(&mut []).position);
    }

    /// Takes bytes from the server.
    ///
    /// # Errors
    /// If they break the protocol, or show that the clients cannot form a job.
    pub fn handle_input(&mut self, bytes: &[u8], now: Instant) -> Result<(), ClientError> {
        if self.outcome.is_none()
            && let Err(error) = self.read(bytes, now)
        {
            return self.fail(error);
        }
        self.outcome.unwrap_or(Ok(()))
    }

    /// Records that the connection ended.
    ///
    /// # Errors
    /// Unless start-up is complete.
    pub fn handle_close(&mut self) -> Result<(), ClientError> {
        let rank = self.config.rank;
        self.fail(match (self.stage, self.method) {
            (Stage::Auth, _) => ClientError::NoCommonMethod,
            (Stage::Rank, Some(Method::Key)) => ClientError::KeyOrRankRefused(rank),
            (Stage::Rank, _) => ClientError::RankRefused(rank),
            (Stage::Label(Label::Versions), _) => ClientError::NotAdmitted(rank),
            (stage, _) => ClientError::Closed(stage),
        })
    }

    /// When to call [`Self::handle_timeout`], until start-up ends.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.outcome.is_none().then_some(self.deadline)
    }

    /// Checks the deadline.
    ///
    /// # Errors
    /// If it has passed.
    pub fn handle_timeout(&mut self, now: Instant) -> Result<(), ClientError> {
        if now >= self.deadline {
            return self.fail(ClientError::TimedOut(self.stage));
        }
        self.outcome.unwrap_or(Ok(()))
    }

    fn fail(&mut self, error: ClientError) -> Result<(), ClientError> {
        *self.outcome.get_or_insert(Err(error))
    }

    fn enter(&mut self, stage: Stage, now: Instant) {
        // Servers differ on which of these two replies waits for the other clients.
        let awaits_others = matches!(stage, Stage::Rank | Stage::Label(Label::Versions));
        let Timeouts { join, step } = self.config.timeouts;
        self.deadline = now + if awaits_others { join } else { step };
        self.stage = stage;
    }

    fn read(&mut self, mut bytes: &[u8], now: Instant) -> Result<(), ClientError> {
        if self.stage == Stage::Auth {
            let Some(reply) = self.auth_reply.read::<AuthReply>(&mut bytes) else { return Ok(()) };
            let number = reply.method.get();
            let offered = Method::from_number(number).filter(|each| self.config.auth.allows(*each));
            self.method = Some(offered.ok_or(ClientError::MethodNotOffered(number))?);
            self.deframer = Deframer::skipping(check_len(reply.len)?);
            self.enter(Stage::Rank, now);
        }
        while self.outcome.is_none()
            && let Some(piece) = self.deframer.next(Sender::Server, &mut bytes)?
        {
            self.read_piece(piece, now)?;
        }
        Ok(())
    }

    fn read_piece(&mut self, piece: Piece<'_>, now: Instant) -> Result<(), ClientError> {
        match (piece, self.stage, &mut self.incoming) {
            (Piece::End(Frame::Size(size)), Stage::Rank, _) => {
                self.table.clients = check_size(size, self.config.rank)?;
                self.enter(Stage::Label(Label::Versions), now);
            }
            (Piece::Begin(Frame::Coll { label, mask, len }), Stage::Label(awaited), _)
                if label == awaited =>
            {
                self.incoming = Some(self.table.reserve(label, mask, len)?);
            }
            (Piece::Data(data), _, Some(unwritten)) => unwritten.fill(self.table.storage, data),
            (Piece::End(_), Stage::Label(label), Some(_)) => {
                self.incoming = None;
                self.table.reconcile(label, &self.offer)?;
                self.enter(label.next().map_or(Stage::Done, Stage::Label), now);
            }
            (Piece::End(Frame::Done), Stage::Done, _) => self.outcome = Some(Ok(())),
            (Piece::End(Frame::Done), stage, _) => return Err(ClientError::EarlyDone(stage)),
            // Other frames and labels may belong to a later version of the protocol.
            _ => {}
        }
        Ok(())
    }

    fn replay<'b>(&self, buffer: &'b mut [u8]) -> Window<'b> {
        let mut window = Window::new(buffer, self.written);
        window.put(&Header::new(wire::AUTH, 4));
        window.put(&U32::new(self.config.auth.mask()));
        if let (Some(Method::Key), Some(key)) = (self.method, self.config.auth.key()) {
            window.put(&key.0);
        }
        if self.stage >= Stage::Rank {
            window.put(&Header::new(wire::IMPI, 4));
            window.put(&U32::new(self.config.rank));
        }
        for label in Label::ALL.into_iter().take_while(|label| Stage::Label(*label) <= self.stage) {
            self.offer.replay(label, &mut window);
        }
        if self.stage == Stage::Done {
            window.put(&Header::new(wire::DONE, 0));
        }
        window
    }
}

/// Notre Dame's server answers even a rank that it is about to refuse.
fn check_size(size: i32, rank: u32) -> Result<u32, ClientError> {
    match size.cast_unsigned() {
        clients @ 1..=MAX_CLIENTS if rank < clients => Ok(clients),
        clients @ 1..=MAX_CLIENTS => Err(ClientError::RankOutOfRange { rank, clients }),
        _ => Err(ClientError::ClientCount(size)),
    }
}

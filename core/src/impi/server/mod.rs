//! The rendezvous server. It joins the clients' bytes and never interprets them.

mod error;
mod handshake;
mod relay;

use zerocopy::network_endian::U32;

pub use self::error::{Refusal, ServerError};
pub use self::handshake::Handshake;
use self::relay::Relay;
use super::frame::{Deframer, Frame, Piece, Sender};
use super::stream::{Span, Window};
use super::wire::{self, Header};
use super::{Auth, MAX_CLIENTS, Method, Ranks, Timeouts};
use crate::base::time::Instant;

/// A server's settings.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct ServerConfig {
    /// The number of clients, from 1 to [`MAX_CLIENTS`].
    pub clients: u32,
    /// Who may join.
    pub auth: Auth,
    /// How long to wait.
    pub timeouts: Timeouts,
}

impl ServerConfig {
    /// Settings with the default timeouts.
    pub fn new(clients: u32, auth: Auth) -> Self {
        Self { clients, auth, timeouts: Timeouts::default() }
    }
}

/// A connection became a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Admission {
    /// What names the connection from now on.
    pub rank: u32,
    /// How it was authenticated.
    pub method: Method,
}

#[derive(Clone, Copy)]
struct Member {
    method: Method,
    written: usize,
    deframer: Deframer,
    /// Where the arriving contribution goes, and the part of that still unwritten.
    incoming: Option<(Span, Span)>,
}

/// The server of one job.
///
/// A connection starts as a [`Handshake`], and is named by its rank once admitted. Calls for a rank
/// that has not been admitted do nothing. Whatever ends the job shows in [`Self::poll_outcome`].
pub struct Server<'a> {
    config: ServerConfig,
    members: [Option<Member>; MAX_CLIENTS as usize],
    relay: Relay<'a>,
    absent: Ranks,
    finished: Ranks,
    deadline: Instant,
    failure: Option<ServerError>,
}

impl<'a> Server<'a> {
    /// Starts a job. [`storage_len`](super::storage_len) gives the size of `storage`.
    ///
    /// # Errors
    /// If the number of clients is out of range.
    pub fn new(
        config: ServerConfig,
        storage: &'a mut [u8],
        now: Instant,
    ) -> Result<Self, ServerError> {
        if !(1..=MAX_CLIENTS).contains(&config.clients) {
            return Err(ServerError::ClientCount(config.clients));
        }
        let clients = Ranks::below(config.clients);
        Ok(Self {
            config,
            members: [None; MAX_CLIENTS as usize],
            relay: Relay::new(clients, storage),
            absent: clients,
            finished: Ranks::default(),
            deadline: now + config.timeouts.join,
            failure: None,
        })
    }

    /// Whether a rank is still free. After that, stop listening.
    pub fn is_accepting(&self) -> bool {
        !self.absent.is_empty()
    }

    /// Whether every client has sent DONE.
    pub fn is_started(&self) -> bool {
        self.relay.awaited().is_none()
    }

    /// Starts the handshake of a new connection.
    pub fn handle_accept(&self, now: Instant) -> Handshake {
        Handshake::new(now + self.config.timeouts.step)
    }

    /// Takes bytes from a connection without a rank. On admission, drop `handshake`: the server has
    /// taken over its unsent output and the rest of `bytes`.
    ///
    /// # Errors
    /// Close that connection; the job goes on.
    pub fn handle_handshake(
        &mut self,
        handshake: &mut Handshake,
        mut bytes: &[u8],
        now: Instant,
    ) -> Result<Option<Admission>, Refusal> {
        let Some(asked) = handshake.read(self.config.auth, &mut bytes).transpose()? else {
            return Ok(None);
        };
        let admission =
            self.admit(handshake, asked).map_err(|refusal| handshake.refuse(refusal))?;
        if !self.is_accepting() {
            self.deadline = now + self.config.timeouts.step;
        }
        self.handle_input(admission.rank, bytes, now);
        Ok(Some(admission))
    }

    fn admit(&mut self, handshake: &Handshake, asked: i32) -> Result<Admission, Refusal> {
        let (rank, clients) = (asked.cast_unsigned(), self.config.clients);
        let slot = (self.members.get_mut(rank as usize).filter(|_| rank < clients))
            .ok_or(Refusal::RankOutOfRange { rank: asked, clients })?;
        if slot.is_some() {
            return Err(Refusal::RankTaken(rank));
        }
        let method = handshake.method.ok_or(Refusal::NoCommonMethod)?;
        let written = handshake.written;
        *slot = Some(Member { method, written, deframer: Deframer::default(), incoming: None });
        self.absent = self.absent.without(Ranks::from_iter([rank]));
        Ok(Admission { rank, method })
    }

    /// Takes bytes from a client.
    pub fn handle_input(&mut self, rank: u32, bytes: &[u8], now: Instant) {
        let released = self.relay.released();
        if self.failure.is_none() && !self.finished.contains(rank) {
            self.failure = self.read(rank, bytes).err();
        }
        if self.relay.released() != released {
            self.deadline = now + self.config.timeouts.step;
        }
    }

    fn read(&mut self, rank: u32, mut bytes: &[u8]) -> Result<(), ServerError> {
        let Some(Some(member)) = self.members.get_mut(rank as usize) else { return Ok(()) };
        let relay = &mut self.relay;
        let bad_frame = |error| ServerError::Frame { rank, error };
        while let Some(piece) =
            member.deframer.next(Sender::Client, &mut bytes).map_err(bad_frame)?
        {
            match (piece, &mut member.incoming) {
                (Piece::Begin(Frame::Coll { label, len, .. }), _) if relay.wants(rank, label) => {
                    let no_room = ServerError::NoRoom { rank, label, len };
                    let span = relay.reserve(label, len).ok_or(no_room)?;
                    member.incoming = Some((span, span));
                }
                (Piece::Data(data), Some((_, unwritten))) => relay.fill(unwritten, data),
                (Piece::End(Frame::Coll { label, .. }), Some((span, _))) => {
                    relay.commit(rank, label, *span);
                    member.incoming = None;
                }
                (Piece::End(Frame::Done), _) => relay.commit_done(rank),
                // A FINI during start-up is skipped like any unknown frame.
                (Piece::End(Frame::Fini), _) if relay.awaited().is_none() => {
                    self.finished.insert(rank);
                    break;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Records that a client's connection ended or failed.
    pub fn handle_close(&mut self, rank: u32) {
        let Some(slot @ Some(_)) = self.members.get_mut(rank as usize) else { return };
        if self.finished.contains(rank) {
            // The rank stays taken, but it is owed no more output.
            slot.iter_mut().for_each(|member| member.written = usize::MAX);
        } else {
            self.failure.get_or_insert(ServerError::Lost(rank));
        }
    }

    /// Copies bytes not yet sent to a client into `buffer`, and returns how many.
    ///
    /// This still works after a failure: the last reply may show the other clients its cause.
    pub fn poll_output(&self, rank: u32, buffer: &mut [u8]) -> usize {
        self.replay(rank, buffer).filled
    }

    /// Records that `len` bytes of a client's output were sent.
    pub fn handle_written(&mut self, rank: u32, len: usize) {
        let total = self.replay(rank, &mut []).position;
        if let Some(Some(member)) = self.members.get_mut(rank as usize) {
            member.written += len.min(total.saturating_sub(member.written));
        }
    }

    fn replay<'b>(&self, rank: u32, buffer: &'b mut [u8]) -> Window<'b> {
        let Some(Some(member)) = self.members.get(rank as usize) else {
            return Window::new(buffer, 0);
        };
        let mut window = Window::new(buffer, member.written);
        handshake::put_auth_reply(&mut window, member.method);
        window.put(&Header::new(wire::IMPI, 4));
        window.put(&U32::new(self.config.clients));
        self.relay.replay(&mut window);
        window
    }

    /// What the job would fail with if the deadline passed.
    fn overdue(&self) -> Option<ServerError> {
        if self.is_accepting() {
            return Some(ServerError::Absent(self.absent));
        }
        if let Some((stage, ranks)) = self.relay.awaited() {
            return Some(ServerError::Silent { ranks, stage });
        }
        let has_output = |rank: &u32| self.poll_output(*rank, &mut [0]) != 0;
        let unread: Ranks = (0..self.config.clients).filter(has_output).collect();
        (!unread.is_empty()).then_some(ServerError::NotReading(unread))
    }

    /// When to call [`Self::handle_timeout`]. A running job has no deadline.
    pub fn next_deadline(&self) -> Option<Instant> {
        (self.failure.is_none() && self.overdue().is_some()).then_some(self.deadline)
    }

    /// Fails the job if the deadline has passed.
    pub fn handle_timeout(&mut self, now: Instant) {
        if self.failure.is_none() && now >= self.deadline {
            self.failure = self.overdue();
        }
    }

    /// How the job ended, once it has. Success means that every client sent FINI.
    pub fn poll_outcome(&self) -> Option<Result<(), ServerError>> {
        let all_finished = self.finished == Ranks::below(self.config.clients);
        match self.failure {
            Some(error) => Some(Err(error)),
            None => (all_finished && self.overdue().is_none()).then_some(Ok(())),
        }
    }
}

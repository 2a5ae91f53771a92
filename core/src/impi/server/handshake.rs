//! A connection from its first byte to the rank that it asks for.

use zerocopy::network_endian::{I32, U32};

use super::Refusal;
use crate::base::time::Instant;
use crate::impi::stream::{Gather, Window};
use crate::impi::wire::{self, AuthReply, Header};
use crate::impi::{Auth, Method};

#[derive(Clone, Copy)]
enum State {
    AuthHeader,
    Methods,
    Key,
    RankHeader,
    Rank,
    Refused(Refusal),
}

/// A connection that has no rank yet. Each is independent, so a silent one delays nobody.
///
/// [`Server::handle_accept`](super::Server::handle_accept) makes one, and
/// [`Server::handle_handshake`](super::Server::handle_handshake) takes its input.
pub struct Handshake {
    state: State,
    gather: Gather,
    deadline: Instant,
    pub(super) method: Option<Method>,
    pub(super) written: usize,
}

impl Handshake {
    pub(super) fn new(deadline: Instant) -> Self {
        let gather = Gather::default();
        Self { state: State::AuthHeader, gather, deadline, method: None, written: 0 }
    }

    /// Copies unsent bytes into `buffer`, and returns how many.
    pub fn poll_output(&self, buffer: &mut [u8]) -> usize {
        self.replay(buffer).filled
    }

    /// Records that `len` bytes of the output were sent.
    pub fn handle_written(&mut self, len: usize) {
        self.written = self.written.saturating_add(len).min(self.replay(&mut []).position);
    }

    /// When to call [`Self::handle_timeout`].
    pub fn next_deadline(&self) -> Instant {
        self.deadline
    }

    /// Checks the deadline.
    ///
    /// # Errors
    /// If it has passed.
    pub fn handle_timeout(&self, now: Instant) -> Result<(), Refusal> {
        if now < self.deadline { Ok(()) } else { Err(Refusal::TimedOut) }
    }

    fn replay<'a>(&self, buffer: &'a mut [u8]) -> Window<'a> {
        let mut window = Window::new(buffer, self.written);
        if let Some(method) = self.method {
            put_auth_reply(&mut window, method);
        }
        window
    }

    /// Makes a refusal final, so that a connection gets one guess at the key.
    pub(super) fn refuse(&mut self, refusal: Refusal) -> Refusal {
        self.state = State::Refused(refusal);
        refusal
    }

    /// The rank asked for, once it has arrived. Later bytes stay in `input`.
    pub(super) fn read(&mut self, auth: Auth, input: &mut &[u8]) -> Option<Result<i32, Refusal>> {
        loop {
            self.state = match self.state {
                State::AuthHeader => expect(self.gather.read(input)?, wire::AUTH, State::Methods),
                State::Methods => {
                    self.method = auth.choose(self.gather.read::<U32>(input)?.get());
                    match self.method {
                        Some(Method::Key) => State::Key,
                        Some(Method::None) => State::RankHeader,
                        None => State::Refused(Refusal::NoCommonMethod),
                    }
                }
                State::Key => match (auth.key(), self.gather.read(input)?) {
                    (Some(key), offered) if key.matches(offered) => State::RankHeader,
                    _ => State::Refused(Refusal::WrongKey),
                },
                State::RankHeader => expect(self.gather.read(input)?, wire::IMPI, State::Rank),
                State::Rank => {
                    let rank = self.gather.read::<I32>(input)?;
                    // One connection claims one rank.
                    self.state = State::Refused(Refusal::UnexpectedFrame);
                    return Some(Ok(rank.get()));
                }
                State::Refused(refusal) => return Some(Err(refusal)),
            };
        }
    }
}

fn expect(header: Header, code: wire::Code, next: State) -> State {
    match header.len.get() {
        _ if header.code != code => State::Refused(Refusal::UnexpectedFrame),
        4 => next,
        len => State::Refused(Refusal::BadLength(len)),
    }
}

pub(super) fn put_auth_reply(window: &mut Window<'_>, method: Method) {
    window.put(&AuthReply { method: U32::new(method as u32), len: I32::ZERO });
}

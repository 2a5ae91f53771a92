//! A listening socket, and the queue of connections that have not yet said who they are.

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};

use socket2::{Domain, Socket, Type};

use super::Error;
use super::socket::is_transient;
use crate::os::poll::PollSet;

/// Beyond this the oldest stranger is dropped, so idle connections cannot keep anyone out.
const MAX_STRANGERS: usize = 256;
/// Fewer than [`MAX_STRANGERS`], so that a flood leaves a newcomer several turns to speak.
const ACCEPTS_PER_TURN: usize = 16;
/// Hosts connect while their peers are still connecting. The kernel caps this at `somaxconn`.
const BACKLOG: i32 = 1 << 16;

/// A connection that has not identified itself.
pub(super) struct Stranger<T> {
    pub(super) stream: TcpStream,
    pub(super) address: SocketAddr,
    pub(super) state: T,
}

/// The TCP port of a host. It must be listening before it is advertised.
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

impl Listener {
    /// Listens on `address`. Port 0 picks a free port.
    ///
    /// # Errors
    /// If the address is in use, or is not this machine's.
    pub fn bind(address: SocketAddr) -> Result<Self, Error> {
        let listen = || {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.set_nonblocking(true)?;
            socket.bind(&address.into())?;
            socket.listen(BACKLOG)?;
            let socket = TcpListener::from(socket);
            Ok(Self { address: socket.local_addr()?, socket })
        };
        listen().map_err(|cause| Error::Listen { address, cause })
    }

    /// Where it listens, with the real port.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn watch(&self, set: &mut PollSet) {
        set.add(&self.socket);
    }

    /// Adds waiting connections, non-blocking, to `strangers`. Returns those dropped to make room.
    pub(super) fn accept<T>(
        &self,
        strangers: &mut VecDeque<Stranger<T>>,
        mut state: impl FnMut() -> T,
    ) -> io::Result<Vec<SocketAddr>> {
        let mut dropped = Vec::new();
        for _ in 0..ACCEPTS_PER_TURN {
            match self.socket.accept() {
                Ok((stream, address)) => {
                    stream.set_nonblocking(true)?;
                    strangers.push_back(Stranger { stream, address, state: state() });
                    if strangers.len() > MAX_STRANGERS {
                        dropped.extend(strangers.pop_front().map(|oldest| oldest.address));
                    }
                }
                Err(error) if is_transient(&error) => break,
                Err(error) if is_out_of_descriptors(&error) => {
                    // `accept` says this even when nobody waits, and then no room is needed.
                    if dropped.is_empty() && self.has_caller()? {
                        dropped.push(strangers.pop_front().ok_or(error)?.address);
                    } else {
                        break;
                    }
                }
                // Linux reports a new connection's own failure here; the listener is unharmed.
                Err(error) if is_callers_fault(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(dropped)
    }

    fn has_caller(&self) -> io::Result<bool> {
        let mut set = PollSet::default();
        self.watch(&mut set);
        set.wait(sheetbend_core::Instant::ZERO)
    }
}

fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

fn is_callers_fault(error: &io::Error) -> bool {
    use libc::{ECONNABORTED, EHOSTDOWN, EHOSTUNREACH, ENETDOWN, ENETUNREACH, EPERM, EPROTO};
    matches!(
        error.raw_os_error(),
        Some(ECONNABORTED | EHOSTDOWN | EHOSTUNREACH | ENETDOWN | ENETUNREACH | EPERM | EPROTO)
    )
}

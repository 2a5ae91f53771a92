//! Finds which of a host's addresses answers first, as in Happy Eyeballs (RFC 8305).
//!
//! The race is run with questions that leave no state at the other end, so that only the winner
//! sees a connection.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use sheetbend_core::directory::{Step, Walk};
use sheetbend_core::locate::Locator;
use sheetbend_core::{Duration, Instant};

use crate::os::poll::PollSet;
use crate::os::route::Route;
use crate::os::{self, clock};

/// How long an address is waited for before the next is asked too, and before it is asked again.
const STAGGER: Duration = Duration::from_millis(100);

/// The position of the first of `addresses` to answer by `deadline`. An address with port 0 stands
/// for its host's directory.
pub(super) fn winner(
    addresses: &[SocketAddr],
    from: Option<IpAddr>,
    directory_port: u16,
    deadline: Instant,
) -> io::Result<Option<usize>> {
    let is_listed = addresses.iter().any(|address| address.port() == 0);
    let question = question(is_listed)?;
    let mut waiting = addresses.iter().enumerate().filter_map(|(position, &address)| {
        let mut address = address;
        address.set_port(if is_listed { directory_port } else { address.port() });
        let socket = Route::to(address, from).ok()?.socket;
        socket.set_nonblocking(true).ok()?;
        Some((position, socket))
    });
    let mut asked: Vec<(usize, UdpSocket)> = Vec::new();
    while clock::now() < deadline {
        let next = waiting.next();
        if next.is_none() && asked.is_empty() {
            break;
        }
        asked.extend(next);
        // An address that refuses, or that cannot be sent to, is out.
        asked.retain(|(_, socket)| socket.send(&question).map_or_else(|it| is_busy(&it), |_| true));
        let mut set = PollSet::default();
        asked.iter().for_each(|(_, socket)| set.add(socket));
        if !asked.is_empty() {
            set.wait(deadline.min(clock::now() + STAGGER))?;
        }
        let mut answered = None;
        asked.retain(|(position, socket)| match socket.recv(&mut [0; 1]) {
            Ok(_) => answered.get_or_insert(*position) == position,
            Err(error) => is_busy(&error),
        });
        if answered.is_some() {
            return Ok(answered);
        }
    }
    Ok(None)
}

/// What any directory, or else any endpoint, answers.
fn question(is_for_directory: bool) -> io::Result<Vec<u8>> {
    let (now, nonce) = (clock::now(), u64::from_ne_bytes(os::random()?));
    let question = if is_for_directory {
        match Walk::new(now, STAGGER, nonce).poll(now) {
            Step::Send(question) => Some(question.to_vec()),
            _ => None,
        }
    } else {
        Locator::new(now, STAGGER, nonce).poll_transmit(now).ok().flatten().map(<[u8]>::to_vec)
    };
    Ok(question.expect("a new inquiry begins by asking"))
}

fn is_busy(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
}

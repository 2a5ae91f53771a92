//! Reading, writing and setting up TCP sockets.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time;

use sheetbend_core::Duration;
use socket2::{SockRef, TcpKeepalive};

pub(super) fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// What a non-blocking stream has ready, perhaps nothing. `None` once it has ended or failed.
pub(super) fn receive<'a>(mut stream: &TcpStream, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    match stream.read(buffer) {
        Ok(0) => None,
        Ok(len) => Some(&buffer[..len]),
        Err(error) => is_transient(&error).then_some(&[]),
    }
}

/// Sends what a non-blocking stream has room for. `None` once it has failed.
pub(super) fn send(mut stream: &TcpStream, bytes: &[u8]) -> Option<usize> {
    if bytes.is_empty() {
        return Some(0);
    }
    match stream.write(bytes) {
        Ok(len) => Some(len),
        Err(error) => is_transient(&error).then_some(0),
    }
}

/// Prepares a connection between a client and the server.
///
/// IMPI is silent while a job runs, so only keep-alive probes can find a machine that has vanished.
pub(super) fn configure(stream: &TcpStream, timeout: Duration) -> io::Result<()> {
    const PROBES: u32 = 5;
    // The kernel takes whole seconds, up to 32,767.
    let seconds = |span: time::Duration| time::Duration::from_secs(span.as_secs().clamp(1, 32_767));
    let half = time::Duration::from(timeout) / 2;
    let keepalive = TcpKeepalive::new()
        .with_time(seconds(half))
        .with_interval(seconds(half / PROBES))
        .with_retries(PROBES);
    SockRef::from(stream).set_tcp_keepalive(&keepalive)?;
    stream.set_nodelay(true)
}

/// A span for a socket option, where zero would mean no limit or be refused.
pub(super) fn socket_timeout(span: Duration) -> time::Duration {
    time::Duration::from(span).max(time::Duration::from_millis(1))
}

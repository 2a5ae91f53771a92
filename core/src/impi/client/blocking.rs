//! Runs a client over a blocking pipe.

use embedded_io::{Error, ErrorKind, Read, Write};

use super::{Client, ClientError};
use crate::base::time::Instant;
use crate::impi::FINI;

/// Small enough for a firmware's stack.
const BUFFER_LEN: usize = 512;

/// Why [`join`] or [`finish`] failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum PipeError<E> {
    /// Start-up failed.
    #[error(transparent)]
    Client(#[from] ClientError),
    /// The pipe failed.
    #[error("the connection to the server failed: {0}")]
    Pipe(E),
    /// The pipe took no more bytes before FINI was whole.
    #[error("the connection to the server closed before FINI")]
    Closed,
}

/// Drives `client` until start-up is complete, after which [`Client::into_table`] has the table.
///
/// `clock` is read after each call to the pipe. So the timeouts hold if a call that would block
/// for long fails with [`ErrorKind::TimedOut`] instead; it is then retried until the deadline.
///
/// # Errors
/// If start-up or the pipe fails.
pub fn join<P: Read + Write>(
    client: &mut Client<'_>,
    pipe: &mut P,
    mut clock: impl FnMut() -> Instant,
) -> Result<(), PipeError<P::Error>> {
    let mut buffer = [0; BUFFER_LEN];
    let mut is_flushed = true;
    while !client.is_started() {
        client.handle_timeout(clock())?;
        let unsent = client.poll_output(&mut buffer);
        let is_open = if let Some(output @ [_, ..]) = buffer.get(..unsent) {
            is_flushed = false;
            pipe.write(output).map(|len| {
                client.handle_written(len);
                len != 0
            })
        } else if !is_flushed {
            pipe.flush().map(|()| {
                is_flushed = true;
                true
            })
        } else {
            match pipe.read(&mut buffer) {
                Ok(len) => {
                    client.handle_input(buffer.get(..len).unwrap_or_default(), clock())?;
                    Ok(len != 0)
                }
                Err(error) => Err(error),
            }
        };
        if !is_open.or_else(survives)? {
            client.handle_close()?;
        }
    }
    Ok(())
}

/// Whether the pipe is still open after `error`. A refusal often arrives as a reset.
fn survives<E: Error>(error: E) -> Result<bool, PipeError<E>> {
    match error.kind() {
        ErrorKind::TimedOut | ErrorKind::Interrupted => Ok(true),
        ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted | ErrorKind::BrokenPipe => {
            Ok(false)
        }
        _ => Err(PipeError::Pipe(error)),
    }
}

/// Tells the server that all of this client's processes have succeeded.
///
/// # Errors
/// If the pipe does not take the frame.
pub fn finish<P: Write>(pipe: &mut P) -> Result<(), PipeError<P::Error>> {
    // `write_all` panics on a pipe that takes nothing.
    let mut unsent = FINI.as_slice();
    while !unsent.is_empty() {
        match pipe.write(unsent) {
            Ok(0) => return Err(PipeError::Closed),
            Ok(len) => unsent = unsent.get(len..).unwrap_or_default(),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(PipeError::Pipe(error)),
        }
    }
    pipe.flush().map_err(PipeError::Pipe)
}

//! The blocking driver, over a pipe that is as awkward as its contract allows.

use std::collections::VecDeque;

use embedded_io::{ErrorKind, ErrorType, Read, Write};
use sheetbend_core::Duration;
use sheetbend_core::impi::{self, Auth, ClientError, PipeError, Stage};

use super::support::*;

/// Moves a byte at a time, fails every other call, and sends nothing until it is flushed.
struct Pipe {
    input: VecDeque<u8>,
    /// What a read gives once the input is used up.
    end: Result<usize, ErrorKind>,
    unflushed: Vec<u8>,
    sent: Vec<u8>,
    is_interrupted: bool,
}

impl Pipe {
    fn new(input: Vec<u8>, end: Result<usize, ErrorKind>) -> Self {
        Self { input: input.into(), end, unflushed: vec![], sent: vec![], is_interrupted: false }
    }

    fn interrupt(&mut self) -> Result<(), ErrorKind> {
        self.is_interrupted = !self.is_interrupted;
        if self.is_interrupted { Err(ErrorKind::Interrupted) } else { Ok(()) }
    }

    fn join(&mut self) -> Result<(), PipeError<ErrorKind>> {
        let mut storage = [0; 1024];
        let mut now = START;
        impi::join(&mut client(0, Auth::None, &mut storage), self, || {
            now = now + Duration::from_millis(1);
            now
        })
    }
}

impl ErrorType for Pipe {
    type Error = ErrorKind;
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ErrorKind> {
        assert_eq!(self.unflushed, [], "a read before a flush would deadlock");
        self.interrupt()?;
        let Some(byte) = self.input.pop_front() else { return self.end };
        buffer[0] = byte;
        Ok(1)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, ErrorKind> {
        self.interrupt()?;
        self.unflushed.push(bytes[0]);
        Ok(1)
    }

    fn flush(&mut self) -> Result<(), ErrorKind> {
        self.sent.append(&mut self.unflushed);
        Ok(())
    }
}

#[test]
fn a_whole_job_passes_through_an_awkward_pipe() {
    let mut pipe = Pipe::new(replies(&[]).concat(), Ok(0));
    assert_eq!(pipe.join(), Ok(()));
    assert_eq!(impi::finish(&mut pipe), Ok(()));

    let labels = LABELS.into_iter().zip(our_data()).flat_map(|(label, data)| coll(label, &data));
    let expected = [hello(0), labels.collect(), header(b"DONE", 0), header(b"FINI", 0)];
    assert_eq!(pipe.sent, expected.concat());
}

#[test]
fn each_way_that_a_pipe_ends_has_its_error() {
    for (end, error) in [
        (Ok(0), ClientError::NoCommonMethod.into()),
        (Err(ErrorKind::ConnectionReset), ClientError::NoCommonMethod.into()),
        (Err(ErrorKind::TimedOut), ClientError::TimedOut(Stage::Auth).into()),
        (Err(ErrorKind::Other), PipeError::Pipe(ErrorKind::Other)),
    ] {
        assert_eq!(Pipe::new(vec![], end).join(), Err(error));
    }
}

#[test]
fn a_fini_that_does_not_fit_is_an_error() {
    assert!(matches!(impi::finish(&mut &mut [0_u8; 7][..]), Err(PipeError::Pipe(_))));
}

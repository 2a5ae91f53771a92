//! Listening, connecting, and letting go of connections.

use core::ffi::c_void;

use sheetbend_core::{Attempt, Duration, Endpoint, Failure, Instant, Name, Status};
use zerocopy::{FromBytes, IntoBytes};

use crate::argument::*;
use crate::object::{Region, open};
use crate::*;

/// The bytes in the longest name.
pub const SHEETBEND_MAX_NAME: usize = 64;

/// Match the other end's own attempt, whose names mirror these, and not a listener.
pub const SHEETBEND_ATTEMPT_PEER_TO_PEER: u32 = 1;

/// Waiting for the other end.
pub const SHEETBEND_STATE_CONNECTING: u32 = 1;
/// Waiting for `sheetbend_accept` or `sheetbend_reject`.
pub const SHEETBEND_STATE_OFFERED: u32 = 2;
/// The other end's queue pair is known. Connect this end's to it, then `sheetbend_confirm`.
pub const SHEETBEND_STATE_AWAITING_QUEUE_PAIR: u32 = 3;
/// The stream is open.
pub const SHEETBEND_STATE_CONNECTED: u32 = 4;
/// It was never connected.
pub const SHEETBEND_STATE_FAILED: u32 = 5;
/// It was connected. Bytes that arrived before can still be read.
pub const SHEETBEND_STATE_BROKEN: u32 = 6;

/// A connection to ask for.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct sheetbend_attempt {
    /// `sizeof (sheetbend_attempt)`.
    pub size: u32,
    /// `SHEETBEND_ATTEMPT_` bits.
    pub flags: u32,
    /// Where the other endpoint is.
    pub address: sheetbend_address,
    /// How long to try, or zero for the endpoint's timeout.
    pub timeout_ns: u64,
    /// How many bytes `name` has.
    pub name_length: u32,
    /// How many bytes `own_name` has.
    pub own_name_length: u32,
    /// The name to ask for there.
    pub name: [u8; SHEETBEND_MAX_NAME],
    /// This end's name, which the other end is told.
    pub own_name: [u8; SHEETBEND_MAX_NAME],
}

impl Versioned for sheetbend_attempt {
    const FIRST_SIZE: usize = 176;
}

impl sheetbend_attempt {
    fn to_core(self, terms: &sheetbend_terms) -> Outcome<Attempt> {
        require(self.flags <= SHEETBEND_ATTEMPT_PEER_TO_PEER, SHEETBEND_UNSUPPORTED)?;
        let mut attempt = Attempt::new(self.address.into(), name(&self.name, self.name_length)?);
        attempt.own_name = name(&self.own_name, self.own_name_length)?;
        attempt.is_peer_to_peer = self.flags & SHEETBEND_ATTEMPT_PEER_TO_PEER != 0;
        attempt.timeout = (self.timeout_ns != 0).then(|| Duration::from_nanos(self.timeout_ns));
        attempt.proposal = terms.proposal()?;
        Ok(attempt)
    }
}

fn name(bytes: &[u8], length: u32) -> Outcome<Name> {
    Ok(Name::new(bytes.get(..length as usize).ok_or(Code(SHEETBEND_NAME_TOO_LONG))?)?)
}

/// Where a connection stands, and who is at its other end.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct sheetbend_connection_info {
    /// `sizeof (sheetbend_connection_info)`.
    pub size: u32,
    /// A `SHEETBEND_STATE_` number.
    pub state: u32,
    /// Why it failed or broke, or `SHEETBEND_OK`.
    pub failure: sheetbend_status,
    /// How many bytes `name` has.
    pub name_length: u32,
    /// The other endpoint, or zero if it is gone.
    pub peer: sheetbend_peer,
    /// Where that is.
    pub address: sheetbend_address,
    /// The other end's name.
    pub name: [u8; SHEETBEND_MAX_NAME],
}

impl Versioned for sheetbend_connection_info {
    const FIRST_SIZE: usize = 112;
}

/// The endpoint, if it has this connection. The core passes over a stale one in silence.
///
/// # Safety
/// As for [`open`].
pub(crate) unsafe fn holding<'a>(
    endpoint: *mut sheetbend_endpoint,
    connection: sheetbend_connection,
) -> Outcome<&'a mut Endpoint<'static, Region>> {
    // SAFETY: the caller promises the same.
    let endpoint = unsafe { open(endpoint)? };
    endpoint.status(connection.into())?;
    Ok(endpoint)
}

/// Listens on a name. While `backlog` offers are unanswered, further clients are told it is busy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sheetbend_listen(
    endpoint: *mut sheetbend_endpoint,
    name: *const c_void,
    name_length: usize,
    backlog: u32,
    listener: *mut sheetbend_listener,
) -> sheetbend_status {
    call(|| {
        // SAFETY: the caller keeps the header's rules.
        let (endpoint, name, listener) =
            unsafe { (open(endpoint)?, bytes(name, name_length)?, out(listener)?) };
        listener.set(endpoint.listen(&Name::new(name)?, backlog)?.into())
    })
}

/// Stops listening. Offers already made stay open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sheetbend_unlisten(
    endpoint: *mut sheetbend_endpoint,
    listener: sheetbend_listener,
) -> sheetbend_status {
    call(|| {
        // SAFETY: the caller keeps the header's rules.
        let endpoint = unsafe { open(endpoint)? };
        // Only this call tells whether the handle is stale.
        endpoint.set_backlog(listener.into(), 0)?;
        endpoint.unlisten(listener.into());
        Ok(())
    })
}

/// Starts an attempt. It ends, by its deadline, as connected or failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sheetbend_connect(
    endpoint: *mut sheetbend_endpoint,
    now: u64,
    attempt: *const sheetbend_attempt,
    terms: *const sheetbend_terms,
    connection: *mut sheetbend_connection,
) -> sheetbend_status {
    call(|| {
        // SAFETY: the caller keeps the header's rules.
        let (endpoint, attempt, terms, connection) =
            unsafe { (open(endpoint)?, versioned(attempt)?, versioned(terms)?, out(connection)?) };
        connection
            .set(endpoint.connect(Instant::from_nanos(now), &attempt.to_core(&terms)?)?.into())
    })
}

/// Accepts an offer. If the terms do not fit the client's, the code says why, and the offer stays
/// open. A queue pair in them must be ready to receive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sheetbend_accept(
    endpoint: *mut sheetbend_endpoint,
    now: u64,
    connection: sheetbend_connection,
    terms: *const sheetbend_terms,
) -> sheetbend_status {
    call(|| {
        // SAFETY: the caller keeps the header's rules.
        let (endpoint, terms) = unsafe { (open(endpoint)?, versioned(terms)?) };
        Ok(endpoint.accept(Instant::from_nanos(now), connection.into(), &terms.proposal()?)?)
    })
}

/// Goes on with an attempt whose queue pair is now ready to receive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sheetbend_confirm(
    endpoint: *mut sheetbend_endpoint,
    connection: sheetbend_connection,
) -> sheetbend_status {
    // SAFETY: the caller keeps the header's rules.
    call(|| Ok(unsafe { open(endpoint)? }.confirm(connection.into())?))
}

/// Refuses an offer, and gives up its handle. The client gets `reason`: `SHEETBEND_BAD_SETTINGS`,
/// or a code from `SHEETBEND_REJECTED` to `SHEETBEND_NO_RESOURCES`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sheetbend_reject(
    endpoint: *mut sheetbend_endpoint,
    connection: sheetbend_connection,
    reason: sheetbend_status,
) -> sheetbend_status {
    call(|| {
        // SAFETY: the caller keeps the header's rules.
        let endpoint = unsafe { holding(endpoint, connection)? };
        endpoint.reject(connection.into(), to_refusal(reason)?);
        Ok(())
    })
}

/// Gives up the handle. What was written still goes, followed by the end of the stream, as long as
/// the endpoint runs. A stream on a queue pair must be delivered first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sheetbend_close(
    endpoint: *mut sheetbend_endpoint,
    connection: sheetbend_connection,
) -> sheetbend_status {
    // SAFETY: the caller keeps the header's rules.
    call(|| unsafe { holding(endpoint, connection) }.map(|it| it.close(connection.into())))
}

/// Gives up the handle without ending the stream, so that the other end gets an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sheetbend_abort(
    endpoint: *mut sheetbend_endpoint,
    connection: sheetbend_connection,
) -> sheetbend_status {
    // SAFETY: the caller keeps the header's rules.
    call(|| unsafe { holding(endpoint, connection) }.map(|it| it.abort(connection.into())))
}

/// Ends a connection whose queue pair has failed, and tells the other end. The handle stays.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sheetbend_break_off(
    endpoint: *mut sheetbend_endpoint,
    connection: sheetbend_connection,
) -> sheetbend_status {
    call(|| {
        // SAFETY: the caller keeps the header's rules.
        let endpoint = unsafe { holding(endpoint, connection)? };
        endpoint.break_off(connection.into(), Failure::QueuePair);
        Ok(())
    })
}

/// Where a connection stands, and who is at its other end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sheetbend_get_connection_info(
    endpoint: *mut sheetbend_endpoint,
    connection: sheetbend_connection,
    info: *mut sheetbend_connection_info,
) -> sheetbend_status {
    call(|| {
        // SAFETY: the caller keeps the header's rules.
        let (endpoint, info) = unsafe { (open(endpoint)?, versioned_out(info)?) };
        let (state, failure) = match endpoint.status(connection.into())? {
            Status::Offered => (SHEETBEND_STATE_OFFERED, SHEETBEND_OK),
            Status::AwaitingQueuePair => (SHEETBEND_STATE_AWAITING_QUEUE_PAIR, SHEETBEND_OK),
            Status::Connected => (SHEETBEND_STATE_CONNECTED, SHEETBEND_OK),
            Status::Failed(failure) => (SHEETBEND_STATE_FAILED, of_failure(failure)),
            Status::Broken(failure) => (SHEETBEND_STATE_BROKEN, of_failure(failure)),
            _ => (SHEETBEND_STATE_CONNECTING, SHEETBEND_OK),
        };
        let (known, mut name) = (endpoint.connection_info(connection.into())?, [0; _]);
        let _ = known.name.as_bytes().write_to_prefix(&mut name);
        info.set(sheetbend_connection_info {
            size: 0,
            state,
            failure,
            name_length: known.name.as_bytes().len() as u32,
            peer: sheetbend_peer { id: known.peer.map_or(0, u64::from) },
            address: known.address.into(),
            name,
        })
    })
}

/// The other end's terms, once it has been heard. From when this end has given its own, the buffer
/// size, window and batches are those that the two have agreed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sheetbend_get_remote_terms(
    endpoint: *mut sheetbend_endpoint,
    connection: sheetbend_connection,
    terms: *mut sheetbend_terms,
) -> sheetbend_status {
    call(|| {
        // SAFETY: the caller keeps the header's rules.
        let (endpoint, terms) = unsafe { (open(endpoint)?, versioned_out(terms)?) };
        terms.set(sheetbend_terms::of_remote(&endpoint.connection_info(connection.into())?))
    })
}

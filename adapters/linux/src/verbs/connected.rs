//! A stream on an RC queue pair.

use std::sync::Arc;
use std::time::Duration;
use std::{ptr, slice};

use sheetbend_core::socket::{BufferSlot, Completion, QueuePairStream, Settings};
use sheetbend_core::wire::QueuePairAddress;
use sheetbend_core::{ConnectionInfo, Failure};

use super::completion::{CompletionQueue, failure};
use super::memory::{Domain, Region};
use super::port::Port;
use super::queue_pair::{Queue, QueuePair, Sends, Service};
use super::remote::{self, RemoteWork};
use super::sys;
use crate::capture::{Hop, Transport};
use crate::driver::{Attempted, Lent};
use crate::remote::Batch;
use crate::{Capture, DeviceInfo, Error};

/// What a device says about a queue pair.
pub(crate) enum Report {
    Stream(Completion),
    /// The RDMA request with this number is over, and so are those before it.
    Remote(u64),
    Failed(String),
}

impl Report {
    pub(super) fn of(completion: &sys::ibv_wc) -> Self {
        if let Some(cause) = failure(completion) {
            return Self::Failed(cause);
        } else if completion.wr_id & remote::ID != 0 {
            return Self::Remote(completion.wr_id & !remote::ID);
        }
        // SAFETY: Both variants of the union are integers.
        let immediate = unsafe { completion.imm_data_invalidated_rkey_union.imm_data };
        let has_immediate = completion.wc_flags & sys::ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0;
        Self::Stream(Completion::new(
            completion.wr_id as u32,
            completion.byte_len,
            if has_immediate { u32::from_be(immediate) } else { 0 },
        ))
    }
}

/// The core's stream, and the queue pair that it posts to.
pub(crate) struct RcStream {
    queue_pair: QueuePair,
    pub(crate) stream: QueuePairStream<'static, Region>,
    _slots: Lent<BufferSlot>,
    /// After the queue pair, so that its memory outlives the work.
    remote: RemoteWork,
    /// Each receive that the device owns, by identifier.
    receives: Vec<Option<sys::ibv_sge>>,
    tap: Option<Tap>,
    /// The start of the stream's region.
    base: sys::ibv_sge,
    /// Its place in the fabric's list.
    device: usize,
    port: Port,
    settings: Settings,
    sends: Sends,
    /// What the device said, if the stream's failure came from it.
    cause: Option<String>,
}

impl RcStream {
    /// A stream with its receives posted.
    pub(super) fn new(
        (device, port): (usize, &Port),
        completions: &Arc<CompletionQueue>,
        settings: &Settings,
        (allows_rdma_write, inline): (bool, Option<u32>),
    ) -> Result<Self, Error> {
        let domain = Domain::new(&completions.device)?;
        let region = Region::new(&domain, QueuePairStream::<Region>::bytes(settings))?;
        let base = region.element(0, 0);
        let queues = (
            Queue { depth: settings.send_depth() + remote::DEPTH, completions },
            Queue { depth: settings.receive_depth(), completions },
        );
        let buffers = QueuePairStream::<Region>::buffers(settings);
        // SAFETY: The slots are dropped after the stream that borrows them.
        let (slots, lent) = unsafe { Lent::new(BufferSlot::EMPTY, buffers) };
        let stream = QueuePairStream::new(settings, slots, region)?;
        let service = Service::Connected { allows_rdma_write };
        let mut this = Self {
            queue_pair: QueuePair::new(service, (port, domain), queues, inline)?,
            stream,
            _slots: lent,
            remote: RemoteWork::default(),
            receives: vec![None; buffers],
            tap: None,
            base,
            device,
            port: port.clone(),
            settings: *settings,
            sends: Sends::default(),
            cause: None,
        };
        this.post_receives()?;
        Ok(this)
    }

    pub(crate) fn domain(&self) -> Arc<Domain> {
        self.queue_pair.domain.clone()
    }

    /// The device and the queue pair, as the fabric reports them.
    pub(crate) fn key(&self) -> (usize, u32) {
        (self.device, self.queue_pair.address.number.get())
    }

    /// This end's side, for the handshake.
    pub(crate) fn side(&self) -> (QueuePairAddress, Settings) {
        (self.queue_pair.address, self.settings)
    }

    pub(crate) fn info(&self) -> DeviceInfo {
        self.port.info(self.queue_pair.inline)
    }

    pub(crate) fn cause(&self) -> Option<&str> {
        self.cause.as_deref()
    }

    /// Points the queue pair at the other end's.
    pub(crate) fn connect(
        &mut self,
        remote: &ConnectionInfo,
        timeout: Duration,
        capture: Option<&Capture>,
    ) -> Result<(), Error> {
        let address = remote.queue_pair.as_ref().ok_or(sheetbend_core::Error::WrongState)?;
        let outward = Hop::between(&self.queue_pair.address, address);
        self.tap = capture.map(|capture| Tap { capture: capture.clone(), outward });
        self.queue_pair.connect(&self.port, address, remote.attributes.qos, timeout)
    }

    pub(crate) fn handle(&mut self, report: &Report) {
        match report {
            Report::Stream(completion) => {
                let filled = self.receives.get_mut(completion.id as usize).and_then(Option::take);
                if let (Some(tap), Some(buffer)) = (&self.tap, filled) {
                    let filled =
                        sys::ibv_sge { length: buffer.length.min(completion.length), ..buffer };
                    // SAFETY: The device has given it back, and the stream has not yet taken it.
                    unsafe {
                        record(&tap.capture, tap.outward.reversed(), filled, completion.immediate)
                    };
                }
                self.stream.handle_completion(*completion);
            }
            Report::Remote(number) => self.remote.handle_completion(*number),
            Report::Failed(cause) => self.fail(cause.clone()),
        }
    }

    /// Starts a batch whose buffers are registered here, and gives the number to poll for.
    pub(crate) fn submit(&mut self, batch: Batch) -> Attempted<u64> {
        if let Some(failure) = self.stream.failure() {
            return Err(failure.into());
        }
        Ok(self.remote.submit(batch, self.queue_pair.pieces, self.port.max_message))
    }

    pub(crate) fn poll_batch(&self, number: u64) -> Attempted<()> {
        match (self.remote.is_done(number), self.stream.failure()) {
            (true, _) => Ok(()),
            (false, Some(failure)) => Err(failure.into()),
            (false, None) => Err(sheetbend_core::Error::WouldBlock),
        }
    }

    pub(crate) fn fail(&mut self, cause: String) {
        if self.stream.failure().is_none() {
            self.cause = Some(cause);
            self.stream.handle_failure(Failure::QueuePair);
        }
    }

    /// Posts all the work that the stream has.
    pub(crate) fn post(&mut self) {
        if let Err(error) = self.post_receives().and_then(|()| self.post_sends()) {
            self.fail(error.to_string());
        }
        // Some of the work may be live, as when a post stopped halfway. If the reset fails too, the
        // buffers stay busy until the queue pair is destroyed.
        if self.stream.failure().is_some()
            && self.remote.holds_buffers()
            && self.queue_pair.reset().is_ok()
        {
            self.remote.abandon();
        }
    }

    fn element(&self, offset: usize, length: u32) -> sys::ibv_sge {
        sys::ibv_sge { addr: self.base.addr + offset as u64, length, lkey: self.base.lkey }
    }

    fn post_receives(&mut self) -> Result<(), Error> {
        while let Some(work) = self.stream.poll_receive() {
            let element = self.element(work.offset, work.length);
            self.receives[work.id as usize] = Some(element);
            // SAFETY: The stream leaves the range alone until the work completes, and its region
            // is dropped after the queue pair.
            unsafe { self.queue_pair.post_receive(work.id.into(), element) }?;
        }
        Ok(())
    }

    fn post_sends(&mut self) -> Result<(), Error> {
        while let Some(send) = self.stream.poll_send() {
            let element = self.element(send.offset, send.length);
            if let Some(tap) = &self.tap {
                // SAFETY: The stream has finished writing it, and the device only reads.
                unsafe { record(&tap.capture, tap.outward, element, send.immediate) };
            }
            let work = self.sends.push(send.id.into(), &[element], send.is_signalled);
            work.opcode = sys::ibv_wr_opcode::IBV_WR_SEND_WITH_IMM;
            work.imm_data_invalidated_rkey_union.imm_data = send.immediate.to_be();
        }
        if self.stream.failure().is_none() {
            self.remote.fill(&mut self.sends);
        }
        // SAFETY: As for receives. RDMA requests hold their buffers until they complete.
        unsafe { self.queue_pair.post_sends(&mut self.sends) }
    }
}

/// What a capture of a stream needs.
struct Tap {
    capture: Capture,
    outward: Hop,
}

/// # Safety
/// The range must be in a stream's region, and nothing may be writing to it.
unsafe fn record(capture: &Capture, hop: Hop, range: sys::ibv_sge, immediate: u32) {
    let start = ptr::with_exposed_provenance(range.addr as usize);
    // SAFETY: The caller's promise.
    let bytes = unsafe { slice::from_raw_parts(start, range.length as usize) };
    capture.record(Transport::Rc { immediate }, hop, bytes);
}

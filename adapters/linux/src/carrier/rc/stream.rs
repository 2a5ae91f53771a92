//! A stream on an RC queue pair.

use std::sync::Arc;
use std::{ptr, slice};

use sheetbend_core::Failure;
use sheetbend_core::driver::RdmaScheduler;
use sheetbend_core::socket::{BufferSlot, Completion, QueuePairStream, Settings};
use sheetbend_core::wire::QueuePairAddress;

use super::rdma::{self, RdmaWork};
use crate::base::backing::Leaked;
use crate::base::capture::{Capture, Hop, Transport};
use crate::base::device::DeviceInfo;
use crate::base::error::{CoreResult, Error};
use crate::base::options::Options;
use crate::carrier::RdmaBatch;
use crate::verbs::completion::{CompletionQueue, failure};
use crate::verbs::device::Port;
use crate::verbs::memory::{Domain, Region};
use crate::verbs::queue_pair::{Queue, QueuePair, Sends, Service};
use crate::verbs::sys;

/// What a device says about a queue pair.
pub(crate) enum Report {
    /// A send or a receive of the stream is complete.
    Stream(Completion),
    /// The RDMA request with this identifier is complete, and so are those before it.
    Rdma(u32),
    /// The queue pair has failed, for this reason.
    Failed(String),
}

impl Report {
    pub(super) fn of(completion: &sys::ibv_wc) -> Self {
        if let Some(cause) = failure(completion) {
            return Self::Failed(cause);
        } else if completion.wr_id & rdma::ID != 0 {
            return Self::Rdma(completion.wr_id as u32);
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
    _slots: Leaked<BufferSlot>,
    /// It comes after the queue pair, so that its memory is dropped after the work is.
    rdma: RdmaWork,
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
        device: usize,
        port: &Port,
        completions: &Arc<CompletionQueue>,
        settings: &Settings,
        allows_rdma_write: bool,
        inline: Option<u32>,
    ) -> Result<Self, Error> {
        let domain = Domain::new(&completions.device)?;
        let region = Region::new(&domain, QueuePairStream::<Region>::bytes(settings))?;
        let base = region.sge(0, 0);
        let send = Queue { depth: settings.send_depth() + RdmaScheduler::DEPTH, completions };
        let receive = Queue { depth: settings.receive_depth(), completions };
        let buffers = QueuePairStream::<Region>::buffers(settings);
        // SAFETY: The slots are dropped after the stream that borrows them.
        let (slots, leaked) = unsafe { Leaked::new(BufferSlot::EMPTY, buffers) };
        let stream = QueuePairStream::new(settings, slots, region)?;
        let service = Service::Connected { allows_rdma_write };
        let mut this = Self {
            queue_pair: QueuePair::new(service, port, domain, send, receive, inline)?,
            stream,
            _slots: leaked,
            rdma: RdmaWork::default(),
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

    /// What this end proposes in the handshake.
    pub(crate) fn parameters(&self) -> (QueuePairAddress, Settings) {
        (self.queue_pair.address, self.settings)
    }

    pub(crate) fn info(&self) -> DeviceInfo {
        self.port.info(self.queue_pair.inline)
    }

    pub(crate) fn cause(&self) -> Option<&str> {
        self.cause.as_deref()
    }

    /// Points the queue pair at the other end's, and starts the stream with the agreed `settings`.
    pub(crate) fn connect(
        &mut self,
        remote: &QueuePairAddress,
        traffic_class: u8,
        settings: &Settings,
        options: &Options,
    ) -> Result<(), Error> {
        let outward = Hop::between(&self.queue_pair.address, remote);
        self.tap = options.capture.clone().map(|capture| Tap { capture, outward });
        self.queue_pair.connect(&self.port, remote, traffic_class, options.timeout)?;
        Ok(self.stream.start(settings)?)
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
            Report::Rdma(id) => {
                if let Err(violation) = self.rdma.handle_completion(*id) {
                    self.stream.handle_failure(Failure::Violation(violation));
                }
            }
            Report::Failed(cause) => self.fail(cause.clone()),
        }
    }

    /// Starts a batch whose buffers are registered here, and gives the number to poll for.
    pub(crate) fn submit(&mut self, batch: RdmaBatch) -> CoreResult<u64> {
        if let Some(failure) = self.stream.failure() {
            return Err(failure.into());
        }
        Ok(self.rdma.submit(batch))
    }

    pub(crate) fn poll_batch(&self, number: u64) -> CoreResult<()> {
        match (self.rdma.is_complete(number), self.stream.failure()) {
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
            && self.rdma.holds_buffers()
            && self.queue_pair.reset().is_ok()
        {
            self.rdma.abandon();
        }
    }

    fn sge(&self, offset: usize, length: u32) -> sys::ibv_sge {
        sys::ibv_sge { addr: self.base.addr + offset as u64, length, lkey: self.base.lkey }
    }

    fn post_receives(&mut self) -> Result<(), Error> {
        while let Some(work) = self.stream.poll_receive() {
            let sge = self.sge(work.offset, work.length);
            self.receives[work.id as usize] = Some(sge);
            // SAFETY: The stream leaves the range alone until the work completes, and its region
            // is dropped after the queue pair.
            unsafe { self.queue_pair.post_receive(work.id.into(), sge) }?;
        }
        Ok(())
    }

    fn post_sends(&mut self) -> Result<(), Error> {
        while let Some(send) = self.stream.poll_send() {
            let sge = self.sge(send.offset, send.length);
            if let Some(tap) = &self.tap {
                // SAFETY: The stream has finished writing it, and the device only reads.
                unsafe { record(&tap.capture, tap.outward, sge, send.immediate) };
            }
            let work = self.sends.push(send.id.into(), [sge], send.is_signalled);
            work.opcode = sys::ibv_wr_opcode::IBV_WR_SEND_WITH_IMM;
            work.imm_data_invalidated_rkey_union.imm_data = send.immediate.to_be();
        }
        if self.stream.failure().is_none() {
            self.rdma.fill(&mut self.sends, self.queue_pair.max_sges, self.port.max_message);
        }
        // SAFETY: The stream leaves each range alone until its send completes, RDMA requests hold
        // their buffers until they do, and the queue pair is dropped before both.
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

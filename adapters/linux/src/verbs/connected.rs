//! Streams on RC queue pairs.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use sheetbend_core::socket::{BufferSlot, Completion, QueuePairStream, Settings};
use sheetbend_core::wire::QueuePairAddress;
use sheetbend_core::{ConnectionInfo, Failure};

use super::completion::{CompletionQueue, failure, rearm};
use super::device::{Device, Region};
use super::port::{Port, find};
use super::queue_pair::{Queue, QueuePair, Sends};
use super::sys;
use crate::driver::{Lent, Sources};
use crate::options::DeviceChoice;
use crate::os::poll::PollSet;
use crate::{DeviceInfo, Error};

/// How many streams share a completion queue. Queues are added as streams are, because some
/// devices cannot resize one, and each has room for every slot of its queue pairs.
const STREAMS_PER_QUEUE: u32 = 32;

/// The devices and completion queues of one endpoint.
pub(crate) struct Fabric {
    choice: DeviceChoice,
    settings: Settings,
    /// The port that was chosen for each local address.
    ports: Vec<(IpAddr, Port)>,
    devices: Vec<Arc<Device>>,
    /// Each queue pair holds two references to its queue, which is how its streams are counted.
    queues: Vec<Arc<CompletionQueue>>,
}

impl Fabric {
    /// Fails at once on a host that has no port to use.
    pub(crate) fn new(choice: &DeviceChoice, settings: Settings) -> Result<Self, Error> {
        find(None, choice)?;
        Ok(Self {
            choice: choice.clone(),
            settings,
            ports: Vec::new(),
            devices: Vec::new(),
            queues: Vec::new(),
        })
    }

    /// A stream with its receives posted, on the port for `local`.
    pub(crate) fn open(&mut self, local: IpAddr) -> Result<RcStream, Error> {
        let port = match self.ports.iter().find(|(known, _)| *known == local) {
            Some((_, port)) => port.clone(),
            None => find(Some(local), &self.choice)?,
        };
        let stream = self.open_on(&port);
        // GID indexes move when addresses change, so a failure makes the next stream look again.
        self.ports.retain(|(known, _)| *known != local && stream.is_ok());
        if stream.is_ok() {
            self.ports.push((local, port));
        }
        stream
    }

    fn open_on(&mut self, port: &Port) -> Result<RcStream, Error> {
        let position = self.position(&port.device);
        if position == self.devices.len() {
            self.devices.push(Device::open(&port.device)?);
        }
        let device = self.devices[position].clone();
        let settings = self.settings;
        let slots = settings.send_depth() + settings.receive_depth();
        let streams = STREAMS_PER_QUEUE.min(device.limits.max_cqe as u32 / slots).max(1);
        let has_room = |queue: &&Arc<CompletionQueue>| {
            Arc::ptr_eq(&queue.device, &device) && Arc::strong_count(queue) / 2 < streams as usize
        };
        let completions = &match self.queues.iter().find(has_room) {
            Some(queue) => queue.clone(),
            None => {
                self.queues.push_mut(CompletionQueue::new(&device, streams * slots, true)?).clone()
            }
        };
        let region = Region::new(&device, QueuePairStream::<Region>::bytes(&settings))?;
        let base = region.element(0, 0);
        let queues = (
            Queue { depth: settings.send_depth(), completions },
            Queue { depth: settings.receive_depth(), completions },
        );
        // SAFETY: The slots are dropped after the stream that borrows them.
        let (slots, lent) =
            unsafe { Lent::new(BufferSlot::EMPTY, QueuePairStream::<Region>::buffers(&settings)) };
        let stream = QueuePairStream::new(&settings, slots, region)?;
        let mut stream = RcStream {
            queue_pair: QueuePair::new(
                sys::ibv_qp_type::IBV_QPT_RC,
                port,
                queues,
                self.choice.inline,
            )?,
            stream,
            _slots: lent,
            base,
            device: position,
            port: port.clone(),
            settings,
            sends: Sends::default(),
            cause: None,
        };
        stream.post_receives()?;
        Ok(stream)
    }

    /// How many devices are open.
    pub(crate) fn devices(&self) -> usize {
        self.devices.len()
    }

    fn position(&self, name: &str) -> usize {
        self.devices.iter().take_while(|device| device.name != name).count()
    }

    pub(crate) fn add_sources(&self, set: &mut PollSet, sources: Sources) {
        self.devices.iter().for_each(|device| set.add(&device.source(sources)));
    }

    /// Reports what has happened, by device and queue pair; `None` stands for all of them.
    pub(crate) fn poll(
        &self,
        ready: &PollSet,
        mut report: impl FnMut(usize, Option<u32>, Result<Completion, String>),
    ) {
        for device in
            self.devices.iter().filter(|device| ready.is_ready(&device.source(Sources::Traffic)))
        {
            rearm(device, self.queues.len());
        }
        for queue in &self.queues {
            let device = self.position(&queue.device.name);
            queue.drain(|completion| {
                // SAFETY: Both variants of the union are integers.
                let immediate = unsafe { completion.imm_data_invalidated_rkey_union.imm_data };
                let has_immediate = completion.wc_flags & sys::ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0;
                let outcome = failure(completion).map_or(
                    Ok(Completion {
                        id: completion.wr_id as u32,
                        length: completion.byte_len,
                        immediate: if has_immediate { u32::from_be(immediate) } else { 0 },
                    }),
                    Err,
                );
                report(device, Some(completion.qp_num), outcome);
            });
        }
        for device in
            self.devices.iter().filter(|device| ready.is_ready(&device.source(Sources::Rare)))
        {
            while let Some((queue_pair, cause)) = device.poll_failure() {
                report(self.position(&device.name), queue_pair, Err(cause));
            }
        }
    }
}

/// The core's stream, and the queue pair that it posts to.
pub(crate) struct RcStream {
    queue_pair: QueuePair,
    pub(crate) stream: QueuePairStream<'static, Region>,
    _slots: Lent<BufferSlot>,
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
    /// The device and the queue pair, as [`Fabric::poll`] reports them.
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
    ) -> Result<(), Error> {
        let address = remote.queue_pair.as_ref().ok_or(sheetbend_core::Error::WrongState)?;
        self.queue_pair.connect(&self.port, address, remote.attributes.qos, timeout)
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
    }

    fn element(&self, offset: usize, length: u32) -> sys::ibv_sge {
        sys::ibv_sge { addr: self.base.addr + offset as u64, length, lkey: self.base.lkey }
    }

    fn post_receives(&mut self) -> Result<(), Error> {
        while let Some(work) = self.stream.poll_receive() {
            // SAFETY: The stream leaves the range alone until the work completes, and its region
            // is dropped after the queue pair.
            unsafe {
                self.queue_pair.post_receive(work.id.into(), self.element(work.offset, work.length))
            }?;
        }
        Ok(())
    }

    fn post_sends(&mut self) -> Result<(), Error> {
        while let Some(send) = self.stream.poll_send() {
            let work = self.sends.push(
                send.id.into(),
                self.element(send.offset, send.length),
                send.is_signalled,
            );
            work.opcode = sys::ibv_wr_opcode::IBV_WR_SEND_WITH_IMM;
            work.imm_data_invalidated_rkey_union.imm_data = send.immediate.to_be();
        }
        // SAFETY: As for receives.
        unsafe { self.queue_pair.post_sends(&mut self.sends) }
    }
}

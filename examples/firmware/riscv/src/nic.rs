//! The virtio-net NIC, as a device for smoltcp.

use smoltcp::phy::{self, DeviceCapabilities};
use smoltcp::time::Instant;
use smoltcp::wire::EthernetAddress;
use static_cell::ConstStaticCell;
use virtio_drivers::device::net::VirtIONetRaw;
use virtio_drivers::transport::DeviceType;
use virtio_drivers::transport::mmio::MmioTransport;

use crate::board;
use crate::virtio::{self, Dma};

const QUEUE_SIZE: usize = 16;
const LARGEST_FRAME: usize = 1514;
/// A frame behind virtio's header.
type Buffer = [u8; LARGEST_FRAME + 12];
type Driver = VirtIONetRaw<Dma, MmioTransport<'static>, QUEUE_SIZE>;

pub(crate) struct Nic {
    driver: Driver,
    /// By token. The device owns all but the one that was last received.
    buffers: [Option<&'static mut Buffer>; QUEUE_SIZE],
    received: Option<&'static mut Buffer>,
}

impl Nic {
    /// It panics if called again.
    pub(crate) fn start() -> Self {
        static BUFFERS: ConstStaticCell<[Buffer; QUEUE_SIZE]> = ConstStaticCell::new([[0; _]; _]);
        let buffers = BUFFERS.take();
        // SAFETY: taking the buffers lets only one call get here.
        let (transport, interrupt) = unsafe { virtio::find(DeviceType::Network) };
        let driver = defmt::unwrap!(Driver::new(transport).ok());
        let mut nic = Self { driver, buffers: [const { None }; _], received: None };
        buffers.iter_mut().for_each(|buffer| nic.post(buffer));
        board::wake_on(interrupt);
        nic
    }

    pub(crate) fn address(&self) -> EthernetAddress {
        EthernetAddress(self.driver.mac_address())
    }

    /// Clears the interrupt, and says whether it is safe to sleep until the next.
    pub(crate) fn is_idle(&mut self) -> bool {
        self.driver.ack_interrupt();
        board::complete_interrupt();
        self.driver.poll_receive().is_none()
    }

    fn post(&mut self, buffer: &'static mut Buffer) {
        // SAFETY: the buffer is static, and is not touched until its token comes back.
        let token = defmt::unwrap!(unsafe { self.driver.receive_begin(buffer) }.ok());
        self.buffers[usize::from(token)] = Some(buffer);
    }
}

impl phy::Device for Nic {
    type RxToken<'a> = Received<'a>;
    type TxToken<'a> = Sender<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Received<'_>, Sender<'_>)> {
        if let Some(buffer) = self.received.take() {
            self.post(buffer);
        }
        let token = self.driver.poll_receive()?;
        let buffer = self.received.insert(self.buffers[usize::from(token)].take()?);
        // SAFETY: this is the buffer that was posted with the token.
        let (header, length) = unsafe { self.driver.receive_complete(token, *buffer) }.ok()?;
        Some((Received(buffer.get(header..header + length)?), Sender(&mut self.driver)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Sender<'_>> {
        Some(Sender(&mut self.driver))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = LARGEST_FRAME;
        capabilities
    }
}

pub(crate) struct Received<'a>(&'a [u8]);

impl phy::RxToken for Received<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

pub(crate) struct Sender<'a>(&'a mut Driver);

impl phy::TxToken for Sender<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, fill: F) -> R {
        let frame = &mut [0; LARGEST_FRAME][..length];
        let outcome = fill(frame);
        // This waits for the device. A frame that it refuses is lost, which the protocol mends.
        let _ = self.0.send(frame);
        outcome
    }
}

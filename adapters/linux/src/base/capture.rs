//! Packet capture, since the usual tools never see RDMA traffic.

use std::fs::File;
use std::io::{self, Write};
use std::net::Ipv6Addr;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use etherparse::PacketBuilder;
use sheetbend_core::Address;
use zerocopy::IntoBytes;

use super::error::Error;

/// Nanosecond times, version 2.4, whole packets, and no link layer under IP.
const FILE_HEADER: ([u32; 1], [u16; 2], [u32; 4]) = ([0xa1b2_3c4d], [2, 4], [0, 0, 1 << 18, 101]);

const ROCE_PORT: u16 = 4791;

/// The most that fits in an IP packet beside RoCE's headers.
const LONGEST: usize = 65_480;

/// A pcap file of everything that endpoints send and receive: see [`Options::capture`].
///
/// The IP and UDP headers in it are made up from the addresses. Queue pairs' traffic is dressed as
/// RoCE v2, one packet for each send. RDMA reads and writes are left out.
///
/// [`Options::capture`]: crate::Options::capture
#[derive(Clone, Debug)]
pub struct Capture(Arc<Mutex<io::Result<File>>>);

#[derive(Clone, Copy)]
#[cfg_attr(not(any(feature = "verbs", feature = "verbs-dlopen")), allow(dead_code))]
pub(crate) enum Transport {
    Udp,
    Ud,
    Rc { immediate: u32 },
}

#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub(crate) from: Address,
    pub(crate) to: Address,
}

#[cfg(any(feature = "verbs", feature = "verbs-dlopen"))]
impl Hop {
    pub(crate) fn between(
        from: &sheetbend_core::wire::QueuePairAddress,
        to: &sheetbend_core::wire::QueuePairAddress,
    ) -> Self {
        let [from, to] =
            [from, to].map(|it| Address { host: it.gid, port: it.number.get(), link: 0, via: 0 });
        Self { from, to }
    }

    pub(crate) fn reversed(self) -> Self {
        Self { from: self.to, to: self.from }
    }
}

impl Capture {
    /// Creates or empties the file at `path`.
    pub fn create(path: impl AsRef<Path>) -> Result<Self, Error> {
        let (magic, version, rest) = FILE_HEADER;
        let header = [magic.as_bytes(), version.as_bytes(), rest.as_bytes()].concat();
        let file = File::create(&path).and_then(|mut file| file.write_all(&header).map(|()| file));
        let file = file.map_err(|cause| {
            io::Error::new(
                cause.kind(),
                format!("cannot write {}: {cause}", path.as_ref().display()),
            )
        })?;
        Ok(Self(Arc::new(Mutex::new(Ok(file)))))
    }

    /// Fails if a packet could not be written. The capture stopped there, and the traffic went on.
    pub fn check(&self) -> Result<(), Error> {
        match &*self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            Ok(_) => Ok(()),
            Err(cause) => {
                Err(io::Error::new(cause.kind(), format!("the capture is incomplete: {cause}"))
                    .into())
            }
        }
    }

    /// Each packet is written at once, so that the file is whole however the process ends.
    #[cold]
    pub(crate) fn record(&self, transport: Transport, hop: Hop, payload: &[u8]) {
        let packet = dress(transport, hop, payload);
        let mut file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let length = packet.len() as u32;
        let header = [time.as_secs() as u32, time.subsec_nanos(), length, length];
        if let Ok(open) = &mut *file
            && let Err(error) = open.write_all(&[header.as_bytes(), &packet].concat())
        {
            tracing::error!(%error, "the capture has stopped");
            *file = Err(error);
        }
    }
}

fn dress(transport: Transport, Hop { from, to }: Hop, payload: &[u8]) -> Vec<u8> {
    let roce = |opcode: u8, extension: &[u32]| {
        let payload = &payload[..payload.len().min(LONGEST)];
        let padding = payload.len().wrapping_neg() % 4;
        let base = [u32::from_be_bytes([opcode, (padding as u8) << 4, 0xff, 0xff]), to.port, 0];
        let headers: Vec<_> =
            base.iter().chain(extension).flat_map(|word| word.to_be_bytes()).collect();
        // The last four bytes stand for the checksum.
        (0xc000 | from.port as u16, ROCE_PORT, [&headers, payload, &[0; 7][..padding + 4]].concat())
    };
    let (from_port, to_port, body) = match transport {
        Transport::Udp => (from.port as u16, to.port as u16, payload.to_vec()),
        Transport::Ud => roce(0x64, &[0, from.port]),
        Transport::Rc { immediate } => roce(0x05, &[immediate]),
    };
    let builder = match [from, to].map(|it| Ipv6Addr::from(it.host).to_ipv4_mapped()) {
        [Some(from), Some(to)] => PacketBuilder::ipv4(from.octets(), to.octets(), 64),
        _ => PacketBuilder::ipv6(from.host, to.host, 64),
    };
    let mut packet = Vec::new();
    // Only a datagram that was too long to send does not fit, and an empty record stands for it.
    let _ = builder.udp(from_port, to_port).write(&mut packet, &body);
    packet
}

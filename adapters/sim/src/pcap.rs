//! Writes datagrams as a capture of raw IPv6 and UDP.

use std::io::{self, Write};

use crate::Datagram;

const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
const LINK_TYPE_RAW: u32 = 101;
const UDP: u8 = 17;

pub(crate) fn write(datagrams: &[Datagram], mut file: impl Write) -> io::Result<()> {
    let version_2_4 = 2 | 4 << 16;
    for word in [NANOSECOND_MAGIC, version_2_4, 0, 0, 1 << 17, LINK_TYPE_RAW] {
        file.write_all(&word.to_le_bytes())?;
    }
    for Datagram { sent_at, from, to, traffic_class, bytes } in datagrams {
        let udp_length = (8 + bytes.len() as u16).to_be_bytes();
        let packet = [
            &(6 << 28 | u32::from(*traffic_class) << 20).to_be_bytes()[..],
            &udp_length,
            &[UDP, 64],
            &from.host,
            &to.host,
            &(from.port as u16).to_be_bytes(),
            &(to.port as u16).to_be_bytes(),
            &udp_length,
            &[0, 0],
            bytes,
        ]
        .concat();
        let (nanos, length) = (sent_at.as_nanos(), packet.len() as u64);
        for word in [nanos / 1_000_000_000, nanos % 1_000_000_000, length, length] {
            file.write_all(&(word as u32).to_le_bytes())?;
        }
        file.write_all(&packet)?;
    }
    file.flush()
}

//! What `--stats` prints.

use std::time::Duration;

use sheetbend::{DeviceInfo, Discard, Endpoint, Peer};

pub(crate) fn print(endpoint: &Endpoint, peer: Option<Peer>, device: Option<DeviceInfo>) {
    if let Some(DeviceInfo { name, port, gid_index, gid, mtu, max_inline, .. }) = device {
        eprintln!(
            "device: {name} port {port}, GID {gid_index} ({gid}), MTU {mtu}, inline {max_inline}"
        );
    }
    if let Some(info) = peer.and_then(|peer| peer.info().ok()) {
        let round_trip = Duration::from(info.round_trip);
        eprintln!(
            "peer: datagrams of {} bytes, round trip {round_trip:.1?}, window {}",
            info.mtu, info.window
        );
    }
    let counters = endpoint.counters();
    eprintln!("datagrams received: {}", counters.datagrams_received);
    eprintln!("frames sent: {}, of which resent: {}", counters.frames_sent, counters.frames_resent);
    for &reason in Discard::ALL.iter().filter(|&&reason| counters.discarded(reason) > 0) {
        eprintln!("dropped as {reason:?}: {}", counters.discarded(reason));
    }
}

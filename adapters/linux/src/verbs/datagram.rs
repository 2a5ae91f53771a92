//! A UD queue pair as a carrier of datagrams.
//!
//! Outgoing datagrams are copied into a registered ring. The core rewrites a frame's header when
//! it resends it, and reuses the buffer on acknowledgement, either of which could happen while the
//! device is still reading. The copy also keeps the large, mostly untouched pool out of locked memory.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use sheetbend_core::wire::QueuePairAddress;
use sheetbend_core::{Address, Memory};

use super::completion::{CompletionQueue, Room, failure, rearm};
use super::device::{Device, DeviceEvent};
use super::memory::{Domain, Region};
use super::path::{AddressHandle, path};
use super::port::{Port, find};
use super::queue_pair::{QUEUE_KEY, Queue, QueuePair, Sends, Service};
use super::sys::{self, GRH_SIZE};
use crate::capture::{Hop, Transport};
use crate::driver::{POLLS_FOR_A_CALL, Sources};
use crate::options::DeviceChoice;
use crate::os::poll::{self, PollSet};
use crate::{Capture, DeviceInfo, Error, Link};

const SEND_DEPTH: u32 = 256;
const RECEIVE_DEPTH: u32 = 1024;

/// How long a full send queue is waited for before a datagram counts as lost.
const SEND_PATIENCE: Duration = Duration::from_millis(100);

/// Strangers draw replies too, so the handles are dropped when there are this many.
const MAX_PATHS: usize = 1 << 14;

pub(crate) struct Ud {
    queue_pair: QueuePair,
    /// Each with the number of the last send that used it.
    paths: HashMap<([u8; 16], u16, u8), (AddressHandle, u64)>,
    /// Those that must not be used again, until their last sends have completed.
    retired: Vec<(AddressHandle, u64)>,
    outgoing: Region,
    incoming: Region,
    sent: Arc<CompletionQueue>,
    received: Arc<CompletionQueue>,
    room: Room,
    port: Port,
    sends: Sends,
    send_depth: u64,
    posted: u64,
    completed: u64,
    /// The receive buffers that the last [`Self::receive`] filled, with the source and length of
    /// each sound datagram.
    filled: Vec<(u64, Option<(Address, usize)>)>,
    failure: Option<String>,
    capture: Option<Capture>,
}

impl Ud {
    pub(crate) fn open(
        local: Option<IpAddr>,
        choice: &DeviceChoice,
        capture: Option<Capture>,
    ) -> Result<Self, Error> {
        let port = find(local, choice)?;
        let device = Device::open(&port.device)?;
        let most = device.limits.max_qp_wr as u32;
        let (send_depth, receive_depth) = (SEND_DEPTH.min(most), RECEIVE_DEPTH.min(most));
        let sent = CompletionQueue::new(&device, send_depth, false)?;
        let received = CompletionQueue::new(&device, receive_depth, true)?;
        let mtu = usize::from(port.mtu);
        let domain = Domain::new(&device)?;
        let outgoing = Region::new(&domain, send_depth as usize * mtu)?;
        let incoming = Region::new(&domain, receive_depth as usize * (GRH_SIZE + mtu))?;
        let queues = (
            Queue { depth: send_depth, completions: &sent },
            Queue { depth: receive_depth, completions: &received },
        );
        let mut this = Self {
            queue_pair: QueuePair::new(Service::Datagrams, (&port, domain), queues, choice.inline)?,
            paths: HashMap::new(),
            retired: Vec::new(),
            outgoing,
            incoming,
            sent,
            received,
            room: Room::default(),
            port,
            sends: Sends::default(),
            send_depth: send_depth.into(),
            posted: 0,
            completed: 0,
            filled: (0..receive_depth.into()).map(|buffer| (buffer, None)).collect(),
            failure: None,
            capture,
        };
        this.repost();
        this.queue_pair.activate()?;
        this.failure.take().map_or(Ok(this), |cause| Err(Error::Rdma(cause)))
    }

    pub(crate) fn address(&self) -> &QueuePairAddress {
        &self.queue_pair.address
    }

    /// What others see this queue pair's datagrams come from.
    pub(crate) fn own_route(&self) -> Address {
        let QueuePairAddress { gid, number, lid, .. } = self.address();
        self.seen_as(*gid, lid.get(), number.get())
    }

    fn seen_as(&self, gid: [u8; 16], lid: u16, number: u32) -> Address {
        Address {
            host: gid,
            port: number,
            link: if self.port.link == Link::InfiniBand { lid } else { 0 },
            via: 0,
        }
    }

    pub(crate) fn info(&self) -> DeviceInfo {
        self.port.info(self.queue_pair.inline)
    }

    /// Why the queue pair no longer works, if it does not.
    pub(crate) fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// The address that datagrams from `remote` will be seen to come from, if it can be reached.
    pub(crate) fn route(&mut self, gid: [u8; 16], lid: u16, number: u32) -> Result<Address, Error> {
        if self.port.link != Link::InfiniBand && gid == [0; 16] {
            return Err(Error::Unsuitable("RoCE has no LIDs; add ?gid=GID to the address"));
        }
        let address = self.seen_as(gid, lid, number);
        self.path(&address, 0).map(|_| address)
    }

    fn path(
        &mut self,
        to: &Address,
        traffic_class: u8,
    ) -> Result<&mut (AddressHandle, u64), Error> {
        self.retired.retain(|(_, last_send)| *last_send > self.completed);
        if self.paths.len() >= MAX_PATHS {
            self.paths.retain(|_, (_, last_send)| *last_send > self.completed);
        }
        Ok(match self.paths.entry((to.host, to.link, traffic_class)) {
            std::collections::hash_map::Entry::Occupied(entry) => entry.into_mut(),
            std::collections::hash_map::Entry::Vacant(entry) => {
                let path = path(&self.port, to.host, to.link, traffic_class);
                entry.insert((AddressHandle::new(&self.queue_pair.domain, path)?, 0))
            }
        })
    }

    pub(crate) fn max_datagrams(&self) -> usize {
        (self.send_depth as usize / 4).max(1)
    }

    /// Sends at most [`Self::max_datagrams`]. One that cannot be sent is lost, like any other.
    pub(crate) fn send<'d>(
        &mut self,
        to: &Address,
        traffic_class: u8,
        datagrams: impl Iterator<Item = &'d [u8]>,
    ) {
        if !self.make_room() {
            return;
        }
        let (batch, mtu) = (self.max_datagrams(), usize::from(self.port.mtu));
        let last_send = self.posted + batch as u64;
        let Ok(path) = self.path(to, traffic_class) else { return };
        path.1 = last_send;
        let destination = sys::ud_t { ah: path.0.0, remote_qpn: to.port, remote_qkey: QUEUE_KEY };
        for datagram in datagrams.take(batch).filter(|datagram| datagram.len() <= mtu) {
            if let Some(capture) = &self.capture {
                capture.record(Transport::Ud, Hop { from: self.own_route(), to: *to }, datagram);
            }
            let offset = (self.posted % self.send_depth) as usize * mtu;
            self.outgoing
                .range_mut(offset, datagram.len())
                .expect("the ring is that large")
                .copy_from_slice(datagram);
            self.posted += 1;
            let element = self.outgoing.element(offset, datagram.len() as u32);
            let work =
                self.sends.push(self.posted, &[element], self.posted.is_multiple_of(batch as u64));
            (work.opcode, work.wr.ud) = (sys::ibv_wr_opcode::IBV_WR_SEND, destination);
        }
        // SAFETY: A slot of the ring is written again only once `completed` has passed it, and a
        // path is dropped likewise. The queue pair is dropped before both.
        if let Err(error) = unsafe { self.queue_pair.post_sends(&mut self.sends) } {
            self.failure.get_or_insert(error.to_string());
        }
    }

    /// Waits until a batch fits. Less than a batch is ever unsignalled, so it soon does.
    fn make_room(&mut self) -> bool {
        let mut deadline = None;
        while self.failure.is_none()
            && self.posted - self.completed + self.max_datagrams() as u64 > self.send_depth
        {
            let found = self.sent.drain(&mut self.room, |completion| {
                self.completed = completion.wr_id;
                self.failure = self.failure.take().or_else(|| failure(completion));
            });
            if !found {
                if poll::now() >= *deadline.get_or_insert_with(|| poll::after(Some(SEND_PATIENCE)))
                {
                    return false;
                }
                std::thread::yield_now();
            }
        }
        self.failure.is_none()
    }

    pub(crate) fn add_sources(&self, set: &mut PollSet, sources: Sources) {
        set.add(&self.sent.device.source(sources));
    }

    /// Takes what has arrived. Call [`Self::repost`] afterwards.
    pub(crate) fn receive(&mut self, ready: &PollSet) {
        let device = &self.received.device;
        if ready.is_ready(&device.source(Sources::Traffic)) {
            rearm(device, 1);
        }
        while ready.is_ready(&device.source(Sources::Rare))
            && let Some(event) = device.poll_event()
        {
            match event {
                DeviceEvent::Failure(_, cause) => {
                    self.failure = self.failure.take().or(Some(cause))
                }
                // A handle keeps the hardware address that it resolved.
                DeviceEvent::Change => self.retired.extend(self.paths.drain().map(|(_, it)| it)),
            }
        }
        let stride = GRH_SIZE + usize::from(self.port.mtu);
        let mut file = |completion: &sys::ibv_wc| {
            if let Some(cause) = failure(completion) {
                self.failure.get_or_insert(cause);
                return;
            }
            let prefix = self
                .incoming
                .range(completion.wr_id as usize * stride, GRH_SIZE)
                .and_then(|it| it.first_chunk());
            let has_prefix = completion.wc_flags & sys::ibv_wc_flags::IBV_WC_GRH.0 != 0;
            let link = if self.port.link == Link::InfiniBand { completion.slid } else { 0 };
            let host = if has_prefix {
                prefix.and_then(|it| source_gid(&self.port, it))
            } else {
                Some([0; 16])
            };
            let from = host.map(|host| Address { host, port: completion.src_qp, link, via: 0 });
            let length = (completion.byte_len as usize).min(stride).checked_sub(GRH_SIZE);
            self.filled.push((completion.wr_id, from.zip(length)));
        };
        (0..=ready.spins * POLLS_FOR_A_CALL)
            .any(|_| self.received.drain(&mut self.room, &mut file));
        if let Some(capture) = &self.capture {
            for (from, datagram) in (0..self.filled()).filter_map(|index| self.datagram(index)) {
                capture.record(Transport::Ud, Hop { from, to: self.own_route() }, datagram);
            }
        }
    }

    /// How many buffers the last receive filled.
    pub(crate) fn filled(&self) -> usize {
        self.filled.len()
    }

    pub(crate) fn datagram(&self, index: usize) -> Option<(Address, &[u8])> {
        let &(buffer, Some((from, length))) = self.filled.get(index)? else { return None };
        let offset = buffer as usize * (GRH_SIZE + usize::from(self.port.mtu)) + GRH_SIZE;
        Some((from, self.incoming.range(offset, length)?))
    }

    /// Gives the filled buffers back to the device.
    pub(crate) fn repost(&mut self) {
        let stride = GRH_SIZE + usize::from(self.port.mtu);
        let outcome = self.filled.drain(..).try_for_each(|(buffer, _)| {
            // SAFETY: A buffer is read only while it is in `filled`, and the queue pair is
            // dropped before the region.
            unsafe {
                self.queue_pair.post_receive(
                    buffer,
                    self.incoming.element(buffer as usize * stride, stride as u32),
                )
            }
        });
        self.failure = self.failure.take().or(outcome.err().map(|error| error.to_string()));
    }
}

/// The sender's GID, if the datagram was for this port's. Where the addresses are depends on the
/// IP version, which the prefix does not reliably show, but the chosen GID does.
fn source_gid(port: &Port, prefix: &[u8; GRH_SIZE]) -> Option<[u8; 16]> {
    match port.gid.to_ipv4_mapped().filter(|_| port.link == Link::RoceV2) {
        Some(local) if prefix[36..] == local.octets() => {
            Some(Ipv4Addr::from(*prefix[32..].first_chunk::<4>()?).to_ipv6_mapped().octets())
        }
        None if prefix[24..] == port.gid.octets() => prefix[8..].first_chunk().copied(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    fn port(gid: &str) -> Port {
        Port {
            device: "a".into(),
            number: 1,
            is_active: true,
            gid_index: 0,
            gid: gid.parse().unwrap(),
            link: Link::RoceV2,
            lid: 0,
            mtu: 1024,
            max_message: 1 << 30,
        }
    }

    fn gid(text: &str) -> [u8; 16] {
        text.parse::<Ipv6Addr>().unwrap().octets()
    }

    #[test]
    fn the_source_does_not_depend_on_undefined_bytes_of_the_prefix() {
        let mut prefix = [0x60; GRH_SIZE];
        prefix[32..].copy_from_slice(&[10, 0, 0, 2, 10, 0, 0, 1]);
        assert_eq!(source_gid(&port("::ffff:10.0.0.1"), &prefix), Some(gid("::ffff:10.0.0.2")));
        assert_eq!(source_gid(&port("::ffff:10.0.0.3"), &prefix), None);
        assert_eq!(source_gid(&port("fd00::1"), &prefix), None);

        prefix[8..].copy_from_slice([gid("fd00::2"), gid("fd00::1")].as_flattened());
        assert_eq!(source_gid(&port("fd00::1"), &prefix), Some(gid("fd00::2")));
        assert_eq!(source_gid(&port("::ffff:10.0.0.1"), &prefix), None);
    }
}

//! A UD queue pair as a carrier of datagrams.
//!
//! Outgoing datagrams are copied into a registered ring. The core rewrites a frame's header when
//! it resends it, and reuses the buffer on acknowledgement, either of which could happen while the
//! device is still reading. The copy also keeps the large, mostly untouched pool out of locked memory.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use sheetbend_core::wire::QueuePairAddress;
use sheetbend_core::{Address, Instant, Memory, SendError, locate};

use super::udp::Udp;
use super::{Carrier, POLLS_FOR_A_CALL, SEND_RETRY};
use crate::base::backing::Core;
use crate::base::capture::{Capture, Hop, Transport};
use crate::base::device::{DeviceInfo, Link};
use crate::base::error::Error;
use crate::base::options::Options;
use crate::os::clock;
use crate::os::poll::{PollSet, Sources};
use crate::verbs::completion::{CompletionQueue, WcBuffer, failure, rearm};
use crate::verbs::device::{Device, DeviceEvent, Port};
use crate::verbs::memory::{Domain, Region};
use crate::verbs::path::{AddressHandle, path};
use crate::verbs::port::find;
use crate::verbs::queue_pair::{QUEUE_KEY, Queue, QueuePair, Sends, Service};
use crate::verbs::sys::{self, GRH_SIZE};

const SEND_DEPTH: u32 = 256;
const RECEIVE_DEPTH: u32 = 1024;

/// Strangers draw replies too, so the handles are dropped when there are this many.
const MAX_PATHS: usize = 1 << 14;

struct Ud {
    queue_pair: QueuePair,
    /// Each with the number of the last send that used it.
    paths: HashMap<([u8; 16], u16, u8), (AddressHandle, u64)>,
    /// Those that must not be used again, until their last sends have completed.
    retired: Vec<(AddressHandle, u64)>,
    outgoing: Region,
    incoming: Region,
    sent: Arc<CompletionQueue>,
    received: Arc<CompletionQueue>,
    completions: WcBuffer,
    port: Port,
    sends: Sends,
    send_depth: u64,
    posted: u64,
    completed: u64,
    /// The receive buffers that the last [`Self::poll`] filled, with the source and length of
    /// each sound datagram.
    filled: Vec<(u64, Option<(Address, usize)>)>,
    failure: Option<String>,
    capture: Option<Capture>,
    /// The UDP port that tells clients where the queue pair is, if the fabric has IP.
    locator: Option<Udp>,
}

/// Opens a queue pair on the port for `local`, and then the UDP socket where clients locate it.
pub(crate) fn open(
    local: Option<IpAddr>,
    options: &Options,
    bind_locator: impl FnOnce() -> Result<Option<Udp>, Error>,
) -> Result<Box<dyn Carrier>, Error> {
    let mut ud = Box::new(Ud::new(local, options)?);
    ud.locator = bind_locator()?;
    Ok(ud)
}

impl Ud {
    fn new(local: Option<IpAddr>, options: &Options) -> Result<Self, Error> {
        let choice = &options.device;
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
        let send = Queue { depth: send_depth, completions: &sent };
        let receive = Queue { depth: receive_depth, completions: &received };
        let mut this = Self {
            queue_pair: QueuePair::new(
                Service::Datagrams,
                &port,
                domain,
                send,
                receive,
                choice.inline,
            )?,
            paths: HashMap::new(),
            retired: Vec::new(),
            outgoing,
            incoming,
            sent,
            received,
            completions: WcBuffer::default(),
            port,
            sends: Sends::default(),
            send_depth: send_depth.into(),
            posted: 0,
            completed: 0,
            filled: (0..receive_depth.into()).map(|buffer| (buffer, None)).collect(),
            failure: None,
            capture: options.capture.clone(),
            locator: None,
        };
        this.repost();
        this.queue_pair.activate()?;
        this.failure.take().map_or(Ok(this), |cause| Err(Error::Rdma(cause)))
    }

    fn seen_as(&self, gid: [u8; 16], lid: u16, number: u32) -> Address {
        Address {
            host: gid,
            port: number,
            link: if self.port.link == Link::InfiniBand { lid } else { 0 },
            via: 0,
        }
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

    /// How many datagrams one post takes. One in this many is signalled.
    fn batch(&self) -> usize {
        (self.send_depth as usize / 4).max(1)
    }

    fn reply(&mut self, to: &Address, datagram: &[u8]) -> Result<(), SendError> {
        if self.has_room(1) {
            self.send(to, 0, [datagram].into_iter())
        } else {
            Err(SendError::NoBuffer)
        }
    }

    /// Sends up to a batch of datagrams, which there is room for. Without a route they are lost.
    fn send<'d>(
        &mut self,
        to: &Address,
        traffic_class: u8,
        datagrams: impl Iterator<Item = &'d [u8]>,
    ) -> Result<(), SendError> {
        let (batch, mtu) = (self.batch(), usize::from(self.port.mtu));
        let last_send = self.posted + batch as u64;
        let path = self.path(to, traffic_class).map_err(|_| SendError::Unreachable)?;
        path.1 = last_send;
        let destination = sys::ud_t { ah: path.0.0, remote_qpn: to.port, remote_qkey: QUEUE_KEY };
        for datagram in datagrams.take(batch).filter(|datagram| datagram.len() <= mtu) {
            if let Some(capture) = &self.capture {
                capture.record(Transport::Ud, Hop { from: self.own_address(), to: *to }, datagram);
            }
            let offset = (self.posted % self.send_depth) as usize * mtu;
            self.outgoing
                .range_mut(offset, datagram.len())
                .expect("the ring is that large")
                .copy_from_slice(datagram);
            self.posted += 1;
            let sge = self.outgoing.sge(offset, datagram.len() as u32);
            let work =
                self.sends.push(self.posted, [sge], self.posted.is_multiple_of(batch as u64));
            work.opcode = sys::ibv_wr_opcode::IBV_WR_SEND;
            work.wr.ud = destination;
        }
        // SAFETY: A slot of the ring is written again only once `completed` has passed it, and a
        // path is dropped only once it has passed that path's last send. The queue pair is dropped
        // before both.
        if let Err(error) = unsafe { self.queue_pair.post_sends(&mut self.sends) } {
            self.failure.get_or_insert(error.to_string());
        }
        Ok(())
    }

    /// Whether the send queue has room for `count` datagrams. Less than a batch is ever unsignalled,
    /// so completions soon make some.
    fn has_room(&mut self, count: usize) -> bool {
        let fits = |this: &Self| this.posted - this.completed + count as u64 <= this.send_depth;
        if !fits(self) {
            self.sent.drain(&mut self.completions, |completion| {
                self.completed = completion.wr_id;
                self.failure = self.failure.take().or_else(|| failure(completion));
            });
        }
        fits(self) && self.failure.is_none()
    }

    /// Takes what has arrived. Call [`Self::repost`] afterwards.
    fn poll(&mut self, ready: &PollSet, spins: usize) {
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
        let mut note_filled = |completion: &sys::ibv_wc| {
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
        for _ in 0..=spins * POLLS_FOR_A_CALL {
            if self.received.drain(&mut self.completions, &mut note_filled) {
                break;
            }
        }
        if let Some(capture) = &self.capture {
            for (from, datagram) in (0..self.filled.len()).filter_map(|index| self.datagram(index))
            {
                capture.record(Transport::Ud, Hop { from, to: self.own_address() }, datagram);
            }
        }
    }

    /// What one of the filled buffers holds, if that is sound.
    fn datagram(&self, index: usize) -> Option<(Address, &[u8])> {
        let &(buffer, Some((from, length))) = self.filled.get(index)? else { return None };
        let offset = buffer as usize * (GRH_SIZE + usize::from(self.port.mtu)) + GRH_SIZE;
        Some((from, self.incoming.range(offset, length)?))
    }

    /// Gives the filled buffers back to the device.
    fn repost(&mut self) {
        let stride = GRH_SIZE + usize::from(self.port.mtu);
        let outcome = self.filled.drain(..).try_for_each(|(buffer, _)| {
            // SAFETY: A buffer is read only while it is in `filled`, and the queue pair is
            // dropped before the region.
            unsafe {
                self.queue_pair.post_receive(
                    buffer,
                    self.incoming.sge(buffer as usize * stride, stride as u32),
                )
            }
        });
        self.failure = self.failure.take().or(outcome.err().map(|error| error.to_string()));
    }
}

impl Carrier for Ud {
    fn socket_addr(&self) -> Option<SocketAddr> {
        self.locator.as_ref().map(Udp::local_addr)
    }

    fn queue_pair(&self) -> Option<(QueuePairAddress, DeviceInfo)> {
        Some((self.queue_pair.address, self.port.info(self.queue_pair.inline)))
    }

    fn own_address(&self) -> Address {
        let QueuePairAddress { gid, number, lid, .. } = self.queue_pair.address;
        self.seen_as(gid, lid.get(), number.get())
    }

    fn is_own(&self, address: &Address) -> bool {
        *address == self.own_address()
    }

    fn can_reach(&self, _socket: &SocketAddr) -> bool {
        // Each question about a queue pair is asked from a socket of its own.
        true
    }

    fn local_ip_for(&self, _remote: &Address) -> Result<IpAddr, Error> {
        Ok(self.port.gid.to_canonical())
    }

    fn route(&mut self, gid: [u8; 16], lid: u16, number: u32) -> Result<Address, Error> {
        if self.port.link != Link::InfiniBand && gid == [0; 16] {
            return Err(Error::Unsuitable("RoCE has no LIDs; add ?gid=GID to the address"));
        }
        let address = self.seen_as(gid, lid, number);
        self.path(&address, 0).map(|_| address)
    }

    fn failure(&self) -> Option<Error> {
        self.failure.clone().map(Error::Rdma)
    }

    fn add_sources(&self, set: &mut PollSet, sources: Sources) {
        set.add(&self.sent.device.source(sources));
        if let (Some(locator), Sources::Rare) = (&self.locator, sources) {
            set.add(locator);
        }
    }

    fn receive(&mut self, core: &mut Core, ready: &PollSet, spins: usize) -> bool {
        if let Some(locator) = self.locator.as_mut().filter(|it| ready.is_ready(*it)) {
            locator.serve(|_, question, reply| {
                let reply = reply.first_chunk_mut()?;
                locate::answer(question, &self.queue_pair.address, reply).map(<[u8]>::len)
            });
        }
        self.poll(ready, spins);
        let now = clock::now();
        for index in 0..self.filled.len() {
            // A reply that there is no room for is lost, and its question will be repeated.
            if let Some((from, datagram)) = self.datagram(index)
                && let Some(reply) = core.handle_datagram(now, &from, datagram)
                && let Err(error) = self.reply(&from, reply)
            {
                core.handle_send_error(&from, error, 1);
            }
        }
        self.repost();
        false
    }

    fn transmit(&mut self, core: &mut Core, _is_corked: bool) -> Instant {
        while core.wants_to_transmit() && self.failure.is_none() {
            if !self.has_room(self.batch()) {
                return clock::now() + SEND_RETRY;
            }
            if let Some(transmit) = core.poll_transmit(clock::now(), self.batch()) {
                let (to, traffic_class) = (transmit.to, transmit.traffic_class);
                let datagrams = transmit.len() as u32;
                if let Err(error) = self.send(&to, traffic_class, transmit) {
                    core.handle_send_error(&to, error, datagrams);
                }
            }
        }
        Instant::NEVER
    }

    fn max_datagrams(&self, _mtu: u16) -> usize {
        self.batch()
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

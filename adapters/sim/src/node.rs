//! A host with one endpoint.

use std::net::{Ipv4Addr, SocketAddr};

use sheetbend_core::{Address, Config, ConnectionSlot, Endpoint, Instant, PeerSlot, Storage};
use typed_arena::Arena;

use crate::host::Processor;

const NETWORK: u32 = Ipv4Addr::new(10, 0, 0, 1).to_bits();
const PORT: u16 = 18_516;

/// A node in a simulation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) usize);

impl NodeId {
    /// Nodes are numbered from zero, in the order added.
    pub fn index(self) -> usize {
        self.0
    }

    pub(crate) fn address(self) -> Address {
        SocketAddr::from((Ipv4Addr::from_bits(NETWORK + self.0 as u32), PORT)).into()
    }

    pub(crate) fn at(address: &Address) -> Option<Self> {
        let SocketAddr::V4(address) = address.to_socket_addr() else { return None };
        let index =
            address.ip().to_bits().checked_sub(NETWORK).filter(|_| address.port() == PORT)?;
        Some(Self(index as usize))
    }
}

/// Outlives the simulation, so that its endpoints can borrow from it.
#[derive(Default)]
pub(crate) struct Heap {
    peers: Arena<Vec<PeerSlot>>,
    connections: Arena<Vec<ConnectionSlot>>,
    bytes: Arena<Vec<u8>>,
}

impl Heap {
    pub(crate) fn endpoint(&self, config: &Config, seed: u128) -> Endpoint<'_> {
        let storage = Storage {
            peers: self.peers.alloc(vec![PeerSlot::EMPTY; config.peers as usize]),
            connections: self
                .connections
                .alloc(vec![ConnectionSlot::EMPTY; config.connection_slots()]),
            // Lent storage may hold anything.
            tables: self.bytes.alloc(vec![0xa5; config.table_bytes()]),
            buffers: self.bytes.alloc(vec![0; config.buffer_bytes()]).as_mut_slice(),
        };
        Endpoint::new(config, seed.to_le_bytes(), storage).expect("the configuration is invalid")
    }
}

pub(crate) struct Node<'a> {
    pub(crate) endpoint: Endpoint<'a>,
    pub(crate) is_running: bool,
    pub(crate) processor: Processor,
    /// How many datagrams it has just taken. Their time is spent after it has answered them.
    pub(crate) received: usize,
    /// How far its clock is ahead of the simulation's, in nanoseconds.
    pub(crate) skew: i128,
    /// The most datagrams that it asks for at once.
    pub(crate) batch: usize,
    /// Its link is sending until then.
    pub(crate) busy_until: Instant,
    /// When the simulation will next look at it.
    pub(crate) wakes_at: Instant,
    /// It is in the queue of nodes to be served.
    pub(crate) is_touched: bool,
}

impl Node<'_> {
    pub(crate) fn clock(&self, now: Instant) -> Instant {
        shift(now, self.skew)
    }

    /// The endpoint's next deadline, in the simulation's time.
    pub(crate) fn deadline(&self) -> Instant {
        match self.endpoint.next_deadline() {
            Instant::NEVER => Instant::NEVER,
            deadline => shift(deadline, -self.skew),
        }
    }
}

fn shift(instant: Instant, nanos: i128) -> Instant {
    Instant::from_nanos((i128::from(instant.as_nanos()) + nanos).clamp(0, u64::MAX.into()) as u64)
}

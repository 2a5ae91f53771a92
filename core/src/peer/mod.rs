//! Reliable, ordered frames between endpoints, over datagrams that may be lost, repeated or
//! reordered. No other layer deals with loss, congestion or liveness.

mod api;
mod arrival;
mod congestion;
#[cfg(feature = "express")]
mod express;
mod handshake;
mod lifecycle;
mod liveness;
mod receiver;
mod rtt;
mod secret;
mod sender;
mod sequence;
mod slot;
mod table;
mod timing;
mod transmit;

use core::hash::{Hash, Hasher};

pub use api::{PeerId, PeerInfo};
pub(crate) use arrival::Inbound;
pub(crate) use handshake::deny;
pub(crate) use lifecycle::Phase;
pub use lifecycle::{Denial, Departure};
pub(crate) use sender::Completed;
pub use slot::PeerSlot;
pub use transmit::Transmit;

use self::receiver::Spare;
use self::secret::{Purpose, Secret};
use self::table::Bucket;
use self::timing::Timing;
use crate::counters::Ledger;
use crate::storage::pool::{Frame, List, Pool};
use crate::storage::queue::Queue;
use crate::storage::timers::Timers;
use crate::storage::{Carver, Memory, NONE};
use crate::wire::{HEADER_SIZE, Kind, MAX_RANGES, Range};
use crate::{Config, Counters, Discard, Instant};

/// The peer layer.
// The fields in use most come first, where Thumb code reaches them with short instructions.
#[repr(C)]
pub(crate) struct Peers<'a, M> {
    slots: &'a mut [PeerSlot],
    pub(crate) pool: Pool<'a, M>,
    /// The latest time seen. It never goes back, whatever the caller's clock does.
    pub(crate) now: Instant,
    pub(crate) incarnation: u64,
    pub(crate) magic: u32,
    secret: Secret,
    timing: Timing,
    buckets: &'a mut [Bucket],
    /// Oldest first, so that an ended peer is remembered for as long as can be.
    free: List,
    live: u32,
    /// Every unconfirmed peer, and some that were. Those in front are evicted first.
    unconfirmed: Queue<'a>,
    timers: Timers<'a>,
    ready: Queue<'a>,
    noticed: Queue<'a>,
    /// The peer that has just gone, until the layers above have let go of it.
    fallen: u32,
    spare: Spare,
    pub(crate) config: Config,
    pub(crate) counters: Ledger<'a>,
    /// The packet that was last built outside the pool.
    scratch: [u8; HEADER_SIZE + MAX_RANGES * size_of::<Range>()],
}

/// Something that the application must hear about a peer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Notice {
    Joined = 1,
    Pong = 2,
    Mail = 4,
    Departed = 8,
}

/// What an outgoing frame has besides its body.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub(crate) kind: Kind,
    pub(crate) target: u32,
    pub(crate) word: u32,
    /// Comes back with the completion.
    pub(crate) owner: u32,
    pub(crate) traffic_class: u8,
    pub(crate) urgent: bool,
}

impl Label {
    /// An urgent frame that belongs to nothing.
    pub(crate) const fn new(kind: Kind, target: u32, word: u32) -> Self {
        Self { kind, target, word, owner: NONE, traffic_class: 0, urgent: true }
    }

    #[inline]
    fn apply(self, frame: &mut Frame) {
        (frame.kind, frame.target, frame.word) = (self.kind, self.target, self.word);
        (frame.owner, frame.traffic_class) = (self.owner, self.traffic_class);
        frame.urgent = self.urgent.into();
    }
}

/// How many refusals, which have no connection to be counted against, can be queued in all.
///
/// Two ends that both put requests off would wait for each other, since their refusals are queued
/// behind their own requests. So there is room for more than a peer of the same size can ask for.
pub(crate) const fn spare_replies(config: &Config) -> u32 {
    config.streams.saturating_mul(4).saturating_add(config.reorder_buffers).saturating_add(8)
}

impl<M> Peers<'_, M> {
    pub(crate) const fn table_size(peers: u64) -> u64 {
        Carver::size::<Bucket>(peers / 2 + 1) + Timers::size(peers) + 3 * Queue::size(peers)
    }
}

impl<'a, M: Memory> Peers<'a, M> {
    pub(crate) fn new(
        config: &Config,
        seed: &[u8; 16],
        (slots, buffers): (&'a mut [PeerSlot], M),
        carver: &mut Carver<'a>,
    ) -> Self {
        for (slot, next) in slots.iter_mut().zip(1..) {
            slot.clear().next = if next < config.peers { next } else { NONE };
        }
        let frames = (config.buffered_frames() as u32, config.bare_frames() as u32);
        let secret = Secret::new(seed);
        Self {
            config: *config,
            pool: Pool::new(carver, frames, buffers, config.mtu),
            counters: Ledger {
                total: Counters::default(),
                by_peer: carver.take(config.counted_peers()),
            },
            now: Instant::ZERO,
            incarnation: secret.derive(Purpose::Incarnation, &[]),
            magic: (secret.derive(Purpose::Magic, &[]) as u32).max(1),
            secret,
            timing: Timing::new(config),
            slots,
            buckets: carver.fill(config.peers / 2 + 1, Bucket::EMPTY),
            free: List { head: 0, tail: config.peers.wrapping_sub(1) },
            live: 0,
            unconfirmed: Queue::new(carver, config.peers),
            timers: Timers::new(carver, config.peers),
            ready: Queue::new(carver, config.peers),
            noticed: Queue::new(carver, config.peers),
            fallen: NONE,
            spare: Spare {
                free: config.reorder_buffers,
                share: config.reorder_buffers.div_ceil(2),
                replies: spare_replies(config),
                reply_share: u16::try_from(spare_replies(config) / 2).unwrap_or(u16::MAX),
            },
            scratch: [0; _],
        }
    }

    #[cfg_attr(feature = "express", inline)]
    #[cfg_attr(not(feature = "express"), inline(never))]
    pub(crate) fn advance(&mut self, now: Instant) {
        self.now = self.now.max(now);
    }

    #[inline]
    pub(crate) fn slot(&self, index: u32) -> Option<&PeerSlot> {
        self.slots.get(index as usize)
    }

    /// Queues frame `id` for a live peer. It comes back completed, or is released with the peer.
    #[inline]
    pub(crate) fn send(&mut self, index: u32, id: u32, label: Label) -> Option<()> {
        let slot = self.slots.get_mut(index as usize)?;
        debug_assert!(slot.phase.is_live());
        label.apply(self.pool.frame_mut(id)?);
        // Behind another unsent frame, it waits for whatever that one waits for.
        if slot.sender.enqueue(&mut self.pool, id) {
            self.ready.push(index);
        }
        Some(())
    }

    pub(crate) fn send_bare(&mut self, index: u32, label: Label) -> Option<()> {
        let id = self.pool.allocate_bare()?;
        self.send(index, id, label)
    }

    /// Queues a refusal. If other peers have drawn all that there is room for, this one goes
    /// without, and so meets its own deadline instead.
    pub(crate) fn send_reply(&mut self, index: u32, label: Label) -> Result<(), Discard> {
        let receiver = &mut self.slots.get_mut(index as usize).ok_or(Discard::Stranger)?.receiver;
        if self.spare.replies == 0 || receiver.replies >= self.spare.reply_share {
            return Err(Discard::NoBuffer);
        }
        receiver.replies += 1;
        self.spare.replies -= 1;
        self.send_bare(index, label).ok_or(Discard::NoBuffer)
    }

    pub(crate) fn handle_reply_completed(&mut self, index: u32) -> Option<()> {
        let receiver = &mut self.slots.get_mut(index as usize)?.receiver;
        receiver.replies = receiver.replies.checked_sub(1)?;
        self.spare.replies += 1;
        Some(())
    }

    /// Asks for the acknowledgement of everything queued, without the usual delay.
    pub(crate) fn hurry(&mut self, index: u32) -> Option<()> {
        let slot = self.slots.get_mut(index as usize)?;
        let last = self.pool.frame_mut(slot.sender.queue.tail).filter(|it| it.urgent == 0)?;
        last.urgent = 1;
        if !slot.sender.has_unsent() {
            slot.sender.call_due = true;
            self.ready.push(index);
        }
        Some(())
    }

    #[inline]
    pub(crate) fn notify(&mut self, index: u32, notice: Notice) {
        if let Some(slot) = self.slots.get_mut(index as usize) {
            slot.notices |= notice as u8;
            self.noticed.push(index);
        }
    }

    #[inline]
    pub(crate) fn has_notices(&self) -> bool {
        self.noticed.len() > 0
    }

    /// The next notice. A departure is a peer's last.
    #[inline]
    pub(crate) fn poll_notice(&mut self) -> Option<(u32, Notice)> {
        let index = self.noticed.pop()?;
        let slot = self.slots.get_mut(index as usize)?;
        let notice = [Notice::Joined, Notice::Pong, Notice::Mail, Notice::Departed]
            .into_iter()
            .find(|&notice| slot.notices & notice as u8 != 0)?;
        slot.notices &= !(notice as u8);
        if slot.notices != 0 {
            self.noticed.push(index);
        }
        Some((index, notice))
    }
}

impl<M: Memory> Hash for Peers<'_, M> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // The incarnation stands for all that is drawn from the seed.
        (&self.pool, self.now, self.incarnation, &self.slots, &self.buckets).hash(state);
        (self.free, self.live, self.fallen, &self.spare).hash(state);
        (&self.timers, &self.ready, &self.noticed, &self.unconfirmed).hash(state);
    }
}

//! An endpoint's limits and timers, and the storage that they need.

use crate::connection::{self, Connections};
use crate::message::Mailboxes;
use crate::peer::{self, Peers};
use crate::socket::{Settings, SettingsError};
use crate::storage::{Carver, pool};
use crate::wire::HEADER_SIZE;
use crate::{Counters, Duration, roster::Roster};

/// How an [`Endpoint`](crate::Endpoint) is sized and timed. Start from a preset and change fields.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Config {
    /// The largest datagram, at least [`Self::MIN_MTU`]. Two peers use the smaller of theirs.
    pub mtu: u16,
    /// How many peers there can be at once.
    pub peers: u32,
    /// How many connections there can be at once, attempts included.
    pub streams: u32,
    /// How many names can be listened on at once.
    pub listeners: u32,
    /// How many peers can be known by alias.
    pub aliases: u32,
    /// Each stream's buffers. Their size is cut down to what a datagram holds.
    pub stream: Settings,
    /// Buffers for frames that arrive out of order. One peer gets at most half.
    pub reorder_buffers: u32,
    /// Buffers for small messages, for each peer and direction. Zero turns messages off.
    pub message_frames: u16,
    /// How many large messages can be under way in each direction.
    pub transfers: u32,
    /// How long a peer may be silent before it is lost.
    pub timeout: Duration,
    /// How late this host and its peers may be with a timer. Resends wait this much longer, delay
    /// must last this long to count as congestion, and an acknowledgement waits a quarter of it for
    /// a frame to ride on.
    pub timer_slack: Duration,
    /// The queueing delay that congestion control aims for.
    pub target_delay: Duration,
    /// A number for this endpoint, which its peers are told. Zero is none.
    pub alias: u64,
    /// Whether each peer has [`Counters`] of its own, beside the endpoint's.
    pub peer_counters: bool,
    /// The key that peers must share.
    #[cfg(feature = "key")]
    pub key: Option<crate::Key>,
    /// Tests turn it off, to show that it changes nothing.
    #[cfg(feature = "express")]
    #[doc(hidden)]
    pub express: bool,
}

/// Why an endpoint cannot be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ConfigError {
    /// The MTU is out of range.
    #[error("the MTU must be from {} to {} bytes", Config::MIN_MTU, Config::MAX_MTU)]
    Mtu,
    /// A count is out of range.
    #[error(
        "an endpoint needs at least one peer, and has at most {} peers, connections, listeners \
         and aliases, {} message frames and 2^31 buffers",
        Config::MAX_SLOTS,
        Settings::MAX_WINDOW
    )]
    Capacity,
    /// The timeout is out of range.
    #[error("the timeout must be at least 1 ms, and longer than the timer slack")]
    Timeout,
    /// Streams could not make progress.
    #[error(transparent)]
    Stream(#[from] SettingsError),
    /// Part of the storage is too small.
    #[error("the storage is smaller than the configuration needs")]
    Storage,
}

impl Config {
    /// The smallest datagram size: InfiniBand's.
    pub const MIN_MTU: u16 = 256;
    /// The largest datagram size: UDP's.
    pub const MAX_MTU: u16 = 65_507;
    /// The most entries in any one table.
    pub const MAX_SLOTS: u32 = 1 << 20;

    /// For firmware: 8 peers and 4 streams in less than 64 KiB.
    pub const EMBEDDED: Self = Self {
        mtu: 1024,
        peers: 8,
        streams: 4,
        listeners: 1,
        aliases: 0,
        stream: Settings::new(Settings::MAX_BUFFER_SIZE, 3, 2),
        reorder_buffers: 4,
        message_frames: 1,
        transfers: 1,
        timeout: Duration::from_secs(10),
        timer_slack: Duration::from_micros(200),
        target_delay: Duration::from_micros(25),
        alias: 0,
        peer_counters: false,
        #[cfg(feature = "key")]
        key: None,
        #[cfg(feature = "express")]
        express: true,
    };

    /// For a process under an operating system, whose scheduler makes timers and delays noisy.
    pub const HOST: Self = Self {
        mtu: 1472,
        peers: 1024,
        streams: 1024,
        listeners: 16,
        aliases: 1024,
        stream: Settings::new(Settings::MAX_BUFFER_SIZE, 512, 128),
        reorder_buffers: 4096,
        message_frames: 64,
        transfers: 64,
        timer_slack: Duration::from_millis(4),
        target_delay: Duration::from_millis(1),
        ..Self::EMBEDDED
    };

    /// The length of [`Storage::connections`](crate::Storage::connections).
    pub const fn connection_slots(&self) -> usize {
        saturate(self.connections())
    }

    /// The length of [`Storage::tables`](crate::Storage::tables).
    pub const fn table_bytes(&self) -> usize {
        let peers = self.peers as u64;
        saturate(
            Carver::ALIGNMENT as u64
                + pool::table_size(self.buffered_frames(), self.bare_frames())
                + Peers::<()>::table_size(peers)
                + Carver::size::<Counters>(self.counted_peers() as u64)
                + Connections::table_size(self.connections(), peers, self.listeners as u64)
                + Mailboxes::table_size(peers)
                + Roster::table_size(self.aliases as u64),
        )
    }

    /// The size of [`Storage::buffers`](crate::Storage::buffers).
    pub const fn buffer_bytes(&self) -> usize {
        saturate(self.buffered_frames().saturating_mul(self.mtu as u64))
    }

    /// Checks everything but the storage.
    pub fn validate(&self) -> Result<(), ConfigError> {
        if !(Self::MIN_MTU..=Self::MAX_MTU).contains(&self.mtu) {
            return Err(ConfigError::Mtu);
        }
        self.stream.validate()?;
        let largest =
            self.connections().max(self.peers.max(self.listeners).max(self.aliases).into());
        if self.peers == 0
            || largest > Self::MAX_SLOTS.into()
            || self.message_frames > Settings::MAX_WINDOW
            || self.buffered_frames() + self.bare_frames() > 1 << 31
        {
            return Err(ConfigError::Capacity);
        }
        if self.timeout < Duration::from_millis(1) || self.timeout <= self.timer_slack {
            return Err(ConfigError::Timeout);
        }
        Ok(())
    }

    /// The settings of a stream that runs in frames. The peer layer reports every frame.
    pub(crate) fn framed_stream(&self) -> Settings {
        let room = u32::from(self.mtu).saturating_sub(HEADER_SIZE as u32);
        Settings { buffer_size: self.stream.buffer_size.min(room), signal_batch: 1, ..self.stream }
    }

    pub(crate) const fn counted_peers(&self) -> u32 {
        if self.peer_counters { self.peers } else { 0 }
    }

    pub(crate) const fn connections(&self) -> u64 {
        self.streams as u64 + 2 * self.transfers as u64
    }

    pub(crate) const fn buffered_frames(&self) -> u64 {
        // A transfer runs one way, and a handshake borrows send buffers before any data needs them.
        let windows = 2 * (self.streams as u64 + self.transfers as u64);
        windows * self.stream.window as u64
            + 2 * self.peers as u64 * self.message_frames as u64
            + self.reorder_buffers as u64
    }

    pub(crate) const fn bare_frames(&self) -> u64 {
        // Each peer may have its END and a return of message credit queued.
        self.connections() * connection::BARE_FRAMES
            + 2 * self.peers as u64
            + peer::spare_replies(self) as u64
    }
}

const fn saturate(size: u64) -> usize {
    if size > usize::MAX as u64 { usize::MAX } else { size as usize }
}

//! Configuring an endpoint, and building it in the caller's memory.

use core::ffi::c_void;

use sheetbend_core::socket::Settings;
use sheetbend_core::{Config, ConnectionSlot, Duration, Endpoint, PeerSlot, Storage};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::argument::*;
use crate::object::{self, Arena, Kind, Region, span};
use crate::status::*;

/// The bytes in an endpoint's seed.
pub const SHEETBEND_SEED_SIZE: usize = 16;

/// One address on a datagram carrier, with its peers, connections and messages.
pub struct sheetbend_endpoint(());

impl Kind for sheetbend_endpoint {
    const SEAL: usize = 0x5b3e_d0e1;
    type Inner = Endpoint<'static, Region>;
}

/// How an endpoint is sized and timed. Start from `sheetbend_default_config`.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub struct sheetbend_config {
    /// `sizeof (sheetbend_config)`.
    pub size: u32,
    /// How many peers there can be at once.
    pub peers: u32,
    /// How many connections there can be at once, attempts included.
    pub streams: u32,
    /// How many names can be listened on at once.
    pub listeners: u32,
    /// How many large messages can be under way in each direction.
    pub transfers: u32,
    /// Buffers for frames that arrive out of order.
    pub reorder_buffers: u32,
    /// The largest datagram. Two peers use the smaller of theirs.
    pub mtu: u16,
    /// Buffers for each stream and direction.
    pub window: u16,
    /// How many frames are read before their credit returns on a frame of its own.
    pub credit_batch: u16,
    /// Buffers for small messages, for each peer and direction. Zero turns messages off.
    pub message_frames: u16,
    /// How long a peer may be silent before it is lost.
    pub timeout_ns: u64,
    /// How late this end and its peers may be with a timer.
    pub timer_slack_ns: u64,
    /// The queueing delay that congestion control aims for.
    pub target_delay_ns: u64,
    /// A number for this endpoint, which its peers are told. Zero is none.
    pub alias: u64,
}

impl Versioned for sheetbend_config {
    const FIRST_SIZE: usize = 64;
}

impl sheetbend_config {
    fn to_core(self) -> Outcome<Config> {
        let mut config = Config::EMBEDDED;
        (config.peers, config.streams) = (self.peers, self.streams);
        (config.listeners, config.transfers) = (self.listeners, self.transfers);
        (config.reorder_buffers, config.message_frames) =
            (self.reorder_buffers, self.message_frames);
        (config.mtu, config.alias) = (self.mtu, self.alias);
        config.stream = Settings::new(Settings::MAX_BUFFER_SIZE, self.window, self.credit_batch);
        config.timeout = Duration::from_nanos(self.timeout_ns);
        config.timer_slack = Duration::from_nanos(self.timer_slack_ns);
        config.target_delay = Duration::from_nanos(self.target_delay_ns);
        config.validate()?;
        Ok(config)
    }
}

/// A secret that cannot be used is refused, so that the endpoint is never open by mistake.
fn keyed(config: Config, secret: &[u8]) -> Outcome<Config> {
    match secret {
        [] => Ok(config),
        #[cfg(feature = "key")]
        _ => {
            let mut config = config;
            config.key = sheetbend_core::Key::from_file_contents(secret);
            require(config.key.is_some(), SHEETBEND_INVALID).map(|()| config)
        }
        #[cfg(not(feature = "key"))]
        _ => Err(Code(SHEETBEND_UNSUPPORTED)),
    }
}

fn size(config: &Config) -> Outcome<usize> {
    object::size::<sheetbend_endpoint>(&[
        span::<PeerSlot>(config.peers as usize),
        span::<ConnectionSlot>(config.connection_slots()),
        span::<u8>(config.table_bytes()),
        span::<u8>(config.buffer_bytes()),
    ])
}

/// Fills in the configuration for firmware: 8 peers and 4 streams in less than 64 KiB.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sheetbend_default_config(
    config: *mut sheetbend_config,
) -> sheetbend_status {
    call(|| {
        // SAFETY: the caller keeps the header's rules.
        let config = unsafe { versioned_out(config)? };
        let preset = Config::EMBEDDED;
        config.set(sheetbend_config {
            peers: preset.peers,
            streams: preset.streams,
            listeners: preset.listeners,
            transfers: preset.transfers,
            reorder_buffers: preset.reorder_buffers,
            mtu: preset.mtu,
            window: preset.stream.window,
            credit_batch: preset.stream.credit_batch,
            message_frames: preset.message_frames,
            timeout_ns: preset.timeout.as_nanos(),
            timer_slack_ns: preset.timer_slack.as_nanos(),
            target_delay_ns: preset.target_delay.as_nanos(),
            ..FromZeros::new_zeroed()
        })
    })
}

/// Checks a configuration, and gives the bytes of memory that its endpoint needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sheetbend_endpoint_size(
    config: *const sheetbend_config,
    length: *mut usize,
) -> sheetbend_status {
    call(|| {
        // SAFETY: the caller keeps the header's rules.
        let (config, length) = unsafe { (versioned(config)?, out(length)?) };
        length.set(size(&config.to_core()?)?)
    })
}

/// Builds an endpoint in `memory`, which is the library's from then on and must not move.
///
/// The `seed` has at least `SHEETBEND_SEED_SIZE` bytes from a true random source. It must be
/// secret, and new at each start: peers tell a restart by it, and tokens are made from it.
///
/// Unless `key_length` is zero, only peers with the same `key` are admitted. It is read as the
/// contents of a key file are, so final line ends do not count, and it must not be blank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sheetbend_endpoint_init(
    config: *const sheetbend_config,
    seed: *const c_void,
    seed_length: usize,
    key: *const c_void,
    key_length: usize,
    memory: *mut c_void,
    length: usize,
    endpoint: *mut *mut sheetbend_endpoint,
) -> sheetbend_status {
    call(|| {
        // SAFETY: the caller keeps the header's rules.
        let (config, seed, key, endpoint) = unsafe {
            (versioned(config)?, bytes(seed, seed_length)?, bytes(key, key_length)?, out(endpoint)?)
        };
        let config = keyed(config.to_core()?, key)?;
        let seed = *seed.first_chunk().ok_or(Code(SHEETBEND_SHORT))?;
        // SAFETY: the caller gives up the memory for as long as it uses the endpoint.
        let mut arena = unsafe { Arena::new(memory, length, size(&config)?)? };
        let storage = Storage {
            peers: arena.table(config.peers as usize, PeerSlot::EMPTY)?,
            connections: arena.table(config.connection_slots(), ConnectionSlot::EMPTY)?,
            tables: arena.table(config.table_bytes(), 0)?,
            buffers: arena.region(config.buffer_bytes())?,
        };
        // A `?` would move the endpoint once more, and so need more stack.
        match Endpoint::new(&config, seed, storage) {
            Ok(made) => endpoint.set(arena.seal(made)),
            Err(error) => Err(error.into()),
        }
    })
}

/// Wipes the endpoint's key and seed, and gives its memory back. Peers are not told: to part in
/// order, call `sheetbend_release_all` and go on until there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sheetbend_endpoint_destroy(
    endpoint: *mut sheetbend_endpoint,
) -> sheetbend_status {
    // SAFETY: the caller keeps the header's rules.
    call(|| unsafe { object::destroy(endpoint) })
}

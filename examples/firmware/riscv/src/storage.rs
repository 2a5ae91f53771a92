//! The endpoint's configuration, and the static storage that it calls for.

use sheetbend_core::{Config, ConnectionSlot, Endpoint, PeerSlot, Storage};
use static_cell::ConstStaticCell;

pub(crate) const CONFIG: Config = Config::EMBEDDED;

struct Slots {
    peers: [PeerSlot; CONFIG.peers as usize],
    connections: [ConnectionSlot; CONFIG.connection_slots()],
}

/// Apart from the slots, so that these zeros take no flash.
struct Bytes {
    tables: [u8; CONFIG.table_bytes()],
    buffers: [u8; CONFIG.buffer_bytes()],
}

/// The firmware's one endpoint. It panics if called again.
pub fn endpoint(seed: [u8; 16]) -> Endpoint<'static> {
    static SLOTS: ConstStaticCell<Slots> = ConstStaticCell::new(Slots {
        peers: [PeerSlot::EMPTY; _],
        connections: [ConnectionSlot::EMPTY; _],
    });
    static BYTES: ConstStaticCell<Bytes> =
        ConstStaticCell::new(Bytes { tables: [0; _], buffers: [0; _] });

    let (Slots { peers, connections }, Bytes { tables, buffers }) = (SLOTS.take(), BYTES.take());
    let storage = Storage { peers, connections, tables, buffers: buffers.as_mut_slice() };
    let size = size_of::<Endpoint>() + size_of::<Slots>() + size_of::<Bytes>();
    defmt::info!("{} peers and {} streams in {} bytes", CONFIG.peers, CONFIG.streams, size);
    defmt::unwrap!(Endpoint::new(&CONFIG, seed, storage))
}

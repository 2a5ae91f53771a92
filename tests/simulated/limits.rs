//! Configurations and storage that an endpoint refuses.

use sheetbend_core::socket::SettingsError;
use sheetbend_core::{Config, ConfigError, ConnectionSlot, Duration, Endpoint, PeerSlot, Storage};

#[test]
fn a_configuration_out_of_range_is_refused_by_name() {
    let refusal = |adjust: fn(&mut Config)| {
        let mut config = Config::EMBEDDED;
        adjust(&mut config);
        config.validate().err()
    };
    assert_eq!(refusal(|it| it.mtu = Config::MIN_MTU - 1), Some(ConfigError::Mtu));
    assert_eq!(refusal(|it| it.mtu = Config::MAX_MTU + 1), Some(ConfigError::Mtu));
    assert_eq!(refusal(|it| it.peers = 0), Some(ConfigError::Capacity));
    assert_eq!(refusal(|it| it.streams = u32::MAX), Some(ConfigError::Capacity));
    assert_eq!(refusal(|it| it.reorder_buffers = u32::MAX), Some(ConfigError::Capacity));
    assert_eq!(refusal(|it| it.timeout = Duration::ZERO), Some(ConfigError::Timeout));
    assert_eq!(refusal(|it| it.stream.window = 0), Some(SettingsError::Window.into()));
}

#[test]
fn storage_of_the_stated_sizes_is_enough_at_any_alignment_and_less_is_refused() {
    let config = Config::EMBEDDED;
    let build = |offset: usize, [peers, connections, tables, buffers]: [usize; 4]| {
        let storage = Storage {
            peers: &mut vec![PeerSlot::default(); config.peers as usize - peers],
            connections: &mut vec![
                ConnectionSlot::default();
                config.connection_slots() - connections
            ],
            tables: &mut vec![0; offset + config.table_bytes() - tables][offset..],
            buffers: &mut vec![0; config.buffer_bytes() - buffers][..],
        };
        Endpoint::new(&config, [0; 16], storage).err()
    };
    assert_eq!(std::array::from_fn(|offset| build(offset, [0; 4])), [None; 8]);
    for missing in [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 9, 0], [0, 0, 0, 1]] {
        assert_eq!(build(0, missing), Some(ConfigError::Storage));
    }
}

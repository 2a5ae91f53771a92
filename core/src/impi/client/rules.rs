//! The rules for single values, which hold for a client's own offer and for everyone else's.

use super::{ClientError, Version};
use crate::impi::{Label, MAX_VERSIONS};

pub(super) fn check_range(label: Label, client: u32, value: i64) -> Result<(), ClientError> {
    match label.range() {
        Some((least, most)) if !(least..=most).contains(&value) => {
            Err(ClientError::OutOfRange { label, client, value, least, most })
        }
        _ => Ok(()),
    }
}

/// A sender that pauses before an acknowledgement is due would wait for ever.
pub(super) fn check_high_water(
    client: u32,
    ack_mark: u32,
    high_water: u32,
) -> Result<(), ClientError> {
    if high_water >= ack_mark {
        return Ok(());
    }
    Err(ClientError::OutOfRange {
        label: Label::HighWater,
        client,
        value: high_water.into(),
        least: ack_mark.into(),
        most: u32::MAX.into(),
    })
}

/// Checks that `joined` is `lists` rising lists. Only the 0.0 that opens each one separates them.
pub(super) fn check_versions(
    joined: impl Iterator<Item = Version>,
    lists: u32,
) -> Result<(), ClientError> {
    let (mut found, mut len, mut previous) = (0_u32, 0, Version::BASE);
    for version in joined {
        if version == Version::BASE {
            (found, len) = (found.saturating_add(1), 1);
        } else if found > 0 && version > previous && len < MAX_VERSIONS {
            len += 1;
        } else {
            return Err(ClientError::Versions);
        }
        previous = version;
    }
    if found == lists { Ok(()) } else { Err(ClientError::Versions) }
}

/// The threshold that a value asks for: -1 stands for the default, so the two agree.
pub(super) fn threshold(label: Label, value: i64) -> u32 {
    let default = if label == Label::CollXsize { 1024 } else { 4 };
    u32::try_from(value).unwrap_or(default)
}

//! Contents in which a lost, repeated or misplaced byte shows, and that cost nothing to make.

use std::sync::LazyLock;

use anyhow::{Result, ensure};

use super::CHUNK;

/// Prime, so that no small number of frames or chunks is a period.
const PERIOD: usize = 65_521;

static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let scramble = |index: u32| (index.wrapping_mul(index).wrapping_mul(0x9e37_79b9) >> 24) as u8;
    (0..PERIOD + CHUNK).map(|index| scramble((index % PERIOD) as u32)).collect()
});

/// At most a chunk of the endless pattern, from `offset` on.
pub(super) fn at(offset: u64, length: usize) -> &'static [u8] {
    &BYTES[(offset % PERIOD as u64) as usize..][..length]
}

pub(super) fn check(offset: u64, bytes: &[u8]) -> Result<()> {
    ensure!(bytes == at(offset, bytes.len()), "the data is wrong after byte {offset}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misplaced_frame_fails_the_check() {
        assert!(check(70_000, at(70_000, 1440)).is_ok());
        for frames in 1..100 {
            assert!(check(70_000, at(70_000 + frames * 1440, 64)).is_err());
        }
    }
}

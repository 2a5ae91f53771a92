//! Round-trip times to an endpoint.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use sheetbend::Address;

use crate::arguments::Common;
use crate::stats;

pub(crate) fn run(
    address: &Address,
    count: u32,
    interval: Duration,
    common: &Common,
) -> Result<()> {
    let context = || format!("cannot reach {address}");
    let endpoint = common
        .options()?
        .max_peers(4)
        .max_streams(0)
        .bind_towards(address)
        .with_context(context)?;
    let peer = endpoint.peer(address).with_context(context)?;
    let mut stdout = io::stdout().lock();
    let (mut least, mut most, mut total) = (f64::INFINITY, 0f64, 0.0);
    for number in 1..=count {
        std::thread::sleep(if number == 1 { Duration::ZERO } else { interval });
        let micros = peer.ping().with_context(context)?.as_secs_f64() * 1e6;
        writeln!(stdout, "reply {number} from {address}: {micros:.1} µs")?;
        (least, most, total) = (least.min(micros), most.max(micros), total + micros);
    }
    let mean = total / f64::from(count);
    writeln!(stdout, "{count} replies: least {least:.1} µs, mean {mean:.1} µs, most {most:.1} µs")?;
    if common.stats {
        stats::print(&endpoint, Some(peer), &[], endpoint.device());
    }
    Ok(())
}

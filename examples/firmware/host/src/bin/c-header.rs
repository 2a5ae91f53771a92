//! `c-header` prints what `adapters/c/include/sheetbend.h` should be.

use anyhow::{Error, Result};
use cbindgen::{Builder, Config};

const LIBRARY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../adapters/c");

fn main() -> Result<()> {
    let config = Config::from_file(format!("{LIBRARY}/cbindgen.toml")).map_err(Error::msg)?;
    let builder = Builder::new().with_config(config).with_src(format!("{LIBRARY}/src/lib.rs"));
    builder.generate()?.write(std::io::stdout());
    Ok(())
}

//! An echo server: `echo udp://127.0.0.1:7000/echo`.

use anyhow::{Context, Result};
use sheetbend::Listener;

fn main() -> Result<()> {
    let listener = Listener::bind(std::env::args().nth(1).context("usage: echo ADDRESS")?)?;
    eprintln!("listening on {}", listener.local_addr());
    loop {
        let (stream, client) = listener.accept()?;
        std::thread::spawn(move || {
            if let Err(error) = std::io::copy(&mut &stream, &mut &stream) {
                eprintln!("{client}: {error}");
            }
        });
    }
}

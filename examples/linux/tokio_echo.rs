//! An echo server on tokio: `tokio-echo udp://127.0.0.1:7000/echo`.

use anyhow::{Context, Result};
use sheetbend::tokio::Listener;

#[tokio::main]
async fn main() -> Result<()> {
    let listener = Listener::bind(std::env::args().nth(1).context("usage: tokio-echo ADDRESS")?)?;
    eprintln!("listening on {}", listener.local_addr());
    loop {
        let (stream, client) = listener.accept().await?;
        tokio::spawn(async move {
            let (mut reader, mut writer) = stream.into_split();
            if let Err(error) = tokio::io::copy(&mut reader, &mut writer).await {
                eprintln!("{client}: {error}");
            }
        });
    }
}

//! Moves stdin to another process's stdout as one tagged message.
//!
//! `message receive udp://127.0.0.1:7000`, then `message send udp://127.0.0.1:7000 [FROM-IP]`.

use std::io::{Read, Write, stdin, stdout};

use anyhow::{Result, bail};
use sheetbend::{Endpoint, Error, Options};

const TAG: u64 = 1;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [role, address] if role == "receive" => receive(&Endpoint::bind(address)?),
        [role, address, from @ ..] if role == "send" => {
            let from = from.first().map(|it| it.parse()).transpose()?;
            let options = from.into_iter().fold(Options::new(), Options::local_ip);
            let (peer, mut message) = (options.bind_towards(address)?.peer(address)?, Vec::new());
            stdin().read_to_end(&mut message)?;
            peer.send(TAG, &message)?;
            Ok(peer.flush()?)
        }
        _ => bail!("usage: message receive ADDRESS, or message send ADDRESS [FROM-IP]"),
    }
}

fn receive(endpoint: &Endpoint) -> Result<()> {
    eprintln!("listening on {}", endpoint.local_addr());
    let mut buffer = Vec::new();
    loop {
        match endpoint.recv(TAG, &mut buffer) {
            // The message is kept, so ask again.
            Err(Error::BufferTooSmall { needed, .. }) => buffer = vec![0; needed.try_into()?],
            outcome => return Ok(stdout().write_all(&buffer[..outcome?.len])?),
        }
    }
}

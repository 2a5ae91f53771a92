//! `decode-log ELF` turns the image's defmt frames on stdin into lines on stdout.

use std::io::{BufRead, stdin};

use anyhow::{Context, Result, bail};
use defmt_decoder::{DecodeError, Table};

fn main() -> Result<()> {
    let path = std::env::args().nth(1).context("usage: decode-log ELF")?;
    let image = std::fs::read(&path).with_context(|| format!("cannot read {path}"))?;
    let table = Table::parse(&image)?.context("the image has no defmt strings")?;
    let (mut decoder, mut input) = (table.new_stream_decoder(), stdin().lock());
    while let bytes @ [_, ..] = input.fill_buf()? {
        let length = bytes.len();
        decoder.received(bytes);
        input.consume(length);
        loop {
            match decoder.decode() {
                Ok(frame) => println!("{}", frame.display(false)),
                Err(DecodeError::UnexpectedEof) => break,
                Err(DecodeError::Malformed) => bail!("the log is not from {path}"),
            }
        }
    }
    Ok(())
}

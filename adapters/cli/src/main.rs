//! The `sheetbend` command.

mod arguments;
mod bench;
mod impi;
mod ping;
mod pipe;
mod stats;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use sheetbend::Directory;

use arguments::{Arguments, Command};

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Listen { address, common } => pipe::listen(&address, &common),
        Command::Connect { address, common } => pipe::connect(&address, &common),
        Command::Peer { local, remote, common } => pipe::peer(&local, &remote, &common),
        Command::Ping { address, count, interval, common } => {
            ping::run(&address, count, interval, &common)
        }
        Command::Directory { bind } => directory(bind),
        Command::Bench(arguments) => bench::run(&arguments),
        Command::Impi { arguments } => return impi::run(arguments),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("sheetbend: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn directory(bind: Option<std::net::SocketAddr>) -> Result<()> {
    let everywhere = |ip: std::net::IpAddr| Directory::bind((ip, Directory::PORT).into());
    let directory = match bind {
        Some(address) => Directory::bind(address),
        // Some hosts have no IPv6.
        None => everywhere([0u8; 16].into()).or_else(|_| everywhere([0u8; 4].into())),
    };
    let directory = directory.context("cannot start the directory")?;
    announce(directory.local_addr());
    match directory.run()? {}
}

/// Scripts wait for this line, so it is written in one piece.
fn announce(address: impl std::fmt::Display) {
    let line = format!("listening on {address}\n");
    eprint!("{line}");
}

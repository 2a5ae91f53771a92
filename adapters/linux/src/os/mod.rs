//! System calls, behind safe types.

pub(crate) mod mapping;
mod message;
pub(crate) mod poll;
pub(crate) mod route;
pub(crate) mod udp;

use std::io;

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}

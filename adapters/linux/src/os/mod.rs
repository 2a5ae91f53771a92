//! System calls, behind safe types.

#[cfg(feature = "tokio")]
pub(crate) mod epoll;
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

/// The bytes that this process may lock, if there is a limit.
pub(crate) fn locked_memory() -> io::Result<Option<u64>> {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let capabilities = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let capabilities = capabilities.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok());
    let is_exempt = capabilities.is_some_and(|bits| bits & CAP_IPC_LOCK != 0);

    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: The pointer is to a live local.
    if unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok((!is_exempt && limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur as _))
}

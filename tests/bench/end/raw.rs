//! UDP with no reliability. A rate counts what arrived.

use std::net::{SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use crate::blocking::spin;
use crate::{Arguments, DATAGRAM, Role, SMALL, Test, Trial, announce, pattern};

/// The datagrams in one segmentation-offload send.
const SEGMENTS: usize = 44;

/// Each datagram starts with its place in the pattern.
const PLACE: usize = 8;

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let socket = open(arguments)?;
    socket.set_nonblocking(arguments.poll)?;
    let size = if arguments.test == Test::Stream { DATAGRAM } else { SMALL };
    let (mut buffer, mut total) = (vec![0; 1 << 16], 0u64);
    let mut trial = Trial::start(arguments);
    match (arguments.role, arguments.test) {
        (Role::Serve, Test::RoundTrip) => {
            while let length @ 1.. = spin(|| socket.recv(&mut buffer))? {
                socket.send(&buffer[..length])?;
            }
        }
        (Role::Run, Test::RoundTrip) => {
            while total == 0 || trial.lap() {
                socket.send(pattern::at(total, SMALL))?;
                let length = spin(|| socket.recv(&mut buffer))?;
                pattern::check(total, &buffer[..length])?;
                total += SMALL as u64;
            }
            socket.send(&[])?;
            trial.report_laps();
        }
        (Role::Serve, Test::Stream | Test::Messages) => {
            while let length @ 1.. = spin(|| socket.recv(&mut buffer))? {
                for datagram in buffer[..length].chunks(size) {
                    let (place, bytes) = datagram.split_at(PLACE);
                    pattern::check(u64::from_be_bytes(place.try_into()?), bytes)?;
                }
                total += length as u64;
            }
            socket.send(&total.to_be_bytes())?;
        }
        (Role::Run, Test::Stream | Test::Messages) => {
            let run = &mut buffer[..if size == DATAGRAM { SEGMENTS * size } else { size }];
            while trial.goes_on() {
                for datagram in run.chunks_mut(size) {
                    let (place, bytes) = datagram.split_at_mut(PLACE);
                    place.copy_from_slice(&total.to_be_bytes());
                    bytes.copy_from_slice(pattern::at(total, size - PLACE));
                    total += size as u64;
                }
                spin(|| socket.send(run))?;
            }
            let arrived = conclude(&socket)?;
            match arguments.test {
                Test::Stream => trial.report_bytes(arrived),
                _ => trial.report_messages(arrived / SMALL as u64),
            }
        }
        _ => bail!("this transport has no such test"),
    }
    Ok(())
}

/// Round trips on a socket that could serve many peers, as an endpoint's does.
pub(crate) fn unconnected(arguments: &Arguments) -> Result<()> {
    let is_server = arguments.role == Role::Serve;
    let socket = UdpSocket::bind(if is_server { &arguments.address } else { "127.0.0.1:0" })?;
    socket.set_nonblocking(arguments.poll)?;
    let (mut trial, mut buffer, mut total) = (Trial::start(arguments), [0; SMALL], 0);
    if is_server {
        announce(socket.local_addr()?);
        while let (length @ 1.., client) = spin(|| socket.recv_from(&mut buffer))? {
            socket.send_to(&buffer[..length], client)?;
        }
        return Ok(());
    }
    let server: SocketAddr = arguments.address.parse()?;
    while total == 0 || trial.lap() {
        socket.send_to(pattern::at(total, SMALL), server)?;
        let (length, _) = spin(|| socket.recv_from(&mut buffer))?;
        pattern::check(total, &buffer[..length])?;
        total += SMALL as u64;
    }
    socket.send_to(&[], server)?;
    trial.report_laps();
    Ok(())
}

/// A socket that is connected to the other end.
fn open(arguments: &Arguments) -> Result<UdpSocket> {
    let socket = match arguments.role {
        Role::Serve => UdpSocket::bind(&arguments.address)?,
        Role::Run => UdpSocket::bind((arguments.from.unwrap_or([0u8; 4].into()), 0))?,
    };
    set(&socket, libc::SOL_SOCKET, libc::SO_RCVBUF, 4 << 20)?;
    set(&socket, libc::SOL_SOCKET, libc::SO_SNDBUF, 4 << 20)?;
    if arguments.test == Test::Stream {
        set(&socket, libc::SOL_UDP, libc::UDP_SEGMENT, DATAGRAM as _)?;
        set(&socket, libc::SOL_UDP, libc::UDP_GRO, 1)?;
    }
    if arguments.role == Role::Serve {
        announce(socket.local_addr()?);
        socket.connect(socket.recv_from(&mut [0])?.1)?;
    } else {
        socket.connect(&arguments.address)?;
        socket.send(&[0])?;
    }
    Ok(socket)
}

/// Repeats the empty datagram that ends a test, which a full buffer drops, and gets the count.
fn conclude(socket: &UdpSocket) -> Result<u64> {
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(Duration::from_millis(2)))?;
    let mut count = [0; 8];
    for _ in 0..1000 {
        let _ = socket.send(&[]);
        if socket.recv(&mut count).is_ok() {
            return Ok(u64::from_be_bytes(count));
        }
    }
    bail!("the server gave no count")
}

fn set(socket: &UdpSocket, level: libc::c_int, name: libc::c_int, value: i32) -> Result<()> {
    let (pointer, length) = ((&raw const value).cast(), size_of_val(&value) as _);
    // SAFETY: The pointer and length describe `value`.
    let status = unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, length) };
    ensure!(status == 0, std::io::Error::last_os_error());
    Ok(())
}

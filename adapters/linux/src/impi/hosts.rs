//! Carries out the host-to-host step that [`Mesh`] directs.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::mem;
use std::net::{SocketAddr, TcpStream};

use sheetbend_core::Duration;
use sheetbend_core::impi::{Greeting, Mesh};
use socket2::{Domain, Socket, Type};

use super::listener::Stranger;
use super::socket::{receive, socket_timeout};
use super::{Error, JobTable, Listener};
use crate::os::clock;
use crate::os::poll::PollSet;

/// The connection between one of this client's hosts and another host of the job.
#[derive(Debug)]
#[non_exhaustive]
pub struct HostLink {
    /// The job-wide number of this end.
    pub local: u32,
    /// The job-wide number of the other end.
    pub remote: u32,
    /// A blocking stream, with nothing after the greeting read or written.
    pub stream: TcpStream,
}

pub(super) fn link(
    table: &JobTable,
    listeners: &[Listener],
    timeout: Duration,
) -> Result<Vec<HostLink>, Error> {
    let ours = table.client(table.rank()).map(|client| client.hosts).unwrap_or_default();
    if listeners.len() != ours.len() {
        return Err(Error::ListenerCount { listeners: listeners.len(), hosts: ours.len() });
    }
    let mut linked = vec![vec![false; table.host_count() as usize]; ours.len()];
    let mut links = Vec::new();
    // A connection completes in the listener's backlog, so every host can connect before any
    // accepts. One thread therefore serves them all.
    let mut meshes = Vec::new();
    for (local, linked) in ours.clone().zip(&mut linked) {
        let mut mesh = Mesh::new(local, linked, timeout, clock::now())?;
        while let Some((remote, greeting)) = mesh.poll_connect() {
            let address = advertised(table, remote);
            let stream = connect(advertised(table, local), address, &greeting, timeout)
                .map_err(|cause| Error::ConnectHost { host: remote, address, cause })?;
            links.push(HostLink { local, remote, stream });
            mesh.handle_connected(clock::now());
        }
        meshes.push(mesh);
    }
    for ((local, mesh), listener) in ours.zip(&mut meshes).zip(listeners) {
        accept(local, mesh, listener, &mut links)?;
    }
    links.sort_by_key(|link| (link.local, link.remote));
    Ok(links)
}

fn advertised(table: &JobTable, number: u32) -> SocketAddr {
    let host = table.host(number).expect("a mesh names only the job's hosts");
    SocketAddr::new(host.address.ip(), host.port)
}

fn connect(
    from: SocketAddr,
    to: SocketAddr,
    greeting: &[u8],
    timeout: Duration,
) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
    // LAM knows a host by its source address. Behind NAT, that address is not ours to bind.
    if from.is_ipv4() == to.is_ipv4()
        && let Err(error) = socket.bind(&SocketAddr::new(from.ip(), 0).into())
        && error.kind() != io::ErrorKind::AddrNotAvailable
    {
        return Err(error);
    }
    socket.connect_timeout(&to.into(), socket_timeout(timeout))?;
    let mut stream = TcpStream::from(socket);
    stream.write_all(greeting)?;
    Ok(stream)
}

fn accept(
    local: u32,
    mesh: &mut Mesh<'_>,
    listener: &Listener,
    links: &mut Vec<HostLink>,
) -> Result<(), Error> {
    let mut strangers = VecDeque::new();
    while let Some(deadline) = mesh.next_deadline() {
        let mut set = PollSet::default();
        listener.watch(&mut set);
        strangers.iter().for_each(|each: &Stranger<_>| set.add(&each.stream));
        set.wait(deadline)?;

        listener.accept(&mut strangers, Greeting::default)?;
        for mut stranger in mem::take(&mut strangers) {
            let buffer = &mut [0; 4][..stranger.state.missing()];
            let greeted = receive(&stranger.stream, buffer).and_then(|bytes| {
                mesh.handle_greeting(&mut stranger.state, bytes, clock::now()).ok()
            });
            match greeted {
                Some(Some(remote)) => {
                    stranger.stream.set_nonblocking(false)?;
                    links.push(HostLink { local, remote, stream: stranger.stream });
                }
                Some(None) => strangers.push_back(stranger),
                // A stray connection is closed, and must not fail the job.
                None => {}
            }
        }
        mesh.handle_timeout(clock::now())?;
    }
    Ok(())
}

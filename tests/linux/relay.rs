//! A relay of the test's own between two ends on UDP, where packets can go astray.

use std::net::{SocketAddr, UdpSocket};
use std::thread::spawn;

use sheetbend::{Address, Listener, Scheme};

use crate::rig::PATIENCE;

/// The address of a relay to `listener`, which sends on what `mangle` makes of each datagram.
pub(crate) fn relay(
    listener: &Listener,
    mut mangle: impl FnMut(&[u8]) -> Vec<Vec<u8>> + Send + 'static,
) -> Address {
    let (socket, server) = (UdpSocket::bind("127.0.0.1:0").unwrap(), listener.local_addr());
    let address = Address::new(Scheme::Udp, socket.local_addr().unwrap()).with_name(server.name());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    spawn(move || {
        let (server, mut client, mut buffer) =
            (server.socket_addr().unwrap(), None::<SocketAddr>, [0; 2000]);
        while let Ok((length, from)) = socket.recv_from(&mut buffer) {
            let to = if from == server { client.unwrap() } else { server };
            client = client.or(Some(from));
            mangle(&buffer[..length])
                .iter()
                .for_each(|datagram| drop(socket.send_to(datagram, to)));
        }
    });
    address.unwrap()
}

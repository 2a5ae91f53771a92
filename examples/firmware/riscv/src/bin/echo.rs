//! Echoes streams and tagged messages. The loop is all that a port has to write.

#![no_std]
#![no_main]

use virt_firmware::{Echo, Udp, board};

#[riscv_rt::entry]
fn main() -> ! {
    let mut udp = Udp::start();
    let mut endpoint = virt_firmware::endpoint(virt_firmware::random_seed());
    let mut echo = Echo::listen(&mut endpoint);

    loop {
        let now = board::now();

        udp.receive(now, |from, datagram, link| {
            if let Some(reply) = endpoint.handle_datagram(now, from, datagram) {
                link.send(from, reply);
            }
        });
        endpoint.handle_timeout(now);

        echo.serve(&mut endpoint, now);

        while let Some(datagrams) = endpoint.poll_transmit(now, usize::MAX) {
            let to = datagrams.to;
            datagrams.for_each(|datagram| udp.send(&to, datagram));
        }

        udp.sleep_until(endpoint.next_deadline());
    }
}

//! The echo on two harts that share one endpoint: one has the NIC, and the other the application.

#![no_std]
#![no_main]

use sheetbend_core::{Instant, Shared};
use virt_firmware::{Echo, Udp, board};

const NETWORK_HART: usize = 0;
const APPLICATION_HART: usize = 1;

static ENDPOINT: Shared<'static> = Shared::new();

#[riscv_rt::entry]
fn main(hart: usize) -> ! {
    if hart == NETWORK_HART { network() } else { application() }
}

fn network() -> ! {
    // The other hart waits, in `_mp_hook` and then for the endpoint.
    board::wake(APPLICATION_HART);
    let mut udp = Udp::start();
    ENDPOINT.replace(Some(virt_firmware::endpoint(virt_firmware::random_seed())));

    loop {
        let now = board::now();
        let mut has_news = false;

        // The lock is taken for each datagram, so the application never waits for a whole burst.
        udp.receive(now, |from, datagram, link| {
            has_news = true;
            ENDPOINT.with(|endpoint| {
                if let Some(reply) = endpoint.handle_datagram(now, from, datagram) {
                    link.send(from, reply);
                }
            });
        });

        let deadline = ENDPOINT.with(|endpoint| {
            // Read again, so that peers are told of the wait for the lock, and see no congestion.
            let now = board::now();
            has_news |= endpoint.next_deadline() <= now;
            endpoint.handle_timeout(now);
            while let Some(datagrams) = endpoint.poll_transmit(now, usize::MAX) {
                let to = datagrams.to;
                datagrams.for_each(|datagram| udp.send(&to, datagram));
            }
            endpoint.next_deadline()
        });

        if has_news {
            board::wake(APPLICATION_HART);
        }
        udp.sleep_until(deadline);
    }
}

fn application() -> ! {
    let mut echo = ENDPOINT.with(Echo::listen);
    loop {
        ENDPOINT.with(|endpoint| echo.serve(endpoint, board::now()));
        // There may be something to send, or an earlier deadline.
        board::wake(NETWORK_HART);
        board::sleep_until(Instant::NEVER);
    }
}

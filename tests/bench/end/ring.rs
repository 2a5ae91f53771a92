//! One rank of a ring all-reduce, which sums 8 MiB of numbers over all ranks.
//!
//! It prints its address, and reads a line with its rank, the number of ranks and the next rank's
//! address. Once connected it prints `ready`, waits for another line, and prints `done` when it has
//! checked its sums.

use std::io::{Read, Write, stdin};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use anyhow::{Context, Result, bail, ensure};
use sheetbend::Options;

use crate::{Arguments, Transport, announce};

const BYTES: usize = 8 << 20;

struct Place {
    rank: usize,
    ranks: usize,
    next: String,
}

impl Place {
    fn read() -> Result<Self> {
        let line = read_line()?;
        let [rank, ranks, next] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("a place is a rank, the number of ranks and an address");
        };
        Ok(Self { rank: rank.parse()?, ranks: ranks.parse()?, next: next.into() })
    }
}

fn read_line() -> Result<String> {
    Ok(stdin().lines().next().context("the input has ended")??)
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    if arguments.transport == Transport::Tcp {
        let listener = TcpListener::bind(&arguments.address)?;
        announce(listener.local_addr()?);
        let place = Place::read()?;
        let next = TcpStream::connect(&place.next)?;
        next.set_nodelay(true)?;
        return all_reduce(&place, &listener.accept()?.0, &next);
    }
    let endpoint = Options::new().directory_port(0).bind(&arguments.address)?;
    let listener = endpoint.listen("ring")?;
    announce(listener.local_addr());
    let place = Place::read()?;
    let next = endpoint.connect(&place.next)?;
    all_reduce(&place, &listener.accept()?.0, &next)
}

fn all_reduce(place: &Place, mut previous: impl Read, mut next: impl Write + Send) -> Result<()> {
    let Place { rank, ranks, .. } = *place;
    let length = BYTES / ranks;
    let start = |rank: usize, at: usize| (at as u8).wrapping_mul(31).wrapping_add(rank as u8);
    let mut sums: Vec<u8> = (0..length * ranks).map(|at| start(rank, at)).collect();
    let (mut received, (queue, outgoing)) = (vec![0; length], mpsc::channel::<Vec<u8>>());
    println!("ready");
    read_line()?;
    std::thread::scope(|scope| -> Result<()> {
        // If every rank wrote before it read, full buffers would stop the ring.
        let writer = scope.spawn(move || {
            outgoing.iter().try_for_each(|chunk| next.write_all(&chunk).and_then(|()| next.flush()))
        });
        let chunk = |step: usize| (rank + 2 * ranks - step) % ranks * length;
        for step in 0..2 * (ranks - 1) {
            queue.send(sums[chunk(step)..][..length].to_vec())?;
            previous.read_exact(&mut received)?;
            let own = &mut sums[chunk(step + 1)..][..length];
            if step < ranks - 1 {
                own.iter_mut().zip(&received).for_each(|(sum, it)| *sum = sum.wrapping_add(*it));
            } else {
                own.copy_from_slice(&received);
            }
        }
        drop(queue);
        Ok(writer.join().ok().context("the writer has panicked")??)
    })?;
    let total = |at| (0..ranks).map(|rank| start(rank, at)).fold(0, u8::wrapping_add);
    let period: Vec<u8> = (0..256).map(total).collect();
    ensure!(sums.chunks(256).all(|it| period.starts_with(it)), "the sums are wrong");
    println!("done");
    Ok(())
}

//! Frames written out by hand, so that the tests do not lean on the encoders under test.

use std::net::Ipv4Addr;

use sheetbend_core::impi::{
    Address, Auth, Client, ClientConfig, ClientError, Host, JobTable, Offer, Process,
};
use sheetbend_core::{Duration, Instant};

pub(crate) const START: Instant = Instant::ZERO;
pub(crate) const STEP: Duration = Duration::from_secs(10);
pub(crate) const JOIN: Duration = Duration::from_secs(600);

pub(crate) const LABELS: [u32; 14] = [
    0x1000, 0x1100, 0x1200, 0x1300, 0x1400, 0x1500, 0x1600, 0x2000, 0x2100, 0x2200, 0x2300, 0x2400,
    0x3000, 0x3100,
];

const ADDRESS: Address = Address([0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 10, 0, 0, 1]);
pub(crate) const HOSTS: [Host; 1] = [Host::new(ADDRESS, 7000, 1)];
pub(crate) const PROCESSES: [Process; 1] = [Process { address: ADDRESS, pid: 50 }];

pub(crate) fn address(last: u8) -> Address {
    Ipv4Addr::new(10, 0, 0, last).into()
}

pub(crate) fn words(values: &[i32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_be_bytes()).collect()
}

pub(crate) fn header(code: &[u8; 4], len: i32) -> Vec<u8> {
    [*code, len.to_be_bytes()].concat()
}

pub(crate) fn frame(code: &[u8; 4], payload: &[u8]) -> Vec<u8> {
    [&header(code, payload.len() as i32), payload].concat()
}

pub(crate) fn coll(label: u32, data: &[u8]) -> Vec<u8> {
    frame(b"COLL", &[&label.to_be_bytes(), data].concat())
}

pub(crate) fn reply(label: u32, mask: u32, data: &[u8]) -> Vec<u8> {
    coll(label, &[&mask.to_be_bytes(), data].concat())
}

/// A client's handshake without a key.
pub(crate) fn hello(rank: i32) -> Vec<u8> {
    [frame(b"AUTH", &words(&[1])), frame(b"IMPI", &words(&[rank]))].concat()
}

/// The server's side of that.
pub(crate) fn welcome(clients: i32) -> Vec<u8> {
    [words(&[0, 0]), frame(b"IMPI", &words(&[clients]))].concat()
}

/// The data that `HOSTS` and `PROCESSES` give for each label.
pub(crate) fn our_data() -> [Vec<u8>; 14] {
    let ip = 0x0a00_0001;
    let values: [&[i32]; 14] = [
        &[0, 0],
        &[1],
        &[1],
        &[65_536],
        &[i32::MAX],
        &[-1],
        &[-1],
        &[0, 0, 0, ip],
        &[7000],
        &[1],
        &[10],
        &[20],
        &[0, 0, 0, ip],
        &[0, 50],
    ];
    values.map(words)
}

/// What a server sends to rank 0 of two. Rank 1 is its twin, but for the labels in `changes`.
pub(crate) fn replies(changes: &[(u32, Option<&[i32]>)]) -> Vec<Vec<u8>> {
    let labels = LABELS.into_iter().zip(our_data()).map(|(label, ours)| {
        match changes.iter().find(|(changed, _)| *changed == label) {
            None => reply(label, 3, &ours.repeat(2)),
            Some((_, Some(theirs))) => reply(label, 3, &[ours, words(theirs)].concat()),
            Some((_, None)) => reply(label, 1, &ours),
        }
    });
    [welcome(2)].into_iter().chain(labels).chain([header(b"DONE", 0)]).collect()
}

pub(crate) fn client(rank: u32, auth: Auth, storage: &mut [u8]) -> Client<'_> {
    let offer = Offer::new(&HOSTS, &PROCESSES);
    Client::new(ClientConfig::new(rank, auth), offer, storage, START).unwrap()
}

pub(crate) fn drain(client: &mut Client<'_>) -> Vec<u8> {
    let mut buffer = [0; 1024];
    let len = client.poll_output(&mut buffer);
    client.handle_written(len);
    buffer[..len].to_vec()
}

/// What rank 0 makes of everything that a server sends before it closes.
pub(crate) fn conclude(stream: &[u8]) -> Result<JobTable<Vec<u8>>, ClientError> {
    let mut storage = [0; 1024];
    let mut client = client(0, Auth::None, &mut storage);
    client.handle_input(stream, START)?;
    client.handle_close()?;
    Ok(client.into_table().unwrap().copy_with(<[u8]>::to_vec))
}

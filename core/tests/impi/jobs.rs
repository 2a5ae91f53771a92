//! Real clients against the real server, and both against damaged streams.

use std::collections::BTreeSet;

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use sheetbend_core::impi::{
    Address, Auth, Client, ClientConfig, FINI, Host, JobTable, Key, Offer, Process, Server,
    ServerConfig, Version, storage_len,
};

use super::support::*;

#[derive(Clone, Debug)]
struct Site {
    versions: Vec<Version>,
    hosts: Vec<Host>,
    processes: Vec<Process>,
    data_len: u32,
}

/// Runs start-up and FINI, moving at most `chunk()` bytes at a time.
fn run(sites: &[Site], mut chunk: impl FnMut() -> usize) -> Vec<JobTable<Vec<u8>>> {
    let auth = Auth::Key(Key::new(-5));
    let count = sites.len() as u32;
    let hosts = sites.iter().map(|site| site.hosts.len() as u32).sum();
    let processes = sites.iter().map(|site| site.processes.len() as u32).sum();
    let mut storages = vec![vec![0; storage_len(count, hosts, processes)]; sites.len() + 1];
    let (first, rest) = storages.split_first_mut().unwrap();
    let mut server = Server::new(ServerConfig::new(count, auth), first, START).unwrap();
    let mut ends: Vec<_> = ((0..).zip(sites).zip(rest))
        .map(|((rank, site), storage)| {
            let mut offer = Offer::new(&site.hosts, &site.processes);
            (offer.versions, offer.data_len) = (&site.versions, site.data_len);
            let client = Client::new(ClientConfig::new(rank, auth), offer, storage, START).unwrap();
            (rank, client, Some(server.handle_accept(START)))
        })
        .collect();

    let mut buffer = vec![0; 1 << 16];
    while !ends.iter().all(|(_, client, _)| client.is_started()) {
        let mut moved = 0;
        for (rank, client, handshake) in ends.iter_mut().rev() {
            let up = client.poll_output(&mut buffer[..chunk()]);
            client.handle_written(up);
            match handshake {
                None => server.handle_input(*rank, &buffer[..up], START),
                Some(state) => {
                    if server.handle_handshake(state, &buffer[..up], START).unwrap().is_some() {
                        *handshake = None;
                    }
                }
            }
            let room = &mut buffer[..chunk()];
            let down = match handshake {
                None => server.poll_output(*rank, room),
                Some(state) => state.poll_output(room),
            };
            match handshake {
                None => server.handle_written(*rank, down),
                Some(state) => state.handle_written(down),
            }
            client.handle_input(&room[..down], START).unwrap();
            moved += up + down;
        }
        assert!(moved > 0, "deadlock: {:?}", server.poll_outcome());
    }
    (0..count).for_each(|rank| server.handle_input(rank, &FINI, START));
    assert_eq!(server.poll_outcome(), Some(Ok(())));
    let tables = ends.into_iter().map(|(_, client, _)| client.into_table().unwrap());
    tables.map(|table| table.copy_with(<[u8]>::to_vec)).collect()
}

fn assert_describes(table: &JobTable<Vec<u8>>, sites: &[Site]) {
    let ours: BTreeSet<_> = sites[table.rank() as usize].versions.iter().collect();
    let (mut host_number, mut process_number) = (0, 0);
    for (rank, site) in (0..).zip(sites) {
        let (first_host, first_process) = (host_number, process_number);
        let mut processes = site.processes.iter();
        for host in &site.hosts {
            let entry = table.host(host_number).unwrap();
            assert_eq!((entry.client, entry.address, entry.port), (rank, host.address, host.port));
            assert_eq!(entry.processes, process_number..process_number + host.processes);
            for offered in processes.by_ref().take(host.processes as usize) {
                let entry = table.process(process_number).unwrap();
                assert_eq!(entry.host, host_number);
                assert_eq!(Process { address: entry.address, pid: entry.pid }, *offered);
                process_number += 1;
            }
            host_number += 1;
        }
        let entry = table.client(rank).unwrap();
        assert_eq!(entry.hosts, first_host..host_number);
        assert_eq!(entry.processes, first_process..process_number);
        assert_eq!(table.versions(rank).collect::<Vec<_>>(), site.versions);
        let shared = site.versions.iter().filter(|version| ours.contains(version)).max();
        assert_eq!(table.version_with(rank).as_ref(), shared);
    }
    assert_eq!((table.host_count(), table.process_count()), (host_number, process_number));
    assert_eq!((table.host(host_number), table.process(process_number)), (None, None));

    let hosts = || sites.iter().flat_map(|site| &site.hosts);
    let job = table.parameters();
    assert_eq!(Some(job.data_len), sites.iter().map(|site| site.data_len).min());
    assert_eq!(Some(job.ack_mark), hosts().map(|host| host.ack_mark).min());
    assert_eq!(Some(job.high_water), hosts().map(|host| host.high_water).min());
}

#[test]
fn thirty_two_clients_of_a_thousand_processes_agree() {
    let sites: Vec<_> = (0..32)
        .map(|rank| Site {
            versions: vec![Version::BASE],
            hosts: (1..=4).map(|port| Host::new(address(rank), port, 250)).collect(),
            processes: (0..1000).map(|pid| Process { address: address(rank), pid }).collect(),
            data_len: 9000 - u32::from(rank),
        })
        .collect();
    for table in run(&sites, || 60_001) {
        assert_eq!(table.process_count(), 32_000);
        assert_describes(&table, &sites);
    }
}

fn any_site() -> impl Strategy<Value = Site> {
    let process = (any::<[u8; 16]>(), any::<u64>())
        .prop_map(|(bytes, pid)| Process { address: Address(bytes), pid });
    let host = (any::<[u8; 16]>(), 1..=u16::MAX, 1..99_u32, 0..99_u32, vec(process, 0..4));
    (btree_set((0..3_u32, 1..3_u32), 0..4), vec(host, 1..4), 1..=u32::MAX)
        .prop_map(|(later, hosts, data_len)| {
            let later = later.into_iter().map(|(major, minor)| Version { major, minor });
            let versions = [Version::BASE].into_iter().chain(later).collect();
            let mut site = Site { versions, hosts: vec![], processes: vec![], data_len };
            for (bytes, port, ack_mark, slack, processes) in hosts {
                let mut host = Host::new(Address(bytes), port, processes.len() as u32);
                (host.ack_mark, host.high_water) = (ack_mark, ack_mark + slack);
                site.hosts.push(host);
                site.processes.extend(processes);
            }
            site
        })
        .prop_filter("a client has a process", |site| !site.processes.is_empty())
}

fn damage(mut stream: Vec<u8>, edits: &[(Index, u8)]) -> Vec<u8> {
    edits.iter().for_each(|(at, byte)| *at.get_mut(&mut stream) = *byte);
    stream
}

fn any_edits() -> impl Strategy<Value = Vec<(Index, u8)>> {
    vec((any::<Index>(), prop_oneof![0..4_u8, any::<u8>()]), 0..4)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(0x494d_5049),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_job_reaches_its_table_however_the_bytes_are_split(
        sites in vec(any_site(), 1..5),
        chunks in vec(1..70_usize, 1..9),
    ) {
        let mut chunks = chunks.into_iter().cycle();
        for table in run(&sites, || chunks.next().unwrap()) {
            assert_describes(&table, &sites);
        }
    }

    #[test]
    fn damaged_replies_give_an_error_or_a_whole_table_however_split(edits in any_edits()) {
        let stream = damage(replies(&[]).concat(), &edits);
        let mut storage = [0; 1024];
        let mut bytewise = client(0, Auth::None, &mut storage);
        let outcome = stream.chunks(1).try_for_each(|byte| bytewise.handle_input(byte, START));
        prop_assert_eq!(outcome.and(bytewise.handle_close()), conclude(&stream).map(drop));

        if let Some(table) = bytewise.into_table() {
            prop_assert_eq!(table.hosts().count() as u32, table.host_count());
            prop_assert_eq!(table.processes().count() as u32, table.process_count());
            prop_assert!(table.processes().all(|process| process.host < table.host_count()));
        }
    }

    #[test]
    fn a_damaged_client_gets_the_same_treatment_however_split(edits in any_edits()) {
        let labels = LABELS.into_iter().zip(our_data()).flat_map(|(label, data)| coll(label, &data));
        let stream = damage([labels.collect(), header(b"DONE", 0), FINI.to_vec()].concat(), &edits);
        let [whole, bytewise] = [stream.len(), 1].map(|chunk| {
            let (mut storage, mut output) = ([0; 256], [0; 1024]);
            let mut server = Server::new(ServerConfig::new(1, Auth::None), &mut storage, START).unwrap();
            server.handle_handshake(&mut server.handle_accept(START), &hello(0), START).unwrap();
            stream.chunks(chunk).for_each(|bytes| server.handle_input(0, bytes, START));
            let len = server.poll_output(0, &mut output);
            server.handle_close(0);
            (output[..len].to_vec(), server.poll_outcome())
        });
        prop_assert!(whole.1.is_some());
        prop_assert_eq!(whole, bytewise);
    }
}

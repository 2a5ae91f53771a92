//! IMPI clients and their server, over pipes that split, damage, stall and close.
//!
//! The bytes start out as a real job's, so damage reaches every stage of both state machines.

use sheetbend_core::Instant;
use sheetbend_core::impi::{
    Address, Auth, Client, ClientConfig, FINI, Handshake, Host, JobTable, Key, Offer, Process,
    Server, ServerConfig, storage_len,
};

use crate::{Choices, seconds};

/// The server's view of one connection.
enum Link {
    Greeting(Handshake),
    Admitted(u32),
    Closed,
}

struct Job<'a> {
    server: Server<'a>,
    ends: Vec<(Client<'a>, Link)>,
    now: Instant,
    is_disturbed: bool,
}

/// Plays the job that `choices` spell. Undisturbed, it must start; else it must end in time.
pub fn run(mut choices: Choices<'_>) {
    let key = Key::new(7);
    let auth = choices.pick(&[Auth::None, Auth::Key(key), Auth::KeyThenNone(key)]);
    let (clients, each) = (1 + choices.below(3) as u32, 1 + choices.below(2) as u32);
    let hosts = [Host::new(Address([1; 16]), 7000, each)];
    let processes: Vec<_> =
        (0..each).map(|pid| Process { address: Address([1; 16]), pid: pid.into() }).collect();
    let mut storages =
        vec![vec![0; storage_len(clients, clients, clients * each)]; 1 + clients as usize];
    let (first, rest) = storages.split_first_mut().unwrap();
    let now = Instant::ZERO;
    let server = Server::new(ServerConfig::new(clients, auth), first, now).unwrap();
    let ends = (0..).zip(rest).map(|(rank, storage)| {
        let client = Client::new(
            ClientConfig::new(rank, auth),
            Offer::new(&hosts, &processes),
            storage,
            now,
        );
        (client.unwrap(), Link::Greeting(server.handle_accept(now)))
    });
    let mut job = Job { ends: ends.collect(), server, now, is_disturbed: false };

    let may_disturb = !choices.one_in(4);
    while !choices.is_empty() {
        let (end, length) = (choices.below(job.ends.len()), choices.below(64));
        match choices.below(256) {
            255 if may_disturb => job.close(end),
            254 if may_disturb => job.pass(choices.pick(&[1, 11, 700])),
            kind => {
                let is_damaged = may_disturb && kind >= 240;
                job.is_disturbed |= is_damaged;
                job.carry(end, kind % 2 == 0, length, |bytes| {
                    if is_damaged {
                        let at = choices.below(bytes.len() + 1);
                        let (removed, added) =
                            choices.pick(&[(1, 1), (4, 4), (0, 8), (0, 24), (4, 0)]);
                        bytes.splice(
                            at..bytes.len().min(at + removed),
                            choices.bytes(added).iter().copied(),
                        );
                    }
                });
            }
        }
    }
    while (0..2 * job.ends.len()).any(|it| job.carry(it / 2, it % 2 == 0, 4096, |_| {})) {}
    job.conclude(clients * each);
}

impl Job<'_> {
    /// Moves up to `length` bytes one way, and says whether there were any.
    fn carry(
        &mut self,
        end: usize,
        is_up: bool,
        length: usize,
        damage: impl FnOnce(&mut Vec<u8>),
    ) -> bool {
        let ((client, link), server, mut bytes) =
            (&mut self.ends[end], &mut self.server, vec![0; length]);
        let length = match (is_up, &*link) {
            (_, Link::Closed) => return false,
            (true, _) => client.poll_output(&mut bytes),
            (false, Link::Greeting(handshake)) => handshake.poll_output(&mut bytes),
            (false, Link::Admitted(rank)) => server.poll_output(*rank, &mut bytes),
        };
        bytes.truncate(length);
        damage(&mut bytes);
        if is_up {
            client.handle_written(length);
        }
        match (is_up, &mut *link) {
            (true, Link::Greeting(handshake)) => {
                match server.handle_handshake(handshake, &bytes, self.now) {
                    Ok(None) => {}
                    Ok(Some(admission)) => *link = Link::Admitted(admission.rank),
                    Err(refusal) => {
                        assert!(self.is_disturbed, "{refusal}");
                        *link = Link::Closed;
                    }
                }
            }
            (true, Link::Admitted(rank)) => server.handle_input(*rank, &bytes, self.now),
            (false, Link::Greeting(handshake)) => handshake.handle_written(length),
            (false, Link::Admitted(rank)) => server.handle_written(*rank, length),
            (_, Link::Closed) => {}
        }
        if !is_up && let Err(error) = client.handle_input(&bytes, self.now) {
            assert!(self.is_disturbed && !error.to_string().is_empty(), "{error}");
            assert_eq!(client.handle_input(b"more", self.now), Err(error), "an error is final");
        }
        length > 0
    }

    fn close(&mut self, end: usize) {
        self.is_disturbed = true;
        let (client, link) = &mut self.ends[end];
        assert_eq!(client.handle_close().is_ok(), client.is_started());
        if let Link::Admitted(rank) = std::mem::replace(link, Link::Closed) {
            self.server.handle_close(rank);
        }
    }

    fn pass(&mut self, span: u64) {
        (self.now, self.is_disturbed) = (self.now + seconds(span), true);
        self.server.handle_timeout(self.now);
        for (client, _) in &mut self.ends {
            assert!(client.handle_timeout(self.now).is_ok() || client.next_deadline().is_none());
        }
    }

    fn conclude(mut self, processes: u32) {
        let was_disturbed = self.is_disturbed;
        self.pass(700);
        for (client, link) in self.ends {
            assert_eq!(client.next_deadline(), None, "a client waits for ever");
            let table = client.into_table();
            assert!(was_disturbed || table.as_ref().unwrap().process_count() == processes);
            table.inspect(assert_whole);
            if let Link::Admitted(rank) = link {
                self.server.handle_input(rank, &FINI, self.now);
                self.server.handle_close(rank);
            }
        }
        let outcome = self.server.poll_outcome().expect("the server waits for ever");
        assert!(was_disturbed || outcome.is_ok(), "{outcome:?}");
    }
}

fn assert_whole(table: &JobTable<&[u8]>) {
    assert_eq!(table.clients().count() as u32, table.client_count());
    assert_eq!(table.hosts().count() as u32, table.host_count());
    assert_eq!(table.processes().count() as u32, table.process_count());
    for (number, process) in (0..).zip(table.processes()) {
        let host = table.host(process.host).unwrap();
        assert!(host.processes.contains(&number));
        assert!(table.client(host.client).unwrap().hosts.contains(&process.host));
    }
    assert!((0..table.client_count()).all(|rank| table.version_with(rank).is_some()));
}

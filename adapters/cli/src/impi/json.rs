//! The job table as one line of JSON, streamed because it may list a million processes.

use std::fmt;
use std::ops::Range;

use serde_json::{Value, json};
use sheetbend::impi::{JobTable, Version};

pub(super) struct Table<'a>(pub(super) &'a JobTable);

impl fmt::Display for Table<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = self.0;
        let job = table.parameters();
        write!(out, "{{\"rank\":{}", table.rank())?;
        for (name, value) in [
            ("datalen", job.data_len),
            ("tagub", job.max_tag),
            ("coll_xsize", job.coll_xsize),
            ("coll_maxlinear", job.coll_max_linear),
            ("ackmark", job.ack_mark),
            ("hiwater", job.high_water),
        ] {
            write!(out, ",\"{name}\":{value}")?;
        }
        let clients = (0..).zip(table.clients()).map(|(rank, client)| {
            json!({
                "versions": table.versions(rank).map(version).collect::<Vec<_>>(),
                "version": table.version_with(rank).map(version),
                "hosts": numbers(client.hosts),
                "procs": numbers(client.processes),
            })
        });
        list(out, "clients", clients)?;
        let hosts = table.hosts().map(|host| {
            json!({
                "client": host.client,
                "address": host.address.to_string(),
                "port": host.port,
                "procs": numbers(host.processes),
            })
        });
        list(out, "hosts", hosts)?;
        let processes = table.processes().map(|process| {
            json!({ "host": process.host, "address": process.address.to_string(), "pid": process.pid })
        });
        list(out, "procs", processes)?;
        out.write_str("}")
    }
}

fn version(version: Version) -> String {
    format!("{}.{}", version.major, version.minor)
}

fn numbers(range: Range<u32>) -> Value {
    json!({ "first": range.start, "count": range.len() })
}

fn list(
    out: &mut fmt::Formatter<'_>,
    name: &str,
    items: impl Iterator<Item = Value>,
) -> fmt::Result {
    write!(out, ",\"{name}\":[")?;
    for (index, item) in items.enumerate() {
        write!(out, "{}{item}", if index == 0 { "" } else { "," })?;
    }
    out.write_str("]")
}

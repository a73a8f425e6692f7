//! Reads a `--sim-report` file, and finds the cable of each of its rows.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::source::SourceFile;
use crate::traffic::PortTraffic;
use crate::{Error, LinkKind, Topology, Traffic};

const VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Header {
    format: u32,
}

#[derive(Deserialize)]
struct Report {
    links: Vec<Row>,
    modelled_seconds: Option<f64>,
}

#[derive(Deserialize)]
struct Row {
    kind: LinkKind,
    from: String,
    to: String,
    port: Option<u8>,
    write_bytes: u64,
    read_bytes: u64,
    busy_seconds: Option<f64>,
}

pub(crate) fn read<'a>(
    topology: &'a Topology,
    origin: &str,
    bytes: &[u8],
) -> Result<Traffic<'a>, Error> {
    let Report { links: rows, modelled_seconds } = parse(&SourceFile::decode(origin, bytes)?)?;
    let mismatch = |what: String| {
        let wiring = topology.origin();
        Error::Argument(format!(
            "{origin} is a report of another wiring than {wiring}: {what}. \
             Give the topology that the job ran on"
        ))
    };

    // Rows that name no port are told apart by their order, which is that of the topology's links.
    let mut unmatched: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for link in topology.links() {
        for (near, far) in link.directions() {
            let key = (link.kind, topology.name(near.device), topology.name(far.device));
            unmatched.entry(key).or_default().push(near);
        }
    }
    let mut ports = BTreeMap::new();
    for &Row { kind, ref from, ref to, port, write_bytes, read_bytes, busy_seconds } in &rows {
        let ends = unmatched.entry((kind, from, to)).or_default();
        let Some(index) = ends.iter().position(|end| port.is_none_or(|port| port == end.port))
        else {
            let port = port.map_or(String::new(), |port| format!(" port {port}"));
            let (from, to) = (from.escape_debug(), to.escape_debug());
            return Err(mismatch(format!("it has an extra {kind} link from {from}{port} to {to}")));
        };
        ports.insert(
            (kind, ends.remove(index)),
            PortTraffic { write_bytes, read_bytes, busy_seconds },
        );
    }
    if let Some(((kind, from, to), ends)) = unmatched.iter().find(|(_, ends)| !ends.is_empty()) {
        let port = ends[0].port;
        return Err(mismatch(format!("it lacks the {kind} link from {from} port {port} to {to}")));
    }
    Ok(Traffic { topology, origin: origin.to_owned(), modelled_seconds, ports })
}

fn parse(SourceFile { origin, text, .. }: &SourceFile) -> Result<Report, Error> {
    let foreign = |cause| Error::Argument(format!("{origin} is not a --sim-report file: {cause}"));
    let Header { format } = serde_json::from_str(text).map_err(foreign)?;
    if format != VERSION {
        return Err(Error::Argument(format!(
            "{origin} has format {format}, but this k2mpi reads reports of format {VERSION}"
        )));
    }
    let report: Report = serde_json::from_str(text).map_err(foreign)?;
    let times = report.links.iter().map(|row| row.busy_seconds).chain([report.modelled_seconds]);
    if let Some(seconds) = times.flatten().find(|&it| it < 0.0) {
        return Err(Error::Argument(format!("{origin} has a negative time, {seconds} seconds")));
    }
    Ok(report)
}

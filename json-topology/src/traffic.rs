//! What a job put on each link, as `--sim-report` recorded it.

use std::collections::BTreeMap;
use std::path::Path;

use crate::{End, Error, LinkKind, Topology, read};

/// A `--sim-report` file, matched to the links of its topology.
#[derive(Clone, Debug)]
pub struct Traffic<'a> {
    pub(crate) topology: &'a Topology,
    pub(crate) origin: String,
    /// Not every report has it.
    pub(crate) modelled_seconds: Option<f64>,
    /// For every cabled port.
    pub(crate) ports: BTreeMap<(LinkKind, End), PortTraffic>,
}

/// The requests that left by one port.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PortTraffic {
    pub write_bytes: u64,
    pub read_bytes: u64,
    /// For all the data that went this way, whichever side asked.
    pub busy_seconds: Option<f64>,
}

impl<'a> Traffic<'a> {
    /// Reads a report, which must be of a job on `topology`.
    pub fn load(topology: &'a Topology, path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::parse(topology, &path.display().to_string(), &read::file(path)?)
    }

    /// Reads the contents of a report. Messages call it `origin`.
    pub fn parse(topology: &'a Topology, origin: &str, bytes: &[u8]) -> Result<Self, Error> {
        read::sim_report(topology, origin, bytes)
    }

    /// The data that went from `near` to `far`: what the one wrote, and what the other read.
    pub(crate) fn bytes(&self, kind: LinkKind, near: End, far: End) -> u64 {
        self.ports[&(kind, near)].write_bytes.saturating_add(self.ports[&(kind, far)].read_bytes)
    }
}

//! The traffic counters.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use crate::LinkKind;
use crate::machine::Machine;

/// What a cluster has carried. Bytes are all that drivers moved, their own headers included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The version of this layout.
    pub format: u32,
    /// The job's modelled time. The model only counts; `mpirun` adds the times.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modelled_seconds: Option<f64>,
    /// Two rows a link, one for each direction, in the order of the wiring.
    pub links: Vec<LinkTraffic>,
    /// A row a node.
    pub nodes: Vec<NodeActivity>,
}

/// The requests that crossed a link in one direction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinkTraffic {
    /// The kind of link.
    pub kind: LinkKind,
    /// The side that requests.
    pub from: String,
    /// Its port. Older reports lack this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u8>,
    /// The other side.
    pub to: String,
    /// Bytes written.
    pub write_bytes: u64,
    /// Bytes asked for.
    pub read_bytes: u64,
    /// Requests, of at most 256 bytes each.
    pub packets: u64,
    /// The modelled time for which the link carried data from `from` to `to`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub busy_seconds: Option<f64>,
    /// The cuts of the link that began. Both of its rows have the same number.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cuts: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// What one node did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeActivity {
    /// The node.
    pub name: String,
    /// Reads and writes of its registers by its own software.
    pub register_accesses: u64,
    /// Bytes that its EDMA moved.
    pub edma_bytes: u64,
    /// SRIO packets that it passed from one port to another.
    pub forwarded_packets: u64,
    /// Commands that its LSUs were given.
    pub lsu_commands: u64,
    /// Bytes that each of its DSP cores wrote to shared memory.
    pub dsp_bytes: [u64; 8],
    /// Bytes that each read from DDR, through its cache or by EDMA. Older reports lack this.
    #[serde(default)]
    pub dsp_read_bytes: [u64; 8],
}

impl Report {
    /// What has been counted since `earlier`, a report from the same cluster.
    #[must_use]
    pub fn since(mut self, earlier: &Self) -> Self {
        for (now, then) in self.links.iter_mut().zip(&earlier.links) {
            now.write_bytes -= then.write_bytes;
            now.read_bytes -= then.read_bytes;
            now.packets -= then.packets;
            now.cuts -= then.cuts;
        }
        for (now, then) in self.nodes.iter_mut().zip(&earlier.nodes) {
            now.register_accesses -= then.register_accesses;
            now.edma_bytes -= then.edma_bytes;
            now.forwarded_packets -= then.forwarded_packets;
            now.lsu_commands -= then.lsu_commands;
            now.dsp_bytes.iter_mut().zip(then.dsp_bytes).for_each(|(now, then)| *now -= then);
            let reads = now.dsp_read_bytes.iter_mut().zip(then.dsp_read_bytes);
            reads.for_each(|(now, then)| *now -= then);
        }
        self
    }

    /// The first link of `kind` that leads from one named device to the other.
    pub fn link(&self, kind: LinkKind, from: &str, to: &str) -> Option<&LinkTraffic> {
        self.links.iter().find(|row| row.kind == kind && row.from == from && row.to == to)
    }
}

impl Machine<'_> {
    pub fn report(&self) -> Report {
        let links = self.links.iter().flat_map(|link| {
            [0, 1].map(|side| LinkTraffic {
                kind: link.kind,
                from: self.name(link.ends[side].device()).to_string(),
                port: Some(link.ends[side].port() as u8),
                to: self.name(link.ends[1 - side].device()).to_string(),
                write_bytes: link.traffic[side].write_bytes,
                read_bytes: link.traffic[side].read_bytes,
                packets: link.traffic[side].packets,
                busy_seconds: None,
                cuts: link.cuts.count,
            })
        });
        let nodes = self.nodes.iter().zip(self.dsp_reads).map(|(node, reads)| NodeActivity {
            name: node.name.to_string(),
            register_accesses: node.counts.register_accesses,
            edma_bytes: node.counts.edma_bytes,
            forwarded_packets: node.counts.forwarded_packets,
            lsu_commands: node.counts.lsu_commands,
            dsp_bytes: node.counts.dsp_bytes,
            dsp_read_bytes: reads.each_ref().map(|it| it.load(Ordering::Relaxed)),
        });
        Report { format: 1, modelled_seconds: None, links: links.collect(), nodes: nodes.collect() }
    }
}

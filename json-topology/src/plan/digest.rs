//! Digests that come out the same on every machine, which `std`'s hashers do not promise.

use std::hash::Hasher;

use k2mpi_k2h::plan::{Forward, NodeId, NodePlan};

use crate::{Effort, Topology};

/// 64-bit FNV-1a. It guards against mistakes, not against attackers.
#[derive(Default)]
struct Digest(fnv::FnvHasher);

impl Digest {
    /// The length goes in too, so that neighbouring lists cannot be confused.
    fn list(&mut self, numbers: impl IntoIterator<Item = u16>) {
        let mut count = 0_u32;
        for number in numbers {
            self.0.write(&number.to_le_bytes());
            count += 1;
        }
        self.0.write(&count.to_le_bytes());
    }

    /// All that a file says, less its nodes' fixed IDs and hostnames.
    fn fabric(&mut self, topology: &Topology) {
        let rates = topology.rates();
        self.list([rates.srio_lanes.into(), rates.srio_megabaud, rates.hyperlink_megabaud]);
        topology.devices().for_each(|it| self.list(topology.name(it).bytes().map(u16::from)));
        self.list([topology.nodes().len() as u16, topology.switches().len() as u16]);
        topology.endpoints().iter().for_each(|endpoint| self.list([endpoint.srio_id]));
        self.list(topology.links().iter().flat_map(|link| {
            let [a, b] =
                link.ends.map(|end| [topology.position(end.device) as u16, end.port.into()]);
            [link.kind as u16, a[0], a[1], b[0], b[1]]
        }));
    }

    fn table(&mut self, table: &[Forward]) {
        self.list(table.iter().flat_map(|entry| [entry.lo, entry.hi, entry.port.into()]));
    }
}

/// Covers the wiring, which settles all of Hyperlink, and what the planner chose for SRIO.
pub(super) fn of_plan(topology: &Topology, nodes: &[NodePlan]) -> u64 {
    let mut digest = Digest::default();
    digest.fabric(topology);
    for plan in nodes {
        if let Some(srio) = &plan.srio {
            digest.list([srio.id, srio.wide_ids.into()]);
            digest.table(&srio.forward);
            digest.list(srio.routes.iter().flat_map(|route| [route.to.0, route.port.into()]));
            srio.switches.iter().for_each(|switch| digest.table(&switch.forward));
        }
    }
    digest.0.finish()
}

/// Covers all that a plan depends on.
pub(super) fn of_request(topology: &Topology, members: &[NodeId], effort: Effort) -> u64 {
    let mut digest = Digest::default();
    digest.fabric(topology);
    digest.list(topology.nodes().iter().map(|node| node.srio_id.unwrap_or(u16::MAX)));
    digest.list(members.iter().map(|member| member.0));
    digest.list([effort as u16]);
    digest.0.finish()
}

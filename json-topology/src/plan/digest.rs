//! Digests that come out the same on every machine, which `std`'s hashers do not promise.

use k2mpi_k2h::plan::{Forward, NodePlan};

use crate::Topology;

/// 64-bit FNV-1a. It guards against mistakes, not against attackers.
pub(super) struct Digest(pub u64);

impl Digest {
    pub fn new() -> Self {
        Self(0xCBF2_9CE4_8422_2325)
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
        }
    }

    /// The length goes in too, so that neighbouring lists cannot be confused.
    pub fn list(&mut self, numbers: impl IntoIterator<Item = u16>) {
        let mut count = 0_u32;
        for number in numbers {
            self.bytes(&number.to_le_bytes());
            count += 1;
        }
        self.bytes(&count.to_le_bytes());
    }

    /// The cabling, which is all that routes depend on apart from fixed IDs.
    pub fn cabling(&mut self, topology: &Topology) {
        self.list([topology.nodes().len() as u16, topology.switches().len() as u16]);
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

/// Covers all that nodes must agree on. Hostnames are no part of that.
pub(super) fn of_plan(topology: &Topology, nodes: &[NodePlan]) -> u64 {
    let mut digest = Digest::new();
    digest.cabling(topology);
    let rates = topology.rates();
    digest.list([rates.srio_lanes.into(), rates.srio_megabaud, rates.hyperlink_megabaud]);
    for plan in nodes {
        digest.list(topology.name(plan.node).bytes().map(u16::from));
        if let Some(srio) = &plan.srio {
            digest.list([srio.id, srio.wide_ids.into()]);
            digest.table(&srio.forward);
            digest.list(srio.routes.iter().flat_map(|route| [route.to.0, route.port.into()]));
            srio.switches.iter().for_each(|switch| digest.table(&switch.forward));
        }
    }
    digest.0
}

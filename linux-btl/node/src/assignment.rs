//! A node's place in the fabric: from a topology file, or else made up from its host name.

use k2mpi_k2h::Stamp;
use k2mpi_k2h::plan::{HyperlinkPlan, NodeId, NodePlan, SrioMap};
use serde::{Deserialize, Serialize};

/// Takes the place of the plan's digest where there is no topology file.
const NO_TOPOLOGY: u64 = 1;

/// A node's plan, and the names to go with its numbers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    /// The node's number, routes and ports.
    pub plan: NodePlan,
    /// The node's name.
    pub name: String,
    /// The name of each node and endpoint of the topology, if there is one.
    pub names: Vec<String>,
    /// The name of each of its switches.
    pub switch_names: Vec<String>,
    /// Where SRIO packets go once they have left the node.
    pub srio_map: SrioMap,
    /// Whether the Hyperlink wiring is unknown. Both ports are then opened, and each job finds out
    /// where they lead.
    pub probes: bool,
}

impl Assignment {
    /// A number that no node has.
    pub const NOBODY: NodeId = NodeId(u16::MAX);

    /// The assignment of a node in a topology file. If the file does not describe Hyperlink, pass
    /// `probe_megabaud`, the rate at which to open both ports.
    pub fn planned(
        mut plan: NodePlan,
        [names, switch_names]: [Vec<String>; 2],
        srio_map: SrioMap,
        probe_megabaud: Option<u16>,
    ) -> Self {
        if let Some(megabaud) = probe_megabaud {
            plan.hyperlink = Some(both_ports(plan.node, megabaud));
        }
        let name = names[usize::from(plan.node.0)].clone();
        Self { plan, name, names, switch_names, srio_map, probes: probe_megabaud.is_some() }
    }

    /// The assignment of a host that no topology file describes: Hyperlink, and no SRIO.
    pub(crate) fn unplanned(host: &str, megabaud: u16) -> Self {
        let node = number_for(host);
        let hyperlink = Some(both_ports(node, megabaud));
        let plan = NodePlan { node, fabric: NO_TOPOLOGY, srio: None, hyperlink };
        Self {
            plan,
            name: host.to_owned(),
            names: Vec::new(),
            switch_names: Vec::new(),
            srio_map: SrioMap::default(),
            probes: true,
        }
    }

    /// The fingerprint that a node with this plan shows in its status area.
    pub(crate) fn stamp(&self) -> Stamp {
        Stamp::of(&self.plan)
    }
}

impl std::fmt::Display for Assignment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.plan.fabric {
            NO_TOPOLOGY => write!(f, "{} with no topology file", self.name),
            digest => write!(f, "{} of plan {digest:016x}", self.name),
        }
    }
}

/// A plan that opens both Hyperlink ports, and has no routes yet.
fn both_ports(node: NodeId, megabaud: u16) -> HyperlinkPlan {
    let open = HyperlinkPlan::new(node, megabaud, |_| [Some((node, 0)); 2]);
    HyperlinkPlan { routes: Vec::new(), ..open }
}

/// Hashes a host name into a node number. Each job checks that its hosts' numbers all differ.
fn number_for(host: &str) -> NodeId {
    // Modulo a prime, names that differ in two neighbouring characters never clash.
    NodeId(host.bytes().fold(0, |hash, byte| (hash * 131 + u32::from(byte)) % 65521) as u16)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_usual_host_names_of_a_chassis_get_different_numbers() {
        let names = (1..=45).flat_map(|slot| (1..=4).map(move |node| format!("c{slot}n{node}")));
        assert_eq!(names.map(|name| number_for(&name)).collect::<BTreeSet<_>>().len(), 180);
    }
}

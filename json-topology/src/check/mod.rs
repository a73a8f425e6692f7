//! The proof that a plan works, from nothing but the cabling and what each node is told.
//!
//! It shares no code with the planner, and trusts nothing that the planner computed. It shows that
//!
//! - every ID and table is one that the hardware can hold;
//! - every request between members that SRIO joins arrives, and its response gets back;
//! - so do those between each member and each endpoint, in both directions;
//! - the requests' channel dependencies have no cycle, so they cannot deadlock (Dally and Seitz);
//! - Hyperlink segments are aligned and disjoint, and every window shows what its route says.

mod dependencies;
mod hyperlink;
mod routing;
mod srio;
mod walker;

use std::collections::BTreeMap;

use k2mpi_k2h::plan::{NodeId, NodePlan};
pub use routing::{check_mixture, check_routing};
pub use walker::{Hop, Lost, Walker};

use crate::{Device, End, Error, Topology};

/// Faults beyond this many are not recorded: one wrong entry can lose thousands of pairs.
const MOST_FAULTS: usize = 100;

/// What the check measured on its way. A pair is ordered, and has two different members.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The pairs that SRIO joins.
    pub srio_pairs: u64,
    /// The links that their requests cross, in all.
    pub hops: u64,
    /// The same, if each took a shortest path.
    pub shortest_hops: u64,
    /// The first pair with the most hops, and that number.
    pub longest: Option<(NodeId, NodeId, usize)>,
    /// The fullest of the nodes' forwarding tables.
    pub most_entries: usize,
    /// The pairs that have several routes, to stripe over. The other figures count the first.
    pub striped_pairs: u64,
    /// For each endpoint, the members that it reaches, and the most hops to or from one.
    pub endpoints: BTreeMap<Device, (usize, usize)>,
    /// How many pairs' requests leave by each cabled SRIO port. Here endpoints count too.
    pub loads: BTreeMap<End, u64>,
    /// The pairs that a Hyperlink joins directly.
    pub hyperlink_adjacent: u64,
    /// The pairs that meet in a relay's memory.
    pub hyperlink_relayed: u64,
}

impl Summary {
    /// The first port with the most pairs, and that number.
    pub fn busiest(&self) -> Option<(End, u64)> {
        self.loads.iter().rev().map(|(&end, &load)| (end, load)).max_by_key(|&(_, load)| load)
    }

    /// The mean of the requests' hops.
    pub fn mean_hops(&self) -> f64 {
        self.hops as f64 / self.srio_pairs.max(1) as f64
    }

    /// The mean of the shortest paths' hops.
    pub fn mean_shortest_hops(&self) -> f64 {
        self.shortest_hops as f64 / self.srio_pairs.max(1) as f64
    }
}

/// Checks `nodes`, one for each node of `topology`, as a plan for `members` to reach each other.
pub fn check(
    topology: &Topology,
    nodes: &[NodePlan],
    members: &[NodeId],
) -> Result<Summary, Error> {
    if !nodes.iter().map(|plan| plan.node).eq(topology.node_ids()) {
        let fault = format!("its nodes are not those of {}", topology.origin());
        return Err(Error::Unsound(vec![fault]));
    }
    let mut checker = Checker::new(topology, nodes, members);
    if let Some(odd) = nodes.iter().find(|plan| plan.fabric != nodes[0].fabric) {
        checker.fault(odd.node, "its share is from another plan");
    }
    checker.check_srio();
    checker.check_hyperlink();
    checker.finish()
}

struct Checker<'a> {
    topology: &'a Topology,
    nodes: &'a [NodePlan],
    members: &'a [NodeId],
    faults: Vec<String>,
    summary: Summary,
}

impl<'a> Checker<'a> {
    fn new(topology: &'a Topology, nodes: &'a [NodePlan], members: &'a [NodeId]) -> Self {
        Self { topology, nodes, members, faults: Vec::new(), summary: Summary::default() }
    }

    fn fault(&mut self, device: impl Into<Device>, what: impl std::fmt::Display) {
        if self.faults.len() < MOST_FAULTS {
            self.faults.push(format!("{}: {what}", self.topology.name(device)));
        }
    }

    fn finish(self) -> Result<Summary, Error> {
        if self.faults.is_empty() { Ok(self.summary) } else { Err(Error::Unsound(self.faults)) }
    }
}

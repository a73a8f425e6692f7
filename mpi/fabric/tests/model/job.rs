//! Jobs of ranks on a rig.

use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Mutex};

use k2mpi_conformance::Harness;
use k2mpi_fabric::{Config, Fabric, Job as Placement};
use k2mpi_k2h::plan::NodeId;
use k2mpi_k2h::{Board, Lease, RANK_SHARES, Resources, SHARES};
use k2mpi_model::Soc;

use crate::rig::Rig;

pub fn hlink() -> Config {
    Config { srio: false, ..Config::default() }
}

pub fn srio() -> Config {
    Config { hlink: false, ..Config::default() }
}

pub struct Job {
    traffic: Harness<Fabric<Soc>>,
    pub warnings: Arc<Mutex<Vec<String>>>,
}

impl Job {
    /// A job with a rank on each of `nodes`, which may repeat.
    pub fn new(rig: &Rig, nodes: &[u16], config: &Config) -> Self {
        Self::in_shares(rig, nodes, config, 0..SHARES)
    }

    /// The same, in some of each node's shares.
    pub fn in_shares(rig: &Rig, nodes: &[u16], config: &Config, shares: Range<u8>) -> Self {
        let warnings = Arc::new(Mutex::new(Vec::new()));
        let names: Vec<_> =
            rig.plan.topology().nodes().iter().map(|node| node.name.clone()).collect();
        let ranks = (0..nodes.len())
            .map(|rank| {
                let warnings = Arc::clone(&warnings);
                open(rig, nodes, rank, config, shares.clone())
                    .with_node_names(names.clone())
                    .on_warning(move |warning| warnings.lock().unwrap().push(warning.to_owned()))
            })
            .collect();
        Self { traffic: Harness::new(ranks, rig.now().as_nanos() as u64), warnings }
    }
}

impl Deref for Job {
    type Target = Harness<Fabric<Soc>>;

    fn deref(&self) -> &Self::Target {
        &self.traffic
    }
}

impl DerefMut for Job {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.traffic
    }
}

/// Opens one rank of a job, with its part of its node's `shares`.
pub fn open(
    rig: &Rig,
    nodes: &[u16],
    rank: usize,
    config: &Config,
    shares: Range<u8>,
) -> Fabric<Soc> {
    let node = nodes[rank];
    let count = |ranks: &[u16]| ranks.iter().filter(|&&other| other == node).count() as u8;
    let each = (shares.len() as u8 / count(nodes)).min(RANK_SHARES);
    let first = shares.start + each * count(&nodes[..rank]);
    let lease = lease(rig, node.into(), first..first + each);
    let nodes: Vec<_> = nodes.iter().copied().map(NodeId).collect();
    let (plan, job) =
        (rig.owners[usize::from(node)].plan(), Placement { rank: rank as u32, nodes: &nodes });
    Fabric::open(lease, plan, job, config.clone()).unwrap()
}

/// Leases some `shares` of a node.
pub fn lease(rig: &Rig, node: usize, shares: Range<u8>) -> Lease<Soc> {
    // SAFETY: a test uses each share for one rank at a time.
    unsafe { Lease::new(rig.cluster.soc(node), Resources::of(shares, &Board::default()).unwrap()) }
}

/// `each` ranks on each of the first `nodes` nodes.
pub fn spread(nodes: u16, each: usize) -> Vec<u16> {
    (0..nodes).flat_map(|node| [node].repeat(each)).collect()
}

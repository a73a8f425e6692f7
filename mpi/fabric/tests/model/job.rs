//! Jobs on a rig: a `Fabric` for each rank, driven by the conformance suite's harness.

use std::ops::Range;
use std::sync::Arc;

use k2mpi_conformance::Harness;
use k2mpi_fabric::{Config, Fabric, Job as Placement};
use k2mpi_k2h::plan::NodeId;
use k2mpi_k2h::{Board, Lease, RANK_SHARES, Resources, SHARES};
use k2mpi_model::Soc;

use crate::rig::Rig;

pub type Job = Harness<Fabric<Soc>>;

pub fn hlink() -> Config {
    Config { srio: false, ..Config::default() }
}

pub fn srio() -> Config {
    Config { hlink: false, ..Config::default() }
}

/// SRIO alone, with a small ring for each peer and a pool of full rings.
pub fn pooled(pool_rings: u16) -> Config {
    Config { full_rings: 0, pool_rings, ..srio() }
}

/// A [new rig](Rig::new), and a job on it.
pub fn start(source: &str, seed: u64, nodes: &[u16], config: &Config) -> (Rig, Job) {
    let rig = Rig::new(source, seed);
    let job = rig.job(nodes, config);
    (rig, job)
}

impl Rig {
    /// A job with one rank for each entry of `nodes`, which may repeat.
    pub fn job(&self, nodes: &[u16], config: &Config) -> Job {
        self.job_in(nodes, config, 0..SHARES)
    }

    /// A job that leases only some of each node's shares.
    pub fn job_in(&self, nodes: &[u16], config: &Config, shares: Range<u8>) -> Job {
        let names = self.plan.topology().nodes().iter().map(|node| node.name.clone());
        let ranks = (0..nodes.len()).map(|rank| {
            let warnings = Arc::clone(&self.warnings);
            self.open(nodes, rank, config, shares.clone())
                .with_node_names(names.clone().collect())
                .on_warning(move |warning| warnings.lock().unwrap().push(warning.to_owned()))
        });
        Harness::new(ranks.collect(), self.now().as_nanos() as u64)
    }

    /// Opens one rank of a job, with its part of `all` the job's shares of its node.
    pub fn open(&self, nodes: &[u16], rank: usize, config: &Config, all: Range<u8>) -> Fabric<Soc> {
        let node = nodes[rank];
        let count = |ranks: &[u16]| ranks.iter().filter(|&&other| other == node).count() as u8;
        let each = (all.len() as u8 / count(nodes)).min(RANK_SHARES);
        let first = all.start + each * count(&nodes[..rank]);
        let lease = self.lease(node.into(), first..first + each);
        let nodes: Vec<_> = nodes.iter().copied().map(NodeId).collect();
        let job = Placement { rank: rank as u32, nodes: &nodes };
        let open = if self.has_rdma { Fabric::open } else { Fabric::open_without_rdma };
        open(lease, self.owners[usize::from(node)].plan(), job, config.clone()).unwrap()
    }

    pub fn lease(&self, node: usize, shares: Range<u8>) -> Lease<Soc> {
        let resources = Resources::of(shares, &Board::default()).unwrap();
        // SAFETY: a test uses each share for one rank at a time.
        unsafe { Lease::new(self.cluster.soc(node), resources) }
    }
}

/// `each` ranks on each of the first `nodes` nodes.
pub fn spread(nodes: u16, each: usize) -> Vec<u16> {
    (0..nodes).flat_map(|node| [node].repeat(each)).collect()
}

//! Jobs and tools on virtual SoCs.

mod cuts;
mod discover;
mod dma_collectives;
mod endpoints;
#[expect(dead_code, reason = "the planner's tests use the rest")]
#[path = "../../../json-topology/tests/all/fabrics.rs"]
mod fabrics;
mod failover;
mod failure_sweep;
mod generations;
mod grids;
mod hierarchy;
mod jobs;
mod kept_formats;
mod leases;
mod modelled_time;
mod one_sided;
mod pool;
mod provision;
mod reroute;
mod start_up;
mod stripes;
mod traffic;
mod trees;
mod unconfirmed;

use std::path::PathBuf;

use k2mpi_model::{Cluster, Report};
use k2mpi_tests::Sandbox;

/// What `all_pairs` sends each peer when its largest message has 4 MiB.
const ALL_SIZES: u64 = 5_748_518;

/// Three switches with parallel links, two lanes, a 16-bit ID, and Hyperlink on only two nodes.
fn switch_ring() -> PathBuf {
    topology_file("switch-ring")
}

/// One of the files in `tests/topologies`.
fn topology_file(name: &str) -> PathBuf {
    k2mpi_tests::repository().join(format!("tests/topologies/{name}.json"))
}

/// A sandbox that holds the given programs of `tests/c`.
fn sandbox_with(programs: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    programs.iter().for_each(|program| sandbox.compile(&format!("tests/c/{program}.c")));
    sandbox
}

/// The model of the cluster that `--sim-state state` keeps in the sandbox.
pub fn kept_cluster(sandbox: &Sandbox) -> Cluster {
    Cluster::open(&sandbox.path("state/cluster")).unwrap()
}

/// Runs a job that must succeed quietly and print `expected`, and returns its report.
#[track_caller]
fn report_of(sandbox: &Sandbox, job: &str, expected: &str) -> Report {
    sandbox
        .run(format!("mpirun --sim-report report.json {job}"))
        .succeeds()
        .prints(expected)
        .quietly();
    sandbox.read_json("report.json")
}

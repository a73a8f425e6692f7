//! `k2mpi topo discover` on boards.

use k2mpi_model::Generation;
use k2mpi_topology::Topology;

use crate::boards::{CARTRIDGE, TestCluster};

#[track_caller]
fn discover(site: &TestCluster, options: &str) -> Topology {
    let outcome = site.run(format!("k2mpi topo discover {options}")).succeeds();
    Topology::parse("the output", outcome.stdout.as_bytes()).unwrap()
}

/// The IDs, forwarding tables and segments of a node.
fn tables(site: &TestCluster, node: &str) -> Vec<String> {
    let shown = site.run(format!("k2mpi provision --show --node {node}")).succeeds();
    let is_table = |line: &&str| ["plan", "ID", "segment"].iter().any(|it| line.contains(it));
    shown.stdout.lines().filter(is_table).map(str::to_owned).collect()
}

fn boards_with_no_file_give_one_that_runs_a_job(board: Generation) {
    let site = TestCluster::new(&format!("cartridge --sim-board {board}"));
    site.compile("tests/c/all_pairs.c");
    let found = discover(&site, CARTRIDGE);
    assert_eq!(found.wiring(), Topology::load("cartridge").unwrap().wiring());
    assert!(tables(&site, "c1n1").iter().all(|line| line.contains("no ")));

    site.write("found.json", found.to_json());
    let job =
        format!("mpirun --topology found.json --mca btl self,srio {CARTRIDGE} ./all_pairs 9000");
    site.run(job).succeeds().quietly().prints("checked");
}

on_each_board!(boards_with_no_file_give_one_that_runs_a_job);

#[test]
fn services_lend_their_nodes_and_get_them_back_but_jobs_keep_theirs() {
    let site = TestCluster::new("cartridge");
    let mut services = site.serve_cartridge();
    let before = tables(&site, "c1n1");
    let job = site.gated_stream("--mca btl self,srio -host c1n2,c1n3");
    let refusal = site.run(format!("k2mpi topo discover {CARTRIDGE}"));
    refusal.fails_with("cannot discover the links of c1n2").says("is using it");
    site.write("go", "");
    job.finish().succeeds().prints("received 20").quietly();

    site.write("hosts", "c1n1 slots=4\nc1n2\nc1n3\nc1n4\nc1n1\n");
    let found = discover(&site, "-hostfile hosts");
    assert_eq!(found.links(), Topology::load("cartridge").unwrap().links());
    services.iter_mut().for_each(|service| drop(service.await_output("is up", 8)));
    assert_eq!(tables(&site, "c1n1"), before);

    let part = site.run("k2mpi topo discover --host c1n1:4,c1n2").succeeds();
    let part = part.says("leaving out SRIO port 1 of c1n1");
    assert_eq!(Topology::parse("the output", part.stdout.as_bytes()).unwrap().links().len(), 2);
}

#[test]
fn the_lanes_are_as_given_and_then_as_they_run() {
    let site = TestCluster::new("evm-pair");
    let hosts = "-host k2hnode1,k2hnode2";
    for options in ["--srio-lanes 4 -srio-gbaud 5", ""] {
        let rates = discover(&site, &format!("{hosts} {options}")).rates();
        assert_eq!((rates.srio_lanes, rates.srio_megabaud), (4, 5000));
    }
    let run = |options| site.run(format!("k2mpi topo discover {options}"));
    run("").fails_with("name the boards");
    run("-host a --srio-lanes 3").fails_with("give 1, 2 or 4");
    run("-host k2hnode1,nobody").fails_with("cannot discover the links of nobody");
}

#[test]
fn a_site_with_only_tis_compiled_topology_is_told_to_discover() {
    let site = TestCluster::new("evm-pair");
    site.write("etc/cluster/srio_topology.bin", "\x01\x02");
    let run = |line| site.run(format!("OMPI_MCA_k2h_root=$PWD {line}"));
    let advice = "k2mpi topo discover -host";
    let job = run("mpirun -host k2hnode1,k2hnode2 true").succeeds();
    job.says(advice).says("--apply --topology wiring.json");
    run("mpirun -np 1 true").succeeds().quietly();
    run("k2mpi doctor --node k2hnode1").succeeds().prints(advice);
    run("k2mpi topo check etc/cluster/srio_topology.bin").fails_with(advice);
}

//! A dead link to one peer, under `MPI_ERRORS_RETURN`.

use k2mpi_model::LinkKind;
use k2mpi_tests::Sandbox;

use crate::boards::TestCluster;

/// With no progress thread, the healthy sender's part is still to do when the other peer is lost.
fn spares_the_other_peer(options: &str, arguments: &str) {
    let sandbox = Sandbox::with("tests/c/lost_peer.c");
    let job = format!("mpirun -np 3 --mca osc_deputy_period 0 {options} ./lost_peer {arguments}");
    assert_eq!(
        sandbox.run(job).succeeds().sorted_lines(),
        ["rank 1 was unaffected", "rank 2 was told"]
    );
}

#[test]
fn a_lost_connection_spares_the_other_peer() {
    spares_the_other_peer("--mca btl self,tcp", "heap sockets");
}

#[test]
fn a_dead_srio_link_spares_dma_from_the_other_peer() {
    let place = "--sim cartridge --without c1n3 --mca btl self,srio -host c1n1,c1n2,c1n4";
    spares_the_other_peer(&format!("{place} --sim-cut srio,c1n1,c1n4,50000"), "dma");
}

#[test]
fn a_dead_hyperlink_spares_the_kernels_copy_from_the_same_node() {
    let place = "--sim evm-pair --mca btl self,sm,hlink -host c1n1,c1n1,c1n2";
    let options = "--mca btl_sm_direct_threshold 1m --sim-cut hyperlink,c1n1,c1n2,50000";
    spares_the_other_peer(&format!("{place} {options}"), "heap");
}

#[test]
fn a_link_that_dies_after_its_last_message_fails_nothing() {
    let sandbox = Sandbox::with("tests/c/unneeded_peer.c");
    sandbox.run("k2mpi provision --sim evm-pair --sim-state lab").succeeds();
    let cut = "k2mpi provision --sim-state lab --show --sim-cut hyperlink,c1n1,c1n2 >/dev/null";
    let options = "--sim-state lab --mca btl self,hlink --mca btl_fabric_patience 100ms";
    let job = sandbox.run(format!("mpirun {options} -np 2 ./unneeded_peer '{cut}'")).succeeds();
    assert!(!job.stderr.contains("may not have arrived"), "{}", job.stderr);
}

#[test]
fn the_job_ends_if_a_lost_peer_could_still_write_to_a_window() {
    let site = TestCluster::new("moonshot-12");
    site.compile("tests/c/open_window.c");
    // No owner sees a link between two forwarders that have none.
    site.run("k2mpi provision --sim-state state").succeeds();
    site.cluster.cut(LinkKind::Srio, "c1n1", "c4n1", 30_000).unwrap();
    let place = "--topology moonshot-12 --mca k2h_launch_helpers 0 -host c1n3,c7n3";
    let options = "--mca btl self,srio --mca btl_fabric_patience 100ms --mca osc_deputy_period 0";
    let job = format!("mpirun {place} {options} -np 2 ./open_window");
    let ended = site.run(job).fails_with("a peer may yet write to this rank's memory");
    assert_eq!(ended.stdout, "");
}

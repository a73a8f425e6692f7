//! Long messages between the ranks of a node, which the kernel may copy.

use k2mpi_tests::Sandbox;

/// Runs `long_messages`, which checks every byte, and gives each rank's MiB that missed the ring.
fn direct(threshold: &str, refused_rank: &str) -> Vec<String> {
    let sandbox = Sandbox::with("tests/c/long_messages.c");
    let options = format!("-np 2 --mca btl_sm_direct_threshold {threshold}");
    let job = sandbox.run(format!("mpirun {options} ./long_messages {refused_rank}"));
    job.succeeds().sorted_lines().into_iter().map(String::from).collect()
}

#[test]
fn the_kernel_copies_messages_that_reach_the_threshold() {
    assert_eq!(direct("1m", ""), ["0: 24", "1: 12"]);
    assert_eq!(direct("0", ""), ["0: 0", "1: 0"]);
}

#[test]
fn messages_take_the_ring_if_either_rank_may_not_attach() {
    for rank in ["0", "1"] {
        assert_eq!(direct("1m", rank), ["0: 0", "1: 0"]);
    }
}

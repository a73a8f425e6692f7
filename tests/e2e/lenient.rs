//! Erroneous calls that Open MPI lets pass, with and without `mpi_strict`.

use k2mpi_tests::Sandbox;

const BY_MESSAGES: &str = "--mca coll_sm_communicators 0";

fn checks(sandbox: &Sandbox, line: &str) {
    sandbox.run(format!("mpirun {line}")).succeeds().prints("all checked").quietly();
}

#[test]
fn calls_with_a_plain_meaning_work() {
    let sandbox = Sandbox::with("tests/c/lenient.c");
    let trees = "--mca coll_gather_algorithm tree --mca coll_scatter_algorithm tree";
    for job in ["-np 1", "-np 3", &format!("{BY_MESSAGES} {trees} -np 5"), "--sim evm-pair -np 5"] {
        checks(&sandbox, &format!("{job} ./lenient"));
    }
}

#[test]
fn strict_mode_refuses_them() {
    let sandbox = Sandbox::with("tests/c/lenient.c");
    for job in ["-np 2", &format!("{BY_MESSAGES} -np 2")] {
        checks(&sandbox, &format!("--mca mpi_strict 1 {job} ./lenient strict"));
    }
}

#[test]
fn a_broadcast_fills_the_start_of_a_longer_buffer_by_every_algorithm() {
    let sandbox = Sandbox::with("tests/c/longer_bcast.c");
    checks(&sandbox, "-np 3 ./longer_bcast");
    // This much room would choose the pipeline.
    checks(&sandbox, &format!("{BY_MESSAGES} -np 4 ./longer_bcast 9000000"));
    checks(&sandbox, &format!("{BY_MESSAGES} -np 6 ./longer_bcast"));
    for name in ["linear", "tree", "scatter_allgather", "pipeline"] {
        let forced = format!("--mca coll_bcast_algorithm {name}");
        checks(&sandbox, &format!("{BY_MESSAGES} {forced} -np 4 ./longer_bcast"));
    }
}

#[test]
fn a_broadcast_fills_the_start_of_a_longer_buffer_across_nodes_and_modules() {
    let sandbox = Sandbox::with("tests/c/longer_bcast.c");
    let hosts = "-host c1n1,c1n1,c1n2,c2n1,c2n1,c2n2,c3n1";
    checks(&sandbox, &format!("--sim torus-16 {hosts} -np 7 ./longer_bcast"));
}

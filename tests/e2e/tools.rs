//! What shows the inside of a job: `MPI_T`, the profile, and the report on a hang.

use k2mpi_tests::Sandbox;

#[test]
fn a_tool_sets_parameters_and_reads_queues_and_traffic() {
    let sandbox = Sandbox::new();
    sandbox.compile("tests/c/tool_interface.c");
    let job = "mpirun -np 2 --mca btl_fabric_eager_limit 4k ./tool_interface";
    sandbox.run(job).succeeds().quietly();
}

//! Sessions that are opened after `MPI_Finalize`. `launch/other_launchers.rs` has them under PMI.

use k2mpi_tests::Sandbox;

#[test]
fn a_first_session_can_follow_finalize() {
    let sandbox = Sandbox::with("tests/c/late_session.c");
    for line in [
        "./late_session",
        "mpirun -np 3 ./late_session",
        "mpirun --mca btl self,tcp -np 2 ./late_session",
        "mpirun --sim evm-pair -host c1n1,c1n1,c1n2 -np 3 ./late_session dma",
        "mpirun --sim cartridge --mca btl self,srio --bynode -np 2 ./late_session dma",
        "mpirun --sim $REPOSITORY/tests/topologies/two-islands.json --mca btl ^tcp -host h1,s1 ./late_session",
    ] {
        sandbox.run(line).succeeds().prints("all checked").quietly();
    }
    sandbox.run("mpirun -np 2 ./late_session crash").fails_with("rank 0");
}

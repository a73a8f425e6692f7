//! Sessions that are opened after `MPI_Finalize`. `launch/other_launchers.rs` has them under PMI.

use k2mpi_tests::Sandbox;
use nix::sys::signal::Signal;
use serde_json::Value;

#[test]
fn a_first_session_can_follow_finalize() {
    let sandbox = Sandbox::with("tests/c/late_session.c");
    for line in [
        "./late_session",
        "mpirun -np 3 ./late_session",
        "mpirun --mca btl self,tcp -np 2 ./late_session",
        "mpirun --sim evm-pair -host c1n1,c1n1,c1n2 -np 3 ./late_session",
        "mpirun --sim cartridge --mca btl self,srio --bynode -np 2 ./late_session",
        "mpirun --sim $REPOSITORY/tests/topologies/two-islands.json --mca btl ^tcp -host h1,s1 ./late_session",
    ] {
        sandbox.run(line).succeeds().prints("all checked").quietly();
    }
    sandbox.run("mpirun -np 2 ./late_session crash").fails_with("rank 0");
    sandbox.run("mpirun -np 2 ./late_session partial").fails_with("rank 1");
}

#[test]
fn the_hang_report_leaves_out_what_the_first_rank_left_unfreed() {
    let sandbox = Sandbox::with("tests/c/late_session.c");
    let job = sandbox.spawn_until("ulimit -c 0; exec mpirun -np 2 ./late_session hang", "ready", 2);
    job.signal(Signal::SIGQUIT);
    job.finish().exits_with(131).says("tag 3, on communicator \"late\"");
}

#[test]
fn the_profile_and_its_pause_go_on_into_a_late_session() {
    let sandbox = Sandbox::with("tests/c/late_session.c");
    // Each round has one MPI_Sendrecv on each rank, and three messages of 120,000 bytes.
    for (argument, rounds) in [("", 3), ("paused", 1)] {
        let line = format!("mpirun -np 2 --profile-json profile.json ./late_session {argument}");
        sandbox.run(line).succeeds();
        let profile: Value = sandbox.read_json("profile.json");
        let rows = |key: &str| profile[key].as_array().unwrap().iter();
        let number = |row: &Value, key: &str| row[key].as_u64().unwrap();
        let exchanges = rows("routines").filter(|it| it["name"] == "MPI_Sendrecv");
        assert_eq!(exchanges.map(|it| number(it, "calls")).sum::<u64>(), 2 * rounds);
        let sent: u64 =
            rows("traffic").map(|it| number(it, "bytes") + number(it, "direct_bytes")).sum();
        assert!(((3 * rounds - 1)..=3 * rounds).contains(&(sent / 120_000)), "{sent} bytes");
    }
}

//! Introspection of a job: `MPI_T`, the profile, and the report on a hang.

use k2mpi_tests::Sandbox;
use nix::sys::signal::Signal;
use serde_json::Value;

#[test]
fn a_tool_sets_parameters_and_reads_queues_and_traffic() {
    let sandbox = Sandbox::with("tests/c/tool_interface.c");
    let job = "mpirun -np 2 --mca btl_fabric_eager_limit 4k ./tool_interface";
    sandbox.run(job).succeeds().quietly();
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

#[test]
fn the_profile_of_nbody_has_the_calls_that_its_source_implies() {
    let (sandbox, ranks, bodies, steps) = (Sandbox::with("examples/nbody.c"), 4, 100, 10);
    let options = "--profile --profile-json profile.json --profile-timeline timeline.json";
    let job = format!("mpirun --sim cartridge -np {ranks} {options} ./nbody {bodies} {steps}");
    sandbox.run(job).succeeds().prints("checksum").says("MPI_Allgatherv ").says("\n0 -> ");

    // Positions are shared at each step, and energies before the first and after the last.
    let [profile, timeline] =
        ["profile.json", "timeline.json"].map(|it| sandbox.read_json::<Value>(it));
    let once = ["Init", "Comm_rank", "Comm_size", "Type_contiguous", "Type_commit", "Type_free"];
    let expected =
        once.map(|name| (name, 1)).into_iter().chain([("Finalize", 1), ("Allgatherv", steps + 2)]);
    assert_eq!(items(&profile["routines"]).count(), expected.clone().count());
    let routine = |name: &str| items(&profile["routines"]).find(|it| it["name"] == name).unwrap();
    for (name, each) in expected {
        let name = format!("MPI_{name}");
        assert_eq!(routine(&name)["calls"], ranks * each, "{name}");
        let spans = items(&timeline["traceEvents"]).filter(|it| it["name"] == name);
        assert_eq!(spans.filter(|it| it["dur"].as_f64().is_some()).count(), ranks * each, "{name}");
    }
    let own_bytes = bodies / ranks * (24 * steps + 8 * 2);
    assert_eq!(routine("MPI_Allgatherv")["mean_bytes"], own_bytes / (steps + 2));

    // Each block reaches each other rank once, and headers add little.
    let sent: u64 = items(&profile["traffic"]).map(|it| it["bytes"].as_u64().unwrap()).sum();
    let payload = (ranks * (ranks - 1) * own_bytes) as u64;
    assert!((payload..payload * 11 / 10).contains(&sent), "{sent} bytes for {payload}");
    assert!(
        items(&profile["traffic"]).all(|it| it["transport"].as_str().unwrap().contains("hlink"))
    );
    assert_eq!(
        items(&profile["ranks"]).filter(|it| it["peak_kib"].as_u64() > Some(0)).count(),
        ranks
    );
}

#[test]
fn a_profile_that_cannot_be_written_stops_the_job_from_starting() {
    let outcome = Sandbox::new().run("mpirun -np 1 --profile-json nowhere/p.json echo started");
    assert_eq!(outcome.fails_with("cannot create nowhere/p.json").stdout, "");
}

#[test]
fn on_a_signal_each_rank_says_what_it_waits_for() {
    let sandbox = Sandbox::with("tests/c/deadlock.c");
    let job = sandbox.spawn_until("ulimit -c 0; exec mpirun -np 6 ./deadlock", "ready", 6);
    job.signal(Signal::SIGQUIT);
    job.finish()
        .exits_with(131)
        .says("is in MPI_Recv\n    waits to receive from rank 1, tag 5\n")
        .says("is in MPI_Ssend\n    waits to send 4 bytes to rank 0, tag 6\n")
        .says("is in MPI_Probe\n    probes for a message from any rank, tag 7\n")
        .says("is in MPI_Test\n    waits to receive from rank 5, any tag\n")
        .says("is in MPI_Bcast\n    waits to receive from rank 0, in a collective\n")
        .says("does not answer: it is computing")
        .says("waits only for the next: 0 -> 1 -> 0");
}

#[test]
fn a_deadlock_is_explained_at_the_time_limit_and_a_hang_report_ends_nothing() {
    let sandbox = Sandbox::with("tests/c/deadlock.c");
    let job =
        sandbox.spawn_until("exec mpirun -np 2 --timeout 8 --profile ./deadlock 2>&1", "ready", 2);
    job.signal(Signal::SIGURG);
    let report = job.finish().exits_with(110).prints("MPI_Comm_rank ");
    report
        .prints("has 4 bytes that no receive has taken, from rank 1, tag 6")
        .prints("0 -> 1 -> 0");
}

//! Introspection of a job: `MPI_T` and the profile.

use k2mpi_tests::{Sandbox, labelled_line};
use serde_json::{Value, json};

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
fn the_profile_follows_pcontrol_and_has_call_sites_and_envelopes() {
    let source = "tests/c/profiled.c";
    let sandbox = Sandbox::with(source);
    let options = "--profile --profile-json profile.json --profile-timeline timeline.json";
    let site = |label| format!("main at {}", labelled_line(source, label));
    let job = sandbox.run(format!("mpirun -np 2 {options} ./profiled")).succeeds();
    job.says("  called from\n").says(&format!("  {}\n", site("loop")));
    let [profile, timeline] =
        ["profile.json", "timeline.json"].map(|it| sandbox.read_json::<Value>(it));

    let calls = |key, name: &str| -> Vec<_> {
        let rows = items(&profile[key]).filter(|it| it["name"] == name);
        rows.map(|it| (it["calls"].as_u64().unwrap(), it["site"].as_str().map(String::from)))
            .collect()
    };
    assert_eq!(calls("routines", "MPI_Bcast"), [(2, None)]);
    assert_eq!(calls("routines", "MPI_Sendrecv_replace"), []);
    let mut sends = calls("sites", "MPI_Send");
    sends.sort();
    assert_eq!(sends, [(2, Some(site("once"))), (3, Some(site("loop")))]);
    let bytes = |it: &Value| it["bytes"].as_u64().unwrap() + it["direct_bytes"].as_u64().unwrap();
    let sent: u64 = items(&profile["traffic"]).map(bytes).sum();
    assert!((25..1000).contains(&sent), "{sent} bytes");

    let solver = "the \"solver\"";
    for (name, count, arguments) in [
        ("MPI_Send", 3, json!({"bytes": 8, "peer": 1, "tag": 5, "communicator": solver})),
        ("MPI_Recv", 3, json!({"bytes": 8, "peer": 0, "tag": 5, "communicator": solver})),
        ("MPI_Bcast", 2, json!({"bytes": 1, "root": 1, "communicator": "MPI_COMM_WORLD"})),
    ] {
        let events = items(&timeline["traceEvents"]).filter(|it| it["name"] == name);
        assert_eq!(events.filter(|it| it["args"] == arguments).count(), count, "{name}");
    }
}

#[test]
fn a_fortran_program_has_call_sites_and_pcontrol_too() {
    let sandbox = Sandbox::new();
    let lines = "include 'mpif.h'\ncall MPI_Init(i)\ncall MPI_Barrier(MPI_COMM_WORLD, i)\n\
                 call MPI_Pcontrol(0)\ncall MPI_Finalize(i)\nend\n";
    sandbox.write("app.f90", lines);
    let job = sandbox.run("mpifort -g app.f90 -o app && mpirun -np 1 --profile ./app").succeeds();
    assert!(!job.says("app.f90:2\n").says("app.f90:3\n").stderr.contains("MPI_Finalize"));
}

//! Scripts that run MPI programs one after another.

use k2mpi_tests::{Sandbox, eventually};
use nix::sys::signal::Signal;
use serde_json::Value;

use super::{await_no_process, pretend_hosts, this_host, with_actor};

/// Runs `rounds` programs in each of `ranks` ranks, and checks that each round was a whole world.
#[track_caller]
fn run_rounds(sandbox: &Sandbox, options: &str, ranks: usize, rounds: usize) {
    let script = vec!["./actor init say swap=20000 finalize"; rounds].join(" && ");
    let job = sandbox.run(format!("mpirun {options} -np {ranks} sh -c '{script}'"));
    let job = job.succeeds().quietly();
    for rank in 0..ranks {
        assert_eq!(job.stdout.matches(&format!("rank {rank} of {ranks},")).count(), rounds);
    }
}

#[test]
fn each_program_is_a_new_world_on_sm_and_tcp() {
    let sandbox = with_actor();
    pretend_hosts(&sandbox, "");
    run_rounds(&sandbox, "", 1, 2);
    run_rounds(&sandbox, "--mca btl self,sm", 4, 20);
    run_rounds(&sandbox, "--mca btl self,tcp", 3, 3);
    run_rounds(&sandbox, "-host localhost,a,b --mca routed_radix 1", 6, 3);
}

#[test]
fn each_program_is_a_new_world_on_the_fabric_and_its_leases_are_freed() {
    let sandbox = with_actor();
    // Each round leases the whole of c1n1.
    let cluster = "--sim cartridge --sim-state state";
    run_rounds(&sandbox, &format!("{cluster} --mca btl self,sm,hlink -host c1n1:8,c1n2:1"), 9, 4);
    run_rounds(&sandbox, &format!("{cluster} --mca btl self,sm,srio -host c1n1:1,c1n4:1"), 2, 2);
}

#[test]
fn gateways_serve_every_program() {
    let sandbox = with_actor();
    let cluster = r#"--sim "$REPOSITORY/tests/topologies/two-islands.json" --mca btl ^tcp"#;
    run_rounds(&sandbox, &format!("{cluster} -host h1,s1"), 2, 3);
    await_no_process(&sandbox);
}

#[test]
fn scripts_that_do_not_match_end_the_job_with_the_cause() {
    let sandbox = with_actor();
    let unfinished = "started another MPI program, though its last did not finish MPI_Finalize";
    for (script, status, cause) in [
        (
            "$A; [ $OMPI_COMM_WORLD_RANK = 1 ] || $A",
            1,
            "exited with status 0 while other ranks started",
        ),
        ("$A 1:exit=5 && $A", 5, "exited with status 5"),
        ("./actor init 1:exit=0 finalize; $A", 1, unfinished),
        ("./actor init 1:raise=9 hang; $A", 1, unfinished),
        ("$A; ./actor init 1:exit=3 hang", 3, "exited with status 3 without calling MPI_Finalize"),
        ("$A; ./actor init 1:abort=7 hang", 7, "aborted the job"),
        ("$A; $A 2:exit=6 1:exit=4", 4, "exited with status 4"),
    ] {
        let job = sandbox.run(format!("A='./actor init finalize' mpirun -np 3 sh -c '{script}'"));
        job.exits_with(status).says(&format!("mpirun: rank 1 on {} {cause}", this_host()));
        await_no_process(&sandbox);
    }
}

#[test]
fn the_hang_report_shows_who_waits_for_the_next_program() {
    let script = "./actor init finalize ready; ./actor 1:await-go init finalize";
    let sandbox = with_actor();
    let job =
        sandbox.spawn_until(format!("exec mpirun -np 2 sh -c '{script}' 2>report"), "ready", 2);
    eventually("the report says so", || {
        job.signal(Signal::SIGURG);
        sandbox.read("report").contains("is in MPI_Init of its next program")
    });
    sandbox.write("go", "");
    job.finish().succeeds();
}

#[test]
fn names_do_not_carry_over_and_the_profile_adds_up() {
    let sandbox = with_actor();
    let profile = |rounds| {
        let script = vec!["./actor init 0:publish swap=1000 finalize"; rounds].join(" && ");
        sandbox.run(format!("mpirun -np 2 --profile-json profile sh -c '{script}'")).succeeds();
        let profile: Value = sandbox.read_json("profile");
        let mut routines = profile["routines"].as_array().unwrap().iter();
        let calls = &routines.find(|it| it["name"] == "MPI_Sendrecv").unwrap()["calls"];
        [calls, &profile["traffic"][0]["bytes"]].map(|it| it.as_u64().unwrap())
    };
    assert_eq!(profile(3), profile(1).map(|count| 3 * count));
}

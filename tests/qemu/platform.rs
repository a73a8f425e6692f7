//! What bare metal offers a program beside MPI, and its parameters and profile.

use k2mpi_tests::Sandbox;
use serde_json::Value;

use crate::firmware::{NBODY, mpirun};

#[test]
fn a_c_program_takes_its_own_interrupts_and_an_unclaimed_one_is_named() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("firmware", "tests/c/interrupts.c");
    // Rank 1 is on the second core.
    let job = mpirun(&sandbox, "evm-pair -host c1n2:2 interrupts.firmware").succeeds();
    assert_eq!(job.stdout, "done\ndone\n");
    for number in [6, 30, 100] {
        let report = format!("interrupt {number} has no handler");
        assert_eq!(job.stderr.matches(&report).count(), 1, "{}", job.stderr);
    }
    assert_eq!(job.stderr.matches("has no handler").count(), 3);

    // The load passes the MMU, and the model has nothing there.
    let job = mpirun(&sandbox, "evm-pair -np 1 interrupts.firmware 0x30000004");
    job.fails_with("hardware fault").says("0x3000_0004");
    let line = "evm-pair --sim-cut hyperlink,c1n1,c1n2 interrupts.firmware refused";
    mpirun(&sandbox, line).succeeds().says("c1n1: a bus error: a peripheral");
}

#[test]
fn a_rust_program_uses_a_driver_and_an_interrupt() {
    let drivers = r#""$CROSS/programs/examples/drivers""#;
    let job = mpirun(&Sandbox::new(), &format!("evm-pair {drivers}")).succeeds();
    assert_eq!(job.stdout, "copied 100, after 1 interrupt\ncopied 101, after 1 interrupt\n");
    let job =
        mpirun(&Sandbox::new(), &format!("evm-pair -np 1 --mca mpi_dma_pool_limit 300 {drivers}"));
    job.fails_with("mpi_dma_pool_limit leaves this rank 44 bytes");
}

#[test]
fn a_rank_that_computes_receives_and_serves_its_window() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("firmware", "tests/c/computing_target.c");
    for hosts in ["c1n1,c1n2", "c1n1:2"] {
        let job = mpirun(&sandbox, &format!("evm-pair -host {hosts} computing_target.firmware"));
        assert_eq!(job.succeeds().stdout, "0 wrong\n");
    }
}

#[test]
fn the_c_library_behaves_as_this_machines_does() {
    let sandbox = Sandbox::new();
    sandbox.compile("tests/c/c_library.c");
    sandbox.cross_compile("firmware", "tests/c/c_library.c");
    let here = sandbox.run("./c_library </dev/null").succeeds();
    let (expected, _own_name) = here.stdout.trim_end().rsplit_once('\n').unwrap();
    let job = mpirun(&sandbox, "evm-pair -host c1n2 c_library.firmware").succeeds();
    assert_eq!(job.stdout, format!("{expected}\nc1n2\n"));
}

#[test]
fn parameters_hold_and_a_rust_program_has_a_profile() {
    let options = "--mca coll_allgather_algorithm bruck --mca coll_base_verbose 1 \
                   --mca btl_base_verbose 1 --mca btl hlink --profile";
    let job = mpirun(&Sandbox::new(), &format!("evm-pair {options} {NBODY} 10 1")).succeeds();
    job.says("goes by bruck: it is forced")
        .says("rank 1 on c1n2 reaches rank 0 on c1n1 by hlink")
        .says("1 -> 0");
}

#[test]
fn a_parameter_with_no_meaning_is_refused() {
    let sandbox = Sandbox::new();
    for command in ["mpirun --qemu", "k2mpi image -o out"] {
        let run = |before, option| {
            sandbox.run(format!("{before} timeout 20 {command} evm-pair {option} {NBODY}"))
        };
        for (option, cause) in [
            ("--mca btl_tcp_if_include lo", "btl_tcp_if_include (command line) has no meaning"),
            ("--mca progress_thread 1", "progress_thread (command line) has no meaning"),
            ("--mca coll_bcast_algoritm tree", "the nearest is coll_bcast_algorithm"),
            ("--mca coll_bcast_algorithm multi_tree", "bare metal does not have it"),
        ] {
            run("", option).fails_with(cause);
        }
        run("OMPI_MCA_gateway_count=2", "").fails_with("gateway_count (environment) has no");
    }
    assert!(!sandbox.path("out").exists());
    // A file serves Linux jobs too.
    sandbox.write("site", "plm_rsh_agent = rsh\n");
    let made = sandbox.run(format!("k2mpi image evm-pair --mca mca_base_param_files site {NBODY}"));
    made.succeeds().says("plm_rsh_agent (site:1) has no meaning on bare metal");
}

#[test]
fn a_c_program_has_the_profile_that_it_has_on_linux() {
    let sandbox = Sandbox::new();
    sandbox.compile("examples/nbody.c");
    sandbox.cross_compile("firmware", "examples/nbody.c");
    sandbox.run("mpirun -np 2 --profile-json linux.json ./nbody 20 3").succeeds();
    let options = "--profile --profile-json metal.json --profile-timeline calls.json";
    let job = mpirun(&sandbox, &format!("evm-pair {options} nbody.firmware 20 3")).succeeds();
    job.says("called from");

    let [linux, metal] = ["linux.json", "metal.json"].map(|name| sandbox.read_json::<Value>(name));
    let rows = |profile: &Value| {
        let row = |it: &Value| format!("{} {} {}", it["name"], it["calls"], it["mean_bytes"]);
        let mut rows = Vec::from_iter(profile["routines"].as_array().unwrap().iter().map(row));
        rows.sort();
        rows
    };
    assert_eq!((&metal["format"], rows(&metal)), (&linux["format"], rows(&linux)));
    let sites = metal["sites"].as_array().unwrap();
    let init = sites.iter().find(|site| site["name"] == "MPI_Init").unwrap();
    assert!(init["site"].as_str().unwrap().starts_with("main"), "{init}");
    assert_eq!(metal["traffic"].as_array().unwrap().len(), 2);
    assert_eq!(metal["ranks"][1]["host"], "c1n2");

    let calls: u64 = sites.iter().map(|site| site["calls"].as_u64().unwrap()).sum();
    let timeline = sandbox.read_json::<Value>("calls.json");
    let events = timeline["traceEvents"].as_array().unwrap().iter().filter(|it| it["ph"] == "X");
    assert_eq!(events.clone().count() as u64, calls);
    assert!(events.into_iter().any(|it| it["args"]["communicator"] == "MPI_COMM_WORLD"));
}

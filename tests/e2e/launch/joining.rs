//! Which processes can join a job as a rank: those behind any wrapper, and no others.

use std::fs;

use k2mpi_tests::Sandbox;
use nix::sys::signal::{Signal, kill};
use nix::unistd::geteuid;

use super::{await_no_process, hosts_of, parent_of, process_of, this_host, unshare, with_actor};

const PROGRAM: &str = "./actor init say swap=1000 finalize";

/// Python closes every descriptor but the standard three.
const PYTHON: &str = "/usr/bin/python3 -c 'import subprocess, sys; sys.exit(subprocess.run(sys.argv[1:]).returncode)'";

/// A wrapper that becomes another user. Only root can truly do that. Anyone else gets a user
/// namespace, in which the process has another ID but the same rights.
fn as_nobody() -> &'static str {
    match geteuid().is_root() {
        true => "setpriv --reuid 65534 --regid 65534 --clear-groups",
        false => "unshare --map-user=65534 --map-group=65534",
    }
}

#[track_caller]
fn joins(sandbox: &Sandbox, mpirun: &str, wrapper: &str) {
    let job = sandbox.run(format!("{mpirun} -np 2 {wrapper} {PROGRAM}")).succeeds();
    assert_eq!(job.stdout.matches(" of 2, ").count(), 2, "{}", *job);
}

/// A sandbox that other users can work in, with its own copy of k2mpi in `tree`.
fn shared_sandbox() -> Sandbox {
    let sandbox = with_actor();
    let copy = "mkdir tree; cp -a $TREE/bin tree; mkdir tree/lib; cp -a $TREE/lib/*.so* tree/lib";
    sandbox.run(format!("{copy}; chmod -R a+rX .")).succeeds();
    sandbox
}

#[test]
fn a_rank_joins_through_anything_that_keeps_the_environment() {
    let sandbox = with_actor();
    let reuses_descriptors =
        r#"bash -c 'for n in {3..40}; do eval "exec $n>lock"; done; "$@"; exit' bash"#;
    // The rank is an orphan, in a session of its own, and its wrapper runs on.
    let detaches = r#"sh -c '(setsid "$@" &) | cat' sh"#;
    for wrapper in [
        PYTHON,
        reuses_descriptors,
        detaches,
        "env A=1 timeout 100 flock --shared --close lock",
        // A new terminal, as an xterm makes.
        r#"sh -c 'script -qec "$*" /dev/null' sh"#,
        &unshare("--net"),
        &unshare("--pid --fork"),
    ] {
        joins(&sandbox, "mpirun", wrapper);
    }
    joins(&sandbox, "mpirun --sim evm-pair -host c1n1,c1n2", PYTHON);
}

#[test]
fn a_rank_outlives_a_wrapper_that_detaches_it_and_has_its_own_status() {
    let sandbox = with_actor();
    for wrapper in [
        "setsid",
        r#"sh -c '"$@" &' sh"#,
        r#"setsid sh -c 'sleep 0.3; "$@" && "$@"' sh"#,
        // The wrapper exits only after the rank has joined.
        r#"sh -c '"$@" & until [ -e joined ]; do sleep 0.02; done' sh"#,
    ] {
        let command = "COMMAND='touch joined; sleep 0.3'";
        let start = format!("rm -f joined; {command} mpirun -np 2 {wrapper} ./actor init system");
        let job = sandbox.run(format!("{start} swap=9 finalize ready")).succeeds().quietly();
        job.prints("ready 0").prints("ready 1");
        sandbox.run(format!("{start} 1:exit=5 hang")).exits_with(5).says("rank 1 on");
    }
    let redirects = format!("mpirun -np 2 sh -c '{PROGRAM} >>log 2>&1 &'");
    sandbox.run(redirects).succeeds().quietly();
    assert_eq!(sandbox.read("log").matches(" of 2, ").count(), 2);
    await_no_process(&sandbox);
}

#[test]
fn a_detached_program_may_take_long_to_reach_mpi_init() {
    let line = "COMMAND='sleep 5' mpirun -np 2 setsid ./actor system init say finalize";
    with_actor().run(line).succeeds().quietly().prints("rank 1 of 2");
}

#[test]
fn a_job_without_mpi_ends_although_it_leaves_a_daemon() {
    let sandbox = Sandbox::new();
    sandbox.run("mpirun -np 2 sh -c 'setsid sleep 600 >/dev/null 2>&1 &'").succeeds().quietly();
    sandbox.run("mpirun -np 1 sh -c 'sleep 600 &'").succeeds().says("has not loaded MPI");
    await_no_process(&sandbox);
}

#[test]
fn a_programs_death_ends_the_job_although_its_wrapper_runs_on() {
    let sandbox = with_actor();
    let job = sandbox.run("mpirun -np 2 sh -c './actor init 1:raise=9 hang; sleep 600'");
    let cause = "ran an MPI program that ended without calling MPI_Finalize";
    job.exits_with(1).says(&format!("rank 1 on {} {cause}", this_host()));
    await_no_process(&sandbox);
}

#[test]
fn a_rank_joins_as_another_user() {
    let sandbox = shared_sandbox();
    // The rank keeps `HOME`, but may not read the parameter file there.
    sandbox.run("mkdir -m 700 .openmpi").succeeds();
    joins(&sandbox, "tree/bin/mpirun", &format!("{PYTHON} {}", as_nobody()));
}

#[test]
fn a_process_outside_the_job_cannot_join_it() {
    let sandbox = shared_sandbox();
    let script = format!("echo $K2MPI_CONTROL; ./actor await-go; exec {PROGRAM}");
    let mut job = sandbox.command(format!("mpirun -np 1 sh -c '{script}'")).spawn();
    let address = job.await_output("\n", 1);
    let outsider =
        format!("env K2MPI_CONTROL={} LD_LIBRARY_PATH=tree/lib {PROGRAM}", address.trim());
    for user in ["", as_nobody()] {
        sandbox.run(format!("{user} {outsider}")).fails_with("does not descend from");
    }
    sandbox.write("go", "");
    job.finish().succeeds().prints("rank 0 of 1").quietly();
    sandbox.run(outsider).fails_with("mpirun has ended");
}

#[test]
fn a_running_ranks_child_cannot_take_its_place() {
    let sandbox = with_actor();
    for actions in ["init system swap=10 finalize", "init finalize system"] {
        for wrapper in ["", PYTHON] {
            let line = format!("COMMAND='{PROGRAM}' mpirun -np 2 {wrapper} ./actor {actions}");
            let job = sandbox.run(line).succeeds().says("another process is already this rank");
            assert_eq!(job.sorted_lines(), ["the command failed"; 2]);
        }
    }
    let nested =
        format!("COMMAND='mpirun -np 2 {PROGRAM}' mpirun -np 1 ./actor init system finalize");
    assert_eq!(hosts_of(&sandbox.run(nested).succeeds()), vec![this_host(); 2].join(" "));
}

#[test]
fn a_child_that_outlives_its_rank_cannot_take_its_place() {
    let child = format!("(./actor await-go; {PROGRAM}; touch tried) &");
    let script = "./actor init system finalize; touch go; until [ -e tried ]; do sleep 0.02; done";
    let job = with_actor().run(format!("COMMAND='{child}' mpirun -np 1 sh -c '{script}'"));
    assert_eq!(job.succeeds().says("only a rank's first MPI program may be detached").stdout, "");
}

#[test]
fn a_killed_agent_leaves_no_wrapped_rank_and_no_socket() {
    let sandbox = with_actor();
    let script = "echo $K2MPI_CONTROL; ./actor init ready hang; exit";
    let mut job = sandbox.command(format!("mpirun -np 1 sh -c '{script}'")).spawn();
    let output = job.await_output("ready", 1);
    let name = output.split(':').nth(1).unwrap();
    let is_listed = || String::from_utf8_lossy(&fs::read("/proc/net/unix").unwrap()).contains(name);
    assert!(is_listed());
    kill(parent_of(parent_of(process_of(0, &output))), Signal::SIGKILL).unwrap();
    job.finish().fails_with("lost the agent");
    await_no_process(&sandbox);
    assert!(!is_listed());
}

#[test]
fn a_job_ends_even_if_its_agent_may_not_signal_the_ranks() {
    // As under `sudo`, the ranks become a user whose processes the agent cannot kill.
    let sandbox = shared_sandbox();
    let without_right = if geteuid().is_root() { "setpriv --bounding-set -kill" } else { "" };
    let mpirun = format!("{without_right} tree/bin/mpirun --mca odls_base_sigkill_timeout 0");
    sandbox
        .run(format!("{mpirun} -np 2 {} ./actor init 1:abort=7 hang", as_nobody()))
        .exits_with(7);
    await_no_process(&sandbox);
}

//! Which processes can join a job as a rank: those behind any wrapper, and no others.

use std::fs;

use k2mpi_tests::Sandbox;
use nix::sys::signal::{Signal, kill};
use nix::unistd::geteuid;

use super::{await_no_process, hosts_of, parent_of, process_of, this_host, unshare, with_actor};

const PROGRAM: &str = "./actor init say swap=1000 finalize";

/// Python closes every descriptor but the standard three.
const PYTHON: &str = "/usr/bin/python3 -c 'import subprocess, sys; sys.exit(subprocess.run(sys.argv[1:]).returncode)'";

const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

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
    // The rank is an orphan, in a session of its own.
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
fn a_rank_joins_as_another_user() {
    // Only root can become another user.
    if geteuid().is_root() {
        let sandbox = shared_sandbox();
        // The rank keeps `HOME`, but may not read the parameter file there.
        sandbox.run("mkdir -m 700 .openmpi").succeeds();
        joins(&sandbox, "tree/bin/mpirun", &format!("{PYTHON} {AS_NOBODY}"));
    }
}

#[test]
fn a_process_outside_the_job_cannot_join_it() {
    let sandbox = shared_sandbox();
    let script = format!("echo $K2MPI_CONTROL; ./actor await-go; exec {PROGRAM}");
    let mut job = sandbox.command(format!("mpirun -np 1 sh -c '{script}'")).spawn();
    let address = job.await_output("\n", 1);
    let outsider =
        format!("env K2MPI_CONTROL={} LD_LIBRARY_PATH=tree/lib {PROGRAM}", address.trim());
    for user in [""].into_iter().chain(geteuid().is_root().then_some(AS_NOBODY)) {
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
    assert_eq!(job.succeeds().says("another process is already this rank").stdout, "");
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
    if geteuid().is_root() {
        // As under `sudo`, the ranks become a user whose processes the agent cannot kill.
        let sandbox = shared_sandbox();
        let mpirun =
            "setpriv --bounding-set -kill tree/bin/mpirun --mca odls_base_sigkill_timeout 0";
        let line = format!("{mpirun} -np 2 {AS_NOBODY} ./actor init 1:abort=7 hang");
        sandbox.run(line).exits_with(7);
        await_no_process(&sandbox);
    }
}

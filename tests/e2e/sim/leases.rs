//! A rank keeps its lease of DMA memory until it exits. The memory is reused only when no peer,
//! DMA engine or DSP can still write to it.

use k2mpi_k2h::dsp;
use k2mpi_tests::{Running, Sandbox, eventually};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{kept_cluster, sandbox_with};

pub const MPIRUN: &str = "mpirun --sim cartridge --sim-state state";

/// Starts a job, and gives the process ID that one of its ranks prints.
pub fn start(sandbox: &Sandbox, job: &str) -> (Running, Pid) {
    let mut job = sandbox.command(format!("{MPIRUN} {job}")).spawn();
    let output = job.await_output(" waits", 1);
    let process = output.split_whitespace().nth(1).unwrap().parse().unwrap();
    (job, Pid::from_raw(process))
}

fn start_and_fill(sandbox: &Sandbox, job: &str) -> Running {
    sandbox.spawn_until(format!("{MPIRUN} {job}"), "filled", 1)
}

/// Kills a rank while its `mpirun` is stopped, so that the rest of the job lives on.
pub fn kill_unnoticed(job: &Running, rank: Pid) {
    job.signal(Signal::SIGSTOP);
    kill(rank, Signal::SIGKILL).unwrap();
    eventually("the rank has gone", || kill(rank, None).is_err());
}

#[test]
fn memory_that_a_program_was_given_outlasts_finalize() {
    let sandbox = sandbox_with(&["dsp/after_finalize"]);
    for (options, memories, kinds) in [
        ("--sim-board m800 -np 4", "ddr msmc", 5),
        ("--sim-board sdk -np 8", "ddr msmc", 5),
        ("--sim-board sdk -np 1", "ddr msmc", 5),
        ("--sim-board mainline -np 4", "ddr", 4),
    ] {
        let job = format!("mpirun --sim cartridge {options} ./after_finalize {memories}");
        sandbox.run(job).succeeds().prints(&format!("{kinds} kinds")).quietly();
    }
}

#[test]
fn a_process_that_has_finalised_keeps_its_memory_to_itself() {
    let sandbox = sandbox_with(&["lease"]);
    for memory in ["plain", "ddr", "msmc"] {
        let job = |role, gate| format!("-host c1n1:1,c1n2:1 ./lease {role} {gate} {memory}");
        let first = start_and_fill(&sandbox, &job("outlive", memory));
        sandbox
            .run(format!("{MPIRUN} {}", job("keep", ".")))
            .succeeds()
            .prints("\n0 bytes changed");
        sandbox.write(memory, "");
        first.finish().succeeds().prints("\n0 bytes changed");
    }
}

#[test]
fn a_dead_ranks_lease_is_not_reused_while_its_peer_lives() {
    let sandbox = sandbox_with(&["lease"]);
    let (first, rank) =
        start(&sandbox, "--mca btl self,hlink -host c1n1:1,c1n2:1 ./lease late put");
    kill_unnoticed(&first, rank);
    // The second job also runs on c1n2, so it can see that the first job still lives there.
    let second = start_and_fill(
        &sandbox,
        "--mca btl self,hlink -host c1n1:1,c1n2:1 ./lease keep check plain",
    );
    sandbox.write("put", "");
    eventually("the put has landed", || sandbox.path("landed").exists());
    sandbox.write("check", "");
    second.finish().succeeds().prints("\n0 bytes changed");
    first.signal(Signal::SIGCONT);
    first.finish().fails_with("SIGKILL");
}

#[test]
fn leases_are_free_once_the_job_is_known_to_have_ended_on_every_node() {
    let sandbox = sandbox_with(&["stream"]);
    // It leases the whole of c1n1.
    let end_with = |signal| {
        let line = format!("{MPIRUN} -host c1n1:8,c1n2:1 ./stream 1 8 never");
        let job = sandbox.spawn_until(line, "waiting", 1);
        job.signal(signal);
        job.finish().exits_with(128 + signal as i32);
    };
    let with = |host: &str| sandbox.run(format!("{MPIRUN} -host c1n1:1,{host}:1 ./stream 1 8"));

    end_with(Signal::SIGTERM);
    with("c1n4").succeeds().prints("received 1").quietly();

    // Now nothing tells c1n1 what has become of the rank on c1n2.
    end_with(Signal::SIGKILL);
    let reset = "k2mpi provision --sim-state state --reset";
    eventually("the nodes are free", || sandbox.run(reset).status == 0);
    with("c1n4").fails_with("until it is known to have ended on c1n2 too");
    with("c1n2").succeeds().prints("received 1").quietly();
    with("c1n4").succeeds().prints("received 1").quietly();
}

#[test]
fn the_owner_of_a_node_stops_the_cores_of_a_dead_rank() {
    let sandbox = sandbox_with(&["dsp/orphan"]);
    sandbox.compile_kernels("tests/c/dsp/kernels.c");
    let (job, rank) = start(&sandbox, "--dsp-image kernels.dsp -np 1 ./orphan");
    let soc = kept_cluster(&sandbox).soc(0);
    assert!(dsp::is_running(&soc, 0));
    kill_unnoticed(&job, rank);
    eventually("the core has stopped", || !dsp::is_running(&soc, 0));
    job.signal(Signal::SIGCONT);
    job.finish().fails_with("SIGKILL");
}

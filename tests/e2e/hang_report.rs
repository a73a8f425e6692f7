//! The report on a job that hangs.

use k2mpi_tests::{Checked, Sandbox, labelled_line};
use nix::sys::signal::Signal;

const SOURCE: &str = "tests/c/hangs.c";

#[test]
fn on_a_signal_each_rank_says_what_it_waits_for() {
    let sandbox = Sandbox::with("tests/c/deadlock.c");
    let job = sandbox.spawn_until("ulimit -c 0; exec mpirun -np 6 ./deadlock", "ready", 6);
    job.signal(Signal::SIGQUIT);
    job.finish()
        .exits_with(131)
        .says("is in MPI_Recv\n    waits to receive from rank 1, tag 5, on MPI_COMM_WORLD\n")
        .says("is in MPI_Ssend\n    waits to send 4 bytes to rank 0, tag 6, on MPI_COMM_WORLD\n")
        .says("is in MPI_Probe\n    probes for a message from any rank, tag 7, on MPI_COMM_WORLD\n")
        .says("is in MPI_Test, polling\n    waits to receive from rank 5, any tag, on MPI_COMM_WORLD\n")
        .says("is in MPI_Bcast\n    waits in a broadcast of 4 bytes with root 0, on MPI_COMM_WORLD\n")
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

/// The report on one of the program's hangs, with the ranks on virtual SoCs or else on one host.
fn report(sandbox: &Sandbox, options: &str, kind: &str) -> Checked {
    let line = format!("ulimit -c 0; exec mpirun -np 4 {options} ./hangs {kind}");
    let job = sandbox.spawn_until(line, "ready", 4);
    job.signal(Signal::SIGQUIT);
    let report = job.finish().exits_with(131);
    assert!(kind == "messages" || !report.stderr.contains("tag"), "{}", *report);
    report
}

fn called_from(label: &str) -> String {
    format!("\n    called from main at {}\n", labelled_line(SOURCE, label))
}

#[test]
fn messages_and_polls_have_their_communicators_and_call_sites() {
    let send = "waits to send 4 bytes to rank 1, tag 7, on communicator \"solver\"";
    let probe = "is in MPI_Iprobe, polling\n    probes for a message from rank 0, tag 3, \
                 on unnamed communicator #2 of ranks 0,2";
    report(&Sandbox::with(SOURCE), "", "messages")
        .says(&(send.to_owned() + &called_from("ssend")))
        .says("waits to receive from rank 0, tag 7, on MPI_COMM_WORLD\n")
        .says("no receive has taken, from rank 0, tag 7, on communicator \"solver\"\n")
        .says(&(probe.to_owned() + &called_from("iprobe")));
}

#[test]
fn ranks_in_one_collective_are_grouped_and_the_missing_one_is_named() {
    let sandbox = Sandbox::with(SOURCE);
    let group = "are in MPI_Allreduce\n    each waits in an allreduce of 4 bytes, on communicator \"solver\"";
    for options in ["", "--sim cartridge"] {
        report(&sandbox, options, "skip")
            .says("\n  ranks 0-1,3 on ")
            .says(&(group.to_owned() + &called_from("allreduce")))
            .says("\"solver\", ranks 0-1,3 wait in a collective that rank 2 has not called\n");
    }
    report(&sandbox, "", "file").says("on file \"grid\", ").says("that rank 3 has not called\n");
}

#[test]
fn collectives_that_do_not_match_are_compared() {
    let sandbox = Sandbox::with(SOURCE);
    report(&sandbox, "", "different").says(
        "the ranks are in different collectives: ranks 0-1,3 have called a broadcast; \
         rank 2 has called the creation of a communicator\n",
    );
    report(&sandbox, "", "arguments")
        .says("disagree on the root: ranks 0-1 give root 3; ranks 2-3 give root 0\n")
        .says("disagree on the count: ranks 0-2 give 4 bytes; rank 3 gives 8 bytes\n");
}

#[test]
fn locks_have_their_windows_and_holders() {
    let sandbox = Sandbox::with(SOURCE);
    for kind in ["allocated", "created"] {
        report(&sandbox, "", kind)
            .says("is in MPI_Win_lock\n    waits for the lock of rank 1, on window \"halo\"\n")
            .says("holds the lock of rank 0, on window \"halo\"\n")
            .says("are in MPI_Win_fence\n    each waits in a barrier, on window \"halo\"\n")
            .says("rank 1 waits for the lock of rank 0, which rank 0 holds\n")
            .says("waits only for the next: 0 -> 1 -> 0");
    }
}

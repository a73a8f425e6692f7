//! `mpirun --qemu --gdb`, with the command that it prints.

use std::time::Duration;

use k2mpi_tests::{Checked, Running, Sandbox, labelled_line};

const SOURCE: &str = "tests/c/debugged.c";

/// Starts a job that waits for a debugger of rank 1. Rank 0's peripheral has a line in `reads` for
/// each access.
fn start(sandbox: &Sandbox, seconds: u32, arguments: &str) -> Running {
    sandbox.cross_run("firmware", &format!(r#"mpicc -g "$REPOSITORY/{SOURCE}" -o 'a program'"#));
    sandbox.write("model", "while read -r line; do echo >>reads; echo 0; done");
    let options =
        format!("--timeout {seconds} --gdb c1n2 --qemu-device 'c1n1:0x02F00000,4,sh model'");
    let line = format!("mpirun --qemu evm-pair {options} 'a program' {arguments} 2>&1");
    let mut job = sandbox.command(line).deadline(Duration::from_secs(270)).spawn();
    let said = job.await_output("/gdb'\n", 1);
    sandbox.write("debug", said.lines().find(|line| line.contains("gdb-multiarch")).unwrap());
    job
}

fn debug(sandbox: &Sandbox, commands: &[&str]) -> Checked {
    sandbox.write("commands", commands.join("\n"));
    let line = format!("{} -batch -x commands", sandbox.read("debug"));
    sandbox.command(line).deadline(Duration::from_secs(240)).run().succeeds()
}

#[test]
fn a_breakpoint_gives_a_backtrace_and_holds_the_other_nodes() {
    let sandbox = Sandbox::new();
    let job = start(&sandbox, 240, "");
    let count = "shell wc -l <reads >>counts";
    let at_breakpoint =
        ["break add_status", "continue", "backtrace", count, "shell sleep 1", count];
    let onwards = ["next", "frame", "print status", "set variable base = 2000", "continue"];
    let gdb = debug(&sandbox, &[&at_breakpoint[..], &onwards].concat());

    let frames = Vec::from_iter(gdb.stdout.lines().filter(|line| line.starts_with('#')));
    let expected = [
        ("add_status (base=1000)", "traps"),
        ("report (rank=1)", "inner call"),
        ("main (argc=1", "outer call"),
        ("add_status (base=1000)", "after the trap"),
    ];
    assert_eq!(frames.len(), expected.len(), "{}", *gdb);
    for (frame, (call, label)) in frames.into_iter().zip(expected) {
        assert!(frame.contains(call) && frame.ends_with(&labelled_line(SOURCE, label)), "{}", *gdb);
    }
    gdb.prints("$1 = 96\n").prints("exited normally");
    job.finish().succeeds().prints("the sum is 2096\n");

    // One access may have been on its way to the model.
    let counts = sandbox.read("counts");
    let counts = Vec::from_iter(counts.lines().map(|line| line.parse::<u32>().unwrap()));
    assert!(counts[0] > 0 && counts[1] <= counts[0] + 1, "{counts:?}");
}

#[test]
fn a_job_that_fails_stops_for_the_debugger() {
    let sandbox = Sandbox::new();
    let job = start(&sandbox, 240, "abort");
    let gdb = debug(&sandbox, &["continue", "backtrace"]);
    gdb.prints("SIGABRT").prints(&labelled_line(SOURCE, "aborts"));
    job.finish().exits_with(7);
}

#[test]
fn the_wait_for_a_debugger_is_not_the_jobs_time() {
    let sandbox = Sandbox::new();
    let job = start(&sandbox, 1, "");
    debug(&sandbox, &["shell sleep 1.5", "info symbol $pc", "kill"]).prints("k2mpi_vectors");
    job.finish().exits_with(1).prints("the debugger has killed the job");
}

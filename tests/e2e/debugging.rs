//! Crashes and fatal errors: the stacks that they print, and ranks under a debugger.

use k2mpi_tests::{Sandbox, labelled_line};

const SOURCE: &str = "tests/c/failures.c";

/// The frame of `function` at the line with `label`, as a stack shows it.
fn frame(function: &str, label: &str) -> String {
    format!(" {function} at {}\n", labelled_line(SOURCE, label))
}

fn job(options: &str, kind: &str) -> String {
    format!("ulimit -c 0 -s 8192; mpirun -np 2 {options} ./failures {kind}")
}

#[test]
fn a_crash_prints_the_stack_and_keeps_its_signal() {
    let sandbox = Sandbox::with(SOURCE);
    for (kind, status, cause, function) in [
        ("segv", 139, "SIGSEGV at address 0x0\n  #0 fail at", "fail"),
        ("bus", 135, "SIGBUS at address", "fail"),
        ("fpe", 136, "SIGFPE\n", "fail"),
        ("ill", 132, "SIGILL\n", "fail"),
        ("abort", 134, "SIGABRT\n", "fail"),
        ("heap", 134, "SIGABRT\n", "corrupt_heap"),
        ("buffer", 139, "SIGSEGV at address 0x4", "fail"),
    ] {
        let crash = sandbox.run(job("", kind)).exits_with(status).says("k2mpi: rank 1 on ");
        let crash = crash.says(&format!(" crashed with {cause}")).says(&frame(function, kind));
        crash.says(&(frame("main", "main") + "mpirun: rank 1 on "));
    }
    sandbox.run(job("", "overflow")).exits_with(139).says("#0 recurse at").says("#9 recurse at");
    sandbox.run(job("", "stack")).exits_with(139).says(&frame("#0 corrupt_stack", "stack"));
}

#[test]
fn a_crash_is_reported_whatever_else_goes_on() {
    let sandbox = Sandbox::with(SOURCE);
    let crash = |kind| sandbox.run(job("", kind)).exits_with(139).says(" crashed with SIGSEGV");
    crash("lookup").says("\n  #0 ?? at address 0x").says("\n  #1 ?? at address 0x");
    crash("worker").says(&frame("#0 crash_in_worker", "worker"));
    crash("restored").says(&format!("SIGSEGV\n  #0{}", frame("fail", "segv")));
    crash("chained").says(&frame("fail", "segv")).says(&frame("main", "main"));
}

#[test]
fn a_crash_is_reported_after_the_library_was_closed() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "closes.c",
        r#"#include <dlfcn.h>
           #include <stdlib.h>
           int main(int argc, char **argv) {
               void *library = dlopen(argv[1], RTLD_NOW);
               ((int (*)(void *, void *))dlsym(library, "MPI_Init"))(NULL, NULL);
               ((int (*)(void))dlsym(library, "MPI_Finalize"))();
               dlclose(library);
               abort();
           }"#,
    );
    let line = "ulimit -c 0; cc closes.c -ldl && mpirun -np 1 ./a.out $TREE/lib/libmpi_abi.so.1";
    sandbox.run(line).exits_with(134).says("crashed with SIGABRT");
}

#[test]
fn a_bus_error_passes_through_the_handlers_of_virtual_socs() {
    let crash = Sandbox::with(SOURCE).run(job("--sim cartridge", "bus"));
    crash.exits_with(135).says("crashed with SIGBUS").says(&frame("fail", "bus"));
}

#[test]
fn a_programs_own_handler_is_left_alone() {
    let crash = Sandbox::with(SOURCE).run(job("", "handled")).exits_with(42);
    assert!(!crash.stderr.contains("crashed"), "{}", *crash);
}

#[test]
fn without_addr2line_a_stack_has_files_and_offsets() {
    let sandbox = Sandbox::with(SOURCE);
    let crash = sandbox.run(job("-x PATH=/nowhere", "segv")).exits_with(139);
    let place = format!("#0 ?? in {}+", sandbox.path("failures").display());
    let offset = crash.stderr.split(&place).nth(1).and_then(|it| it.lines().next()).unwrap();
    let found = sandbox.run(format!("addr2line -e failures {offset}")).succeeds();
    found.prints(&labelled_line(SOURCE, "segv"));
}

#[test]
fn a_fatal_error_names_its_object_and_prints_the_stack() {
    let sandbox = Sandbox::with(SOURCE);
    for (kind, status, ending) in [
        ("truncate", 15, "(MPI_ERR_TRUNCATE), on communicator \"solver\""),
        ("unnamed", 6, "(MPI_ERR_RANK), on unnamed communicator #1"),
        ("window", 50, "(MPI_ERR_RMA_SYNC), on window \"halo\""),
        ("file", 13, "(MPI_ERR_ARG), on file \"grid\""),
    ] {
        let report = format!("{ending}\n  #0{}  #1{}", frame("fail", kind), frame("main", "main"));
        let failed = sandbox.run(job("", kind)).exits_with(status).says(&report);
        assert_eq!(failed.stderr.lines().count(), 3, "{}", *failed);
    }
    let all_fail = sandbox.run(job("", "unnamed everywhere")).exits_with(6);
    assert_eq!(all_fail.stderr.lines().count(), 3, "{}", *all_fail);
}

#[test]
fn gdb_stops_at_a_crash_or_a_fatal_error_and_the_job_waits() {
    let sandbox = Sandbox::with(SOURCE);
    // The pause outlasts the grace periods of a job that is ending.
    let gdb = "gdb -batch -ex run -ex 'shell sleep 3' -ex bt --args";
    let stopped = sandbox.run(job(gdb, "truncate")).exits_with(15).says("MPI_ERR_TRUNCATE");
    stopped.prints("SIGTRAP").prints(" in fail (").prints(" in main (");
    let gdb = "gdb -batch -ex run -ex bt --args";
    sandbox.run(job(gdb, "segv")).fails_with("rank 1").prints("SIGSEGV").prints(" in main (");
}

#[test]
fn a_debugger_may_attach_later() {
    let sandbox = Sandbox::with(SOURCE);
    let stops_first = "sh -c 'echo pid $$; kill -STOP $$; exec ./failures unnamed'";
    let mut job =
        sandbox.command(format!("mpirun -np 1 ./failures unnamed : -np 1 {stops_first}")).spawn();
    let pid = job.await_output("\n", 1).trim().replace("pid ", "");
    let resume = "-ex 'handle SIGSTOP nostop nopass' -ex 'shell kill -CONT $PID' -ex continue";
    let wait = "until grep -q stopped /proc/$PID/status; do sleep 0.01; done";
    let line = format!("{wait}; gdb -batch -p $PID -ex 'handle SIGCONT nostop' {resume} -ex bt");
    sandbox.command(line).env("PID", pid).run().succeeds().prints("SIGTRAP").prints(" in fail (");
    job.finish().exits_with(6).says(&frame("#0 fail", "unnamed"));
}

#[test]
fn strace_and_valgrind_do_not_hold_a_failed_job() {
    let sandbox = Sandbox::with(SOURCE);
    for tool in ["strace -f -o /dev/null", "valgrind -q --tool=none"] {
        let line = |kind| {
            format!("ulimit -c 0; mpirun -np 1 ./failures {kind} : -np 1 {tool} ./failures {kind}")
        };
        sandbox.run(line("truncate")).exits_with(15).says(&frame("#0 fail", "truncate"));
        sandbox.run(line("segv")).exits_with(139).says(&frame("#0 fail", "segv"));
    }
}

//! How jobs end: statuses, causes, signals, and what is left afterwards.

use std::fs;

use k2mpi_tests::{Sandbox, eventually};
use nix::sys::signal::{Signal, kill};

use super::{
    await_no_process, parent_of, pretend_hosts, process_of, processes_in, stat_of, this_host,
    with_actor,
};

#[test]
fn a_failing_rank_ends_the_job_with_its_status_and_is_named() {
    let sandbox = with_actor();
    for (actions, status, cause) in [
        ("init 1:abort=7 hang", 7, "aborted the job"),
        ("init 1:abort=256 hang", 1, "aborted the job"),
        ("init 1:raise=11 hang", 139, "was killed by signal 11 (SIGSEGV)"),
        ("init 1:exit=3 hang", 3, "exited with status 3 without calling MPI_Finalize"),
        ("init 1:exit=0 finalize", 1, "exited with status 0 without calling MPI_Finalize"),
        ("1:exit=0 init", 1, "exited with status 0 without calling MPI_Init"),
        ("1:exit=4 await-go", 4, "exited with status 4"),
        ("init finalize 2:exit=6 1:exit=5", 5, "exited with status 5"),
    ] {
        let job =
            sandbox.run(format!("ulimit -c 0; mpirun -np 3 ./actor {actions}")).exits_with(status);
        let job = job.says(&format!("mpirun: rank 1 on {} {cause}", this_host()));
        let is_stack = |line: &&str| {
            status == 139 && (line.contains(" crashed with ") || line.starts_with("  #"))
        };
        assert_eq!(job.stderr.lines().filter(|it| !is_stack(it)).count(), 1, "{}", *job);
        assert_eq!(processes_in(&sandbox), []);
    }
}

#[test]
fn a_status_after_finalize_lets_the_other_ranks_finish() {
    let sandbox = with_actor();
    let late = "./actor init finalize 0:exit=2 && sleep 2 && echo finished";
    sandbox.run(format!("mpirun -np 2 sh -c '{late}'")).exits_with(2).prints("finished");
}

#[test]
fn a_crash_is_blamed_on_its_rank_and_not_on_a_peer_that_lost_its_connection() {
    let line = "mpirun --mca btl self,tcp -np 3 ./actor init swap=1 2:raise=9 swap=1000000";
    with_actor().run(line).exits_with(137).says("rank 2 on");
}

#[test]
fn the_time_limit_ends_even_ranks_that_ignore_the_signal() {
    let sandbox = Sandbox::new();
    let ignores_sigterm = r#"sh -c 'trap "" TERM; sleep 600'"#;
    sandbox
        .run(format!("mpirun -np 2 --timeout 1 {ignores_sigterm}"))
        .exits_with(110)
        .says("time limit of 1 s");
    sandbox.run("MPIEXEC_TIMEOUT=1 mpirun -np 1 sleep 600").exits_with(110);
    assert_eq!(processes_in(&sandbox), []);
}

#[test]
fn signals_are_passed_on() {
    let sandbox = Sandbox::new();
    pretend_hosts(&sandbox, "");
    sandbox.write(
        "listen",
        r#"trap 'echo USR1' USR1; trap 'echo INT; exit' INT
           echo ready $OMPI_COMM_WORLD_RANK $$; while :; do sleep 0.1 & wait; done 2>/dev/null"#,
    );
    let grace = "--mca odls_base_sigkill_timeout 100";
    let mut job =
        sandbox.command(format!("mpirun {grace} -host localhost,far bash listen")).spawn();
    let far = process_of(1, &job.await_output("ready", 2));
    job.signal(Signal::SIGUSR1);
    job.await_output("USR1", 2);

    job.signal(Signal::SIGTSTP);
    eventually("the job stops", || stat_of(far, 0) == "T" && stat_of(job.pid(), 0) == "T");
    job.signal(Signal::SIGCONT);
    eventually("the job goes on", || stat_of(far, 0) != "T");

    job.signal(Signal::SIGINT);
    let job = job.finish().exits_with(130).says("the job was ended by SIGINT");
    assert_eq!(job.stdout.matches("INT").count(), 2);
}

#[test]
fn a_hang_up_is_ignored_under_nohup() {
    let sandbox = with_actor();
    let job = sandbox.spawn_until("nohup mpirun -np 2 ./actor ready await-go", "ready", 2);
    job.signal(Signal::SIGHUP);
    sandbox.write("go", "");
    job.finish().succeeds();
}

#[test]
fn no_process_file_or_shared_memory_outlasts_any_ending() {
    let sandbox = with_actor();
    pretend_hosts(&sandbox, "");
    // Each rank starts a daemon, and runs its program from a script. `TMPDIR` gets the copy of that.
    sandbox.write("rank", "#!/bin/sh\nsetsid sleep 600 >/dev/null 2>&1 &\n./actor init swap=9 ready await-go finalize\n");
    sandbox.run("chmod +x rank; mkdir tmp").succeeds();
    let options = "-np 6 -host localhost,a,b --preload-binary --mca routed_radix 1";
    let line =
        format!("TMPDIR=$PWD/tmp mpirun {options} --mca btl_sm_backing_directory $PWD/tmp ./rank");
    let files = || fs::read_dir(sandbox.path("tmp")).unwrap().count();

    for (ending, status) in
        [("Ctrl-C", 130), ("kill a rank", 137), ("kill mpirun", 137), ("finish", 0)]
    {
        let mut job = sandbox.command(&line).spawn();
        let output = job.await_output("ready", 6);
        assert_eq!(files(), 2, "only the two preloaded copies have names");
        match ending {
            "Ctrl-C" => nix::sys::signal::killpg(job.pid(), Signal::SIGINT).unwrap(),
            "kill a rank" => kill(parent_of(process_of(4, &output)), Signal::SIGKILL).unwrap(),
            "kill mpirun" => job.signal(Signal::SIGKILL),
            _ => sandbox.write("go", ""),
        }
        job.finish().exits_with(status);
        await_no_process(&sandbox);
        assert_eq!(files(), 0, "{ending}");
    }
}

#[test]
fn ranks_die_with_their_agent() {
    let sandbox = with_actor();
    let mut job = sandbox.command("mpirun -np 2 ./actor init ready hang").spawn();
    kill(parent_of(process_of(0, &job.await_output("ready", 2))), Signal::SIGKILL).unwrap();
    job.finish().fails_with("lost the agent");
    await_no_process(&sandbox);
}

#[test]
fn usage_has_a_row_for_each_rank() {
    let uses_50_mb = "dd if=/dev/zero of=/dev/null bs=50M count=20 status=none";
    let job = Sandbox::new()
        .run(format!("mpirun --report-usage -np 1 true : -np 1 {uses_50_mb}"))
        .succeeds();
    let rows: Vec<Vec<&str>> =
        job.stderr.lines().skip(1).map(|row| row.split_whitespace().collect()).collect();
    let figure = |rank: usize, column: usize| rows[rank][column].parse::<f64>().unwrap();
    assert_eq!([rows[0][0], rows[1][0], rows[1][1]], ["0", "1", &this_host()]);
    assert!(figure(0, 4) < 20_000.0 && figure(1, 4) > 50_000.0, "{}", *job);
    assert!(figure(1, 2) + figure(1, 3) > figure(0, 2) + figure(0, 3), "{}", *job);
}

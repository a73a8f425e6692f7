//! `MPI_Init`, with and without `mpirun`.

use std::time::Duration;

use k2mpi_tests::Sandbox;

use super::{this_host, unshare, with_actor};

#[test]
fn a_thousand_jobs_start_and_finish() {
    let line = "for _ in $(seq 1000); do mpirun -np 4 ./actor init finalize || exit; done";
    with_actor().command(line).deadline(Duration::from_secs(280)).run().succeeds().quietly();
}

#[test]
fn a_program_without_mpirun_is_a_job_of_one() {
    let expected = format!("rank 0 of 1, program 0, on {}\n", this_host());
    let sandbox = with_actor();
    assert_eq!(sandbox.run("./actor init say finalize").succeeds().quietly().stdout, expected);
    sandbox.run("./actor init abort=5").exits_with(5).says("aborted");
}

#[test]
fn a_rank_on_one_node_has_one_thread_and_under_1_mib_of_data() {
    let job = with_actor()
        .run("mpirun -np 2 ./actor init swap=2 0:status finalize")
        .succeeds()
        .prints("Threads:\t1\n");
    let kib = |field| {
        let value = job.stdout.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        value.trim_end_matches("kB").trim().parse::<u32>().unwrap()
    };
    // The rest of what is resident is code, whose size depends on the build's profile.
    assert!(kib("RssAnon:") + kib("RssShmem:") < 1024, "{}", *job);
}

#[test]
fn a_progress_thread_comes_on_request() {
    let line = "mpirun --mca progress_thread 1 -np 2 ./actor init swap=100000 0:status finalize";
    with_actor().run(line).succeeds().prints("Threads:\t2\n").quietly();
}

#[test]
fn a_progress_thread_lets_any_thread_call_as_the_level_then_says() {
    let line = r#"mpicc -pthread "$REPOSITORY/tests/c/promoted.c" -o promoted &&
        mpirun --mca progress_thread 1 --bind-to none -np 1 ./promoted"#;
    Sandbox::new().run(line).succeeds().prints("ok\n").quietly();
}

#[test]
fn too_little_shared_memory_is_a_message_with_the_size_needed() {
    let sandbox = with_actor();
    let job =
        "mpirun -np 4 --mca btl_sm_backing_directory $PWD/small ./actor init swap=100000 finalize";
    let line = format!("mkdir small && mount -t tmpfs -o size=1m none small && {job}");
    let job = sandbox
        .run(format!("{} sh -c '{line}'", unshare("--mount")))
        .exits_with(1)
        .says("No space left");
    let (_, rest) = job.stderr.split_once("cannot get ").unwrap();
    let (needed, _) = rest.split_once(" KiB of shared memory").unwrap();
    assert!(needed.parse::<u32>().unwrap() > 1024, "{}", *job);
}

#[test]
fn hundreds_of_ranks_fit_under_the_usual_limit_on_files() {
    let job = Sandbox::new()
        .run("ulimit -Sn 256; mpirun -np 200 --mca btl self sh -c 'ulimit -Sn'")
        .succeeds();
    assert_eq!(job.stdout, "256\n".repeat(200));
}

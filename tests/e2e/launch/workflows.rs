//! Jobs that connect to and spawn each other.

use k2mpi_tests::{Outcome, Running, Sandbox};
use nix::sys::signal::Signal;

use super::await_no_process;
use super::network::on_three_hosts;

const SOURCE: &str = "tests/c/workflow.c";

fn server(sandbox: &Sandbox, clients: u32) -> Running {
    sandbox.spawn_until(format!("mpirun -np 2 ./workflow serve {clients}"), "open", 1)
}

/// Where the spawned ranks ran.
fn children(job: &Outcome) -> Vec<&str> {
    job.sorted_lines().into_iter().filter_map(|line| line.strip_prefix("child on ")).collect()
}

#[test]
fn separately_started_jobs_connect_by_a_published_name() {
    let sandbox = Sandbox::with(SOURCE);
    let server = server(&sandbox, 3);
    sandbox.run("mpirun -np 3 ./workflow connect").succeeds().prints("3 met 2").quietly();
    sandbox.run("./workflow connect").succeeds().prints("1 met 2").quietly();
    sandbox.run("mpirun --sim cartridge -np 4 ./workflow connect").succeeds().prints("4 met 2");
    let lines = server.finish().succeeds().quietly();
    assert_eq!(lines.sorted_lines(), ["2 met 1", "2 met 3", "2 met 4", "open"]);
}

#[test]
fn the_profile_counts_what_is_sent_to_another_job() {
    let sandbox = Sandbox::with(SOURCE);
    let server = server(&sandbox, 1);
    sandbox
        .run("mpirun --profile -np 1 ./workflow connect")
        .succeeds()
        .says("\n0 -> 1 ")
        .says("tcp");
    server.finish().succeeds();
}

#[test]
fn a_death_ends_the_other_job_only_while_the_two_are_connected() {
    let sandbox = Sandbox::with(SOURCE);
    let server = server(&sandbox, 2);
    sandbox.run("./workflow connect late").exits_with(137).prints("1 met 2");
    // A loss is acted on after three seconds, and the server must still be there.
    sandbox.run("sleep 4; ./workflow connect early").exits_with(137);
    server.finish().fails_with("rank 0 of another job");
}

#[test]
fn a_name_goes_with_its_publisher_however_that_ends() {
    let sandbox = Sandbox::with(SOURCE);
    let first = server(&sandbox, 1);
    sandbox.run("./workflow serve 1").fails_with("it is published already");
    first.signal(Signal::SIGKILL);
    first.finish().exits_with(137);
    sandbox.run("./workflow connect").fails_with("it is not published");
    drop(server(&sandbox, 1));
}

#[test]
fn spawned_jobs_connect_to_each_other_and_may_outlive_their_parent() {
    let sandbox = Sandbox::with(SOURCE);
    let job = sandbox.run("mpirun -np 2 ./workflow spawn linger").succeeds().quietly();
    assert_eq!(job.stdout.matches("2 met 2").count(), 4);
    assert_eq!(job.stdout.matches("still here").count(), 4);
    await_no_process(&sandbox);
    sandbox.run("./workflow spawn | cat").succeeds().prints("1 met 2").quietly();
}

#[test]
fn spawned_ranks_take_the_free_slots_unless_a_host_is_named() {
    let sandbox = Sandbox::with(SOURCE);
    let job =
        sandbox.run("mpirun --sim cartridge -host c1n1:2,c1n2:1,c1n3:2 -np 1 ./workflow spawn");
    assert_eq!(children(&job.succeeds()), ["c1n1", "c1n2", "c1n3", "c1n3"]);
    let job = sandbox.run("mpirun --sim cartridge -np 1 ./workflow spawn '' c1n4");
    assert_eq!(children(&job.succeeds()), ["c1n4"; 4]);
}

#[test]
fn jobs_spawn_and_connect_across_a_network() {
    let script = "cable eth0 a 10.0.0.1/24 b 10.0.0.2/24
        mpirun -host a:1,b:4 -np 1 ./workflow spawn
        mpirun -host a ./workflow serve 1 >log &
        until grep -q open log; do sleep 0.1; done
        if mpirun -host b --mca dpm_network 0 ./workflow connect; then exit 1; fi
        mpirun -host b:3 ./workflow connect
        wait $!";
    let job = on_three_hosts(&Sandbox::with(SOURCE), script)
        .succeeds()
        .prints("3 met 1")
        .says("dpm_network");
    assert_eq!(children(&job), ["b"; 4]);
}

#[test]
fn the_death_of_a_spawned_rank_ends_all_with_the_cause() {
    let sandbox = Sandbox::with(SOURCE);
    let job = sandbox.run("mpirun -np 2 ./workflow spawn early").exits_with(137);
    job.says("mpirun: in a job that rank 0 spawned, rank ").says("was killed by signal 9");
    await_no_process(&sandbox);
}

#[test]
fn what_cannot_be_done_is_refused_at_every_rank() {
    let sandbox = Sandbox::with(SOURCE);
    for launcher in ["mpirun -np 3", ""] {
        let job = sandbox.command(format!("{launcher} ./workflow refusals"));
        job.env("OMPI_MCA_plm_rsh_agent", "false").run().succeeds().quietly();
    }
}

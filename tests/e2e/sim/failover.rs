//! What ranks do when the fabric loses links: they take tcp, follow repaired routes, or end.

use std::time::Duration;

use k2mpi_model::{LinkKind, Report};
use k2mpi_tests::{Outcome, Sandbox};

use super::sandbox_with;

/// The promise is 10 s on an idle machine; this only tells an ending from a hang.
const DEADLINE: Duration = Duration::from_secs(120);

fn run(sandbox: &Sandbox, job: &str) -> Outcome {
    sandbox.command(format!("mpirun --sim-report report.json {job}")).deadline(DEADLINE).run()
}

#[test]
fn tcp_carries_a_pair_whose_only_link_is_cut() {
    let sandbox = sandbox_with(&["failover"]);
    // The cuts fall in a message from the heap, in one by RDMA, and in a put.
    for (btl, kind, bytes) in
        [("srio", "srio", "200k"), ("hlink", "hyperlink", "450k"), ("srio", "srio", "750k")]
    {
        let options = format!("--mca btl self,{btl},tcp --mca btl_base_verbose 1");
        let job = format!("--sim evm-pair {options} --sim-cut {kind},c1n1,c1n2,{bytes}");
        let outcome = run(&sandbox, &format!("{job} -np 2 ./failover 3"));
        outcome.succeeds().prints("checked").says("goes by way of tcp");
    }
}

#[test]
fn a_wildcard_receive_ends_the_job_while_the_other_rank_sleeps() {
    let options = "--sim evm-pair --mca btl self,srio --mca btl_fabric_patience 100ms";
    let job = format!("{options} --sim-cut srio,c1n1,c1n2,2k -np 2 ./failover waiting");
    run(&sandbox_with(&["failover"]), &job).fails_with("rank 1 on c1n2 is cut off");
}

#[test]
fn collectives_and_modelled_time_follow_the_repaired_routes() {
    let sandbox = sandbox_with(&["failover"]);
    let options = "--sim cartridge --mca btl self,srio --mca coll_base_verbose 1 --mca k2h_link_timeout 200ms";
    for (cut, changes) in [("srio,c1n1,c1n2,100k", true), ("srio,c1n1,c1n2", false)] {
        let job = run(&sandbox, &format!("{options} --sim-cut {cut} -np 4 ./failover 6"));
        let job = job.succeeds().prints("checked");
        let has_changed = job.stderr.contains("communicator 0 follows the fabric's new routes");
        assert_eq!(has_changed, changes, "a job that starts round a dead link has no need to");

        let report: Report = sandbox.read_json("report.json");
        let busy = |from, to| report.link(LinkKind::Srio, from, to).unwrap().busy_seconds.unwrap();
        assert!(busy("c1n1", "c1n2") == 0.0 && busy("c1n1", "c1n4") > 0.0);
    }
}

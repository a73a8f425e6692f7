//! What ranks do when the fabric loses links: they take tcp or end.

use std::time::Duration;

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

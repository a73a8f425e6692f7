//! Jobs that span a group with only Hyperlink and one with only SRIO.

use std::fs;

use k2mpi_model::Report;
use k2mpi_tests::Sandbox;
use nix::sys::signal::{Signal, kill};

use super::{await_no_process, processes_in, with_actor};

const MPIRUN: &str =
    r#"mpirun --sim "$REPOSITORY/tests/topologies/two-islands.json" --mca btl ^tcp"#;

/// What `all_pairs` sends each peer when its largest message has 300001 bytes.
const EACH_PAIR: u64 = 505_637;

/// The bytes that g1 and g2 each write over SRIO, while two ranks on either side all exchange.
fn forwarded(sandbox: &Sandbox, options: &str) -> [u64; 2] {
    let job = format!(
        "{MPIRUN} {options} --sim-report report -host h1,h2,s1,s2 -np 4 ./all_pairs 300001"
    );
    let job = sandbox.run(job).succeeds().quietly();
    assert_eq!(job.sorted_lines(), [&format!("checked {EACH_PAIR}"); 4]);
    let report: Report = sandbox.read_json("report");
    ["g1", "g2"].map(|node| {
        let links =
            report.links.iter().filter(|link| link.from == node && link.to.starts_with('s'));
        links.map(|link| link.write_bytes).sum()
    })
}

#[test]
fn parameters_choose_the_gateways_that_carry_the_job() {
    let sandbox = Sandbox::with("tests/c/all_pairs.c");
    let pairs = |options| forwarded(&sandbox, options).map(|bytes| bytes / EACH_PAIR);
    assert_eq!(pairs(""), [4, 0]);
    assert_eq!(pairs("--mca gateway_nodes g2"), [0, 4]);
    assert_eq!(pairs("--mca gateway_count 2"), [2, 2]);

    let job = |options| sandbox.run(format!("{MPIRUN} {options} -host h1,s1 -np 2 ./all_pairs 8"));
    job("--mca gateway_count 0").fails_with("is unreachable from rank");
    job("--mca gateway_nodes h2").fails_with("is unreachable from rank");
    job("--mca gateway_nodes g3").fails_with("gateway_nodes: ");
    job("--mca btl_base_verbose 1").succeeds().says("rank 1 on s1 by hlink and the gateway on g1");
}

#[test]
fn the_program_does_not_see_gateways_even_on_its_own_nodes() {
    let sandbox = with_actor();
    let job = format!("{MPIRUN} -host h1,g1,g2,s1 -np 8");
    sandbox.run(format!("{job} ./actor init swap=100000 finalize")).succeeds().quietly();
    let sizes = "sh -c 'echo $OMPI_COMM_WORLD_SIZE $OMPI_COMM_WORLD_LOCAL_SIZE'";
    assert_eq!(
        sandbox.run(format!("{job} {sizes}")).succeeds().quietly().sorted_lines(),
        ["8 2"; 8]
    );
    await_no_process(&sandbox);
}

#[test]
fn a_gateways_death_ends_the_job_with_the_cause() {
    let sandbox = with_actor();
    let line = format!("{MPIRUN} -host h1,s1 -np 2 ./actor init swap=1 ready hang");
    let job = sandbox.spawn_until(line, "ready", 2);
    let is_gateway = |process: &_| {
        fs::read(format!("/proc/{process}/cmdline")).is_ok_and(|it| it == b"k2mpi\0gateway\0")
    };
    kill(processes_in(&sandbox).into_iter().find(is_gateway).unwrap(), Signal::SIGKILL).unwrap();
    job.finish().exits_with(137).says("mpirun: the gateway on g1 was killed by signal 9");
    await_no_process(&sandbox);
}

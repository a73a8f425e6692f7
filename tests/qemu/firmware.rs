//! Bare-metal jobs, by `mpirun --qemu`.

use std::time::Duration;

use k2mpi_model::{Generation, LinkKind, Report};
use k2mpi_tests::{Outcome, Sandbox};

pub const NBODY: &str = r#""$CROSS/programs/examples/nbody""#;
pub const TEMPLATE: &str = r#""$CROSS/programs/template""#;
const EXCHANGE: &str = r#""$CROSS/programs/examples/exchange""#;

/// Each rank's block is 1,200 bytes, so with this EDMA carries it.
const HLINK: &str = "--mca btl hlink --mca btl_hlink_dma_threshold 1024";

pub fn mpirun(sandbox: &Sandbox, line: &str) -> Outcome {
    let line = format!("mpirun --timeout 240 --sim-report report --qemu {line}");
    sandbox.command(line).deadline(Duration::from_secs(270)).run()
}

fn report(sandbox: &Sandbox) -> Report {
    serde_json::from_str(&sandbox.read("report")).unwrap()
}

pub fn carried(report: &Report, kind: LinkKind) -> u64 {
    report.links.iter().filter(|link| link.kind == kind).map(|link| link.write_bytes).sum()
}

/// Runs `program` on four nodes, and checks it against one rank on this machine.
fn nbody(sandbox: &Sandbox, options: &str, program: &str) -> Report {
    sandbox.compile("examples/nbody.c");
    let expected = sandbox.run("./nbody 200 5").succeeds();
    let job = mpirun(sandbox, &format!("cartridge {options} {program} 200 5")).succeeds();
    assert_eq!(job.stdout, expected.stdout);
    report(sandbox)
}

fn nbody_over_hlink(sandbox: &Sandbox, board: Generation, program: &str) {
    let report = nbody(sandbox, &format!("--sim-board {board} {HLINK}"), program);
    assert_eq!(carried(&report, LinkKind::Srio), 0);
    for link in report.links.iter().filter(|link| link.kind == LinkKind::Hyperlink) {
        assert!(link.write_bytes > 0 && link.read_bytes > 0, "{link:?}");
    }
    assert!(report.nodes.iter().all(|node| node.edma_bytes >= 5 * 1200), "{report:?}");
}

fn nbody_over_srio(sandbox: &Sandbox, board: Generation, program: &str) {
    let report = nbody(sandbox, &format!("--sim-board {board} --mca btl srio"), program);
    assert_eq!(carried(&report, LinkKind::Hyperlink), 0);
    assert!(carried(&report, LinkKind::Srio) >= 5 * 12 * 1200);
    assert!(report.nodes.iter().any(|node| node.forwarded_packets > 0));
}

#[test]
fn rust_nbody_matches_the_host_over_hlink() {
    for board in [Generation::M800, Generation::Mainline] {
        nbody_over_hlink(&Sandbox::new(), board, NBODY);
    }
}

#[test]
fn rust_nbody_matches_the_host_over_srio() {
    for board in [Generation::M800, Generation::Mainline] {
        nbody_over_srio(&Sandbox::new(), board, NBODY);
    }
}

#[test]
fn c_nbody_matches_the_host_over_both() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("firmware", "examples/nbody.c");
    nbody_over_hlink(&sandbox, Generation::Sdk, "nbody.firmware");
    nbody_over_srio(&sandbox, Generation::Sdk, "nbody.firmware");
}

#[test]
fn a_diagonal_runs_through_nodes_that_have_no_rank() {
    let sandbox = Sandbox::new();
    // One way round may be ready only after the first messages, which must not decide the shares.
    let line = format!("cartridge --mca btl hlink -host c1n1,c1n3 {EXCHANGE} 200000 60");
    let job = mpirun(&sandbox, &line);
    job.succeeds().says("no rank runs here");
    for relay in ["c1n2", "c1n4"] {
        let report = report(&sandbox);
        let read = report.link(LinkKind::Hyperlink, "c1n3", relay).unwrap().read_bytes;
        // Each way round takes about half of the 12 MB.
        assert!((4_800_000..=7_200_000).contains(&read), "{read} bytes through {relay}");
    }
}

#[test]
fn the_template_runs_and_its_log_is_decoded() {
    let job = mpirun(&Sandbox::new(), &format!("cartridge --tag-output {TEMPLATE}"));
    job.succeeds()
        .prints("[1,2]<stdout>:c1n3 is rank 2 of 4; the ranks add up to 6\n")
        .says("INFO  my rank is 3\n");
}

#[test]
fn short_messages_do_not_touch_the_heap() {
    for btl in ["hlink", "srio", "hlink,srio"] {
        let job = mpirun(&Sandbox::new(), &format!("cartridge --mca btl {btl} {EXCHANGE} 8 100"));
        let expected =
            [0, 1, 2, 3].map(|rank| format!("rank {rank}: 100 rounds of 8 bytes, 0 allocations"));
        assert_eq!(job.succeeds().sorted_lines(), expected, "{btl}");
    }
}

/// It is later than its neighbours wait for a link, and than ranks bear silence.
#[test]
fn a_node_that_boots_late_joins() {
    let sandbox = Sandbox::new();
    let job = mpirun(&sandbox, &format!("cartridge --qemu-late c1n2,12 {NBODY} 40 2"));
    job.succeeds().prints("40 bodies, 2 steps").says("c1n1: waiting for rank 1 on c1n2");
}

#[test]
fn cutting_the_only_link_ends_the_job_and_names_it() {
    for (btl, kind, port) in
        [("hlink", "hyperlink", "Hyperlink port 0"), ("srio", "srio", "SRIO port 0")]
    {
        let options = format!("--mca btl {btl} --sim-cut {kind},c1n1,c1n2,2000000");
        let job = mpirun(&Sandbox::new(), &format!("evm-pair {options} {EXCHANGE} 50000 100000"));
        job.fails_with(&format!("c1n1: {port} is down"));
    }
}

#[test]
fn cutting_every_path_beyond_a_ranks_own_ports_ends_the_job() {
    let cuts = "--sim-cut srio,c1n2,c1n3,1000000 --sim-cut srio,c1n4,c1n3,1000000";
    let line = format!("cartridge --mca btl srio -host c1n1,c1n3 {cuts} {EXCHANGE} 50000 100000");
    mpirun(&Sandbox::new(), &line).fails_with("SRIO has lost").says("halted with status 1");
}

#[test]
fn traffic_goes_round_a_cut_link() {
    let line = format!("cartridge --sim-cut hyperlink,c1n1,c1n2,500000 {EXCHANGE} 50000 20");
    let job = mpirun(&Sandbox::new(), &line).succeeds().says("its traffic goes another way");
    assert_eq!(job.sorted_lines().len(), 4);
}

#[test]
fn four_nodes_survive_a_cut_of_their_srio_ring() {
    let options = "--mca btl srio --sim-cut srio,c1n1,c1n2,500000";
    let job = mpirun(&Sandbox::new(), &format!("cartridge {options} {EXCHANGE} 50000 20"));
    let job = job.succeeds().says("SRIO has lost the srio link between c1n1 (port 0) and c1n2");
    assert_eq!(job.sorted_lines().len(), 4);
}

#[test]
fn a_rank_that_computes_is_not_taken_for_lost() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("firmware", "tests/c/crash.c");
    mpirun(&sandbox, "evm-pair crash.firmware compute 8").succeeds();
}

#[test]
fn a_load_and_a_store_that_a_dead_window_refuses_are_survived() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("firmware", "tests/c/crash.c");
    let line = "evm-pair --sim-cut hyperlink,c1n1,c1n2 crash.firmware touch 0x40000000";
    mpirun(&sandbox, line).succeeds().prints("about to touch");
}

#[test]
fn a_crash_is_reported_and_ends_the_job() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("firmware", "tests/c/crash.c");
    for (action, status, report) in [
        ("read 0", 139, "c1n2: bad access to 0x00000000 at pc 0x800"),
        ("recurse", 139, "c1n2: bad access to 0x813FF"),
        ("trap", 139, "c1n2: undefined instruction at pc 0x800"),
        ("abort", 7, "c1n2: rank 1 aborted the job"),
        ("leave", 1, "c1n2: the program ended without finalising MPI"),
        // What is no register, and a register of a port that is off.
        ("read 0x02910000", 1, "read of SRIO register 0x0291_0000: no such register"),
        ("read 0x21400108", 1, "read of Hyperlink 1 register 0x2140_0108"),
    ] {
        let job = mpirun(&sandbox, &format!("evm-pair crash.firmware {action}"));
        job.exits_with(status).prints("about to").says(report);
    }
}

#[test]
fn a_job_that_overruns_is_switched_off() {
    let line = format!("mpirun --qemu evm-pair --timeout 2 --qemu-late c1n2,1000 {NBODY} 10");
    Sandbox::new().run(line).exits_with(110).says("the job has had its 2 s");
}

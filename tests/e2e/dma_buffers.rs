//! Buffers from `MPI_Alloc_mem`, on virtual SoCs.

use k2mpi_model::{Generation, Report};
use k2mpi_tests::Sandbox;

/// What the two ranks of `dma_buffers` send in all.
const PAYLOAD: u64 = 12 << 20;

const SOURCE: &str = "tests/c/dma_buffers.c";

/// The bytes that a job wrote to the links beyond its payload.
fn overhead(sandbox: &Sandbox, options: &str) -> u64 {
    let job =
        format!("mpirun --sim evm-pair --sim-report report.json {options} -np 2 ./dma_buffers");
    assert_eq!(sandbox.run(job).succeeds().sorted_lines(), ["checked"; 2]);
    let report: Report = sandbox.read_json("report.json");
    report.links.iter().map(|link| link.write_bytes).sum::<u64>() - PAYLOAD
}

#[test]
fn long_messages_bypass_the_rings() {
    let sandbox = Sandbox::with(SOURCE);
    // In the rings, each 32 KiB would bring its headers and a credit.
    assert!(
        overhead(&sandbox, "--mca btl self,hlink --mca btl_fabric_direct_threshold 2m") > 16_000
    );
    for board in Generation::ALL {
        for btls in ["hlink", "srio", "hlink,srio"] {
            let options = format!("--sim-board {board} --mca btl self,{btls}");
            assert!(overhead(&sandbox, &options) < 10_000, "{options}");
        }
    }
}

#[test]
fn a_buffer_that_shares_its_lines_is_right_on_every_board() {
    let sandbox = Sandbox::with(SOURCE);
    for board in Generation::ALL {
        let job = format!("mpirun --sim evm-pair --sim-board {board} -np 2 ./dma_buffers heap");
        assert_eq!(sandbox.run(job).succeeds().sorted_lines(), ["checked"; 2]);
    }
}

#[test]
fn dma_buffers_cross_a_diagonal_a_cut_and_to_the_heap() {
    let sandbox = Sandbox::with(SOURCE);
    for place in ["cartridge -host c1n1,c1n3", "evm-pair --sim-cut hyperlink,c1n1,c1n2,1500000"] {
        let job =
            format!("mpirun --sim {place} --mca btl self,hlink,srio -np 2 ./dma_buffers heap");
        assert_eq!(sandbox.run(job).succeeds().sorted_lines(), ["checked"; 2]);
    }
}

/// Runs `one_dma_buffer`, which checks its own bytes and how many of them each rank has copied.
fn with_one_dma_buffer(sandbox: &Sandbox, options: &str, argument: &str) -> Report {
    let job = format!("mpirun --sim {options} --sim-report report.json -np 2 ./one_dma_buffer");
    assert_eq!(
        sandbox.run(format!("{job} {argument}")).succeeds().stdout,
        "checked\n",
        "{options}"
    );
    sandbox.read_json("report.json")
}

#[test]
fn the_only_side_that_has_dma_memory_copies_nothing() {
    let sandbox = Sandbox::with("tests/c/one_dma_buffer.c");
    for options in [
        "evm-pair --sim-board m800 --mca btl self,hlink",
        "evm-pair --sim-board sdk --mca btl self,hlink,srio",
        "evm-pair --sim-board mainline --mca btl self,srio",
        "cartridge -host c1n1,c1n3 --mca btl self,srio",
    ] {
        with_one_dma_buffer(&sandbox, options, "");
    }
}

#[test]
fn a_message_that_rdma_declines_leaves_the_pipeline_for_the_rings() {
    let sandbox = Sandbox::with("tests/c/one_dma_buffer.c");
    for options in [
        "evm-pair --mca btl self,hlink --mca btl_fabric_direct_threshold 2m",
        "evm-pair --mca btl self,hlink --sim-behaviour no-edma-to-port-0",
        "cartridge -host c1n1,c1n3 --mca btl self,srio --sim-behaviour reordered-writes",
    ] {
        with_one_dma_buffer(&sandbox, options, "fragments");
    }
}

#[test]
fn a_message_through_a_bounce_buffer_fails_if_its_peer_is_lost() {
    let sandbox = Sandbox::with("tests/c/one_dma_buffer.c");
    for after in ["500k", "5000k"] {
        let options = "--sim evm-pair --mca btl self,hlink --mca btl_fabric_patience 100ms";
        let cut = format!("--sim-cut hyperlink,c1n1,c1n2,{after}");
        sandbox
            .run(format!("mpirun {options} {cut} -np 2 ./one_dma_buffer"))
            .fails_with("== MPI_SUCCESS");
    }
}

#[test]
fn a_message_through_a_bounce_buffer_is_whole_after_an_outage() {
    let sandbox = Sandbox::with("tests/c/one_dma_buffer.c");
    // Each rank sends about 4.6 MB, rank 0 first. With both transports, the link stays down.
    for (btls, cut) in [
        ("hlink", "hyperlink,c1n1,c1n2,500k,30ms"),
        ("hlink", "hyperlink,c1n1,c1n2,5000k,30ms"),
        ("srio", "srio,c1n1,c1n2,500k,30ms"),
        ("srio", "srio,c1n1,c1n2,5000k,30ms"),
        ("hlink,srio", "hyperlink,c1n1,c1n2,200k"),
    ] {
        let options = format!("evm-pair --mca btl self,{btls} --sim-cut {cut}");
        let report = with_one_dma_buffer(&sandbox, &options, "");
        assert!(report.links.iter().any(|link| link.cuts > 0), "{options}");
    }
}

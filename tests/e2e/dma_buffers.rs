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

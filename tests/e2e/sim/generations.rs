//! Messages, windows and DSPs on each generation of board. The other tests use only the default,
//! and at greater length.

use k2mpi_model::Generation::{self, Mainline};
use k2mpi_tests::{Outcome, Sandbox};

use super::sandbox_with;

on_each_board!(all_pairs, one_sided, dsps);

fn mpirun(sandbox: &Sandbox, board: Generation, job: &str) -> Outcome {
    sandbox.run(format!("mpirun --sim-board {board} --sim {job}"))
}

fn all_pairs(board: Generation) {
    let sandbox = sandbox_with(&["all_pairs"]);
    // A cartridge has neighbours, diagonals and forwarded routes.
    for (btl, ranks) in [("hlink", 4), ("srio", 4), ("sm,hlink,srio", 6)] {
        let job = format!("cartridge --mca btl self,{btl} -np {ranks} ./all_pairs 400000");
        let outcome = mpirun(&sandbox, board, &job).succeeds().quietly();
        assert_eq!(outcome.sorted_lines(), vec!["checked 505637"; ranks]);
    }
}

fn one_sided(board: Generation) {
    let sandbox = sandbox_with(&["one_sided"]);
    for (btl, hosts, arguments) in [
        ("hlink", "c1n1,c1n2", "busy allocated"),
        ("hlink", "c1n1,c1n2", "erroneous alloc_mem"),
        ("hlink", "c1n1,c1n3", "busy dynamic"),
        ("srio", "c1n1,c1n3", "busy allocated"),
        ("srio", "c1n1,c1n2", "busy alloc_mem"),
    ] {
        let job =
            format!("cartridge --mca btl self,{btl} -host {hosts} -np 2 ./one_sided {arguments}");
        mpirun(&sandbox, board, &job).succeeds().prints("checked").quietly();
    }
    sandbox.compile("examples/stencil.c");
    let stencil = mpirun(&sandbox, board, "cartridge -np 8 ./stencil 8 30").succeeds();
    stencil.prints("30 steps: 0 cells differ").quietly();
}

fn dsps(board: Generation) {
    let sandbox = sandbox_with(&["dsp/coherence", "dsp/traffic", "dsp/unattended"]);
    sandbox.compile_kernels("tests/c/dsp/kernels.c");
    let job = |rest: &str| {
        mpirun(
            &sandbox,
            board,
            &format!("evm-pair --dsp-image kernels.dsp --mca dsp_cores 0-1 {rest}"),
        )
    };
    // Only CMEM shares out the MSMC SRAM, and mainline has none.
    let memory = if board == Mainline { "ddr" } else { "msmc" };
    for (signal, channel, ranks) in [("ipc", "ddr", 1), ("queue", memory, 2), ("poll", "ddr", 2)] {
        let options = format!("--mca dsp_signal {signal} --mca dsp_channel_memory {channel}");
        let outcome = job(&format!("{options} -np {ranks} ./coherence ddr {memory}"));
        assert_eq!(outcome.succeeds().quietly().sorted_lines(), vec!["coherent"; ranks]);
    }
    for (btl, far) in [("hlink", "ddr"), ("srio", memory)] {
        let outcome = job(&format!("--mca btl self,{btl} -np 2 ./traffic ddr {far}"));
        outcome.succeeds().quietly().prints("send 0: 1 direct\n").prints("kernels 1: 2 direct\n");
    }
    job("--mca progress_thread 1 -np 2 ./unattended").succeeds().quietly().prints("played");
    if board == Mainline {
        job("-np 1 ./coherence msmc").fails_with("there is no MSMC SRAM for this rank");
    }
}

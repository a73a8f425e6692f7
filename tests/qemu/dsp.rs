//! Bare-metal ranks, which boot modelled DSPs through the PSC and the boot-address registers.

use k2mpi_tests::Sandbox;

use crate::firmware::mpirun;

fn sandbox_with(program: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("firmware", &format!("tests/c/dsp/{program}.c"));
    sandbox.compile_kernels("tests/c/dsp/kernels.c");
    sandbox
}

#[test]
fn dsps_on_two_nodes_swap_buffers_with_no_copy() {
    let sandbox = sandbox_with("traffic");
    for (board, btl, signal, memories) in [
        ("m800", "hlink", "ipc", "ddr ddr"),
        ("sdk", "srio", "queue", "msmc ddr"),
        ("mainline", "hlink", "ipc", "ddr ddr"),
    ] {
        let options = format!("--mca btl {btl} --mca dsp_signal {signal} --dsp-image kernels.dsp");
        let line = format!("evm-pair --sim-board {board} {options} traffic.firmware {memories}");
        let job = mpirun(&sandbox, &line);
        job.succeeds().prints("send 0: 1 direct\n").prints("kernels 1: 2 direct\n");
    }
}

#[test]
fn dma_memory_grows_into_the_ddr_above_the_arena() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("firmware", "tests/c/pool.c");
    sandbox.compile_kernels("tests/c/dsp/kernels.c");
    let first_gib = "-Wl,--defsym=k2mpi_ddr_end=0xC0000000";
    sandbox.cross_run(
        "firmware",
        &format!(r#"mpicc "$REPOSITORY/tests/c/pool.c" {first_gib} -o small"#),
    );
    let run = |line: &str| mpirun(&sandbox, &format!("evm-pair --dsp-image kernels.dsp {line}"));

    let steps = "take=1200 exchange free dsp=1200 kernel exchange";
    let job = run(&format!("--sim-board m800 --mca btl srio pool.firmware {steps}")).succeeds();
    assert!(!job.prints("all checked").stderr.contains("ordinary memory"));
    let job = run("--mca btl srio small take=180 exchange take=70").succeeds();
    job.prints("all checked").says("pool of 192 MiB, 12 MiB is free");
    run("-np 1 small dsp=190 kernel").succeeds().prints("all checked");
}

#[test]
fn kernels_have_edma_and_print_on_the_console_and_are_profiled() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("firmware", "tests/c/dsp/library.c");
    sandbox.compile_kernels("tests/c/dsp/library_kernels.c");
    let job =
        "evm-pair -np 1 --mca dsp_cores 0-1 --dsp-image kernels.dsp --profile library.firmware";
    let job = mpirun(&sandbox, &format!("{job} messages talk mistakes")).succeeds();
    job.prints("core 1, line 19: 0.1499 524288\n").prints("done").says("mean cycles");
}

#[test]
fn a_rank_uses_an_endpoint_and_is_told_of_an_overrun() {
    let sandbox = sandbox_with("endpoint");
    let job = r#""$REPOSITORY/examples/dsp/pipeline.json" --sim-board m800 -host c1n2 -np 1 \
        --sim-stream-rate 1m endpoint.firmware transfers overrun"#;
    mpirun(&sandbox, job).succeeds().prints("done");
}

#[test]
fn a_rank_survives_its_mistakes_and_its_cores_crashes() {
    let job = "evm-pair -np 1 --dsp-image kernels.dsp mistakes.firmware";
    mpirun(&sandbox_with("mistakes"), job).succeeds().prints("went on");
}

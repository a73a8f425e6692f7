//! What a kernel can call, and the examples that use it.

use std::fs;

use k2mpi_model::Report;
use k2mpi_tests::{Sandbox, repository};

use crate::dsp::mpirun;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with("tests/c/dsp/library.c");
    sandbox.compile_kernels("tests/c/dsp/library_kernels.c");
    sandbox
}

#[test]
fn cores_meet_copy_and_pass_messages_of_any_shape() {
    let sandbox = sandbox();
    for options in [
        // Its U-Boot lets no DSP's EDMA snoop.
        "--sim-board m800 --mca btl self,hlink --mca dsp_cores 1-5 -np 2",
        "--mca btl self,srio --mca dsp_channel_memory msmc --mca dsp_cores 0-3 -np 4",
        "--mca k2h_edma_controller 2 -np 1",
    ] {
        let job = mpirun(&sandbox, &format!("{options} ./library cores copies messages"));
        job.succeeds().quietly().prints("done");
    }
}

#[test]
fn what_cores_print_reaches_the_output_in_whole_lines() {
    let job = mpirun(&sandbox(), "--mca dsp_cores 0-2 -np 1 ./library talk").succeeds().quietly();
    for core in 0..3 {
        let printed = job.stdout.lines().filter(|it| it.starts_with(&format!("core {core}, ")));
        let line = |n: u8| format!("core {core}, line {n:2}: {:.4} {}", f32::from(n).sin(), 1 << n);
        assert_eq!(Vec::from_iter(printed), Vec::from_iter((0..20).map(line)));
    }
    let unended = format!("{:0300}", -(1_i64 << 40));
    assert_eq!(job.stdout.lines().filter(|&it| it == unended).count(), 3);
}

#[test]
fn a_core_that_fails_leaves_no_other_waiting_and_no_copy_running() {
    let job = mpirun(&sandbox(), "--mca dsp_cores 0-2 -np 1 ./library mistakes");
    job.succeeds().prints("done");
}

#[test]
fn an_image_of_another_version_is_refused() {
    let sandbox = Sandbox::with("examples/dsp/scale.c");
    let build = r#"mkdir -p old/share/k2mpi && cp -r "$TREE/share/k2mpi/dsp" old/share/k2mpi &&
        sed -i '/define K2DSP_FORMAT/s/0x.*/0x4B324401u/' old/share/k2mpi/dsp/channel.h &&
        OPAL_PREFIX=old k2mpi cc --dsp --sim "$REPOSITORY/examples/dsp/kernels.c" -o kernels.dsp"#;
    sandbox.run(build).succeeds();
    mpirun(&sandbox, "--mca dsp_cores 0 -np 1 ./scale").fails_with("another version of k2mpi");
}

/// `K2MPI_FLOAT_STEP=1` tries every float, which takes hours.
#[test]
fn the_kernels_c_library_agrees_with_the_hosts() {
    let step = std::env::var("K2MPI_FLOAT_STEP").unwrap_or_default();
    let script = format!(
        r#"D="$TREE/share/k2mpi/dsp"
        cc -O1 -ffreestanding -fno-stack-protector -ffp-contract=off -nostdlib -r \
            "$D/format.c" "$D"/libc/*.c -o ours.o && objcopy --prefix-symbols=k2_ ours.o &&
        cc "$REPOSITORY/tests/c/dsp/libc.c" ours.o -lm -o libc && ./libc {step}"#
    );
    Sandbox::new().run(script).succeeds().prints("\n0 failures");
}

#[test]
fn a_kernel_may_have_its_own_standard_functions() {
    let sandbox = Sandbox::with("examples/dsp/scale.c");
    let source = r#"#include <k2dsp.h>
        float sqrtf(float x) { return x + 1; }
        int puts(const char *line) { return *line; }
        static int scale(const k2dsp_call *call) { return sqrtf(call->rank) != puts("\1"); }
        K2DSP_KERNELS(K2DSP_KERNEL(scale));"#;
    sandbox.write("own.c", source);
    sandbox.run("k2mpi cc --dsp --sim own.c -o kernels.dsp").succeeds();
    mpirun(&sandbox, "--mca dsp_cores 0 -np 1 ./scale").succeeds();
}

/// Runs an example on four nodes, and checks how few of the bytes that they exchange the A15s copy.
fn run_example(name: &str, n: u64, exchanged: u64) -> Report {
    let sandbox = Sandbox::with(&format!("examples/dsp/{name}.c"));
    let kernels = format!(r#""$REPOSITORY/examples/dsp/{name}_kernels.c""#);
    let flags = "-std=c99 -pedantic -Wall -Wextra -Werror -O3";
    sandbox.run(format!("k2mpi cc --dsp --sim {flags} {kernels} -o kernels.dsp")).succeeds();
    let options = "--sim cartridge --sim-report report --dsp-image kernels.dsp -np 4";
    let job = sandbox.run(format!("mpirun {options} ./{name} {n}")).succeeds().quietly();
    let job = job.prints(" is right");
    let numbers = job.stdout.split_whitespace().filter_map(|word| word.parse::<u64>().ok());
    let [moved, copied, ..] = Vec::from_iter(numbers)[..] else { panic!("{}", job.stdout) };
    // At this size, headers and start-up are about 0.4%. `scripts/demo tiled` requires 0.1%.
    assert!(moved >= exchanged && copied < exchanged / 50, "{}", job.stdout);
    sandbox.read_json("report")
}

#[test]
fn the_fft_turns_its_corner_by_dma() {
    const N: u64 = 1024;
    run_example("fft", N, 8 * N * N);
}

#[test]
fn the_sgemm_reads_its_operands_fewer_than_n_by_64_times() {
    const N: u64 = 1024;
    const MATRIX: u64 = 4 * N * N;
    let report = run_example("sgemm", N, 2 * MATRIX);
    let read: u64 = report.nodes.iter().flat_map(|node| node.dsp_read_bytes).sum();
    assert!((2 * MATRIX..=N / 64 * MATRIX).contains(&read), "{} times", read / MATRIX);
}

/// Each listing that starts with a file's name is saved, and the commands after it are run.
#[test]
fn the_manuals_first_steps_give_what_it_says() {
    let page = fs::read_to_string(repository().join("docs/dsp.md")).unwrap();
    let steps = page.split("\n## ").find(|it| it.starts_with("From an empty file")).unwrap();
    let (sandbox, mut output, mut checked) = (Sandbox::new(), String::new(), 0);
    for block in steps.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("c", code) => sandbox.write(code.split_whitespace().nth(1).unwrap(), code),
            ("bash", line) => output.clone_from(&sandbox.run(line).succeeds().quietly().stdout),
            (_, shown) => {
                assert!(shown.lines().all(|it| output.lines().any(|line| line == it)), "{output}");
                checked += 1;
            }
        }
    }
    assert_eq!(checked, 2);
}

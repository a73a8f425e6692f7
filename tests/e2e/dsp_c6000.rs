//! The images that go on boards, in the interpreter.
//!
//! `scripts/test c6000` has the compiler, and runs the ignored tests. It also runs the other tests
//! of DSPs again, with their kernels built for the C6000.

use k2mpi_tests::{Sandbox, labelled_line};

use crate::dsp::mpirun;

pub const KERNELS: &str = "tests/c6000/kernels.c";

/// An image whose code is `words`, from the start of L2.
fn image(words: &[u32]) -> Vec<u8> {
    const L2: u32 = 0x80_0000;
    const TI_C6000: u32 = 140;
    let bytes = 4 * words.len() as u32;
    let identity = [u32::from_le_bytes(*b"\x7FELF"), 0x01_0101, 0, 0];
    let header = [2 | TI_C6000 << 16, 1, L2, 52, 0, 0, 52 | 32 << 16, 1, 0];
    let segment = [1, 84, L2, L2, bytes, bytes, 5, 4];
    [&identity[..], &header, &segment, words]
        .concat()
        .into_iter()
        .flat_map(u32::to_le_bytes)
        .collect()
}

#[test]
fn a_core_boots_the_code_that_was_loaded_and_names_what_it_cannot_run() {
    let sandbox = Sandbox::with("examples/dsp/scale.c");
    // A branch over one DOTPU4 to another.
    let (branch, nop_5, dotpu4) = (0x190, 0x8000, 0x028C_81B0);
    sandbox.write("kernels.dsp", image(&[branch, nop_5, dotpu4, dotpu4, 0, 0, 0, 0]));
    mpirun(&sandbox, "--mca dsp_cores 5 -np 1 ./scale")
        .fails_with("DSP 5 stopped: the interpreter lacks the instruction dotpu4 (0x028c81b0)")
        .says("PC 0x80000C");
}

#[test]
#[ignore = "it needs tic6x-elf-gcc"]
fn a_fault_has_its_function_and_source_line() {
    let sandbox = Sandbox::with("tests/c/dsp/checks.c");
    sandbox.run(format!(r#"k2mpi cc --dsp "$REPOSITORY/{KERNELS}" -o kernels.dsp"#)).succeeds();
    let run =
        |kernel| mpirun(&sandbox, &format!("--mca dsp_cores 0-1 -np 1 ./checks {kernel} 128"));
    run("started").succeeds().quietly();
    for (kernel, cause) in [
        ("unknown", "lacks the instruction xpnd2"),
        ("misaligned", "is not aligned for an access of 4 bytes"),
        ("over_code", "wrote over its code, at 0x800004"),
        ("in_cache", "used 0x8C0000, in the part of L2 that is cache"),
        ("uncached", "the model has only cached DDR"),
    ] {
        let place = format!("in {kernel} at {} (PC 0x80", labelled_line(KERNELS, kernel));
        run(kernel).fails_with(cause).says(&format!("the kernel {kernel} on DSP")).says(&place);
    }
}

#[test]
#[ignore = "it needs tic6x-elf-gcc"]
fn the_examples_are_right_on_four_nodes() {
    // With the last options, GCC uses the loop buffer.
    for (name, n, options) in
        [("fft", 128, ""), ("sgemm", 128, ""), ("sgemm", 128, "-O3 -fmodulo-sched")]
    {
        let sandbox = Sandbox::with(&format!("examples/dsp/{name}.c"));
        let kernels = format!(r#""$REPOSITORY/examples/dsp/{name}_kernels.c""#);
        let flags = format!("-std=c99 -pedantic -Wall -Wextra -Werror {options}");
        sandbox.run(format!("k2mpi cc --dsp {flags} {kernels} -o kernels.dsp")).succeeds();
        // Older kernels' remoteproc needs the table to be in a segment.
        sandbox
            .run("tic6x-elf-readelf --segments kernels.dsp")
            .succeeds()
            .prints(" .resource_table ");
        let job = format!("mpirun --sim cartridge --dsp-image kernels.dsp -np 4 ./{name} {n}");
        sandbox.run(job).succeeds().quietly().prints(" is right");
    }
}

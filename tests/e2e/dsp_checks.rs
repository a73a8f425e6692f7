//! The model names what would go wrong on a board, and lets correct kernels be.

use k2mpi_tests::{Outcome, Sandbox, is_c6000, labelled_line};

use crate::dsp::{mpirun, sandbox_with};

const KERNELS: &str = "tests/c/dsp/checks_kernels.c";

fn checks() -> impl Fn(&str) -> Outcome {
    let sandbox = Sandbox::with("tests/c/dsp/checks.c");
    sandbox.compile_kernels(KERNELS);
    move |arguments| mpirun(&sandbox, &format!("--mca dsp_cores 3-4 -np 1 ./checks {arguments}"))
}

#[test]
fn two_writers_of_a_line_are_named_unless_they_take_turns() {
    let run = checks();
    for (kernel, byte) in [
        ("partial_sums", 128),
        ("flushed_sums", 0),
        ("after_a_barrier", 128),
        ("copy_and_store", 0),
        ("late_copy", 0),
    ] {
        run(&format!("{kernel} 256"))
            .fails_with(&format!("the cache line at byte {byte} of buffer 0, and so did DSP"))
            .says(&format!("the kernel {kernel} on DSP"))
            .says("DSP 3")
            .says("DSP 4");
    }
    for bytes in [256, 300_000] {
        run(&format!("in_turn {bytes} 3")).succeeds().quietly().prints("passed");
    }
}

#[test]
fn stray_writes_overflows_and_crashes_are_named() {
    let run = checks();
    let at = |label| format!(" at {}", labelled_line(KERNELS, label));
    for bytes in [400, 512, 300_032] {
        run(&format!("one_too_many {bytes}")).fails_with(&format!(
            "one_too_many on DSP 3 wrote past the end of buffer 0, to byte {bytes} of its {bytes}"
        ));
    }
    run("into_input 128")
        .fails_with("into_input on DSP 4 wrote to byte 20000 of buffer 1, which is read-only")
        .says(&at("read-only"));
    run("copy_too_many 512").fails_with("began an EDMA copy that wrote past the end of buffer 0");
    run("deep_stack 128").fails_with("overflowed its stack").says("the kernel deep_stack on DSP");
    run("null_store 128").fails_with("null_store on DSP 4 crashed").says(&at("null"));
    // A real core reports only the instruction, and not who called the library.
    let place = if is_c6000() { "libc/string.c:".to_owned() } else { at("memcpy") };
    run("null_copy 128").fails_with("null_copy on DSP 4 crashed").says(&place);
}

#[test]
fn an_image_needs_only_what_a_core_has() {
    let sandbox = Sandbox::new();
    let build = |body: &str, options: &str| {
        let source = format!("#include <k2dsp.h>\n{body}\nK2DSP_KERNELS(K2DSP_KERNEL(k));");
        sandbox.write("k.c", source);
        sandbox.run(format!("k2mpi cc --dsp --sim k.c {options} -o kernels.dsp"))
    };
    let calls = "void *malloc(size_t); double cbrt(double);
        int k(const k2dsp_call *call) { return !malloc(cbrt(call->core)); }";
    build(calls, "-lm").fails_with("undefined reference to `malloc'").says("`cbrt'");
    build(calls, "-lc").succeeds();
    build("char table[740 << 10]; int k(const k2dsp_call *call) { return table[call->core]; }", "")
        .succeeds();
    mpirun(&sandbox, "-np 1 true").fails_with("KiB, and a core's L2 memory has room for 736");
}

#[test]
fn memory_that_does_not_exist_cannot_be_registered() {
    mpirun(&sandbox_with("registered"), "-np 1 ./registered").succeeds().prints("passed");
}

//! Every cache operation of the DSP library is needed: a job fails without any one of them.

use k2mpi_tests::{Sandbox, is_c6000};

use crate::dsp_c6000;

/// How the lines start that ask for an operation, or carry one out.
const CALLS: [&str; 6] = [
    "k2dsp_write_back",
    "k2dsp_invalidate",
    "k2dsp_for_written_buffers(",
    "maintain(",
    "cache_operation(",
    "WRITE(XPFCMD",
];

/// The lines of `port.c` that set the caches up or wait for them, which only C6000 code needs. They
/// all come before `SIGNALS`.
const C6000_CALLS: [&str; 5] =
    ["MFENCE(", "k2dsp_fence(", "WRITE(L2CFG", "(void)READ(L2CFG", "WRITE(MAR"];
const SIGNALS: &str = "void k2dsp_await_signal(";

/// In an image, this comes before the number of the line to leave out.
const MARK: u32 = 0x5BA2_ED00;

/// The interpreter is slow, and the other files only call `port.c`.
fn is_tried(file: &str) -> bool {
    !is_c6000() || file == "port.c"
}

/// A copy of the library that can leave out any one operation, so that it is compiled only once.
/// Returns each operation's file and text.
fn instrument(sandbox: &Sandbox) -> Vec<(String, String)> {
    let copy = r#"mkdir -p copy/share/k2mpi && cp -r "$TREE/share/k2mpi/dsp" copy/share/k2mpi &&
        cd copy/share/k2mpi/dsp && ls *.c"#;
    let mut operations = Vec::new();
    for file in sandbox.run(copy).succeeds().stdout.lines().filter(|it| is_tried(it)) {
        let path = format!("copy/share/k2mpi/dsp/{file}");
        let mut source = String::from("extern volatile unsigned spared[2];\n");
        if file == "port.c" {
            source += &format!("volatile unsigned spared[2] = {{{MARK}, 0}};\n");
        }
        let mut takes_more = is_c6000();
        for line in sandbox.read(&path).lines() {
            takes_more &= !line.starts_with(SIGNALS);
            let mut calls = CALLS.iter().chain(C6000_CALLS.iter().filter(|_| takes_more));
            if line.starts_with(' ') && calls.any(|it| line.trim().starts_with(it)) {
                operations.push((file.to_owned(), line.trim().to_owned()));
                source += &format!("{{ if (spared[1] != {}) {line} }}\n", operations.len());
            } else {
                source += &format!("{line}\n");
            }
        }
        sandbox.write(&path, source);
    }
    operations
}

/// Copies an image to `spared.dsp`, with operation `number` left out.
fn spare(sandbox: &Sandbox, image: &str, number: u32) {
    let mut bytes = std::fs::read(sandbox.path(image)).unwrap();
    let words = [MARK, 0].map(u32::to_le_bytes).concat();
    let at = bytes.windows(8).position(|it| it == words).unwrap();
    bytes[at + 4..at + 8].copy_from_slice(&number.to_le_bytes());
    sandbox.write("spared.dsp", bytes);
}

/// Programs for which operations of each file matter: the image, the cores, and the command.
fn jobs_for(file: &str) -> Vec<[&'static str; 3]> {
    let coherence = ["kernels", "0", "coherence"];
    let copies = ["library_kernels", "0", "library copies"];
    match file {
        "barrier.c" => vec![["library_kernels", "0-1", "library cores"]],
        "copy.c" => vec![copies],
        "port.c" if is_c6000() => vec![["c6000", "0-1", "checks started 128"], coherence, copies],
        "port.c" => vec![coherence, copies],
        _ => vec![coherence],
    }
}

#[test]
fn no_write_back_or_invalidation_can_be_spared() {
    let sandbox = Sandbox::with("tests/c/dsp/coherence.c");
    sandbox.compile("tests/c/dsp/library.c");
    let operations = instrument(&sandbox);
    let compile = |source: &str, image| {
        let line = format!(
            r#"OPAL_PREFIX=copy k2mpi cc --dsp $SIM -O1 "$REPOSITORY/{source}" -o {image}"#
        );
        sandbox.run(line).succeeds();
    };
    for image in ["kernels", "library_kernels"] {
        compile(&format!("tests/c/dsp/{image}.c"), image);
    }
    if is_c6000() {
        sandbox.compile("tests/c/dsp/checks.c");
        compile(dsp_c6000::KERNELS, "c6000");
    }
    let run = |[image, cores, program]: [&str; 3], number: u32, options: &str| {
        spare(&sandbox, image, number);
        let job = format!("--dsp-image spared.dsp --mca dsp_cores {cores} -np 1 ./{program}");
        sandbox.run(format!("mpirun --sim evm-pair {options} {job}"))
    };
    // A barrier that never ends is no hang to dsp_timeout. The interpreter is slow, so there the
    // whole library is shown to pass within the same limits.
    let limits = if is_c6000() {
        "--mca dsp_timeout 20 --timeout 60"
    } else {
        "--mca dsp_timeout 1 --timeout 3"
    };
    for job in ["port.c", "barrier.c"].into_iter().filter(|it| is_tried(it)).flat_map(jobs_for) {
        run(job, 0, if is_c6000() { limits } else { "" }).succeeds();
    }
    for (number, (file, line)) in (1..).zip(&operations) {
        let fails = |job| run(job, number, limits).status != 0;
        assert!(jobs_for(file).into_iter().any(fails), "{file} works without {line}");
    }
    assert_eq!(operations.len(), if is_c6000() { 15 } else { 23 });
}

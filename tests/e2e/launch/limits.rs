//! Oversized input, very large counts, and full disks.

use k2mpi_tests::{Outcome, Sandbox};

use super::in_namespaces;

/// Caps memory, so that a command that ignored its size limit would fail with another message.
const LITTLE_MEMORY: &str = "ulimit -v 1500000;";

#[test]
fn an_endless_file_is_refused_with_its_limit() {
    let sandbox = Sandbox::new();
    for (line, limit) in [
        ("mpirun --hostfile /dev/zero true", "16 MiB"),
        ("mpirun --rankfile /dev/zero true", "16 MiB"),
        ("mpirun --app /dev/zero", "16 MiB"),
        ("mpirun --preload-files /dev/zero true", "256 MiB"),
        ("mpirun --mca mca_base_param_files /dev/zero true", "1 MiB"),
        ("mpirun --sim /dev/zero true", "8 MiB"),
        ("mpirun --sim evm-pair --dsp-image /dev/zero -np 1 true", "256 MiB"),
        ("k2mpi serdes /dev/zero", "4 MiB"),
    ] {
        sandbox.run(format!("{LITTLE_MEMORY} {line}")).fails_with(limit).says("/dev/zero");
    }
}

#[test]
fn too_many_lines_and_too_long_a_line_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("hosts", "a\n".repeat(250_001));
    sandbox.run("mpirun --hostfile hosts --do-not-launch true").fails_with("limit of 250000 lines");
    sandbox.write("app", format!("# first\n-np 1 true {}", "x".repeat(70_000)));
    sandbox.run("mpirun --app app").fails_with("line 2 is longer than the limit of 65536 bytes");
}

#[test]
fn preloaded_files_share_one_limit() {
    let line = "truncate -s 130M a b; mpirun --preload-files a,b --do-not-launch true";
    Sandbox::new().run(line).fails_with("pass 256 MiB together");
}

/// A mapper that is quadratic in the hosts would outlast the test's deadline.
#[test]
fn a_hundred_thousand_hosts_are_mapped() {
    let sandbox = Sandbox::new();
    sandbox.write("hosts", String::from_iter((0..100_000).map(|it| format!("node{it} slots=2\n"))));
    let job =
        sandbox.run("mpirun --hostfile hosts --do-not-launch --display-devel-map true | tail -3");
    job.succeeds().prints("node99999: 2 ranks").prints("rank 199999: true");
}

#[test]
fn windows_and_files_hold_no_spare_descriptor() {
    let sandbox = Sandbox::with("tests/c/many_objects.c");
    let job = r#"mpirun -np 2 --mca osc_persistent_directory "$PWD" ./many_objects descriptors"#;
    sandbox.run(job).succeeds().quietly();
}

#[test]
fn a_datatype_nests_a_hundred_thousand_deep_on_a_small_stack() {
    let sandbox = Sandbox::with("tests/c/many_objects.c");
    sandbox.run("ulimit -s 512; ./many_objects nesting").succeeds().quietly();
}

/// Runs `script` where the folder `disk` holds only `size`.
fn on_small_disk(sandbox: &Sandbox, size: &str, script: &str) -> Outcome {
    in_namespaces(
        sandbox,
        "--mount",
        &format!("mkdir -p disk; mount -t tmpfs -o size={size} small disk\n{script}"),
    )
}

const FULL: &str = "No space left on device";

#[test]
fn a_kept_cluster_names_a_disk_that_is_full_or_fills() {
    let sandbox = Sandbox::with("tests/c/stream.c");
    let job = "mpirun --sim evm-pair --sim-state disk/lab -host c1n1,c1n2 -np 2 ./stream 4 1000000";
    for size in ["4k", "16k", "200k", "1m"] {
        on_small_disk(&sandbox, size, job).fails_with(FULL);
    }
    // Here it is a rank that first touches a new page.
    let fill = "cat /dev/zero >disk/filler 2>/dev/null || true";
    let first = "mpirun --sim evm-pair --sim-state disk/lab -np 2 true";
    let filled = on_small_disk(&sandbox, "64m", &format!("{first}\n{fill}\n{job}"));
    assert!(!filled.fails_with(FULL).stderr.contains("SIGBUS"));
}

#[test]
fn shared_memory_and_persistent_windows_name_a_full_disk() {
    let sandbox = Sandbox::with("tests/c/persistent_window.c");
    for parameter in ["btl_sm_backing_directory", "osc_persistent_directory"] {
        let job =
            format!(r#"mpirun -np 3 --mca {parameter} "$PWD/disk" ./persistent_window write w"#);
        on_small_disk(&sandbox, "64k", &job).fails_with(FULL);
    }
}

//! The tree for ARM Linux. Its ranks run under qemu-arm, started by this machine's `mpirun`.

use k2mpi_tests::Sandbox;

const QEMU: &str = "qemu-arm -cpu cortex-a15 -L /usr/arm-linux-gnueabihf";

/// Runs a case of `portability.c` on each transport.
fn portability(case: &str, ranks: u32, transports: &[&str]) {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("armv7", "tests/c/portability.c");
    for btl in transports {
        let job =
            format!("mpirun -np {ranks} --mca btl self,{btl} {QEMU} ./portability.armv7 {case}");
        sandbox.run(job).succeeds().prints("ok").quietly();
    }
}

#[test]
fn a_million_short_messages_arrive_whole() {
    portability("short_messages", 2, &["sm"]);
}

#[test]
fn misaligned_values_are_sent_reduced_and_accumulated() {
    portability("misaligned", 3, &["sm", "tcp"]);
}

#[test]
fn structs_have_the_compilers_layout() {
    portability("structs", 2, &["sm", "tcp"]);
}

#[test]
fn every_basic_type_survives_external32() {
    portability("external32", 2, &["sm"]);
}

#[test]
fn a_byte_count_beyond_32_bits_is_an_error() {
    portability("overflow", 2, &["sm"]);
}

#[test]
fn a_type_of_addresses_may_straddle_2_gib() {
    portability("sign_change", 2, &["sm"]);
}

#[test]
fn all_pairs_exchange_messages_of_every_size() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("armv7", "tests/c/all_pairs.c");
    for btl in ["sm", "tcp"] {
        let job = format!("mpirun -np 3 --mca btl self,{btl} {QEMU} ./all_pairs.armv7 4194304");
        assert_eq!(sandbox.run(job).succeeds().sorted_lines().len(), 3);
    }
}

#[test]
fn files_pass_4_gib_and_are_locked_there() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("armv7", "tests/c/files.c");
    let job = format!("mpirun -np 4 {QEMU} ./files.armv7 large representations");
    sandbox.run(job).succeeds().quietly();
}

#[test]
fn nbody_gives_the_hosts_result_even_in_a_job_of_both_word_sizes() {
    let sandbox = Sandbox::new();
    sandbox.compile("examples/nbody.c");
    sandbox.cross_compile("armv7", "examples/nbody.c");
    let expected = sandbox.run("./nbody 300").succeeds();
    let arm = format!("{QEMU} ./nbody.armv7 300");
    for btl in ["sm", "tcp"] {
        for ranks in [format!("-np 4 {arm}"), format!("-np 2 {arm} : -np 2 ./nbody 300")] {
            let job = sandbox.run(format!("mpirun --mca btl self,{btl} {ranks}")).succeeds();
            assert_eq!(job.stdout, expected.stdout);
        }
    }
}

/// It is not linked, since zig would first have to build its C++ library.
#[test]
fn a_program_of_the_cxx_classes_compiles() {
    let source = "$REPOSITORY/tests/cxx/classes.cc";
    Sandbox::new()
        .run_cross_compiler(format!("$CROSS/armv7/cross/mpicxx -Wall -Werror -c {source}"));
}

#[test]
fn a_crash_and_a_fatal_error_print_their_stacks() {
    let sandbox = Sandbox::new();
    // With -fopenmp the compiler is GCC, and not zig.
    for option in ["", "-fopenmp"] {
        let source = "$REPOSITORY/tests/c/failures.c";
        sandbox.cross_run("armv7", &format!("mpicc -g {option} {source} -o failures"));
        for (kind, status) in [("segv", 139), ("restored", 139), ("truncate", 15)] {
            let job = sandbox.run(format!("ulimit -c 0; mpirun -np 2 {QEMU} ./failures {kind}"));
            job.exits_with(status).says(" fail at ").says(" main at ");
        }
    }
}

#[test]
fn mpifort_needs_no_writable_home() {
    let sandbox = Sandbox::new();
    sandbox.write("plain.f90", "use mpi\nend\n");
    let line = "$CROSS/armv7/cross/mpifort -fdefault-real-8 -c plain.f90";
    sandbox.run_cross_compiler(format!("env -u XDG_CACHE_HOME HOME=/dev/null TMPDIR=$PWD {line}"));
}

#[test]
fn nothing_needs_a_glibc_newer_than_2_19() {
    let sandbox = Sandbox::new();
    sandbox.cross_compile("armv7", "examples/nbody.c");
    for file in ["$CROSS/armv7/bin/k2mpi", "$CROSS/armv7/lib/libmpi_abi.so.1", "nbody.armv7"] {
        expect_old_glibc(&sandbox, file);
    }
}

fn expect_old_glibc(sandbox: &Sandbox, file: &str) {
    let needs = sandbox.run(format!(r#"readelf --wide --version-info "{file}""#)).succeeds();
    let minors = needs.stdout.split("Name: GLIBC_2.").skip(1).map(|rest| {
        rest.split(|it: char| !it.is_ascii_digit()).next().unwrap().parse::<u32>().unwrap()
    });
    assert!(matches!(minors.max(), Some(4..=19)), "{file}: {}", needs.stdout);
}

#[test]
fn openmp_programs_in_each_language_build_for_glibc_2_19() {
    let sandbox = Sandbox::new();
    for (wrapper, suffix) in [("mpicc", "c"), ("mpicxx", "c"), ("mpifort", "f90")] {
        let source = format!("$REPOSITORY/tests/openmp/threads.{suffix}");
        sandbox.cross_run("armv7", &format!("{wrapper} -fopenmp {source} -o threads"));
        expect_old_glibc(&sandbox, "threads");
        let job = sandbox.run(format!("mpirun -np 2 {QEMU} ./threads")).succeeds();
        assert_eq!(job.sorted_lines(), ["6 threads"; 2]);
    }
}

#[test]
fn mpi_f08_and_its_array_sections_work_on_32_bits() {
    let sandbox = Sandbox::new();
    for program in ["f08", "sections"] {
        sandbox.cross_run("armv7", &format!("mpifort -c $REPOSITORY/tests/fortran/{program}.f90"));
        sandbox.cross_run("armv7", &format!("mpifort {program}.o -o program"));
        expect_old_glibc(&sandbox, "program");
        sandbox.run(format!("mpirun -np 2 {QEMU} ./program")).succeeds().quietly();
    }
}

#[test]
fn the_boards_binary_plans_as_the_hosts_does_and_has_no_model() {
    let sandbox = Sandbox::new();
    let board = format!(r#"{QEMU} "$CROSS/armv7/bin/k2mpi""#);
    let [there, here] = [&*board, "k2mpi"].map(|k2mpi| {
        sandbox.run(format!("rm -rf .cache; {k2mpi} topo plan moonshot-12 --json")).succeeds()
    });
    assert_eq!(there.stdout, here.stdout);
    sandbox.run(format!("{board} run --sim cartridge true")).fails_with("--sim");
}

/// qemu-arm needs the newer calls itself, so this runs the same code as built for the host.
#[test]
fn jobs_run_without_the_system_calls_that_kernel_3_10_lacks() {
    let sandbox = Sandbox::new();
    sandbox.compile("tests/c/old_kernel.c");
    sandbox.compile("tests/c/all_pairs.c");
    for btl in ["sm", "tcp"] {
        let job = format!("./old_kernel mpirun -np 3 --mca btl self,{btl} ./all_pairs 300001");
        assert_eq!(sandbox.run(job).succeeds().quietly().sorted_lines().len(), 3);
    }
}

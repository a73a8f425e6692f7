//! The C library: its header, its symbols, its errors, and its compatibility with MPICH's standard ABI.

use std::collections::BTreeSet;
use std::fs;

use k2mpi_tests::{Sandbox, cache};

/// A sandbox where `mpich` leads to MPICH 5, and `sh mpich-cc` compiles for its standard ABI.
fn beside_mpich() -> Sandbox {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(cache().join("mpich"), sandbox.path("mpich")).unwrap();
    sandbox.write("mpich-cc", "MPICH_CC=gcc mpich/bin/mpicc_abi \"$@\"");
    sandbox
}

fn mpich_header() -> String {
    fs::read_to_string(cache().join("mpich/include/mpi_abi.h")).expect("scripts/test fetches MPICH")
}

fn runs(program: &str, ranks: u32) {
    let sandbox = Sandbox::with(&format!("tests/c/{program}.c"));
    sandbox.run(format!("mpirun -np {ranks} ./{program}")).succeeds().quietly();
}

#[test]
fn our_constants_are_those_of_mpich() {
    let header = mpich_header();
    let defined =
        header.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["#define", name, _, ..] | [name, "=", ..] => Some(name),
            _ => None,
        });
    let theirs: BTreeSet<_> = defined
        .filter(|name| name.starts_with("MPI_") && !name.contains(char::is_lowercase))
        .collect();
    let constants = k2mpi_spec::constants();
    assert_eq!(
        constants.iter().map(|constant| constant.name.as_str()).collect::<BTreeSet<_>>(),
        theirs
    );

    let layout = [
        "sizeof(MPI_Aint)",
        "sizeof(MPI_Count)",
        "sizeof(MPI_Offset)",
        "sizeof(MPI_Status)",
        "&((MPI_Status *)0)->MPI_TAG",
        "&((MPI_Status *)0)->MPI_ERROR",
    ];
    let show = |it: &str| format!("printf(\"{it} %ld %zu\\n\", (long)({it}), sizeof({it}));\n");
    let body: String = theirs.iter().copied().chain(layout).map(show).collect();
    let sandbox = beside_mpich();
    sandbox.write(
        "show.c",
        format!("#include <mpi.h>\n#include <stdio.h>\nint main(void) {{\n{body}}}"),
    );
    let ours = sandbox.run("mpicc show.c -o ours && ./ours").succeeds();
    let mpich = sandbox
        .run("sh mpich-cc show.c -o theirs && LD_LIBRARY_PATH=mpich/lib ./theirs")
        .succeeds();
    assert_eq!(ours.stdout.lines().count(), theirs.len() + layout.len());
    assert_eq!(ours.stdout, mpich.stdout);
}

/// C lets a function or typedef be declared twice only with the same type.
#[test]
fn our_prototypes_are_those_of_mpich() {
    let header = mpich_header();
    let declarations: Vec<_> =
        header.lines().filter(|line| line.contains(");") && !line.contains("MPIX_")).collect();
    assert!(declarations.len() > 2 * 662);
    let sandbox = Sandbox::new();
    sandbox.write("both.c", format!("#include <mpi.h>\n{}\n", declarations.join("\n")));
    sandbox.run("mpicc -std=c11 -c both.c").succeeds();
}

#[test]
fn one_binary_runs_on_both_libraries() {
    let sandbox = beside_mpich();
    sandbox.compile("examples/nbody.c");
    sandbox.run("sh mpich-cc -O1 $REPOSITORY/examples/nbody.c -o theirs -lm").succeeds();
    let expected = sandbox.run("./nbody 50").succeeds().prints("checksum");
    let on_ours = "mpirun -np 3 -x LD_LIBRARY_PATH=$TREE/lib ./theirs 50";
    let on_mpich = "UCX_TLS=sm,self FI_PROVIDER=shm UCX_MEM_EVENTS=no HYDRA_IFACE=lo \
                    LD_LIBRARY_PATH=$PWD/mpich/lib mpich/bin/mpiexec -n 2 ./nbody 50";
    for line in [on_ours, on_mpich] {
        assert_eq!(sandbox.run(line).succeeds().stdout, expected.stdout, "{line}");
    }
}

#[test]
fn every_function_is_exported_as_mpi_and_pmpi_and_no_other() {
    let sandbox = Sandbox::new();
    sandbox
        .run("objdump -p $TREE/lib/libmpi_abi.so | grep SONAME")
        .succeeds()
        .prints("libmpi_abi.so.1");
    let listing = sandbox.run("nm -D --defined-only $TREE/lib/libmpi_abi.so.1").succeeds();
    let exported: BTreeSet<String> =
        listing.stdout.lines().filter_map(|line| Some(line.split_once(" T ")?.1.into())).collect();
    let functions = [k2mpi_spec::functions(), k2mpi_spec::removed_functions()].concat();
    let with_pmpi = functions.into_iter().flat_map(|it| [format!("P{}", it.name), it.name]);
    let (fortran, c): (BTreeSet<String>, _) =
        exported.into_iter().partition(|it| it.starts_with(char::is_lowercase));
    let header = sandbox.run("cat $TREE/include/mpi-ext*.h").succeeds().stdout.clone();
    let extensions = header
        .split([' ', '\n'])
        .filter_map(|word| Some(word.split_once('(')?.0.to_owned()))
        .filter(|name| name.starts_with("MPIX_"));
    assert_eq!(c, with_pmpi.chain(extensions).collect());
    for routine in k2mpi_spec::fortran::routines() {
        for symbol in routine.bindings().map(|binding| routine.symbol(binding)) {
            assert!(
                fortran.contains(&symbol) && fortran.contains(&format!("p{symbol}")),
                "{symbol}"
            );
        }
    }
}

#[test]
fn a_program_built_for_mpich_finds_every_mpi_symbol_that_mpich_exports() {
    let sandbox = beside_mpich();
    let symbols =
        |lib| format!("<(nm -Dj --defined-only {lib}/libmpi_abi.so.1 | grep '^P*MPI_' | sort)");
    let missing =
        sandbox.run(format!("comm -23 {} {}", symbols("mpich/lib"), symbols("$TREE/lib")));
    assert_eq!(missing.succeeds().stdout, "");
    sandbox.run("sh mpich-cc $REPOSITORY/tests/c/mpi1_symbols.c -o theirs").succeeds();
    sandbox.run("LD_LIBRARY_PATH=$TREE/lib ./theirs").succeeds();
}

#[test]
fn no_function_is_missing() {
    assert_eq!(Sandbox::new().run("ompi_info --missing").succeeds().stdout, "");
}

#[test]
fn a_tool_replaces_functions_when_linked_or_preloaded() {
    let sandbox = Sandbox::with("examples/hello.c");
    let tool = "$REPOSITORY/tests/c/interposer.c";
    for line in [
        format!("mpicc $REPOSITORY/examples/hello.c {tool} -o linked && ./linked"),
        format!("mpicc -shared -fPIC {tool} -o tool.so && LD_PRELOAD=./tool.so ./hello"),
    ] {
        sandbox.run(line).succeeds().prints("rank 0 of 1").prints("2 calls");
    }
}

#[test]
fn programs_of_the_first_standard_build_in_every_dialect() {
    let sandbox = Sandbox::new();
    for compiler in
        ["mpicc -std=c89", "mpicc -std=c99", "mpicxx -std=c++98 -x c++", "mpicxx -x c++"]
    {
        let flags = "-pedantic -Wall -Wextra -Wundef -Werror";
        sandbox.run(format!("{compiler} {flags} $REPOSITORY/tests/c/mpi1.c && ./a.out")).succeeds();
    }
}

#[test]
fn bad_arguments_get_their_class_and_a_message() {
    let sandbox = Sandbox::with("tests/c/bad_arguments.c");
    sandbox.run("mpirun --mca mpi_strict 1 -np 2 ./bad_arguments").succeeds().quietly();
}

#[test]
fn errors_reach_the_handler_of_their_object() {
    runs("error_handlers", 1);
}

#[test]
fn threads_share_the_table_of_requests() {
    runs("many_requests", 1);
}

#[test]
fn the_fast_path_changes_no_result() {
    runs("fast_path", 2);
}

#[test]
fn by_default_an_error_ends_the_job_with_its_cause() {
    let sandbox = Sandbox::with("tests/c/misuse.c");
    let no_rank = "MPI_Send: there is no rank 7: ranks run from 0 to 1 (MPI_ERR_RANK)";
    sandbox.run("mpirun -np 2 ./misuse during").exits_with(6).says(no_rank);
    sandbox.run("./misuse before").fails_with("MPI_Send: MPI_Init has not been called");
    sandbox.run("./misuse after").fails_with("MPI_Send: MPI_Finalize has already been called");
}

#[test]
fn nbody_gives_one_result_at_any_number_of_ranks() {
    let sandbox = Sandbox::with("examples/nbody.c");
    let alone = sandbox.run("./nbody 101 20").succeeds().prints("101 bodies, 20 steps");
    let drift = alone.stdout.split("drift ").nth(1).and_then(|rest| rest.split(',').next());
    assert!(drift.unwrap().parse::<f64>().unwrap() < 1e-4, "{}", alone.stdout);
    for ranks in [2, 7] {
        assert_eq!(
            sandbox.run(format!("mpirun -np {ranks} ./nbody 101 20")).succeeds().stdout,
            alone.stdout
        );
    }
    sandbox.run("mpirun -np 2 ./nbody many").fails_with("usage: nbody BODIES");
}

#[test]
fn pingpong_reaches_its_largest_size() {
    let sandbox = Sandbox::with("examples/pingpong.c");
    sandbox.run("mpirun -np 3 ./pingpong 65536").succeeds().prints("\n     65536 ");
    sandbox.run("./pingpong").fails_with("it takes two ranks");
}

#[test]
fn pkg_config_gives_flags_that_work() {
    let sandbox = Sandbox::new();
    let ask = "PKG_CONFIG_PATH=$TREE/lib/pkgconfig pkg-config";
    sandbox.run(format!("{ask} --modversion k2mpi")).succeeds().prints(env!("CARGO_PKG_VERSION"));
    let build = format!("cc $REPOSITORY/examples/hello.c $({ask} --cflags --libs mpi)");
    sandbox.run(format!("{build} && mpirun -np 2 ./a.out")).succeeds().prints("rank 1 of 2");
}

#[test]
fn open_mpis_names_of_libraries_and_packages_work() {
    let sandbox = Sandbox::new();
    let libraries = "-lmpi_usempif08 -lmpi_usempi_ignore_tkr -lmpi_usempi -lmpi_mpifh -lmpi_f90 \
                     -lmpi_f77 -lmpi_cxx -lmpi -lopen-rte -lopen-pal";
    sandbox.run("mpicc -c $REPOSITORY/examples/hello.c").succeeds();
    for link in ["mpicc", "cc -L$TREE/lib -Wl,-rpath,$TREE/lib"] {
        let line = format!("{link} hello.o {libraries} && ./a.out && readelf -d a.out");
        let needed = sandbox.run(line).succeeds().prints("rank 0 of 1");
        assert_eq!(needed.stdout.matches("[libmpi").count(), 1, "{}", needed.stdout);
    }
    let packages = "mpi-c mpi-cxx mpi-fort ompi ompi-c ompi-cxx ompi-fort ompi-f77 ompi-f90 orte";
    for package in packages.split(' ') {
        let line = format!("PKG_CONFIG_LIBDIR=$TREE/lib/pkgconfig pkg-config --libs {package}");
        sandbox.run(line).succeeds().prints("-lmpi_abi");
    }
}

#[test]
fn cmake_finds_us_for_c_and_cxx() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.10)
         project(hello C CXX)
         find_package(MPI 5.0 REQUIRED COMPONENTS C CXX)
         add_executable(hello $ENV{REPOSITORY}/examples/hello.c)
         target_link_libraries(hello MPI::MPI_C)
         add_custom_target(run ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:hello>)",
    );
    sandbox.run("cmake -B build . && make -C build hello run").succeeds().prints("rank 1 of 2");
}

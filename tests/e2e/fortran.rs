//! `mpif.h`, `use mpi`, `use mpi_f08` and `mpifort`. MPICH's suite has the breadth.

use k2mpi_tests::Sandbox;

#[test]
fn a_fixed_form_program_of_the_first_standard_runs_and_is_profiled() {
    let sandbox = Sandbox::new();
    sandbox.run("mpif77 $REPOSITORY/tests/fortran/ring.f -o ring").succeeds();
    let job = sandbox.run("mpirun -np 3 --profile ./ring").succeeds();
    assert_eq!(
        job.says("\nMPI_Sendrecv ").says("\nMPI_Type_hvector ").sorted_lines(),
        ["hello 1"; 3]
    );
}

#[test]
fn the_module_converts_each_kind_of_argument_and_checks_types() {
    let sandbox = Sandbox::new();
    let compile = "mpifort -std=f2018 -Wall -Werror -O2";
    sandbox.run(format!("{compile} $REPOSITORY/tests/fortran/module.f90")).succeeds().quietly();
    sandbox.run("mpirun -np 2 ./a.out").succeeds().quietly();
    sandbox.write("wrong.f90", "use mpi\ncall MPI_Barrier(MPI_COMM_WORLD)\nend\n");
    sandbox.run("mpifort -c wrong.f90").fails_with("ierror");
}

#[test]
fn mpi_f08_has_typed_handles_callbacks_large_counts_and_array_sections() {
    let sandbox = Sandbox::new();
    for program in ["f08", "sections"] {
        let compile = "mpifort -std=f2018 -Wall -Werror -O2";
        sandbox
            .run(format!("{compile} $REPOSITORY/tests/fortran/{program}.f90"))
            .succeeds()
            .quietly();
        sandbox.run("mpirun -np 2 ./a.out").succeeds().quietly();
    }
    sandbox.write("wrong.f90", "use mpi_f08\ncall MPI_Barrier(MPI_GROUP_EMPTY)\nend\n");
    sandbox.run("mpifort -c wrong.f90").fails_with("mpi_barrier");
}

#[test]
fn mpi_f08_works_without_array_sections_on_another_compiler() {
    let sandbox = Sandbox::new();
    sandbox.write("sections.f90", "use mpi_f08\nprint *, MPI_SUBARRAYS_SUPPORTED\nend\n");
    let other = "export OMPI_FC='gfortran -U__GNUC__ -D__GNUC__=8'";
    let run = |source| sandbox.run(format!("{other}; mpifort {source} && mpirun -np 2 ./a.out"));
    assert_eq!(run("sections.f90").succeeds().sorted_lines(), [" F"; 2]);
    run("$REPOSITORY/tests/fortran/f08.f90").succeeds().quietly();
}

#[test]
fn the_installed_module_takes_keywords_and_has_the_handle_types() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "plain.f90",
        "use mpi
         type(MPI_Request) :: typed
         integer :: requests(1) = MPI_REQUEST_NULL, error
         call MPI_Init(ierror=error)
         call MPI_Waitall(1, array_of_statuses=MPI_STATUSES_IGNORE, array_of_requests=requests, ierror=error)
         typed%MPI_VAL = requests(1)
         print '(a, l1)', 'null ', typed == MPI_Request(MPI_REQUEST_NULL)
         call MPI_Finalize(error)
         end",
    );
    let compile = "gfortran plain.f90 -I$TREE/include -L$TREE/lib -Wl,-rpath,$TREE/lib -lmpi_abi";
    sandbox.run(format!("{compile} && ./a.out")).succeeds().quietly().prints("null T");
}

#[test]
fn the_installed_modules_refuse_other_sizes() {
    let sandbox = Sandbox::new();
    for module in ["mpi", "mpi_f08, only: MPI_REAL"] {
        sandbox.write("plain.f90", format!("use {module}\nend\n"));
        for option in ["default-real-8", "real-4-real-8", "real-8-real-4", "default-integer-8"] {
            sandbox
                .run(format!("gfortran -f{option} -c plain.f90 -I$TREE/include"))
                .fails_with("mpi_needs_");
        }
    }
}

#[test]
fn mpifort_needs_no_writable_home() {
    let sandbox = Sandbox::new();
    write_sum(&sandbox, "use mpi", "real(8)", "MPI_REAL8");
    for option in ["", "-fdefault-real-8"] {
        let line = format!("HOME=/dev/null mpifort {option} sum.f90 && mpirun -np 2 ./a.out");
        sandbox.run(line).succeeds().quietly().prints("24 T");
    }
}

#[test]
fn cmake_finds_the_header_and_the_modules() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.10)
         project(conversions Fortran)
         find_package(MPI REQUIRED)
         message(STATUS \"found ${MPI_Fortran_HAVE_F77_HEADER} ${MPI_Fortran_HAVE_F90_MODULE} \
         ${MPI_Fortran_HAVE_F08_MODULE}\")",
    );
    sandbox.run("cmake -B build .").succeeds().prints("found TRUE TRUE TRUE");
}

/// Writes `sum.f90`, which adds up two numbers of a type on each rank. It names a variable as an
/// intrinsic function that the header needs.
fn write_sum(sandbox: &Sandbox, binding: &str, of: &str, datatype: &str) {
    let program = format!(
        "{binding}
         integer :: error, digits
         {of} :: own(2) = [1, 2], total(2) = 0
         call MPI_Init(error)
         call MPI_Allreduce(own, total, 2, {datatype}, MPI_SUM, MPI_COMM_WORLD, error)
         digits = int(10 * total(1) + total(2))
         print '(i0, l2)', digits, abs(MPI_Wtick() - 0.5) < 0.5
         call MPI_Finalize(error)
         end"
    );
    sandbox.write("sum.f90", program);
}

const BINDINGS: [&str; 3] = ["include 'mpif.h'", "use mpi_f08", "use mpi"];

#[test]
fn other_sizes_of_integer_do_not_compile() {
    let sandbox = Sandbox::new();
    for option in ["-fdefault-integer-8", "-finteger-4-integer-8"] {
        for binding in BINDINGS {
            write_sum(&sandbox, binding, "integer", "MPI_INTEGER");
            sandbox.run(format!("mpifort {option} sum.f90")).fails_with("needs a 4-byte INTEGER");
        }
    }
    // Nor when a build runs the compiler itself, with the usual flags.
    let alone = "gfortran -fdefault-integer-8 -c sum.f90 $(mpifort --showme:compile)";
    sandbox.run(alone).fails_with("INTEGER(8) to INTEGER(4)");
    write_sum(&sandbox, BINDINGS[0], "integer", "MPI_INTEGER");
    sandbox.run(alone).fails_with("mpi_needs_integer_of_4_bytes");
}

#[test]
fn with_wider_reals_a_datatype_is_right_or_refused() {
    let sandbox = Sandbox::new();
    for binding in BINDINGS {
        let run = |options: &str, of, datatype| {
            write_sum(&sandbox, binding, of, datatype);
            sandbox
                .run(format!("mpifort -fdefault-real-8 {options} sum.f90 && mpirun -np 2 ./a.out"))
        };
        run("", "real", "MPI_REAL8").succeeds().prints("24 T");
        run("", "real", "MPI_REAL").fails_with("MPI_REAL does not fit");
        run("", "double precision", "MPI_DOUBLE_PRECISION").fails_with("-fdefault-double-8");
        run("-fdefault-double-8", "real", "MPI_DOUBLE_PRECISION").succeeds().prints("24 T");
    }
}

//! `mpif.h`, `use mpi` and `mpifort`. MPICH's suite has the breadth.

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
fn cmake_finds_the_header_and_the_module() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.10)
         project(conversions Fortran)
         find_package(MPI REQUIRED)
         message(STATUS \"found ${MPI_Fortran_HAVE_F77_HEADER} ${MPI_Fortran_HAVE_F90_MODULE}\")",
    );
    sandbox.run("cmake -B build .").succeeds().prints("found TRUE TRUE");
}

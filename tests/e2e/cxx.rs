//! The `MPI::` classes, and `mpi.h` as C++.

use k2mpi_tests::Sandbox;

const STRICT: &str = "-pedantic -Wall -Wextra -Wold-style-cast -Wundef -Werror";

/// A sandbox with `app.cc`.
fn with_source(source: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("app.cc", source);
    sandbox
}

#[test]
fn the_classes_work_from_the_first_dialect_to_the_last() {
    for dialect in ["c++98", "c++20"] {
        let sandbox = Sandbox::new();
        let build = format!("mpicxx -std={dialect} {STRICT} $REPOSITORY/tests/cxx/classes.cc");
        sandbox.run(build).succeeds();
        let job = sandbox.run("mpirun -host localhost:3 -np 2 ./a.out").succeeds();
        assert_eq!(job.stdout, "ok\nok\n");
    }
}

#[test]
fn no_constant_is_an_old_style_cast() {
    let constants = k2mpi_spec::constants();
    let names = constants.iter().map(|it| it.name.as_str());
    let names = names.chain(["MPI_LB", "MPI_UB", "MPI_F_STATUS_IGNORE", "MPI_F_STATUSES_IGNORE"]);
    let uses: String = names.map(|name| format!("static_cast<void>({name});\n")).collect();
    let sandbox = with_source(&format!("#include <mpi.h>\nint main() {{\n{uses}}}"));
    sandbox.run(format!("mpicxx {STRICT} -fsyntax-only app.cc")).succeeds();
}

#[test]
fn the_header_leaves_a_programs_macros_alone_and_works_as_extern_c() {
    let sandbox = with_source(
        "#define REAL float
         #define Status int
         #define MAX(a, b) a
         #define Free(p) free(p)
         extern \"C\" {
         #include <mpi.h>
         }
         #include <unistd.h>
         REAL x = MAX(MPI, 2);
         Status y = lseek(0, 0, SEEK_CUR);",
    );
    sandbox.run(format!("mpicxx {STRICT} -DMPI -fsyntax-only app.cc")).succeeds();
}

#[test]
fn open_mpis_and_mpichs_macros_leave_out_the_classes_or_their_seek_constants() {
    for (suffix, own) in [("SKIP_MPICXX", "int MPI;"), ("IGNORE_CXX_SEEK", "")] {
        let sandbox = with_source(&format!(
            "#include <stdio.h>\n#include <mpi.h>\n{own}\n#if SEEK_END != 2\n#error\n#endif"
        ));
        sandbox.run("mpicxx -fsyntax-only app.cc").fails_with("#error");
        for owner in ["OMPI", "MPICH"] {
            sandbox.run(format!("mpicxx -D{owner}_{suffix} -fsyntax-only app.cc")).succeeds();
        }
    }
}

#[test]
fn an_optimised_file_that_uses_no_class_needs_no_symbol() {
    let sandbox = with_source("#include <mpi.h>");
    assert_eq!(sandbox.run("mpicxx -O2 -c app.cc && nm -u app.o").succeeds().stdout, "");
}

#[test]
fn files_share_the_predefined_objects_even_before_main() {
    let sandbox = with_source(
        "#include <mpi.h>
         int start();
         int size = start();
         int main() { int now = MPI::COMM_WORLD.Get_size(); MPI::Finalize(); return size != 8 || now != 1; }",
    );
    sandbox.write(
        "later.cc",
        "#include <mpi.h>
         int start() {
             MPI::Init();
             int bytes = MPI::COMM_WORLD.Get_size() * MPI::INT.Get_size();
             MPI::COMM_WORLD = MPI::COMM_SELF;
             return bytes;
         }",
    );
    for dialect in ["c++98", "c++17"] {
        sandbox
            .run(format!("mpicxx -std={dialect} app.cc later.cc && mpirun -np 2 ./a.out"))
            .succeeds();
    }
}

#[test]
fn without_exceptions_an_error_that_would_throw_ends_the_job() {
    let sandbox = with_source(
        "#include <mpi.h>
         int main() {
             MPI::Init();
             MPI::COMM_WORLD.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
             MPI::Op().Init([](const void *, void *, int, const MPI::Datatype &) {}, true);
             MPI::COMM_WORLD.Send(0, 0, MPI::INT, 7, 0);
             MPI::Finalize();
         }",
    );
    sandbox
        .run("mpicxx -fno-exceptions -fno-rtti app.cc && ./a.out")
        .fails_with("there is no rank 7");
}

#[test]
fn an_exception_never_unwinds_through_the_library() {
    let sandbox = with_source(
        "#include <mpi.h>
         void refuse(const void *, void *, int, const MPI::Datatype &) { throw 1; }
         int main() {
             int in = 0, inout = 0;
             MPI::Op op;
             MPI::Init();
             op.Init(refuse, true);
             try { op.Reduce_local(&in, &inout, 1, MPI::INT); } catch (int) {}
             MPI::Finalize();
         }",
    );
    sandbox
        .run("mpicxx app.cc && mpirun -np 1 ./a.out")
        .fails_with("terminate called after throwing");
}

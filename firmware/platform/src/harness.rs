//! Tests that run on several nodes. This is only a macro, so a program that has none links nothing.

/// Names the functions that are a program's tests, in place of [`entry!`](crate::entry).
///
/// Each is a whole program, which `mpirun --qemu` runs on a freshly booted cluster. It passes if
/// every rank returns `Ok`. After a colon, a test may have more options for `mpirun`.
///
/// ```no_run
/// k2mpi_firmware::tests!(ranks_add_up, survives_a_cut: "--sim-cut srio,c1n1,c1n2");
/// ```
#[macro_export]
macro_rules! tests {
    ($($test:path $(: $options:literal)?),* $(,)?) => {
        // `mpirun` reads the format's version and the list from the ELF file. They are not loaded.
        ::core::arch::global_asm!(
            ".pushsection .k2mpi_tests, \"\", %progbits",
            ".asciz \"1\"",
            $(
                concat!(".asciz \"", stringify!($test), "\""),
                concat!(".ascii \"\"" $(, ", ", stringify!($options))?),
                ".byte 0",
            )*
            ".popsection",
            options(raw),
        );

        fn k2mpi_run_test() -> $crate::Result<()> {
            match $crate::arguments() {
                $([_, run, name] if run == "--run" && name == stringify!($test) => {
                    if let Err(cause) = $test() {
                        $crate::fail(1, cause)
                    }
                })*
                _ => $crate::fail(2, "the arguments must be --run and the name of a test"),
            }
            Ok(())
        }
        $crate::entry!(k2mpi_run_test);
    };
}

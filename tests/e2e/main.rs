//! End-to-end tests: a module for each area, all in one binary to save link time.

/// Makes a test for each generation of board out of each function, which takes the generation.
macro_rules! on_each_board {
    ($($test:ident),+) => {$(
        mod $test {
            use k2mpi_model::Generation;

            #[test]
            fn m800() {
                super::$test(Generation::M800);
            }

            #[test]
            fn sdk() {
                super::$test(Generation::Sdk);
            }

            #[test]
            fn mainline() {
                super::$test(Generation::Mainline);
            }
        }
    )+};
}

mod architecture;
mod boards;
mod c_api;
mod collectives;
mod cxx;
mod debugging;
mod discover;
mod dma_buffers;
mod doctor;
mod dsp;
mod dsp_c6000;
mod dsp_caches;
mod dsp_checks;
mod dsp_compilers;
mod dsp_library;
mod dsp_queue;
mod field_faults;
mod files;
mod fortran;
mod hang_report;
mod kernels;
mod launch;
mod lenient;
mod long_messages;
mod lost_peers;
mod manual;
mod no_copy;
mod packaging;
mod progress;
mod released;
mod scaling;
mod sessions;
mod setup;
mod sim;
mod tools;
mod topo;
mod wrappers;

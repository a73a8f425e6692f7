//! The DSP example, in both languages.

use k2mpi_tests::Sandbox;

#[test]
fn scale_passes_what_the_dsps_made_round_the_ring() {
    let sandbox = Sandbox::new();
    sandbox.compile("examples/dsp/scale.c");
    sandbox.compile_kernels("examples/dsp/kernels.c");
    for program in ["./scale", env!("CARGO_BIN_EXE_scale")] {
        let job =
            sandbox.run(format!("mpirun --sim evm-pair --dsp-image kernels.dsp -np 3 {program}"));
        assert_eq!(
            job.succeeds().quietly().sorted_lines(),
            ["rank 0 got 4 to 131074", "rank 1 got 0 to 131070", "rank 2 got 2 to 131072"]
        );
    }
}

//! The DSP example, in both languages, and its kernel queued from Rust.

use k2mpi::{Call, Dsps, Kernel, Memory, Result, scope};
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

#[test]
fn a_kernel_runs_between_its_messages() -> Result<()> {
    if std::env::var_os("OMPI_COMM_WORLD_RANK").is_none() {
        let sandbox = Sandbox::new();
        sandbox.compile_kernels("examples/dsp/kernels.c");
        let line = r#"mpirun --sim evm-pair --dsp-image kernels.dsp --mca dsp_cores 0 -np 1 \
            "$TEST" --exact a_kernel_runs_between_its_messages"#;
        sandbox
            .command(line)
            .env("TEST", std::env::current_exe().unwrap())
            .run()
            .succeeds()
            .prints("1 passed");
        return Ok(());
    }
    let process = k2mpi::init()?;
    let world = process.world();
    let mut row = Dsps::of(&process).allocate::<f32>(64, Memory::Ddr)?;
    let mut result = [0.0_f32; 3];
    scope(|scope| {
        let go = world.start(scope, Call::receive(&mut [0_u8; 0], 0, 0))?;
        let kernel = Kernel::named("scale").writes(&mut row).with(&2.0_f32).after(&go);
        let kernel = kernel.after_receiving(0, 40..42, 0, 1).then("scale").with(&5.0_f32);
        let steps = world.start(scope, kernel.then_sending(0, 39..42, 0, 2).into())?;
        world.start(scope, Call::send(&[1.0_f32, 3.0], 0, 1))?;
        assert!(!steps.test()?);
        world.send(&[0_u8; 0], 0, 0)?;
        world.run(Call::receive(&mut result, 0, 2))
    })?;
    assert_eq!(result, [0.0, 10.0, 30.0]);

    // If a step is refused, none starts, and so none takes a message.
    world.send_buffered(&7.0_f32, 0, 1)?;
    for (items, to, cause) in [(0..65, 0, "buffer 0 does not have"), (0..1, 7, "no rank 7")] {
        let kernel = Kernel::named("scale").writes(&mut row).after_receiving(0, 0..1, 0, 1);
        let error = world.run(kernel.then_sending(0, items, to, 0).into()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let kernel = Kernel::named("scale").on(5..6).writes(&mut row).after_receiving(0, 0..1, 0, 1);
    assert!(world.run(kernel.into()).is_err() && row[0] == 0.0);
    world.run(Call::receive(&mut result[0], 0, 1))?;
    assert_eq!(result[0], 7.0);
    // A scope that fails cancels them.
    let failed = scope(|scope| {
        let kernel = Kernel::named("scale").writes(&mut row).after_receiving(0, 0..1, 0, 1);
        world.start(scope, kernel.into())?;
        world.send(&0, 7, 0)
    });
    assert!(failed.is_err() && row[41] == 30.0);
    drop(row);
    process.finalize()
}

//! An endpoint, used from Rust.

use k2mpi::{Class, Endpoint, Memory, Result, scope};
use k2mpi_tests::Sandbox;

#[test]
fn a_ring_gives_a_files_blocks_and_reports_those_that_were_dropped() -> Result<()> {
    if std::env::var_os("OMPI_COMM_WORLD_RANK").is_none() {
        let sandbox = Sandbox::new();
        sandbox.write("samples", Vec::from_iter((0..5).flat_map(|block| [block; 128])));
        let line = r#"mpirun --sim "$REPOSITORY/examples/dsp/pipeline.json" -np 1 \
            --sim-stream fpga,samples --sim-stream-rate 1k "$TEST" a_ring_gives"#;
        let job = sandbox.command(line).env("TEST", std::env::current_exe().unwrap());
        job.run().succeeds().prints("1 passed");
        return Ok(());
    }
    let process = k2mpi::init()?;
    let (world, fpga) = (process.world(), Endpoint::open(&process, "fpga")?);
    let mut back = [0_u32; 3];
    world.run(fpga.write(0x1000, &[1_u32, 2, 3]))?;
    world.run(fpga.streaming_write(0x1000, &[4_u32, 5]))?;
    world.run(fpga.doorbell(9))?;
    world.run(fpga.read(0x1000, &mut back))?;
    assert_eq!(back, [4, 5, 3]);

    // It has two buffers and releases neither, so the other three blocks are dropped.
    let ring = fpga.ring::<u8>(0, 2, 128, Memory::Ddr)?;
    assert!(ring.take()?.is_none());
    scope(|scope| world.start(scope, ring.receive())?.wait().map(drop))?;
    let blocks = [ring.take()?.unwrap(), ring.wait()?.unwrap()];
    while ring.counts()?.lost < 3 {}
    assert!(*blocks[0] == [0; 128] && *blocks[1] == [1; 128]);
    drop(blocks);
    let overrun = ring.wait().err().unwrap();
    assert!(overrun.class() == Class::Truncate && overrun.to_string().contains("3 blocks"));
    assert!(ring.wait()?.is_none());
    ring.close()?;
    process.finalize()
}

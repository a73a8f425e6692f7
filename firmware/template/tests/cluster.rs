//! Tests that run on every node. `cargo test` boots a virtual cluster for each.

#![no_std]
#![no_main]

use k2mpi_firmware::{Op, Result};

k2mpi_firmware::tests!(
    the_ranks_add_up,
    each_node_reads_its_own_counter: "-np 2 --qemu-device 0x02F00000,8,tests/counter.sh",
);

fn the_ranks_add_up() -> Result<()> {
    let process = k2mpi_firmware::init()?;
    let world = process.world();
    let (rank, size) = (world.rank() as u32, world.size() as u32);
    assert_eq!(world.allreduce(rank, Op::Sum)?, size * (size - 1) / 2);
    process.finalize()
}

/// `counter.sh` is a model of the peripheral.
fn each_node_reads_its_own_counter() -> Result<()> {
    const COUNT: *const u32 = 0x02F0_0000 as _;
    const STEP: *mut u32 = 0x02F0_0004 as _;

    let process = k2mpi_firmware::init()?;
    let world = process.world();
    let step = 10 + world.rank() as u32;
    // SAFETY: the platform has mapped these addresses, and nothing else uses them.
    let counts = unsafe {
        STEP.write_volatile(step);
        [COUNT.read_volatile(), COUNT.read_volatile()]
    };
    assert_eq!(counts, [step, 2 * step]);
    assert_eq!(world.allreduce(counts[1], Op::Sum)?, 42);
    process.finalize()
}

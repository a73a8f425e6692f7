//! Each rank copies a block with the EDMA driver, on a channel that k2mpi does not use, and takes an
//! interrupt of its own. Rank 0 prints what all have found.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use k2mpi_edma::{Channel, Transfer};
use k2mpi_firmware::hardware::{self, Bus, Trusted};
use k2mpi_firmware::interrupt::{self, Trigger};
use k2mpi_firmware::{Call, Result, element, println};
use k2mpi_k2h::map;

/// One that software raises.
const INTERRUPT: u32 = 3;

const BYTES: u32 = 256;

static FIRED: AtomicU32 = AtomicU32::new(0);

element! {
    #[derive(Clone, Copy, Default)]
    struct Findings {
        copied: u32,
        fired: u32,
    }
}

k2mpi_firmware::entry!(run);

fn run() -> Result<()> {
    let process = k2mpi_firmware::init_threaded()?;
    let world = process.world();

    interrupt::claim(INTERRUPT, Trigger::Edge, || _ = FIRED.fetch_add(1, Relaxed))?;
    interrupt::raise(INTERRUPT)?;
    interrupt::wait_until(|| FIRED.load(Relaxed) > 0);

    let own = Findings { copied: copy(world.rank())?, fired: FIRED.load(Relaxed) };
    let mut all = vec![Findings::default(); world.size()];
    world.run(Call::allgather(&own, &mut all[..]))?;
    for Findings { copied, fired } in all.iter().filter(|_| world.rank() == 0) {
        println!("copied {copied}, after {fired} interrupt");
    }
    process.finalize()
}

/// Has EDMA copy a block that starts with 100 more than `rank`, and returns what the copy starts with.
fn copy(rank: usize) -> Result<u32> {
    let (from, to) = (hardware::dma_memory(BYTES)?, hardware::dma_memory(BYTES)?);
    let queue = map::edma_queue(1, 0).expect("the K2H has it");
    let number = (rank % 4) as u8;
    let channel = Channel { number, sets: 100 + u16::from(number)..101 + u16::from(number) };
    // SAFETY: k2mpi has controller 0, and no kernel runs on the DSPs, which have the others.
    let (bus, edma) = unsafe { (hardware::bus(), map::edma(hardware::bus(), queue)) };

    from.store_unmaintained(0, 100 + rank as u32);
    bus.clean(from);
    bus.clean(to);
    edma.assign(channel.number);
    edma.claim(&channel);
    let list = [Transfer::contiguous(from.bus(), to.bus(), BYTES as u16)];
    // SAFETY: both blocks are this rank's for good.
    edma.start(&channel, unsafe { Trusted::new(&list) }).expect("the channel has a set for it");
    while !edma.take_completion(&channel) {}
    bus.invalidate(to);
    Ok(to.load_unmaintained(0))
}

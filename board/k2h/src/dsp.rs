//! The eight C66x cores: where they are, and how one is started with no operating system's help.

use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

use k2mpi_bus::{Block, Bus, BusAddress, Delay, Timeout, Trusted};
use k2mpi_ipc::{Ipc, QueueManager};
use k2mpi_psc::Module;
use serde::{Deserialize, Serialize};

use crate::map;

/// How many cores a K2H has.
pub const CORES: u8 = 8;
/// A line of a core's L2 cache. No two writers may share one.
pub const LINE_BYTES: u32 = 128;
/// Where each core finds its own L2 memory, which holds its program.
pub const LOCAL_MEMORY: Range<u32> = 0x0080_0000..0x0090_0000;
/// The SRAM that all cores share.
pub const MSMC: Range<u32> = 0x0C00_0000..0x0C60_0000;
/// The device-state registers.
pub const DEVICE_STATE: BusAddress = BusAddress(0x0262_0000);
/// The queue managers' registers.
pub const NAVIGATOR: BusAddress = BusAddress(0x02A0_0000);

/// The MSMC SRAM that goes with a share of the node. All 64 stop short of the boot monitor.
const MSMC_SHARE_BYTES: u32 = 92 << 10;

/// How a core learns that it has work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    /// The core polls shared memory.
    Poll,
    /// The core gets its IPC interrupt.
    Ipc,
    /// The core pops a descriptor from a hardware queue.
    Queue,
}

/// A memory that both kinds of core reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Memory {
    /// The node's DMA memory.
    Ddr,
    /// The SRAM on the chip, which is small and fast.
    Msmc,
}

/// How a job uses the cores.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The cores that a node's ranks divide among themselves.
    pub cores: Range<u8>,
    /// How a core is told of work.
    pub signal: Signal,
    /// The memory that holds the channel between a rank and a core.
    pub channel: Memory,
    /// How long a kernel may give no sign of life; `None` is for ever.
    pub timeout: Option<Duration>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { cores: 0..CORES, signal: Signal::Ipc, channel: Memory::Ddr, timeout: None }
    }
}

/// A program for the cores.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// The address of the first instruction.
    pub entry: u32,
    /// Runs of words, each with its place in [`LOCAL_MEMORY`].
    pub segments: Vec<(u32, Vec<u32>)>,
}

/// The driver of the device-state registers.
///
/// # Safety
/// The caller may signal only its own cores, and give them only addresses that they may write to.
pub unsafe fn ipc<B: Bus + ?Sized>(bus: &B) -> Ipc<'_, B> {
    // SAFETY: those are the device-state registers.
    Ipc::new(unsafe { Block::new(bus, DEVICE_STATE) })
}

/// The driver of the hardware queues.
///
/// # Safety
/// The caller may name only its own queues and regions: pushing to some others starts packet DMA.
pub unsafe fn queues<B: Bus + ?Sized>(bus: &B) -> QueueManager<'_, B> {
    // SAFETY: that is the queue manager.
    QueueManager::new(unsafe { Block::new(bus, NAVIGATOR) })
}

/// Where other masters find a core's L2 memory.
pub const fn global_memory(core: u8) -> BusAddress {
    BusAddress(0x1000_0000 + ((core as u32) << 24) + LOCAL_MEMORY.start)
}

/// The offsets in [`MSMC`] that go with some shares of a node.
pub fn msmc_of(shares: &Range<u8>) -> Range<u32> {
    u32::from(shares.start) * MSMC_SHARE_BYTES..u32::from(shares.end) * MSMC_SHARE_BYTES
}

const fn power(core: u8) -> Module {
    Module { domain: 8 + core, lpsc: 15 + core }
}

/// Whether a core is running anyone's program.
pub fn is_running(bus: &impl Bus, core: u8) -> bool {
    map::psc(bus).is_enabled(power(core)) && !map::psc(bus).is_held(power(core))
}

/// Stops a core, whatever it is doing.
pub fn halt(bus: &impl Bus, core: u8) {
    map::psc(bus).hold(power(core), true);
}

/// Powers a core up, loads `image` and runs it.
///
/// # Safety
/// The core must be the caller's, and `image` must lie in its local memory. A core can write
/// anywhere, so the caller is responsible for what the image does.
pub unsafe fn boot(bus: &impl Bus, core: u8, image: &Image) -> Result<(), Timeout> {
    halt(bus, core);
    map::psc(bus).enable(power(core), &mut Delay(bus))?;
    for (start, words) in &image.segments {
        let start = global_memory(core) + (start - LOCAL_MEMORY.start);
        // SAFETY: this is the memory of a core that has been stopped.
        (0..).zip(words).for_each(|(index, &word)| unsafe { bus.write(start + 4 * index, word) });
    }
    // SAFETY: the caller's promise.
    let (ipc, entry) = unsafe { (ipc(bus), Trusted::new(image.entry)) };
    ipc.unlock();
    ipc.set_entry(core, entry);
    bus.barrier();
    map::psc(bus).hold(power(core), false);
    Ok(())
}

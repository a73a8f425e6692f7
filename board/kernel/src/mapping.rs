//! Physical addresses that a driver has mapped into the process.

use std::io;
use std::ptr::NonNull;

use k2mpi_bus::{Bus, BusAddress, BusError, DmaMemory};
use k2mpi_model::{Generation, Mapping as Attributes, Soc};

use crate::boards::DDR_OFFSET;
use crate::{File, Kernel};

/// DDR's 32-bit alias. Nothing lower is memory, but for the MSMC's SRAM.
const ALIAS: u64 = 0x8000_0000;
const SRAM: std::ops::Range<u64> = 0x0C00_0000..0x0C60_0000;

/// A result of `mmap`. Memory is reached through [`Mapping::memory`]. Registers and windows are
/// reached through the other methods, which panic where a real process would get SIGSEGV.
#[derive(Debug)]
pub struct Mapping {
    file: File,
    physical: u64,
    len: u64,
    memory: Option<DmaMemory<'static>>,
}

fn on_the_bus(physical: u64) -> Option<BusAddress> {
    let in_ddr = physical.checked_sub(DDR_OFFSET).filter(|&address| address >= ALIAS);
    in_ddr.unwrap_or(physical).try_into().ok().map(BusAddress)
}

impl Kernel {
    /// The cached view of `len` bytes at a physical address. The model has only a part of DDR.
    pub(crate) fn memory_at(&self, physical: u64, len: u64) -> io::Result<DmaMemory<'_>> {
        let find = || {
            let (address, len) = (on_the_bus(physical)?, len.try_into().ok()?);
            [self.soc().arena(), self.soc().msmc()].iter().find_map(|it| it.at(address, len))
        };
        let absent = || format!("the virtual K2H has no {len} bytes of memory at {physical:#x}");
        find().ok_or_else(|| io::Error::other(absent()))
    }
}

impl Mapping {
    pub(crate) fn new(file: &File, physical: u64, len: u64, is_cached: bool) -> io::Result<Self> {
        let kernel = file.kernel();
        let view = |memory| if is_cached { memory } else { kernel.soc().uncached(memory) };
        // Whichever part of DDR is mapped as the arena becomes the part that the model has.
        let is_arena = physical >= ALIAS && len == u64::from(kernel.soc().arena().size());
        if let Some(base) =
            on_the_bus(physical + len).and(on_the_bus(physical)).filter(|_| is_arena)
        {
            kernel.soc().move_arena(base);
        }
        let is_memory = physical >= ALIAS || SRAM.contains(&physical);
        let memory = is_memory.then(|| kernel.memory_at(physical, len).map(view)).transpose()?;
        if physical >= ALIAS && (is_cached || !file.maps_both_ways()) {
            kernel.soc().set_mapping(match kernel.generation() {
                _ if !is_cached => Attributes::Uncached,
                _ if physical <= u32::MAX.into() => Attributes::Alias,
                generation => Attributes::of(generation),
            });
        }
        // SAFETY: the file, which is kept beside it, holds the cluster.
        let memory = memory.map(|view| unsafe { view.detach() });
        Ok(Self { file: file.clone(), physical, len, memory })
    }

    /// Where it starts, if it is memory.
    pub fn memory(&self) -> Option<NonNull<u8>> {
        self.memory.map(DmaMemory::cpu)
    }

    /// Loads the register at `offset`.
    pub fn load(&self, offset: usize) -> u32 {
        self.soc().read(self.translate(offset, 4))
    }

    /// Stores to the register at `offset`.
    pub fn store(&self, offset: usize, value: u32) {
        self.soc().write(self.translate(offset, 4), value);
    }

    /// Copies into a Hyperlink window. An error stands for a SIGBUS.
    pub fn copy_in(&self, offset: usize, bytes: &[u8]) -> Result<(), BusError> {
        let outcome = self.soc().write_window(self.translate(offset, bytes.len()), bytes);
        outcome.or_else(|abort| self.take_abort(abort))
    }

    /// Copies out of a Hyperlink window. An error stands for a SIGBUS.
    pub fn copy_out(&self, offset: usize, bytes: &mut [u8]) -> Result<(), BusError> {
        self.soc().read_window(self.translate(offset, bytes.len()), bytes).or_else(|abort| {
            bytes.fill(0xFF);
            self.take_abort(abort)
        })
    }

    /// TI's kernels have KeyStone's PCIe driver, which swallows every asynchronous abort.
    fn take_abort(&self, abort: BusError) -> Result<(), BusError> {
        match self.file.kernel().generation() {
            Generation::M800 | Generation::Sdk => Ok(()),
            Generation::Mainline => Err(abort),
        }
    }

    fn soc(&self) -> &Soc {
        self.file.kernel().soc()
    }

    fn translate(&self, offset: usize, len: usize) -> BusAddress {
        let is_inside = self.memory.is_none() && (offset + len) as u64 <= self.len;
        assert!(is_inside, "segmentation fault: {len} bytes at offset {offset:#x} of {self:x?}");
        BusAddress((self.physical + offset as u64) as u32)
    }
}

//! Physical addresses that a driver has mapped into the process.

use std::io;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use k2mpi_bus::{Bus, BusAddress, BusError, DmaMemory};
use k2mpi_model::{DdrMapping, Generation, Mapping as Attributes, Soc};
use nix::sys::signal::{Signal, raise};

use crate::File;
use crate::boards::DDR_OFFSET;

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
    /// Present for DDR outside the arena.
    ddr: Option<DdrMapping>,
}

/// This process's mappings of DDR outside the arenas.
fn ddr_mappings() -> MutexGuard<'static, Vec<DmaMemory<'static>>> {
    static ALL: Mutex<Vec<DmaMemory<'static>>> = Mutex::new(Vec::new());
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The bus address of `len` bytes at `start`, if they lie in one of those.
pub(crate) fn mapped_ddr(start: *const u8, len: u32) -> Option<BusAddress> {
    ddr_mappings().iter().find_map(|it| Some(it.slice(it.offset_of(start)?, len)?.bus()))
}

pub(crate) fn on_the_bus(physical: u64) -> Option<BusAddress> {
    let in_ddr = physical.checked_sub(DDR_OFFSET).filter(|&address| address >= ALIAS);
    in_ddr.unwrap_or(physical).try_into().ok().map(BusAddress)
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if let Some(ddr) = &self.ddr {
            ddr_mappings().retain(|it| it.cpu() != ddr.memory().cpu());
        }
    }
}

impl Mapping {
    pub(crate) fn new(file: &File, physical: u64, len: u64, is_cached: bool) -> io::Result<Self> {
        let mut this = Self { file: file.clone(), physical, len, memory: None, ddr: None };
        if physical < ALIAS && !SRAM.contains(&physical) {
            return Ok(this);
        }
        let (kernel, soc) = (file.kernel(), file.kernel().soc());
        let absent = || format!("the virtual K2H has no {len} bytes of memory at {physical:#x}");
        let place = on_the_bus(physical).zip(u32::try_from(len).ok());
        let (start, len) = place.ok_or_else(|| io::Error::other(absent()))?;
        let attributes = match kernel.generation() {
            _ if !is_cached => Attributes::Uncached,
            _ if physical <= u32::MAX.into() => Attributes::Alias,
            generation => Attributes::of(generation),
        };
        let in_arena = soc.arena().at(start, len);
        if in_arena.is_some() && (is_cached || !file.maps_both_ways()) {
            soc.set_mapping(attributes);
        }
        let memory = match in_arena.or_else(|| soc.msmc().at(start, len)) {
            Some(memory) if is_cached => memory,
            Some(memory) => soc.uncached(memory),
            None => this.ddr.insert(soc.map_ddr(start, len, attributes)?).memory(),
        };
        // SAFETY: the file, which is kept beside it, holds the cluster, and `ddr` any mapping.
        this.memory = Some(unsafe { memory.detach() });
        ddr_mappings().extend(this.memory.filter(|_| this.ddr.is_some()));
        Ok(this)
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

    /// The hardware. A process dies with its node, at its next access to a register or a window.
    fn soc(&self) -> &Soc {
        let soc = self.file.kernel().soc();
        if soc.is_dead() {
            raise(Signal::SIGKILL).expect("a process may signal itself");
        }
        soc
    }

    fn translate(&self, offset: usize, len: usize) -> BusAddress {
        let is_inside = self.memory.is_none() && (offset + len) as u64 <= self.len;
        assert!(is_inside, "segmentation fault: {len} bytes at offset {offset:#x} of {self:x?}");
        BusAddress((self.physical + offset as u64) as u32)
    }
}

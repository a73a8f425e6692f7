//! Lets a program's ordinary memory stand for a buffer of CMEM's.
//!
//! On a board, TI's runtimes get such a buffer from the driver. A program on a virtual node cannot,
//! so it names any memory and any free physical address. Its bytes then act as one more level of
//! cache: the driver's write-back copies them to the model, and its invalidation copies them back.

use std::io;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use k2mpi_bus::{Bus, DmaMemory};
use k2mpi_model::{DdrMapping, Mapping, Soc};

use super::ioctl::cached_memory;
use crate::Kernel;

/// The same bytes in the program's memory and in the model's.
#[derive(Clone, Copy)]
pub(super) struct Twins {
    program: DmaMemory<'static>,
    model: DmaMemory<'static>,
}

fn all() -> MutexGuard<'static, Vec<Twins>> {
    static ALL: Mutex<Vec<Twins>> = Mutex::new(Vec::new());
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ties memory of the program's to the model until it is dropped.
pub struct Adopted {
    program: DmaMemory<'static>,
    _ddr: Option<DdrMapping>,
    _kernel: Kernel,
}

impl Kernel {
    /// Makes the program's `memory` stand for the bytes at its bus address. Returns `None` if it is
    /// a mapping of the model's memory already. Fails if no board could have it there, or if it would
    /// overlap the arena or `reserved`.
    ///
    /// # Safety
    /// It must stay mapped while the result lasts.
    pub unsafe fn adopt(
        &self,
        memory: DmaMemory<'_>,
        reserved: Range<u32>,
    ) -> io::Result<Option<Adopted>> {
        let (soc, start, len) = (self.soc(), memory.bus(), memory.size());
        let refuse =
            |why| Err(io::Error::other(format!("the {len} bytes at {:p} {why}", memory.cpu())));
        match cached_memory(self, memory.cpu().as_ptr(), len as usize) {
            Some(bus) if bus == start => return Ok(None),
            Some(bus) => {
                return refuse(format!("are at the bus address {bus}, and not at {start}"));
            }
            None if !is_writable(memory)? => {
                return refuse("are not all mapped for writing".into());
            }
            None => {}
        }
        let overlaps =
            |it: DmaMemory| it.bus().0 < start.0 + len && start.0 < it.bus().0 + it.size();
        if all().iter().any(|it| overlaps(it.model)) {
            return refuse(format!(
                "cannot be at the bus address {start}, where other registered memory is"
            ));
        }
        let arena = soc.arena().bus().0..soc.arena().bus().0 + soc.arena().size();
        if [arena, reserved].iter().any(|it| it.start < start.0 + len && start.0 < it.end) {
            let why =
                format!("the {len} bytes at bus address {start} overlap k2mpi's own DMA memory");
            return Err(io::Error::other(why));
        }
        if !self.path("dev/cmem").exists() {
            return Err(io::Error::other("only a virtual node with CMEM can register memory"));
        }
        let (sram, mapping) = (soc.msmc().at(start, len), Mapping::of(self.generation()));
        let _ddr = sram.is_none().then(|| soc.map_ddr(start, len, mapping)).transpose()?;
        let model = sram.or(_ddr.as_ref().map(DdrMapping::memory)).expect("it is in one of them");
        // SAFETY: the caller keeps the one mapped, and the result the other, until it unlists both.
        let (program, model) = unsafe { (memory.detach(), model.detach()) };
        all().push(Twins { program, model });
        Ok(Some(Adopted { program, _ddr, _kernel: self.clone() }))
    }
}

impl Drop for Adopted {
    fn drop(&mut self) {
        all().retain(|it| it.program.cpu() != self.program.cpu());
    }
}

impl Twins {
    /// The `size` bytes at `start`, if they have been adopted.
    pub fn at(start: *const u8, size: usize) -> Option<Self> {
        all().iter().find_map(|Self { program, model }| {
            let (offset, len) = (program.offset_of(start)?, size.try_into().ok()?);
            Some(Self { program: program.slice(offset, len)?, model: model.slice(offset, len)? })
        })
    }

    pub fn clean(self, soc: &Soc) {
        copy(self.program, self.model);
        soc.clean(self.model);
    }

    pub fn invalidate(self, soc: &Soc) {
        soc.invalidate(self.model);
        copy(self.model, self.program);
    }
}

/// Whether this process has writable pages for all of `memory`.
fn is_writable(memory: DmaMemory) -> io::Result<bool> {
    let (start, hex) = (memory.cpu().addr().get(), |text| usize::from_str_radix(text, 16).ok());
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let ranges = maps.lines().filter_map(|line| {
        let (first, end) = line.split_once(" rw")?.0.split_once('-')?;
        Some(hex(first)?..hex(end)?)
    });
    let reached = ranges.fold(start, |at, range| if range.contains(&at) { range.end } else { at });
    Ok(reached - start >= memory.size() as usize)
}

fn copy(from: DmaMemory, to: DmaMemory) {
    // SAFETY: both are mapped and equally long, and nobody uses bytes while maintaining them.
    unsafe { from.cpu().copy_to_nonoverlapping(to.cpu(), to.size() as usize) };
}

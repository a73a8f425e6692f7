//! A buffer of the u-dma-buf module. Its file maps it cached, or with `O_SYNC` uncached.

use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;

use k2mpi_bus::{DmaMemory, PhysicalAddress};
use k2mpi_k2h::coherence::LINE_BYTES;

use crate::cache::Operation;
use crate::kernel::DeviceFile;
use crate::sysfs::{entries, number};
use crate::{Error, System};

/// A buffer, as sysfs describes it.
#[derive(Clone, Debug)]
pub struct UDmaBuf {
    folder: PathBuf,
    pub start: PhysicalAddress,
    pub size: u64,
}

/// The two sysfs attributes through which a buffer is cleaned and invalidated.
#[derive(Debug)]
pub struct SyncFiles {
    pub buffer: UDmaBuf,
    for_device: DeviceFile,
    for_cpu: DeviceFile,
}

impl UDmaBuf {
    pub fn named(system: &System, name: &str) -> Option<Self> {
        let folder = system.class("u-dma-buf").join(name);
        let (given, size) = (number(&folder.join("phys_addr"))?, number(&folder.join("size"))?);
        // Despite its name, the attribute is a bus address if the device's parent has `dma-ranges`.
        let given = PhysicalAddress(given);
        let start = if system.tree().memory_is_high() { given.without_alias() } else { given };
        Some(Self { folder, start, size })
    }

    pub fn all(system: &System) -> impl Iterator<Item = Self> {
        entries(&system.class("u-dma-buf")).filter_map(|(name, _)| Self::named(system, &name))
    }

    /// Linux maintains nothing for a device that the device tree calls `dma-coherent`.
    pub fn can_maintain(&self) -> bool {
        number(&self.folder.join("dma_coherent")) != Some(1)
    }

    pub fn holds(&self, memory: DmaMemory) -> bool {
        self.offset_of(memory)
            .is_some_and(|it| u64::from(it) + u64::from(memory.size()) <= self.size)
    }

    fn offset_of(&self, memory: DmaMemory) -> Option<u32> {
        memory.bus().0.checked_sub(self.start.in_ddr()?.0)
    }

    pub fn open_sync_files(self, system: &System) -> Result<SyncFiles, Error> {
        let open = |name| system.kernel().open(&self.folder.join(name), true);
        let (for_device, for_cpu) = (open("sync_for_device")?, open("sync_for_cpu")?);
        Ok(SyncFiles { buffer: self, for_device, for_cpu })
    }
}

impl SyncFiles {
    /// Cleans or invalidates `memory`, which must lie in the buffer.
    pub fn maintain(&self, operation: Operation, memory: DmaMemory) -> io::Result<()> {
        let start = self.buffer.offset_of(memory).ok_or(io::ErrorKind::InvalidInput)?;
        let end = u64::from(start) + u64::from(memory.size());
        // The size shares its word with the direction, so it must be a multiple of 16.
        let (file, direction, Range { start, end }) = match operation {
            Operation::Clean => {
                (&self.for_device, 1, u64::from(start & !15)..end.next_multiple_of(16))
            }
            Operation::Invalidate => (&self.for_cpu, 2, same_lines(start.into()..end)),
        };
        let mut text = [0; 18];
        write!(&mut text[..], "{:#018x}", start << 32 | (end - start) | direction << 2 | 1)?;
        file.write(str::from_utf8(&text).expect("it is digits"))
    }
}

/// A range with bounds at multiples of 16 that covers the same cache lines, each wholly or partly
/// as `bytes` does. Linux discards a line that is wholly covered, and writes any other back first.
fn same_lines(bytes: Range<u64>) -> Range<u64> {
    let place = |bound: u64, in_line| match bound % u64::from(LINE_BYTES) {
        0 => bound,
        rest => bound - rest + in_line,
    };
    place(bytes.start, 16)..place(bytes.end, 48)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_holds_other_bytes_is_never_wholly_covered() {
        let rounded = [0..1016, 4..1024, 60..61, 64..128, 63..65].map(same_lines);
        assert_eq!(rounded, [0..1008, 16..1024, 16..48, 64..128, 16..112]);
    }
}

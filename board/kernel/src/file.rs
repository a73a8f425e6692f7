//! An open device file or attribute, and the calls that reach its driver.

use std::ffi::c_void;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, io};

use nix::errno::Errno;
use nix::libc;
use serde::{Deserialize, Serialize};

use crate::u_dma_buf::{Buffer, SyncFor};
use crate::{Kernel, Mapping, PAGE, cmem, uio};

/// The driver behind a device file or attribute. It is the file's contents, in place of a device
/// number.
#[derive(Debug, Serialize, Deserialize)]
pub enum Driver {
    Mem,
    /// UIO, and `uio_module_drv` 2.0.
    MapsByIndex(Vec<Range<u64>>),
    /// UIO with an interrupt, which has this SPI number.
    Uio {
        maps: Vec<Range<u64>>,
        spi: u32,
    },
    /// `uio_module_drv` 1.0.
    MapsByAddress(Vec<Range<u64>>),
    Cmem(cmem::Layout),
    UDmaBuf(Buffer),
    Sync(Buffer, SyncFor),
}

impl Driver {
    fn spi(&self) -> Option<u32> {
        match self {
            Self::Uio { spi, .. } => Some(*spi),
            _ => None,
        }
    }
}

/// An open file of a driver's. It stays open for as long as a clone or a mapping of it lasts.
#[derive(Clone, Debug)]
pub struct File(Arc<Open>);

#[derive(Debug)]
struct Open {
    kernel: Kernel,
    driver: Driver,
    is_sync: bool,
    /// The count of its interrupt when it was opened, or last read.
    interrupts_seen: AtomicU32,
    /// Only CMEM keeps a descriptor open, so that a process can open hundreds of nodes.
    cmem: Option<cmem::CmemFile>,
}

impl Kernel {
    /// Opens a device file of the root folder, or an attribute that has a driver behind it, to read
    /// and write. Of `flags`, `O_SYNC` counts.
    pub fn open_file(&self, path: &Path, flags: i32) -> io::Result<File> {
        let file = fs::File::options().read(true).write(true).custom_flags(flags).open(path)?;
        let driver = serde_json::from_str(&io::read_to_string(&file)?).ok();
        let driver = driver.filter(|_| path.starts_with(self.root())).ok_or(Errno::ENXIO)?;
        let cmem = matches!(driver, Driver::Cmem(_)).then(|| cmem::CmemFile::new(file, path));
        let is_sync = flags & libc::O_SYNC != 0;
        let interrupts_seen = driver.spi().map_or(0, |spi| self.soc().interrupt_count(spi)).into();
        Ok(File(Arc::new(Open { kernel: self.clone(), driver, is_sync, interrupts_seen, cmem })))
    }
}

impl File {
    pub(crate) fn kernel(&self) -> &Kernel {
        &self.0.kernel
    }

    /// Whether memory that it maps uncached may be mapped cached as well.
    pub(crate) fn maps_both_ways(&self) -> bool {
        matches!(self.0.driver, Driver::UDmaBuf(_))
    }

    /// Maps `len` bytes at `offset`, shared.
    pub fn mmap(&self, offset: u64, len: usize) -> io::Result<Mapping> {
        let len = (len as u64).next_multiple_of(PAGE);
        let end = offset.checked_add(len).filter(|_| len > 0 && offset.is_multiple_of(PAGE));
        let end = end.ok_or(Errno::EINVAL)?;
        let (physical, is_cached) = match (&self.0.driver, &self.0.cmem) {
            (Driver::Mem, _) => (offset, false),
            (Driver::MapsByIndex(maps) | Driver::Uio { maps, .. }, _) => {
                (uio::by_index(maps, offset, len)?, false)
            }
            (Driver::MapsByAddress(maps), _) => (uio::by_address(maps, offset, len)?, false),
            (Driver::Cmem(_), Some(user)) => (offset, user.is_cached(offset..end)?),
            (Driver::UDmaBuf(Buffer { memory, .. }), _) if end <= memory.end - memory.start => {
                (memory.start + offset, !self.0.is_sync)
            }
            _ => return Err(Errno::EINVAL.into()),
        };
        Mapping::new(self, physical, len, is_cached)
    }

    /// Calls the driver's `ioctl`.
    ///
    /// # Safety
    /// `argument` must point to what the real driver takes for `request`.
    pub unsafe fn ioctl(&self, request: u32, argument: *mut c_void) -> io::Result<()> {
        match (&self.0.driver, &self.0.cmem) {
            // SAFETY: the caller's promise.
            (Driver::Cmem(layout), Some(user)) => unsafe {
                user.ioctl(self.kernel(), layout, request, argument)
            },
            _ => Err(Errno::ENOTTY.into()),
        }
    }

    /// Writes 1 to a UIO device, which unmasks its interrupt.
    pub fn enable_interrupt(&self) -> io::Result<()> {
        self.kernel().soc().enable_interrupt(self.0.driver.spi().ok_or(Errno::EIO)?);
        Ok(())
    }

    /// Polls a node's UIO devices until one has an interrupt that is unread, reads that, and returns
    /// the device's index.
    pub fn await_interrupt(files: &[&Self]) -> io::Result<usize> {
        let soc = files.first().ok_or(Errno::EINVAL)?.kernel().soc();
        let has_fired = |file: &&Self| {
            let count = file.0.driver.spi().map_or(0, |spi| soc.interrupt_count(spi));
            file.0.interrupts_seen.swap(count, Ordering::Relaxed) != count
        };
        Ok(soc.await_interrupt(|| files.iter().position(has_fired)))
    }

    /// Writes to an attribute.
    pub fn write(&self, text: &str) -> io::Result<()> {
        match &self.0.driver {
            Driver::Sync(buffer, side) => buffer.sync(self.kernel(), *side, text),
            _ => Err(Errno::EINVAL.into()),
        }
    }
}

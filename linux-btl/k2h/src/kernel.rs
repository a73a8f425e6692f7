//! The system calls, barriers and device accesses that differ between Linux and a virtual node,
//! where the crate `k2mpi-kernel` stands in for the kernel.
//!
//! Without the feature `sim` each enum here has one variant, and costs nothing.

use std::ffi::c_void;
use std::fmt::Debug;
use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "sim")]
use k2mpi_bus::Bus;
use k2mpi_bus::mmio;
use memmap2::MmapOptions;
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::time::{ClockId, clock_gettime};

use crate::{Error, bus_error, uio};

/// The K2H's page size.
pub const PAGE: u64 = 4096;

#[derive(Clone, Debug)]
pub enum Kernel {
    Linux,
    #[cfg(feature = "sim")]
    StandIn(k2mpi_kernel::Kernel),
}

/// An open device file, or attribute in sysfs.
#[derive(Clone, Debug)]
pub struct DeviceFile {
    pub path: PathBuf,
    handle: Handle,
}

#[derive(Clone, Debug)]
enum Handle {
    Linux(Arc<File>),
    #[cfg(feature = "sim")]
    StandIn(k2mpi_kernel::File),
}

/// Part of a device file, mapped. The file stays open, since closing it may switch the device off.
#[derive(Debug)]
pub enum Mapping {
    Linux(Pages),
    #[cfg(feature = "sim")]
    StandIn(k2mpi_kernel::Mapping),
}

/// Pages of this process's address space.
#[derive(Debug)]
pub struct Pages {
    start: *mut u8,
    len: usize,
    /// Unmaps them when it is dropped.
    _owner: Box<dyn Debug + Send + Sync>,
}

// SAFETY: the value owns the pages, which any thread may use.
unsafe impl Send for Pages {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pages {}

impl Kernel {
    /// Opens a file to read and write. `cached` chooses the kind of mapping, if the driver has two.
    pub fn open(&self, path: &Path, cached: bool) -> Result<DeviceFile, Error> {
        let flags = if cached { 0 } else { libc::O_SYNC };
        let handle = match self {
            Self::Linux => (File::options().read(true).write(true).custom_flags(flags).open(path))
                .map(|file| Handle::Linux(file.into())),
            #[cfg(feature = "sim")]
            Self::StandIn(kernel) => kernel.open_file(path, flags).map(Handle::StandIn),
        };
        Ok(DeviceFile { path: path.into(), handle: handle.map_err(Error::file("open", path))? })
    }

    /// The CPU's barrier that completes accesses.
    #[inline(always)]
    pub fn complete(&self) {
        match self {
            Self::Linux => mmio::complete(),
            #[cfg(feature = "sim")]
            Self::StandIn(kernel) => kernel.soc().barrier(),
        }
    }

    /// The CPU's barrier that orders accesses.
    #[inline(always)]
    pub fn order(&self) {
        match self {
            Self::Linux => mmio::order(),
            #[cfg(feature = "sim")]
            Self::StandIn(kernel) => kernel.soc().order(),
        }
    }

    /// Like [`Self::order`], where only loads follow.
    #[inline(always)]
    pub fn order_loads(&self) {
        #[cfg(feature = "sim")]
        if let Self::StandIn(kernel) = self {
            kernel.cluster().run_due();
        }
        mmio::order();
    }

    pub fn now(&self) -> Duration {
        match self {
            Self::Linux => clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has it").into(),
            #[cfg(feature = "sim")]
            Self::StandIn(kernel) => kernel.soc().now(),
        }
    }

    pub fn sleep(&self, time: Duration) {
        match self {
            Self::Linux => std::thread::sleep(time),
            #[cfg(feature = "sim")]
            Self::StandIn(kernel) => kernel.soc().delay(time),
        }
    }
}

impl DeviceFile {
    /// Maps `len` bytes at `offset`.
    pub fn map(&self, offset: u64, len: u64) -> Result<Mapping, Error> {
        let map = |len| match &self.handle {
            Handle::Linux(file) => (MmapOptions::new().offset(offset).len(len).map_raw(&**file))
                .map(|map| Mapping::of(map.as_mut_ptr(), map.len(), (map, file.clone()))),
            #[cfg(feature = "sim")]
            Handle::StandIn(file) => file.mmap(offset, len).map(Mapping::StandIn),
        };
        let mapping = usize::try_from(len).map_err(io::Error::other).and_then(map);
        mapping.map_err(Error::file("map", &self.path))
    }

    /// Maps `len` bytes that lie `skip` after `offset`, for a driver that maps only from `offset`.
    /// Also returns their offset in the mapping. The pages before them take no address space.
    pub fn map_tail(&self, offset: u64, skip: u64, len: u64) -> Result<(Mapping, usize), Error> {
        match &self.handle {
            Handle::Linux(file) => {
                let tail = Tail::map(file.clone(), offset, skip as usize, len as usize);
                let tail = tail.map_err(Error::file("map", &self.path))?;
                Ok((Mapping::of(tail.start.as_ptr().cast(), tail.len, tail), 0))
            }
            #[cfg(feature = "sim")]
            Handle::StandIn(_) => Ok((self.map(offset, skip + len)?, skip as usize)),
        }
    }

    /// # Safety
    /// `argument` must point to what the driver takes for `request`.
    pub unsafe fn ioctl(&self, request: u32, argument: *mut c_void) -> io::Result<()> {
        match &self.handle {
            Handle::Linux(file) => {
                // SAFETY: the caller's promise.
                Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), request as _, argument) })?;
                Ok(())
            }
            #[cfg(feature = "sim")]
            // SAFETY: the caller's promise.
            Handle::StandIn(file) => unsafe { file.ioctl(request, argument) },
        }
    }

    /// Unmasks a UIO device's interrupt.
    pub fn enable_interrupt(&self) -> io::Result<()> {
        match &self.handle {
            Handle::Linux(file) => (&**file).write_all(&1_u32.to_ne_bytes()),
            #[cfg(feature = "sim")]
            Handle::StandIn(file) => file.enable_interrupt(),
        }
    }

    /// Sleeps until one of some UIO devices has an interrupt, takes that, and returns the device's
    /// index.
    pub fn await_interrupt<'a>(all: impl Iterator<Item = &'a Self>) -> io::Result<usize> {
        let mut files = Vec::new();
        #[cfg(feature = "sim")]
        let mut stand_ins = Vec::new();
        for it in all {
            match &it.handle {
                Handle::Linux(file) => files.push(&**file),
                #[cfg(feature = "sim")]
                Handle::StandIn(file) => stand_ins.push(file),
            }
        }
        #[cfg(feature = "sim")]
        if files.is_empty() {
            return k2mpi_kernel::File::await_interrupt(&stand_ins);
        }
        let mut polls =
            Vec::from_iter(files.iter().map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)));
        loop {
            match poll(&mut polls, PollTimeout::NONE) {
                Ok(_) | Err(Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
            if let Some(index) = polls.iter().position(|it| it.any() == Some(true)) {
                return { files[index] }.read_exact(&mut [0; 4]).map(|()| index);
            }
        }
    }

    /// Writes an attribute's value.
    pub fn write(&self, text: &str) -> io::Result<()> {
        match &self.handle {
            Handle::Linux(file) => file.write_all_at(text.as_bytes(), 0),
            #[cfg(feature = "sim")]
            Handle::StandIn(file) => file.write(text),
        }
    }
}

/// The end of a mapping whose first pages have been unmapped.
#[derive(Debug)]
struct Tail {
    start: NonNull<c_void>,
    len: usize,
    _file: Arc<File>,
}

// SAFETY: the value owns the pages, which any thread may use.
unsafe impl Send for Tail {}
// SAFETY: as for `Send`.
unsafe impl Sync for Tail {}

impl Tail {
    fn map(file: Arc<File>, offset: u64, skip: usize, len: usize) -> io::Result<Self> {
        let whole = NonZeroUsize::new(skip + len).ok_or(Errno::EINVAL)?;
        let offset = libc::off_t::try_from(offset).map_err(io::Error::other)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the addresses, and nothing knows of the first pages.
        unsafe {
            let first = mmap(None, whole, access, MapFlags::MAP_SHARED, &*file, offset)?;
            if skip > 0 {
                munmap(first, skip)?;
            }
            Ok(Self { start: first.byte_add(skip), len, _file: file })
        }
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        // SAFETY: nothing uses the pages any longer.
        let _ = unsafe { munmap(self.start, self.len) };
    }
}

impl From<uio::Map> for Mapping {
    fn from(map: uio::Map) -> Self {
        Self::of(map.start.as_ptr(), map.len, map)
    }
}

impl Mapping {
    fn of(start: *mut u8, len: usize, owner: impl Debug + Send + Sync + 'static) -> Self {
        Self::Linux(Pages { start, len, _owner: Box::new(owner) })
    }

    /// The first byte, if plain loads and stores reach it. They do except for a model's registers.
    pub fn start(&self) -> Option<NonNull<u8>> {
        match self {
            Self::Linux(pages) => NonNull::new(pages.start),
            #[cfg(feature = "sim")]
            Self::StandIn(mapping) => mapping.memory(),
        }
    }

    /// Reads the register at `offset`.
    pub fn load(&self, offset: usize) -> u32 {
        match self {
            // SAFETY: the word is mapped and aligned.
            Self::Linux(pages) => unsafe { mmio::read(pages.word(offset)) },
            #[cfg(feature = "sim")]
            Self::StandIn(mapping) => mapping.load(offset),
        }
    }

    /// Writes the register at `offset`.
    pub fn store(&self, offset: usize, value: u32) {
        match self {
            // SAFETY: the word is mapped and aligned, and only `Bus::write` comes here.
            Self::Linux(pages) => unsafe { mmio::write(pages.word(offset), value) },
            #[cfg(feature = "sim")]
            Self::StandIn(mapping) => mapping.store(offset, value),
        }
    }

    /// Copies into a Hyperlink window. Returns false on a bus error.
    pub fn copy_in(&self, offset: usize, bytes: &[u8]) -> bool {
        match self {
            Self::Linux(pages) => {
                let to = pages.at(offset, bytes.len());
                // SAFETY: so many bytes are mapped there.
                bus_error::succeeds(|| unsafe { mmio::copy_to(to, bytes) })
            }
            #[cfg(feature = "sim")]
            Self::StandIn(mapping) => mapping.copy_in(offset, bytes).is_ok(),
        }
    }

    /// Copies out of a Hyperlink window. Returns false on a bus error.
    pub fn copy_out(&self, offset: usize, bytes: &mut [u8]) -> bool {
        match self {
            Self::Linux(pages) => {
                let from = pages.at(offset, bytes.len());
                // SAFETY: so many bytes are mapped there.
                bus_error::succeeds(|| unsafe { mmio::copy_from(from, bytes) })
            }
            #[cfg(feature = "sim")]
            Self::StandIn(mapping) => mapping.copy_out(offset, bytes).is_ok(),
        }
    }
}

impl Pages {
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset);
        self.start.wrapping_add(offset)
    }

    fn word(&self, offset: usize) -> *mut u32 {
        assert!(offset.is_multiple_of(4));
        self.at(offset, 4).cast()
    }
}

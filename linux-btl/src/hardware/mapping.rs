use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use memmap2::{MmapOptions, MmapRaw};
use nix::libc;

use super::{Block, Error, System};

/// The K2H's page size.
pub const PAGE: u64 = 4096;

/// Part of a device file, mapped. The file stays open, since closing it may switch the device off.
#[derive(Debug)]
pub struct Mapping {
    file: File,
    offset: u64,
    map: MmapRaw,
}

impl Mapping {
    /// Maps `len` bytes at `offset`. Where the driver gives a choice, it is `cached` or not.
    pub fn new(path: &Path, offset: u64, len: u64, cached: bool) -> Result<Self, Error> {
        let file = open(path, cached)?;
        let map = usize::try_from(len)
            .map_err(io::Error::other)
            .and_then(|len| MmapOptions::new().offset(offset).len(len).map_raw(&file))
            .map_err(Error::file("map", path))?;
        Ok(Self { file, offset, map })
    }

    /// Maps a block, and says how far into the mapping it starts.
    pub fn of(system: &System, block: Block) -> Result<(Self, usize), Error> {
        let region = system.find(block)?;
        let skip = u64::from(block.start.0) - region.start.0;
        let len = skip + u64::from(block.size);
        Ok((Self::new(&region.file, region.offset, len, false)?, skip as usize))
    }

    pub fn start(&self) -> *mut u8 {
        self.map.as_mut_ptr()
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Maps the device again in the same place, over whatever has been put there.
    pub fn restore(&self) -> io::Result<()> {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        let (start, file) = (self.start().cast(), self.file.as_raw_fd());
        // SAFETY: the range is this value's own, and nothing holds a reference into it.
        match unsafe { libc::mmap64(start, self.map.len(), access, flags, file, self.offset as _) }
        {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}

pub fn open(path: &Path, cached: bool) -> Result<File, Error> {
    let flags = if cached { 0 } else { libc::O_SYNC };
    let file = OpenOptions::new().read(true).write(true).custom_flags(flags).open(path);
    file.map_err(Error::file("open", path))
}

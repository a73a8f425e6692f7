//! Memory that processes share by file descriptor. It has no path, so nothing is left behind.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::ptr::NonNull;

use memmap2::MmapRaw;
use nix::libc;
use rustix::fs::{MemfdFlags, memfd_create};

/// A mapping of an unnamed file.
#[derive(Debug)]
pub struct SharedMemory {
    map: MmapRaw,
    name: [u32; 2],
    /// `None` once closed.
    file: Option<File>,
}

impl SharedMemory {
    /// Creates `len` zero bytes, backed by a file in `folder`, or else by plain memory.
    ///
    /// The space is allocated now, so that a shortage is an error here and not a SIGBUS later.
    pub fn create(len: usize, folder: Option<&Path>) -> io::Result<Self> {
        let claim = || {
            let file = folder.map_or_else(memory_file, tempfile::tempfile_in)?;
            preallocate(&file, len as u64)?;
            Self::open(file.into())
        };
        claim().map_err(|cause| {
            let place = folder.map(|path| format!(" in {}", path.display())).unwrap_or_default();
            let kib = len.div_ceil(1024);
            let text = format!("cannot get {kib} KiB of shared memory{place}: {cause}");
            io::Error::new(cause.kind(), text)
        })
    }

    /// Maps memory that another process created.
    pub fn open(descriptor: OwnedFd) -> io::Result<Self> {
        let file = File::from(descriptor);
        let name = [std::process::id(), file.as_raw_fd() as u32];
        Ok(Self { map: MmapRaw::map_raw(&file)?, name, file: Some(file) })
    }

    /// Opens memory that another process of the same user holds, by its [`Self::name`].
    pub fn find([process, descriptor]: [u32; 2]) -> io::Result<OwnedFd> {
        let path = format!("/proc/{process}/fd/{descriptor}");
        let file = File::options().read(true).write(true).open(&path).map(OwnedFd::from);
        file.map_err(|cause| io::Error::other(format!("cannot share {path}: {cause}")))
    }

    /// This process's ID and descriptor, by which others can [find](Self::find) the memory.
    pub fn name(&self) -> [u32; 2] {
        self.name
    }

    /// Closes the descriptor, for a process that may need more mappings than it may have descriptors.
    /// The memory can then no longer be found or passed on. The mapping stays, and so does any
    /// `flock` that was taken through the descriptor.
    pub fn close(&mut self) {
        self.file = None;
    }

    /// The first byte, which starts a page.
    pub fn start(&self) -> NonNull<u8> {
        NonNull::new(self.map.as_mut_ptr()).expect("no mapping starts at address 0")
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.map.len()
    }
}

impl AsFd for SharedMemory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_ref().expect("closed memory is not passed on").as_fd()
    }
}

/// Allocates the first `len` bytes of a file. A signal does not interrupt this.
pub fn preallocate(file: &File, len: u64) -> io::Result<()> {
    loop {
        // SAFETY: the call takes only numbers.
        match unsafe { libc::posix_fallocate64(file.as_raw_fd(), 0, len as i64) } {
            0 => return Ok(()),
            libc::EINTR => {}
            errno => return Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

fn memory_file() -> io::Result<File> {
    // The kernel of field boards may lack the call. rustix needs no wrapper from their old glibc.
    let memory = memfd_create("k2mpi", MemfdFlags::CLOEXEC).map(File::from);
    memory.or_else(|_| tempfile::tempfile_in("/dev/shm"))
}

//! Which of CMEM's buffers are in use.
//!
//! A buffer is freed when the last file that allocated or registered it is closed, however its
//! process ends. So each such file holds a shared lock on bytes of the device file that stand for
//! the buffer's pages, and the host's kernel does the rest.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::PAGE;

/// Where the locks start that mark buffers as in use, and those that mark them as cached.
const IN_USE: u64 = 0;
const CACHED: u64 = 1 << 28;

/// The end of the physical addresses.
const LIMIT: u64 = 1 << 36;

/// An open `/dev/cmem`.
#[derive(Debug)]
pub struct CmemFile {
    file: fs::File,
    path: PathBuf,
}

/// The buffers of all open files. This holds a lock, so nobody else allocates meanwhile.
pub struct Buffers(fs::File);

impl CmemFile {
    pub fn new(file: fs::File, path: &Path) -> Self {
        Self { file, path: path.into() }
    }

    pub fn buffers(&self) -> io::Result<Buffers> {
        // Open the file again, since `F_OFD_GETLK` does not report a file's own locks.
        let file = fs::File::open(&self.path)?;
        file.lock()?;
        Ok(Buffers(file))
    }

    pub fn hold(&self, buffer: &Range<u64>, is_cached: bool) -> io::Result<()> {
        self.set(IN_USE, buffer, libc::F_RDLCK)?;
        if is_cached { self.set(CACHED, buffer, libc::F_RDLCK) } else { Ok(()) }
    }

    pub fn release(&self, buffer: &Range<u64>) -> io::Result<()> {
        [IN_USE, CACHED].into_iter().try_for_each(|base| self.set(base, buffer, libc::F_UNLCK))
    }

    /// How `range` is to be mapped. It must lie in a buffer that is in use, by anyone.
    pub fn is_cached(&self, range: Range<u64>) -> io::Result<bool> {
        let buffers = self.buffers()?;
        let holds = |buffer: &Range<u64>| buffer.start <= range.start && range.end <= buffer.end;
        buffers.is_cached(&buffers.overlapping(&range)?.filter(holds).ok_or(Errno::EINVAL)?)
    }

    fn set(&self, base: u64, buffer: &Range<u64>, kind: i32) -> io::Result<()> {
        fcntl(&self.file, FcntlArg::F_OFD_SETLK(&lock(base, buffer, kind)?))?;
        Ok(())
    }
}

impl Buffers {
    /// Some buffer in use that overlaps `range`.
    pub fn overlapping(&self, range: &Range<u64>) -> io::Result<Option<Range<u64>>> {
        self.find(IN_USE, range)
    }

    /// The buffer in use that starts at `start`.
    pub fn at(&self, start: u64) -> io::Result<Range<u64>> {
        let found = self.overlapping(&(start..start.saturating_add(PAGE))).ok().flatten();
        Ok(found.filter(|buffer| buffer.start == start).ok_or(Errno::EFAULT)?)
    }

    pub fn is_cached(&self, buffer: &Range<u64>) -> io::Result<bool> {
        Ok(self.find(CACHED, buffer)?.is_some())
    }

    /// The first `size` free bytes of `heap` that start at a multiple of `alignment`.
    pub fn first_fit(&self, heap: Range<u64>, size: u64, alignment: u64) -> io::Result<Range<u64>> {
        let mut from = heap.start;
        loop {
            let start = from.next_multiple_of(alignment.max(PAGE));
            let end = start.checked_add(size).filter(|&end| size > 0 && end <= heap.end);
            let candidate = start..end.ok_or(Errno::ENOMEM)?;
            match self.overlapping(&candidate)? {
                Some(buffer) => from = buffer.end,
                None => return Ok(candidate),
            }
        }
    }

    fn find(&self, base: u64, range: &Range<u64>) -> io::Result<Option<Range<u64>>> {
        let mut found = lock(base, range, libc::F_WRLCK)?;
        fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut found))?;
        let start = (found.l_start as u64 - base) / 2 * PAGE;
        let size = (found.l_len as u64).div_ceil(2) * PAGE;
        Ok((i32::from(found.l_type) != libc::F_UNLCK).then_some(start..start + size))
    }
}

/// Two bytes stand for each page. The last is left out, or neighbouring locks would merge.
fn lock(base: u64, range: &Range<u64>, kind: i32) -> Result<libc::flock, Errno> {
    if range.is_empty() || range.end > LIMIT {
        return Err(Errno::EINVAL);
    }
    let (start, end) = (range.start / PAGE * 2, range.end.div_ceil(PAGE) * 2 - 1);
    Ok(libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: (base + start) as _,
        l_len: (end - start) as _,
        l_pid: 0,
    })
}

//! POSIX files, for MPI-IO.
//!
//! An NFS client caches pages, and may write back a whole page for one changed byte. It does
//! neither to a range that is locked, and it checks its cache as a lock is taken. So there, every
//! access is made under a lock, and flushed before the lock is released.

mod mapping;

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use k2mpi_core::{Class, Error, Result, ensure};
use k2mpi_io::{Direction, FileSystem, Opening, Storage};
use k2mpi_linux::preallocate;
use nix::errno::Errno;
use nix::libc;
use nix::sys::statfs::fstatfs;

use mapping::Mapping;

/// The prefixes by which programs written for ROMIO name a kind of file system.
const PREFIXES: [&[u8]; 2] = [b"ufs:", b"nfs:"];

/// POSIX locks belong to the process, so its threads take turns. The process then holds one lock at
/// a time, and cannot deadlock.
static LOCKING: Mutex<()> = Mutex::new(());

/// The [`FileSystem`] of a Linux machine.
pub struct Posix;

struct PosixFile {
    file: File,
    path: PathBuf,
    /// Whether it has been changed since it was last flushed.
    is_dirty: AtomicBool,
    is_readable: bool,
    caching: Caching,
    mapping: Mutex<Mapping>,
}

/// How other machines cache a file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Caching {
    /// They do not: all its pages are in this kernel's cache.
    Local,
    /// It keeps their caches coherent, or is of a kind that is not known.
    Coherent,
    Nfs,
    /// NFS whose locks stay on each machine, as is usual for a root file system.
    NfsWithLocalLocks,
}

fn path_of(name: &[u8]) -> &Path {
    let plain = PREFIXES.iter().find_map(|prefix| name.strip_prefix(*prefix));
    Path::new(OsStr::from_bytes(plain.unwrap_or(name)))
}

fn failure(action: &str, path: &Path, cause: io::Error) -> Error {
    let class = match cause.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ENOENT) => Class::NoSuchFile,
        Some(Errno::EACCES | Errno::EPERM) => Class::Access,
        Some(Errno::EEXIST) => Class::FileExists,
        Some(Errno::ENOSPC) => Class::NoSpace,
        Some(Errno::EDQUOT) => Class::Quota,
        Some(Errno::EROFS) => Class::ReadOnly,
        Some(Errno::EBUSY | Errno::ETXTBSY) => Class::FileInUse,
        Some(Errno::ENAMETOOLONG | Errno::ENOTDIR | Errno::EISDIR | Errno::ELOOP) => Class::BadFile,
        _ => Class::Io,
    };
    Error::new(class, format_args!("cannot {action} {}: {cause}", path.display()))
}

impl FileSystem for Posix {
    fn open(&self, name: &[u8], how: Opening) -> Result<Box<dyn Storage>> {
        let path = path_of(name);
        ensure!(!path.as_os_str().is_empty(), BadFile, "the file's name is empty");
        let open = || -> io::Result<PosixFile> {
            let mut options = OpenOptions::new();
            options.write(how.write).mode(how.create.unwrap_or(0));
            options.create(how.create.is_some()).create_new(how.exclusive);
            // Only a file that can be read can be mapped, even to be written.
            let (file, is_readable) = match options.read(true).open(path) {
                Err(cause) if !how.read && cause.kind() == io::ErrorKind::PermissionDenied => {
                    (options.read(false).open(path)?, false)
                }
                opened => (opened?, true),
            };
            let about = file.metadata()?;
            if about.is_dir() {
                return Err(Errno::EISDIR.into());
            }
            let caching = if is_local(&file) {
                Caching::Local
            } else {
                let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
                Caching::of(about.dev(), &String::from_utf8_lossy(&mounts))
            };
            let (path, is_dirty, mapping) = (path::absolute(path)?, false.into(), Mutex::default());
            Ok(PosixFile { file, path, is_dirty, is_readable, caching, mapping })
        };
        Ok(Box::new(open().map_err(|cause| failure("open", path, cause))?))
    }

    fn delete(&self, name: &[u8]) -> Result<()> {
        fs::remove_file(path_of(name)).map_err(|cause| failure("delete", path_of(name), cause))
    }
}

/// Whether the file is on ext2 to ext4, XFS, Btrfs, F2FS, UBIFS, tmpfs or an overlay.
fn is_local(file: &File) -> bool {
    const MAGIC_NUMBERS: [u32; 7] =
        [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2405_1905, 0x0102_1994, 0x794c_7630];
    fstatfs(file).is_ok_and(|about| MAGIC_NUMBERS.contains(&(about.filesystem_type().0 as u32)))
}

impl Caching {
    /// Finds `device` in the text of `/proc/self/mountinfo`.
    fn of(device: u64, mounts: &str) -> Self {
        let number = format!("{}:{}", libc::major(device), libc::minor(device));
        let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(&number));
        let details = mount.and_then(|line| line.split_once(" - ")).unwrap_or_default().1;
        let is_local = |option| matches!(option, "nolock" | "local_lock=all" | "local_lock=posix");
        match details.split(' ').collect::<Vec<_>>()[..] {
            ["nfs" | "nfs4", _, flags] if flags.split(',').any(is_local) => Self::NfsWithLocalLocks,
            ["nfs" | "nfs4", ..] => Self::Nfs,
            _ => Self::Coherent,
        }
    }
}

impl PosixFile {
    fn check<T>(&self, action: &str, result: io::Result<T>) -> Result<T> {
        result.map_err(|cause| failure(action, &self.path, cause))
    }

    /// Like [`Self::check`], for a call that may have changed the file.
    fn check_change(&self, action: &str, result: io::Result<()>) -> Result<()> {
        self.is_dirty.store(true, Ordering::SeqCst);
        self.check(action, result)
    }

    /// The C library of the boards has no `fcntl` for offsets beyond 2 GiB.
    fn set_lock(&self, kind: i32, range: &Range<u64>) -> Result<()> {
        #[cfg(target_pointer_width = "32")]
        const CALL: (libc::c_long, i32) = (libc::SYS_fcntl64, 14 /* F_SETLKW64 */);
        #[cfg(target_pointer_width = "64")]
        const CALL: (libc::c_long, i32) = (libc::SYS_fcntl, libc::F_SETLKW);
        let lock = libc::flock64 {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: range.start as i64,
            l_len: (range.end.min(i64::MAX as u64) - range.start) as i64,
            l_pid: 0,
        };
        // SAFETY: the call only reads `lock`.
        let call =
            || unsafe { libc::syscall(CALL.0, self.file.as_raw_fd(), CALL.1, &raw const lock) };
        self.check("lock", retry_interrupted(|| Ok(Errno::result(call()).map(drop)?)))
    }
}

/// Repeats a call for as long as signals interrupt it.
fn retry_interrupted<T>(mut call: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match call() {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

impl Storage for PosixFile {
    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<usize> {
        let mut got = 0;
        while got < bytes.len() {
            let more =
                retry_interrupted(|| self.file.read_at(&mut bytes[got..], offset + got as u64));
            match self.check("read", more)? {
                0 => break,
                more => got += more,
            }
        }
        Ok(got)
    }

    fn write(&self, runs: &[Range<u64>], mut bytes: &[u8]) -> Result<()> {
        let may_map = self.caching == Caching::Local && self.is_readable && mapping::pays(runs);
        // If that fails, plain writes either succeed or say why.
        if may_map && crate::lock(&self.mapping).write(&self.file, runs, bytes).is_ok() {
            return self.check_change("write", Ok(()));
        }
        runs.iter().try_for_each(|run| {
            let own = bytes.split_off(..(run.end - run.start) as usize).expect("the sizes add up");
            self.check_change("write", self.file.write_all_at(own, run.start))
        })
    }

    fn access(
        &self,
        direction: Direction,
        range: Range<u64>,
        atomic: bool,
        work: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let is_cached = matches!(self.caching, Caching::Nfs | Caching::NfsWithLocalLocks);
        if !atomic && !is_cached {
            return work();
        }
        let _lock = crate::lock(&LOCKING);
        let writes = direction == Direction::Write;
        let kind = if writes || !self.is_readable { libc::F_WRLCK } else { libc::F_RDLCK };
        self.set_lock(kind, &range)?;
        // Unlocking would flush too, but would not report a full disk.
        let done = work().and_then(|()| if writes && is_cached { self.sync() } else { Ok(()) });
        done.and(self.set_lock(libc::F_UNLCK, &range))
    }

    fn check_atomicity_across_nodes(&self) -> Result<()> {
        ensure!(
            self.caching != Caching::NfsWithLocalLocks,
            UnsupportedOperation,
            "atomic mode needs locks, but {} is on NFS mounted with nolock or local_lock",
            self.path.display()
        );
        Ok(())
    }

    fn size(&self) -> Result<u64> {
        let mut size = 0;
        self.access(Direction::Read, 0..1, false, &mut || {
            self.check("measure", (&self.file).seek(SeekFrom::End(0))).map(|end| size = end)
        })?;
        Ok(size)
    }

    fn resize(&self, size: u64) -> Result<()> {
        self.check_change("resize", self.file.set_len(size))
    }

    fn reserve(&self, size: u64) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        self.check_change("find space for", preallocate(&self.file, size))
    }

    fn sync(&self) -> Result<()> {
        if !self.is_dirty.swap(false, Ordering::SeqCst) {
            return Ok(());
        }
        match self.file.sync_data() {
            // A device that keeps nothing has nothing to flush.
            Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            Err(cause) => self.check_change("flush", Err(cause)),
            Ok(()) => Ok(()),
        }
    }

    fn delete(&self) -> Result<()> {
        self.check("delete", fs::remove_file(&self.path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nfs_and_its_locks_are_told_from_the_mount_table() {
        let mounts = "\
            20 1 0:17 / / rw - nfs 10.0.0.1:/root rw,vers=3,nolock,local_lock=all\n\
            21 20 0:18 / /home rw shared:2 - nfs4 10.0.0.1:/home rw,vers=4.1,local_lock=none\n\
            22 20 8:1 / /nfs rw - ext4 /dev/sda1 rw\n";
        let of = |major, minor| Caching::of(libc::makedev(major, minor), mounts);
        assert_eq!([of(0, 17), of(0, 18)], [Caching::NfsWithLocalLocks, Caching::Nfs]);
        assert_eq!([of(8, 1), of(0, 1)], [Caching::Coherent; 2]);
    }
}

//! Who is using a node, recorded as locks on the bytes of an empty file.
//!
//! The kernel drops a process's locks however the process ends, so no lock is ever left to clean
//! up. These are POSIX record locks, which old kernels have. They belong to the process: it cannot
//! see its own, and closing any descriptor of the file drops them all.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use k2mpi_k2h::{RANK_SHARES, SHARES};
use k2mpi_linux_k2h::System;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::jobs::{JobId, Jobs};
use crate::{lease, run_dir};

/// The bytes that stand for jobs come after the others, and within a 32-bit offset. If two
/// jobs hash to the same byte, each merely seems to run until both have ended.
const JOB_BYTES: Range<u32> = 1 << 24..1 << 30;

/// What a process can lock.
pub(crate) enum Lock {
    /// Exclusive, and held briefly: to read or replace the node's plan, or to update the lease
    /// table.
    Mutex,
    /// Exclusive. The Owner holds it.
    Owner,
    /// Exclusive, and held briefly: to read or write a Hyperlink port's table, which goes through
    /// an index register.
    SegmentIndex,
    /// Shared by all who rely on the node's route tables.
    Tables,
    /// Exclusive. A rank holds its leased shares.
    Shares(Range<u8>),
    /// Shared by the ranks of a job, from before any of them has a lease.
    Job(JobId),
}

/// A node's lock file, and the lease table that it guards.
#[derive(Clone, Debug)]
pub struct LockFile {
    file: Arc<File>,
    /// The path of the lease table. Private nodes have none.
    pub(crate) jobs_file: Option<PathBuf>,
}

impl LockFile {
    /// Opens the lock file of a machine. A process must not have it open twice.
    pub fn open(system: &System) -> anyhow::Result<Self> {
        let folder = run_dir::create(system)?;
        let path = folder.join("ledger");
        let failure = || format!("cannot open {}", path.display());
        let file = run_dir::open_shared(&path).with_context(failure)?;
        Ok(Self { file: file.into(), jobs_file: Some(folder.join("jobs")) })
    }

    /// A lock file for virtual nodes that no other process can reach. A process's locks never
    /// conflict with each other, so any number of such nodes can share it.
    pub fn private() -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile()?.into(), jobs_file: None })
    }

    /// The ID of some other process that is attached to the node.
    pub fn user(&self) -> io::Result<Option<i32>> {
        self.holder(&Lock::Tables)
    }

    /// The ID of the node's Owner, if that is another process.
    pub fn owner(&self) -> io::Result<Option<i32>> {
        self.holder(&Lock::Owner)
    }

    /// Runs `work` under the node's mutex, and with sole use of the Hyperlink tables.
    pub fn exclusively<T, E: From<io::Error>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        self.holding(&Lock::Mutex, || self.holding(&Lock::SegmentIndex, work))
    }

    /// Runs `work` with sole use of the Hyperlink tables, unless another process has that now.
    pub fn try_with_segments(&self, work: impl FnOnce()) {
        if self.try_lock(&Lock::SegmentIndex).unwrap_or(false) {
            work();
            self.unlock(&Lock::SegmentIndex);
        }
    }

    /// Waits for an exclusive `lock`, and runs `work` under it.
    pub(crate) fn holding<T, E: From<io::Error>>(
        &self,
        lock: &Lock,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let request = request(lock, libc::F_WRLCK);
        while let Err(errno) = fcntl(&self.file, FcntlArg::F_SETLKW(&request)) {
            if errno != Errno::EINTR {
                return Err(io::Error::from(errno).into());
            }
        }
        let result = work();
        self.unlock(lock);
        result
    }

    /// Lends `work` a run of shares that nothing else can write to. Returns `None` if none is free.
    pub fn with_spare_shares<T>(&self, work: impl FnOnce(Range<u8>) -> T) -> io::Result<Option<T>> {
        let lock = || self.lock_free_run(&self.jobs()?, lease::runs(RANK_SHARES).rev());
        let Some(shares) = self.holding(&Lock::Mutex, lock)? else { return Ok(None) };
        let result = work(shares.clone());
        self.unlock(&Lock::Shares(shares));
        Ok(Some(result))
    }

    /// Locks the first of `runs` that is neither locked nor in the lease table `jobs`.
    pub(crate) fn lock_free_run(
        &self,
        jobs: &Jobs,
        runs: impl Iterator<Item = Range<u8>>,
    ) -> io::Result<Option<Range<u8>>> {
        for shares in runs.filter(|shares| !jobs.hold_any_of(shares)) {
            if self.try_lock(&Lock::Shares(shares.clone()))? {
                return Ok(Some(shares));
            }
        }
        Ok(None)
    }

    /// Whether another process has locked any of `shares`.
    pub(crate) fn is_locked(&self, shares: Range<u8>) -> io::Result<bool> {
        Ok(self.holder(&Lock::Shares(shares))?.is_some())
    }

    /// Reads the lease table.
    pub(crate) fn jobs(&self) -> io::Result<Jobs> {
        self.jobs_file.as_deref().map_or(Ok(Jobs::default()), Jobs::read)
    }

    /// Lets `work` change the lease table under the mutex, and then frees the leases of the jobs
    /// that have ended everywhere.
    pub(crate) fn update_jobs<T, E: From<io::Error>>(
        &self,
        work: impl FnOnce(&mut Jobs) -> Result<T, E>,
    ) -> Result<T, E> {
        self.holding(&Lock::Mutex, || {
            let before = self.jobs()?;
            let mut jobs = before.clone();
            let result = work(&mut jobs)?;
            jobs.release_ended();
            if let Some(path) = self.jobs_file.as_ref().filter(|_| jobs != before) {
                jobs.write(path)?;
            }
            Ok(result)
        })
    }

    /// Takes `lock` without waiting, and returns whether that succeeded.
    pub(crate) fn try_lock(&self, lock: &Lock) -> io::Result<bool> {
        let is_shared = matches!(lock, Lock::Tables | Lock::Job(_));
        let request = request(lock, if is_shared { libc::F_RDLCK } else { libc::F_WRLCK });
        match fcntl(&self.file, FcntlArg::F_SETLK(&request)) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    pub(crate) fn unlock(&self, lock: &Lock) {
        // If this fails, the lock merely lasts until the process ends.
        let _ = fcntl(&self.file, FcntlArg::F_SETLK(&request(lock, libc::F_UNLCK)));
    }

    /// The ID of some other process that holds any byte of `lock`.
    pub(crate) fn holder(&self, lock: &Lock) -> io::Result<Option<i32>> {
        let mut request = request(lock, libc::F_WRLCK);
        fcntl(&self.file, FcntlArg::F_GETLK(&mut request))?;
        Ok((i32::from(request.l_type) != libc::F_UNLCK).then_some(request.l_pid))
    }
}

/// A request of `kind` for the bytes of the file that stand for `lock`.
fn request(lock: &Lock, kind: libc::c_int) -> libc::flock {
    let (start, len) = match lock {
        Lock::Mutex => (0, 1),
        Lock::Owner => (1, 1),
        Lock::Tables => (2, 1),
        Lock::SegmentIndex => (3, 1),
        Lock::Shares(shares) => (u32::from(SHARES + shares.start), shares.len()),
        Lock::Job(JobId(id)) => (JOB_BYTES.start + (id % JOB_BYTES.len() as u64) as u32, 1),
    };
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start as _,
        l_len: len as _,
        l_pid: 0,
    }
}

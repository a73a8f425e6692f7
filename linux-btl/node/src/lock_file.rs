//! Who is using which node, kept as locks on the bytes of an empty file.
//!
//! The kernel drops a process's locks when it ends, however it ends, so no lock is ever left to
//! clean up. These are POSIX locks, which old kernels have: they belong to the process, which must
//! open the file only once.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::open_shared;
use crate::handle::{FOLDER, make_folder};
use anyhow::Context;
use k2mpi_k2h::{RANK_SHARES, SHARES};
use k2mpi_linux_k2h::System;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::{JobId, Jobs};

/// Each node has this many bytes: its [`Claim`]s, and at the end its shares.
const PAGE_BYTES: u32 = 2 * SHARES as u32;

/// The bytes that stand for jobs come after every lock_file, and within a 32-bit offset. Two jobs that
/// have the same one merely seem to last longer.
const JOB_BYTES: Range<u32> = 1 << 24..1 << 30;

/// What a process may hold on a node.
#[derive(Clone, Debug)]
pub(crate) enum Claim {
    /// Held for the moment that it takes to look at the node's plan and perhaps replace it.
    Gate,
    /// Held by the one process that watches and recovers the ports.
    Ownership,
    /// Shared by all who rely on the node's tables.
    Tables,
    /// Held for a rank.
    Shares(Range<u8>),
    /// Shared by the ranks of a job, from before any of them has a lease.
    Job(JobId),
}

/// One node's part of a [`Ledger`].
#[derive(Clone, Debug)]
pub struct LockFile {
    file: Arc<File>,
    jobs: Option<PathBuf>,
    start: u32,
}

impl LockFile {
    /// Opens a node's lock file.
    pub fn open(system: &System) -> anyhow::Result<Self> {
        let folder = system.path(FOLDER);
        make_folder(&folder)?;
        let path = folder.join("ledger");
        let file = open_shared(&path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { file: file.into(), jobs: Some(folder.join("jobs")), start: 0 })
    }

    /// One for each of `nodes` virtual nodes that no other process can reach.
    pub fn private(nodes: usize) -> io::Result<Vec<Self>> {
        let file = Arc::new(tempfile::tempfile()?);
        let of_node = |node| Self { file: file.clone(), jobs: None, start: node * PAGE_BYTES };
        Ok((0..nodes as u32).map(of_node).collect())
    }

    /// Some other process that relies on the node's tables.
    pub fn user(&self) -> io::Result<Option<i32>> {
        self.holder(&Claim::Tables)
    }

    /// The other process that owns the node.
    pub fn owner(&self) -> io::Result<Option<i32>> {
        self.holder(&Claim::Ownership)
    }

    /// Runs `work` while no other process may pass the node's gate. Reading a Hyperlink table
    /// needs it too, since that goes through an index register.
    pub fn exclusively<T, E: From<io::Error>>(
        &self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let gate = self.request(&Claim::Gate, libc::F_WRLCK);
        while let Err(errno) = fcntl(&self.file, FcntlArg::F_SETLKW(&gate)) {
            if errno != Errno::EINTR {
                return Err(io::Error::from(errno).into());
            }
        }
        let result = work();
        self.release(&Claim::Gate);
        result
    }

    /// Runs `work` with shares that nothing else can write to, if there are any.
    pub fn with_spare_shares<T>(&self, work: impl FnOnce(Range<u8>) -> T) -> io::Result<Option<T>> {
        let runs = (0..SHARES).step_by(RANK_SHARES.into()).rev().map(|it| it..it + RANK_SHARES);
        let shares = self.exclusively(|| self.take_free(&self.jobs()?, runs))?;
        Ok(shares.map(|shares| {
            let result = work(shares.clone());
            self.release(&Claim::Shares(shares));
            result
        }))
    }

    /// Takes the first of `runs` that is neither locked nor held for one of `jobs`.
    pub(crate) fn take_free(
        &self,
        jobs: &Jobs,
        runs: impl Iterator<Item = Range<u8>>,
    ) -> io::Result<Option<Range<u8>>> {
        for shares in runs.filter(|shares| !jobs.hold_any_of(shares)) {
            if self.take(&Claim::Shares(shares.clone()))? {
                return Ok(Some(shares));
            }
        }
        Ok(None)
    }

    /// Whether another process has any of `shares`.
    pub fn is_locked(&self, shares: Range<u8>) -> io::Result<bool> {
        Ok(self.holder(&Claim::Shares(shares))?.is_some())
    }

    /// Shows that this process is a rank of `job`, until it ends.
    pub fn join(&self, job: JobId) -> io::Result<()> {
        self.take(&Claim::Job(job)).map(drop)
    }

    /// Whether another process is a rank of `job`.
    pub fn is_running(&self, job: JobId) -> io::Result<bool> {
        Ok(self.holder(&Claim::Job(job))?.is_some())
    }

    /// The jobs that have leased shares.
    pub fn jobs(&self) -> io::Result<Jobs> {
        self.jobs.as_deref().map_or(Ok(Jobs::default()), Jobs::read)
    }

    /// Where they are recorded.
    pub(crate) fn jobs_file(&self) -> Option<&Path> {
        self.jobs.as_deref()
    }

    /// Lets `work` change that config, [alone](Self::alone), and frees the shares of the jobs that
    /// have then ended everywhere.
    pub fn update_jobs<T>(&self, work: impl FnOnce(&mut Jobs) -> io::Result<T>) -> io::Result<T> {
        self.exclusively(|| {
            let before = self.jobs()?;
            let mut jobs = before.clone();
            let result = work(&mut jobs)?;
            jobs.release_ended();
            if let Some(path) = self.jobs_file().filter(|_| jobs != before) {
                jobs.write(path)?;
            }
            Ok(result)
        })
    }

    /// Takes `claim`, unless another process stands in the way.
    pub(crate) fn take(&self, claim: &Claim) -> io::Result<bool> {
        let kind = if matches!(claim, Claim::Tables | Claim::Job(_)) {
            libc::F_RDLCK
        } else {
            libc::F_WRLCK
        };
        match fcntl(&self.file, FcntlArg::F_SETLK(&self.request(claim, kind))) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    pub(crate) fn release(&self, claim: &Claim) {
        // If this fails, the claim merely lasts until the process ends.
        let _ = fcntl(&self.file, FcntlArg::F_SETLK(&self.request(claim, libc::F_UNLCK)));
    }

    /// Some other process that holds any of `claim`.
    pub(crate) fn holder(&self, claim: &Claim) -> io::Result<Option<i32>> {
        let mut request = self.request(claim, libc::F_WRLCK);
        fcntl(&self.file, FcntlArg::F_GETLK(&mut request))?;
        Ok((i32::from(request.l_type) != libc::F_UNLCK).then_some(request.l_pid))
    }

    fn request(&self, claim: &Claim, kind: libc::c_int) -> libc::flock {
        let in_page = |bytes: Range<u8>| (self.start + u32::from(bytes.start), bytes.len());
        let (start, len) = match claim {
            Claim::Gate => in_page(0..1),
            Claim::Ownership => in_page(1..2),
            Claim::Tables => in_page(2..3),
            Claim::Shares(shares) => in_page(SHARES + shares.start..SHARES + shares.end),
            Claim::Job(JobId(id)) => (JOB_BYTES.start + (id % JOB_BYTES.len() as u64) as u32, 1),
        };
        libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: start as _,
            l_len: len as _,
            l_pid: 0,
        }
    }
}

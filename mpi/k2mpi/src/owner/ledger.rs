//! Who is using which node, kept as locks on the bytes of an empty file.
//!
//! The kernel drops a process's locks when it ends, however it ends, so nothing is ever left to
//! clean up. These are POSIX locks, which old kernels have: they belong to the process, which must
//! open the file only once.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use k2mpi_k2h::{RANK_SHARES, SHARES};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

/// Each node has this many bytes: its [`Claim`]s, and at the end its shares.
const PAGE_BYTES: u32 = 2 * SHARES as u32;

/// The file.
#[derive(Clone, Debug)]
pub struct Ledger(Arc<File>);

impl Ledger {
    /// Opens the ledger at `path`, or starts one.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        Ok(Self(file.into()))
    }

    /// A ledger that no other process can reach.
    pub fn private() -> io::Result<Self> {
        Ok(Self(tempfile::tempfile()?.into()))
    }

    /// The part that concerns one node. A board has only page 0.
    pub fn page(&self, number: u16) -> Page {
        Page { file: self.0.clone(), start: u32::from(number) * PAGE_BYTES }
    }
}

impl From<File> for Ledger {
    fn from(file: File) -> Self {
        Self(file.into())
    }
}

/// What a process may hold on a node.
#[derive(Clone, Debug)]
pub(super) enum Claim {
    /// Held for the moment that it takes to look at the node's plan and perhaps replace it.
    Gate,
    /// Held by the one process that watches and recovers the ports.
    Ownership,
    /// Shared by all who rely on the node's tables.
    Tables,
    /// Held for a rank.
    Shares(Range<u8>),
}

/// One node's part of a [`Ledger`].
#[derive(Clone, Debug)]
pub struct Page {
    file: Arc<File>,
    start: u32,
}

impl Page {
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
    pub fn alone<T, E: From<io::Error>>(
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

    /// Runs `work` with shares that no other process has leased, if there are any.
    pub fn with_spare_shares<T>(&self, work: impl FnOnce(Range<u8>) -> T) -> io::Result<Option<T>> {
        for first in (0..SHARES).step_by(RANK_SHARES.into()).rev() {
            let claim = Claim::Shares(first..first + RANK_SHARES);
            if self.take(&claim)? {
                let result = work(first..first + RANK_SHARES);
                self.release(&claim);
                return Ok(Some(result));
            }
        }
        Ok(None)
    }

    /// Takes `claim`, unless another process stands in the way.
    pub(super) fn take(&self, claim: &Claim) -> io::Result<bool> {
        let kind = if matches!(claim, Claim::Tables) { libc::F_RDLCK } else { libc::F_WRLCK };
        match fcntl(&self.file, FcntlArg::F_SETLK(&self.request(claim, kind))) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    pub(super) fn release(&self, claim: &Claim) {
        // If this fails, the claim merely lasts until the process ends.
        let _ = fcntl(&self.file, FcntlArg::F_SETLK(&self.request(claim, libc::F_UNLCK)));
    }

    /// Some other process that holds any of `claim`.
    pub(super) fn holder(&self, claim: &Claim) -> io::Result<Option<i32>> {
        let mut request = self.request(claim, libc::F_WRLCK);
        fcntl(&self.file, FcntlArg::F_GETLK(&mut request))?;
        Ok((i32::from(request.l_type) != libc::F_UNLCK).then_some(request.l_pid))
    }

    fn request(&self, claim: &Claim, kind: libc::c_int) -> libc::flock {
        let bytes = match claim {
            Claim::Gate => 0..1,
            Claim::Ownership => 1..2,
            Claim::Tables => 2..3,
            Claim::Shares(shares) => SHARES + shares.start..SHARES + shares.end,
        };
        libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: (self.start + u32::from(bytes.start)) as _,
            l_len: bytes.len() as _,
            l_pid: 0,
        }
    }
}

//! The client for `srun --mpi=pmi2` and MPICH's `mpiexec`.
//!
//! These launchers offer only a key-value store and a fence, so the ranks do an agent's work among
//! themselves. Each node's first rank creates the shared memory. The others open it through
//! `/proc`, which only the same user can do.
//!
//! ```text
//! a node's first rank          PMI server            the node's other ranks
//!   | put host name, secret ------> | <------ put host name, secret |
//!   | fence, get all <------------> | <------------> fence, get all |
//!   | create doorbells, segment     |                               |
//!   | put PID, descriptors; fence > | <----------------> fence, get |
//!   |                               |          open /proc/PID/fd/N  |
//! ```
//!
//! Rank 0's secret becomes the job's.

mod finalizer;
mod late_session;
mod wire;

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::{env, fs, io, process};

use k2mpi_linux::sm::Segment;
use k2mpi_linux::{Doorbells, SharedMemory};
use k2mpi_node::RankLease;
use k2mpi_params::Params;
use nix::libc;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::channel::{Channel, inherit};
use super::{Joined, Launcher, host_name, print_diagnostic};
use crate::control::{self, RankInfo, Secret, SmConfig, Universe};
use wire::PmiClient;

/// Holds the descriptor of the socket to the launcher.
pub const VARIABLE: &str = "PMI_FD";

/// A value is put in pieces of this size. In hexadecimal, a piece fits every launcher's limit.
const PIECE_BYTES: usize = 250;

struct Pmi {
    wire: PmiClient,
    rank: u32,
    size: u32,
    /// How many fences have passed. It is part of each key, since a key can be put only once.
    round: u32,
    /// Whether the fence of `MPI_Finalize` has completed.
    all_finalizing: bool,
    /// Whether this is the rank of a session after `MPI_Finalize`, which no other can follow.
    is_second: bool,
}

/// A process ID, and that process's descriptors for the doorbells and the segment.
type NodeMemory = (u32, RawFd, Option<RawFd>);

pub fn join(params: &Params) -> io::Result<Joined> {
    let (rank, size) = (number("PMI_RANK")?, number("PMI_SIZE")?);
    // SAFETY: the launcher left it open for this purpose, and `start` runs only once.
    let socket = unsafe { inherit(number(VARIABLE)? as RawFd) }?;
    let wire = PmiClient::open(Channel::new(socket), params.pmi_version, rank)?;

    // These launchers give a rank no file for its output, so a file is its script's choice.
    if !fs::metadata("/proc/self/fd/1").is_ok_and(|it| it.is_file()) {
        super::buffer_stdout_by_line();
    }
    meet_ranks(Pmi { wire, rank, size, round: 0, all_finalizing: false, is_second: false }, params)
}

/// Learns where the job's ranks are, and shares memory with those of this node.
fn meet_ranks(mut pmi: Pmi, params: &Params) -> io::Result<Joined> {
    let Pmi { rank, size, .. } = pmi;
    let node = host_name()?;
    let everyone: Vec<(String, Secret)> = pmi.gather(&(&node, control::new_secret()?))?;
    let neighbours: Vec<u32> = (0..size).filter(|&it| everyone[it as usize].0 == node).collect();
    let (doorbells, segment) = pmi.share_memory(&neighbours, params)?;

    let spans_machines = neighbours.len() < everyone.len();
    let info = RankInfo {
        rank,
        size,
        program: pmi.wire.program,
        node,
        secret: everyone[0].1,
        spans_machines,
        seeks_fabric: spans_machines,
        universe: Universe { is_networked: spans_machines, ..Universe::default() },
        oversubscribed: neighbours.len() > online_cores(),
        local_rank: neighbours.partition_point(|&other| other < rank) as u32,
        local_size: neighbours.len() as u32,
        ..RankInfo::default()
    };
    let doorbells = (0..neighbours.len()).map_while(|index| doorbells.get(index)).collect();
    Ok(Joined { launcher: Box::new(pmi), info, doorbells, segment })
}

/// For a fuzzer: runs a modex and the last barrier against the PMI server on `socket`.
#[cfg(fuzzing)]
pub fn converse(
    socket: std::os::fd::OwnedFd,
    version: k2mpi_params::PmiVersion,
) -> io::Result<bool> {
    let wire = PmiClient::open(Channel::new(socket), version, 0)?;
    let mut pmi = Pmi { wire, rank: 0, size: 2, round: 0, all_finalizing: false, is_second: false };
    pmi.modex(&[])?;
    pmi.begin_finalize()?;
    pmi.all_finalizing()
}

impl Pmi {
    /// Creates or opens the shared memory of the ranks in `neighbours`, which are this node's.
    fn share_memory(
        &mut self,
        neighbours: &[u32],
        params: &Params,
    ) -> io::Result<(Doorbells, Option<Segment>)> {
        if neighbours[0] == self.rank {
            let doorbells = Doorbells::create(neighbours.len())?;
            let segment = SmConfig::new(params).segment(neighbours.len())?;
            let segment_fd = segment.as_ref().map(|segment| segment.as_fd().as_raw_fd());
            self.publish(&(process::id(), doorbells.as_fd().as_raw_fd(), segment_fd))?;
            return Ok((doorbells, segment));
        }
        self.publish(&())?;
        let (owner, doorbells, segment): NodeMemory = self.fetch(neighbours[0])?;
        let open = |descriptor| SharedMemory::find([owner, descriptor as u32]);
        let segment = segment.map(|descriptor| Segment::open(open(descriptor)?)).transpose()?;
        Ok((Doorbells::open(open(doorbells)?)?, segment))
    }

    fn gather<T: DeserializeOwned>(&mut self, mine: &impl Serialize) -> io::Result<Vec<T>> {
        self.publish(mine)?;
        self.fetch_all()
    }

    fn fetch_all<T: DeserializeOwned>(&mut self) -> io::Result<Vec<T>> {
        (0..self.size).map(|rank| self.fetch(rank)).collect()
    }

    /// Puts `value`, and waits until every rank has put its own.
    fn publish(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.round += 1;
        for (index, piece) in control::encode(value).chunks(PIECE_BYTES).enumerate() {
            self.wire.put(&self.key(self.rank, index), &hex::encode(piece))?;
        }
        self.wire.enter_fence()?;
        self.wire.leave_fence()
    }

    /// Gets what `rank` last published.
    fn fetch<T: DeserializeOwned>(&mut self, rank: u32) -> io::Result<T> {
        let mut frame = Vec::new();
        loop {
            let piece = self.wire.get(&self.key(rank, frame.len().div_ceil(PIECE_BYTES)))?;
            frame.extend(hex::decode(piece).map_err(io::Error::other)?);
            if let Some((value, _)) = control::decode(&frame)? {
                return Ok(value);
            }
        }
    }

    fn key(&self, rank: u32, piece: usize) -> String {
        format!("k2mpi{}-{}-{rank}-{piece}", control::VERSION, self.round)
    }
}

impl Launcher for Pmi {
    fn modex(&mut self, blob: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        self.gather(&blob)
    }

    fn begin_finalize(&mut self) -> io::Result<()> {
        self.wire.enter_fence()
    }

    fn all_finalizing(&mut self) -> io::Result<bool> {
        self.all_finalizing = self.all_finalizing || self.wire.poll_barrier()?;
        Ok(self.all_finalizing)
    }

    /// No agent will tell the nodes that the job has ended. So the ranks tell each other whether
    /// their DMA engines are idle, and free the leases if all are.
    fn end_finalize(&mut self, lease: Option<&RankLease>) -> io::Result<()> {
        self.publish(&lease.is_none_or(RankLease::stop_engines))?;
        if let Some(lease) = lease
            && !self.fetch_all()?.contains(&false)
        {
            lease.note_job_ended();
        }
        let is_kept = !self.is_second
            && late_session::is_possible()
            && late_session::keep(&self.wire, self.rank).is_ok();
        if is_kept { Ok(()) } else { self.wire.finalize() }
    }

    fn rejoin(&mut self, params: &Params) -> io::Result<Joined> {
        let wire = late_session::resume(self.size)?;
        meet_ranks(Pmi { wire, all_finalizing: false, is_second: true, ..*self }, params)
    }

    fn abort(&mut self, code: i32, cause: &str) {
        let host = host_name().unwrap_or_default();
        print_diagnostic(&format!("rank {} on {host} aborted the job: {cause}", self.rank));
        await_stderr_drained();
        let _ = self.wire.abort(control::abort_status(code));
    }
}

/// Waits up to a second for the launcher to read standard error. After an abort it discards what
/// it has not read, which would be the message that gives the cause.
fn await_stderr_drained() {
    let mut unread: libc::c_int = 0;
    // SAFETY: this request stores one `int`.
    let mut is_unread = || unsafe {
        libc::ioctl(libc::STDERR_FILENO, libc::FIONREAD, &raw mut unread) == 0 && unread > 0
    };
    let is_pipe = nix::sys::stat::fstat(io::stderr())
        .is_ok_and(|it| it.st_mode & libc::S_IFMT == libc::S_IFIFO);
    for _ in (0..1000).take_while(|_| is_pipe && is_unread()) {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

fn number(variable: &str) -> io::Result<u32> {
    let missing = || io::Error::other(format!("the launcher has not set {variable} to a number"));
    env::var(variable).ok().and_then(|value| value.parse().ok()).ok_or_else(missing)
}

/// Counts all the machine's cores, since the launcher may have bound this rank to one of them.
fn online_cores() -> usize {
    let cores = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN);
    cores.ok().flatten().unwrap_or(1) as usize
}

//! A rank started by `srun --mpi=pmi2` or MPICH's `mpiexec`.
//!
//! These launchers offer only a store of keys and values, and a fence. So the ranks do an agent's
//! work among themselves: each node's first rank makes its shared memory, and the others open that
//! through `/proc`, which only the same user can do.

mod wire;

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::{env, io, process};

use k2mpi_core::Identity;
use k2mpi_linux::sm::Segment;
use k2mpi_linux::{Doorbells, SharedMemory};
use nix::libc;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::control::SmConfig;
use crate::control::{self, Secret, Universe};
use crate::launcher::{Channel, Launcher, Seat, host_name, inherit, say};
use k2mpi_params::Params;
use wire::Wire;

/// Holds the descriptor of the socket to the launcher.
pub const VARIABLE: &str = "PMI_FD";

/// Twice this many hexadecimal digits fit every launcher's limit on a value.
const PIECE_BYTES: usize = 250;

struct Pmi {
    wire: Wire,
    rank: u32,
    size: u32,
    /// How many fences have passed. It is part of each key, since a key can be put only once.
    round: u32,
}

/// A process, and its descriptors for the doorbells and the segment.
type NodeMemory = (u32, RawFd, Option<RawFd>);

pub fn join(params: &Params) -> io::Result<(Box<dyn Launcher>, Seat)> {
    let (rank, size) = (number("PMI_RANK")?, number("PMI_SIZE")?);
    // SAFETY: the launcher left it open for this purpose, and `start` runs only once.
    let socket = unsafe { inherit(number(VARIABLE)? as RawFd) }?;
    let wire = Wire::open(Channel::new(socket), params.pmi_version, rank)?;
    let mut pmi = Pmi { wire, rank, size, round: 0 };

    let node = host_name()?;
    let everyone: Vec<(String, Secret)> = pmi.gather(&(&node, control::new_secret()?))?;
    let neighbours: Vec<u32> = (0..size).filter(|&it| everyone[it as usize].0 == node).collect();
    let (doorbells, segment) = pmi.share_memory(&neighbours, params)?;

    let seat = Seat {
        identity: Identity { rank, size, program: pmi.wire.program, node, module: 0 },
        gateways: 0,
        secret: everyone[0].1,
        spans_machines: neighbours.len() < everyone.len(),
        seeks_fabric: neighbours.len() < everyone.len(),
        universe: Universe {
            is_networked: neighbours.len() < everyone.len(),
            ..Default::default()
        },
        oversubscribed: neighbours.len() > online_cores(),
        local_size: neighbours.len(),
        doorbells: (0..neighbours.len()).map_while(|index| doorbells.get(index)).collect(),
        local_rank: neighbours.partition_point(|&other| other < rank),
        segment,
    };
    Ok((Box::new(pmi), seat))
}

/// Goes through a job's life on `socket`, for a fuzzer.
#[cfg(fuzzing)]
pub fn converse(
    socket: std::os::fd::OwnedFd,
    version: k2mpi_params::PmiVersion,
) -> io::Result<bool> {
    let mut pmi =
        Pmi { wire: Wire::open(Channel::new(socket), version, 0)?, rank: 0, size: 2, round: 0 };
    pmi.exchange(&[])?;
    pmi.begin_finalize()?;
    pmi.all_finalizing()
}

impl Pmi {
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
    fn exchange(&mut self, card: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        self.gather(&card)
    }

    fn begin_finalize(&mut self) -> io::Result<()> {
        self.wire.enter_fence()
    }

    fn all_finalizing(&mut self) -> io::Result<bool> {
        if !self.wire.fence_is_over() {
            return Ok(false);
        }
        self.wire.leave_fence().map(|()| true)
    }

    /// No agent will tell the boards when the job has ended, so its ranks tell each other.
    fn end_finalize(&mut self) -> io::Result<()> {
        let has_stopped = crate::lease::stop_engines();
        self.publish(&has_stopped.unwrap_or(true))?;
        if has_stopped.is_some() {
            let all =
                (0..self.size).map(|rank| self.fetch(rank)).collect::<io::Result<Vec<bool>>>()?;
            if !all.contains(&false) {
                crate::lease::note_job_ended();
            }
        }
        self.wire.finalize()
    }

    fn abort(&mut self, code: i32, cause: &str) {
        let host = host_name().unwrap_or_default();
        say(&format!("rank {} on {host} aborted the job: {cause}", self.rank));
        await_reader_of_errors();
        let _ = self.wire.abort(control::abort_status(code));
    }
}

/// A launcher that hears of an abort drops what it has not yet read, which would be the cause.
fn await_reader_of_errors() {
    let is_unread = || {
        let mut bytes: libc::c_int = 0;
        // SAFETY: this request stores one `int`.
        unsafe {
            libc::ioctl(libc::STDERR_FILENO, libc::FIONREAD, &raw mut bytes) == 0 && bytes > 0
        }
    };
    let is_pipe = nix::sys::stat::fstat(io::stderr())
        .is_ok_and(|it| it.st_mode & libc::S_IFMT == libc::S_IFIFO);
    for _ in (0..1000).take_while(|_| is_pipe && is_unread()) {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

fn number(variable: &str) -> io::Result<u32> {
    let value = env::var(variable).ok().and_then(|value| value.parse().ok());
    value
        .ok_or_else(|| io::Error::other(format!("the launcher has not set {variable} to a number")))
}

/// All the machine's cores: the launcher may have bound this rank to one of them.
fn online_cores() -> usize {
    let cores = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN);
    cores.ok().flatten().unwrap_or(1) as usize
}

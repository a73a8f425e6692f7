//! What a rank and its node's agent say to each other.
//!
//! They talk over a socket pair that the rank inherits, so there is nothing for a stranger to
//! connect to. A frame is a 32-bit little-endian length and then a message in postcard's format.

mod profile;
mod rpc;

use std::io;
use std::os::fd::RawFd;

use nix::errno::Errno;
use nix::libc;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub use crate::btls::SmConfig;
pub use k2mpi_node::frame::{decode, encode};
pub use k2mpi_params::enclosing_job::CONTROL_VARIABLE as VARIABLE;
pub use profile::{Flow, ProfileBatch, Routine, Span};
pub use rpc::{Program, Query, Rpc, RpcResult, Simulator, Spawn, SpawnStatus, Stage, Universe};

/// Changes whenever a message does, here or between agents.
pub const VERSION: u32 = 5;

/// What proves membership of a job.
pub type Secret = [u8; 16];

/// From a rank.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Asks for [`Reply::RankInfo`].
    Hello,
    /// The rank's share of [`Reply::Modex`].
    Modex(ByteBuf),
    /// The rank's share of [`Reply::AllFinalizing`].
    Finalizing,
    /// Something to do, with a ticket for the [`Reply::RpcResult`].
    Rpc(u32, Rpc),
    /// Something for the user to read.
    Warning(String),
    /// Ends the job.
    #[expect(missing_docs)]
    Abort { code: i32, cause: String },
    /// What it has counted for `--profile`.
    Profile(ProfileBatch),
    /// Its answer to a question on its doorbell.
    HangReport {
        /// The call that it is in, and then a line for each thing under way.
        account: String,
        /// The rank that it waits for, if there is just one.
        awaited: Option<u32>,
    },
}

/// To a rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The rank's place in the job.
    RankInfo(RankInfo),
    /// Another process has already been this rank.
    Taken,
    /// Every rank's card, in order.
    Modex(Vec<ByteBuf>),
    /// Every rank has entered finalisation.
    AllFinalizing,
    /// What came of the rpc with this ticket.
    RpcResult(u32, RpcResult),
}

/// All that a rank needs in order to start. The descriptors are among those that it inherited.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankInfo {
    /// Its rank.
    pub rank: u32,
    /// The number of ranks, and of the gateways that are numbered after them.
    pub size: u32,
    /// The number of those gateways.
    pub gateways: u32,
    /// Which of the job's programs it runs.
    pub program: u32,
    /// The name of its node.
    pub node: String,
    /// The number of that node's module.
    pub module: u32,
    /// The job's secret.
    pub secret: Secret,
    /// Whether any rank is on another machine.
    pub spans_machines: bool,
    /// Whether the job's ranks are to look for Hyperlink and SRIO, which takes all of them.
    pub seeks_fabric: bool,
    /// The world beyond the job.
    pub universe: Universe,
    /// Whether this machine has more ranks than cores.
    pub oversubscribed: bool,
    /// The machine's doorbells.
    pub doorbells: RawFd,
    /// The doorbell of each of the node's ranks, and then of any gateway there.
    pub node_doorbells: Vec<u32>,
    /// Its own place among those ranks.
    pub local_rank: u32,
    /// How many they are, without gateways.
    pub local_size: u32,
    /// The node's `sm` segment, if it needs one.
    pub segment: Option<RawFd>,
}

/// A new secret. Kernel 3.13 has no `getrandom`.
pub fn new_secret() -> io::Result<Secret> {
    let mut secret = Secret::default();
    io::Read::read_exact(&mut std::fs::File::open("/dev/urandom")?, &mut secret)?;
    Ok(secret)
}

/// What tells the socket from anything that has since taken its number.
pub fn inode(descriptor: RawFd) -> io::Result<u64> {
    let mut status = std::mem::MaybeUninit::uninit();
    // SAFETY: the call fills `status` when it succeeds, and any number is a safe argument.
    unsafe {
        Errno::result(libc::fstat64(descriptor, status.as_mut_ptr()))?;
        Ok(status.assume_init().st_ino)
    }
}

/// The exit status for an abort with `code`. Only 0 gives 0, although just a byte survives.
pub fn abort_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}

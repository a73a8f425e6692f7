//! The control protocol, between a rank and its node's agent.
//!
//! The agent listens for each rank on a Unix socket, whose [`Address`] is in the rank's environment.
//! It answers a caller with one byte, which carries descriptors, and [`Reply::RankInfo`]. From then
//! on each message is a frame ([`encode`]), and the agent relays it to or from `mpirun`.
//!
//! ```text
//! rank                    agent                 mpirun
//!  | ----- connect ------> | checks the caller    |
//!  | <---- RankInfo ------ |                      |
//!  | ---- Modex(blob) ---> | -------------------> | waits for every rank's blob
//!  | <-- Modex(blobs) ---- | <------------------- | (one round for each allgather)
//!  | ---- Rpc(ticket) ---> | -------------------> | spawns a job, or serves a name
//!  | <-- RpcResult ------- | <------------------- |
//!  | ---- Finalizing ----> | -------------------> | waits for every rank
//!  | <-- AllFinalizing --- | <------------------- |
//! ```
//!
//! The agent rings the rank's doorbell after a reply, since the rank may be asleep on that.

mod hang_report;
mod profile;
mod rpc;
mod socket;

use std::io;
use std::path::PathBuf;

use k2mpi_linux::sm::Segment;
use k2mpi_params::Params;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub use hang_report::{CollectiveReport, ObjectReport, RankReport, rank_list};
pub use k2mpi_node::frame::{decode, encode};
pub use k2mpi_params::enclosing_job::CONTROL_VARIABLE as VARIABLE;
pub use profile::{Flow, KernelRuns, KernelSpan, ProfileBatch, Routine, Site, Span, TraceBatch};
pub use rpc::{Program, Query, Rpc, RpcResult, Simulator, Spawn, SpawnStatus, Stage, Universe};
pub(crate) use socket::receive_descriptors;
pub use socket::{Address, send_descriptors};

/// The protocol's version. Change it whenever a message changes, here or between agents.
pub const VERSION: u32 = 11;

/// In the name of a transport, what stands between the way to a gateway and the gateway's node.
pub const THROUGH_GATEWAY: &str = " and the gateway on ";

/// A random value that only a job's processes know. tcp connections authenticate with it.
pub type Secret = [u8; 16];

/// A message from a rank.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The rank's blob for an allgather, which [`Reply::Modex`] completes.
    Modex(ByteBuf),
    /// The rank has entered `MPI_Finalize`, and waits for [`Reply::AllFinalizing`].
    Finalizing,
    /// A call on `mpirun`, with a ticket that identifies the [`Reply::RpcResult`].
    Rpc(u32, Rpc),
    /// Something for the user to read.
    Warning(String),
    /// Ends the job.
    #[expect(missing_docs)]
    Abort { code: i32, cause: String },
    /// What the rank has counted for `--profile`.
    Profile(ProfileBatch),
    /// What the rank has done, for modelled time.
    Trace(TraceBatch),
    /// The rank's state, which the agent has requested through the rank's doorbell.
    HangReport(RankReport),
    /// The rank has met a fatal error. It sends [`Request::Abort`] once it has its stack, and any
    /// debugger has let it go on.
    #[expect(missing_docs)]
    FatalError { code: i32, cause: String },
}

/// A message to a rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The rank's place in the job. The descriptors before it are a pipe whose closing is to kill
    /// the rank, the machine's doorbells, and the node's `sm` segment if it needs one.
    RankInfo(RankInfo),
    /// The caller may not be the rank.
    Refused(Refusal),
    /// Every process's blob, in order of rank.
    Modex(Vec<ByteBuf>),
    /// Every rank has entered finalisation.
    AllFinalizing,
    /// The result of the RPC with this ticket.
    RpcResult(u32, RpcResult),
}

/// Why a caller may not be a rank.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Refusal {
    /// It does not descend from the agent.
    NotInJob,
    /// Another process is the rank.
    Taken,
    /// It is an orphan, so it may be the child of an earlier MPI program of the rank.
    Detached,
}

/// Everything that a rank must know in order to start.
///
/// The agent sends it. Under other launchers the rank fills it in itself, and leaves out the
/// doorbells' indices.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RankInfo {
    /// Its rank in `MPI_COMM_WORLD`.
    pub rank: u32,
    /// The number of ranks, and of the gateways that are numbered after them.
    pub size: u32,
    /// The number of those gateways.
    pub gateways: u32,
    /// Which of the job's programs it runs: `MPI_APPNUM`.
    pub program: u32,
    /// The name of its node.
    pub node: String,
    /// The number of that node's module.
    pub module: u32,
    /// The job's secret.
    pub secret: Secret,
    /// Whether any rank is on another machine.
    pub spans_machines: bool,
    /// Whether the job's ranks are to look for Hyperlink and SRIO. All must agree, since that is
    /// collective.
    pub seeks_fabric: bool,
    /// Whether any program of the job rules out `sm`, so that ranks of one node need another BTL.
    pub some_lack_sm: bool,
    /// The hosts and jobs beyond this job.
    pub universe: Universe,
    /// Whether this machine has more ranks than cores.
    pub oversubscribed: bool,
    /// The index of each local rank's doorbell, and then that of any gateway on the node.
    pub node_doorbells: Vec<u32>,
    /// Its index among the node's ranks.
    pub local_rank: u32,
    /// The number of the node's ranks, without gateways.
    pub local_size: u32,
}

impl RankInfo {
    /// The size of `MPI_COMM_WORLD`.
    pub fn ranks(&self) -> u32 {
        self.size - self.gateways
    }
}

/// What the creator of a node's `sm` segment must know of the MCA parameters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SmConfig {
    is_allowed: bool,
    folder: Option<PathBuf>,
}

impl SmConfig {
    /// Reads `btl` and `btl_sm_backing_directory`.
    pub fn new(params: &Params) -> Self {
        let folder = params.btl_sm_backing_directory.clone();
        Self { is_allowed: params.btl.allows("sm"), folder }
    }

    /// Creates the segment for a node with `ranks` ranks, if it needs one.
    pub fn segment(&self, ranks: usize) -> io::Result<Option<Segment>> {
        let create = || Segment::create(ranks, self.folder.as_deref());
        (self.is_allowed && ranks > 1).then(create).transpose()
    }
}

/// Makes a random secret. `getrandom` would wait for entropy, which a headless board may lack.
pub fn new_secret() -> io::Result<Secret> {
    let mut secret = Secret::default();
    io::Read::read_exact(&mut std::fs::File::open("/dev/urandom")?, &mut secret)?;
    Ok(secret)
}

/// The exit status for an abort with `code`. A status is one byte, yet only code 0 gives 0.
pub fn abort_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}

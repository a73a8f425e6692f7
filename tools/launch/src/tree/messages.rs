//! The messages of the launch tree. A change to any of them needs a new `control::VERSION`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::time::Duration;

use k2mpi_k2h::plan::{Neighbours, NodeId};
use k2mpi_runtime::control::{Request, RpcResult, Secret, SmConfig, Universe, VERSION};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Login;
use crate::binding::{Binding, Pin};
use crate::shell;

/// The start of an agent's first line, which marks the end of the login's own output. The
/// protocol's version follows.
pub const GREETING: &str = "k2mpi agent, protocol ";

/// How often an agent sends [`Report::Heartbeat`].
pub const HEARTBEAT: Duration = Duration::from_secs(1);

pub fn greeting() -> String {
    format!("{GREETING}{VERSION}\n")
}

/// A message down the tree. An agent acts on it, and passes it on to its children.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Always the first order. The receiver is the first machine of the list, and starts the agents
    /// of the others.
    Start(Box<Job>, Vec<Machine>),
    /// Each K2H's agent is to poll its ports now, and report them even if they are unchanged.
    PollPorts,
    /// The links are up, or have timed out. Only the agents of K2Hs wait for this to start their
    /// ranks.
    StartRanks,
    /// Completes the modex: every rank's blob of addresses, in rank order.
    Modex(Vec<ByteBuf>),
    /// Completes the barrier of `MPI_Finalize`.
    AllFinalizing,
    /// Every rank has sent [`Event::NextProgram`]. Those programs are a new MPI world, with this
    /// secret.
    NextRound(Secret),
    /// These nodes have had time to start their links, so one that does not work has failed.
    Expect(Vec<NodeId>),
    /// A repair has begun, so each K2H's agent is to poll often. For this long, no node is to be
    /// called out of reach, since more helpers are starting.
    Repair(Duration),
    /// A chunk of standard input for a rank, or for all; empty at end of file. [`Event::InputTaken`] asks for
    /// more.
    Input { rank: Option<u32>, bytes: ByteBuf },
    /// Every rank is to report what it is waiting for.
    HangReport,
    /// The result of the RPC that `rank` made with `ticket`.
    RpcResult { rank: u32, ticket: u32, answer: RpcResult },
    /// Send this signal to every rank.
    Signal(i32),
    /// End the job: send the ranks this signal, kill them after the grace period, and exit.
    End(i32),
    /// Every machine has sent [`Report::Ended`]. If all were sure, the job's DMA memory can be
    /// reused.
    AllEnded(bool),
}

/// A message up the tree. Agents pass their children's reports on unchanged.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// Something that the rank with this number did.
    Rank(u32, Event),
    /// The ports of a host that has a [`NodeSetup`]: sent at first, and whenever they change.
    /// `None` if the host turns out not to be a usable K2H.
    Ports(String, Option<Ports>),
    /// A line for `mpirun` to print.
    Notice(String),
    /// A machine cannot do its part, and the job should end with `status`.
    Failure { host: String, cause: String, status: u8 },
    /// The first of these helpers has lost its agent, which had started the others'. The job goes on.
    HelpersLost { hosts: Vec<String>, cause: String },
    /// All of a machine's ranks, `ranks` in number, have exited. If `is_sure`, their DMA transfers
    /// and DSP kernels have stopped too.
    Ended { ranks: u32, is_sure: bool },
    /// Shows that the agent is alive. It is not passed on.
    Heartbeat,
    /// The agent's last report. It is not passed on.
    Done,
}

/// What an agent reports about one rank.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// A message from the rank's control socket.
    Request(Request),
    /// The rank's MPI program has exited, and another waits in `MPI_Init` for [`Order::NextRound`].
    NextProgram,
    /// An MPI program behind a wrapper has ended before `MPI_Finalize`.
    ProgramLost,
    /// Bytes that the rank wrote.
    Output(Stream, ByteBuf),
    /// The rank's agent has the last [`Order::Input`] that was for all ranks.
    InputQueued,
    /// The last [`Order::Input`] has gone into the rank's pipe.
    InputTaken,
    /// The rank has exited. This follows all the output of the rank itself.
    Exited(Exit, Usage),
}

/// One of a process's two output streams.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Status(u8),
    Signal(i32),
}

impl Exit {
    /// The status that a shell would give.
    pub fn status(self) -> u8 {
        match self {
            Self::Status(status) => status,
            Self::Signal(signal) => 128 + signal as u8,
        }
    }
}

impl Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Status(status) => write!(f, "exited with status {status}"),
            Self::Signal(number) => {
                write!(f, "was killed by signal {number}")?;
                Signal::try_from(number).map_or(Ok(()), |name| write!(f, " ({name})"))
            }
        }
    }
}

/// The `rusage` of a process and of the children that it waited for.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub user: Duration,
    pub system: Duration,
    pub peak_kib: u64,
}

/// The description of a job that every agent gets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    /// The number of processes: the ranks, and the gateways that are numbered after them.
    pub size: u32,
    pub gateways: u32,
    pub secret: Secret,
    /// The programs of an MPMD command line, followed by the gateways' program if there are any.
    pub programs: Vec<Program>,
    /// Whether the job runs on more than one real machine, so that tcp needs more than loopback.
    pub spans_machines: bool,
    /// Whether the ranks are to look for Hyperlink and SRIO.
    pub seeks_fabric: bool,
    /// Whether any program rules out the `sm` BTL.
    pub some_lack_sm: bool,
    pub universe: Universe,
    pub binding: Binding,
    /// Whether the agent is to create a segment for the `sm` BTL, and where.
    pub sm: SmConfig,
    /// The time between the signal that ends the job and SIGKILL.
    pub grace: Duration,
    pub login: Login,
}

/// One program of a job, as `mpirun` describes it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Program {
    /// Its `argv`.
    pub words: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    /// The working folder. Without `-wdir`, a machine that lacks it uses the home folder.
    pub folder: PathBuf,
    pub folder_was_chosen: bool,
    /// Where to look for the program before `PATH`.
    pub search_path: Vec<PathBuf>,
    /// The executable's bytes, with `--preload-binary`.
    pub image: Option<ByteBuf>,
    pub files: Vec<PreloadedFile>,
    /// Where its session folder goes (`--tmpdir`). That folder holds a preloaded executable.
    pub session_root: Option<PathBuf>,
    /// Whether the session folder is the working folder. `folder` is then only where the search for
    /// the executable starts.
    pub works_in_session: bool,
    /// Whether each rank's `argv[0]` ends in its number.
    pub indexes_name: bool,
}

/// A file of `--preload-files`.
#[derive(Clone, Serialize, Deserialize)]
pub struct PreloadedFile {
    /// Where it goes. A relative path starts at the working folder.
    pub path: PathBuf,
    pub mode: u32,
    pub bytes: ByteBuf,
}

impl Program {
    /// Looks for the executable in `search_path`, then in `path`, then in the working `folder`.
    pub fn find(&self, path: &OsStr, folder: &Path) -> Option<PathBuf> {
        let folders = self.search_path.iter().cloned().chain(env::split_paths(path));
        let folders: Vec<_> = folders.chain([".".into()]).collect();
        shell::find_program(self.words[0].as_ref(), &folders, folder)
    }
}

/// One host's share of a job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Machine {
    pub host: String,
    /// Whether this is `mpirun`'s own machine or a virtual node on it, and so needs no login.
    pub is_local: bool,
    /// Empty on a node that only forwards or relays the job's traffic.
    pub ranks: Vec<Rank>,
    /// `None` if the job needs neither links nor DSPs.
    pub setup: Option<NodeSetup>,
    /// With `ppr:N:UNIT`, how many such units `mpirun` took the machine to have.
    pub units: Option<u32>,
}

/// A rank that an agent is to start.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rank {
    pub rank: u32,
    /// An index into [`Job::programs`].
    pub program: u32,
    /// The number of its node's module; 0 if no topology has the node.
    pub module: u32,
    /// Its processors, if a rankfile names them.
    pub pin: Option<Pin>,
    pub reads_input: bool,
    pub xterm: Option<Xterm>,
}

/// The window in which a rank runs, with `-xterm`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Xterm {
    /// Whether it stays open after the rank has exited.
    pub holds: bool,
}

/// What an agent needs in order to set up its node, if the machine is a K2H.
#[derive(Clone, Serialize, Deserialize)]
pub struct NodeSetup {
    /// The node's part of the plan. `None` if there is no topology, or the machine is not in it.
    pub assignment: Option<k2mpi_node::Assignment>,
    /// `mpirun`'s MCA parameters, which take precedence over the machine's own.
    pub parameters: Vec<(String, String)>,
    /// Whether a failure to set up the node ends the job. Otherwise it is a warning, and tcp
    /// serves.
    pub is_required: bool,
    /// The nodes of the job's ranks, if those may use SRIO.
    pub srio_nodes: Vec<NodeId>,
}

/// The state of a K2H's Hyperlink and SRIO ports.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ports {
    pub node: NodeId,
    /// The `LinkState` of each of `Port::all`.
    pub states: Vec<u32>,
    /// Whether the node's Owner is still checking a link that is up, so that ranks should not start
    /// yet.
    pub is_adopting: bool,
    /// Whether the node held another plan until now.
    pub was_replanned: bool,
    /// The neighbours that its Hyperlink ports have found, if the topology does not give them.
    pub probed: Option<Neighbours>,
    /// How much longer the ports may take to come up for the first time.
    pub time_to_settle: Duration,
    pub routes: Routes,
}

/// What a K2H's owner has published of the SRIO fabric.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routes {
    /// Whether the owners are at work on a failure.
    pub is_repairing: bool,
    /// Whether the node, if it has ranks, waits for a route to another such; or has been refused one.
    pub awaits_route: bool,
    pub lacks_route: bool,
    /// The places in the SRIO map of the links that are dead.
    pub dead: Vec<usize>,
    /// What has failed, in words.
    pub losses: Vec<String>,
}

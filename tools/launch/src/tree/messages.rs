//! What flows along the tree. `control::VERSION` covers these too.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::time::Duration;

use k2mpi_k2h::plan::{Neighbours, NodeId};
use k2mpi_runtime::control::{Request, Secret, VERSION};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Login;
use crate::binding::{Binding, Pin};
use crate::shell;

/// An agent's first words, which end whatever the login printed. The version and a newline follow.
pub const GREETING: &str = "k2mpi agent, protocol ";

/// How often an agent shows that it is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

pub fn greeting() -> String {
    format!("{GREETING}{VERSION}\n")
}

/// From a parent.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Always the first. The receiver is the first machine, and starts the agents of the others.
    Start(Box<Job>, Vec<Machine>),
    /// Each board is to take a look at its ports now, and report them even if they are unchanged.
    PollPorts,
    /// The links have come up or had their time. Only boards wait for this to start their ranks.
    StartRanks,
    /// Every rank's card, for every rank.
    Modex(Vec<ByteBuf>),
    AllFinalizing,
    /// News of the links, for each board's ranks.
    Routes(crate::link_monitor::RouteStatus),
    /// Standard input for a rank; empty at its end. [`Event::InputTaken`] asks for more.
    Input {
        rank: u32,
        bytes: ByteBuf,
    },
    /// Every rank is to say where it is.
    Ask,
    /// What came of a rank's rpc.
    Answer {
        rank: u32,
        ticket: u32,
        answer: k2mpi_runtime::control::RpcResult,
    },
    /// A signal for every rank.
    Signal(i32),
    /// Send the ranks this signal, kill what survives it, and exit.
    End(i32),
    /// Every machine has said [`Report::Ended`]; and whether all were sure.
    AllEnded(bool),
}

/// From an agent, about its own machine or one below it.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Rank(u32, Event),
    /// From a host with a [`NodeSetup`]: at first, and whenever they change. `None` if it has none.
    Ports(String, Option<Ports>),
    /// A line for the user.
    Notice(String),
    /// A machine cannot do its part, and the job should end with `status`.
    Failure {
        host: String,
        cause: String,
        status: u8,
    },
    /// A machine's `ranks` have all gone. If it `is_sure`, nothing that they started still runs.
    Ended {
        ranks: u32,
        is_sure: bool,
    },
    /// For the parent alone.
    Heartbeat,
    /// For the parent alone: the agent's last report.
    Done,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Said(Request),
    Wrote(Stream, ByteBuf),
    InputTaken,
    /// Comes after all that the rank itself wrote.
    Ended(Exit, Usage),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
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

/// What a process consumed, with the children that it waited for.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub user: Duration,
    pub system: Duration,
    pub peak_kib: u64,
}

/// What every agent is told.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    /// The ranks, and the gateways that are numbered after them.
    pub size: u32,
    pub gateways: u32,
    pub secret: Secret,
    pub programs: Vec<Program>,
    pub spans_machines: bool,
    pub seeks_fabric: bool,
    pub universe: k2mpi_runtime::control::Universe,
    pub binding: Binding,
    /// Whether a node's ranks share memory, and if so perhaps in which folder.
    pub sm: k2mpi_runtime::control::SmConfig,
    /// The time between the signal that ends the job and SIGKILL.
    pub grace: Duration,
    pub login: Login,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Program {
    /// Its name, then its arguments.
    pub words: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    /// The working folder. Unless the user chose it, a machine that lacks it uses the home folder.
    pub folder: PathBuf,
    pub folder_was_chosen: bool,
    /// Where to look for the program before `PATH`.
    pub search_path: Vec<PathBuf>,
    /// The program itself, for machines other than `mpirun`'s.
    pub image: Option<ByteBuf>,
}

impl Program {
    /// Its file on this machine: on its own search path, on `path`, or in the working `folder`.
    pub fn find(&self, path: &OsStr, folder: &Path) -> Option<PathBuf> {
        let folders = self.search_path.iter().cloned().chain(env::split_paths(path));
        let folders: Vec<_> = folders.chain([".".into()]).collect();
        shell::find_program(self.words[0].as_ref(), &folders, folder)
    }
}

/// An agent's share of a job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Machine {
    pub host: String,
    /// Whether it is `mpirun`'s own or a virtual node there, and so needs no login.
    pub is_local: bool,
    pub ranks: Vec<Rank>,
    pub setup: Option<NodeSetup>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rank {
    pub rank: u32,
    pub program: u32,
    /// The number of its node's module; 0 if no topology has the node.
    pub module: u32,
    /// Its processors, if a rankfile names them.
    pub pin: Option<Pin>,
    pub reads_input: bool,
}

/// What a machine that may be a board is to do for the job's fabric.
#[derive(Clone, Serialize, Deserialize)]
pub struct NodeSetup {
    /// Absent if `mpirun` has no topology file, or the machine is not in it.
    pub assignment: Option<k2mpi_node::Assignment>,
    /// `mpirun`'s MCA parameters, which take precedence over the machine's own.
    pub parameters: Vec<(String, String)>,
    /// Whether the job should rather end than go without this board's links.
    pub is_vital: bool,
}

/// How a board's ports are.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ports {
    pub node: NodeId,
    /// The `LinkState` of each of `Port::all`.
    pub states: Vec<u32>,
    /// Whether its new owner is still going over a link that is up already.
    pub is_adopting: bool,
    /// Whether the node held another plan until now.
    pub was_replanned: bool,
    /// Where its Hyperlink ports lead, if no file says.
    pub probed: Option<Neighbours>,
    /// How much longer they may take to come up for the first time.
    pub time_to_settle: Duration,
}

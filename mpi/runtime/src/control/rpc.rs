//! What ranks and launchers say about other jobs.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use k2mpi_core::SpawnCommand;
use k2mpi_linux::{Doorbells, SharedMemory};
use serde::{Deserialize, Serialize};

/// What a launcher knows of the world beyond a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Universe {
    /// The slots of the job's hosts.
    pub slots: u32,
    /// Whether those hosts, used or not, are more than one machine.
    pub is_networked: bool,
    /// Present if they are virtual nodes.
    pub simulator: Option<Simulator>,
    /// The port of those who spawned the job.
    pub parent: Option<String>,
}

/// The `mpirun` that runs a virtual cluster's hardware, and the descriptors of its shared memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Simulator {
    /// Its process ID.
    pub process: u32,
    /// A doorbell for each rank of the job.
    pub doorbells: u32,
    /// The table of which rank to wake for a write; absent if ranks wake only by the clock.
    pub listeners: Option<u32>,
}

impl Simulator {
    /// Maps the doorbells.
    pub fn open_doorbells(&self) -> std::io::Result<Doorbells> {
        Doorbells::open(SharedMemory::find([self.process, self.doorbells])?)
    }
}

/// Something for the launcher to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Rpc {
    /// Start a job. There is an answer only if that fails.
    Spawn(Spawn),
    /// Deal with the name of a service.
    Name(Vec<u8>, Query),
}

/// What an rpc gave, or why it failed.
pub type RpcResult = Result<String, String>;

/// What to do with the name of a service.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    /// Make it lead to this port.
    Publish(String),
    /// Undo that.
    Unpublish(String),
    /// Give its port.
    LookUp,
}

/// A job to start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spawn {
    /// Its programs.
    pub programs: Vec<Program>,
    /// The working folder of the rank that asks.
    pub folder: PathBuf,
    /// Where that rank waits for it.
    pub port: String,
    /// Whether other machines can call there.
    pub is_networked: bool,
}

/// A [`SpawnCommand`], as it travels.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Program {
    pub words: Vec<OsString>,
    pub count: u32,
    pub hints: HashMap<OsString, OsString>,
}

impl From<SpawnCommand> for Program {
    fn from(SpawnCommand { argv, count, hints }: SpawnCommand) -> Self {
        let text = OsString::from_vec;
        let hints = hints.into_iter().map(|(key, value)| (text(key), text(value))).collect();
        Self { words: argv.into_iter().map(text).collect(), count, hints }
    }
}

/// What the launcher of a spawned job says, on the socket that is its standard input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SpawnStatus {
    /// First: the host of each rank.
    Placed(Vec<String>),
    /// Last: how far the job got, its status, and why that is not 0.
    Ended(Stage, u8, String),
}

/// How far all of a job's ranks have got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// They may not be an MPI program at all.
    #[default]
    Started,
    /// They have called `MPI_Init`.
    Initialized,
    /// They have called `MPI_Finalize`.
    Finalizing,
}

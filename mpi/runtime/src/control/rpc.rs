//! The messages about other jobs: the RPCs for `MPI_Comm_spawn` and the name service.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use k2mpi_core::SpawnCommand;
use k2mpi_linux::{Doorbells, SharedMemory};
use serde::{Deserialize, Serialize};

/// The hosts on which a job may spawn others, and the job that spawned it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Universe {
    /// The total slots of the job's hosts: `MPI_UNIVERSE_SIZE`.
    pub slots: u32,
    /// Whether those hosts, used or not, are more than one machine.
    pub is_networked: bool,
    /// Present if they are virtual nodes.
    pub simulator: Option<Simulator>,
    /// The port on which the parent job waits, if this job was spawned.
    pub parent: Option<String>,
}

/// The `mpirun` that runs a virtual cluster's hardware, and the descriptors of its shared memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Simulator {
    /// Its process ID.
    pub process: u32,
    /// A doorbell for each rank of the job.
    pub doorbells: u32,
}

impl Simulator {
    /// Maps the doorbells.
    pub fn open_doorbells(&self) -> std::io::Result<Doorbells> {
        Doorbells::open(SharedMemory::find([self.process, self.doorbells])?)
    }
}

/// A call from a rank to `mpirun`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Rpc {
    /// Start a job. There is a result only if that fails; otherwise the new job connects.
    Spawn(Spawn),
    /// Publish, unpublish or look up this service name.
    Name(Vec<u8>, Query),
}

/// The port that a look-up found (otherwise empty), or why an RPC failed.
pub type RpcResult = Result<String, String>;

/// What to do with the name of a service.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    /// `MPI_Publish_name`, with this port.
    Publish(String),
    /// `MPI_Unpublish_name`, with this port.
    Unpublish(String),
    /// `MPI_Lookup_name`.
    LookUp,
}

/// A job to start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spawn {
    /// Its programs.
    pub programs: Vec<Program>,
    /// The working folder of the rank that asks.
    pub folder: PathBuf,
    /// The port on which that rank waits for the new job.
    pub port: String,
    /// Whether other machines can connect to that port.
    pub is_networked: bool,
}

/// A serialisable [`SpawnCommand`].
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

/// What the launcher of a spawned job reports, on the socket that is its standard input.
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

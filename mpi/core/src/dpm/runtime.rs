//! What dynamic process management (dpm) needs from the platform: ports, spawning, the name
//! service, a BTL to other jobs, and the backing files of persistent windows.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use k2mpi_btl::Btl;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Mpi, NodeMemory, Result};

/// One program of an `MPI_Comm_spawn_multiple`. Its strings are bytes, as they are in C.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SpawnCommand {
    /// The program's name, then its arguments.
    pub argv: Vec<Vec<u8>>,
    /// How many processes run it.
    pub count: u32,
    /// Info keys such as `host` and `wdir`, with their values.
    pub hints: Vec<(Vec<u8>, Vec<u8>)>,
}

/// How a group's root reaches the root of a group with which it shares no communicator.
#[derive(Clone, Debug)]
pub enum ConnectMode<'a> {
    /// `MPI_Comm_accept` on a port that this process has opened.
    Accept(&'a str),
    /// `MPI_Comm_connect` to a port, with a time-out. `None` means the platform's default.
    Connect(&'a str, Option<Duration>),
    /// `MPI_Comm_join` over a socket that the program has connected.
    Socket(i32),
    /// `MPI_Comm_spawn`: start a job, and accept its connection.
    Spawn(Vec<SpawnCommand>),
}

/// The part of a persistent window that one rank allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct WindowRegion {
    /// Its offset in the [`BackingFile`].
    pub offset: u64,
    /// Its size in bytes.
    pub size: u64,
    /// Its displacement unit.
    pub unit: u64,
}

/// The mapped file of a persistent window. No other job can open the file until this is dropped.
pub trait BackingFile: NodeMemory {
    /// The window's regions, indexed by the rank that allocated each.
    fn regions(&self) -> &[WindowRegion];

    /// Gives a new file its name. Until then no job can find it, and dropping it deletes it.
    fn publish(&self) -> Result<()>;
}

/// The services of a platform on which jobs can connect to each other.
///
/// A method that takes an [`Mpi`] and blocks must keep making progress on it meanwhile.
pub trait DpmRuntime: Send + Sync {
    /// How many processes the job's hosts have room for (`MPI_UNIVERSE_SIZE`).
    fn universe_size(&self) -> u32;

    /// Opens the BTL to the processes of other jobs. The core calls this once, at the first
    /// connection, with the engine locked.
    fn open_btl(&self, mpi: Mpi) -> Result<Box<dyn Btl>>;

    /// Opens a port and returns its name (`MPI_Open_port`).
    fn open_port(&self) -> Result<String>;

    /// Closes a port, and refuses the connections that wait there (`MPI_Close_port`).
    fn close_port(&self, port: &str) -> Result<()>;

    /// Reaches the other group's root as `mode` says, sends it `ours`, and returns what it sent.
    fn exchange(&self, mpi: Mpi, mode: ConnectMode<'_>, ours: &[u8]) -> Result<Vec<u8>>;

    /// Publishes `port` as `service` until this job ends (`MPI_Publish_name`).
    fn publish(&self, mpi: Mpi, service: &[u8], port: &str) -> Result<()>;

    /// Withdraws a name that this job has published (`MPI_Unpublish_name`).
    fn unpublish(&self, mpi: Mpi, service: &[u8], port: &str) -> Result<()>;

    /// The port that is published as `service` (`MPI_Lookup_name`).
    fn look_up(&self, mpi: Mpi, service: &[u8]) -> Result<String>;

    /// Creates a persistent window's file on this node, with a zeroed region for each pair of a
    /// size and a displacement unit.
    fn create_window(&self, name: &str, regions: &[(u64, u64)]) -> Result<Box<dyn BackingFile>>;

    /// Opens the file of a persistent window that is on this node.
    fn open_window(&self, name: &str) -> Result<Box<dyn BackingFile>>;

    /// The command that starts a window server on `node`: the process that serves a persistent
    /// window to ranks on other nodes.
    fn window_server(&self, node: &str) -> SpawnCommand;
}

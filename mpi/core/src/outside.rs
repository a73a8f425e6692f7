//! The seam between the core and whatever lies beyond its job: other jobs, and the ways to find them.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use k2mpi_btl::Btl;

use crate::{Mpi, NodeMemory, Result};

/// A program to spawn. Its texts stay bytes, as they are in C.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    /// Its name, then its arguments.
    pub words: Vec<Vec<u8>>,
    /// How many processes run it.
    pub count: u32,
    /// Keys such as `host` and `wdir`, with their values.
    pub hints: Vec<(Vec<u8>, Vec<u8>)>,
}

/// How the leaders of two groups that share no communicator find each other.
#[derive(Clone, Debug)]
pub enum Rendezvous<'a> {
    /// This one waits at a port that it has opened.
    Accept(&'a str),
    /// This one calls at a port, for a time if one is given and else for the usual time.
    Connect(&'a str, Option<Duration>),
    /// The program has joined them by this socket.
    Socket(i32),
    /// This one starts the other's job.
    Spawn(Vec<Launch>),
}

/// What one rank allocated of a persistent window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// Where it starts in its store.
    pub offset: u64,
    /// Its bytes.
    pub size: u64,
    /// The bytes in one step of a displacement.
    pub unit: u64,
}

/// The memory of a persistent window. No other job can open it until this is dropped.
pub trait Store: NodeMemory {
    /// Its regions, by former rank.
    fn regions(&self) -> &[Region];

    /// Makes a new one outlive this value. Until then nobody can find it.
    fn publish(&self) -> Result<()>;
}

/// What a platform on which jobs can meet offers. Calls that wait keep `mpi`'s messages moving.
pub trait Outside: Send + Sync {
    /// A number that the ranks of this job share, and that no other job has.
    fn job(&self) -> u64;

    /// How many processes its hosts have room for.
    fn universe(&self) -> u32;

    /// Opens the transport to the processes of other jobs. It is asked for once, at the first
    /// meeting and with the engine locked.
    fn open_door(&self, mpi: Mpi) -> Result<Box<dyn Btl>>;

    /// Opens a port, and gives its name.
    fn open_port(&self) -> Result<String>;

    /// Closes it, and turns away those who wait there.
    fn close_port(&self, port: &str) -> Result<()>;

    /// Finds the other leader, gives it `ours`, and returns what it gave.
    fn swap(&self, mpi: Mpi, how: Rendezvous<'_>, ours: &[u8]) -> Result<Vec<u8>>;

    /// Lets others look `port` up as `service`, until this job ends.
    fn publish(&self, mpi: Mpi, service: &[u8], port: &str) -> Result<()>;

    /// Withdraws what this job has published.
    fn unpublish(&self, mpi: Mpi, service: &[u8], port: &str) -> Result<()>;

    /// The port that is published as `service`.
    fn look_up(&self, mpi: Mpi, service: &[u8]) -> Result<String>;

    /// Makes a persistent window on this node, with zeroed regions of these sizes and units.
    fn create_store(&self, name: &str, regions: &[(u64, u64)]) -> Result<Box<dyn Store>>;

    /// Opens one that is on this node.
    fn open_store(&self, name: &str) -> Result<Box<dyn Store>>;

    /// The program that runs [`Window::keep`](crate::osc::Window::keep) on `node`.
    fn keeper(&self, node: &str) -> Launch;
}

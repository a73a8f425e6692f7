//! The seam between the core and whatever lies beyond its job: other jobs, and the ways to find them.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use k2mpi_btl::Btl;

use crate::{Mpi, Result};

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
}

//! The seam between `mpirun` and a cluster of virtual SoCs.

use std::io;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use k2mpi_params::mca::Settings;
use k2mpi_runtime::control::Simulator;
use k2mpi_topology::Topology;
use nix::sys::eventfd::{EfdFlags, EventFd};

/// Nodes that all live on `mpirun`'s own machine. They take the place of hosts, and each has an
/// agent as a board does.
pub trait VirtualCluster {
    /// The wiring of those that the job may use.
    fn topology(&self) -> &Topology;

    /// The names of the nodes, in the order in which ranks fill them.
    fn nodes(&self) -> Vec<String>;

    /// The name of the node that the user calls `host`.
    fn find_node(&self, host: &str) -> Result<String>;

    /// Sets the parameters that make the job's agents and ranks take these nodes for their boards.
    fn configure(&self, settings: &mut Settings) -> Result<()>;

    /// Sets the hardware going for a job of `size` processes, whose agents are on `hosts`.
    fn start(&mut self, size: usize, hosts: &[&str], alarm: Alarm) -> Result<Simulator>;

    /// Called when the agents have brought the nodes up, before any rank starts.
    fn note_nodes_up(&mut self);

    /// Called once the ranks are gone, however the job ended.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Lets any thread end the job.
#[derive(Clone)]
pub struct Alarm(Arc<Bell>);

struct Bell {
    cause: OnceLock<String>,
    event: EventFd,
}

impl Alarm {
    pub(super) fn new() -> io::Result<Self> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
        Ok(Self(Arc::new(Bell { cause: OnceLock::new(), event })))
    }

    /// Ends the job, giving `cause` as the reason. Only the first call counts.
    #[cfg(feature = "sim")]
    pub fn raise(&self, cause: impl std::fmt::Display) {
        if self.0.cause.set(cause.to_string()).is_ok() {
            let _ = self.0.event.write(1);
        }
    }

    /// Readable once the alarm has been raised, until its cause is taken.
    pub(super) fn descriptor(&self) -> &EventFd {
        &self.0.event
    }

    pub(super) fn take_cause(&self) -> String {
        let _ = self.0.event.read();
        self.0.cause.get().cloned().unwrap_or_default()
    }
}

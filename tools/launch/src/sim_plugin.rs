//! The interface through which a simulator plugs into `mpirun`. `k2mpi-sim` implements it.

use std::io;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use clap::Args;
use k2mpi_params::{Params, Settings};
use k2mpi_runtime::control::{Simulator, TraceBatch};
use k2mpi_topology::Topology;
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::mpirun::{CommandLine, ModelledTime, ProgramOptions};

/// The command-line options that a simulator adds to `mpirun`, and what they do.
///
/// The default methods are those of a build with no simulator, [`NoSim`].
pub trait SimPlugin: Args {
    /// The virtual cluster that the options ask for, if any, less the parts in `without`.
    fn open(
        &self,
        _without: &[String],
        _params: &Params,
    ) -> Result<Option<Box<dyn VirtualCluster>>> {
        Ok(None)
    }

    /// Has another `mpirun` run the command, if that is what it needs, and returns the outcome.
    fn delegate(&self, _line: &CommandLine, _settings: &Settings) -> Option<Result<ExitCode>> {
        None
    }

    /// Whether the programs are bare-metal firmware. Such a job has no agents.
    fn runs_firmware(&self, _programs: &[ProgramOptions]) -> bool {
        false
    }

    /// Runs the whole job in `mpirun`'s place, if [`Self::runs_firmware`].
    fn run_firmware(&self, _line: &CommandLine, _params: &Params) -> Result<ExitCode> {
        anyhow::bail!("this build cannot run firmware")
    }

    /// Drops the options that apply to the first job only, before a spawned job inherits the rest.
    fn keep_for_spawning(&mut self) {}
}

/// The [`SimPlugin`] of a build for boards, which has no options.
#[derive(Args)]
pub struct NoSim {}

impl SimPlugin for NoSim {}

/// Simulated nodes, which replace the job's hosts. All run on `mpirun`'s own machine, and each has
/// an agent as a board does.
pub trait VirtualCluster {
    /// The cluster's topology, less the parts in `--without`.
    fn topology(&self) -> &Topology;

    /// Sets the MCA parameters that make agents and ranks use these nodes in place of real
    /// hardware.
    fn configure(&self, settings: &mut Settings) -> Result<()>;

    /// Starts the simulated hardware for a job. `ranks` has the host of each process, and `hosts`
    /// that of each agent. The result goes to every agent and rank.
    fn start(&mut self, ranks: &[&str], hosts: &[&str], abort: AbortHandle) -> Result<Simulator>;

    /// Called when the agents have brought the nodes up, before any rank starts.
    fn note_nodes_up(&mut self);

    /// Whether its own report needs the job's modelled time.
    fn reports_time(&self) -> bool;

    /// Takes the next part of a rank's trace.
    fn add_trace(&mut self, rank: u32, batch: TraceBatch);

    /// Replays the traces, once the ranks are gone. `None` unless all were traced to their end.
    /// That can take long, so it calls `check_interrupt` now and then, and stops at its error.
    fn model_time(
        &mut self,
        check_interrupt: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Option<ModelledTime>>;

    /// Called once the ranks are gone, however the job ended.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Lets a thread of the simulator end the job, by waking `mpirun`'s event loop.
#[derive(Clone)]
pub struct AbortHandle(Arc<AbortState>);

struct AbortState {
    cause: OnceLock<String>,
    event: EventFd,
}

impl AbortHandle {
    pub(crate) fn new() -> io::Result<Self> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
        Ok(Self(Arc::new(AbortState { cause: OnceLock::new(), event })))
    }

    /// Ends the job, giving `cause` as the reason. Only the first call counts.
    pub fn raise(&self, cause: impl std::fmt::Display) {
        if self.0.cause.set(cause.to_string()).is_ok() {
            let _ = self.0.event.write(1);
        }
    }

    /// Readable from the call of [`Self::raise`] until that of [`Self::take_cause`].
    pub(crate) fn descriptor(&self) -> &EventFd {
        &self.0.event
    }

    pub(crate) fn take_cause(&self) -> String {
        let _ = self.0.event.read();
        self.0.cause.get().cloned().unwrap_or_default()
    }
}

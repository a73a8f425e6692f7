//! The thread that keeps a virtual cluster's time going during a job.
//!
//! It runs the operations that fall due while no process is using the model, and ends the job if
//! the model finds a fault.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use k2mpi_topology::NodeId;

use super::Simulation;
use crate::boards::Boards;
use k2mpi_launch::AbortHandle;

/// The longest that a write waits when its sender is computing and its receiver asleep.
const TICK: Duration = Duration::from_millis(1);

/// The time between looks for a fault.
const FAULT_PERIOD: Duration = Duration::from_millis(100);

pub struct SimDriver {
    /// Dropping this ends the thread.
    running: Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl SimDriver {
    /// Raises `abort` for a fault on one of `nodes`.
    pub fn start(simulation: Simulation, nodes: Vec<NodeId>, abort: AbortHandle) -> Result<Self> {
        let (running, ended) = mpsc::channel();
        let thread = thread::Builder::new().name("clock".to_owned()).spawn(move || {
            let (mut next_look, mut has_failed) = (Instant::now(), false);
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                simulation.cluster.run_due();
                if Instant::now() < next_look {
                    continue;
                }
                if let Err(cause) = simulation.check(&nodes) {
                    abort.raise(format_args!("{cause:#}"));
                    has_failed = true;
                }
                next_look = Instant::now() + FAULT_PERIOD;
            }
            simulation.cluster.settle();
            simulation.check(&nodes).or_else(|cause| if has_failed { Ok(()) } else { Err(cause) })
        })?;
        Ok(Self { running, thread })
    }

    /// Lands what is still in flight. Fails on a fault not yet reported.
    pub fn stop(self) -> Result<()> {
        drop(self.running);
        self.thread.join().map_err(|_| anyhow!("the virtual cluster's thread failed"))?
    }
}

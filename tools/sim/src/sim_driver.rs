//! The thread that advances the model during a job.
//!
//! The model advances only when some process accesses it. This thread completes the operations that
//! fall due while none does, and ends the job if the model has detected a misuse of the hardware.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use k2mpi_launch::AbortHandle;
use k2mpi_topology::NodeId;

use super::Simulation;
use crate::boards::Boards;

/// The longest that a write waits when its sender is computing and its receiver asleep.
const TICK: Duration = Duration::from_millis(1);

/// How often the model is checked for a fault.
const FAULT_PERIOD: Duration = Duration::from_millis(100);

pub struct SimDriver {
    /// Dropping this ends the thread.
    running: Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl SimDriver {
    /// Starts the thread. It raises `abort` if the model reports a fault on one of `nodes`.
    pub fn start(simulation: Simulation, nodes: Vec<NodeId>, abort: AbortHandle) -> Result<Self> {
        let (running, ended) = mpsc::channel();
        let thread = thread::Builder::new().name("clock".to_owned()).spawn(move || {
            let (mut next_check, mut has_failed) = (Instant::now(), false);
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                simulation.cluster.run_due();
                if Instant::now() < next_check {
                    continue;
                }
                if let Err(cause) = simulation.check(&nodes) {
                    abort.raise(format_args!("{cause:#}"));
                    has_failed = true;
                }
                next_check = Instant::now() + FAULT_PERIOD;
            }
            simulation.cluster.settle();
            simulation.check(&nodes).or_else(|cause| if has_failed { Ok(()) } else { Err(cause) })
        })?;
        Ok(Self { running, thread })
    }

    /// Completes the operations in flight and ends the thread. Fails on a fault that was not yet
    /// reported.
    pub fn stop(self) -> Result<()> {
        drop(self.running);
        self.thread.join().map_err(|_| anyhow!("the virtual cluster's thread failed"))?
    }
}

//! The thread that keeps a virtual cluster going during a job.
//!
//! It runs the operations that no rank is there to run, does the owners' work, tells each node
//! which of its routes cross a dead link, and ends the job if the model finds a fault.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use k2mpi::owner::Crew;
use k2mpi_linux::Doorbell;
use k2mpi_model::Soc;

use super::Simulation;
use crate::boards::Boards;
use crate::lookout::Lookout;
use crate::run::Alarm;

/// The longest that a write waits when its sender is computing and its receiver asleep.
const TICK: Duration = Duration::from_millis(1);

/// The time between looks at the ports, while all is well and while a link is down.
const ROUND: Duration = Duration::from_millis(200);
const RECOVERY_ROUND: Duration = Duration::from_millis(5);

pub struct Keeper {
    simulation: Simulation,
    crew: Crew<Soc>,
    lookout: Lookout,
    doorbells: Vec<Doorbell>,
}

/// A keeper at work.
pub struct Shift {
    /// Dropping this ends it.
    leash: Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl Shift {
    /// Lands what is still in flight, and gives up the nodes. Fails on a fault not yet reported.
    pub fn end(self) -> Result<()> {
        drop(self.leash);
        self.thread.join().map_err(|_| anyhow!("the virtual cluster's thread failed"))?
    }
}

impl Keeper {
    pub fn new(
        simulation: Simulation,
        crew: Crew<Soc>,
        lookout: Lookout,
        doorbells: Vec<Doorbell>,
    ) -> Self {
        Self { simulation, crew, lookout, doorbells }
    }

    pub fn start(mut self, alarm: Alarm) -> Result<Shift> {
        self.publish();
        let (leash, ended) = mpsc::channel();
        let thread = thread::Builder::new().name("keeper".to_owned()).spawn(move || {
            let (mut next_round, mut has_failed) = (Instant::now(), false);
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                self.simulation.cluster.run_due();
                if Instant::now() < next_round {
                    continue;
                }
                if let Err(cause) = self.look_round() {
                    alarm.raise(format_args!("{cause:#}"));
                    has_failed = true;
                }
                let all_is_well = self.lookout.all_is_well();
                next_round = Instant::now() + if all_is_well { ROUND } else { RECOVERY_ROUND };
            }
            self.simulation.cluster.settle();
            self.look_round().or_else(|cause| if has_failed { Ok(()) } else { Err(cause) })
        })?;
        Ok(Shift { leash, thread })
    }

    fn look_round(&mut self) -> Result<()> {
        self.crew.poll()?;
        self.publish();
        self.simulation.check(&Vec::from_iter(self.crew.0.keys().copied()))
    }

    /// Passes on what has happened to the job's links. Their ports may have other owners, so this
    /// goes by what owners publish.
    fn publish(&mut self) {
        let state = |node, port| Some(self.crew.0[&node].status().port(port));
        if let Some(outlook) = self.lookout.look(state, |news| eprintln!("{news}")) {
            self.crew
                .0
                .iter()
                .for_each(|(&node, tenancy)| outlook.publish(node, &tenancy.status()));
            self.doorbells.iter().for_each(Doorbell::ring);
        }
    }
}

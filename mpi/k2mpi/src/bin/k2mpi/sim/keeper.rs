//! The thread that keeps a virtual cluster going during a job.
//!
//! It runs the operations that no rank is there to run, does the owners' work, tells each node
//! which of its routes cross a dead link, and ends the job if the model finds a fault.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use k2mpi::owner::{Crew, Routes, ports_of};
use k2mpi_k2h::LinkState;
use k2mpi_linux::Doorbell;
use k2mpi_model::Soc;
use k2mpi_topology::{Link, NodeId, Plan};

use super::Simulation;
use crate::boards::{Boards, describe};
use crate::run::Alarm;

/// The longest that a write waits when its sender is computing and its receiver asleep.
const TICK: Duration = Duration::from_millis(1);

/// The time between looks at the ports, while all is well and while a link is down.
const ROUND: Duration = Duration::from_millis(100);
const RECOVERY_ROUND: Duration = Duration::from_millis(5);

pub struct Keeper {
    simulation: Simulation,
    plan: Plan,
    crew: Crew<Soc>,
    job: Vec<NodeId>,
    /// The links that the job uses, and the state of their ends at the last look.
    links: Vec<(Link, Vec<LinkState>)>,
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
        plan: Plan,
        crew: Crew<Soc>,
        job: Vec<NodeId>,
        links: Vec<Link>,
        doorbells: Vec<Doorbell>,
    ) -> Self {
        let links = links.into_iter().map(|link| (link, Vec::new())).collect();
        Self { simulation, plan, crew, job, links, doorbells }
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
                let all_is_well = self.links.iter().all(|(_, states)| is_up(states));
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
        let (mut changed, mut is_first_look) = (Vec::new(), false);
        for (link, before) in &mut self.links {
            let now: Vec<_> =
                ports_of(link).map(|(node, port)| self.crew.0[&node].status().port(port)).collect();
            if now == *before {
                continue;
            }
            let news = match (is_up(before), is_up(&now)) {
                (true, true) if before.is_empty() => None,
                (true, true) => Some("failed, and has been recovered"),
                (true, false) => Some("is down"),
                (false, true) => Some("is up again"),
                (false, false) => None,
            };
            if let Some(news) = news {
                eprintln!("mpirun: {} {news}", describe(self.plan.topology(), link));
                changed.push(*link);
            }
            is_first_look |= before.is_empty();
            *before = now;
        }
        if changed.is_empty() && !is_first_look {
            return;
        }

        let routes = Routes::new(&self.plan, self.job.iter().copied());
        let dead = self.links.iter().filter(|(_, states)| !is_up(states)).map(|&(link, _)| link);
        let (parted, shaken): (BTreeSet<_>, _) =
            (routes.crossing(&Vec::from_iter(dead)), routes.crossing(&changed));
        for pair @ (from, to) in routes.pairs() {
            let status = self.crew.0[&from].status();
            // However briefly a link was down, ranks must learn that writes may have been lost.
            if shaken.contains(&pair) {
                status.set_route(to, false);
            }
            status.set_route(to, !parted.contains(&pair));
        }
        self.doorbells.iter().for_each(Doorbell::ring);
    }
}

fn is_up(ends: &[LinkState]) -> bool {
    ends.iter().all(|end| end.is_up())
}

//! The agent's side of the node monitor.
//!
//! On a K2H the agent attaches as a Standby, so it owns the node for the job unless the resident
//! service does. Either way it reports the ports to `mpirun`, and frees the job's leases at the end.

use std::time::Instant;

use anyhow::Result;
use k2mpi_k2h::{Node, Port, PortState};
use k2mpi_node::{JobId, NodeHandle, NodeSession, Role, RouteStatus};
use k2mpi_params::Settings;
use k2mpi_runtime::control::Secret;

use crate::tree::{Job, NodeSetup, Ports};

/// The agents of a virtual cluster share one host's cores. With more nodes than this, each polls
/// its ports less often, down to a quarter as often as a board's.
const NODES_AT_FULL_RATE: usize = 45;

pub struct NodeMonitor {
    session: NodeSession,
    /// The node takes each round for a job. These are the current one, and any that still has leases.
    rounds: Vec<JobId>,
    uses_hyperlink: bool,
    last_report: Option<Ports>,
    /// The model counts a job's traffic, so no snoop test may still be running when the job starts.
    is_simulated: bool,
}

impl NodeMonitor {
    /// Attaches to the node. Returns `None` if the machine is not a K2H.
    pub fn begin(setup: &NodeSetup, host: &str, job: &Job) -> Result<Option<Self>> {
        let given = setup.parameters.iter().map(|(name, value)| (&**name, &**value));
        let params = Settings::gather(given)?.params()?;
        let Some(handle) = NodeHandle::open(&params, host, Role::Standby)? else { return Ok(None) };
        let virtual_nodes = (job.universe.simulator.and(setup.assignment.as_ref()))
            .map_or(0, |assignment| assignment.names.len());
        let mut session = handle.attach(setup.assignment.clone(), &params, host)?;
        session.schedule.slowdown = (virtual_nodes / NODES_AT_FULL_RATE).clamp(1, 4) as u32;
        let uses_hyperlink = params.btl.allows("hlink");
        Ok(Some(Self {
            session,
            rounds: vec![JobId::of(&job.secret)],
            uses_hyperlink,
            last_report: None,
            is_simulated: job.universe.simulator.is_some(),
        }))
    }

    /// When the next poll is due.
    pub fn next_poll(&self) -> Instant {
        self.session.schedule.next_poll
    }

    /// Has the next poll happen at once, and report the ports whether or not they have changed.
    pub fn report_soon(&mut self) {
        self.last_report = None;
        self.session.schedule.next_poll = Instant::now();
    }

    /// Runs a round of the monitor if one is due, and returns the port states if they have changed.
    pub fn poll(&mut self) -> Result<Option<Ports>> {
        let Some(_) = self.session.poll()? else { return Ok(None) };
        let attachment = &self.session.attachment;
        let status = attachment.status();
        let states: Vec<_> = Port::all().map(|port| status.port(port).0).collect();
        let is_adopting = Port::all().any(|port| {
            status.port(port).is_up() && attachment.port(port) == Some(PortState::Starting)
        }) || self.is_simulated && attachment.owned().is_some_and(Node::is_busy);
        let is_same = |last: &Ports| last.states == states && last.is_adopting == is_adopting;
        if self.last_report.as_ref().is_some_and(is_same) {
            return Ok(None);
        }
        self.last_report = Some(Ports {
            node: self.session.config.assignment.plan.node,
            states,
            is_adopting,
            was_replanned: attachment.has_replanned,
            probed: self.session.probe(self.uses_hyperlink),
            time_to_settle: self.session.config.time_to_settle(),
        });
        Ok(self.last_report.clone())
    }

    /// Stops what the job's ranks have left running, and says whether all of it has stopped.
    pub fn job_has_ended(&self) -> bool {
        self.session.ended_here(self.rounds.clone()).is_ok_and(|ended| ended == self.rounds)
    }

    /// Notes a new round. Its ranks free the leases of the last, as they do those of any dead job.
    pub fn begin_round(&mut self, secret: &Secret) {
        self.rounds.retain(|&round| self.session.holds_leases(round));
        self.rounds.push(JobId::of(secret));
    }

    /// Whether the job's shares are still held, in case other nodes write to them.
    pub fn holds_leases(&self) -> bool {
        self.rounds.iter().any(|&round| self.session.holds_leases(round))
    }

    /// Frees the job's shares, since the job has ended on every node.
    pub fn release_leases(&self) {
        self.rounds.iter().for_each(|&round| self.session.release_leases(round));
    }

    /// Tells the node's ranks which SRIO routes are down.
    pub fn publish(&self, routes: &RouteStatus) {
        routes.publish(&self.session.config.assignment.plan, &self.session.attachment.status());
    }
}

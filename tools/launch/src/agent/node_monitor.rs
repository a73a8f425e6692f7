//! The agent's side of the node monitor.
//!
//! On a K2H the agent attaches as a Standby, so it owns the node for the job unless the resident
//! service does. Either way it reports the ports and routes to `mpirun`, and frees the job's leases at the end.

use std::time::{Duration, Instant};

use anyhow::Result;
use k2mpi_k2h::plan::NodeId;
use k2mpi_k2h::reroute::dead_links;
use k2mpi_k2h::{Node, Port, PortState, Reach};
use k2mpi_node::{JobId, NodeHandle, NodeSession, Role};
use k2mpi_params::Settings;
use k2mpi_runtime::control::Secret;

use crate::tree::{Job, NodeSetup, Ports, Routes};

/// The agents of a virtual cluster share one host's cores. With more nodes than this, each polls
/// its ports less often, down to a quarter as often as a board's.
const NODES_AT_FULL_RATE: usize = 45;

/// How long an agent polls often after it has heard of a repair, for that to reach its node.
const HURRY: Duration = Duration::from_millis(500);

pub struct NodeMonitor {
    session: NodeSession,
    /// The node takes each round for a job. These are the current one, and any that still has leases.
    rounds: Vec<JobId>,
    uses_hyperlink: bool,
    /// If the node has ranks that use SRIO, the other such nodes that its plan reaches.
    peers: Vec<NodeId>,
    /// Whether it has such ranks, and they have a peer or an endpoint to reach.
    needs_routes: bool,
    /// The last that was read of the routes, and the status area's count of changes then.
    routes: Routes,
    route_changes: Option<u32>,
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
        session.route_round_failures();
        let (plan, nodes) = (&session.config.assignment.plan, &setup.srio_nodes);
        let routes =
            plan.srio.iter().filter(|_| nodes.contains(&plan.node)).flat_map(|it| &it.routes);
        let first_endpoint = NodeId(session.config.assignment.srio_map.nodes() as u16);
        let has_endpoints = routes.clone().any(|route| route.to >= first_endpoint);
        let peers: Vec<_> =
            routes.map(|route| route.to).filter(|to| nodes.binary_search(to).is_ok()).collect();
        let uses_hyperlink = params.btl.allows("hlink");
        Ok(Some(Self {
            session,
            rounds: vec![JobId::of(&job.secret)],
            uses_hyperlink,
            needs_routes: has_endpoints || !peers.is_empty(),
            peers,
            routes: Routes::default(),
            route_changes: None,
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
        self.session.schedule.poll_now();
    }

    /// Runs a round of the monitor if one is due, and returns the port states if they have changed.
    pub fn poll(&mut self) -> Result<Option<Ports>> {
        let Some(_) = self.session.poll()? else { return Ok(None) };
        let has_news = self.read_routes();
        let attachment = &self.session.attachment;
        let status = attachment.status();
        let states: Vec<_> = Port::all().map(|port| status.port(port).0).collect();
        let is_adopting = Port::all().any(|port| {
            status.port(port).is_up() && attachment.port(port) == Some(PortState::Starting)
        }) || self.is_simulated && attachment.owned().is_some_and(Node::is_busy);
        let is_same = |last: &Ports| last.states == states && last.is_adopting == is_adopting;
        if !has_news && self.last_report.as_ref().is_some_and(is_same) {
            return Ok(None);
        }
        self.last_report = Some(Ports {
            node: self.session.config.assignment.plan.node,
            states,
            is_adopting,
            was_replanned: attachment.has_replanned,
            probed: self.session.probe(self.uses_hyperlink),
            time_to_settle: self.session.config.time_to_settle(),
            routes: self.routes.clone(),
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

    /// Tells the node's Owner that `nodes` have been started.
    pub fn expect(&mut self, nodes: &[NodeId]) {
        nodes.iter().for_each(|&node| self.session.attachment.status().expect(node));
        self.report_soon();
    }

    /// Polls often for a while, and has the Owner wait for `help` from helpers that are starting.
    pub fn hurry(&mut self, help: Duration) {
        if !help.is_zero() {
            self.session.attachment.status().promise_help(help);
        }
        self.session.schedule.hurries_until = Instant::now() + HURRY;
        self.session.schedule.poll_now();
    }

    /// Reads what the Owner has published of the routes, and says whether it has published anything
    /// since the last time.
    fn read_routes(&mut self) -> bool {
        let (status, assignment) =
            (self.session.attachment.status(), &self.session.config.assignment);
        if assignment.plan.srio.is_none() {
            return false;
        }
        // A new Owner starts with no requests, so this is asked at every poll.
        if self.needs_routes {
            status.ask_for_routes();
        }
        let changes = status.route_changes();
        if self.route_changes.replace(changes) == Some(changes) {
            return false;
        }
        let reaches = Vec::from_iter(self.peers.iter().map(|&peer| status.reach(peer)));
        self.routes = Routes {
            is_repairing: status.is_repairing(),
            awaits_route: reaches.contains(&Reach::Repairing),
            lacks_route: reaches.contains(&Reach::Relayed) || reaches.contains(&Reach::NoPath),
            dead: dead_links(&status, &assignment.srio_map),
            losses: status.outages().into_iter().map(|outage| outage.what).collect(),
        };
        true
    }
}

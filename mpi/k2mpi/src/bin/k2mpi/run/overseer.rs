//! `mpirun`'s side of a job on boards: it tells each agent what its node is, holds the ranks in
//! `MPI_Init` until their links have come up, and passes on the news of those that fail.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use k2mpi::board::Assignment;
use k2mpi::mca::{LaunchMethod, Params, Settings};
use k2mpi::owner::Routes;
use k2mpi_k2h::{LinkState, Port};
use k2mpi_topology::{LinkKind, NodeId, Plan, PlanOptions};

use super::hosts::ThisHost;
use super::slurm;
use crate::lookout::Lookout;
use crate::site::{self, node_of_host};
use crate::tree::{Duty, Machine, Order, Ports};

pub struct Overseer {
    lookout: Option<Lookout>,
    /// The agents that have yet to say whether they are on a board.
    silent: Vec<String>,
    boards: BTreeMap<NodeId, Ports>,
    /// When the ports of the node that was started last have had their time.
    settled_by: Instant,
    is_ready: bool,
    held: Option<Order>,
}

impl Overseer {
    /// Gives each machine its duty, and adds those that only forward or relay for the job.
    pub fn new(
        machines: &mut Vec<Machine>,
        (settings, params): (&Settings, &Params),
        without: &[String],
        here: &ThisHost,
    ) -> Result<Self> {
        let allows =
            |kind| params.btl.allows(if kind == LinkKind::Srio { "srio" } else { "hlink" });
        let mut lookout = None;
        if machines.len() > 1 && (allows(LinkKind::Srio) || allows(LinkKind::Hyperlink)) {
            let topology = site::topology(params)?.map(|it| it.without(without)).transpose()?;
            let plan = topology.map(|it| Plan::cached(&it, &PlanOptions::default())).transpose()?;
            let mut nodes = vec![None; machines.len()];
            if let Some(plan) = &plan {
                nodes = machines
                    .iter()
                    .map(|it| node_of_host(plan.topology(), &it.host).ok())
                    .collect();
                let job = Vec::from_iter(nodes.iter().flatten().copied());
                let mut links = Routes::new(plan, job.iter().copied()).links();
                links.retain(|link| allows(link.kind));
                let watched = Lookout::new(plan.clone(), job.iter().copied(), links);
                for helper in plan.helpers(&job).into_iter().filter(|_| launches_helpers(params)) {
                    if watched.ports().any(|(node, _)| node == helper) {
                        let host = plan.topology().node(helper).hostname.clone();
                        machines.push(Machine {
                            is_local: here.is(&host),
                            host,
                            ranks: Vec::new(),
                            duty: None,
                        });
                        nodes.push(Some(helper));
                    }
                }
                lookout = Some(watched);
            }
            let parameters: Vec<_> =
                settings.iter().map(|(name, it)| (name.into(), it.text.clone())).collect();
            for (machine, node) in machines.iter_mut().zip(nodes) {
                let assignment =
                    plan.as_ref().zip(node).map(|(plan, node)| Assignment::of(plan, node));
                if let (Some(plan), None) = (&plan, node) {
                    eprintln!(
                        "mpirun: {} is not a node of {}",
                        machine.host,
                        plan.topology().origin()
                    );
                }
                machine.duty = Some(Duty {
                    assignment,
                    parameters: parameters.clone(),
                    is_vital: is_vital(params),
                });
            }
        }
        let silent =
            machines.iter().filter(|it| it.duty.is_some()).map(|it| it.host.clone()).collect();
        Ok(Self {
            lookout,
            silent,
            boards: BTreeMap::new(),
            settled_by: Instant::now(),
            is_ready: false,
            held: None,
        })
    }

    pub fn note_ports(&mut self, host: &str, ports: Option<Ports>) {
        self.silent.retain(|silent| silent != host);
        if let Some(ports) = ports {
            self.settled_by = self.settled_by.max(Instant::now() + ports.time_to_settle);
            self.boards.insert(ports.node, ports);
        }
    }

    /// Takes the order that hands out the ranks' cards, for [`Self::orders`] to give in due course.
    pub fn hold(&mut self, cards: Option<Order>) {
        self.held = self.held.take().or(cards);
    }

    /// When [`Self::orders`] may have something even if no agent speaks.
    pub fn deadline(&self) -> Option<Instant> {
        (!self.is_ready && self.silent.is_empty()).then_some(self.settled_by)
    }

    pub fn orders(&mut self, say: impl FnMut(String)) -> Vec<Order> {
        self.is_ready = self.is_ready
            || self.silent.is_empty() && (Instant::now() >= self.settled_by || self.links_are_up());
        if !self.is_ready {
            return Vec::new();
        }
        let state = |node, port| state(&self.boards, node, port);
        let outlook = self.lookout.as_mut().and_then(|lookout| lookout.look(state, say));
        outlook.map(Order::Routes).into_iter().chain(self.held.take()).collect()
    }

    /// Whether waiting longer would gain nothing. Of a board that probes, that is so when both its
    /// ports are up, or when it has found every other board of the job.
    fn links_are_up(&self) -> bool {
        let is_up = |(node, port)| state(&self.boards, node, port).is_none_or(LinkState::is_up);
        let is_content = |ports: &Ports| {
            ports.probed.is_none_or(|found| {
                let is_found = |other| found.iter().flatten().any(|&(node, _)| node == other);
                found.iter().all(Option::is_some)
                    || self.boards.keys().all(|&other| other == ports.node || is_found(other))
            })
        };
        self.lookout.iter().flat_map(Lookout::ports).all(is_up)
            && self.boards.values().all(is_content)
    }
}

fn state(boards: &BTreeMap<NodeId, Ports>, node: NodeId, port: Port) -> Option<LinkState> {
    let (_, &state) = Port::all().zip(&boards.get(&node)?.states).find(|&(it, _)| it == port)?;
    Some(LinkState(state))
}

/// Slurm starts nothing outside the allocation.
fn launches_helpers(params: &Params) -> bool {
    let by_slurm = params.plm.map_or(slurm::is_allocated(), |plm| plm == LaunchMethod::Slurm);
    params.k2h_launch_helpers.unwrap_or(!by_slurm)
}

/// Whether the user asked for the fabric, so that going without it would be a surprise.
fn is_vital(params: &Params) -> bool {
    params.btl.names("hlink") || params.btl.names("srio")
}

//! `k2mpi provision` on a real board, and the resident service.

use std::ffi::OsStr;
use std::io::{Write, stdout};
use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use k2mpi_k2h::{Port, read_back};
use k2mpi_node::{Assignment, NodeHandle, NodeSession, Role};
use k2mpi_params::Params;
use k2mpi_topology::{NodeId, Topology};
use nix::sys::signal::Signal;

use super::Arguments;
use crate::node_task::service;
use k2mpi_launch::site::{self, node_of_host, on_each, this_host};
use k2mpi_launch::{PollSet, Signals};

impl Arguments {
    pub(super) fn on_boards(&self, params: &Params) -> Result<ExitCode> {
        if self.all || self.node.len() > 1 {
            ensure!(!self.serve, "--serve is for one node: this one");
            return self.on_many_boards(params);
        }
        let host = self.node.first().cloned().map_or_else(this_host, Ok)?;
        if self.in_job {
            // The job's agent has applied the plan, and MPI starts once the links have come up.
            // SAFETY: the handle stays on this thread.
            unsafe { k2mpi_runtime::start(k2mpi_core::ThreadLevel::Funneled) }?.finalize()?;
        }
        let applies = !(self.show || self.reset || self.in_job);
        let topology = if applies { site::topology(params)? } else { None };
        let assignment = topology.map(|topology| self.assignment(&topology, &host)).transpose()?;
        let role = if self.in_job { Role::Client } else { Role::Owner };
        let handle = NodeHandle::open(params, &host, role)?.context(
            "no K2H hardware is within reach; give --sim or --sim-state for a virtual cluster",
        )?;

        if self.show {
            let tables =
                handle.lock_file.exclusively(|| std::io::Result::Ok(read_back(&handle.bus)))?;
            super::show(&host, &tables)?;
        } else if self.reset {
            k2mpi_node::reset_if_unused(&handle.bus, &handle.lock_file)
                .with_context(|| format!("cannot reset {host}"))?;
            writeln!(stdout(), "{host}: tables cleared")?;
        } else if self.serve {
            let signals = Signals::catch(&[])?;
            let system = handle.bus.system().clone();
            let mut session = handle.attach(assignment, params, &host)?;
            session.route_round_failures();
            serve(&*service::listen(system, session)?, signals)?;
        } else {
            let is_temporary = handle.config.is_none() && handle.arena.is_borrowed();
            ensure!(
                !is_temporary,
                "CMEM takes its memory back when this command ends; add --serve"
            );
            if let Some(assignment) = &assignment {
                k2mpi_node::forget_repair(&handle.bus, &assignment.plan, &handle.lock_file)?;
            }
            let mut session = handle.attach(assignment, params, &host)?;
            session.await_ports()?;
            let all_up = report(&session)?;
            ensure!(all_up || !self.in_job, "the plan relies on links of {host} that are down");
        }
        Ok(ExitCode::SUCCESS)
    }

    fn assignment(&self, topology: &Topology, host: &str) -> Result<Assignment> {
        let plan = self.plan(topology)?;
        Ok(k2mpi_launch::site::assignment(&plan, node_of_host(plan.topology(), host)?))
    }

    /// Runs this command on several boards, as an `mpirun` job.
    fn on_many_boards(&self, params: &Params) -> Result<ExitCode> {
        let topology =
            site::topology(params)?.context("--all needs a topology file, to name the hosts")?;
        let (action, btl) = match (self.show, self.reset) {
            (true, _) => ("--show", "self"),
            (_, true) => ("--reset", "self"),
            _ => ("--in-job", ""),
        };
        let nodes = self.nodes(&topology)?;
        let hosts: Vec<_> = nodes.iter().map(|&node| &*topology.node(node).hostname).collect();
        let mut options = ["--mca", "btl", btl].map(OsStr::new).to_vec();
        options.extend(
            self.topology.iter().flat_map(|file| ["--topology".as_ref(), file.as_os_str()]),
        );
        options.extend(self.without.iter().flat_map(|part| ["--without", part].map(OsStr::new)));
        Err(on_each(&hosts, &options, &["provision", action])?.exec().into())
    }
}

/// Owns the node until told to end, and logs what becomes of its ports and of the fabric.
fn serve(session: &Mutex<NodeSession>, mut signals: Signals) -> Result<()> {
    let session = || session.lock().unwrap_or_else(PoisonError::into_inner);
    eprintln!("k2mpi: serving {}", session().config.assignment);
    let mut losses = String::new();
    while signals.take().iter().all(|&signal| signal == Signal::SIGCHLD) {
        let events = session().poll()?;
        for event in events.unwrap_or_default() {
            eprintln!("k2mpi: {event}");
        }
        if let Some(now) = follow_repairs(&session()).filter(|now| *now != losses) {
            losses = now;
            match &*losses {
                "" => eprintln!("k2mpi: SRIO is routed round nothing any more"),
                losses => eprintln!("k2mpi: SRIO is routed round {losses}"),
            }
        }
        let mut watch = PollSet::default();
        watch.readable(&signals, ());
        let deadline = session().schedule.next_poll;
        watch.wait(deadline)?;
    }
    Ok(())
}

/// Tells the Owner what a service needs of repairs. Returns what is dead, unless one is under way.
fn follow_repairs(NodeSession { attachment, config, .. }: &NodeSession) -> Option<String> {
    let (status, assignment) = (attachment.status(), &config.assignment);
    assignment.plan.srio.as_ref()?;
    // A rank may start at any time, and every node should have a service.
    status.ask_for_routes();
    if config.time_to_settle().is_zero() {
        (0..assignment.names.len() as u16).for_each(|node| status.expect(NodeId(node)));
    }
    (!status.is_repairing()).then(|| status.losses())
}

/// Prints the node's status line. Returns whether every port that is known to be cabled is up.
fn report(session: &NodeSession) -> Result<bool> {
    let NodeSession { attachment, config, .. } = session;
    let Assignment { plan, name, probes, .. } = &config.assignment;
    let is_up = |port: &Port| attachment.status().port(*port).is_up();
    let is_expected = |port: &Port| !(*probes && matches!(port, Port::Hyperlink(_)));
    let ports: Vec<_> = plan.ports().filter(|port| is_expected(port) || is_up(port)).collect();
    super::print_row(name, plan, &Vec::from_iter(ports.iter().map(is_up)))?;
    for event in attachment.owned().into_iter().flat_map(|node| node.ports()) {
        if !is_up(&event.port) {
            eprintln!("k2mpi: {event}");
        }
    }
    Ok(ports.iter().all(is_up))
}

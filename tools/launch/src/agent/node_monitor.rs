//! The agent on a board: it owns the node for the job unless a service does, and says how the ports
//! are.

use std::io;
use std::time::Instant;

use anyhow::Result;
use k2mpi_k2h::{Node, Port, PortState, map};
use k2mpi_linux_k2h::{Interrupt, System};
use k2mpi_node::JobId;
use k2mpi_node::{NodeHandle, NodeSession, Role};
use k2mpi_params::Settings;

use crate::SimPlugin;
use crate::link_monitor::RouteStatus;
use crate::tree::{Job, NodeSetup, Ports};
use crate::unix::PollSet;

/// The agents of a virtual cluster share one host's cores. With more nodes than this, each looks at
/// its ports less often, down to a quarter as often as a board's.
const NODES_AT_FULL_RATE: usize = 45;

pub struct NodeMonitor {
    session: NodeSession,
    job: JobId,
    uses_hyperlink: bool,
    /// Those of the Hyperlink ports, by port, if neighbours are to wake this node's ranks.
    interrupts: Vec<(u8, Interrupt)>,
    told: Option<Ports>,
    next_poll: Instant,
    /// How many times longer than a board's the pauses between polls are.
    slowdown: u32,
    /// Whether the model counts the job's traffic, so that no proof may still be under way at its start.
    is_counted: bool,
}

impl NodeMonitor {
    /// `None` if the machine is no board.
    pub fn begin<S: SimPlugin>(setup: &NodeSetup, host: &str, job: &Job) -> Result<Option<Self>> {
        let given = setup.parameters.iter().map(|(name, value)| (&**name, &**value));
        let params = Settings::gather(given)?.params()?;
        let Some(handle) = NodeHandle::open(&params, host, Role::Standby)? else { return Ok(None) };
        let system = handle.bus.system().clone();
        S::attach_agent(job.universe.simulator, &system)?;
        let virtual_nodes = (job.universe.simulator.and(setup.assignment.as_ref()))
            .map_or(0, |assignment| assignment.names.len());
        Ok(Some(Self {
            slowdown: (virtual_nodes / NODES_AT_FULL_RATE).clamp(1, 4) as u32,
            is_counted: job.universe.simulator.is_some(),
            session: handle.attach(setup.assignment.clone(), &params, host)?,
            job: JobId::of(&job.secret),
            uses_hyperlink: params.btl.allows("hlink"),
            interrupts: if params.btl_hlink_interrupts && params.btl.allows("hlink") {
                interrupts(&system)
            } else {
                Vec::new()
            },
            told: None,
            next_poll: Instant::now(),
        }))
    }

    /// Adds the interrupts to `watch`, and returns when the next poll is due.
    pub fn register<'a, T: Copy>(
        &'a self,
        watch: &mut PollSet<'a, T>,
        tag: impl Fn(usize) -> T,
    ) -> Instant {
        for (index, (_, interrupt)) in self.interrupts.iter().enumerate() {
            watch.readable(interrupt, tag(index));
        }
        self.next_poll
    }

    /// Readies an interrupt that has fired to fire again.
    pub fn acknowledge(&mut self, index: usize) -> io::Result<()> {
        let (port, interrupt) = &mut self.interrupts[index];
        // Unmasked first, so that the edge of a packet that comes meanwhile is not lost.
        interrupt.rearm()?;
        map::hyperlink(self.session.attachment.bus(), *port).take_interrupt();
        Ok(())
    }

    /// Has the next poll happen at once, and report the ports whether or not they have changed.
    pub fn report_soon(&mut self) {
        (self.told, self.next_poll) = (None, Instant::now());
    }

    /// Does what is due, and says how the ports are if that is news.
    pub fn poll(&mut self) -> Result<Option<Ports>> {
        if Instant::now() < self.next_poll {
            return Ok(None);
        }
        self.session.poll()?;
        self.next_poll = Instant::now() + self.session.pause() * self.slowdown;
        let attachment = &self.session.attachment;
        let status = attachment.status();
        let states: Vec<_> = Port::all().map(|port| status.port(port).0).collect();
        let is_adopting = Port::all().any(|port| {
            status.port(port).is_up() && attachment.port(port) == Some(PortState::Starting)
        }) || self.is_counted && attachment.owned().is_some_and(Node::is_busy);
        if self.told.as_ref().is_some_and(|it| it.states == states && it.is_adopting == is_adopting)
        {
            return Ok(None);
        }
        self.told = Some(Ports {
            node: self.session.config.assignment.plan.node,
            states,
            is_adopting,
            was_replanned: attachment.replaced().is_some(),
            probed: self.session.probe(self.uses_hyperlink),
            time_to_settle: self.session.config.time_to_settle(),
        });
        Ok(self.told.clone())
    }

    /// Stops what the job's ranks have left running, and says whether all of it has stopped.
    pub fn job_has_ended(&self) -> bool {
        self.session.ended_here([self.job]).is_ok_and(|ended| !ended.is_empty())
    }

    /// Whether the job's shares are still held, in case other nodes write to them.
    pub fn holds_leases(&self) -> bool {
        self.session
            .attachment
            .lock_file()
            .jobs()
            .is_ok_and(|mut it| it.entry_mut(self.job).is_some())
    }

    /// Frees them, since the job has ended on every node.
    pub fn release_leases(&self) {
        // If this fails, they are merely held until a later job has asked.
        _ = self.session.note_ended_elsewhere(|job, _| job == self.job);
    }

    pub fn publish(&self, route_status: &RouteStatus) {
        route_status
            .publish(self.session.config.assignment.plan.node, &self.session.attachment.status());
    }
}

/// The interrupts that can be had. Without one, ranks merely wake later.
fn interrupts(system: &System) -> Vec<(u8, Interrupt)> {
    let open = |port| Some((port, Interrupt::open(system, &format!("hyperlink{port}")).ok()??));
    (0..2).filter_map(open).collect()
}

//! One node's side of [`discover`](super::discover).
//!
//! The node runs a temporary plan that brings up all its ports and identifies it to its neighbours.
//! It keeps its SRIO ID and forwarding table meanwhile, and its tables are restored however the
//! discovery ends.

use std::time::Duration;

use anyhow::{Result, bail};
use k2mpi_bus::{Bus, Delay, block_on};
use k2mpi_k2h::discover::{self, Neighbour, Snapshot};
use k2mpi_k2h::plan::NodeId;
use k2mpi_k2h::{Event, Port, PortError, PortState};
use serde::{Deserialize, Serialize};

use crate::node_task::{LocalNode, TaskChannel};

/// The pause between polls of the ports while they come up.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// How many more polls a port gets after its timeout. On a busy machine, a good link can time out.
const GRACE_POLLS: u32 = 300;

/// The lanes of each SRIO port and their rate, as far as a running SRIO shows them.
pub type SrioMode = (Option<u8>, Option<u16>);

/// The requests that follow [`Task::Discover`](crate::node_task::Task), whose own reply is an
/// [`SrioMode`].
#[derive(Serialize, Deserialize)]
pub enum Step {
    /// Bring the ports up. The reply lists each [`UntestedPort`].
    Begin {
        index: u16,
        srio_lanes: u8,
        srio_megabaud: u16,
        hyperlink_megabaud: u16,
    },
    /// The reply lists the far end of each of `Port::all`.
    ListNeighbours,
    /// Leave by SRIO port `port`, then by the switch ports `onward`, and reply with the device
    /// there. An untagged switch is given `tag`.
    Explore {
        port: u8,
        onward: Vec<u8>,
        tag: u32,
    },
    End,
}

/// A port that is down for a local reason, such as a missing SerDes table, and so may still have a
/// cable.
#[derive(Serialize, Deserialize)]
pub struct UntestedPort {
    pub cause: String,
    /// Whether the kernel has disabled the port, as it usually does where there is no cable.
    pub is_disabled: bool,
}

/// What is at the far end of a link.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DiscoveredEnd {
    /// A node, which claims this index among the hosts.
    Host {
        index: u16,
        port: u8,
    },
    Switch {
        tag: u32,
        ports: u8,
        port: u8,
    },
    Endpoint {
        id: u16,
        port: u8,
    },
    Other,
}

/// During discovery, node IDs start here, above those of any topology.
const FIRST_NUMBER: u16 = 0xE000;

/// Serves one discovery. Fails if a job is using the node.
pub fn discover_node<B: Bus + Clone + Send + Sync + 'static>(
    node: &LocalNode<'_, B>,
    channel: &mut TaskChannel,
) -> Result<()> {
    node.exclusively(|service| {
        if let Some(process) = node.lock_file.user()? {
            bail!("process {process} is using it; try again when its job has ended");
        }
        let before = Snapshot::take(&node.bus)?;
        channel.reply(discover::srio_mode(&node.bus))?;
        // The tool sends the first step only once every node has replied that it is free.
        let first = channel.request()?;
        let outcome = serve_steps(node, &before, first, channel);
        before.restore(&node.bus);
        service.into_iter().for_each(|service| service.attachment.restart());
        outcome
    })?;
    channel.reply(())
}

/// Serves requests up to [`Step::End`].
fn serve_steps<B: Bus + Clone + Send + Sync + 'static>(
    LocalNode { bus, board, .. }: &LocalNode<'_, B>,
    before: &Snapshot,
    mut step: Step,
    channel: &mut TaskChannel,
) -> Result<()> {
    let host = |NodeId(number), port| {
        number
            .checked_sub(FIRST_NUMBER)
            .map_or(DiscoveredEnd::Other, |index| DiscoveredEnd::Host { index, port })
    };
    // A timeout is the only sign that a port has no cable.
    let ask = |port, onward: &[u8], tag| {
        let question = discover::srio_neighbour(bus, board, port, onward, tag);
        Some(match block_on(Delay(bus), question).ok()? {
            Neighbour::Node { node, port } => host(node, port),
            Neighbour::Switch(it) => {
                DiscoveredEnd::Switch { tag: it.tag, ports: it.ports, port: it.port }
            }
            Neighbour::Endpoint { id, port } => DiscoveredEnd::Endpoint { id, port },
            Neighbour::Other(_) => DiscoveredEnd::Other,
        })
    };
    let mut tested = Vec::new();
    loop {
        match step {
            Step::Begin { index, srio_lanes, srio_megabaud, hyperlink_megabaud } => {
                let number = NodeId(FIRST_NUMBER.wrapping_add(index));
                let srio = (index, srio_lanes, srio_megabaud);
                let plan = before.discovery_plan(number, srio, hyperlink_megabaud);
                let mut owner = k2mpi_k2h::Node::new(bus.clone(), plan, board.clone())?;
                await_ports(bus, &mut owner);
                let (untested, rest) =
                    owner.ports().partition::<Vec<_>, _>(|it| is_untested(it.state));
                tested = rest.iter().map(|event| event.port).collect();
                let describe = |event: &Event| UntestedPort {
                    cause: event.to_string(),
                    is_disabled: event.state == PortState::Down(PortError::LanesOff),
                };
                channel.reply(Vec::from_iter(untested.iter().map(describe)))?;
            }
            Step::ListNeighbours => {
                let add_links = |port| match Some(port).filter(|port| tested.contains(port))? {
                    Port::Srio(port) => ask(port, &[], 0),
                    Port::Hyperlink(port) => {
                        block_on(Delay(bus), discover::await_hyperlink_neighbour(bus, port))
                            .map(|(node, port)| host(node, port))
                    }
                };
                channel.reply(Vec::from_iter(Port::all().map(add_links)))?;
            }
            Step::Explore { port, onward, tag } => channel.reply(ask(port, &onward, tag))?,
            Step::End => return Ok(()),
        }
        step = channel.request()?;
    }
}

fn await_ports<B: Bus + Send + Sync + 'static>(bus: &B, owner: &mut k2mpi_k2h::Node<B>) {
    let mut grace = GRACE_POLLS;
    while grace > 0 && owner.ports().any(|port| port.state != PortState::Up) {
        owner.poll();
        grace -= u32::from(owner.is_settled());
        bus.delay(POLL_INTERVAL);
    }
}

fn is_untested(state: PortState) -> bool {
    use PortError::{LanesOff, NoTable, OtherBaudRate, OtherLanes, OtherRate, TableTooFast};
    matches!(
        state,
        PortState::Down(
            NoTable | OtherRate(_) | TableTooFast | OtherLanes | LanesOff | OtherBaudRate
        )
    )
}

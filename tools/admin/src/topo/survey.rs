//! One node's part in `k2mpi topo discover`.
//!
//! The node holds a plan that tries all its ports, and that names it to its neighbours. It keeps its
//! SRIO ID and forwarding table meanwhile, and gets everything back however the survey ends.

use std::time::Duration;

use anyhow::{Result, bail};
use k2mpi_bus::{Bus, Delay, block_on};
use k2mpi_k2h::discover::{self, Neighbour, Snapshot};
use k2mpi_k2h::plan::NodeId;
use k2mpi_k2h::{Event, Port, PortError, PortState};
use serde::{Deserialize, Serialize};

use crate::node_task::{Channel, Node};

/// The pause between looks at the ports while they come up.
const ROUND: Duration = Duration::from_millis(1);

/// The looks in which a port that was late may still come up. On a busy machine, time limits run out
/// through no fault of the link.
const ROUNDS_OF_GRACE: u32 = 300;

/// The lanes of each SRIO port and their rate, as far as a running SRIO shows them.
pub type SrioMode = (Option<u8>, Option<u16>);

/// What follows [`Task::Survey`](crate::node_task::Task), whose reply is an [`SrioMode`].
#[derive(Serialize, Deserialize)]
pub enum Step {
    /// Bring the ports up. The reply has those that are [`Untried`].
    Begin {
        place: u16,
        srio_lanes: u8,
        srio_megabaud: u16,
        hyperlink_megabaud: u16,
    },
    /// The reply has what answers at each of `Port::all`.
    Look,
    /// The reply is what answers beyond an SRIO port and some switches. A new switch gets `tag`.
    Explore {
        port: u8,
        onward: Vec<u8>,
        tag: u32,
    },
    End,
}

/// A port that is down for a reason of its own node's, and so may yet have a cable.
#[derive(Serialize, Deserialize)]
pub struct Untried {
    pub cause: String,
    /// Whether the kernel has left it out, as it does with ports that have no cable.
    pub is_disabled: bool,
}

/// What is at the far end of a link.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Far {
    /// A node that says that it has this place among the hosts.
    Host {
        place: u16,
        port: u8,
    },
    Switch {
        tag: u32,
        ports: u8,
        port: u8,
    },
    Other,
}

/// Nodes are numbered from here for a survey, which is past those of any topology.
const FIRST_NUMBER: u16 = 0xE000;

pub fn survey<B: Bus + Clone + Send + Sync + 'static>(
    node: &Node<'_, B>,
    channel: &mut Channel,
) -> Result<()> {
    node.exclusively(|service| {
        if let Some(process) = node.lock_file.user()? {
            bail!("process {process} is using it; try again when its job has ended");
        }
        let before = Snapshot::take(&node.bus)?;
        channel.reply(discover::srio_mode(&node.bus))?;
        // Nothing is touched until every node is known to be free.
        let first = channel.request()?;
        let outcome = follow(node, &before, first, channel);
        before.restore(&node.bus);
        service.into_iter().for_each(|service| service.attachment.restart());
        outcome
    })?;
    channel.reply(())
}

/// Takes the steps up to [`Step::End`].
fn follow<B: Bus + Clone + Send + Sync + 'static>(
    Node { bus, board, .. }: &Node<'_, B>,
    before: &Snapshot,
    mut step: Step,
    channel: &mut Channel,
) -> Result<()> {
    let host = |NodeId(number), port| {
        number.checked_sub(FIRST_NUMBER).map_or(Far::Other, |place| Far::Host { place, port })
    };
    // Silence is the only sign of an empty port.
    let ask = |port, onward: &[u8], tag| {
        let question = discover::srio_neighbour(bus, board, port, onward, tag);
        Some(match block_on(Delay(bus), question).ok()? {
            Neighbour::Node { node, port } => host(node, port),
            Neighbour::Switch(it) => Far::Switch { tag: it.tag, ports: it.ports, port: it.port },
            Neighbour::Other(_) => Far::Other,
        })
    };
    let mut tried = Vec::new();
    loop {
        match step {
            Step::Begin { place, srio_lanes, srio_megabaud, hyperlink_megabaud } => {
                let number = NodeId(FIRST_NUMBER.wrapping_add(place));
                let srio = (place, srio_lanes, srio_megabaud);
                let plan = before.discovery_plan(number, srio, hyperlink_megabaud);
                let mut owner = k2mpi_k2h::Node::new(bus.clone(), plan, board.clone())?;
                await_ports(bus, &mut owner);
                let (untried, rest) =
                    owner.ports().partition::<Vec<_>, _>(|it| is_untried(it.state));
                tried = rest.iter().map(|event| event.port).collect();
                let describe = |event: &Event| Untried {
                    cause: event.to_string(),
                    is_disabled: event.state == PortState::Down(PortError::LanesOff),
                };
                channel.reply(Vec::from_iter(untried.iter().map(describe)))?;
            }
            Step::Look => {
                let look = |port| match Some(port).filter(|port| tried.contains(port))? {
                    Port::Srio(port) => ask(port, &[], 0),
                    Port::Hyperlink(port) => {
                        block_on(Delay(bus), discover::await_hyperlink_neighbour(bus, port))
                            .map(|(node, port)| host(node, port))
                    }
                };
                channel.reply(Vec::from_iter(Port::all().map(look)))?;
            }
            Step::Explore { port, onward, tag } => channel.reply(ask(port, &onward, tag))?,
            Step::End => return Ok(()),
        }
        step = channel.request()?;
    }
}

fn await_ports<B: Bus + Send + Sync + 'static>(bus: &B, owner: &mut k2mpi_k2h::Node<B>) {
    let mut grace = ROUNDS_OF_GRACE;
    while grace > 0 && owner.ports().any(|port| port.state != PortState::Up) {
        owner.poll();
        grace -= u32::from(owner.is_settled());
        bus.delay(ROUND);
    }
}

fn is_untried(state: PortState) -> bool {
    use PortError::{LanesOff, NoTable, OtherBaudRate, OtherLanes, OtherRate, TableTooFast};
    matches!(
        state,
        PortState::Down(
            NoTable | OtherRate(_) | TableTooFast | OtherLanes | LanesOff | OtherBaudRate
        )
    )
}

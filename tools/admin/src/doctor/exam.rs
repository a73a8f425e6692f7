//! What a node's hardware shows, gathered on the node and judged elsewhere.

use anyhow::Result;
use k2mpi_bus::{Bus, Delay, PhysicalAddress, block_on};
use k2mpi_k2h::discover::{self, Neighbour};
use k2mpi_k2h::plan::{Forward, NodeId};
use k2mpi_k2h::{
    Board, Event, Lease, Port, PortState, Resources, Stamp, Status, Tables, mpax, read_back,
};
use k2mpi_linux_k2h::Coherence;
use serde::{Deserialize, Serialize};

use super::facts::{self, Facts};
use super::finding::{Finding, Grade};
use super::{machine, trials};
use crate::node_task::{Node, REMEDY};

#[derive(Default, Serialize, Deserialize)]
pub struct Exam {
    /// What can be judged on the spot.
    pub findings: Vec<Finding>,
    pub facts: Facts,
    /// Absent if the hardware could not be reached.
    pub live: Option<Live>,
}

#[derive(Serialize, Deserialize)]
pub struct Live {
    /// The node that it takes itself for, and the digest of its plan.
    pub stamp: Option<(NodeId, u64)>,
    pub srio_id: Option<u16>,
    pub forward: Vec<Forward>,
    /// For each of `Port::all`: what answers there, or why the port is down.
    ports: Vec<Result<Far, String>>,
    /// Whether every link that is up has been reported so by an owner, as a trial needs.
    pub is_ready: bool,
    /// Who answered the [`Echo`], if this node sent it.
    pub echo: Option<Result<NodeId, String>>,
}

/// What is at the far end of a link that is up.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Far {
    Node(NodeId, u8),
    Switch(u8),
    /// Nothing that holds a plan, or this node holds none and so cannot ask.
    Unknown,
}

/// A question for one node to send to an SRIO ID, by one of its ports.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Echo {
    pub from: NodeId,
    pub id: u16,
    pub port: u8,
}

impl Live {
    pub fn port(&self, port: Port) -> Result<Far, &str> {
        let found = Port::all().zip(&self.ports).find(|&(it, _)| it == port);
        found.map_or(Err("it does not exist"), |(_, state)| {
            state.as_ref().copied().map_err(|cause| &**cause)
        })
    }
}

impl Exam {
    /// Examines a node. It changes no table, and disturbs no job.
    pub fn of<B: Bus + Clone + Send + Sync + 'static>(
        node: &Node<'_, B>,
        echo: Option<Echo>,
    ) -> Result<Self> {
        let Node { bus, board, lock_file, .. } = node;
        let mut findings = Vec::new();
        let obstacle = match &node.linux {
            Some((system, arena)) => {
                findings.extend([machine::memory(arena), owner(node)?]);
                arena.coherence(system)?
            }
            None => obstacle_in_mpax(bus)?,
        };
        let (tables, live, lsu) = node.exclusively(|_| {
            let tables = read_back(bus);
            let live = Live::of(bus, board, &tables, echo);
            let answers =
                |&port: &u8| live.port(Port::Srio(port)).is_ok_and(|it| it != Far::Unknown);
            let lsu = (0..4).find(answers).map(|port| trials::lsu_results(bus, board, port));
            Ok((tables, live, lsu))
        })?;
        findings.extend(counters(bus, &tables));
        findings.extend(lsu);
        if tables.stamp.is_some() {
            findings.extend(trials::snooping(bus, obstacle));
        } else {
            // No owner has made the proofs, but what would fail them may be known.
            findings.extend(obstacle.remedy().map(|remedy| Finding::doubtful(obstacle, remedy)));
        }
        let is_reported = |port| Status::new(bus).port(Port::Hyperlink(port)).is_up();
        let linked =
            Vec::from_iter((0..2).filter_map(|port| match live.port(Port::Hyperlink(port)) {
                Ok(Far::Node(_, far_port)) if far_port < 2 && is_reported(port) => {
                    Some((port, far_port))
                }
                _ => None,
            }));
        if !linked.is_empty() {
            let tried = lock_file.with_spare_shares(|shares| {
                Resources::of(shares, board).map(|resources| {
                    // SAFETY: the shares are locked until the trial has ended.
                    trials::hyperlink(unsafe { Lease::new(bus.clone(), resources) }, &linked)
                })
            });
            findings.extend(tried?.transpose()?.unwrap_or_else(|| vec![trials::busy("EDMA")]));
        }
        if tables.stamp.is_some() && !live.is_ready {
            findings.push(Finding::doubtful(
                "a link that is up was not tried, since no owner has yet reported it so",
                "try again in a moment, or run `k2mpi provision`",
            ));
        }
        let facts = match &node.linux {
            Some((system, _)) => facts::of_hardware(bus, &tables, system.msmc_reader()),
            None => facts::of_hardware(bus, &tables, Some(|register| bus.read(register))),
        };
        Ok(Self { findings, facts, live: Some(live) })
    }

    /// Takes in a further part of the same node's exam, or the reason that there is none.
    pub fn add(&mut self, part: Result<Self>) {
        match part {
            Ok(Self { findings, facts, live }) => {
                self.findings.extend(findings);
                self.facts.extend(facts);
                self.live = live;
            }
            Err(error) => {
                let usual = "check the k2h parameters and /run/k2mpi against docs/boards.md";
                let text = format!("{error:#}");
                let (what, remedy) = text.split_once(REMEDY).unwrap_or((&text, usual));
                self.findings.push(Finding::bad(what, remedy));
            }
        }
    }

    pub fn has_failed(&self) -> bool {
        self.findings.iter().any(|finding| finding.grade == Grade::Bad)
    }
}

impl Live {
    fn of(bus: &impl Bus, board: &Board, tables: &Tables, echo: Option<Echo>) -> Self {
        let ports: Vec<_> = Port::all().map(|port| far_end(bus, board, tables, port)).collect();
        let forwarding = tables.srio.as_ref().map(|srio| srio.forwarding);
        let entries = forwarding.iter().flat_map(|it| it.table.iter().flatten());
        let ask = |Echo { id, port, .. }| {
            let answer = block_on(Delay(bus), discover::srio_echo(bus, board, port, id));
            answer
                .map_err(|cause| cause.to_string())?
                .ok_or("a device that holds no plan answers".into())
        };
        let is_reported = |(port, far): (Port, &Result<Far, _>)| {
            matches!(far, Err(_) | Ok(Far::Unknown)) || Status::new(bus).port(port).is_up()
        };
        Self {
            stamp: tables.stamp.map(|Stamp { node, fabric }| (node, fabric)),
            srio_id: forwarding.map(|it| it.id),
            forward: entries.map(|it| Forward { lo: it.lo, hi: it.hi, port: it.port }).collect(),
            is_ready: Port::all().zip(&ports).all(is_reported),
            ports,
            echo: echo.filter(|echo| tables.stamp.is_some_and(|it| it.node == echo.from)).map(ask),
        }
    }
}

fn owner<B>(node: &Node<'_, B>) -> Result<Finding> {
    // A process does not see its own locks.
    Ok(match node.lock_file.owner()?.or(node.service.map(|_| std::process::id().cast_signed())) {
        Some(process) => Finding::good(format_args!("process {process} owns the node")),
        None => Finding::doubtful(
            "nothing owns the node, so only mpirun's agents will mend its links",
            "start the k2mpi service",
        ),
    })
}

/// What MPAX says of snooping, where no kernel says where the memory is.
fn obstacle_in_mpax(bus: &impl Bus) -> Result<Coherence> {
    let start = k2mpi_k2h::arena::address(bus);
    let physical = PhysicalAddress(start.0.into()).without_alias();
    let unsnooped = mpax::unsnooped(|register| bus.read(register), start, physical)?;
    Ok(unsnooped.map_or(Coherence::Allowed, Coherence::NotSnooped))
}

fn far_end(bus: &impl Bus, board: &Board, tables: &Tables, port: Port) -> Result<Far, String> {
    let links = tables.hyperlink.iter().flatten().map(|it| &it.link);
    let mut events = links.chain(tables.srio.iter().flat_map(|srio| &srio.ports));
    match events.find(|event| event.port == port) {
        None => return Err("it is not running".into()),
        Some(Event { state: PortState::Down(cause), .. }) => return Err(cause.to_string()),
        Some(_) if tables.stamp.is_none() => return Ok(Far::Unknown),
        Some(_) => {}
    }
    Ok(match port {
        Port::Hyperlink(port) => {
            block_on(Delay(bus), discover::await_hyperlink_neighbour(bus, port))
                .map_or(Far::Unknown, |(node, port)| Far::Node(node, port))
        }
        Port::Srio(port) => {
            match block_on(Delay(bus), discover::srio_neighbour(bus, board, port, &[], 0)) {
                Ok(Neighbour::Node { node, port }) => Far::Node(node, port),
                Ok(Neighbour::Switch(switch)) => Far::Switch(switch.port),
                Ok(Neighbour::Other(_)) | Err(_) => Far::Unknown,
            }
        }
    })
}

fn counters(bus: &impl Bus, tables: &Tables) -> Vec<Finding> {
    let marginal = "reseat the cable, or lower the rate: a marginal link can hang the SoC";
    let is_served = |port| tables.stamp.is_some() && Status::new(bus).port(port).is_up();
    let mut findings = Vec::new();
    for link in tables.hyperlink.iter().flatten() {
        let (port, corrected, lost) =
            (link.link.port, link.bit_errors.corrected, link.bit_errors.uncorrectable);
        if corrected > 0 || lost > 0 {
            let what =
                format!("{port} has had {corrected} corrected and {lost} uncorrectable bit errors");
            findings.push(Finding::doubtful(what, marginal));
        }
        let is_mapped = link.segments.is_some_and(|it| it.iter().any(Option::is_some));
        if link.link.state == PortState::Up && !is_mapped && is_served(port) {
            let what = format!("{port} has lost its segments");
            findings.push(Finding::bad(what, "start the service, which restores them"));
        }
    }
    if tables.stamp.is_some() {
        let status = Status::new(bus);
        let errors = status.dma_errors();
        findings.extend((errors > 0).then(|| {
            Finding::doubtful(
                format_args!("the count of EDMA bus errors is {errors}"),
                "see whether it rises while all links are up",
            )
        }));
    }
    findings
}

//! Probing one node's hardware. This runs on the node; [`compare`](super::compare) then checks the
//! result against the topology, on the machine where the user ran `doctor`.

use anyhow::Result;
use k2mpi_bus::{Bus, Delay, PhysicalAddress, block_on};
use k2mpi_k2h::discover::{self, Neighbour};
use k2mpi_k2h::plan::{Forward, NodeId};
use k2mpi_k2h::{
    Board, Event, Lease, Outage, Port, PortState, Resources, Stamp, Status, Table, Tables, mpax,
    read_back,
};
use k2mpi_linux_k2h::Coherence;
use serde::{Deserialize, Serialize};

use super::facts::{self, Facts};
use super::finding::Finding;
use super::{machine, self_test};
use crate::node_task::{LocalNode, REMEDY};

/// The result of probing a node.
#[derive(Default, Serialize, Deserialize)]
pub struct Probe {
    /// The results of the checks that need no topology.
    pub findings: Vec<Finding>,
    pub facts: Facts,
    /// Absent if the hardware could not be reached.
    pub fabric: Option<FabricState>,
}

/// A node's fabric configuration and links, as read from its registers.
#[derive(Serialize, Deserialize)]
pub struct FabricState {
    /// The node's ID and the digest of its plan, if it has been provisioned.
    pub stamp: Option<(NodeId, u64)>,
    pub srio_id: Option<u16>,
    pub forward: Vec<Forward>,
    /// The table that a repair has put in place of the plan's.
    pub repaired: Option<Vec<Forward>>,
    /// What SRIO is routed round, and for how many seconds the node has known of each.
    pub outages: Vec<(String, u64)>,
    /// For each of `Port::all`: the far end, or why the port is down.
    ports: Vec<Result<FarEnd, String>>,
    /// Whether an Owner has published every working link as up. The self-tests need that.
    pub is_ready: bool,
    /// The node that answered the [`Echo`], if this node sent it.
    pub echo: Option<Result<NodeId, String>>,
}

/// What is at the far end of a link that is up.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FarEnd {
    Node(NodeId, u8),
    Switch(u8),
    /// Its SRIO ID, and its port.
    Endpoint(u16, u8),
    /// An unprovisioned device; or this node is unprovisioned and cannot ask.
    Unknown,
}

/// An SRIO ping: node `from` reads the identity of SRIO ID `id` through its port `port`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Echo {
    pub from: NodeId,
    pub id: u16,
    pub port: u8,
}

impl FabricState {
    pub fn port(&self, port: Port) -> Result<FarEnd, &str> {
        let found = Port::all().zip(&self.ports).find(|&(it, _)| it == port);
        found.map_or(Err("it does not exist"), |(_, state)| {
            state.as_ref().copied().map_err(|cause| &**cause)
        })
    }
}

impl Probe {
    /// Probes a node, without changing its tables or disturbing its jobs.
    pub fn of<B: Bus + Clone + Send + Sync + 'static>(
        node: &LocalNode<'_, B>,
        echo: Option<Echo>,
    ) -> Result<Self> {
        let LocalNode { bus, board, lock_file, .. } = node;
        let mut findings = Vec::new();
        let limitation = match &node.linux {
            Some((system, arena)) => {
                findings.extend([machine::memory(arena), machine::pool(arena), owner(node)?]);
                arena.coherence(system)?
            }
            None => coherence_from_mpax(bus)?,
        };
        let (tables, fabric, lsu) = node.exclusively(|_| {
            let tables = read_back(bus);
            let fabric = FabricState::of(bus, board, &tables, echo);
            let answers =
                |&port: &u8| fabric.port(Port::Srio(port)).is_ok_and(|it| it != FarEnd::Unknown);
            let lsu = (0..4).find(answers).map(|port| self_test::lsu_results(bus, board, port));
            Ok((tables, fabric, lsu))
        })?;
        findings.extend(counters(bus, &tables));
        findings.extend(node.linux.iter().flat_map(|it| machine::interrupts(&it.0, &tables)));
        findings.extend(lsu);
        if tables.stamp.is_some() {
            findings.extend(self_test::snooping(bus, limitation));
        } else {
            // No Owner has measured snooping yet, but a known limitation is worth reporting.
            findings.extend(limitation.remedy().map(|remedy| Finding::warn(limitation, remedy)));
        }
        let is_reported = |port| Status::new(bus).port(Port::Hyperlink(port)).is_up();
        let linked =
            Vec::from_iter((0..2).filter_map(|port| match fabric.port(Port::Hyperlink(port)) {
                Ok(FarEnd::Node(_, far_port)) if far_port < 2 && is_reported(port) => {
                    Some((port, far_port))
                }
                _ => None,
            }));
        if !linked.is_empty() {
            let tried = lock_file.with_spare_shares(|shares| {
                Resources::of(shares, board).map(|resources| {
                    // SAFETY: the shares are locked until the test has ended.
                    self_test::hyperlink(unsafe { Lease::new(bus.clone(), resources) }, &linked)
                })
            });
            findings.extend(tried?.transpose()?.unwrap_or_else(|| vec![self_test::busy("EDMA")]));
        }
        if tables.stamp.is_some() && !fabric.is_ready {
            findings.push(Finding::warn(
                "a link that is up was not tried, since no owner has yet reported it so",
                "try again in a moment, or run `k2mpi provision`",
            ));
        }
        let facts = match &node.linux {
            Some((system, _)) => facts::of_hardware(bus, &tables, system.msmc_reader()),
            None => facts::of_hardware(bus, &tables, Some(|register| bus.read(register))),
        };
        Ok(Self { findings, facts, fabric: Some(fabric) })
    }

    /// Merges in the next stage's result for the same node. An error becomes a failed finding.
    pub fn add(&mut self, part: Result<Self>) {
        match part {
            Ok(Self { findings, facts, fabric }) => {
                self.findings.extend(findings);
                self.facts.extend(facts);
                self.fabric = fabric;
            }
            Err(error) => {
                let usual = "check the k2h parameters and /run/k2mpi against docs/boards.md";
                let text = format!("{error:#}");
                let (what, remedy) = text.split_once(REMEDY).unwrap_or((&text, usual));
                self.findings.push(Finding::fail(what, remedy));
            }
        }
    }

    pub fn has_failed(&self) -> bool {
        self.findings.iter().any(Finding::is_failure)
    }
}

impl FabricState {
    fn of(bus: &impl Bus, board: &Board, tables: &Tables, echo: Option<Echo>) -> Self {
        let ports: Vec<_> = Port::all().map(|port| far_end(bus, board, tables, port)).collect();
        let forwarding = tables.srio.as_ref().map(|srio| srio.forwarding);
        let entries = |table: Table| {
            let entries = table.into_iter().flatten();
            Vec::from_iter(entries.map(|it| Forward { lo: it.lo, hi: it.hi, port: it.port }))
        };
        let status = tables.stamp.and(forwarding).map(|_| Status::new(bus));
        let age = |it: Outage| (it.what, bus.now().saturating_sub(it.since).as_secs());
        let ask = |Echo { id, port, .. }| {
            let answer = block_on(Delay(bus), discover::srio_echo(bus, board, port, id));
            answer
                .map_err(|cause| cause.to_string())?
                .ok_or("a device that holds no plan answers".into())
        };
        let is_reported = |(port, far): (Port, &Result<FarEnd, _>)| {
            matches!(far, Err(_) | Ok(FarEnd::Unknown)) || Status::new(bus).port(port).is_up()
        };
        Self {
            stamp: tables.stamp.map(|Stamp { node, fabric }| (node, fabric)),
            srio_id: forwarding.map(|it| it.id),
            forward: forwarding.map_or_else(Vec::new, |it| entries(it.table)),
            repaired: status.as_ref().and_then(Status::repaired_table).map(entries),
            outages: status.iter().flat_map(Status::outages).map(age).collect(),
            is_ready: Port::all().zip(&ports).all(is_reported),
            ports,
            echo: echo.filter(|echo| tables.stamp.is_some_and(|it| it.node == echo.from)).map(ask),
        }
    }
}

fn owner<B>(node: &LocalNode<'_, B>) -> Result<Finding> {
    // `fcntl` does not report the caller's own locks, so the service names itself.
    Ok(match node.lock_file.owner()?.or(node.service.map(|_| std::process::id().cast_signed())) {
        Some(process) => Finding::ok(format_args!("process {process} owns the node")),
        None => Finding::warn(
            "nothing owns the node, so only mpirun's agents will recover its links",
            "start the k2mpi service",
        ),
    })
}

/// Whether the MPAX settings allow snooping. Used when there is no kernel to locate the DMA memory.
fn coherence_from_mpax(bus: &impl Bus) -> Result<Coherence> {
    let start = k2mpi_k2h::arena::address(bus);
    let physical = PhysicalAddress(start.0.into()).without_alias();
    let unsnooped = mpax::unsnooped(|register| bus.read(register), start, physical)?;
    Ok(unsnooped.map_or(Coherence::Allowed, Coherence::NotSnooped))
}

fn far_end(bus: &impl Bus, board: &Board, tables: &Tables, port: Port) -> Result<FarEnd, String> {
    let links = tables.hyperlink.iter().flatten().map(|it| &it.link);
    let mut events = links.chain(tables.srio.iter().flat_map(|srio| &srio.ports));
    match events.find(|event| event.port == port) {
        None => return Err("it is not running".into()),
        Some(Event { state: PortState::Down(cause), .. }) => return Err(cause.to_string()),
        Some(_) if tables.stamp.is_none() => return Ok(FarEnd::Unknown),
        Some(_) => {}
    }
    Ok(match port {
        Port::Hyperlink(port) => {
            block_on(Delay(bus), discover::await_hyperlink_neighbour(bus, port))
                .map_or(FarEnd::Unknown, |(node, port)| FarEnd::Node(node, port))
        }
        Port::Srio(port) => {
            match block_on(Delay(bus), discover::srio_neighbour(bus, board, port, &[], 0)) {
                Ok(Neighbour::Node { node, port }) => FarEnd::Node(node, port),
                Ok(Neighbour::Switch(switch)) => FarEnd::Switch(switch.port),
                Ok(Neighbour::Endpoint { id, port }) => FarEnd::Endpoint(id, port),
                Ok(Neighbour::Other(_)) | Err(_) => FarEnd::Unknown,
            }
        }
    })
}

/// Findings from the error counters and the Hyperlink segments.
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
            findings.push(Finding::warn(what, marginal));
        }
        let is_mapped = link.segments.is_some_and(|it| it.iter().any(Option::is_some));
        if link.link.state == PortState::Up && !is_mapped && is_served(port) {
            let what = format!("{port} has lost its segments");
            findings.push(Finding::fail(what, "start the service, which restores them"));
        }
    }
    if tables.stamp.is_some() {
        let status = Status::new(bus);
        let errors = status.dma_errors();
        findings.extend((errors > 0).then(|| {
            Finding::warn(
                format_args!("the count of EDMA bus errors is {errors}"),
                "see whether it rises while all links are up",
            )
        }));
    }
    findings
}

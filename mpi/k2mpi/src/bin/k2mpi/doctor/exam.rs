//! What a node's hardware shows, gathered on the node and judged elsewhere.

use std::str::FromStr;

use anyhow::{Context, Result};
use k2mpi::owner::Page;
use k2mpi_bus::{Bus, Delay, block_on};
use k2mpi_k2h::discover::{self, Neighbour};
use k2mpi_k2h::plan::{Forward, NodeId};
use k2mpi_k2h::{Board, Event, Lease, Port, PortState, Stamp, Status, Tables, read_back, trial};
use serde::{Deserialize, Serialize};

use super::finding::Finding;

#[derive(Default, Serialize, Deserialize)]
pub struct Exam {
    /// What can be judged on the spot.
    pub findings: Vec<Finding>,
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
#[derive(Clone, Copy)]
pub struct Echo {
    pub from: NodeId,
    pub id: u16,
    pub port: u8,
}

impl FromStr for Echo {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (from, rest) = text.split_once(',').context("expected NODE,ID,PORT")?;
        let (id, port) = rest.split_once(',').context("expected NODE,ID,PORT")?;
        Ok(Self { from: NodeId(from.parse()?), id: id.parse()?, port: port.parse()? })
    }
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
    pub fn of(bus: &impl Bus, board: &Board, page: &Page, echo: Option<Echo>) -> Result<Self> {
        let tables = page.alone(|| anyhow::Ok(read_back(bus)))?;
        let ports: Vec<_> = Port::all().map(|port| far_end(bus, board, &tables, port)).collect();
        let forwarding = tables.srio.as_ref().map(|srio| srio.forwarding);
        let entries = forwarding.iter().flat_map(|it| it.table.iter().flatten());
        let ask = |Echo { id, port, .. }| {
            let answer = block_on(Delay(bus), discover::srio_echo(bus, board, port, id));
            answer
                .map_err(|cause| cause.to_string())?
                .ok_or("a device that holds no plan answers".into())
        };
        let live = Live {
            stamp: tables.stamp.map(|Stamp { node, fabric }| (node, fabric)),
            srio_id: forwarding.map(|it| it.id),
            forward: entries.map(|it| Forward { lo: it.lo, hi: it.hi, port: it.port }).collect(),
            ports,
            echo: echo.filter(|echo| tables.stamp.is_some_and(|it| it.node == echo.from)).map(ask),
        };
        let mut findings = counters(bus, &tables);
        let is_linked = |port| matches!(live.port(Port::Hyperlink(port)), Ok(Far::Node(..)));
        let linked = Vec::from_iter((0..2).filter(|&port| is_linked(port)));
        if !linked.is_empty() {
            let tried = page.with_spare_shares(|shares| {
                anyhow::Ok(trials(bus, &Lease::new(shares, board)?, &linked))
            });
            let is_busy = || {
                vec![Finding::doubtful(
                    "EDMA was not tried: jobs hold all the memory",
                    "try again later",
                )]
            };
            findings.extend(tried?.transpose()?.unwrap_or_else(is_busy));
        }
        Ok(Self { findings, live: Some(live) })
    }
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
        Port::Hyperlink(port) => discover::hyperlink_neighbour(bus, port)
            .map_or(Far::Unknown, |(node, port)| Far::Node(node, port)),
        Port::Srio(port) => {
            match block_on(Delay(bus), discover::srio_neighbour(bus, board, port, &[], 0)) {
                Ok(Neighbour::Node { node, port }) => Far::Node(node, port),
                Ok(Neighbour::Switch(switch)) => Far::Switch(switch.port),
                Ok(Neighbour::Stranger(_)) | Err(_) => Far::Unknown,
            }
        }
    })
}

fn counters(bus: &impl Bus, tables: &Tables) -> Vec<Finding> {
    let marginal = "reseat the cable, or lower the rate: a marginal link can hang the SoC";
    let mut findings = Vec::new();
    for link in tables.hyperlink.iter().flatten() {
        let (port, corrected, lost) =
            (link.link.port, link.bit_errors.corrected, link.bit_errors.uncorrectable);
        if corrected > 0 || lost > 0 {
            let what =
                format!("{port} has had {corrected} corrected and {lost} uncorrectable bit errors");
            findings.push(Finding::doubtful(what, marginal));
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

/// Tries what no document confirms: that this EDMA controller reaches each window, and that the
/// CPU sees what it writes.
fn trials(bus: &impl Bus, lease: &Lease, ports: &[u8]) -> Vec<Finding> {
    let other = "choose another k2h_edma_controller, or set btl_hlink_pipeline_depth to 0";
    let judge = |what: String, outcome: Result<(), trial::Failure>| match outcome {
        Ok(()) => Finding::good(format_args!("EDMA can {what}")),
        Err(cause @ trial::Failure::NoChannel) => {
            Finding::doubtful(cause, "widen k2h_edma_channels")
        }
        Err(cause) => Finding::bad(format_args!("EDMA cannot {what}: {cause}"), other),
    };
    let local =
        judge("copy what the CPU wrote to where it reads".into(), trial::local_copy(bus, lease));
    let window = |&port| {
        judge(format!("read through Hyperlink port {port}"), trial::window_read(bus, lease, port))
    };
    [local].into_iter().chain(ports.iter().map(window)).collect()
}

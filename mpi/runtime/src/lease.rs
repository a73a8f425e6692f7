//! A rank on a board: its lease, and how the job's ranks learn where they all are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k2mpi_btl::Btl;
use k2mpi_core::{Runtime, error};
use k2mpi_k2h::plan::{HyperlinkPlan, Neighbours, NodeId};
use k2mpi_k2h::{Lease, RANK_SHARES, Resources, SHARES};
use k2mpi_linux_k2h::mport::Mports;
use serde::{Deserialize, Serialize};

use crate::fabric::{self, Berth};
use crate::site::{Site, gather};
use k2mpi_node::{Assignment, NodeHandle, NodeSession, Role, Soc};
use k2mpi_node::{JobId, LeaseEntry};
use k2mpi_params::Params;

/// The longest that a write is taken to be on its way, once the engine that made it has stopped.
const FLIGHT_TIME: Duration = Duration::from_millis(50);

/// A rank keeps its lease, and the arena mapped, until the process ends. The program may use memory
/// that it was given after it has finalised.
static LODGING: Mutex<Option<Lodging>> = Mutex::new(None);

/// A rank's stay on its node.
struct Lodging {
    session: NodeSession,
    lease: LeaseEntry,
}

/// What a rank tells the others of its node.
#[derive(Serialize, Deserialize)]
struct HangReport {
    node: NodeId,
    fabric: u64,
    name: String,
    probes: bool,
    /// The jobs whose shares it holds back, because they may not have ended on other nodes.
    doubts: Vec<JobId>,
}

/// A rank that has joined its node, and has yet to lease a part of it.
struct Arrival {
    session: NodeSession,
    doubts: Vec<JobId>,
    mports: Option<Mports>,
}

/// The rank's hlink and srio, if it is on a board. Every rank of a job that seeks the fabric must
/// call this, on a board or not.
pub fn btl(site: &Site, runtime: &dyn Runtime) -> k2mpi_core::Result<Option<Box<dyn Btl>>> {
    join(site, runtime).map_err(|cause| error!(Other, "{}", complaint(site, &cause)))
}

fn complaint(site: &Site, cause: &anyhow::Error) -> String {
    format!("cannot use Hyperlink or SRIO on {}: {cause:#}", site.identity.node)
}

/// Turns a failure into a warning, unless the links are what the user asked for.
fn or_warn<T>(site: &Site, outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(cause) if !site.params.btl.names_fabric() && site.simulator.is_none() => {
            (site.warn)(&complaint(site, &cause));
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

fn join(site: &Site, runtime: &dyn Runtime) -> Result<Option<Box<dyn Btl>>> {
    let arrival = or_warn(site, Arrival::new(site))?.flatten();
    let session = arrival.as_ref().map(|arrival| &arrival.session);
    let own = arrival.as_ref().map(|Arrival { session, doubts, .. }| {
        let Assignment { plan, name, probes, .. } = &session.config.assignment;
        let (name, probes, doubts) = (name.clone(), *probes, doubts.clone());
        HangReport { node: plan.node, fabric: plan.fabric, name, probes, doubts }
    });
    // A barrier follows each count, so that no rank leases until all have counted the free shares.
    let count = || session.map(|it| it.attachment.shares_for(site.local_size));
    let mut shares_each = count();
    let all = gather(runtime, &own)?;
    if all.iter().flatten().any(|place| !place.doubts.is_empty()) {
        resolve_doubts(session, &all, runtime)?;
        shares_each = count();
        gather(runtime, &())?;
    }
    let mut findings = Vec::new();
    if all.iter().flatten().any(|place| place.probes) {
        let hlink = site.params.btl.allows("hlink");
        findings = gather(runtime, &session.and_then(|session| session.probe(hlink)))?;
    }
    let (Some(Arrival { session, mports, .. }), Some(shares_each)) = (arrival, shares_each) else {
        return Ok(None);
    };
    let Assignment { mut plan, mut names, probes, name: own_name } =
        session.config.assignment.clone();
    let others = all.iter().flatten().map(|place| &place.name).filter(|&it| *it != own_name);
    let others = BTreeSet::from_iter(others).into_iter().cloned().collect();
    let allows = |name| site.params.btl.allows(name);
    let engines = Engines {
        edma: plan.hyperlink.is_some() && allows("hlink"),
        lsu: plan.srio.is_some() && allows("srio") && mports.is_none(),
    };
    let leased =
        shares_each.map_err(Into::into).and_then(|most| lease(session, most, others, engines));
    let Some((bus, lease, shares)) = or_warn(site, leased)? else { return Ok(None) };

    let nodes: Vec<_> =
        all.iter().map(|it| it.as_ref().map_or(Assignment::NOBODY, |it| it.node)).collect();
    let mut found = BTreeMap::new();
    for (rank, place) in all.iter().enumerate() {
        let Some(place) = place.as_ref().filter(|place| place.fabric == plan.fabric) else {
            continue;
        };
        name(&mut names, place)?;
        found
            .entry(place.node)
            .or_insert(findings.get(rank).copied().flatten().unwrap_or_default());
    }
    if probes {
        let megabaud = plan.hyperlink.as_ref().map_or(0, |open| open.megabaud);
        let cables = cables(&found);
        let neighbours = |node| [0, 1].map(|port| cables.get(&(node, port)).copied());
        let probed = HyperlinkPlan::new(plan.node, megabaud, neighbours);
        plan.hyperlink = Some(probed).filter(|probed| !probed.routes.is_empty());
    }
    crate::dsp::offer_board((bus.clone(), lease.clone(), shares), site.params, site.simulator);
    #[cfg(feature = "sim")]
    let longest_sleep = crate::sim::RankWaker::join(site.simulator, bus.system())?.map(|waker| {
        waker.listen(site.identity.rank, &plan, &lease);
        crate::sim::RankWaker::LONGEST_SLEEP
    });
    #[cfg(not(feature = "sim"))]
    let longest_sleep = None;
    let berth = Berth { plan, nodes, names, longest_sleep, mports };
    // SAFETY: the process keeps these shares for good. The DSPs take their memory from the fabric.
    let lease = unsafe { Lease::new(bus, lease) };
    Ok(fabric::open(lease, berth, site)?)
}

/// Has each node say which of the jobs in doubt have ended there, and frees what that allows.
fn resolve_doubts(
    session: Option<&NodeSession>,
    all: &[Option<HangReport>],
    runtime: &dyn Runtime,
) -> Result<()> {
    let asked = BTreeSet::from_iter(all.iter().flatten().flat_map(|it| it.doubts.iter().copied()));
    let own = session.map(|it| it.ended_here(asked)).transpose()?.unwrap_or_default();
    let answers = gather(runtime, &own)?;
    let has_ended = |job, node: &str| {
        let mut witnesses = all.iter().zip(&answers).filter(|(_, ended)| ended.contains(&job));
        witnesses.any(|(place, _)| place.as_ref().is_some_and(|place| place.name == node))
    };
    Ok(session.map_or(Ok(()), |it| it.note_ended_elsewhere(has_ended))?)
}

/// A lease for a rank that has none for its transports, and so no peer that could write to it.
pub fn lodge(params: &Params, host: &str, ranks: usize) -> Result<(Soc, Resources, Range<u8>)> {
    let alone = JobId::of(&crate::control::new_secret()?);
    let session = attach(params, host, alone)?.context("this machine is no K2H")?;
    // The node's other `ranks` may have leased already, or may never, so the free shares say little.
    let fair = (usize::from(SHARES) / ranks.next_power_of_two()).clamp(1, RANK_SHARES.into());
    lease(session, fair as u8, Vec::new(), Engines::default())
}

/// Joins the users of this machine's node, if it is a K2H, as a rank of `job`.
fn attach(params: &Params, host: &str, job: JobId) -> Result<Option<NodeSession>> {
    let Some(handle) = NodeHandle::open(params, host, Role::Client)? else { return Ok(None) };
    let mut session = handle.attach(None, params, host)?;
    session.attachment.lock_file().join(job)?;
    session.job = Some(job);
    session.reclaim()?;
    Ok(Some(session))
}

/// The engines that a rank may use.
#[derive(Clone, Copy, Default)]
struct Engines {
    edma: bool,
    lsu: bool,
}

/// Leases at most `most` shares for good, in a job that also runs on `other_nodes`.
fn lease(
    session: NodeSession,
    most: u8,
    other_nodes: Vec<String>,
    engines: Engines,
) -> Result<(Soc, Resources, Range<u8>)> {
    let (attachment, board) = (&session.attachment, &session.config.board);
    let job = session.job.expect("a rank has joined its job");
    let lease = attachment.lease(most, (job, other_nodes), |shares| {
        let lsu = Resources::of(shares.clone(), board)?.lsu;
        let edma = engines.edma.then_some((board.edma_controller, board.edma_queue));
        Ok(LeaseEntry { shares, edma, lsu: engines.lsu.then_some(lsu) })
    })?;
    if let Some(release) = attachment.lock_file().jobs()?.last_release {
        std::thread::sleep(FLIGHT_TIME.saturating_sub(release.elapsed().unwrap_or_default()));
    }
    let shares = lease.shares.clone();
    let leased = (attachment.bus().clone(), Resources::of(shares.clone(), board)?, shares);
    *LODGING.lock().unwrap_or_else(PoisonError::into_inner) = Some(Lodging { session, lease });
    Ok(leased)
}

/// For a rank that has closed its transports: whether its engines have finished, if it has a lease.
pub fn stop_engines() -> Option<bool> {
    let lodging = LODGING.lock().unwrap_or_else(PoisonError::into_inner);
    let Lodging { session, lease } = lodging.as_ref()?;
    let stopped =
        session.attachment.lock_file().update_jobs(|jobs| session.stop_engines(lease, jobs));
    Some(stopped.unwrap_or(false))
}

/// Takes the news that those of all the job's ranks have.
pub fn note_job_ended() {
    if let Some(Lodging { session, .. }) = &*LODGING.lock().unwrap_or_else(PoisonError::into_inner)
    {
        // If this fails, the shares are merely held until a later job has asked.
        _ = session.note_ended_elsewhere(|job, _| session.job == Some(job));
    }
}

/// Enters a node in the table of names, where no topology file has.
fn name(names: &mut Vec<String>, place: &HangReport) -> Result<()> {
    let index = usize::from(place.node.0);
    names.resize(names.len().max(index + 1), String::new());
    match &mut names[index] {
        known if known.is_empty() => known.clone_from(&place.name),
        known if *known == place.name => {}
        known => {
            bail!("{known} and {} take the same node number; give a topology file", place.name)
        }
    }
    Ok(())
}

/// The far end of each port whose cable the job can rely on. A cable between two of its nodes
/// counts only if both have seen it, so that every rank arrives at the same wiring.
fn cables(found: &BTreeMap<NodeId, Neighbours>) -> BTreeMap<(NodeId, u8), (NodeId, u8)> {
    let mut cables = BTreeMap::new();
    for (&node, neighbours) in found {
        for (port, far) in (0..).zip(neighbours).filter_map(|(port, far)| Some((port, (*far)?))) {
            let agrees =
                |theirs: &Neighbours| theirs.get(usize::from(far.1)) == Some(&Some((node, port)));
            if far.0 != node && found.get(&far.0).is_none_or(agrees) {
                cables.extend([((node, port), far), (far, (node, port))]);
            }
        }
    }
    cables
}

impl Arrival {
    fn new(site: &Site) -> Result<Option<Self>> {
        let params = site.params;
        if !params.btl.allows_fabric() {
            return Ok(None);
        }
        let Some(session) = attach(params, &site.identity.node, site.job)? else {
            return Ok(None);
        };
        let srio = session.config.assignment.plan.srio.as_ref();
        let by_mport = srio.filter(|_| params.btl.allows("srio") && params.btl_srio_mport);
        let system = session.attachment.bus().system();
        let mports = by_mport.map(|plan| Mports::open(system, plan)).transpose()?;
        let doubts = session.attachment.lock_file().jobs()?.in_doubt().map(|it| it.job).collect();
        Ok(Some(Self { session, doubts, mports }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cable_counts_unless_a_node_of_the_job_denies_it() {
        let [a, b, outsider] = [1, 2, 3].map(NodeId);
        let found = [(a, [Some((b, 1)), Some((outsider, 0))]), (b, [None, None])];
        let expected = [((a, 1), (outsider, 0)), ((outsider, 0), (a, 1))];
        assert_eq!(cables(&found.into()), expected.into());
        assert_eq!(cables(&[found[0], (b, [None, Some((a, 0))])].into()).len(), 4);
    }
}

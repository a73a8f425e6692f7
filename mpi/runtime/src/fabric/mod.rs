//! Opening a rank's hlink and srio BTLs, on a K2H or a virtual node.
//!
//! The rank attaches to its node as a Client, learns where the other ranks are (`discovery.rs`),
//! leases its part of the node, and opens a [`Fabric`] on that lease. One `Fabric` is both BTLs.

mod discovery;
pub(crate) mod interrupts;
mod networks;

use anyhow::Result;
use k2mpi_btl::Btl;
use k2mpi_core::error;
use k2mpi_fabric::{Config, Fabric, Job, NodeRails};
use k2mpi_k2h::Lease;
use k2mpi_k2h::plan::{NodeId, SrioMap};
use k2mpi_linux::tcp::Tcp;
use k2mpi_linux_k2h::Soc;
use k2mpi_linux_k2h::mport::Mports;
use k2mpi_node::{Assignment, DmaEngines, JobId, NodeSession, RankLease};
use k2mpi_params::Params;

use crate::pool::RankPool;
use crate::process::Process;
use discovery::{NodeReport, RankMap};
pub use networks::Networks;
use networks::Routes;

/// A rank's open BTL, and its part of what makes the job's [`Networks`].
struct Opened {
    fabric: Fabric<Soc>,
    bus: &'static Soc,
    rails: NodeRails,
    srio_map: SrioMap,
    nodes: Vec<NodeId>,
}

/// Opens the BTL, and finds the routes that it takes. Returns `None` if this is no K2H, or if the
/// node has no link that the job may use.
///
/// If the job may use tcp, `open_tcp` gives a further instance of it, as the fabric's fallback.
///
/// This is collective: every process of a job that seeks the fabric must call it, on a K2H or not.
pub(crate) fn open(
    process: &'static Process,
    open_tcp: impl FnOnce() -> Option<Tcp>,
) -> k2mpi_core::Result<Option<(Box<dyn Btl>, Networks)>> {
    let mut has_boards = false;
    let opened = try_open(process, &mut has_boards)
        .map_err(|cause| error!(Other, "{}", describe_failure(process, &cause)))?;
    if !has_boards {
        return Ok(None);
    }
    let mut costs = process.params.costs().map_err(|cause| error!(Other, "{cause}"))?;
    let costs = Vec::from_iter(costs.entries().map(|(.., figure)| *figure));
    let tcp = opened.as_ref().and_then(|_| open_tcp());
    let routes = opened.as_ref().and_then(|it| Routes::in_use(it.bus, &it.srio_map));
    let (rails, digest) =
        (opened.as_ref().map(|it| it.rails.clone()), routes.as_ref().map(|it| it.digest));
    let all = process.allgather(&(rails, costs, digest, tcp.as_ref().map(Tcp::address)))?;
    let (all, costs, digests, addresses): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
        all.into_iter().collect();
    // Each rank chooses the collectives' algorithms from them, and all must choose alike.
    if let Some(rank) = costs.iter().position(|it| *it != costs[0]) {
        let remedy = "give all ranks the same mpi_costs and mpi_costs_file";
        return Err(error!(Other, "ranks 0 and {rank} have different costs: {remedy}"));
    }
    let Some(Opened { mut fabric, bus, rails, srio_map, nodes }) = opened else { return Ok(None) };
    if let Some(tcp) = tcp {
        fabric = fabric.with_fallback(Box::new(tcp.with_keepalive()), addresses);
    }
    let are_agreed = all.iter().zip(digests).all(|(rails, it)| rails.is_none() || it == digest);
    let planned = rails.network(&srio_map, &nodes, &all);
    let networks = Networks::new(bus, srio_map, planned, routes.filter(|_| are_agreed));
    Ok(Some((Box::new(fabric), networks)))
}

/// Sets `has_boards`, at all ranks alike, if any of them is on a K2H.
fn try_open(process: &'static Process, has_boards: &mut bool) -> Result<Option<Opened>> {
    let Process { info, params, .. } = process;
    // A process that starts MPI again is attached already, and keeps its lease.
    let old_lease = process.lease.get().filter(|_| params.btl.allows_fabric());
    let old_session = old_lease.map(RankLease::session);
    let new_session = match old_lease {
        None => or_warn(process, attach(process))?.flatten(),
        Some(_) => None,
    };
    let session = old_session.as_deref().or(new_session.as_ref());
    let prepared = or_warn(process, session.map(|it| prepare(params, it)).transpose())?.flatten();
    let (report, mports) = prepared.unzip();
    let session = session.filter(|_| report.is_some());
    // An allgather follows each count, so that no rank leases until all have counted the free
    // shares.
    let count_shares = || session.map(|it| it.shares_for(process.doorbells.len()));
    let mut shares_each = count_shares();
    let mut map = RankMap::gather(process, report)?;
    let nodes = map.nodes();
    *has_boards = nodes.iter().any(|&node| node != Assignment::NOBODY);
    if map.resolve_doubts(process, session)? {
        shares_each = count_shares();
        process.allgather(&())?;
    }
    map.probe_cables(process, session)?;
    let (Some(session), Some(shares_each), Some(mports)) = (session, shares_each, mports) else {
        return Ok(None);
    };

    let mut assignment = session.config.assignment.clone();
    let other_nodes = map.other_nodes(&assignment.name);
    let config = config(params);
    let engines = DmaEngines {
        edma: config.hlink && assignment.plan.hyperlink.is_some(),
        lsu: config.srio && assignment.plan.srio.is_some() && mports.is_none(),
    };
    drop(old_session);
    let lease = match new_session {
        Some(session) => shares_each
            .and_then(|most| session.lease(most, other_nodes, engines))
            .map(|lease| process.lease.get_or_init(|| lease)),
        None => {
            let lease = old_lease.expect("the session was the old lease's");
            lease.renew(other_nodes).map(|()| lease)
        }
    };
    let Some(lease) = or_warn(process, lease.map_err(Into::into))? else { return Ok(None) };

    map.complete(&mut assignment)?;
    let Assignment { plan, names, srio_map, .. } = assignment;
    // The flags in `config` stay as they are, since they make the name by which peers match BTLs.
    if !(config.hlink && plan.hyperlink.is_some() || config.srio && plan.srio.is_some()) {
        return Ok(None);
    }
    let (bus, pool) = (&lease.bus, RankPool::new(lease, params));
    let lock_file = lease.session().attachment.lock_file.clone();
    let interrupts = interrupts::Handler::start(process, &lease.bus, &plan);
    // SAFETY: the process keeps these shares until it exits, and has closed any earlier fabric. The
    // DSPs get their memory from the fabric.
    let lease = unsafe { Lease::new(lease.bus.clone(), lease.resources.clone()) };
    let job = Job { rank: info.rank, nodes: &nodes };
    let rails = NodeRails::new(&plan, job, &config);
    let mut fabric = Fabric::open(lease, &plan, job, config)?
        .with_pool(pool)
        .with_interrupts(interrupts)
        .with_segment_lock(move |work| lock_file.try_with_segments(work));
    if let Some(mports) = mports {
        fabric = fabric.with_srio_writer(mports);
    }
    // `mpirun` sees every virtual link, and reports a dead one once. The ranks need not repeat
    // that.
    if info.universe.simulator.is_none() || params.btl_base_verbose > 0 {
        fabric = fabric.on_warning(|text| process.warn(text));
    }
    Ok(Some(Opened { fabric: fabric.with_node_names(names), bus, rails, srio_map, nodes }))
}

fn attach(Process { info, params, .. }: &Process) -> Result<Option<NodeSession>> {
    if !params.btl.allows_fabric() {
        return Ok(None);
    }
    NodeSession::of_rank(params, &info.node, JobId::of(&info.secret))
}

/// What the rank tells the others about its node, and the kernel's SRIO ports if it is to send through
/// those and not drive an LSU.
fn prepare(params: &Params, session: &NodeSession) -> Result<(NodeReport, Option<Mports>)> {
    let srio = session.config.assignment.plan.srio.as_ref();
    let by_mport = srio.filter(|_| params.btl.allows("srio") && params.btl_srio_mport);
    let mports =
        by_mport.map(|it| Mports::open(session.attachment.bus.system(), it)).transpose()?;
    Ok((NodeReport::new(session)?, mports))
}

/// Turns a failure into a warning, so that the job falls back on tcp. It stays an error if the user
/// asked for hlink or srio by name, or for virtual nodes.
fn or_warn<T>(process: &Process, outcome: Result<T>) -> Result<Option<T>> {
    let is_optional =
        !process.params.btl.names_fabric() && process.info.universe.simulator.is_none();
    match outcome {
        Err(cause) if is_optional => {
            process.warn(&describe_failure(process, &cause));
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

fn describe_failure(process: &Process, cause: &anyhow::Error) -> String {
    format!("cannot use Hyperlink or SRIO on {}: {cause:#}", process.info.node)
}

/// The fabric's settings, from the `btl_` parameters.
pub fn config(params: &Params) -> Config {
    let bytes = |size: usize| u32::try_from(size).unwrap_or(u32::MAX);
    // Bad costs are reported where they are first needed.
    let from_costs = || params.costs().unwrap_or_default().direct_threshold();
    Config {
        hlink: params.btl.allows("hlink"),
        srio: params.btl.allows("srio"),
        stripe: params.btl_fabric_stripe,
        eager_limit: bytes(params.btl_fabric_eager_limit),
        fragment_bytes: bytes(params.btl_fabric_fragment_size),
        ring_bytes: bytes(params.btl_fabric_ring_size),
        full_rings: params.btl_fabric_full_rings,
        pool_rings: params.btl_fabric_pool_rings,
        dma_threshold: bytes(params.btl_hlink_dma_threshold),
        direct_threshold: params.btl_fabric_direct_threshold.map_or_else(from_costs, bytes),
        pipeline_depth: u8::try_from(params.btl_hlink_pipeline_depth).unwrap_or(u8::MAX),
        patience: params.btl_fabric_patience,
        ..Config::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parameters_default_to_the_fabrics_own_settings() {
        assert_eq!(config(&k2mpi_params::Settings::default().params().unwrap()), Config::default());
    }
}

//! Trying what no source confirms, by the trials that jobs make.

use std::collections::BTreeMap;

use anyhow::Result;
use k2mpi_bus::{Bus, Delay, block_on};
use k2mpi_fabric::{LinkTester, TestInbox, WriteOrder};
use k2mpi_k2h::coherence::{Coherence, Master};
use k2mpi_k2h::plan::NodeId;
use k2mpi_k2h::{Board, Lease, Port, Resources, Status, discover, map};
use k2mpi_srio::Destination;
use k2mpi_topology::Plan;

use super::finding::Finding;
use crate::node_task::{Channel, Node, Nodes, Task};

/// Each question takes four commands, so these go round the slots of any LSU several times.
const QUESTIONS: usize = 8;

const SEND_REPORT: &str =
    "nothing; please send the file from `k2mpi doctor --report FILE` to the project";

/// Where a node is to write over SRIO: the node, its ID, the port to send by, and its inbox.
type Target = (NodeId, u16, u8, TestInbox);

/// What the owner's proofs show of each master, and what is known to stand in the way of snooping.
pub fn snooping(bus: &impl Bus, obstacle: k2mpi_linux_k2h::Coherence) -> Vec<Finding> {
    let judge = |master| {
        let cost = match bus.has_bounce_buffer() {
            true => "every message is copied once more",
            false => "k2mpi maintains them",
        };
        let what = format!("{master} does not snoop the caches, so {cost}");
        Some(match (Status::new(bus).coherence(master)?, obstacle.remedy()) {
            (Coherence::Snooped, _) => Finding::good(format_args!("{master} snoops the caches")),
            (_, Some(remedy)) => Finding::doubtful(format_args!("{what}: {obstacle}"), remedy),
            (_, None) => Finding::doubtful(
                format_args!("{what}. MPAX allows it, so the kernel maps memory inner shareable"),
                "nothing; TI's kernels map it outer shareable, which is faster",
            ),
        })
    };
    Master::ALL.into_iter().filter_map(judge).collect()
}

/// Tries EDMA through each of `ports`, which come with the neighbours' own.
pub fn hyperlink(lease: Lease<impl Bus>, ports: &[(u8, u8)]) -> Vec<Finding> {
    let mut probe = LinkTester::new(lease, true);
    if !probe.has_edma() {
        let what = "a rank's lease has no EDMA channel, so the CPU copies everything";
        return vec![Finding::doubtful(what, "widen k2h_edma_channels")];
    }
    let mut findings = Vec::new();
    for &(number, far_port) in ports {
        let port = Port::Hyperlink(number);
        match probe.edma_reaches(number) {
            Some(true) => findings.extend([
                Finding::good(format_args!("EDMA can read through {port}")),
                order(
                    probe.try_hyperlink(number, far_port),
                    &format!("EDMA's writes through {port}"),
                ),
            ]),
            Some(false) => findings.push(Finding::doubtful(
                format_args!(
                    "EDMA cannot read through {port}, so the CPU copies all that crosses it"
                ),
                "choose another k2h_edma_controller or k2h_edma_queue",
            )),
            None => findings.push(Finding::bad(
                format_args!("EDMA could not be tried through {port}"),
                "see whether the link stays up, and whether other software uses k2h_edma_channels",
            )),
        }
    }
    findings
}

/// Whether the owner's LSU gives each command its own result, as it asks the neighbour on `port`.
pub fn lsu_results(bus: &impl Bus, board: &Board, port: u8) -> Finding {
    let ask = || block_on(Delay(bus), discover::srio_neighbour(bus, board, port, &[], 0));
    let first = ask();
    match first.is_ok() && (1..QUESTIONS).all(|_| ask() == first) {
        true => Finding::good("an LSU gives each command its own result"),
        false => Finding::bad(
            format_args!("the same question through {} gets different answers", Port::Srio(port)),
            "see whether the link stays up, and whether other software uses k2h_owner_lsu",
        ),
    }
}

fn order(verdict: WriteOrder, writes: &str) -> Finding {
    match verdict {
        WriteOrder::InOrder => Finding::good(format_args!("{writes} land in order")),
        WriteOrder::Reordered => Finding::doubtful(
            format_args!(
                "{writes} are reordered, so jobs send everything through the checksummed rings"
            ),
            SEND_REPORT,
        ),
        WriteOrder::Lost => Finding::bad(
            format_args!("{writes} do not land"),
            "follow them with `k2mpi doctor --path A B`",
        ),
    }
}

/// One node's part in [`srio`]: it opens `inboxes`, and then is told where to write.
pub fn try_srio<B: Bus + Clone>(
    node: &Node<'_, B>,
    inboxes: usize,
    channel: &mut Channel,
) -> Result<()> {
    let tried = node.lock_file.with_spare_shares(|shares| {
        // SAFETY: the shares are locked until the trial has ended.
        let lease = unsafe { Lease::new(node.bus.clone(), Resources::of(shares, &node.board)?) };
        let mut probe = LinkTester::new(lease, false);
        channel.reply(Some(Vec::from_iter((0..inboxes).map(|_| probe.open_inbox()))))?;
        let size = map::srio(&node.bus).forwarding().size;
        let aim = |(to, id, port, inbox): Target| {
            // Every link has just been found up, whatever the last job was told.
            Status::new(&node.bus).set_route(to, true);
            (to, Destination { id, size, port }, inbox)
        };
        let targets = Vec::from_iter(channel.request::<Vec<Target>>()?.into_iter().map(aim));
        channel.reply(probe.try_srio(&targets))
    })?;
    tried.unwrap_or_else(|| channel.reply(None::<()>))
}

/// For each SRIO port of `from`, the node of `among` that is furthest away by it. Writes to that one
/// try the forwarding as well.
pub fn srio_targets(plan: &Plan, from: NodeId, among: &[NodeId]) -> Vec<NodeId> {
    let routes = plan.node(from).srio.iter().flat_map(|srio| &srio.routes);
    let routes = routes.filter(|route| among.contains(&route.to));
    // Of equals, each sender takes a different one.
    let furthest = |port| {
        let by_port = routes.clone().filter(|route| route.port == port);
        by_port.max_by_key(|route| (route.hops, route.to.0.wrapping_sub(from.0)))
    };
    (0..k2mpi_srio::PORTS).filter_map(furthest).map(|route| route.to).collect()
}

/// Has the first of each pair write to the second, and gives a finding for each first. `place`
/// finds a node among `nodes`.
pub fn srio(
    nodes: &mut Nodes,
    place: impl Fn(NodeId) -> usize,
    plan: &Plan,
    pairs: &[(NodeId, NodeId)],
) -> Vec<(NodeId, Finding)> {
    // Each node that takes part, with those that write to it.
    let mut writers = BTreeMap::<_, Vec<_>>::new();
    for &(from, to) in pairs {
        writers.entry(from).or_default();
        writers.entry(to).or_default().push(from);
    }
    let tasks = writers.iter().map(|(&node, writers)| (place(node), Task::TrySrio(writers.len())));
    let inboxes = nodes.ask::<Option<Vec<TestInbox>>>(tasks);
    let inboxes = |node| inboxes[&place(node)].as_ref().ok()?.as_ref();
    let slot = |from, to: NodeId| writers[&to].iter().position(|&writer| writer == from);
    let target = |&(from, to): &(NodeId, NodeId)| {
        let route = plan.node(from).srio.as_ref()?.routes.iter().find(|route| route.to == to)?;
        Some((to, route.id, route.port, *inboxes(to)?.get(slot(from, to)?)?))
    };
    let targets = |node| Vec::from_iter(pairs.iter().filter(|it| it.0 == node).filter_map(target));
    let ready = writers.keys().copied().filter(|&node| inboxes(node).is_some());
    let verdicts = nodes.ask::<Vec<WriteOrder>>(ready.map(|node| (place(node), targets(node))));
    let judge = |&(from, to): &(NodeId, NodeId)| {
        let writes = format!("SRIO's writes to {}", plan.topology().name(to));
        let verdict = || {
            inboxes(from)?;
            verdicts.get(&place(to))?.as_ref().ok()?.get(slot(from, to)?).copied()
        };
        let untried = || busy(&format!("the order of {writes}"));
        (from, verdict().map_or_else(untried, |verdict| order(verdict, &writes)))
    };
    pairs.iter().map(judge).collect()
}

pub fn busy(what: &str) -> Finding {
    Finding::doubtful(
        format_args!("{what} was not tried: jobs hold all the memory"),
        "try again later",
    )
}

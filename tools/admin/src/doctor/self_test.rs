//! Self-tests of hardware behaviour that TI's documents leave open: write order, EDMA's access
//! through Hyperlink, and LSU completion codes. Jobs run the same tests when they start.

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
use crate::node_task::{LocalNode, Nodes, Task, TaskChannel};

/// Each maintenance read takes four LSU commands, so this many wrap around any LSU's result slots
/// several times.
const LSU_READS: usize = 8;

const SEND_REPORT: &str =
    "nothing; please send the file from `k2mpi doctor --report FILE` to the project";

/// A destination of the SRIO test: the node, its SRIO ID, the local port to send by, and its inbox.
type Target = (NodeId, u16, u8, TestInbox);

/// Reports which DMA masters snoop the caches, as the node's Owner has measured. `limitation` is
/// any known reason why they cannot.
pub fn snooping(bus: &impl Bus, limitation: k2mpi_linux_k2h::Coherence) -> Vec<Finding> {
    let finding = |master| {
        let cost = match bus.has_arena_copy() {
            true => "every message is copied once more",
            false => "k2mpi maintains them",
        };
        let what = format!("{master} does not snoop the caches, so {cost}");
        Some(match (Status::new(bus).coherence(master)?, limitation.remedy()) {
            (Coherence::Snooped, _) => Finding::ok(format_args!("{master} snoops the caches")),
            (_, Some(remedy)) => Finding::warn(format_args!("{what}: {limitation}"), remedy),
            (_, None) => Finding::warn(
                format_args!("{what}. MPAX allows it, so the kernel maps memory inner shareable"),
                "nothing; TI's kernels map it outer shareable, which is faster",
            ),
        })
    };
    Master::ALL.into_iter().filter_map(finding).collect()
}

/// Tests EDMA through each of `ports`, given as (local port, neighbour's port).
pub fn hyperlink(lease: Lease<impl Bus>, ports: &[(u8, u8)]) -> Vec<Finding> {
    let mut tester = LinkTester::new(lease, true);
    if !tester.has_edma() {
        let what = "a rank's lease has no EDMA channel, so the CPU copies everything";
        return vec![Finding::warn(what, "widen k2h_edma_channels")];
    }
    let mut findings = Vec::new();
    for &(number, far_port) in ports {
        let port = Port::Hyperlink(number);
        match tester.edma_reaches(number) {
            Some(true) => findings.extend([
                Finding::ok(format_args!("EDMA can read through {port}")),
                order(
                    tester.try_hyperlink(number, far_port),
                    &format!("EDMA's writes through {port}"),
                ),
            ]),
            Some(false) => findings.push(Finding::warn(
                format_args!(
                    "EDMA cannot read through {port}, so the CPU copies all that crosses it"
                ),
                "choose another k2h_edma_controller or k2h_edma_queue",
            )),
            None => findings.push(Finding::fail(
                format_args!("EDMA could not be tried through {port}"),
                "see whether the link stays up, and whether other software uses k2h_edma_channels",
            )),
        }
    }
    findings
}

/// Checks that the Owner's LSU gives each command its own result, by reading the identity of the
/// neighbour on `port` repeatedly.
pub fn lsu_results(bus: &impl Bus, board: &Board, port: u8) -> Finding {
    let ask = || block_on(Delay(bus), discover::srio_neighbour(bus, board, port, &[], 0));
    let first = ask();
    match first.is_ok() && (1..LSU_READS).all(|_| ask() == first) {
        true => Finding::ok("an LSU gives each command its own result"),
        false => Finding::fail(
            format_args!("the same question through {} gets different answers", Port::Srio(port)),
            "see whether the link stays up, and whether other software uses k2h_owner_lsu",
        ),
    }
}

fn order(result: WriteOrder, writes: &str) -> Finding {
    match result {
        WriteOrder::InOrder => Finding::ok(format_args!("{writes} land in order")),
        WriteOrder::Reordered => Finding::warn(
            format_args!(
                "{writes} are reordered, so jobs send everything through the checksummed rings"
            ),
            SEND_REPORT,
        ),
        WriteOrder::Lost => Finding::fail(
            format_args!("{writes} do not land"),
            "follow them with `k2mpi doctor --path A B`",
        ),
    }
}

/// One node's side of [`srio`]: opens `inboxes` for other nodes to write to, then writes to the
/// targets that the tool sends.
pub fn test_srio_on_node<B: Bus + Clone>(
    node: &LocalNode<'_, B>,
    inboxes: usize,
    channel: &mut TaskChannel,
) -> Result<()> {
    let outcome = node.lock_file.with_spare_shares(|shares| {
        // SAFETY: the shares are locked until the test has ended.
        let lease = unsafe { Lease::new(node.bus.clone(), Resources::of(shares, &node.board)?) };
        let mut tester = LinkTester::new(lease, false);
        channel.reply(Some(Vec::from_iter((0..inboxes).map(|_| tester.open_inbox()))))?;
        let size = map::srio(&node.bus).forwarding().size;
        let resolve = |(to, id, port, inbox): Target| {
            // The probe has just found every link up, so override the last job's route status.
            let status = Status::new(&node.bus);
            if !status.route(to, port).is_up() {
                status.set_route(to, port, 2);
            }
            (to, Destination { id, size, port }, inbox)
        };
        let targets = Vec::from_iter(channel.request::<Vec<Target>>()?.into_iter().map(resolve));
        channel.reply(tester.try_srio(&targets))
    })?;
    outcome.unwrap_or_else(|| channel.reply(None::<()>))
}

/// For each SRIO port of `from`, the furthest node of `among` behind that port. Writing to the
/// furthest also tests the forwarding.
pub fn srio_targets(plan: &Plan, from: NodeId, among: &[NodeId]) -> Vec<NodeId> {
    let by_node =
        plan.node(from).srio.iter().flat_map(|it| it.routes.chunk_by(|a, b| a.to == b.to));
    let routes = by_node.map(|routes| &routes[0]).filter(|route| among.contains(&route.to));
    // Break ties so that different senders choose different nodes.
    let furthest = |port| {
        let by_port = routes.clone().filter(|route| route.port == port);
        by_port.max_by_key(|route| (route.hops, route.to.0.wrapping_sub(from.0)))
    };
    (0..k2mpi_srio::PORTS).filter_map(furthest).map(|route| route.to).collect()
}

/// Tests SRIO's write order for each (sender, receiver) pair, and returns a finding for each
/// sender. `index` gives a node's index in `nodes`.
pub fn srio(
    nodes: &mut Nodes,
    index: impl Fn(NodeId) -> usize,
    plan: &Plan,
    pairs: &[(NodeId, NodeId)],
) -> Vec<(NodeId, Finding)> {
    // Each participating node, with the nodes that write to it.
    let mut writers = BTreeMap::<_, Vec<_>>::new();
    for &(from, to) in pairs {
        writers.entry(from).or_default();
        writers.entry(to).or_default().push(from);
    }
    let tasks = writers.iter().map(|(&node, writers)| (index(node), Task::TestSrio(writers.len())));
    let inboxes = nodes.ask::<Option<Vec<TestInbox>>>(tasks);
    let inboxes = |node| inboxes[&index(node)].as_ref().ok()?.as_ref();
    let slot = |from, to: NodeId| writers[&to].iter().position(|&writer| writer == from);
    let target = |&(from, to): &(NodeId, NodeId)| {
        let route = plan.node(from).srio.as_ref()?.routes.iter().find(|route| route.to == to)?;
        Some((to, route.id, route.port, *inboxes(to)?.get(slot(from, to)?)?))
    };
    let targets = |node| Vec::from_iter(pairs.iter().filter(|it| it.0 == node).filter_map(target));
    let ready = writers.keys().copied().filter(|&node| inboxes(node).is_some());
    let results = nodes.ask::<Vec<WriteOrder>>(ready.map(|node| (index(node), targets(node))));
    let finding = |&(from, to): &(NodeId, NodeId)| {
        let writes = format!("SRIO's writes to {}", plan.topology().name(to));
        let result = || {
            inboxes(from)?;
            results.get(&index(to))?.as_ref().ok()?.get(slot(from, to)?).copied()
        };
        let skipped = || busy(&format!("the order of {writes}"));
        (from, result().map_or_else(skipped, |result| order(result, &writes)))
    };
    pairs.iter().map(finding).collect()
}

/// The finding for a test that had no DMA memory to run in.
pub fn busy(what: &str) -> Finding {
    Finding::warn(format_args!("{what} was not tried: jobs hold all the memory"), "try again later")
}

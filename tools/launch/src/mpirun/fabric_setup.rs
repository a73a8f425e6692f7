//! `mpirun`'s side of the fabric: it holds the ranks back until their links are up or routed round,
//! and starts more helpers when a repair needs them. The repairs themselves are the owners' work.
//!
//! ```text
//!  mpirun                  the agent of each K2H
//!    |<-- Ports -------------|   once it has attached to its node
//!    |-- PollPorts --------->|   a round: each agent advances its links' bring-up
//!    |<-- Ports -------------|   by one step; repeated until the job's ports are up
//!    |-- Expect ------------>|   if some are not: the owners are to route round them
//!    |-- StartRanks -------->|
//!    |<-- Ports -------------|   later, whenever a port or a route changes
//!    |-- Repair ------------>|   if that starts a repair
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use k2mpi_k2h::{LinkState, Port};
use k2mpi_topology::{LinkKind, NodeId};

use super::fabric_needs::FabricNeeds;
use super::link_messages::LinkMessages;
use crate::tree::{Machine, Order, Ports, Routes};

/// The two ends of a link bring it up in alternate steps. On a busy machine a time-out alone could
/// expire while they wait for a CPU. So `mpirun` gives up only after this many rounds, in each of
/// which every agent has taken a step.
const ROUNDS: u32 = 100;
const SHORTEST_ROUND: Duration = Duration::from_millis(2);

/// How long the ranks' start waits for a repair. After that they wait for it themselves.
const LONGEST_REPAIR: Duration = Duration::from_secs(8);

/// How long the owners wait for new helpers before they call a node out of reach. The ranks'
/// patience comes on top.
const HELP: Duration = Duration::from_secs(2);

/// The state of the set-up, and afterwards the latest state of every port.
pub struct FabricSetup {
    needs: FabricNeeds,
    /// The hosts whose agents have yet to report their ports, at the start or in this round.
    awaited: BTreeSet<String>,
    /// Each board's host, and its last report.
    boards: BTreeMap<NodeId, (String, Ports)>,
    /// The hosts that have proved to be K2Hs. `boards` cannot tell, since two hosts may report the
    /// same node ID.
    board_hosts: BTreeSet<String>,
    /// Whether a report has arrived that has not been acted on.
    has_changed: bool,
    /// When the link time-out of the last node to start expires.
    settled_by: Instant,
    rounds_left: u32,
    next_round: Instant,
    /// Once the links have come up or timed out: until when the ranks' start waits for a repair.
    repaired_by: Option<Instant>,
    is_ready: bool,
    messages: LinkMessages,
    is_repairing: bool,
    new_helpers: Vec<Machine>,
    /// Until when the owners wait for the last of those.
    help_until: Instant,
}

impl FabricSetup {
    pub fn new(needs: FabricNeeds, machines: &[Machine]) -> Self {
        let on_duty = machines.iter().filter(|it| it.setup.is_some());
        let hyperlinks = needs.links.iter().filter(|link| link.kind == LinkKind::Hyperlink);
        Self {
            messages: LinkMessages::new(hyperlinks.copied()),
            needs,
            awaited: on_duty.map(|it| it.host.clone()).collect(),
            boards: BTreeMap::new(),
            board_hosts: BTreeSet::new(),
            has_changed: false,
            settled_by: Instant::now(),
            rounds_left: ROUNDS,
            next_round: Instant::now(),
            repaired_by: None,
            is_ready: false,
            is_repairing: false,
            new_helpers: Vec::new(),
            help_until: Instant::now(),
        }
    }

    /// Whether [`Order::StartRanks`] has been given.
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// Takes an agent's report. `ports` is `None` if its machine is not a K2H.
    pub fn note_ports(&mut self, host: String, ports: Option<Ports>) {
        self.awaited.remove(&host);
        let Some(ports) = ports else { return };
        if self.board_hosts.insert(host.clone()) {
            self.settled_by = self.settled_by.max(Instant::now() + ports.time_to_settle);
        }
        self.boards.insert(ports.node, (host, ports));
        self.has_changed = true;
    }

    /// Takes the news that the first of `hosts` has lost its agent, and with it the others.
    pub fn note_lost_helpers(&mut self, hosts: &[String], cause: &str) {
        self.awaited.retain(|host| !hosts.contains(host));
        self.board_hosts.retain(|host| !hosts.contains(host));
        self.boards.retain(|_, (host, _)| !hosts.contains(host));
        self.needs.helpers.iter_mut().for_each(|helpers| helpers.note_lost(hosts, cause));
        self.has_changed = true;
    }

    /// When to call [`Self::orders`] even if no report arrives.
    pub fn deadline(&self) -> Option<Instant> {
        let deadline = self.repaired_by.unwrap_or(self.next_round);
        (!self.is_ready && self.awaited.is_empty()).then_some(deadline)
    }

    /// Advances the set-up, and returns the orders to send now. `say` prints a line for the user.
    pub fn orders(&mut self, mut say: impl FnMut(String)) -> Vec<Order> {
        if !self.is_ready && !self.awaited.is_empty() {
            return Vec::new();
        }
        if self.repaired_by.is_none() {
            let links_are_up = self.links_are_up();
            if !links_are_up && (self.rounds_left > 0 || Instant::now() < self.next_round) {
                return Vec::from_iter(self.begin_round());
            }
            self.report_replanned(&mut say);
            self.repaired_by = Some(Instant::now() + LONGEST_REPAIR);
            if let Some(helpers) = self.needs.helpers.as_ref().filter(|_| self.needs.uses_srio)
                && !(links_are_up && helpers.lost.is_empty())
            {
                self.awaited.clone_from(&self.board_hosts);
                let nodes = helpers.started.iter().chain(helpers.lost.keys());
                return vec![Order::Expect(nodes.copied().collect())];
            }
        }
        let mut orders = Vec::new();
        if std::mem::take(&mut self.has_changed) {
            orders.extend(self.follow_repair());
            self.report_links(self.is_repair_over(), say);
        }
        if !self.is_ready && (self.is_repair_over() || self.repaired_by < Some(Instant::now())) {
            self.is_ready = true;
            orders.push(Order::StartRanks);
        }
        orders
    }

    /// Notes that the agents have been told to end.
    pub fn note_end(&mut self) {
        self.messages.is_ending = true;
    }

    /// Prints what is left to say once the agents have gone.
    pub fn finish(&mut self, mut say: impl FnMut(String)) {
        self.report_links(true, &mut say);
        self.needs.helpers.iter().flat_map(|it| self.messages.of_lost_agents(it)).for_each(say);
    }

    /// The helpers whose agents are to start now.
    pub fn take_new_helpers(&mut self) -> Vec<Machine> {
        std::mem::take(&mut self.new_helpers)
    }

    /// Prints what has become of the links since the last time. What SRIO has lost is told only
    /// `with_srio`, since the owners' first names for a failure may not be their last.
    fn report_links(&mut self, with_srio: bool, mut say: impl FnMut(String)) {
        let Some(helpers) = self.needs.helpers.as_ref().filter(|_| self.repaired_by.is_some())
        else {
            return;
        };
        let state = |node, port| state(&self.boards, node, port);
        self.messages.of_hyperlinks(helpers.plan.topology(), state).into_iter().for_each(&mut say);
        if with_srio && self.needs.uses_srio {
            let job =
                || helpers.job.iter().filter_map(|node| Some(&self.boards.get(node)?.1.routes));
            let losses = job().flat_map(|routes| routes.losses.iter().cloned()).collect();
            let is_routed = !job().any(|routes| routes.awaits_route || routes.lacks_route);
            self.messages.of_srio(losses, is_routed, helpers).into_iter().for_each(say);
        }
    }

    fn routes(&self) -> impl Iterator<Item = &Routes> {
        self.boards.values().map(|(_, ports)| &ports.routes)
    }

    fn is_repair_over(&self) -> bool {
        !self.needs.uses_srio || !self.routes().any(|it| it.is_repairing || it.awaits_route)
    }

    /// Has all agents hurry when a repair begins, and chooses the helpers that it needs.
    fn follow_repair(&mut self) -> Option<Order> {
        let is_repairing = self.routes().any(|routes| routes.is_repairing);
        let has_begun = !std::mem::replace(&mut self.is_repairing, is_repairing) && is_repairing;
        let dead: BTreeSet<_> =
            self.routes().flat_map(|routes| routes.dead.iter().copied()).collect();
        let lacks_route =
            self.routes().any(|it| it.lacks_route) && self.help_until < Instant::now();
        let helpers = self.needs.helpers.as_mut().filter(|_| self.needs.uses_srio)?;
        if !dead.is_empty() || !helpers.lost.is_empty() || lacks_route {
            let (detours, joins_all) = helpers.detours(&dead);
            let mut machines = helpers.start(detours);
            if machines.is_empty() && lacks_route && joins_all {
                // Those did not do, or their tables have no room.
                machines = helpers.start(helpers.all());
            }
            for setup in machines.iter_mut().filter_map(|machine| machine.setup.as_mut()) {
                setup.is_required = false;
            }
            if !machines.is_empty() {
                self.help_until = Instant::now() + HELP;
                self.new_helpers.append(&mut machines);
                return Some(Order::Repair(HELP));
            }
        }
        has_begun.then_some(Order::Repair(Duration::ZERO))
    }

    /// Starts the next round, if it is due. The rounds are spread evenly over the link time-out.
    fn begin_round(&mut self) -> Option<Order> {
        let now = Instant::now();
        if now < self.next_round || self.rounds_left == 0 {
            return None;
        }
        let share = self.settled_by.saturating_duration_since(now) / self.rounds_left;
        self.next_round = now + share.max(SHORTEST_ROUND);
        self.rounds_left -= 1;
        self.awaited.clone_from(&self.board_hosts);
        Some(Order::PollPorts)
    }

    fn is_up(&self, (node, port): (NodeId, Port)) -> bool {
        state(&self.boards, node, port).is_none_or(LinkState::is_up)
    }

    /// Whether the set-up is complete. A board that probes for its Hyperlink neighbours is complete
    /// when it has found one on both ports, or has found every other board of the job.
    fn links_are_up(&self) -> bool {
        let is_probe_done = |ports: &Ports| {
            ports.probed.is_none_or(|found| {
                let is_found = |other| found.iter().flatten().any(|&(node, _)| node == other);
                found.iter().all(Option::is_some)
                    || self.boards.keys().all(|&other| other == ports.node || is_found(other))
            })
        };
        self.needs.ports.iter().all(|&port| self.is_up(port))
            && self.boards.values().all(|(_, ports)| !ports.is_adopting && is_probe_done(ports))
    }

    /// Reports the nodes whose plan was replaced.
    fn report_replanned(&self, mut say: impl FnMut(String)) {
        let replanned = self.boards.values().filter(|(_, ports)| ports.was_replanned);
        let hosts = Vec::from_iter(replanned.map(|(host, _)| &**host)).join(", ");
        if let Some(helpers) = self.needs.helpers.as_ref().filter(|_| !hosts.is_empty()) {
            let digest = helpers.plan.digest();
            say(format!(
                "mpirun: {hosts} held another plan, which no job was using; it is now {digest:016x}"
            ));
        }
    }
}

fn state(
    boards: &BTreeMap<NodeId, (String, Ports)>,
    node: NodeId,
    port: Port,
) -> Option<LinkState> {
    let (_, ports) = boards.get(&node)?;
    let (_, &state) = Port::all().zip(&ports.states).find(|&(it, _)| it == port)?;
    Some(LinkState(state))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PORT: (NodeId, Port) = (NodeId(0), Port::Hyperlink(0));

    /// Reports the state of the job's only port, on a board whose link time-out has already
    /// expired.
    fn report(fabric_setup: &mut FabricSetup, is_up: bool) {
        let ports = Ports {
            node: PORT.0,
            states: vec![is_up.into()],
            is_adopting: false,
            was_replanned: false,
            probed: None,
            time_to_settle: Duration::ZERO,
            routes: Routes::default(),
        };
        fabric_setup.note_ports("board".into(), Some(ports));
    }

    /// How many rounds pass before the ranks start, if the link takes `steps` to come up.
    fn rounds_until_start(steps: u32) -> u32 {
        let mut fabric_setup =
            FabricSetup::new(FabricNeeds { ports: [PORT].into(), ..FabricNeeds::default() }, &[]);
        let mut rounds = 0;
        loop {
            report(&mut fabric_setup, rounds >= steps);
            std::thread::sleep(fabric_setup.deadline().unwrap() - Instant::now());
            match fabric_setup.orders(drop)[..] {
                [Order::PollPorts] => rounds += 1,
                [Order::StartRanks] => return rounds,
                _ => panic!("nothing happened at the deadline"),
            }
            assert!(fabric_setup.deadline().is_none() && fabric_setup.orders(drop).is_empty());
        }
    }

    #[test]
    fn a_link_times_out_only_after_every_round_has_run() {
        assert_eq!([0, 30, u32::MAX].map(rounds_until_start), [0, 30, ROUNDS]);
    }
}

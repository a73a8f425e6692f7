//! `mpirun`'s side of a job on boards: it holds the ranks back until their links have come up, and
//! passes on the news of those that fail.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use k2mpi_k2h::{LinkState, Port};
use k2mpi_topology::NodeId;

use super::fabric_needs::FabricNeeds;
use crate::tree::{Machine, Order, Ports};

/// A link comes up in steps that the owners of its ends take in turn, and on a busy host its time
/// can run out while they wait for a processor. So it is given up on only after this many rounds,
/// in each of which every owner has taken a step.
const ROUNDS: u32 = 100;
const SHORTEST_ROUND: Duration = Duration::from_millis(2);

pub struct FabricSetup {
    needs: FabricNeeds,
    /// The agents that have yet to report their ports: at first, or in this round.
    silent: BTreeSet<String>,
    /// Each board's host, and its last report.
    boards: BTreeMap<NodeId, (String, Ports)>,
    /// The hosts that have reported any. Two may take themselves for the same node.
    board_hosts: BTreeSet<String>,
    has_news: bool,
    /// When the ports of the node that was started last have had their time.
    settled_by: Instant,
    rounds_left: u32,
    next_round: Instant,
    is_ready: bool,
}

impl FabricSetup {
    pub fn new(needs: FabricNeeds, machines: &[Machine]) -> Self {
        let on_duty = machines.iter().filter(|it| it.setup.is_some());
        Self {
            needs,
            silent: on_duty.map(|it| it.host.clone()).collect(),
            boards: BTreeMap::new(),
            board_hosts: BTreeSet::new(),
            has_news: false,
            settled_by: Instant::now(),
            rounds_left: ROUNDS,
            next_round: Instant::now(),
            is_ready: false,
        }
    }

    /// Whether [`Order::StartRanks`] has been given.
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    pub fn note_ports(&mut self, host: String, ports: Option<Ports>) {
        self.silent.remove(&host);
        let Some(ports) = ports else { return };
        if self.board_hosts.insert(host.clone()) {
            self.settled_by = self.settled_by.max(Instant::now() + ports.time_to_settle);
        }
        self.boards.insert(ports.node, (host, ports));
        self.has_news = true;
    }

    /// When [`Self::orders`] may have something even if no agent speaks.
    pub fn deadline(&self) -> Option<Instant> {
        (!self.is_ready && self.silent.is_empty()).then_some(self.next_round)
    }

    /// What the agents must be told now. `say` tells the user.
    pub fn orders(&mut self, mut say: impl FnMut(String)) -> Result<Vec<Order>> {
        let was_ready = self.is_ready;
        if !was_ready {
            if !self.silent.is_empty() {
                return Ok(Vec::new());
            }
            if !self.links_are_up() && (self.rounds_left > 0 || Instant::now() < self.next_round) {
                return Ok(Vec::from_iter(self.begin_round()));
            }
            self.review_nodes(&mut say)?;
            self.is_ready = true;
        }
        let has_news = std::mem::take(&mut self.has_news);
        let state = |node, port| state(&self.boards, node, port);
        let link_monitor = self.needs.link_monitor.as_mut().filter(|_| has_news);
        let routes =
            link_monitor.and_then(|link_monitor| link_monitor.look(state, say)).map(Order::Routes);
        Ok(routes.into_iter().chain((!was_ready).then_some(Order::StartRanks)).collect())
    }

    /// The order for the next round, if that is due. The rounds are spread over the links' time.
    fn begin_round(&mut self) -> Option<Order> {
        let now = Instant::now();
        if now < self.next_round || self.rounds_left == 0 {
            return None;
        }
        let share = self.settled_by.saturating_duration_since(now) / self.rounds_left;
        self.next_round = now + share.max(SHORTEST_ROUND);
        self.rounds_left -= 1;
        self.silent.clone_from(&self.board_hosts);
        Some(Order::PollPorts)
    }

    fn is_up(&self, (node, port): (NodeId, Port)) -> bool {
        state(&self.boards, node, port).is_none_or(LinkState::is_up)
    }

    /// Whether waiting longer would gain nothing. Of a board that probes, that is so when both its
    /// ports are up, or when it has found every other board of the job.
    fn links_are_up(&self) -> bool {
        let is_content = |ports: &Ports| {
            ports.probed.is_none_or(|found| {
                let is_found = |other| found.iter().flatten().any(|&(node, _)| node == other);
                found.iter().all(Option::is_some)
                    || self.boards.keys().all(|&other| other == ports.node || is_found(other))
            })
        };
        self.needs.ports.iter().all(|&port| self.is_up(port))
            && self.boards.values().all(|(_, ports)| !ports.is_adopting && is_content(ports))
    }

    /// Says which nodes have had their plan replaced, and checks that the switches have theirs.
    fn review_nodes(&self, mut say: impl FnMut(String)) -> Result<()> {
        let Some(plan) = self.needs.link_monitor.as_ref().map(|it| it.plan()) else {
            return Ok(());
        };
        let replanned = self.boards.values().filter(|(_, ports)| ports.was_replanned);
        let hosts = Vec::from_iter(replanned.map(|(host, _)| &**host)).join(", ");
        if !hosts.is_empty() {
            let digest = plan.digest();
            say(format!(
                "mpirun: {hosts} held another plan, which no job was using; it is now {digest:016x}"
            ));
        }
        if let Some(&(node, port)) = self.needs.switch_ports.iter().find(|&&it| !self.is_up(it)) {
            let name = plan.topology().name(node);
            let trouble = format!(
                "{name} cannot program a switch, since its {port} is down; --without plans around that"
            );
            if self.needs.is_vital {
                bail!(trouble);
            }
            say(format!("mpirun: {trouble}"));
        }
        Ok(())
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

    /// Reports the one port that the job awaits, of a board whose links have had all their time.
    fn report(fabric_setup: &mut FabricSetup, is_up: bool) {
        let ports = Ports {
            node: PORT.0,
            states: vec![is_up.into()],
            is_adopting: false,
            was_replanned: false,
            probed: None,
            time_to_settle: Duration::ZERO,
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
            match fabric_setup.orders(drop).unwrap()[..] {
                [Order::PollPorts] => rounds += 1,
                [Order::StartRanks] => return rounds,
                _ => panic!("nothing happened at the deadline"),
            }
            assert!(
                fabric_setup.deadline().is_none() && fabric_setup.orders(drop).unwrap().is_empty()
            );
        }
    }

    #[test]
    fn a_link_is_not_given_up_on_until_its_owners_have_had_their_turns() {
        assert_eq!([0, 30, u32::MAX].map(rounds_until_start), [0, 30, ROUNDS]);
    }
}

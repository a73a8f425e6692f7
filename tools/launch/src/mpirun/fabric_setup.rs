//! `mpirun`'s side of the fabric's set-up: it holds the ranks back until their links are up.
//!
//! ```text
//!  mpirun                  the agent of each K2H
//!    |<-- Ports -------------|   once it has attached to its node
//!    |-- PollPorts --------->|   a round: each agent advances its links' bring-up
//!    |<-- Ports -------------|   by one step; repeated until the job's ports are up
//!    |-- Routes ------------>|   which pairs of nodes can reach each other
//!    |-- StartRanks -------->|
//!    |<-- Ports -------------|   later, whenever a port changes state
//!    |-- Routes ------------>|
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use k2mpi_k2h::{LinkState, Port};
use k2mpi_topology::NodeId;

use super::fabric_needs::FabricNeeds;
use crate::tree::{Machine, Order, Ports};

/// The two ends of a link bring it up in alternate steps. On a busy machine a time-out alone could
/// expire while they wait for a CPU. So `mpirun` gives up only after this many rounds, in each of
/// which every agent has taken a step.
const ROUNDS: u32 = 100;
const SHORTEST_ROUND: Duration = Duration::from_millis(2);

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
    /// Whether a report has arrived that the link monitor has not seen.
    has_changed: bool,
    /// When the link time-out of the last node to start expires.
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
            awaited: on_duty.map(|it| it.host.clone()).collect(),
            boards: BTreeMap::new(),
            board_hosts: BTreeSet::new(),
            has_changed: false,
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

    /// When to call [`Self::orders`] even if no report arrives.
    pub fn deadline(&self) -> Option<Instant> {
        (!self.is_ready && self.awaited.is_empty()).then_some(self.next_round)
    }

    /// Advances the set-up, and returns the orders to send now. `say` prints a line for the user.
    pub fn orders(&mut self, mut say: impl FnMut(String)) -> Result<Vec<Order>> {
        let was_ready = self.is_ready;
        if !was_ready {
            if !self.awaited.is_empty() {
                return Ok(Vec::new());
            }
            if !self.links_are_up() && (self.rounds_left > 0 || Instant::now() < self.next_round) {
                return Ok(Vec::from_iter(self.begin_round()));
            }
            self.check_nodes(&mut say)?;
            self.is_ready = true;
        }
        let has_changed = std::mem::take(&mut self.has_changed);
        let state = |node, port| state(&self.boards, node, port);
        let link_monitor = self.needs.link_monitor.as_mut().filter(|_| has_changed);
        let routes =
            link_monitor.and_then(|link_monitor| link_monitor.poll(state, say)).map(Order::Routes);
        Ok(routes.into_iter().chain((!was_ready).then_some(Order::StartRanks)).collect())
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

    /// Reports the nodes whose plan was replaced, and checks that the switches can be programmed.
    fn check_nodes(&self, mut say: impl FnMut(String)) -> Result<()> {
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
            let problem = format!(
                "{name} cannot program a switch, since its {port} is down; --without plans around that"
            );
            if self.needs.is_required {
                bail!(problem);
            }
            say(format!("mpirun: {problem}"));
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
    fn a_link_times_out_only_after_every_round_has_run() {
        assert_eq!([0, 30, u32::MAX].map(rounds_until_start), [0, 30, ROUNDS]);
    }
}

//! A virtual cluster, and an owner for each of its nodes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use k2mpi_bus::Bus;
use k2mpi_conformance::{Rng, World};
use k2mpi_k2h::plan::{NodeId, NodePlan, SrioRoute};
use k2mpi_k2h::{Board, Event, Node, Port, PortState, Reach};
use k2mpi_model::{Behaviour, Cluster, Config, Device, Generation, Kernel, LinkKind, Soc, Wiring};
use k2mpi_topology::{self as topology, Effort, Plan, PlanOptions, Topology};

/// How often the owners poll.
pub const TICK: Duration = Duration::from_millis(1);

/// Two nodes that both of their Hyperlink ports join.
pub const TWIN: &str = r#"{"cartridges": [{"name": "c1", "nodes": [
    {"name": "c1n1", "connections": [], "hyperlink": [{"port0": "c1n2:1"}, {"port1": "c1n2:0"}]},
    {"name": "c1n2", "connections": [], "hyperlink": [{"port0": "c1n1:1"}, {"port1": "c1n1:0"}]}]}]}"#;

/// Four nodes on a chain of three switches.
pub const SWITCH_CHAIN: &str = r#"{"cartridges": [{"name": "c1", "nodes": [
    {"name": "c1n1", "connections": [{"port0": "s1"}]}, {"name": "c1n2", "connections": [{"port1": "s1"}]},
    {"name": "c1n3", "connections": [{"port0": "s3"}]}, {"name": "c1n4", "connections": [{"port3": "s3"}]}]}],
  "switches": [
    {"name": "s1", "connections": [{"port0": "c1n1"}, {"port1": "c1n2"}, {"port5": "s2"}]},
    {"name": "s2", "connections": [{"port2": "s1"}, {"port7": "s3"}]},
    {"name": "s3", "connections": [{"port0": "s2"}, {"port3": "c1n3"}, {"port4": "c1n4"}]}]}"#;

/// The plan of a built-in topology, or of JSON text.
fn plan(source: &str) -> Plan {
    let topology = match source.starts_with('{') {
        true => Topology::parse("test", source.as_bytes()),
        false => Topology::load(source),
    };
    let topology = topology.unwrap_or_else(|error| panic!("{error}"));
    Plan::new(&topology, &PlanOptions { effort: Effort::Low, ..PlanOptions::default() }).unwrap()
}

pub struct Rig {
    pub plan: Plan,
    pub cluster: Cluster,
    pub owners: Vec<Node<Soc>>,
    /// All that the owners have reported, with their nodes.
    pub events: Vec<(usize, Event)>,
    /// What the ranks of its jobs have warned of.
    pub warnings: Arc<Mutex<Vec<String>>>,
    /// Called with the time at each tick, until it returns true.
    pub on_tick: Option<Box<dyn FnMut(Duration) -> bool>>,
    /// Whether its jobs' BTLs have RDMA, which firmware may leave out.
    pub has_rdma: bool,
    next_tick: Duration,
}

impl Rig {
    /// The cluster, powered down and with no owners.
    pub fn unowned(source: &str, config: Config) -> Self {
        Self::booted(source, config, Some(Kernel::None))
    }

    /// The cluster as `kernel` leaves it, with no owners. `None` is Linux, with a device tree that
    /// suits the topology.
    pub fn booted(source: &str, config: Config, kernel: Option<Kernel>) -> Self {
        let plan = plan(source);
        let (topology, rates) = (plan.topology(), plan.topology().rates());
        let linux = Kernel::Configured { lanes: rates.srio_lanes, megabaud: rates.srio_megabaud };
        let mut wiring = Wiring::default();
        wiring.kernel = kernel.unwrap_or(linux);
        topology.nodes().iter().for_each(|node| _ = wiring.node(&node.name));
        topology.switches().iter().for_each(|it| _ = wiring.switch(&it.name, it.ports as _));
        for link in topology.links() {
            let [a, b] = link.ends.map(|end| match end.device {
                topology::Device::Node(node) => (Device::Node(node.0.into()), end.port),
                topology::Device::Endpoint(_) => unimplemented!("no BTL reaches an endpoint"),
                topology::Device::Switch(switch) => (Device::Switch(switch.0.into()), end.port),
            });
            let is_srio = link.kind == topology::LinkKind::Srio;
            wiring.link(if is_srio { LinkKind::Srio } else { LinkKind::Hyperlink }, a, b);
        }
        let cluster = Cluster::new(&wiring, config).unwrap();
        let (owners, events, warnings, next_tick) = Default::default();
        Self { plan, cluster, owners, events, warnings, on_tick: None, has_rdma: true, next_tick }
    }

    /// The cluster, with every port up. Seed 0 leaves the hardware's unconfirmed behaviours as the
    /// model has them, seed 1 switches them all, and later seeds switch some. The boards take turns.
    pub fn new(source: &str, seed: u64) -> Self {
        Self::with(source, Self::config(seed))
    }

    /// The model's settings for [`Self::new`].
    pub fn config(seed: u64) -> Config {
        let seed =
            seed + std::env::var("K2MPI_FIRST_SEED").map_or(0, |first| first.parse().unwrap());
        let mut rng = Rng::new(seed);
        let mut is_switched = || seed == 1 || seed > 1 && rng.below(2) == 0;
        // With these two, messages go through the rings. They have tests of their own.
        let apart = [Behaviour::ReorderedWrites, Behaviour::NoEdmaToPort0];
        let usual = Behaviour::ALL.iter().copied().filter(|it| !apart.contains(it));
        let behaviours = usual.filter(|_| is_switched()).collect();
        let generation =
            [Generation::Sdk, Generation::Mainline, Generation::M800][seed as usize % 3];
        Config { behaviours, generation, ..Config::stepped(seed) }
    }

    /// Likewise, with the model as `config` has it. Three seeds in four boot Linux.
    pub fn with(source: &str, config: Config) -> Self {
        let kernel = (config.seed % 4 == 3).then_some(Kernel::None);
        let mut rig = Self::booted(source, config, kernel);
        rig.provision(|_| ());
        assert_eq!(rig.ports_down(), []);
        rig
    }

    /// A new owner for `node`, with its plan as `edit` leaves it.
    pub fn owner(&self, node: usize, edit: impl FnOnce(&mut NodePlan)) -> Node<Soc> {
        let mut plan = self.plan.nodes()[node].clone();
        edit(&mut plan);
        Node::new(self.cluster.soc(node), plan, Board::default()).unwrap()
    }

    /// Gives each node such an owner, and waits until every port is up or reported down.
    pub fn provision(&mut self, mut edit: impl FnMut(&mut NodePlan)) {
        self.owners = (0..self.plan.nodes().len()).map(|it| self.owner(it, &mut edit)).collect();
        self.run_until(|rig| rig.owners.iter().all(Node::is_settled));
        self.report_routes();
    }

    /// Lets the owners work until `is_done`.
    pub fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        let deadline = self.now() + Duration::from_secs(30);
        while !is_done(self) {
            assert!(self.now() < deadline, "the owners got no further than {:?}", self.events);
            self.pass(TICK);
        }
    }

    /// Lets time pass, and has the owners poll if they are due to.
    pub fn pass(&mut self, time: Duration) {
        self.cluster.soc(0).delay(time);
        if self.now() < self.next_tick {
            return;
        }
        let now = self.now();
        self.on_tick.take_if(|script| script(now));
        let before = self.events.len();
        for (node, owner) in self.owners.iter_mut().enumerate() {
            self.events.extend(owner.poll().into_iter().map(|event| (node, event)));
        }
        if self.events.len() > before && self.owners.iter().all(Node::is_settled) {
            self.report_routes();
        }
        self.next_tick = self.now() + TICK;
    }

    pub fn now(&self) -> Duration {
        self.cluster.soc(0).now()
    }

    pub fn ports_down(&self) -> Vec<(usize, Port)> {
        let owners = self.owners.iter().enumerate();
        let ports = owners.flat_map(|(node, owner)| owner.ports().map(move |it| (node, it)));
        let down = ports.filter(|(_, event)| event.state != PortState::Up);
        down.map(|(node, event)| (node, event.port)).collect()
    }

    /// Tells each node which of its SRIO routes cross a port that is down.
    fn report_routes(&self) {
        let (down, walker) = (self.ports_down(), self.plan.walker());
        let is_down = |end: topology::End| {
            let port = end.device.node().map(|node| (node.0.into(), Port::Srio(end.port)));
            port.is_some_and(|port| down.contains(&port))
        };
        let is_broken = |from: NodeId, to: NodeId| {
            let hops = || walker.request(from, to).unwrap();
            !down.is_empty() && hops().iter().any(|hop| is_down(hop.from) || is_down(hop.to))
        };
        for owner in &self.owners {
            let (from, srio) = (owner.plan().node, &owner.plan().srio);
            for &SrioRoute { to, port, hops, .. } in srio.iter().flat_map(|srio| &srio.routes) {
                let is_up = !is_broken(from, to) && !is_broken(to, from);
                owner.status().set_route(to, port, if is_up { hops } else { 0 });
                owner.status().set_reach(to, Reach::NoPath);
            }
        }
    }
}

impl World for Rig {
    fn now(&self) -> Duration {
        self.now()
    }

    fn pass(&mut self, time: Duration) {
        self.pass(time);
    }

    fn settle(&mut self) {
        self.cluster.settle();
    }
}

//! The owners of a cartridge's ring repair it, on the model and by a virtual clock.

use std::time::Duration;

use k2mpi_bus::{Bus, Delay, block_on};
use k2mpi_k2h::discover::srio_echo;
use k2mpi_k2h::plan::NodeId;
use k2mpi_k2h::reroute::{Rerouter, TreePlanner};
use k2mpi_k2h::{Board, Node, Reach, Status};
use k2mpi_model::{Behaviour, Cluster, Config, LinkKind, Soc, Wiring};
use k2mpi_topology::{Plan, PlanOptions, Topology};

const NAMES: [&str; 4] = ["c1n1", "c1n2", "c1n3", "c1n4"];
const FIRST_LINK: &str = "the srio link between c1n1 (port 0) and c1n2 (port 1)";

struct Ring {
    cluster: Cluster,
    plan: Plan,
    socs: [Soc; 4],
    owners: [Option<(Node<Soc>, Rerouter<Soc>)>; 4],
}

impl Ring {
    fn new(config: Config) -> Self {
        let mut wiring = Wiring::default();
        let nodes = NAMES.map(|name| wiring.node(name));
        (0..4).for_each(|at| wiring.link(LinkKind::Srio, (nodes[at], 0), (nodes[(at + 1) % 4], 1)));
        let plan = Plan::new(&Topology::load("cartridge").unwrap(), &PlanOptions::default());
        let cluster = Cluster::new(&wiring, config).unwrap();
        let socs = [0, 1, 2, 3].map(|node| cluster.soc(node));
        let mut ring = Self { cluster, plan: plan.unwrap(), socs, owners: Default::default() };
        (0..4).for_each(|node| ring.start_owner(node));
        ring.run(1000);
        ring
    }

    fn start_owner(&mut self, node: usize) {
        self.owners[node] = None;
        let plan = k2mpi_k2h::plan::NodePlan { hyperlink: None, ..self.plan.nodes()[node].clone() };
        let ports = Node::new(self.socs[node].clone(), plan, Board::default()).unwrap();
        let names = NAMES.map(String::from).into();
        let rerouter = Rerouter::new(&ports, self.plan.srio_map(), names, Box::new(TreePlanner));
        ports.status().ask_for_routes();
        self.owners[node] = Some((ports, rerouter.unwrap()));
    }

    /// Lets the owners work for that many milliseconds. No audit may find fault meanwhile.
    fn run(&mut self, milliseconds: u64) {
        let end = self.socs[0].now() + Duration::from_millis(milliseconds);
        while self.socs[0].now() < end {
            for (soc, owner) in self.socs.iter().zip(&mut self.owners) {
                let Some((ports, rerouter)) = owner.as_mut().filter(|_| !soc.is_dead()) else {
                    continue;
                };
                ports.poll();
                if rerouter.is_due() {
                    rerouter.poll(ports);
                }
                assert_eq!(ports.audit(), []);
            }
            self.socs[0].delay(Duration::from_millis(5));
        }
    }

    fn status(&self, node: usize) -> Status<'_, Soc> {
        Status::new(&self.socs[node])
    }

    /// The length of the route that a node publishes, once a packet has shown that it leads there.
    #[track_caller]
    fn hops(&self, from: usize, to: u16) -> Option<u16> {
        let (soc, to) = (&self.socs[from], NodeId(to));
        let port = (0..4).find(|&port| self.status(from).route(to, port).is_up())?;
        let id = self.plan.node(to).srio.as_ref().unwrap().id;
        assert_eq!(block_on(Delay(soc), srio_echo(soc, &Board::default(), port, id)), Ok(Some(to)));
        Some(self.status(from).hops(to, port))
    }

    fn cut(&self, a: usize, b: usize) {
        self.cluster.cut(LinkKind::Srio, NAMES[a], NAMES[b], 0).unwrap();
    }

    fn mend(&self, a: usize, b: usize) {
        self.cluster.mend(LinkKind::Srio, NAMES[a], NAMES[b]).unwrap();
    }
}

#[test]
fn healthy_owners_share_nothing_even_if_answers_go_astray() {
    for behaviours in [None, Some(Behaviour::RoutedResponses)] {
        let mut ring = Ring::new(Config {
            behaviours: behaviours.into_iter().collect(),
            ..Config::stepped(1)
        });
        ring.run(3000);
        assert!(ring.cluster.report().links.iter().all(|link| link.packets == 0));
        assert!((0..4).all(|node| ring.status(node).route_changes() <= 1));
    }
}

#[test]
fn a_cut_is_routed_round_and_a_new_owner_keeps_the_repair() {
    let mut ring = Ring::new(Config::stepped(2));
    let untouched = ring.status(2).route(NodeId(3), 0);
    ring.cut(0, 1);
    ring.run(300);
    assert_eq!([ring.hops(0, 1), ring.hops(1, 0), ring.hops(1, 3)], [Some(3), Some(3), Some(2)]);
    assert!(untouched.is_up() && ring.status(2).route(NodeId(3), 0) == untouched);
    assert!((0..4).all(|node| ring.status(node).losses() == FIRST_LINK));

    let (generation, route) = (ring.status(0).generation(), ring.status(0).route(NodeId(1), 1));
    for node in 0..4 {
        ring.start_owner(node);
        ring.run(600);
    }
    assert!((0..4).all(|node| ring.status(node).generation() == generation));
    assert_eq!((ring.hops(0, 1), ring.status(0).route(NodeId(1), 1)), (Some(3), route));
}

#[test]
fn a_link_that_flaps_is_left_out_until_it_stays_up() {
    let mut ring = Ring::new(Config::stepped(3));
    ring.cut(0, 1);
    ring.run(300);
    let generation = ring.status(0).generation();
    for _ in 0..3 {
        ring.mend(0, 1);
        ring.run(1500);
        ring.cut(0, 1);
        ring.run(100);
    }
    ring.mend(0, 1);
    ring.run(3000);
    assert_eq!((ring.hops(0, 1), ring.status(0).generation()), (Some(3), generation));
    ring.run(15_000);
    assert_eq!((ring.hops(0, 1), &*ring.status(2).losses()), (Some(1), ""));
}

#[test]
fn with_no_path_the_owners_say_so_and_take_even_a_doubtful_link() {
    let mut ring = Ring::new(Config::stepped(4));
    ring.cut(0, 1);
    ring.cut(2, 3);
    ring.run(1500);
    assert_eq!(
        [1, 2, 3].map(|to| ring.status(0).reach(NodeId(to))),
        [Reach::NoPath, Reach::NoPath, Reach::Direct]
    );
    assert!(ring.status(3).losses().starts_with(FIRST_LINK));
    ring.mend(2, 3);
    ring.run(500);
    assert_eq!(ring.hops(0, 1), Some(3));
}

#[test]
fn a_dead_node_whose_links_stay_up_is_found_by_probes() {
    let mut ring = Ring::new(Config::stepped(5));
    ring.cluster.fail("c1n2", Duration::ZERO).unwrap();
    ring.run(1800);
    assert_eq!([ring.hops(0, 2), ring.hops(2, 0), ring.hops(0, 1)], [Some(2), Some(2), None]);
    assert_eq!(ring.status(3).reach(NodeId(1)), Reach::NoPath);
    assert_eq!(ring.status(3).losses(), "the node c1n2");
}

#[test]
fn an_owner_that_has_stopped_holds_a_repair_up_only_for_a_time() {
    let mut ring = Ring::new(Config::stepped(6));
    let stopped = ring.owners[2].take();
    ring.cut(0, 1);
    ring.run(5500);
    assert_eq!(ring.status(0).reach(NodeId(1)), Reach::NoPath);
    ring.owners[2] = stopped;
    ring.run(1000);
    assert_eq!(ring.hops(0, 1), Some(3));
}

#[test]
fn a_forwarder_serves_on_while_its_owner_is_away() {
    let mut ring = Ring::new(Config::stepped(7));
    ring.cut(0, 1);
    ring.run(1500);
    ring.owners[2] = None;
    ring.run(5000);
    assert_eq!(ring.hops(0, 1), Some(3));
}

#[test]
fn an_owner_that_starts_with_no_state_takes_up_the_repair() {
    let mut ring = Ring::new(Config::stepped(8));
    ring.cut(0, 1);
    ring.run(1500);
    ring.owners[2] = None;
    ring.status(2).forget_repair(&ring.plan.nodes()[2]);
    ring.start_owner(2);
    ring.run(1500);
    assert_eq!([ring.hops(0, 1), ring.hops(2, 0)], [Some(3), Some(2)]);
    assert_eq!(ring.status(2).generation(), ring.status(0).generation());
}

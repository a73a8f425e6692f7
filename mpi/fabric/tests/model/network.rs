//! The network that ranks put together, against the planner's checker.

use k2mpi_btl::Peer;
use k2mpi_btl::network::Network;
use k2mpi_fabric::{Config, Job, NodeRails};
use k2mpi_topology::{NodeId, Plan, PlanOptions, Topology};

fn plan(name: &str) -> Plan {
    Plan::new(&Topology::load(name).unwrap(), &PlanOptions::default()).unwrap()
}

/// The network of a job with a rank on each of `nodes`, once it is seen that all ranks agree.
fn network(plan: &Plan, nodes: &[u16], config: &Config) -> Network {
    let nodes: Vec<_> = nodes.iter().copied().map(NodeId).collect();
    let tell = |(rank, &node)| NodeRails::new(plan.node(node), Job { rank, nodes: &nodes }, config);
    let all: Vec<_> = (0..).zip(&nodes).map(tell).map(Some).collect();
    let mut networks = all.iter().flatten().map(|it| it.network(&plan.srio_map(), &nodes, &all));
    let first = networks.next().unwrap();
    assert!(networks.all(|other| other == first));
    first
}

/// The bandwidth of each rail between two ranks, and the device and port that start each link.
fn rails(network: &Network, from: u32, to: u32) -> Vec<(u32, Vec<(u16, u8)>)> {
    let [from, to] = [from, to].map(|rank| network.host_of(Peer(rank)).unwrap());
    let start = |link: usize| (network.links[link].from, network.links[link].port);
    network.rails(from, to).map(|it| (it.bandwidth, it.links().map(start).collect())).collect()
}

#[test]
fn forwarded_rails_take_the_plans_routes() {
    let nodes = [7, 2, 2, 5, 0];
    for plan in ["torus-16", "star-8", "moonshot-12"].map(plan) {
        let network = network(&plan, &nodes, &Config { hlink: false, ..Config::default() });
        let number = |device| plan.topology().devices().position(|it| it == device).unwrap() as u16;
        for (from, to) in (0..5).flat_map(|from| (0..5).map(move |to| (from, to))) {
            let [start, end] = [from, to].map(|rank| NodeId(nodes[rank as usize]));
            let hops = plan.walker().request(start, end).ok().filter(|_| start != end);
            let expected = hops.map(|hops| {
                let links = hops.iter().map(|hop| (number(hop.from.device), hop.from.port));
                (plan.node(start).srio.as_ref().unwrap().rate(), links.collect())
            });
            assert_eq!(rails(&network, from, to), Vec::from_iter(expected));
        }
        assert_eq!(network.host_of(Peer(5)), None);
    }
}

#[test]
fn near_pairs_have_the_rails_that_they_stripe_over() {
    let plan = plan("moonshot-12");
    let both = network(&plan, &[0, 1, 2, 4], &Config::default());
    assert_eq!(rails(&both, 0, 1), [(2777, vec![(0, 0)]), (312, vec![(0, 0)])]);
    let diagonal = [(1388, vec![(0, 0), (1, 0)]), (1388, vec![(0, 1), (3, 1)])];
    assert_eq!(rails(&both, 0, 2)[..2], diagonal);
    assert_eq!(rails(&both, 0, 3), [(312, vec![(0, 2)])]);
    let unstriped = network(&plan, &[0, 1], &Config { stripe: false, ..Config::default() });
    assert_eq!(rails(&unstriped, 0, 1), [(2777, vec![(0, 0)])]);
    let apart = network(&plan, &[0, 4], &Config { srio: false, ..Config::default() });
    assert_eq!(rails(&apart, 0, 1), []);
}

#[test]
fn pairs_with_parallel_switches_have_a_rail_through_each() {
    let plan =
        plan(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/topologies/parallel-switches.json"));
    let config = Config { hlink: false, ..Config::default() };
    let mut both = rails(&network(&plan, &[0, 5], &config), 0, 1);
    both.sort();
    assert_eq!(both, [(1000, vec![(0, 0), (8, 5)]), (1000, vec![(0, 2), (9, 5)])]);
    let pooled = network(&plan, &[0, 5], &Config { full_rings: 0, ..config });
    assert_eq!(rails(&pooled, 0, 1).len(), 1);
}

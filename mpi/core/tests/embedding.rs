//! Grids laid along planned fabrics, judged by the plans' routes.

#[expect(dead_code, reason = "the planner's tests use the rest")]
#[path = "../../../json-topology/tests/all/fabrics.rs"]
mod fabrics;

use std::collections::BTreeSet;

use k2mpi_core::Peer;
use k2mpi_core::network::Network;
use k2mpi_core::topology::{Axis, Cartesian, Site, balanced_dimensions, embed};
use k2mpi_fabric::{Config, Job, NodeRails};
use k2mpi_topology::{Effort, NodeId, Plan, PlanOptions, Topology, generate};
use rand::Rng;
use rand::seq::SliceRandom;

/// Allows for the search's rounding of loads to integers.
const ROUNDING: f32 = 1.005;

fn plan(topology: &Topology, effort: Effort) -> Plan {
    Plan::cached(topology, &PlanOptions { effort, nodes: None }).unwrap()
}

fn torus(lengths: &[usize]) -> Cartesian {
    Cartesian::new(lengths.iter().map(|&length| Axis { length, periodic: true }).collect()).unwrap()
}

struct Placed {
    network: Network,
    sites: Vec<Site>,
}

impl Placed {
    /// A job with a process on each of `nodes`.
    fn new(plan: &Plan, nodes: &[NodeId]) -> Self {
        let tell = |(rank, &node)| {
            NodeRails::new(plan.node(node), Job { rank, nodes }, &Config::default())
        };
        let all: Vec<_> = (0..).zip(nodes).map(tell).map(Some).collect();
        let network = all[0].as_ref().unwrap().network(&plan.srio_map(), nodes, &all);
        let site = |(rank, &node)| Site {
            module: plan.topology().module_number(node),
            host: network.host_of(Peer(rank)).unwrap(),
        };
        Self { sites: (0..).zip(nodes).map(site).collect(), network }
    }

    fn on_every_node(plan: &Plan, ranks: usize) -> Self {
        Self::new(plan, &plan.members().iter().flat_map(|&it| vec![it; ranks]).collect::<Vec<_>>())
    }

    /// The hosts at the ends of each message.
    fn messages(&self, grid: &Cartesian, order: &[usize]) -> Vec<[usize; 2]> {
        grid.edges().map(|it| [it.from, it.to].map(|rank| self.sites[order[rank]].host)).collect()
    }

    /// The messages on the busiest link, where a faster link than the slowest counts for less.
    fn busiest(&self, grid: &Cartesian, order: &[usize]) -> f32 {
        let links = &self.network.links;
        let slowest = links.iter().map(|link| link.rate).min().unwrap_or(0) as f32;
        let mut loads = vec![0.0; links.len()];
        for [from, to] in self.messages(grid, order) {
            for (link, share) in self.network.shares(from, to) {
                loads[link] += share * slowest / links[link].rate as f32;
            }
        }
        loads.into_iter().fold(0.0, f32::max)
    }

    /// The busiest link's load in the given order, and after reordering.
    fn loads(&self, grid: &Cartesian) -> (f32, f32) {
        let order = embed(grid, &self.network, &self.sites);
        assert_eq!([order.len(), BTreeSet::from_iter(&order).len()], [grid.size(); 2]);
        (self.busiest(grid, &(0..grid.size()).collect::<Vec<_>>()), self.busiest(grid, &order))
    }
}

#[test]
fn a_halo_on_a_full_chassis_has_at_most_six_messages_on_a_link() {
    let plan = plan(&Topology::load("moonshot-180").unwrap(), Effort::Normal);
    let (given, reordered) = Placed::on_every_node(&plan, 1).loads(&torus(&[15, 12]));
    println!("{given} in the given order, {reordered} reordered");
    assert!(reordered <= 6.0 * ROUNDING, "{reordered}");
}

#[test]
fn a_grid_that_matches_the_wiring_is_found_in_any_order_of_processes() {
    let plan = plan(&generate::torus(4, 4).unwrap(), Effort::Normal);
    for (ranks, grid, least) in [(1, &[4, 4][..], 1.0), (4, &[8, 8], 2.0), (3, &[4, 3, 4], 3.0)] {
        let mut placed = Placed::on_every_node(&plan, ranks);
        placed.sites.shuffle(&mut fabrics::seeded(1));
        let (given, reordered) = placed.loads(&torus(grid));
        assert!(given > least && reordered == least, "{grid:?}: {given}, then {reordered}");
    }
}

#[test]
fn an_order_that_cannot_be_bettered_is_kept() {
    let plan = plan(&generate::torus(4, 4).unwrap(), Effort::Normal);
    for placed in [Placed::on_every_node(&plan, 1), Placed::new(&plan, &[NodeId(3); 16])] {
        assert!(embed(&torus(&[4, 4]), &placed.network, &placed.sites).into_iter().eq(0..16));
    }
}

#[test]
fn hosts_that_no_rail_joins_exchange_as_little_as_they_can() {
    let islands = include_bytes!("../../../tests/topologies/two-islands.json");
    let plan = plan(&Topology::parse("two-islands", islands).unwrap(), Effort::Normal);
    let placed = Placed::new(&plan, &plan.members().repeat(2));
    let ring = torus(&[placed.sites.len()]);
    let apart = |order: &[usize]| {
        let messages = placed.messages(&ring, order).into_iter();
        messages.filter(|&[a, b]| a != b && placed.network.rails(a, b).count() == 0).count()
    };
    let given: Vec<_> = (0..ring.size()).collect();
    assert!(apart(&embed(&ring, &placed.network, &placed.sites)) < apart(&given));
}

#[test]
fn scattered_jobs_on_random_fabrics_gain_and_never_lose() {
    let mut ratios = Vec::new();
    for seed in 0..40 {
        let rng = &mut fabrics::seeded(seed);
        let size = rng.random_range(2..24);
        let topology = match seed % 2 {
            0 => Topology::new(fabrics::random(size, size, rng)).unwrap(),
            _ => fabrics::chassis(size / 3 + 1, rng),
        };
        let most = rng.random_range(1..=4);
        let nodes = topology.node_ids().flat_map(|it| vec![it; rng.random_range(0..=most)]);
        let nodes: Vec<_> = nodes.chain([NodeId(0)]).collect();
        let mut placed = Placed::new(&plan(&topology, Effort::Low), &nodes);
        // A communicator of some of the job's processes, and a grid of some of those.
        placed.sites.truncate(nodes.len() - rng.random_range(0..=nodes.len() / 4));
        let mut lengths = vec![0; rng.random_range(0..5)];
        let points = placed.sites.len() - rng.random_range(0..=placed.sites.len() / 4);
        balanced_dimensions(if lengths.is_empty() { 1 } else { points }, &mut lengths).unwrap();
        let axes = lengths.iter().map(|&length| Axis { length, periodic: rng.random() });
        let grid = Cartesian::new(axes.collect()).unwrap();

        let (given, reordered) = placed.loads(&grid);
        assert!(reordered <= given * ROUNDING, "seed {seed}: {given}, then {reordered}");
        assert_eq!(placed.loads(&grid).1, reordered, "seed {seed}");
        ratios.extend((given > 0.0).then(|| reordered / given));
    }
    let mean = ratios.iter().sum::<f32>() / ratios.len() as f32;
    println!("{mean} of the given order's load");
    assert!(mean < 0.7, "{mean}");
}

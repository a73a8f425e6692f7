//! Properties of the planner. `Plan::new` succeeds only with a plan that the checker has proved.

use k2mpi_topology::{
    Device, Effort, Error, Link, LinkKind, NodeId, Plan, PlanOptions, Topology, Wiring, generate,
};
use rand::Rng;
use rand::seq::SliceRandom;

use crate::fabrics::{self, seeded};

fn try_plan(wiring: Wiring, effort: Effort) -> Result<Plan, Error> {
    Plan::new(&Topology::new(wiring)?, &PlanOptions { effort, nodes: None })
}

/// Plans a fabric that SRIO holds together, and returns its hops over those of shortest paths.
fn stretch(seed: u64, wiring: Wiring, effort: Effort) -> f64 {
    let nodes = wiring.nodes.len() as u64;
    let plan = try_plan(wiring, effort).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    assert_eq!(plan.summary().srio_pairs, nodes * (nodes - 1), "seed {seed}");
    plan.summary().hops as f64 / plan.summary().shortest_hops as f64
}

fn names(topology: &Topology, nodes: Vec<NodeId>) -> Vec<&str> {
    nodes.into_iter().map(|node| topology.name(node)).collect()
}

fn with_ids(mut wiring: Wiring, ids: impl IntoIterator<Item = u16>) -> Wiring {
    wiring.nodes.iter_mut().zip(ids).for_each(|(node, id)| node.srio_id = Some(id));
    wiring
}

#[test]
fn random_fabrics_of_every_size_are_routed() {
    for nodes in (2..=60).chain((70..=250).step_by(12)) {
        let mut rng = seeded(nodes as u64);
        let wiring = fabrics::random(nodes, rng.random_range(0..=nodes + 1), &mut rng);
        stretch(nodes as u64, wiring, if nodes <= 30 { Effort::Normal } else { Effort::Low });
    }
}

#[test]
fn chassis_of_every_filling_are_routed() {
    for cartridges in 1..=45 {
        let chassis = fabrics::chassis(cartridges, &mut seeded(cartridges as u64));
        stretch(cartridges as u64, chassis.wiring().clone(), Effort::Low);
    }
}

#[test]
fn routes_are_near_the_shortest_whatever_the_nodes_are_called() {
    let (mut random, mut chassis) = (0.0, 0.0);
    for seed in 1..=5 {
        let (mut rng, size) = (seeded(seed), seed as usize);
        let wiring = fabrics::random(16 * size, rng.random_range(0..=16 * size), &mut rng);
        random += stretch(seed, wiring, Effort::Normal) / 5.0;
        let wiring = fabrics::shuffled(fabrics::chassis(5 * size, &mut rng).wiring(), &mut rng);
        chassis += stretch(seed, wiring, Effort::Normal) / 5.0;
    }
    assert!(random <= 1.2 && chassis <= 1.2, "{random} and {chassis}");
}

/// With shortest paths, 8 and 3 are the loads of every link, so no plan does better.
#[test]
fn small_tori_load_all_links_alike_whatever_the_nodes_are_called() {
    for (side, load) in [(4, 8), (3, 3)] {
        let mut wiring = generate::torus(side, side).unwrap().wiring().clone();
        for seed in 0..10 {
            let plan = try_plan(wiring.clone(), Effort::Normal).unwrap();
            assert_eq!(plan.summary().busiest().unwrap().1, load, "side {side}, seed {seed}");
            wiring = fabrics::shuffled(&wiring, &mut seeded(seed));
        }
    }
}

#[test]
fn fabrics_with_switches_anywhere_are_routed_and_programmed() {
    for seed in 0..60 {
        let mut rng = seeded(seed);
        let nodes = rng.random_range(2..12);
        let switches = rng.random_range(1..12);
        let wiring = fabrics::with_switches(nodes, switches, rng.random_range(0..12), &mut rng);
        stretch(seed, wiring, Effort::Normal);
    }
}

#[test]
fn any_subset_of_nodes_can_be_planned_for() {
    for seed in 0..30 {
        let mut rng = seeded(seed);
        let topology = Topology::new(fabrics::random(30, 15, &mut rng)).unwrap();
        let mut nodes: Vec<_> = topology.node_ids().collect();
        nodes.shuffle(&mut rng);
        nodes.truncate(1 + seed as usize / 3);
        let count = nodes.len() as u64;
        let options = PlanOptions { nodes: Some(nodes), ..PlanOptions::default() };
        let plan = Plan::new(&topology, &options).unwrap();
        assert_eq!(plan.summary().srio_pairs, count * (count - 1), "seed {seed}");
    }
}

#[test]
fn parallel_links_share_the_load() {
    let mut wiring = generate::ring(2).unwrap().wiring().clone();
    wiring.nodes = generate::ring(4).unwrap().nodes().to_vec();
    let end = |node, port| Device::Node(NodeId(node)).port(port);
    let cables = [[end(0, 2), end(1, 3)], [end(0, 3), end(2, 0)], [end(1, 0), end(3, 0)]];
    wiring.links.extend(cables.map(|ends| Link { kind: LinkKind::Srio, ends }));
    let plan = try_plan(wiring, Effort::Normal).unwrap();
    assert_eq!([0, 2].map(|port| plan.summary().loads[&end(0, port)]), [2, 2]);
}

#[test]
fn one_fixed_id_never_stands_in_the_way() {
    for (seed, id) in (0..).zip([0, 1, 17, 200, 254, 255, 40_000, 65_534]) {
        let wiring = with_ids(fabrics::random(60, 20, &mut seeded(seed)), [id]);
        let plan = try_plan(wiring, Effort::Low).unwrap();
        let srio = plan.node(NodeId(0)).srio.as_ref().unwrap();
        assert_eq!((srio.id, srio.wide_ids), (id, id > 254));
    }
}

#[test]
fn a_torus_with_every_id_fixed_is_routed() {
    let wiring = with_ids(generate::torus(6, 6).unwrap().wiring().clone(), (0..).step_by(3));
    assert!(stretch(0, wiring, Effort::Low) < 1.3);
}

#[test]
fn fixed_ids_that_cannot_fit_are_refused_by_name() {
    let line = generate::ring(12).unwrap().without(&["srio,c3n4,c1n1"]).unwrap();
    let alternating = [0, 2, 4, 6, 8, 20, 1, 3, 5, 7, 9, 11];
    let error = try_plan(with_ids(line.wiring().clone(), alternating), Effort::Normal).unwrap_err();
    assert!(error.to_string().contains("c2n2 would need 10 forwarding entries"), "{error}");
}

#[test]
fn ids_are_wide_from_256_nodes_on() {
    for (nodes, wide) in [(255, false), (256, true)] {
        let plan = try_plan(generate::ring(nodes).unwrap().wiring().clone(), Effort::Low).unwrap();
        assert_eq!(plan.node(NodeId(0)).srio.as_ref().unwrap().wide_ids, wide);
    }
}

#[test]
fn dead_parts_are_planned_around() {
    let torus = Topology::load("torus-16").unwrap();
    let rest = torus.without(&["c2n2", "srio,c1n1,c1n2", "c3n1:2", "c4"]).unwrap();
    assert_eq!(rest.links().len(), 32 - 4 - 1 - 12);
    let plan = Plan::new(&rest, &PlanOptions::default()).unwrap();
    assert_eq!(plan.summary().srio_pairs, 11 * 10);
    assert_eq!(plan.node(torus.find_node("c2n2").unwrap()).srio, None);

    let split = Topology::load("moonshot-12").unwrap().without(&["c4n1", "c1"]).unwrap();
    let error = Plan::new(&split, &PlanOptions::default()).unwrap_err().to_string();
    assert!(error.contains("no links lead from c4n2, c4n3, c4n4 to c7n1"), "{error}");
}

#[test]
fn srio_networks_that_only_hyperlink_joins_share_no_id() {
    let cartridge = Topology::load("cartridge").unwrap();
    let halves = cartridge.without(&["srio,c1n2,c1n3", "srio,c1n4,c1n1"]).unwrap();
    let plan = Plan::new(&halves, &PlanOptions::default()).unwrap();
    let summary = plan.summary();
    assert_eq!(
        (summary.srio_pairs, summary.hyperlink_adjacent, summary.hyperlink_relayed),
        (4, 8, 4)
    );
}

#[test]
fn helpers_forward_relay_or_program_a_switch() {
    for (name, job, helpers) in [
        ("cartridge", ["c1n1", "c1n3"], &["c1n2", "c1n4"][..]),
        ("cartridge", ["c1n1", "c1n2"], &[]),
        ("star-8", ["c2n1", "c2n2"], &["c1n1"]),
        ("ti-format-16", ["c1n1", "c8n2"], &["c4n1", "c7n1", "c7n2"]),
    ] {
        let topology = Topology::load(name).unwrap();
        let plan = Plan::new(&topology, &PlanOptions::default()).unwrap();
        let job = job.map(|name| topology.find_node(name).unwrap());
        assert_eq!(names(&topology, plan.helpers(&job)), helpers, "{name}");
    }
}

//! Routes round failures, stripes, and the single points of failure.

use k2mpi_k2h::plan::{Forward, Routing};
use k2mpi_k2h::reroute::along_tree;
use k2mpi_topology::check::{check_mixture, check_routing};
use k2mpi_topology::{
    Device, Effort, LinkKind, NodeId, Plan, PlanOptions, Topology, generate, report, reroute,
};
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::fabrics::{self, seeded};
use crate::failures::Fabric;

fn plan(topology: &Topology) -> Plan {
    Plan::new(topology, &PlanOptions::default()).unwrap()
}

fn fabric(name: &str) -> Fabric {
    Fabric::new(&plan(&Topology::load(name).unwrap()))
}

/// Repairs the fabric, checks the routes and the change to them, and returns how many tables changed.
#[track_caller]
fn repair(fabric: &mut Fabric, label: &str) -> usize {
    let routing = reroute(&fabric.request());
    let between = fabric.current.kept(&routing);
    let checked = check_routing(&fabric.request(), &routing)
        .and_then(|()| check_mixture(&fabric.map, &[&fabric.current, &between]))
        .and_then(|()| check_mixture(&fabric.map, &[&between, &routing]));
    checked.unwrap_or_else(|error| panic!("{label}: {error}"));
    let changed = fabric.changed_tables(&routing);
    fabric.current = routing;
    changed
}

#[test]
fn every_pair_keeps_a_route_whichever_cable_or_device_fails() {
    let two_switches = Fabric::new(&plan(&fabrics::parallel_switches(8, 2)));
    for (name, whole, redundant_cables) in [
        ("torus-16", fabric("torus-16"), 32),
        ("moonshot-12", fabric("moonshot-12"), 12),
        ("two switches", two_switches, 16),
    ] {
        let mut survived = 0;
        let cuts = whole.cables().into_iter().map(|cable| (Some(cable), None));
        let devices = 0..=whole.map.links.last().unwrap().from;
        for (cable, device) in cuts.chain(devices.map(|device| (None, Some(device)))) {
            let mut fabric = whole.clone();
            cable.inspect(|&cable| fabric.set_cable(cable, false));
            device.inspect(|&device| fabric.fail(device));
            fabric.keep_first_part();
            let label = format!("{name}, cable {cable:?}, device {device:?}");
            repair(&mut fabric, &label);
            assert_eq!(fabric.left_out(&fabric.current), [], "{label}");
            survived += usize::from(cable.is_some() && fabric.members == whole.members);
        }
        assert_eq!(survived, redundant_cables, "{name}");
    }
}

/// Fails parts of a random fabric one after another, and brings some cables back.
fn random_failures(seed: u64) -> (usize, usize) {
    let rng = &mut seeded(seed);
    let (nodes, switches) = (rng.random_range(2..36), rng.random_range(0..4) * (seed as usize % 2));
    let wiring = fabrics::with_switches(nodes, switches, rng.random_range(0..=nodes + 4), rng);
    let effort = if seed.is_multiple_of(3) { Effort::Low } else { Effort::Normal };
    let plan = Plan::new(&Topology::new(wiring).unwrap(), &PlanOptions { effort, nodes: None });
    let mut fabric = Fabric::new(&plan.unwrap());
    let mut job = fabric.members.clone();
    job.shuffle(rng);
    job.truncate(if rng.random() { nodes } else { rng.random_range(2..=nodes) });
    job.sort_unstable();

    let (mut cut, mut repairs, mut relayed) = (Vec::new(), 0, 0);
    for step in 0..5 {
        let Some(&cable) = fabric.cables().choose(rng) else { break };
        match rng.random_range(0..6) {
            0 => fabric.fail(fabric.map.links[cable].to),
            1 => cut.pop().into_iter().for_each(|cable| fabric.set_cable(cable, true)),
            _ => {
                fabric.set_cable(cable, false);
                cut.push(cable);
            }
        }
        fabric.members.clone_from(&job);
        fabric.keep_first_part();
        let label = format!("seed {seed}, step {step}");
        repair(&mut fabric, &label);
        assert_eq!(fabric.without_relay(&fabric.current), [], "{label}");
        for &lost in job.iter().filter(|node| !fabric.members.contains(node)) {
            let sends = |&from: &NodeId| fabric.sends(&fabric.current, from, lost);
            assert!(!fabric.members.iter().any(sends), "{label}");
        }
        // The firmware's planner.
        let tree = along_tree(&fabric.request());
        check_routing(&fabric.request(), &tree).unwrap_or_else(|error| panic!("{label}: {error}"));
        assert!(fabric.members.len() > 8 || fabric.left_out(&tree).is_empty(), "{label}");
        repairs += 1;
        relayed += usize::from(!fabric.left_out(&fabric.current).is_empty());
    }
    (repairs, relayed)
}

#[test]
fn random_fabrics_stay_joined_exactly_as_far_as_their_links_do() {
    assert!((0..40).map(|seed| random_failures(seed).0).sum::<usize>() > 150);
}

#[test]
#[ignore = "takes minutes"]
fn many_random_fabrics_stay_joined() {
    let seeds = std::env::var("K2MPI_SEEDS").map_or(5000, |it| it.parse().unwrap());
    let (repairs, relayed): (Vec<_>, Vec<_>) = (40..40 + seeds).map(random_failures).unzip();
    let [repairs, relayed] = [repairs, relayed].map(|it| it.into_iter().sum::<usize>());
    println!("{repairs} repairs, of which {relayed} needed a relay");
}

#[test]
fn a_repair_is_repeatable_and_changes_only_what_it_must() {
    let mut torus = fabric("torus-16");
    assert_eq!(repair(&mut torus, "nothing failed"), 0);
    assert_eq!(torus.current, torus.map.routing);

    let cables = torus.cables();
    torus.set_cable(cables[0], false);
    assert_eq!(reroute(&torus.request()), reroute(&torus.request()));
    assert!((2..=8).contains(&repair(&mut torus, "one cut")));
    let once = torus.current.clone();
    assert_eq!(repair(&mut torus, "the same cut"), 0);
    assert_eq!(torus.current, once);

    torus.set_cable(cables[20], false);
    repair(&mut torus, "two cuts");
    torus.set_cable(cables[20], true);
    repair(&mut torus, "one mended");
    assert_eq!(torus.current, once);
    torus.set_cable(cables[0], true);
    repair(&mut torus, "both mended");
    assert_eq!(torus.current, torus.map.routing);
}

#[test]
fn pairs_that_no_table_can_hold_are_left_to_a_relay() {
    // The hub reaches the odd IDs by one port and the even by another, once its switch is dead.
    let mut wiring = fabrics::parallel_switches(13, 1).wiring().clone();
    wiring.nodes.iter_mut().zip(0..).for_each(|(node, id)| node.srio_id = Some(id));
    let line = [1, 3, 5, 7, 9, 11, 12, 0, 2, 4, 6, 8, 10];
    wiring.links.extend(line.windows(2).map(|pair| {
        let ends =
            [(pair[0], 2), (pair[1], 3)].map(|(node, port)| Device::Node(NodeId(node)).port(port));
        k2mpi_topology::Link { kind: LinkKind::Srio, ends }
    }));
    let mut fabric = Fabric::new(&plan(&Topology::new(wiring).unwrap()));
    fabric.fail(13);
    repair(&mut fabric, "a line");
    assert!((1..60).contains(&fabric.left_out(&fabric.current).len()));
    assert_eq!(fabric.without_relay(&fabric.current), []);
}

#[test]
fn the_checker_refuses_unsafe_routes_and_mixtures() {
    let ring = Fabric::new(&plan(&generate::ring(4).unwrap()));
    let without = |cable: usize| {
        let mut fabric = ring.clone();
        fabric.set_cable(ring.cables()[cable], false);
        repair(&mut fabric, "a ring");
        fabric
    };
    let refuses = |outcome: Result<(), k2mpi_topology::Error>, cause: &str| {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    };
    // Each is safe alone. Written over each other, they are not.
    let [one, next, other] = [0, 1, 3].map(without);
    refuses(check_mixture(&ring.map, &[&one.current, &other.current]), "can deadlock");
    let mut back = next.current.clone();
    back.forward.iter_mut().for_each(|(_, entry)| entry.port ^= 1);
    refuses(check_mixture(&ring.map, &[&next.current, &back]), "its ID can loop through");
    refuses(check_routing(&one.request(), &other.current), "which has no cable");

    let damaged = |damage: fn(&mut Routing)| {
        let mut routing = one.current.clone();
        damage(&mut routing);
        check_routing(&one.request(), &routing)
    };
    refuses(damaged(|it| it.forward.clear()), "matches no entry");
    refuses(damaged(|it| it.send.retain(|entry| entry.0 != 2)), "which has none back");
    let nine = |it: &mut Routing| {
        it.forward.extend((10..19).map(|id| (3, Forward { lo: id, hi: id, port: 1 })));
    };
    refuses(damaged(nine), "entries, and has 8");
}

#[test]
fn parallel_cables_and_switches_give_a_pair_a_route_each() {
    for (topology, routes) in [
        (fabrics::parallel_cables(2), 2),
        (fabrics::parallel_cables(4), 4),
        (fabrics::parallel_switches(8, 2), 2),
        (fabrics::parallel_switches(5, 3), 3),
    ] {
        for effort in [Effort::Low, Effort::Normal] {
            let plan = Plan::new(&topology, &PlanOptions { effort, nodes: None }).unwrap();
            assert_eq!(plan.summary().striped_pairs, plan.summary().srio_pairs);
            let ports = |from, to| {
                let routes = plan.node(NodeId(from)).srio.as_ref().unwrap().routes_to(NodeId(to));
                routes.iter().map(|route| route.port).collect::<Vec<_>>()
            };
            assert_eq!((ports(0, 1).len(), ports(0, 1)), (routes, ports(1, 0)));
        }

        // A cut takes one route from the pairs that used the cable, and changes only its ends' tables.
        let mut fabric = Fabric::new(&plan(&topology));
        fabric.set_cable(0, false);
        assert!(repair(&mut fabric, "stripes") <= 2);
        let last = topology.nodes().len() - 1;
        let count =
            |from| fabric.current.first_ports(NodeId(from), fabric.map.ids[last].unwrap()).count();
        assert_eq!((count(0), count(1)), (routes - 1, if last > 1 { routes } else { 0 }));
    }
    for name in ["torus-16", "mesh-4", "star-8", "cartridge"] {
        assert_eq!(plan(&Topology::load(name).unwrap()).summary().striped_pairs, 0);
    }
}

#[test]
fn single_points_are_exactly_the_parts_whose_loss_splits_the_members() {
    for seed in 0..60 {
        let rng = &mut seeded(seed);
        let wiring = fabrics::with_switches(
            rng.random_range(2..14),
            seed as usize % 3,
            seed as usize % 7,
            rng,
        );
        let topology = Topology::new(wiring).unwrap();
        let options = PlanOptions { effort: Effort::Low, nodes: None };
        let mut whole = Fabric::new(&Plan::new(&topology, &options).unwrap());
        whole.members.retain(|node| node.0 < 2 || rng.random_bool(0.7));
        let splits = |mut fabric: Fabric| {
            let count = fabric.members.len();
            fabric.keep_first_part();
            fabric.members.len() < count
        };
        let found = topology.single_points(&whole.members);
        for (number, device) in (0..).zip(topology.devices()) {
            let mut fabric = whole.clone();
            fabric.fail(number);
            assert_eq!(found.devices.contains(&device), splits(fabric), "seed {seed}, {device:?}");
            for link in whole.map.links_from(number).filter(|it| whole.cables().contains(it)) {
                let mut fabric = whole.clone();
                fabric.set_cable(link, false);
                let end = (LinkKind::Srio, device.port(whole.map.links[link].port));
                assert_eq!(found.links.contains(&end), splits(fabric), "seed {seed}, {end:?}");
            }
        }
    }
}

#[test]
fn single_points_are_listed_by_name() {
    let listed = |topology: Topology| report::single_points(&plan(&topology)).to_string();
    let load = |name| Topology::load(name).unwrap();
    assert_eq!(listed(load("torus-16")), "Single points of failure, over SRIO: none\n");
    assert_eq!(
        listed(load("moonshot-12")),
        "Single points of failure, over SRIO:\n  3 forwarders  c1n1, c4n1, c7n1\n  \
         2 links       c1n1:2 to c4n1:3, c4n1:2 to c7n1:3\n"
    );
    let star = listed(load("star-8"));
    assert!(star.contains("  1 switch      sw\n") && star.ends_with("sw:5 and 2 more\n"), "{star}");
    let line = listed(load("triangle").without(&["hyperlink,c1n1,c1n2"]).unwrap());
    assert!(line.contains("over SRIO and Hyperlink:\n  1 forwarder   c1n3\n"), "{line}");
}

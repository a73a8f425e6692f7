//! The built-in topologies, and the planner's figures on them.

use k2mpi_topology::{Effort, Plan, PlanOptions, Topology, generate};

fn plan(name: &str) -> Plan {
    Plan::new(&Topology::load(name).unwrap(), &PlanOptions::default()).unwrap()
}

#[test]
fn each_joins_all_pairs_and_survives_being_written_out() {
    for name in Topology::builtin_names() {
        let topology = Topology::load(name).unwrap();
        assert_eq!(Topology::new(topology.wiring().clone()).unwrap().wiring(), topology.wiring());
        let plan = Plan::new(&topology, &PlanOptions { effort: Effort::Low, nodes: None }).unwrap();
        let count = topology.nodes().len() as u64;
        let pairs = plan.summary().srio_pairs.max(plan.summary().hyperlink_adjacent);
        assert_eq!(pairs, count * (count - 1), "{name}");
    }
}

#[test]
fn every_file_in_the_folder_is_built_in() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/topologies")).unwrap();
    assert_eq!(files.count(), Topology::builtin_names().count());
}

#[test]
fn the_small_ones_use_only_shortest_paths() {
    for name in ["torus-16", "mesh-4", "ti-format-16", "cartridge", "moonshot-12", "star-8"] {
        let plan = plan(name);
        assert_eq!(plan.summary().hops, plan.summary().shortest_hops, "{name}");
    }
}

#[test]
fn a_full_chassis_gets_short_balanced_routes() {
    let plan = plan("moonshot-180");
    let summary = plan.summary();
    assert_eq!(format!("{:.2}", summary.mean_shortest_hops()), "6.73");
    assert!(summary.mean_hops() <= 8.1, "{}", summary.mean_hops());
    assert!(summary.busiest().unwrap().1 <= 2600, "{:?}", summary.busiest());
}

/// The figures are from the walk printed on TI's wiki page "MCSDK HPC 3.x MPI over SRIO".
#[test]
fn four_cartridges_have_the_hop_counts_that_ti_printed() {
    let plan = plan("ti-format-16");
    let (topology, walker) = (plan.topology(), plan.walker());
    let from = topology.find_node("c8n4").unwrap();
    let hops =
        topology.node_ids().skip(3).take(12).map(|to| walker.request(from, to).unwrap().len());
    assert_eq!(hops.collect::<Vec<_>>(), [7, 5, 6, 7, 6, 4, 3, 4, 5, 1, 2, 1]);
    assert_eq!(plan.summary().longest.unwrap().2, 8);
}

#[test]
fn the_generators_agree_with_them() {
    let generated = [
        ("moonshot-180", generate::moonshot(3, 15, &(1..=45).collect::<Vec<_>>())),
        ("moonshot-12", generate::moonshot(3, 15, &[1, 4, 7])),
        ("torus-16", generate::torus(4, 4)),
    ];
    for (name, topology) in generated {
        assert_eq!(topology.unwrap().wiring(), Topology::load(name).unwrap().wiring(), "{name}");
    }
    assert_eq!(generate::star(8).unwrap().links(), Topology::load("star-8").unwrap().links());
}

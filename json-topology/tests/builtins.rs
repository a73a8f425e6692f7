//! The built-in topologies.

use k2mpi_topology::{Plan, PlanOptions, Topology};

#[test]
fn each_is_planned_and_survives_being_written_out() {
    for name in Topology::builtin_names() {
        let topology = Topology::load(name).unwrap();
        assert_eq!(Topology::new(topology.wiring().clone()).unwrap().wiring(), topology.wiring());
        let plan = Plan::new(&topology, &PlanOptions::default()).unwrap();
        let count = topology.nodes().len() as u64;
        let pairs = plan.summary().srio_pairs.max(plan.summary().hyperlink_adjacent);
        assert_eq!(pairs, count * (count - 1), "{name}");
    }
}

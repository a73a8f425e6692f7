//! Datatypes, collectives and topologies, from C.

use k2mpi_tests::Sandbox;

const SOURCE: &str = "tests/c/collectives.c";

#[test]
fn the_default_algorithms_work_at_any_size() {
    let sandbox = Sandbox::with(SOURCE);
    for ranks in [1, 2, 4, 11] {
        sandbox.run(format!("mpirun -np {ranks} ./collectives")).succeeds().prints("all checked");
    }
}

#[test]
fn every_algorithm_can_be_forced() {
    let sandbox = Sandbox::with(SOURCE);
    let families = [
        ("allgather", "ring recursive_doubling bruck"),
        ("allreduce", "recursive_doubling tree recursive_halving ring"),
        ("alltoall", "linear bruck pairwise"),
        ("barrier", "bruck tree"),
        ("bcast", "linear tree scatter_allgather pipeline"),
        ("gather", "linear tree"),
        ("reduce", "tree recursive_halving"),
        ("reduce_scatter", "ring tree"),
        ("scan", "linear recursive_doubling"),
        ("scatter", "linear tree"),
    ];
    for (family, names) in families {
        sandbox
            .run(format!("mpirun --mca coll_{family}_algorithm best -np 1 ./collectives"))
            .fails_with(&format!("the choices are: {names}"));
    }
    for turn in 0..4 {
        let options = families.map(|(family, names)| {
            format!("--mca coll_{family}_algorithm {}", names.split(' ').cycle().nth(turn).unwrap())
        });
        let line = format!("mpirun {} -np 6 ./collectives", options.join(" "));
        sandbox.run(line).succeeds().prints("all checked").quietly();
    }
}

#[test]
fn reordering_lays_a_ring_along_the_links_only_when_it_is_turned_on() {
    let sandbox = Sandbox::with("tests/c/reorder.c");
    // In the order given, two of the ring's four steps cross the cartridge's diagonals.
    let line = "--sim cartridge -host c1n1,c1n3,c1n2,c1n4 -np 4 ./reorder >nodes";
    sandbox.run(format!("mpirun {line}")).succeeds();
    assert_eq!(sandbox.read("nodes"), "c1n1\nc1n3\nc1n2\nc1n4\n");
    sandbox.run(format!("mpirun --mca topo_reorder 1 {line}")).succeeds();
    let is_odd: Vec<_> =
        sandbox.read("nodes").lines().map(|node| node.ends_with(['1', '3'])).collect();
    assert!(is_odd == [true, false, true, false] || is_odd == [false, true, false, true]);
}

//! Collectives over trees that are derived from a fabric, and the choice among algorithms.

use k2mpi_model::{LinkKind, Report};
use k2mpi_topology::Topology;

use super::{report_of, sandbox_with, switch_ring};

const MIB: u64 = 1 << 20;

/// A fabric, its BTLs, the ranks and the bytes; then the most that the busiest link may carry of a
/// broadcast, an allreduce and an allgather.
type Row = (&'static str, &'static str, u32, u64, [f64; 3]);

/// Prints and checks the load of the busiest link: its bytes over the whole vector's, weighed by
/// the rate of the slowest kind of link that the job may use over its own.
fn check_loads(rows: &[Row]) {
    let sandbox = sandbox_with(&["long_collectives"]);
    let mut misses = 0;
    for &(fabric, btls, ranks, bytes, targets) in rows {
        let rates = Topology::load(fabric).unwrap().rates();
        let srio = f64::from(rates.srio_megabaud) * f64::from(rates.srio_lanes) / 10.0;
        let hyperlink = f64::from(rates.hyperlink_megabaud) * 4.0 / 9.0;
        let unit = if btls.contains("srio") { srio } else { hyperlink };
        for (call, target) in ["bcast", "allreduce", "allgather"].into_iter().zip(targets) {
            let job = format!("--sim {fabric} --mca btl self,sm,{btls} -np {ranks}");
            let line =
                format!("mpirun --sim-report report.json {job} ./long_collectives {call} {bytes}");
            let deadline = std::time::Duration::from_secs(60 + 3 * u64::from(ranks));
            sandbox.command(line).deadline(deadline).run().succeeds().prints("checked").quietly();
            let report: Report = sandbox.read_json("report.json");
            let loads = report.links.iter().map(|row| {
                let rate = if row.kind == LinkKind::Srio { srio } else { hyperlink };
                (row.write_bytes + row.read_bytes) as f64 / bytes as f64 * unit / rate
            });
            let load = loads.fold(0.0, f64::max);
            println!(
                "{fabric:<13}{btls:<11}{ranks:>4} ranks  {call:<10}{load:>6.3}, at most {target}"
            );
            misses += u32::from(load > target);
        }
    }
    assert_eq!(misses, 0);
}

#[test]
fn the_busiest_link_carries_little_more_than_it_must() {
    check_loads(&[
        ("torus-16", "srio", 16, 4 * MIB, [0.30, 0.56, 0.28]),
        ("cartridge", "hlink", 4, 4 * MIB, [0.56, 0.83, 0.42]),
    ]);
}

#[test]
fn the_busiest_link_between_cartridges_does_too() {
    check_loads(&[("moonshot-12", "hlink,srio", 48, 3 * MIB / 2, [1.1, 1.1, 0.74])]);
}

#[test]
#[ignore = "a benchmark: three jobs of 180 ranks"]
fn the_busiest_link_of_a_chassis_does_too() {
    check_loads(&[("moonshot-180", "hlink,srio", 180, 180 * 8192, [0.6, 1.2, 0.6])]);
}

#[test]
fn every_call_is_right_in_every_form_on_scattered_ranks() {
    let sandbox = sandbox_with(&["long_collectives"]);
    for job in [
        "--sim moonshot-12 -host c1n3,c4n2,c1n3,c7n4,c1n1,c4n2,c1n3 -np 7".to_owned(),
        format!("--sim {} -np 5", switch_ring().display()),
        // Only tcp joins the cartridges, so only the second communicators have trees.
        "--sim moonshot-12 --mca btl ^srio -host c1n1,c4n1,c1n3,c4n2 -np 4".to_owned(),
    ] {
        for bytes in [200, 400_004] {
            report_of(&sandbox, &format!("{job} ./long_collectives all {bytes}"), "checked");
        }
    }
}

#[test]
fn trees_can_be_forced_on_calls_of_any_size() {
    let sandbox = sandbox_with(&["collectives", "longer_bcast"]);
    let calls = ["bcast", "reduce", "allreduce", "reduce_scatter", "allgather"];
    for (algorithm, calls) in [("multi_tree", &calls[..]), ("latency_tree", &calls[..3])] {
        let forced = calls.iter().map(|call| format!("--mca coll_{call}_algorithm {algorithm} "));
        let forced = String::from_iter(forced);
        for program in ["collectives", "longer_bcast"] {
            let hosts = "-host c1n1,c2n2,c1n1,c1n2,c1n1 -np 5";
            report_of(
                &sandbox,
                &format!("--sim torus-16 {hosts} {forced}./{program}"),
                "all checked",
            );
        }
    }
}

/// scripts/collectives has the whole sweep.
#[test]
fn no_algorithm_that_can_be_forced_is_much_quicker_than_the_default() {
    let sandbox = sandbox_with(&["long_collectives"]);
    for (call, bytes, algorithms) in [
        ("bcast", 8, ["linear", "tree", "latency_tree"]),
        ("bcast", 32768, ["tree", "scatter_allgather", "multi_tree"]),
        ("allreduce", 32768, ["ring", "recursive_halving", "multi_tree"]),
    ] {
        let time = |algorithm: &str| {
            let forced = format!("--mca coll_{call}_algorithm '{algorithm}'");
            let job = format!("--sim torus-16 -np 8 {forced} ./long_collectives {call} {bytes}");
            report_of(&sandbox, &job, "checked").modelled_seconds.unwrap()
        };
        let (default, forced) = (time(""), algorithms.map(time));
        assert!(forced.iter().all(|it| default <= 1.05 * it), "{call}: {default}, {forced:?}");
    }
}

#[test]
fn coll_base_verbose_says_what_ran_and_why() {
    let sandbox = sandbox_with(&["long_collectives"]);
    for (job, explanation) in [
        (
            "--sim torus-16 -np 8",
            "multi_tree: the modelled times for 65536 bytes are about multi_tree ",
        ),
        ("--sim cartridge -np 4 --mca coll_allreduce_algorithm ring", "ring: it is forced"),
        ("-np 2", "sm: all the ranks share a node"),
        ("-np 2 --mca coll ^sm", "recursive_halving: the table has that for such a call"),
        (
            "-np 2 --mca coll_allreduce_algorithm multi_tree",
            "recursive_halving: multi_tree is forced, but cannot serve it",
        ),
    ] {
        let line =
            format!("mpirun --mca coll_base_verbose 1 {job} ./long_collectives allreduce 65536");
        let outcome = sandbox.run(line).succeeds().says("k2mpi: an allreduce of 65536 bytes among");
        assert_eq!(outcome.says(&format!("goes by {explanation}")).stderr.lines().count(), 1);
    }
}

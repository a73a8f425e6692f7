//! Long collectives over the trees that are packed into a fabric.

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
        report_of(&sandbox, &format!("{job} ./long_collectives all 400004"), "checked");
    }
}

#[test]
fn trees_can_be_forced_on_calls_of_any_size() {
    let sandbox = sandbox_with(&["collectives"]);
    let forced = ["bcast", "reduce", "allreduce", "reduce_scatter", "allgather"]
        .map(|family| format!("--mca coll_{family}_algorithm multi_tree"))
        .join(" ");
    let job = format!("--sim torus-16 -host c1n1,c2n2,c1n1,c1n2,c1n1 -np 5 {forced} ./collectives");
    report_of(&sandbox, &job, "all checked");
}

//! Reordered grids, judged by the bytes on the links.

use std::time::Duration;

use k2mpi_model::Report;

use super::{report_of, sandbox_with};

const MESSAGE: u64 = 256 << 10;

#[test]
fn a_reordered_halo_takes_each_link_of_a_torus_once() {
    let sandbox = sandbox_with(&["halo"]);
    let hosts = (0..16).map(|it| it * 7 % 16).map(|it| format!("c{}n{}", it / 4 + 1, it % 4 + 1));
    let hosts = hosts.collect::<Vec<_>>().join(",");
    let busiest = |reorder, grid| {
        let job = format!(
            "--sim torus-16 --mca btl self,srio --mca topo_reorder {reorder} -host {hosts} -np 16 \
             ./halo {grid} {MESSAGE} map"
        );
        let report = report_of(&sandbox, &job, "exchanged");
        report.links.iter().map(|link| link.write_bytes).max().unwrap() / MESSAGE
    };
    assert!(busiest(0, "4 4") > 1);
    assert_eq!(busiest(1, "4 4"), 1);
    // Four processes get no rank.
    assert!(busiest(1, "3 4") <= 2);
}

/// Hyperlink is faster than SRIO, so to count its messages in full errs on the safe side.
#[test]
#[ignore = "a benchmark: a job of 180 ranks"]
fn a_reordered_halo_on_a_full_chassis_has_at_most_six_messages_on_a_link() {
    let sandbox = sandbox_with(&["halo"]);
    let options = "--sim moonshot-180 --sim-report report.json --mca topo_reorder 1 -np 180";
    let job = sandbox.command(format!("mpirun {options} ./halo 15 12 {MESSAGE}"));
    job.deadline(Duration::from_secs(600)).run().succeeds().prints("exchanged");
    let report: Report = sandbox.read_json("report.json");
    let busiest = report.links.iter().map(|row| row.write_bytes + row.read_bytes).max().unwrap();
    let (messages, rest) = (busiest / MESSAGE, busiest % MESSAGE);
    println!("{messages} messages, and {rest} bytes of headers and set-up");
    assert!(messages <= 6);
}

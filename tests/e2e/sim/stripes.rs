//! Long messages are striped over parallel SRIO cables and switches.

use k2mpi_model::{LinkKind, Report};

use super::{report_of, sandbox_with, topology_file};

/// Asserts that each of a node's two SRIO ports sent 40 to 60% of at least `bytes`.
#[track_caller]
fn assert_shared(report: &Report, node: &str, bytes: u64) {
    let rows = report.links.iter().filter(|row| row.kind == LinkKind::Srio && row.from == node);
    let sent: Vec<_> = rows.map(|row| row.write_bytes).collect();
    let total: u64 = sent.iter().sum();
    assert!(sent.len() == 2 && total >= bytes, "{node}: {sent:?}");
    assert!((40..60).contains(&(100 * sent[0] / total)), "{node}: {sent:?}");
}

#[test]
fn each_cable_and_each_switch_carries_half_of_a_long_message() {
    let sandbox = sandbox_with(&["checked_traffic"]);
    for (file, hosts) in
        [("parallel-cables", ["c1n1", "c1n2"]), ("parallel-switches", ["c2n1", "c4n2"])]
    {
        for memory in ["heap", "dma"] {
            let fabric = format!("--sim {} --mca btl self,srio", topology_file(file).display());
            let job = format!(
                "{fabric} -host {} -np 2 ./checked_traffic {memory} 1 1000003",
                hosts.join(",")
            );
            let report = report_of(&sandbox, &job, "checked");
            hosts.iter().for_each(|node| assert_shared(&report, node, 1_000_003));
        }
    }
}

#[test]
fn stripes_work_beside_hyperlink_and_with_several_ranks_a_node() {
    let sandbox = sandbox_with(&["checked_traffic", "long_collectives"]);
    let fabric = format!("--sim {}", topology_file("parallel-switches").display());
    let job = format!("{fabric} -host c1n1,c1n2,c2n1,c1n1,c2n1 -np 5");
    let report = report_of(&sandbox, &format!("{job} ./checked_traffic both 2 500000"), "checked");
    assert_shared(&report, "c2n1", 12 * 500_000);
    report_of(&sandbox, &format!("{job} ./long_collectives all 400004"), "checked");
    // Ranks with a pool of rings use one route for each peer.
    let pooled = format!("{job} --mca btl_fabric_full_rings 2 ./checked_traffic both 2 100000");
    report_of(&sandbox, &pooled, "checked");
}

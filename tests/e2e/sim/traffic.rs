//! The report shows each byte on the link that should carry it.

use std::collections::BTreeMap;

use k2mpi_model::{LinkKind, LinkTraffic, Report};
use k2mpi_topology::{Plan, PlanOptions, Topology};

use super::{ALL_SIZES, report_of, sandbox_with};

const ALL_PAIRS: &str = "./all_pairs 4194304";

fn rows(report: &Report, kind: LinkKind) -> impl Iterator<Item = &LinkTraffic> {
    report.links.iter().filter(move |row| row.kind == kind)
}

fn total(report: &Report, kind: LinkKind, bytes: fn(&LinkTraffic) -> u64) -> u64 {
    rows(report, kind).map(bytes).sum()
}

/// Asserts that `carried` is `payload` and at most 3% more, for headers and credits.
#[track_caller]
fn assert_carries(carried: u64, payload: u64) {
    assert!(
        (payload..=payload + payload * 3 / 100).contains(&carried),
        "{carried} bytes for {payload}"
    );
}

#[test]
fn all_pairs_over_hyperlink() {
    let sandbox = sandbox_with(&["all_pairs"]);
    let job = format!("--sim cartridge --mca btl self,hlink -np 4 {ALL_PAIRS}");
    let report = report_of(&sandbox, &job, &format!("checked {ALL_SIZES}\n").repeat(4));
    assert!(rows(&report, LinkKind::Hyperlink).all(|row| row.write_bytes > ALL_SIZES));
    assert_carries(total(&report, LinkKind::Hyperlink, |row| row.write_bytes), 12 * ALL_SIZES);
    assert!(
        total(&report, LinkKind::Hyperlink, |row| row.read_bytes) >= 4 * ALL_SIZES,
        "diagonals pull"
    );
    assert_eq!(total(&report, LinkKind::Srio, |row| row.packets), 0);
    assert!(
        report.nodes.iter().all(|node| node.edma_bytes > ALL_SIZES && node.forwarded_packets == 0)
    );
}

#[test]
fn all_pairs_over_srio() {
    let sandbox = sandbox_with(&["all_pairs"]);
    let job = format!("--sim moonshot-12 --mca btl self,srio -np 12 {ALL_PAIRS}");
    let report = report_of(&sandbox, &job, &format!("checked {ALL_SIZES}\n").repeat(12));

    let topology = Topology::load("moonshot-12").unwrap();
    let plan = Plan::new(&topology, &PlanOptions::default()).unwrap();
    let (mut crossings, mut transits) = (BTreeMap::new(), BTreeMap::new());
    for (from, to) in
        topology.node_ids().flat_map(|from| topology.node_ids().map(move |to| (from, to)))
    {
        for (step, hop) in plan.walker().request(from, to).into_iter().flatten().enumerate() {
            let ends = (topology.name(hop.from.device), topology.name(hop.to.device));
            *crossings.entry(ends).or_insert(0) += 1;
            *transits.entry(ends.0).or_insert(0) += u64::from(step > 0);
        }
    }
    let mut carried = BTreeMap::new();
    for row in rows(&report, LinkKind::Srio) {
        *carried.entry((row.from.as_str(), row.to.as_str())).or_insert(0) += row.write_bytes;
    }
    for (ends, bytes) in carried {
        assert_carries(bytes, crossings.get(&ends).unwrap_or(&0) * ALL_SIZES);
    }
    for node in &report.nodes {
        let least = transits[node.name.as_str()] * ALL_SIZES / 256;
        assert!(
            (least..=least * 11 / 10).contains(&node.forwarded_packets),
            "{node:?}, not {least}"
        );
    }
    assert!(transits.values().any(|&count| count > 0));
    assert_eq!(total(&report, LinkKind::Srio, |row| row.read_bytes), 0);
    assert_eq!(total(&report, LinkKind::Hyperlink, |row| row.packets), 0);
}

#[test]
fn all_pairs_within_a_soc_stay_off_the_links() {
    let sandbox = sandbox_with(&["all_pairs"]);
    let job = format!("--sim cartridge --mca btl ^tcp -host c1n2 -np 4 {ALL_PAIRS}");
    let report = report_of(&sandbox, &job, &format!("checked {ALL_SIZES}\n").repeat(4));
    assert!(report.links.iter().all(|row| row.packets == 0));
}

#[test]
fn all_pairs_through_a_switch() {
    let sandbox = sandbox_with(&["all_pairs"]);
    let job = format!("--sim star-8 --mca btl self,srio -host c1n2,c2n1,c2n4 -np 3 {ALL_PAIRS}");
    let report = report_of(&sandbox, &job, &format!("checked {ALL_SIZES}\n").repeat(3));
    for row in &report.links {
        let is_used =
            ["c1n2", "c2n1", "c2n4"].iter().any(|&node| node == row.from || node == row.to);
        assert_carries(row.write_bytes, if is_used { 2 * ALL_SIZES } else { 0 });
    }
}

#[test]
fn nodes_outside_the_job_forward_for_scattered_cartridges() {
    let sandbox = sandbox_with(&["all_pairs"]);
    let hosts = ["c1", "c15", "c44"]
        .map(|cartridge| [1, 2, 3, 4].map(|n| format!("{cartridge}n{n}")))
        .concat();
    let job = format!(
        "--sim moonshot-180 --mca btl self,srio -host {} -np 12 ./all_pairs 40000",
        hosts.join(",")
    );
    let report = report_of(&sandbox, &job, &"checked 74564\n".repeat(12));
    let outsiders = || report.nodes.iter().filter(|node| !hosts.contains(&node.name));
    assert!(outsiders().any(|node| node.forwarded_packets > 0));
    assert!(
        outsiders().any(|node| node.register_accesses == 0),
        "only those needed are brought up"
    );
}

#[test]
fn a_diagonal_goes_both_ways_round_through_nodes_with_no_rank() {
    let sandbox = sandbox_with(&["stream"]);
    let job = "--sim cartridge --mca btl self,hlink -host c1n1,c1n3 -np 2 ./stream 1 4194304";
    let report = report_of(&sandbox, job, "received 1");
    for relay in ["c1n2", "c1n4"] {
        let pushed = report.link(LinkKind::Hyperlink, "c1n1", relay).unwrap().write_bytes;
        let pulled = report.link(LinkKind::Hyperlink, "c1n3", relay).unwrap().read_bytes;
        assert!((40..60).contains(&(100 * pushed / (4 << 20))), "{pushed} bytes by {relay}");
        assert!(pulled >= pushed * 97 / 100);
    }
}

#[test]
fn neighbours_stripe_over_both_transports_and_read_nothing() {
    let sandbox = sandbox_with(&["stream"]);
    let report = report_of(&sandbox, "--sim evm-pair -np 2 ./stream 2 4194304", "received 2");
    let written = |kind| report.link(kind, "c1n1", "c1n2").unwrap().write_bytes;
    assert!(written(LinkKind::Srio) > 1 << 20 && written(LinkKind::Hyperlink) > 1 << 20);
    assert_carries(written(LinkKind::Srio) + written(LinkKind::Hyperlink), 8 << 20);
    assert!(report.links.iter().all(|row| row.read_bytes == 0));
}

#[test]
fn the_report_has_the_documented_shape_even_when_the_job_fails() {
    let sandbox = sandbox_with(&[]);
    sandbox.run("mpirun --sim evm-pair --sim-report report.json -np 2 false").exits_with(1);
    let report: serde_json::Value = sandbox.read_json("report.json");
    let first = serde_json::json!({
        "kind": "srio", "from": "c1n1", "port": 0, "to": "c1n2",
        "write_bytes": 0, "read_bytes": 0, "packets": 0
    });
    assert_eq!(report["links"][0], first);
    assert_eq!(report["links"][3]["kind"], "hyperlink");
    assert_eq!(report["nodes"][1]["name"], "c1n2");
    assert!(
        ["register_accesses", "edma_bytes", "forwarded_packets"]
            .iter()
            .all(|key| report["nodes"][0][key].is_u64())
    );
}

/// Shortest paths put 8 blocks on the average link.
#[test]
fn an_alltoall_loads_the_links_of_a_torus_alike() {
    const BLOCK: u64 = (4 << 20) / 16;
    let job = format!("--sim torus-16 --mca btl self,srio -np 16 ./one_alltoall {BLOCK}");
    let report = report_of(&sandbox_with(&["one_alltoall"]), &job, "checked");
    let busiest = report.links.iter().map(|row| row.write_bytes + row.read_bytes).max().unwrap();
    println!("{:.3} blocks on the busiest link", busiest as f64 / BLOCK as f64);
    assert_carries(busiest, 8 * BLOCK);
}

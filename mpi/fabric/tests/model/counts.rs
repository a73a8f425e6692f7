//! What traffic costs, by the model's counters. `--nocapture` shows the figures.

use k2mpi_fabric::Config;
use k2mpi_model::{LinkKind, Report};

use crate::job::{hlink, srio, start};
use crate::rig::TWIN;

const MESSAGES: usize = 100_000;

/// An 8-byte message, behind its match header.
const SHORT: usize = 8 + 16;

const LONG: usize = 4 << 20;

/// The counters for `count` messages from the first of two ranks. No node monitor runs meanwhile.
fn measure(source: &str, nodes: [u16; 2], config: &Config, count: usize, bytes: usize) -> Report {
    let (rig, mut job) = start(source, 0, &nodes, config);
    let before = rig.cluster.report();
    job.skips_turns = false;
    (0..count).for_each(|_| job.post(0, 1, bytes));
    while !job.is_finished() {
        job.round().unwrap();
    }
    rig.cluster.settle();
    rig.cluster.report().since(&before)
}

fn bytes_on_links(report: &Report) -> u64 {
    report.links.iter().map(|link| link.write_bytes + link.read_bytes).sum()
}

fn written(report: &Report, kind: LinkKind, from: &str, to: &str) -> f64 {
    report.link(kind, from, to).unwrap().write_bytes as f64
}

#[test]
fn short_messages_between_neighbours_cost_little_and_read_nothing() {
    for (name, config) in [("hlink", hlink()), ("srio", srio()), ("both", Config::default())] {
        let report = measure("cartridge", [0, 1], &config, MESSAGES, SHORT);
        let each = |count: u64| count as f64 / MESSAGES as f64;
        let bytes = each(bytes_on_links(&report));
        let accesses = each(report.nodes.iter().map(|node| node.register_accesses).sum());
        let [sender, receiver] = [0, 1].map(|node| each(report.nodes[node].lsu_commands));
        println!(
            "{name}: {bytes:.2} bytes, {accesses:.4} register accesses, {sender:.4} + {receiver:.4} LSU commands"
        );
        assert!(report.links.iter().all(|link| link.read_bytes == 0));
        assert!(bytes <= 65.0);
        if config.hlink {
            assert!(accesses <= 0.01);
        } else {
            assert!(sender == 1.0 && receiver < 0.01);
        }
    }
}

#[test]
fn long_messages_are_nearly_all_payload() {
    for (name, config) in [("hlink", hlink()), ("srio", srio()), ("both", Config::default())] {
        let report = measure("cartridge", [0, 1], &config, 1, LONG);
        let payload = LONG as f64 / bytes_on_links(&report) as f64;
        println!("{name}: {:.2}% payload", 100.0 * payload);
        assert!((0.99..1.0).contains(&payload));
        assert!(report.links.iter().all(|link| link.read_bytes == 0));
    }
}

#[test]
fn edma_carries_long_fragments_and_the_cpu_short_ones() {
    assert!(measure("evm-pair", [0, 1], &hlink(), 1, LONG).nodes[0].edma_bytes >= LONG as u64);
    assert_eq!(measure("evm-pair", [0, 1], &hlink(), 100, 4000).nodes[0].edma_bytes, 0);
}

#[test]
fn a_diagonal_goes_half_each_way_round() {
    let report = measure("cartridge", [0, 2], &hlink(), 1, LONG);
    for relay in ["c1n2", "c1n4"] {
        let part = written(&report, LinkKind::Hyperlink, "c1n1", relay) / LONG as f64;
        let fetched = report.link(LinkKind::Hyperlink, "c1n3", relay).unwrap().read_bytes as f64
            / LONG as f64;
        println!("by {relay}: {:.1}% written, {:.1}% read", 100.0 * part, 100.0 * fetched);
        assert!((0.49..0.51).contains(&part) && (0.49..0.53).contains(&fetched));
    }
}

#[test]
fn both_ports_to_one_neighbour_carry_half() {
    let report = measure(TWIN, [0, 1], &hlink(), 1, LONG);
    let links = report.links.iter().filter(|link| link.from == "c1n1");
    let parts = links.map(|link| link.write_bytes as f64 / LONG as f64);
    assert_eq!(parts.filter(|part| (0.49..0.51).contains(part)).count(), 2);
}

#[test]
fn hyperlink_and_srio_share_in_proportion_to_their_bandwidth() {
    // In bytes a microsecond: four lanes of Hyperlink at 8/9, and SRIO's at 8/10.
    for (source, hyperlink, srio) in [("cartridge", 2777.0, 312.0), ("evm-pair", 1388.0, 2000.0)] {
        let report = measure(source, [0, 1], &Config::default(), 1, LONG);
        let part = written(&report, LinkKind::Srio, "c1n1", "c1n2") / LONG as f64;
        println!("{source}: {:.1}% by SRIO", 100.0 * part);
        assert!((part - srio / (hyperlink + srio)).abs() < 0.01);
    }
    let unstriped =
        measure("cartridge", [0, 1], &Config { stripe: false, ..Config::default() }, 1, LONG);
    assert_eq!(written(&unstriped, LinkKind::Srio, "c1n1", "c1n2"), 0.0);
}

#[test]
fn the_nodes_between_forward_srio_and_touch_no_register() {
    let report = measure("cartridge", [0, 2], &srio(), 1, LONG);
    let between = [&report.nodes[1], &report.nodes[3]];
    assert!(between.iter().map(|node| node.forwarded_packets).sum::<u64>() >= LONG as u64 / 256);
    assert!(between.iter().all(|node| node.register_accesses == 0));
}

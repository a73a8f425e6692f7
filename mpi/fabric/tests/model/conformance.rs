//! The BTL contract, on every kind of rail and endpoint.

use k2mpi_btl::{Btl, MIN_FRAGMENT, Peer};
use k2mpi_conformance::Rng;
use k2mpi_fabric::Config;
use k2mpi_k2h::arena;

use crate::job::{hlink, pooled, spread, srio, start};
use crate::rig::{Rig, SWITCH_CHAIN, TWIN};

/// Two seeds try each of the model's behaviours both ways, and three try each board. An emulated
/// ARM has time for only two.
const LEAST_SEEDS: u64 = if cfg!(target_arch = "arm") { 2 } else { 3 };
const SEEDS: u64 = if cfg!(target_arch = "arm") { 2 } else { 12 };

/// Runs the whole suite on a job of ranks that all reach each other.
fn conform(source: &str, nodes: &[u16], config: &Config) {
    let seeds = (SEEDS * 4 / nodes.len() as u64).clamp(LEAST_SEEDS, SEEDS);
    for seed in 0..seeds {
        println!("seed {seed}");
        let (mut rig, mut job) = start(source, seed, nodes, config);
        k2mpi_conformance::conform(&mut job, &mut rig, seed);
        assert_eq!(*rig.warnings.lock().unwrap(), [""; 0]);
    }
}

macro_rules! suites {
    ($($name:ident: $source:expr, $nodes:expr, $config:expr;)+) => {$(
        #[test]
        fn $name() {
            conform($source, &$nodes, &$config);
        }
    )+};
}

fn tiny() -> Config {
    Config { ring_bytes: 2048, dma_threshold: 100, pipeline_depth: 1, ..Config::default() }
}

suites! {
    one_node: "evm-pair", [0, 0, 0], Config::default();
    hlink_neighbours: "evm-pair", [0, 1], hlink();
    hlink_without_edma: "cartridge", spread(4, 1), Config { pipeline_depth: 0, ..hlink() };
    hlink_both_ports: TWIN, [0, 1], hlink();
    hlink_triangle: "triangle", spread(3, 1), hlink();
    hlink_diagonal_through_idle_nodes: "cartridge", [0, 2], hlink();
    hlink_four_ranks_a_node: "cartridge", spread(4, 4), hlink();
    srio_neighbours: "evm-pair", [0, 1], srio();
    srio_forwarded_by_idle_nodes: "moonshot-12", [0, 6, 11], srio();
    srio_torus: "torus-16", spread(16, 1), srio();
    srio_star: "star-8", spread(8, 1), srio();
    srio_switch_chain: SWITCH_CHAIN, spread(4, 1), srio();
    srio_four_ranks_a_node: "moonshot-12", spread(12, 4), srio();
    srio_with_a_pool: "mesh-4", spread(4, 1), pooled(2);
    srio_with_no_pool: "mesh-4", spread(4, 1), pooled(0);
    srio_sharing_lsus: "evm-pair", spread(2, 10), srio();
    multi_rail_neighbours: "evm-pair", [0, 1], Config::default();
    multi_rail_without_striping: "cartridge", spread(4, 1), Config { stripe: false, ..Config::default() };
    multi_rail_cartridge: "cartridge", [3, 1, 0, 2], Config::default();
    multi_rail_smallest_rings: "cartridge", spread(4, 1), tiny();
    multi_rail_four_ranks_a_node: "moonshot-12", spread(12, 4), Config::default();
    multi_rail_unevenly_placed: "moonshot-12", [5, 0, 2, 0, 9, 5, 0, 4], Config::default();
    multi_rail_oversubscribed: "cartridge", spread(4, 10), Config::default();
}

#[test]
fn hlink_reaches_only_its_own_cartridge() {
    let (_rig, job) = start("moonshot-12", 0, &spread(12, 1), &hlink());
    assert_eq!(job.pairs().len(), 12 * 3);
    assert!(job.pairs().iter().all(|(a, b)| a / 4 == b / 4));
}

#[test]
fn a_peer_that_connects_late_finds_its_fragments_waiting() {
    for (to, config) in
        [(0, Config::default()), (1, hlink()), (2, hlink()), (2, srio()), (2, Config::default())]
    {
        let rig = Rig::new("cartridge", 1);
        let [mut early, mut late] = [0, 1].map(|rank| rig.open(&[0, to], rank, &config, 0..64));
        early.connect(Peer(1), &late.address()).unwrap();
        early.reserve(Peer(1), 5).unwrap().unwrap().copy_from_slice(b"early");
        early.commit(Peer(1)).unwrap();
        rig.cluster.settle();
        late.connect(Peer(0), &early.address()).unwrap();
        assert_eq!(late.peek(&mut ()).unwrap().unwrap().bytes, b"early");
    }
}

#[test]
fn leased_memory_may_hold_anything() {
    let mut rig = Rig::new("cartridge", 2);
    let mut rng = Rng::new(2);
    for node in 0..4 {
        let bus = rig.cluster.soc(node);
        for offset in (0..arena::STATUS.start).chain(arena::LEASES.start..16 << 20).step_by(64) {
            (0..2).for_each(|word| {
                bus.arena().store(&bus, offset + 4 * word, rng.below(1 << 31) as u32)
            });
        }
    }
    // Each job after the first finds the well-formed fragments and credits of the one before.
    for count in [40, 3, 40, 1] {
        let mut job = rig.job(&spread(4, 1), &Config::default());
        job.post_all_pairs(count, 100_000);
        job.run(&mut rig).unwrap();
        job.idle(&mut rig, std::time::Duration::from_millis(30)).unwrap();
    }
}

#[test]
fn two_jobs_run_side_by_side() {
    let mut rig = Rig::new("cartridge", 3);
    let [mut first, mut second] =
        [0..32, 32..64].map(|shares| rig.job_in(&spread(4, 4), &Config::default(), shares));
    first.post_all_pairs(4, 100_000);
    second.post_all_pairs(4, 100_000);
    first.run_with(&mut rig, |_, _| _ = second.round().unwrap()).unwrap();
    second.run(&mut rig).unwrap();
}

#[test]
fn ranks_with_different_settings_use_the_smaller() {
    let rig = Rig::new("evm-pair", 4);
    let modest = Config { ring_bytes: 16 << 10, eager_limit: 1000, ..hlink() };
    let [a, b] =
        [(0, hlink()), (1, modest)].map(|(rank, config)| rig.open(&[0, 1], rank, &config, 0..64));
    let reach = a.query(&b.address()).unwrap();
    assert_eq!((reach.max_fragment, reach.eager_limit), (4096, 1000));
    assert_eq!(b.query(&a.address()), Some(reach));
}

#[test]
fn nodes_with_different_plans_are_caught() {
    let mut rig = Rig::new("evm-pair", 5);
    rig.provision(|plan| plan.fabric += u64::from(plan.node.0));
    let [mut a, b] = [0, 1].map(|rank| rig.open(&[0, 1], rank, &Config::default(), 0..64));
    assert!(a.query(&b.address()).is_some());
    let error = a.connect(Peer(1), &b.address()).unwrap_err().to_string();
    assert!(error.contains("provision both from the same topology file"), "{error}");
}

#[test]
fn misuse_and_damaged_addresses_are_errors() {
    let rig = Rig::new("cartridge", 6);
    let [mut a, b] = [0, 1].map(|rank| rig.open(&[0, 2], rank, &Config::default(), 0..64));
    let address = b.address();
    assert!(a.reserve(Peer(1), 8).is_err());
    assert_eq!(a.query(&a.address()), None);
    for at in 0..address.len() {
        a.query(&address[..at]);
        for damage in [0x01, 0x80, 0xFF] {
            let mut damaged = address.clone();
            damaged[at] ^= damage;
            let attr = a.query(&damaged);
            assert!(attr.is_none_or(|attr| attr.max_fragment >= MIN_FRAGMENT), "byte {at}");
        }
    }
    assert!(a.connect(Peer(1), b"nonsense").is_err());
    a.connect(Peer(1), &address).unwrap();
    assert!(a.connect(Peer(1), &address).is_err());
    assert!(a.reserve(Peer(1), 0).is_err() && a.reserve(Peer(1), 1 << 20).is_err());
}

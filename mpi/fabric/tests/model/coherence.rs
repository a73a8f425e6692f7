//! The snoop tests, and the cache maintenance that follows from them.

use std::time::Duration;

use k2mpi_btl::{Peer, PutSource, Rdma, StoreStatus, StridedRange};
use k2mpi_bus::Bus;
use k2mpi_fabric::{LinkTester, WriteOrder};
use k2mpi_k2h::coherence::Coherence::{self, Maintained, Snooped};
use k2mpi_k2h::coherence::Master;
use k2mpi_k2h::{Node, arena, dsp};
use k2mpi_model::{Config, Dsp, Generation, InjectedFault, LinkKind, Mapping};

use crate::job::{hlink, srio};
use crate::rig::Rig;

fn board(generation: Generation, seed: u64) -> Config {
    Config { generation, ..Config::stepped(seed) }
}

/// The results of a node's snoop tests of EDMA, SRIO and Hyperlink.
fn snooping(rig: &Rig, node: usize) -> [Option<Coherence>; 3] {
    Master::ALL.map(|master| rig.owners[node].status().coherence(master))
}

fn remap(rig: &Rig, mapping: Mapping) {
    (0..rig.plan.nodes().len()).for_each(|node| rig.cluster.soc(node).set_mapping(mapping));
}

fn dirty_the_first_lease(rig: &Rig) {
    for soc in [0, 1].map(|node| rig.cluster.soc(node)) {
        let arena = soc.arena();
        let lines = (arena::LEASES.start..).step_by(64).take(1 << 14);
        lines.for_each(|line| arena.store_unmaintained(line, line));
    }
}

fn exchange(rig: &mut Rig, config: &k2mpi_fabric::Config) -> bool {
    let mut job = rig.job(&[0, 1], config);
    job.post_all_pairs(30, 100_000);
    job.run(rig).is_ok()
}

#[test]
fn each_master_is_found_as_its_board_has_it_whatever_is_evicted() {
    for (generation, expected) in [
        (Generation::Sdk, [Snooped; 3]),
        (Generation::M800, [Snooped, Snooped, Maintained]),
        (Generation::Mainline, [Maintained; 3]),
    ] {
        for seed in 0..if cfg!(target_arch = "arm") { 2 } else { 100 } {
            let rig = Rig::with("cartridge", board(generation, seed));
            for node in 0..4 {
                assert_eq!(snooping(&rig, node), expected.map(Some), "{generation}, seed {seed}");
            }
        }
    }
}

#[test]
fn a_node_so_busy_that_every_line_is_evicted_does_not_seem_to_snoop_hyperlink() {
    for generation in [Generation::M800, Generation::Mainline] {
        let mut rig = Rig::unowned("evm-pair", board(generation, 0));
        rig.owners = (0..2).map(|node| rig.owner(node, |_| ())).collect();
        let soc = rig.cluster.soc(0);
        let evict_all = || {
            for line in arena::STATUS.step_by(64).take(2048) {
                soc.invalidate(soc.arena().slice(line, 4).unwrap());
            }
        };
        while !rig.owners.iter().all(Node::is_settled) {
            for owner in &mut rig.owners {
                owner.poll();
                soc.delay(Duration::from_millis(1));
                evict_all();
            }
        }
        assert_eq!(snooping(&rig, 0)[2], Some(Maintained), "{generation}");
    }
}

#[test]
fn a_switch_serves_for_the_snoop_test_of_srio() {
    let rig = Rig::with("star-8", board(Generation::Sdk, 0));
    assert_eq!(snooping(&rig, 0), [None, Some(Snooped), None]);
}

#[test]
fn a_mapping_that_is_not_snooped_is_found_out_whatever_mpax_says() {
    for mapping in [Mapping::InnerShareable, Mapping::Alias] {
        let mut rig = Rig::unowned("evm-pair", board(Generation::Sdk, 1));
        remap(&rig, mapping);
        rig.provision(|_| ());
        assert_eq!(snooping(&rig, 0), [Some(Maintained); 3]);
        assert!(exchange(&mut rig, &hlink()) && exchange(&mut rig, &srio()));
    }
}

#[test]
fn an_inner_shareable_mapping_with_no_maintenance_does_not_work() {
    for config in [hlink(), srio()] {
        let mut rig = Rig::with("evm-pair", board(Generation::Sdk, 2));
        remap(&rig, Mapping::InnerShareable);
        assert!(!exchange(&mut rig, &config));
    }
}

#[test]
fn snoop_test_results_do_not_outlast_a_reboot_although_memory_does() {
    let mut rig = Rig::with("evm-pair", board(Generation::Sdk, 3));
    (0..2).for_each(|node| rig.cluster.inject(node, InjectedFault::Reboot).unwrap());
    remap(&rig, Mapping::InnerShareable);
    rig.provision(|_| ());
    assert_eq!(snooping(&rig, 1), [Some(Maintained); 3]);
}

#[test]
fn hyperlink_is_tested_once_its_neighbour_has_an_owner() {
    let mut rig = Rig::with("evm-pair", board(Generation::Sdk, 4));
    let owner = |rig: &Rig, node| rig.owner(node, |plan| plan.fabric += 1);
    rig.owners = vec![owner(&rig, 0)];
    let settle = |rig: &mut Rig| (0..2000).for_each(|_| rig.pass(Duration::from_millis(1)));
    settle(&mut rig);
    assert_eq!(rig.ports_down(), []);
    assert_eq!(snooping(&rig, 0), [Some(Snooped), Some(Snooped), None]);

    rig.owners.push(owner(&rig, 1));
    settle(&mut rig);
    assert_eq!([0, 1].map(|node| snooping(&rig, node)), [[Some(Snooped); 3]; 2]);
}

#[test]
fn lines_that_a_leases_last_user_left_dirty_spoil_no_fragment() {
    for config in [hlink(), srio()] {
        let mut rig = Rig::with("evm-pair", board(Generation::Mainline, 5));
        dirty_the_first_lease(&rig);
        let mut job = rig.job(&[0, 1], &config);
        let before = rig.now();
        job.post_all_pairs(200, 20_000);
        job.run(&mut rig).unwrap();
        assert!(rig.now() - before < Duration::from_secs(1), "a fragment had to be sent again");
    }
}

#[test]
fn lines_that_a_leases_last_user_left_dirty_spoil_no_link_test() {
    let rig = Rig::with("evm-pair", board(Generation::Mainline, 5));
    dirty_the_first_lease(&rig);
    let [mut sender, mut receiver] =
        [0, 1].map(|node| LinkTester::new(rig.lease(node, 0..8), false));
    let srio = rig.plan.nodes()[0].srio.as_ref().unwrap();
    let (route, destination) = (srio.routes[0], srio.destination(&srio.routes[0]));
    sender.try_srio(&[(route.to, destination, receiver.open_inbox())]);
    assert_eq!(receiver.try_srio(&[]), [WriteOrder::InOrder]);
}

#[test]
fn a_diagonal_fetches_each_fragment_once_where_edma_does_not_snoop() {
    let mut rig = Rig::with("cartridge", board(Generation::Mainline, 6));
    let (mut job, before) = (rig.job(&[0, 2], &hlink()), rig.cluster.report());
    (0..100).for_each(|_| job.post(0, 1, 3000));
    job.run(&mut rig).unwrap();
    let links = rig.cluster.report().since(&before).links;
    let links = links.iter().filter(|link| link.kind == LinkKind::Hyperlink);
    let read: u64 = links.map(|link| link.read_bytes).sum();
    assert!((300_000..400_000).contains(&read), "{read} bytes were read");
}

#[test]
fn a_node_that_does_not_snoop_takes_no_stores_but_writes_to_others() {
    const BYTES: usize = 10_000;
    let mut rig = Rig::unowned("evm-pair", board(Generation::Sdk, 8));
    rig.cluster.soc(0).set_mapping(Mapping::InnerShareable);
    rig.provision(|_| ());
    let mut job = rig.job(&[0, 1], &hlink());
    let [(_, refused), (start, window)] = [0, 1].map(|rank| {
        let start = job.ranks[rank].allocate(BYTES).unwrap().as_ptr();
        (start, job.ranks[rank].open_window(start, BYTES))
    });
    assert!(!job.ranks[0].allows_stores(&refused.unwrap()));

    let patch = StridedRange { offset: 0, len: BYTES, count: 1, stride: 0 };
    let source = PutSource { lendable: None, read: &|_, room| room.fill(7) };
    // SAFETY: no source is read in place.
    let stored = unsafe { job.ranks[0].store(Peer(1), &window.unwrap(), patch, source, 0) };
    assert!(matches!(stored, StoreStatus::Started { bytes: BYTES, .. }));
    job.idle(&mut rig, Duration::from_millis(20)).unwrap();
    // SAFETY: the window has that many bytes, and nothing more lands in it.
    assert!(unsafe { std::slice::from_raw_parts(start, BYTES) } == [7; BYTES]);
}

#[test]
fn a_dsp_leaves_reset_behind_a_barrier() {
    let rig = Rig::unowned("evm-pair", board(Generation::Sdk, 9));
    let (soc, (address, words)) = (rig.cluster.soc(0), Dsp::stand_in(1));
    let filled =
        dsp::Image { entry: dsp::LOCAL_MEMORY.start, segments: vec![(address, words.into())] };
    // SAFETY: the stand-in runs nothing by itself.
    unsafe { dsp::boot(&soc, 3, &filled) }.unwrap();
    rig.cluster.settle();
    assert_eq!(rig.cluster.take_booted_dsps(1).len(), 1);
}

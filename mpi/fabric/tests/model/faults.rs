//! Wrong tables lose data, and faults of the links lose none.

use std::time::Duration;

use k2mpi_conformance::{Failure, Rng};
use k2mpi_fabric::Config;
use k2mpi_k2h::plan::NodeId;
use k2mpi_k2h::{PortState, map};
use k2mpi_model::{InjectedFault, LinkKind};
use k2mpi_srio::Forwarding;

use crate::job::{hlink, pooled, spread, srio, start};
use crate::rig::{Rig, TWIN};

const RING: [(&str, &str); 4] =
    [("c1n1", "c1n2"), ("c1n2", "c1n3"), ("c1n3", "c1n4"), ("c1n4", "c1n1")];

#[test]
fn a_wrong_forwarding_entry_loses_the_data() {
    let mut rig = Rig::new("cartridge", 0);
    let hops = rig.plan.walker().request(NodeId(0), NodeId(2)).unwrap();
    let (id, via) = (rig.plan.nodes()[2].srio.as_ref().unwrap().id, hops[0].to.device.node());
    rig.provision(|plan| {
        let forward = &mut plan.srio.as_mut().unwrap().forward;
        forward.retain(|entry| Some(plan.node) != via || !(entry.lo..=entry.hi).contains(&id));
    });
    let mut job = rig.job(&[0, 2], &srio());
    job.post(0, 1, 100);
    assert_eq!(job.run(&mut rig), Err(Failure::Stalled(1)));
}

#[test]
fn a_wrong_segment_loses_the_data() {
    // To a neighbour, where leases start in segment 2, and across a diagonal, in segments 0 and 1.
    for (to, wrong) in [(1, 2..3), (2, 0..2)] {
        let mut rig = Rig::new("cartridge", 0);
        rig.provision(|plan| {
            let port = plan.hyperlink.as_mut().unwrap().ports[1].as_mut().unwrap();
            port.segments[wrong.clone()].iter_mut().for_each(|segment| segment.offset += 32 << 20);
        });
        let mut job = rig.job(&[0, to], &hlink());
        job.post(0, 1, 100);
        assert_eq!(job.run(&mut rig), Err(Failure::Stalled(1)));
    }
}

#[test]
fn cutting_the_only_link_is_an_error_that_names_it() {
    for (kind, config, port) in
        [(LinkKind::Hyperlink, hlink(), "Hyperlink"), (LinkKind::Srio, srio(), "SRIO")]
    {
        let message = format!(
            "rank 1 on c1n2 is cut off: the link from c1n1 ({port} port 0) to c1n2 is down"
        );
        let (mut rig, mut job) = start("evm-pair", 1, &[0, 1], &config);
        job.skips_turns = false;
        rig.cluster.cut(kind, "c1n1", "c1n2", 100_000).unwrap();
        job.post(0, 1, 1 << 20);
        let start = rig.now();
        let Err(Failure::Link(error)) = job.run(&mut rig) else { panic!("the job went on") };
        let reverse = "rank 0 on c1n1 is cut off: the link from c1n2";
        assert!(error == message || error.starts_with(reverse), "{error}");
        assert!(rig.now() - start < Duration::from_secs(5));
    }
}

#[test]
fn a_cut_beyond_both_ends_own_ports_is_an_error_too() {
    let mut rig = Rig::new("moonshot-12", 2);
    let (plan, nodes) = (rig.plan.clone(), rig.plan.nodes());
    let routes = nodes[1..]
        .iter()
        .map(|to| (to.node.0, plan.walker().request(nodes[0].node, to.node).unwrap()));
    let (to, hops) = routes.max_by_key(|(_, hops)| hops.len()).unwrap();
    assert!(hops.len() >= 3);
    let [a, b] = [hops[1].from, hops[1].to].map(|end| plan.topology().name(end.device));
    let mut job = rig.job(&[0, to], &srio());
    rig.cluster.cut(LinkKind::Srio, a, b, 1000).unwrap();
    job.post(0, 1, 100_000);
    let Err(Failure::Link(error)) = job.run(&mut rig) else { panic!("the job went on") };
    assert!(error.contains("an SRIO link on the way between"), "{error}");
}

#[test]
fn cutting_any_one_link_of_a_cartridge_loses_nothing() {
    for (seed, (a, b)) in (0..24).zip(RING.into_iter().cycle()) {
        for kind in [LinkKind::Hyperlink, LinkKind::Srio] {
            println!("seed {seed}, {kind} between {a} and {b}");
            let (mut rig, mut job) =
                start("cartridge", seed, &spread(4, 1 + seed as usize / 20), &Config::default());
            rig.cluster.cut(kind, a, b, Rng::new(seed).length(40_000) as u64).unwrap();
            job.post_all_pairs(20, 200_000);
            job.pairs().into_iter().for_each(|(from, to)| job.post(from, to, 500_000));
            assert_eq!(job.run(&mut rig), Ok(()));

            job.idle(&mut rig, Duration::from_millis(30)).unwrap();
            let warnings = rig.warnings.lock().unwrap();
            // A link that the plan leaves idle never carries the bytes that would cut it.
            if rig.ports_down().is_empty() {
                assert!(kind == LinkKind::Srio && warnings.is_empty());
                continue;
            }
            assert!(warnings.iter().any(|it| it.contains(a) && it.contains(b)), "{warnings:?}");
            assert!(warnings.len() <= 2 * job.ranks.len(), "{warnings:?}");
        }
    }
}

#[test]
fn a_diagonal_goes_the_other_way_round_and_a_twin_uses_its_other_port() {
    for (seed, (a, b)) in (0..8).zip(RING.into_iter().cycle()) {
        let (mut rig, mut job) = start("cartridge", seed, &[0, 2], &hlink());
        rig.cluster.cut(LinkKind::Hyperlink, a, b, seed * 30_000).unwrap();
        job.post_all_pairs(50, 200_000);
        assert_eq!(job.run(&mut rig), Ok(()), "seed {seed}");

        let (mut rig, mut job) = start(TWIN, seed, &[0, 1], &hlink());
        job.post_all_pairs(50, 200_000);
        let inject = |rig: &mut Rig, round| {
            if round == 3 {
                rig.cluster.inject(0, InjectedFault::UncorrectableEcc(seed as u8 % 2)).unwrap();
            }
        };
        assert_eq!(job.run_with(&mut rig, inject), Ok(()), "seed {seed}");
    }
}

#[test]
fn a_rail_that_comes_back_is_used_again() {
    let (mut rig, mut job) = start("evm-pair", 3, &[0, 1], &Config::default());
    for kind in [LinkKind::Hyperlink, LinkKind::Srio].repeat(3) {
        rig.cluster.cut(kind, "c1n1", "c1n2", 200_000).unwrap();
        job.post_all_pairs(60, 200_000);
        job.post(0, 1, 1 << 20);
        job.run(&mut rig).unwrap();
        assert_eq!(rig.ports_down().len(), 2);

        rig.cluster.mend(kind, "c1n1", "c1n2").unwrap();
        rig.run_until(|rig| rig.ports_down().is_empty());
        job.idle(&mut rig, Duration::from_millis(50)).unwrap();
        let before = rig.cluster.report();
        job.post(0, 1, 1 << 20);
        job.run(&mut rig).unwrap();
        let report = rig.cluster.report().since(&before);
        assert!(report.link(kind, "c1n1", "c1n2").unwrap().write_bytes > 400_000);
    }
    assert_eq!(rig.warnings.lock().unwrap().len(), 4, "each rank warns once of each link");
}

/// Runs all-pairs traffic while `faults` hit random nodes, and checks that the ports recover.
fn survive_faults(source: &str, nodes: &[u16], config: &Config, faults: &[InjectedFault]) {
    for seed in 0..64 / nodes.len() as u64 {
        println!("seed {seed}");
        let (mut rig, mut rng) = (Rig::new(source, seed), Rng::new(seed));
        let mut job = rig.job(nodes, config);
        job.post_all_pairs(240 / nodes.len(), 400_000 / nodes.len());
        let (mut left, count) = (5, rig.owners.len());
        let each_round = |rig: &mut Rig, _| {
            if left > 0 && rng.below(10) == 0 {
                left -= 1;
                rig.cluster.inject(rng.below(count), faults[rng.below(faults.len())]).unwrap();
            }
        };
        assert_eq!(job.run_with(&mut rig, each_round), Ok(()));
        job.idle(&mut rig, Duration::from_millis(20)).unwrap();
        rig.run_until(|rig| rig.ports_down().is_empty());
    }
}

const HYPERLINK_FAULTS: [InjectedFault; 4] = [
    InjectedFault::UncorrectableEcc(0),
    InjectedFault::UncorrectableEcc(1),
    InjectedFault::CorrectedEcc(0),
    InjectedFault::EdmaBusError,
];
const SRIO_FAULTS: [InjectedFault; 3] =
    [InjectedFault::StoppedPort(0), InjectedFault::StoppedPort(1), InjectedFault::LsuTimeout];

#[test]
fn hlink_alone_survives_ecc_and_edma_errors() {
    survive_faults("cartridge", &spread(4, 1), &hlink(), &HYPERLINK_FAULTS);
}

#[test]
fn srio_alone_survives_stopped_ports_and_lsu_timeouts() {
    survive_faults("cartridge", &spread(4, 1), &srio(), &SRIO_FAULTS);
}

#[test]
fn pooled_rings_survive_srio_faults() {
    survive_faults("cartridge", &spread(4, 1), &pooled(2), &SRIO_FAULTS);
}

#[test]
fn ranks_that_share_lsus_survive_lsu_timeouts() {
    survive_faults("evm-pair", &spread(2, 9), &srio(), &[InjectedFault::LsuTimeout]);
}

#[test]
fn a_loss_that_no_owner_sees_is_found_by_asking_the_peer() {
    for (seed, to) in (0..8).zip([1, 2].into_iter().cycle()) {
        let config = if seed < 4 { srio() } else { Config { full_rings: 0, ..srio() } };
        let (mut rig, mut job) = start("cartridge", seed, &[0, to], &config);
        job.post(0, 1, 100_000);
        job.run(&mut rig).unwrap();
        // The receiver's node forgets its ID for a while, and no port goes down.
        let bus = rig.cluster.soc(to.into());
        let (srio, forwarding) = (map::srio(&bus), map::srio(&bus).forwarding());
        srio.join(&Forwarding { id: 99, table: [None; _], ..forwarding });
        srio.port(0).enable(forwarding.size, 99);
        srio.port(1).enable(forwarding.size, 99);
        job.post(0, 1, 100);
        job.idle(&mut rig, Duration::from_millis(20)).unwrap();
        assert!(!job.is_finished());
        rig.provision(|_| ());
        assert_eq!(job.run(&mut rig), Ok(()), "seed {seed}");
    }
}

#[test]
fn multi_rail_endpoints_survive_all_faults_at_once() {
    let faults = [&HYPERLINK_FAULTS[..], &SRIO_FAULTS].concat();
    survive_faults("cartridge", &spread(4, 1), &Config::default(), &faults);
}

#[test]
fn traffic_resumes_through_a_node_that_has_rebooted() {
    for (seed, config) in (0..12).zip([hlink(), srio(), Config::default()].into_iter().cycle()) {
        let (mut rig, mut job) = start("cartridge", seed, &[0, 2], &config);
        job.post_all_pairs(100, 100_000);
        let reboot = |rig: &mut Rig, round| {
            for node in [1, 3].into_iter().filter(|_| round == 5) {
                rig.cluster.inject(node, InjectedFault::Reboot).unwrap();
                rig.owners[node] = rig.owner(node, |_| ());
            }
        };
        assert_eq!(job.run_with(&mut rig, reboot), Ok(()), "seed {seed}");
        assert!(rig.events.iter().any(|(_, event)| matches!(event.state, PortState::Down(_))));
    }
}

#[test]
fn a_relay_that_holds_another_plan_is_not_written_to() {
    let mut rig = Rig::new("cartridge", 4);
    rig.provision(|plan| plan.fabric += u64::from(plan.node.0 == 1));
    let before = rig.cluster.report();
    let mut job = rig.job(&[0, 2], &hlink());
    job.post_all_pairs(20, 100_000);
    job.run(&mut rig).unwrap();
    job.idle(&mut rig, Duration::from_millis(20)).unwrap();
    let report = rig.cluster.report().since(&before);
    assert_eq!(report.link(LinkKind::Hyperlink, "c1n1", "c1n2").unwrap().write_bytes, 0);
    let warnings = rig.warnings.lock().unwrap();
    assert!(warnings[0].starts_with("the relay c1n2 does not hold the job's plan"));
}

#[test]
fn a_silent_peer_is_not_a_failure() {
    let (mut rig, mut job) = start("cartridge", 5, &[0, 2], &Config::default());
    job.post(0, 1, 1 << 20);
    for _ in 0..600 {
        job.send(0, 1).unwrap();
        k2mpi_btl::Capabilities::sleep_limit(&mut job.ranks[0]);
        job.receive(0).unwrap();
        rig.pass(Duration::from_millis(100));
    }
    job.run(&mut rig).unwrap();
    assert!(rig.warnings.lock().unwrap().is_empty());
}

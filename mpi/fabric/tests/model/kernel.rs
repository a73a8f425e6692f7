//! Sharing the hardware with Linux: its SRIO driver's settings and recovery, and swallowed aborts.

use std::time::Duration;

use k2mpi_btl::{Peer, PutSource, Rdma, StoreStatus, StridedRange};
use k2mpi_bus::{Bus, BusAddress};
use k2mpi_conformance::contents;
use k2mpi_k2h::discover::{Snapshot, hyperlink_neighbour};
use k2mpi_k2h::plan::NodeId;
use k2mpi_k2h::{Board, Node, Port, PortError, PortState, map, reset};
use k2mpi_model::{Behaviour, Config, Generation, InjectedFault, Kernel, LinkKind};

use crate::job::{Job, hlink, spread, srio};
use crate::rdma::{PLAIN, Pattern, poll_all, put};
use crate::rig::Rig;

const SRIO: BusAddress = BusAddress(0x0290_0000);

/// Runs that each take one LSU command.
const RUN: usize = 1200;
const RUNS: usize = 60;

/// Each kernel with `keystone_rio`. In a 3.x kernel, LSUs 1 to 4 have 3, 2, 2 and 9 slots.
const TI_KERNELS: [Generation; 2] = [Generation::M800, Generation::Sdk];

fn provisioned(source: &str, generation: Generation, seed: u64) -> Rig {
    let behaviours = [Behaviour::HaltingLsus].into_iter().filter(|_| seed % 5 == 4).collect();
    let config = Config { generation, behaviours, ..Config::stepped(seed) };
    let mut rig = Rig::booted(source, config, None);
    rig.provision(|_| ());
    assert_eq!(rig.ports_down(), []);
    rig
}

/// A job of two ranks that both have `lsu`.
fn job_on(rig: &Rig, nodes: [u16; 2], lsu: u8) -> Job {
    rig.job_in(&nodes, &srio(), 8 * (lsu - 1)..8 * lsu)
}

/// Puts runs into a window of rank 1, and checks that they have arrived as soon as rank 0 says so.
fn put_to_window(job: &mut Job, rig: &mut Rig, mut each_round: impl FnMut(&mut Rig, usize)) {
    let len = 2 * RUN * RUNS;
    let start = job.ranks[1].allocate(len).unwrap();
    // SAFETY: the memory was just allocated, and is read only once the put has completed.
    unsafe { start.write_bytes(0, len) };
    let window = job.ranks[1].open_window(start.as_ptr(), len).unwrap();
    let bytes: Vec<_> = contents(0, 1, 0, RUN * RUNS).collect();
    let read = |at: usize, room: &mut [u8]| room.copy_from_slice(&bytes[at..][..room.len()]);
    let patch = StridedRange { offset: 0, len: RUN, count: RUNS, stride: 2 * RUN as isize };
    let (mut done, mut last) = (0, 0);
    while done < bytes.len() {
        let source = PutSource { lendable: None, read: &read };
        // SAFETY: no source is read in place.
        let stored = unsafe { job.ranks[0].store(Peer(1), &window, patch, source, done) };
        let StoreStatus::Started { bytes, ticket, .. } = stored else { panic!("{stored:?}") };
        (done, last) = (done + bytes, ticket);
    }
    for round in 0.. {
        assert!(round < 200_000, "the put never ends");
        if job.ranks[0].is_complete(Peer(1), last) {
            break;
        }
        each_round(rig, round);
        poll_all(job, rig, round as u64 / 16);
    }
    // SAFETY: as above.
    let memory = unsafe { std::slice::from_raw_parts(start.as_ptr(), len) };
    assert!(memory.chunks(2 * RUN).flat_map(|run| &run[..RUN]).eq(&bytes), "bytes are missing");
}

/// Injects a fault at many moments of a long message's RDMA, and of a put to a window. `fault` is
/// given the rounds since that moment.
fn inject_during_puts(source: &str, to: u16, fault: impl Fn(&mut Rig, usize)) {
    for (generation, lsu) in [(Generation::M800, 4), (Generation::M800, 2), (Generation::Sdk, 1)] {
        for when in 0..20 {
            println!("{generation}, LSU {lsu}, round {when}");
            let mut rig = provisioned(source, generation, when as u64);
            let mut job = job_on(&rig, [0, to], lsu);
            let each_round = |rig: &mut Rig, round: usize| {
                round.checked_sub(when / 2).into_iter().for_each(|since| fault(rig, since));
            };
            let runs = Pattern { len: RUN, stride: 2 * RUN as isize };
            put(&mut job, &mut rig, RUN * RUNS, [runs, PLAIN], each_round);
            put_to_window(&mut job, &mut rig, each_round);
        }
    }
}

/// The same with one injected fault. `choose` returns the node and the fault.
fn inject_once(source: &str, to: u16, choose: impl Fn(&Rig) -> (usize, InjectedFault)) {
    inject_during_puts(source, to, |rig, since| {
        if since == 0 {
            let (node, fault) = choose(rig);
            rig.cluster.inject(node, fault).unwrap();
        }
    });
}

#[test]
fn a_dropped_command_is_noticed_in_any_slot() {
    inject_once("evm-pair", 1, |_| (0, InjectedFault::LsuTimeout));
}

#[test]
fn a_failure_in_the_last_slots_to_be_used_is_noticed_at_once() {
    for before in 0..20 {
        let mut rig = provisioned("evm-pair", Generation::M800, before);
        let mut job = job_on(&rig, [0, 1], 4);
        (0..before).for_each(|_| job.post(0, 1, 8));
        job.run(&mut rig).unwrap();
        rig.cluster.inject(0, InjectedFault::LsuTimeout).unwrap();
        let start = rig.now();
        (0..=before).for_each(|_| job.post(0, 1, 8));
        job.run(&mut rig).unwrap();
        assert!(rig.now() - start < Duration::from_millis(100), "after {before} commands");
    }
}

#[test]
fn a_failure_that_another_rank_overwrites_is_noticed() {
    for seed in 0..16 {
        let mut rig = provisioned("evm-pair", TI_KERNELS[seed % 2], 5 * seed as u64);
        let mut job = job_on(&rig, [0, 1], 1);
        // The eighth lease has the same LSU as the first.
        let mut other = rig.job_in(&[0, 1], &srio(), 56..64);
        let runs = Pattern { len: RUN, stride: 2 * RUN as isize };
        put(&mut job, &mut rig, RUN * RUNS, [runs, PLAIN], |rig, round| {
            if round == seed / 2 {
                rig.cluster.settle();
                rig.cluster.inject(0, InjectedFault::LsuTimeout).unwrap();
            } else if round == seed / 2 + 1 {
                (0..20).for_each(|_| other.post(0, 1, 8));
                other.run(rig).unwrap();
            }
        });
    }
}

/// The node that forwards from the first node of a cartridge to the third, and its way out.
fn second_hop(rig: &Rig) -> (usize, u8) {
    let hop = rig.plan.walker().request(NodeId(0), NodeId(2)).unwrap()[1].from;
    (hop.device.node().unwrap().0.into(), hop.port)
}

#[test]
fn the_kernel_hides_no_loss_at_a_port_of_the_sender_or_of_a_node_between() {
    inject_once("evm-pair", 1, |_| (0, InjectedFault::StoppedPort(0)));
    inject_once("cartridge", 2, |rig| {
        let (node, port) = second_hop(rig);
        (node, InjectedFault::StoppedPort(port))
    });
}

#[test]
fn a_link_that_is_back_before_an_owner_polls_hides_no_loss() {
    inject_during_puts("evm-pair", 1, |rig, since| match since {
        0 => rig.cluster.cut(LinkKind::Srio, "c1n1", "c1n2", 0).unwrap(),
        1 => {
            rig.cluster.mend(LinkKind::Srio, "c1n1", "c1n2").unwrap();
            rig.cluster.settle();
        }
        _ => {}
    });
}

#[test]
fn a_kernel_driver_that_restarts_under_the_owner_hides_no_loss() {
    inject_once("cartridge", 2, |rig| (second_hop(rig).0, InjectedFault::Reboot));
}

#[test]
fn rings_are_repaired_promptly_even_if_the_kernel_does_recover_a_port() {
    for when in 0..16 {
        let mut rig = provisioned("evm-pair", TI_KERNELS[when % 2], when as u64);
        let mut job = job_on(&rig, [0, 1], 4);
        job.post_all_pairs(200, 20_000);
        let start = rig.now();
        let each_round = |rig: &mut Rig, round| {
            if round == when {
                // As the 3.x driver does when it finds that a link has come up late.
                (0..2).for_each(|node| rig.cluster.soc(node).write(SRIO + 0x1_B0A0, 1));
                rig.cluster.inject(0, InjectedFault::StoppedPort(0)).unwrap();
            }
        };
        assert_eq!(job.run_with(&mut rig, each_round), Ok(()));
        assert!(rig.now() - start < Duration::from_millis(500), "round {when}");
    }
}

#[test]
fn joining_replaces_the_drivers_settings_and_reset_gives_it_its_interrupt_back() {
    for generation in TI_KERNELS {
        let mut rig = provisioned("cartridge", generation, 0);
        let mut job = rig.job(&spread(4, 1), &srio());
        job.post_all_pairs(3, 1000);
        job.run(&mut rig).unwrap();
        let bus = rig.cluster.soc(0);
        assert_eq!(bus.read(SRIO + 0xB124) >> 8, 0xF_FFFF, "the response timer");
        let interrupts = || [0, 1, 2, 3].map(|port| bus.read(SRIO + 0x1_B0A0 + 0x80 * port));
        assert_eq!(interrupts(), [0; 4]);
        reset(&bus);
        assert_eq!(interrupts(), [1, 1, 0, 0]);
    }
}

#[test]
fn a_device_tree_that_does_not_suit_is_named() {
    let state = |rig: &mut Rig, port| {
        rig.provision(|_| ());
        rig.owners[0].ports().find(|event| event.port == Port::Srio(port)).unwrap().state
    };
    let booted = |source, kernel| Rig::booted(source, Config::stepped(0), Some(kernel));
    assert_eq!(state(&mut booted("evm-pair", Kernel::Stock), 0), PortState::Up);
    let other_lanes = PortState::Down(PortError::OtherLanes);
    assert_eq!(state(&mut booted("cartridge", Kernel::Stock), 0), other_lanes);

    // The driver has started the two cabled ports, and the plan has a third.
    let mut rig = booted("cartridge", Kernel::Configured { lanes: 1, megabaud: 3125 });
    rig.provision(|plan| plan.srio.as_mut().unwrap().ports |= 1 << 2);
    let assert_only_cause = |rig: &Rig, cause: &str| {
        let down = rig.owners[0].ports().filter(|event| event.state != PortState::Up);
        let causes: Vec<_> = down.map(|event| event.to_string()).collect();
        assert!(matches!(&causes[..], [only] if only.contains(cause)), "{causes:?}");
    };
    assert_only_cause(&rig, "see ports");

    // Another rate than the plan's matters only where the link stays down.
    let mut rig = booted("cartridge", Kernel::Configured { lanes: 1, megabaud: 5000 });
    rig.cluster.cut(LinkKind::Srio, "c1n1", "c1n2", 0).unwrap();
    assert_eq!(state(&mut rig, 1), PortState::Up);
    assert_only_cause(&rig, "baudrate");
}

#[test]
fn four_ports_program_their_switches_through_an_lsu_of_two_slots() {
    let nodes = (0..4).map(|n| format!("{{name: 'n{n}', connections: [{{port0: 's{n}'}}]}},"));
    let cables = (0..4).map(|n| format!("{{port{n}: 's{n}'}},"));
    let switches = (0..4)
        .map(|n| format!("{{name: 's{n}', connections: [{{port0: 'hub'}}, {{port1: 'n{n}'}}]}},"));
    let source = format!(
        "{{cartridges: [{{name: 'c', nodes: [{{name: 'hub', connections: [{}]}}, {}]}}], switches: [{}]}}",
        String::from_iter(cables),
        String::from_iter(nodes),
        String::from_iter(switches)
    );
    for seed in 0..32 {
        let config = Config { generation: Generation::M800, ..Config::stepped(seed) };
        let mut rig = Rig::booted(&source, config, None);
        assert_eq!(rig.plan.nodes()[0].srio.as_ref().unwrap().switches.len(), 4);
        let board = Board { owner_lsu: 2, ..Board::default() };
        let owner = |(node, plan)| Node::new(rig.cluster.soc(node), plan, board.clone()).unwrap();
        rig.owners = rig.plan.nodes().iter().cloned().enumerate().map(owner).collect();
        rig.run_until(|rig| rig.owners.iter().all(Node::is_settled));
        let events = rig.events;
        assert!(events.iter().all(|(_, event)| event.state == PortState::Up), "{events:?}");
    }
}

#[test]
fn junk_is_not_taken_for_the_state_of_a_relay() {
    for seed in 0..24 {
        let mut rig = provisioned("cartridge", Generation::ALL[seed as usize % 3], seed);
        let mut job = rig.job(&[0, 2], &hlink());
        // No owner has looked yet, so the ranks still read through the dead link.
        rig.owners.clear();
        rig.cluster.cut(LinkKind::Hyperlink, "c1n1", "c1n2", 0).unwrap();
        job.post_all_pairs(10, 100_000);
        job.idle(&mut rig, Duration::from_millis(40)).unwrap();
        let warnings = rig.warnings.lock().unwrap();
        let names_the_link = |it: &String| {
            it.contains("c1n1 (Hyperlink port 0) to c1n2") || it.contains("bus error")
        };
        assert!(matches!(&warnings[..], [only] if names_the_link(only)), "{warnings:?}");
    }
}

#[test]
fn junk_is_not_taken_for_a_neighbours_port_id() {
    let rig = provisioned("evm-pair", Generation::Sdk, 0);
    let bus = rig.cluster.soc(0);
    assert!(hyperlink_neighbour(&bus, 0).is_some());
    rig.cluster.cut(LinkKind::Hyperlink, "c1n1", "c1n2", 6).unwrap();
    assert_eq!(hyperlink_neighbour(&bus, 0), None);
}

#[test]
fn discovery_gives_the_ports_back_to_the_kernel_driver() {
    let mut rig = Rig::booted("evm-pair", Config::stepped(0), None);
    let soc = rig.cluster.soc(0);
    let (snapshot, port) = (Snapshot::take(&soc).unwrap(), map::srio(&soc).port(0));
    assert!(port.interrupts());
    rig.provision(|_| ());
    assert!(!port.interrupts());
    snapshot.restore(&soc);
    assert!(port.interrupts());
}

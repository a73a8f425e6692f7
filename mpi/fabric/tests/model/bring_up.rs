//! Nodes coming up from their plans.

use std::time::Duration;

use k2mpi_bus::{Bus, BusAddress, Delay, block_on};
use k2mpi_k2h::discover::{Neighbour, Snapshot, hyperlink_neighbour, srio_neighbour};
use k2mpi_k2h::plan::{Forward, NodeId, NodePlan};
use k2mpi_k2h::{Board, Error, Node, Port, PortState, Status, map, read_back, reset};
use k2mpi_model::{Config, InjectedFault, LinkKind};
use k2mpi_topology::Topology;

use crate::job::{spread, srio};
use crate::rig::{Rig, SWITCH_CHAIN, TICK, TWIN};

fn comes_up_on_one_thread_and_reads_back_as_planned(source: &str) {
    let rig = Rig::new(source, 1);
    rig.owners.iter().for_each(|owner| assert_eq!(owner.verify(), Ok(()), "{source}"));
}

/// Each has a test, and so a process, of its own: 16 nodes take most of a 32-bit address space.
const LARGE: [&str; 3] = ["ti-format-16", "torus-16", "moonshot-180"];

#[test]
fn every_small_topology_comes_up() {
    let small = Topology::builtin_names().filter(|name| !LARGE.contains(name));
    small.chain([TWIN, SWITCH_CHAIN]).for_each(comes_up_on_one_thread_and_reads_back_as_planned);
}

#[test]
fn tis_format_comes_up() {
    comes_up_on_one_thread_and_reads_back_as_planned(LARGE[0]);
}

#[test]
fn the_torus_comes_up() {
    comes_up_on_one_thread_and_reads_back_as_planned(LARGE[1]);
}

#[test]
#[cfg(target_pointer_width = "64")]
fn a_whole_chassis_comes_up() {
    comes_up_on_one_thread_and_reads_back_as_planned(LARGE[2]);
}

#[test]
fn a_dead_link_holds_up_no_other_and_comes_up_when_mended() {
    let mut rig = Rig::unowned("cartridge", Config::stepped(2));
    let kinds = [LinkKind::Hyperlink, LinkKind::Srio];
    kinds.into_iter().for_each(|kind| rig.cluster.cut(kind, "c1n1", "c1n2", 0).unwrap());
    rig.provision(|_| ());
    let dead =
        [(0, Port::Hyperlink(0)), (0, Port::Srio(0)), (1, Port::Hyperlink(1)), (1, Port::Srio(1))];
    assert_eq!(rig.ports_down(), dead);
    assert!(rig.events[..12].iter().all(|(_, event)| event.state == PortState::Up));
    assert_eq!(rig.events.len(), 16, "each port is reported once");

    let minute = rig.now() + Duration::from_secs(60);
    while rig.now() < minute {
        rig.pass(Duration::from_millis(100));
    }
    assert_eq!(rig.events.len(), 16);
    kinds.into_iter().for_each(|kind| rig.cluster.mend(kind, "c1n1", "c1n2").unwrap());
    rig.run_until(|rig| rig.ports_down().is_empty());
    assert!(Status::new(&rig.cluster.soc(0)).port(Port::Hyperlink(0)).is_up());
}

#[test]
fn a_receiver_that_never_shows_valid_does_not_keep_its_link_down() {
    let mut rig = Rig::unowned("cartridge", Config::stepped(2));
    rig.cluster.inject(0, InjectedFault::UnadaptedReceivers(0)).unwrap();
    rig.provision(|_| ());
    assert_eq!(rig.ports_down(), []);
}

#[test]
fn srio_is_started_with_tis_settings_for_training() {
    let mut rig = Rig::unowned("cartridge", Config::stepped(2));
    rig.provision(|_| ());
    let read = |register| rig.cluster.soc(0).read(BusAddress(register));
    let timers_and_code_groups = [0x0291_B0B4, 0x0291_B1B8, 0x0291_B13C].map(read);
    assert_eq!(timers_and_code_groups, [0x2000_0000, 0x2000_0000, 0x0F03_0300]);
    for lane in 1..=4 {
        let overrides = read(0x0232_C028 + 0x200 * lane);
        assert_eq!([overrides >> 29 & 1, overrides >> 20 & 3], [0, 3], "out of reset, and driving");
    }
}

#[test]
fn a_serdes_table_that_needs_steps_which_the_driver_lacks_is_refused() {
    for (settings, megabaud, cause) in
        [("megabaud 12500", 6250, "6.25 Gbaud or less"), ("write 0 0 0 1", 10_000, "not for 10000")]
    {
        let mut rig = Rig::unowned("evm-pair", Config::stepped(2));
        let mut plan = rig.plan.nodes()[0].clone();
        plan.hyperlink.as_mut().unwrap().megabaud = megabaud;
        let table = format!("k2mpi-serdes 1\n{settings}").parse().unwrap();
        let board = Board { hyperlink_serdes: Some(table), ..Board::default() };
        rig.owners.push(Node::new(rig.cluster.soc(0), plan, board).unwrap());
        rig.run_until(|rig| rig.owners[0].is_settled());
        let event = rig.owners[0].ports().next().unwrap().to_string();
        assert!(event.contains(cause), "{event}");
    }
}

#[test]
fn a_peer_may_boot_minutes_later() {
    let mut rig = Rig::unowned("evm-pair", Config::stepped(3));
    for node in 0..2 {
        rig.owners.push(rig.owner(node, |_| ()));
        (0..1800).for_each(|_| rig.pass(Duration::from_millis(100)));
        assert_eq!(rig.ports_down().len(), [2, 0][node]);
    }
}

#[test]
fn provisioning_again_in_mid_job_disturbs_nothing() {
    for source in ["cartridge", SWITCH_CHAIN] {
        let mut rig = Rig::new(source, 4);
        let states = |rig: &Rig| {
            let ports = [Port::Hyperlink(0), Port::Hyperlink(1), Port::Srio(0), Port::Srio(1)];
            Vec::from_iter(rig.owners.iter().map(|it| ports.map(|port| it.status().port(port))))
        };
        let before = states(&rig);
        let mut job = rig.job(&spread(4, 1), &Default::default());
        job.post_all_pairs(30, 100_000);
        job.run_with(&mut rig, |rig, round| {
            if round == 3 {
                rig.provision(|_| ());
            }
        })
        .unwrap();
        assert_eq!(states(&rig), before, "no link went down");
    }
}

#[test]
fn reset_clears_the_tables_and_provisioning_restores_them() {
    let mut rig = Rig::new("cartridge", 5);
    let bus = rig.cluster.soc(1);
    let provisioned = read_back(&bus);
    let text = provisioned.to_string();
    assert!(text.contains("segment 15 is 4096 KiB at 0xB3C0_0000"), "{text}");

    reset(&bus);
    let cleared = read_back(&bus).to_string();
    assert!(cleared.starts_with("no plan\nSRIO has no ID\n"), "{cleared}");
    assert!(!cleared.contains("segment") && !cleared.contains("leave by"), "{cleared}");
    assert_eq!(rig.owners[1].verify(), Err(Error::Differs("the status area")));

    rig.provision(|_| ());
    assert_eq!(read_back(&bus), provisioned);
}

#[test]
fn reading_back_or_resetting_a_node_that_is_off_touches_nothing() {
    let bus = Rig::unowned("evm-pair", Config::stepped(6)).cluster.soc(0);
    reset(&bus);
    let off = "no plan\nSRIO is off\nHyperlink port 0 is off\nHyperlink port 1 is off\n";
    assert_eq!(read_back(&bus).to_string(), off);
}

#[test]
fn verifying_notices_tables_that_someone_else_changed() {
    let rig = Rig::new("cartridge", 7);
    // SAFETY: it shows no memory.
    map::hyperlink(&rig.cluster.soc(0), 1).map(unsafe { k2mpi_bus::Trusted::new(&[None; _]) });
    assert_eq!(rig.owners[0].verify(), Err(Error::PortDiffers(Port::Hyperlink(1))));

    let bus = rig.cluster.soc(1);
    let mut forwarding = map::srio(&bus).forwarding();
    forwarding.table[7] = Some(k2mpi_srio::Route { lo: 200, hi: 201, port: 0 });
    map::srio(&bus).join(&forwarding);
    assert_eq!(rig.owners[1].verify(), Err(Error::Differs("the SRIO ID or forwarding table")));
}

#[test]
fn a_block_that_is_turned_off_is_started_again() {
    let mut rig = Rig::new("evm-pair", 8);
    let bus = rig.cluster.soc(0);
    for block in [map::SRIO, map::HYPERLINK[0]] {
        block.power_off(&bus).unwrap();
        assert!(!block.is_powered(&bus));
    }
    rig.run_until(|rig| rig.ports_down().len() == 4);
    rig.run_until(|rig| rig.ports_down().is_empty());
    assert_eq!(rig.owners[0].verify(), Ok(()));
}

#[test]
fn a_plan_that_the_hardware_cannot_hold_is_refused_before_any_register_is_touched() {
    let rig = Rig::unowned("cartridge", Config::stepped(9));
    let refusal = |edit: fn(&mut NodePlan)| {
        let mut plan = rig.plan.nodes()[0].clone();
        edit(&mut plan);
        let node = Node::new(rig.cluster.soc(0), plan, Board::default());
        node.err().expect("it is refused").to_string()
    };
    fn srio(plan: &mut NodePlan) -> &mut k2mpi_k2h::plan::SrioPlan {
        plan.srio.as_mut().unwrap()
    }
    fn segment(plan: &mut NodePlan) -> &mut k2mpi_k2h::plan::Segment {
        &mut plan.hyperlink.as_mut().unwrap().ports[0].as_mut().unwrap().segments[1]
    }
    assert!(refusal(|plan| srio(plan).lanes = 3).contains("1, 2 or 4 lanes"));
    assert!(refusal(|plan| srio(plan).lanes = 2).contains("lane mode lacks"));
    assert!(refusal(|plan| srio(plan).megabaud = 6250).contains("rate"));
    assert!(refusal(|plan| srio(plan).id = 0xFF).contains("reserved"));
    assert!(refusal(|plan| srio(plan).routes[0].port = 3).contains("not cabled"));
    const ENTRY: Forward = Forward { lo: 9, hi: 9, port: 0 };
    assert!(refusal(|plan| srio(plan).forward = vec![ENTRY; 9]).contains("more than 8"));
    assert!(refusal(|plan| segment(plan).index = 0).contains("repeated"));
    assert!(refusal(|plan| segment(plan).offset = 64 << 20).contains("outside the arena"));
    assert_eq!(rig.cluster.report().nodes[0].register_accesses, 0);
}

#[test]
fn a_misaligned_arena_is_refused() {
    let rig = Rig::unowned("evm-pair", Config { arena_base: 0xB010_0000, ..Config::stepped(10) });
    let refusal =
        Node::new(rig.cluster.soc(0), rig.plan.nodes()[0].clone(), Board::default()).err();
    let at = rig.cluster.soc(0).arena().bus();
    assert_eq!(refusal, Some(Error::Arena { at, bytes: 64 << 20 }));
}

#[test]
fn nodes_that_program_the_same_switches_at_once_take_turns() {
    for seed in 0..8 {
        let mut rig = Rig::unowned(SWITCH_CHAIN, Config::stepped(seed));
        let tables: Vec<_> =
            rig.plan.nodes().iter().flat_map(|node| node.srio.clone().unwrap().switches).collect();
        assert_eq!(tables.len(), 3);
        // Every node is told to program all three, from its own end of the chain.
        rig.provision(|node| {
            let srio = node.srio.as_mut().unwrap();
            let port = srio.routes[0].port;
            let (order, onward) =
                if node.node.0 < 2 { ([0, 1, 2], [5, 7]) } else { ([2, 1, 0], [0, 2]) };
            srio.switches = order.map(|switch| tables[switch].clone()).into();
            for (hops, switch) in srio.switches.iter_mut().enumerate() {
                switch.path = [&[port], &onward[..hops]].concat();
            }
        });
        assert_eq!(rig.ports_down(), [], "seed {seed}");
        let mut job = rig.job(&spread(4, 1), &srio());
        job.post_all_pairs(3, 1000);
        assert_eq!(job.run(&mut rig), Ok(()), "seed {seed}");
    }
}

#[test]
fn discovery_finds_the_node_and_port_at_each_far_end() {
    let discover = |source| {
        let mut rig = Rig::unowned(source, Config::stepped(11));
        for node in 0..4 {
            let snapshot = Snapshot::take(&rig.cluster.soc(node.into())).unwrap();
            let plan = snapshot.discovery_plan(NodeId(node), (node, 1, 3125), 6250);
            rig.owners.push(rig.owner(node.into(), |it| *it = plan));
        }
        rig.run_until(|rig| rig.owners.iter().all(Node::is_settled));
        rig.cluster.soc(0)
    };
    let ask = |bus: &k2mpi_model::Soc, port, onward: &[u8]| {
        let tag = 100 + onward.len() as u32;
        block_on(Delay(bus), srio_neighbour(bus, &Board::default(), port, onward, tag))
    };

    let bus = discover("cartridge");
    let neighbours = [0, 1].map(|port| hyperlink_neighbour(&bus, port));
    assert_eq!(neighbours, [Some((NodeId(1), 1)), Some((NodeId(3), 0))]);
    assert_eq!(ask(&bus, 1, &[]), Ok(Neighbour::Node { node: NodeId(3), port: 0 }));
    assert!(ask(&bus, 2, &[]).is_err());

    let bus = discover(SWITCH_CHAIN);
    assert_eq!(hyperlink_neighbour(&bus, 0), None);
    let second = ask(&bus, 0, &[5]);
    assert!(matches!(second, Ok(Neighbour::Switch(it)) if (it.port, it.tag) == (2, 101)));
    assert_eq!(ask(&bus, 0, &[5, 7, 4]), Ok(Neighbour::Node { node: NodeId(3), port: 3 }));
    assert!(ask(&bus, 0, &[3]).is_err(), "nothing is cabled there");
    assert_eq!(ask(&bus, 0, &[1]), Ok(Neighbour::Node { node: NodeId(1), port: 1 }));
}

#[test]
fn a_link_that_fails_while_a_new_owner_adopts_it_is_reported_at_once() {
    for (kind, port) in [(LinkKind::Hyperlink, Port::Hyperlink(0)), (LinkKind::Srio, Port::Srio(0))]
    {
        let mut rig = Rig::new("evm-pair", 0);
        rig.owners[0] = rig.owner(0, |_| ());
        (0..3).for_each(|_| rig.pass(TICK));
        assert!(rig.owners[0].status().port(port).is_up() && !rig.owners[0].is_settled());
        rig.cluster.cut(kind, "c1n1", "c1n2", 0).unwrap();
        rig.pass(TICK);
        assert!(!rig.owners[0].status().port(port).is_up(), "{port}");
    }
}

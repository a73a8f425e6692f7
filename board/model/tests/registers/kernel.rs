//! What Linux does to the hardware by itself.

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_model::{Cluster, Config, Generation, InjectedFault, Kernel, LinkKind};

use crate::rig::*;
use crate::srio::transfer;

const CONFIGURED: Kernel = Kernel::Configured { lanes: 1, megabaud: 3125 };

fn booted(kind: LinkKind, generation: Generation, kernel: Kernel) -> (Cluster, [Chip; 2]) {
    let mut wiring = line(kind, 2);
    wiring.kernel = kernel;
    let cluster = Cluster::new(&wiring, Config { generation, ..Config::stepped(1) }).unwrap();
    cluster.settle();
    let chips = [0, 1].map(|node| Chip(cluster.soc(node)));
    (cluster, chips)
}

fn error_status(chip: &Chip, port: u32) -> u32 {
    chip.get(SRIO + 0xB158 + 0x20 * port)
}

#[test]
fn only_tis_kernels_start_srio_and_each_in_its_own_way() {
    let is_powered = |generation, kernel| {
        booted(LinkKind::Srio, generation, kernel).1[0].get(0x0235_082C) & 0x1F == 3
    };
    assert_eq!(Generation::ALL.map(|it| is_powered(it, CONFIGURED)), [true, true, false]);
    assert_eq!(Generation::ALL.map(|it| is_powered(it, Kernel::None)), [false; 3]);

    for (generation, slots, response_timer) in
        [(Generation::M800, 0x2239_2239, 0xFFF), (Generation::Sdk, 0x4444_4444, 0x1_0000)]
    {
        let (_, [a, b]) = booted(LinkKind::Srio, generation, CONFIGURED);
        assert_eq!([a.get(SRIO + 0xDE0), a.get(SRIO + 0xB124) >> 8], [slots, response_timer]);
        assert_eq!([error_status(&a, 0), error_status(&b, 1)], [2, 2]);
        assert_eq!(a.get(SRIO + 0xB154) >> 28, 3, "the link runs at 3.125 Gbaud");
        assert_eq!(b.get(0x0232_DFF4) >> 8 & 0xF, 0b10, "only the cabled port's lane is on");
    }
}

#[test]
fn the_stock_device_tree_has_only_port_0() {
    let (_, [a, b]) = booted(LinkKind::Srio, Generation::Sdk, Kernel::Stock);
    assert_eq!([error_status(&a, 0), error_status(&b, 1)], [1, 1]);
    assert_eq!([b.get(SRIO + 0x1_B0B0), b.get(SRIO + 0xB17C) >> 23 & 1], [4, 1]);
}

#[test]
fn the_driver_recovers_a_port_without_a_trace_unless_its_interrupt_is_masked() {
    let (cluster, [a, b]) = booted(LinkKind::Srio, Generation::Sdk, CONFIGURED);
    let gets_through = || a.command(1, transfer(NWRITE_R, 0xFF, 8)) == 0;
    let errors = || [error_status(&a, 0), error_status(&b, 1)];
    assert!(gets_through());
    cluster.inject(0, InjectedFault::StoppedPort(0)).unwrap();
    cluster.settle();
    assert_eq!(errors(), [2, 2]);
    assert!(gets_through());

    // The partner comes back expecting ackID 0, so the first packet is lost.
    cluster.inject(1, InjectedFault::Reboot).unwrap();
    cluster.settle();
    assert!(!gets_through());
    cluster.settle();
    assert_eq!(errors(), [2, 2]);
    assert!(gets_through());

    a.set(SRIO + 0x1_B0A0, 0);
    b.set(SRIO + 0x1_B120, 0);
    cluster.inject(0, InjectedFault::StoppedPort(0)).unwrap();
    cluster.settle();
    assert_eq!(errors(), [0x3_0002, 0x302]);
}

#[test]
fn under_linux_a_refused_read_can_come_back_as_junk() {
    let outcomes = |kernel| {
        let (cluster, _) = booted(LinkKind::Hyperlink, Generation::Sdk, kernel);
        let [a, _] = hyperlink_pair(&cluster);
        a.set(HYPERLINK[0] + 4, 4);
        let read = |_| {
            let mut word = [0; 4];
            a.0.read_window(BusAddress(SEGMENT_2), &mut word).ok().map(|()| word)
        };
        std::collections::BTreeSet::from_iter((0..50).map(read))
    };
    assert_eq!(outcomes(Kernel::None), [None].into());
    let junk = outcomes(CONFIGURED);
    assert!(junk.len() > 10 && junk.contains(&None) && junk.contains(&Some([0xFF; 4])));
}

//! Each generation's kernel: its devices, and who may use them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use k2mpi_bus::{Bus, BusAddress, BusError};
use k2mpi_kernel::{State, arena_base};
use k2mpi_linux_k2h::{Driver, MmioBlock, Soc};
use k2mpi_model::Generation::{self, M800, Mainline, Sdk};
use nix::unistd::{Uid, setfsuid};

use super::Node;

#[test]
fn a_node_that_is_set_up_gives_ranks_its_links_without_dev_mem() {
    for (generation, driver) in
        [(M800, Driver::TiModule1), (Sdk, Driver::TiModule), (Mainline, Driver::Uio)]
    {
        let node = Node::new(generation, State::SetUp);
        for block in MmioBlock::of_client() {
            assert_eq!(node.system().find(block).unwrap().driver, driver, "{generation}: {block}");
        }
        let soc = node.open_as_owner();
        assert_eq!(crate::arena_of(&soc).bus(), BusAddress(arena_base(generation)));

        // A PaRAM word of EDMA, and the power state of Hyperlink 1, which TI's driver turns on.
        crate::write(&soc, BusAddress(0x0270_4044), 77);
        assert_eq!(node.kernel.soc().read(BusAddress(0x0270_4044)), 77);
        assert_eq!(soc.read(BusAddress(0x0235_08C4)) & 0x3F == 3, generation != Mainline);
    }
}

#[test]
fn a_stock_node_is_known_for_a_k2h_but_offers_its_links_only_to_root() {
    for generation in Generation::ALL {
        let system = Node::new(generation, State::Stock);
        assert!(system.system().is_k2h(), "{generation}");
        for block in [MmioBlock::HYPERLINK[0], MmioBlock::SRIO[0]] {
            assert_eq!(system.system().find(block).unwrap().driver, Driver::DevMem);
        }
    }
}

#[test]
fn another_keystone_is_taken_for_a_k2h_only_if_declared_one() {
    let node = Node::new(M800, State::Stock);
    for name in ["hyperlink1", "clocks/clkhyperlink1"] {
        fs::remove_dir_all(node.kernel.root().join("proc/device-tree/soc").join(name)).unwrap();
    }
    assert!(!node.system().is_k2h() && node.system().find(MmioBlock::SRIO[0]).is_err());
    let declared = node.system().declared_k2h(true);
    assert!(declared.is_k2h() && declared.find(MmioBlock::SRIO[0]).is_ok());
}

#[test]
fn mainline_needs_the_include_the_module_and_its_parameter() {
    let node = Node::new(Mainline, State::Stock);
    let driver_after_boot = || {
        node.kernel.boot().unwrap();
        node.system().find(MmioBlock::SRIO[0]).unwrap().driver
    };
    node.kernel.include("k2mpi.dtsi").unwrap();
    node.put("etc/modules", "# UIO\nuio_pdrv_genirq\n");
    assert_eq!(driver_after_boot(), Driver::DevMem);
    assert_eq!(
        node.kernel.modprobe("u-dma-buf", "").unwrap_err().to_string(),
        "no module u-dma-buf"
    );
    node.kernel.install_module("uio_pdrv_genirq").unwrap();
    assert_eq!(driver_after_boot(), Driver::DevMem);
    node.put("boot/cmdline", "uio_pdrv_genirq.of_id=k2mpi,uio");
    assert_eq!(driver_after_boot(), Driver::Uio);

    node.kernel.include("k2hk-uio.dtsi").unwrap();
    assert!(node.kernel.boot().unwrap_err().to_string().ends_with("cannot include k2hk-uio.dtsi"));
}

#[test]
fn other_users_may_open_only_cmem_on_a_stock_node() {
    let node = Node::new(M800, State::Stock);
    if !Uid::effective().is_root() {
        // The nearest that this user can come to being another.
        fs::set_permissions(node.system().device("edma3"), Permissions::from_mode(0o066)).unwrap();
    }
    let former = setfsuid(Uid::from_raw(65534));
    let arena = node.take(None);
    let opened =
        arena.map(|it| Soc::open(&node.system(), [MmioBlock::HYPERLINK[2]], it.location()));
    setfsuid(former);
    let refusal = opened.unwrap().unwrap_err().to_string();
    assert!(refusal.contains("dev/edma3: Permission denied"), "{refusal}");
}

#[test]
fn a_driver_maps_only_what_it_was_given_and_only_as_it_is_asked() {
    for (generation, good, bad) in [(M800, 0x4000_0000, 0x1000), (Sdk, 0x1000, 0x4000_0000)] {
        let node = Node::new(generation, State::SetUp);
        let file = node.kernel.open_file(&node.system().device("hyperlink0"), 0).unwrap();
        assert!(file.mmap(good, 256 << 20).is_ok());
        assert!(file.mmap(good, 257 << 20).is_err() && file.mmap(bad, 4096).is_err());
    }
}

#[test]
#[should_panic = "segmentation fault"]
fn a_register_beyond_a_mapping_cannot_be_reached() {
    let node = Node::new(Sdk, State::SetUp);
    let file = node.kernel.open_file(&node.system().device("edma3"), 0).unwrap();
    file.mmap(0, 0x4000).unwrap().load(0x4044);
}

#[test]
fn tis_kernels_hide_a_refused_read_and_mainline_reports_it() {
    let (control, window) = (BusAddress(0x2140_0004), BusAddress(0x4000_0000));
    for generation in Generation::ALL {
        let node = Node::new(generation, State::SetUp);
        let soc = node.open_as_owner();
        // Powers port 0, and stops its serial link.
        for (offset, value) in [(0x314, 1), (0xA30, 3), (0x120, 1 << 5)] {
            crate::write(&soc, BusAddress(0x0235_0000 + offset), value);
        }
        node.kernel.cluster().settle();
        crate::write(&soc, control, 1 << 2);
        let outcome = soc.read_window(window, &mut [0; 4]);
        assert_eq!(outcome, if generation == Mainline { Err(BusError(window)) } else { Ok(()) });
    }
}

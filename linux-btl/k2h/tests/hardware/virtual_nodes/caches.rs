//! Cleaning and invalidating, through each driver that can.

use std::fs;

use k2mpi_bus::Bus;
use k2mpi_kernel::State;
use k2mpi_linux_k2h::{Coherence, Msmc};
use k2mpi_model::Generation::{self, M800, Mainline, Sdk};

use super::Node;

/// A node of TI's SDK that boots with one of our mainline includes, and these modules.
fn with_uio(include: &str, modules: &[&str]) -> Node {
    let node = Node::new(Sdk, State::Stock);
    node.kernel.include(include).unwrap();
    modules.iter().for_each(|module| node.kernel.install_module(module).unwrap());
    node.put("etc/modules", "uio_pdrv_genirq of_id=k2mpi,uio");
    node.kernel.boot().unwrap();
    node
}

#[test]
fn the_arena_is_cached_and_maintained_whatever_mpax_says() {
    for generation in Generation::ALL {
        let node = Node::new(generation, State::SetUp);
        let soc = node.open_as_owner();
        assert!(!soc.has_arena_copy());
        node.assert_maintains(&soc, crate::arena_of(&soc).slice(60 << 20, 4 << 20).unwrap());

        crate::arena_of(&soc).store_unmaintained(64, 5);
        // SAFETY: nothing is leased.
        assert_eq!(unsafe { soc.load_relaxed(64) }, 5);
    }
}

#[test]
fn msmc_sram_and_other_programs_buffers_are_maintained_too() {
    for generation in [M800, Sdk] {
        let node = Node::new(generation, State::SetUp);
        let msmc = Msmc::take(&node.system(), 1, 8192).unwrap();
        node.assert_maintains(&node.open_as_owner(), msmc.memory());
    }
    // Here the arena's own driver knows nothing of them.
    for include in ["k2mpi.dtsi", "k2mpi-reserved.dtsi"] {
        let node = with_uio(include, &["uio_pdrv_genirq", "u-dma-buf"]);
        let (soc, msmc) = (node.open_as_owner(), Msmc::take(&node.system(), 1, 8192).unwrap());
        assert_eq!(soc.has_arena_copy(), include == "k2mpi-reserved.dtsi");
        node.assert_maintains(&soc, crate::arena_of(&soc));
        node.assert_maintains(&soc, msmc.memory());
    }
}

#[test]
fn a_borrowed_arena_goes_back_to_cmem_with_no_dirty_line() {
    let node = Node::new(M800, State::Stock);
    let soc = node.open_as_owner();
    let (arena, places) = (crate::arena_of(&soc), [0, 20 << 20, (64 << 20) - 4]);
    let behind = node.behind_caches(arena);
    places.into_iter().for_each(|at| arena.store_unmaintained(at, 7));
    assert_eq!(places.map(|at| behind.load_unmaintained(at)), [0; 3]);
    drop(soc);
    assert_eq!(places.map(|at| behind.load_unmaintained(at)), [7; 3]);
}

#[test]
fn a_driver_that_cannot_be_opened_is_named_and_tried_again() {
    let node = with_uio("k2mpi-reserved.dtsi", &["uio_pdrv_genirq"]);
    let (soc, msmc) = (node.open_as_owner(), Msmc::take(&node.system(), 1, 8192).unwrap());
    let (device, aside) = (node.kernel.root().join("dev/cmem"), node.kernel.root().join("aside"));
    fs::rename(&device, &aside).unwrap();
    fs::create_dir(&device).unwrap();
    let refusal = soc.check_maintains(msmc.memory()).unwrap_err().to_string();
    assert!(refusal.starts_with("cannot open") && refusal.contains("dev/cmem"), "{refusal}");
    fs::remove_dir(&device).unwrap();
    fs::rename(&aside, &device).unwrap();
    node.assert_maintains(&soc, msmc.memory());
}

#[test]
fn msmc_sram_goes_back_to_cmem_with_no_dirty_line() {
    let node = Node::new(Sdk, State::SetUp);
    let msmc = Msmc::take(&node.system(), 1, 8192).unwrap();
    let behind = node.behind_caches(msmc.memory());
    msmc.memory().store_unmaintained(4096, 7);
    assert_eq!(behind.load_unmaintained(4096), 0);
    drop(msmc);
    assert_eq!(behind.load_unmaintained(4096), 7);
}

#[test]
fn a_poll_that_finds_nothing_new_does_not_call_the_kernel() {
    let node = Node::new(Mainline, State::SetUp);
    let soc = node.open_as_owner();
    let (arena, behind) = (crate::arena_of(&soc), node.behind_caches(crate::arena_of(&soc)));
    // The kernel would fetch the whole line, and with it this word.
    behind.store_unmaintained(32, 7);
    assert_eq!((arena.load(&soc, 0), arena.load_unmaintained(32)), (0, 0));
    behind.store_unmaintained(0, 8);
    assert_eq!((arena.load(&soc, 0), arena.load_unmaintained(32)), (8, 7));
}

#[test]
fn a_u_dma_buf_that_claims_coherence_gets_an_arena_copy() {
    let node = Node::new(Mainline, State::Stock);
    node.kernel.include("k2mpi.dtsi").unwrap();
    node.kernel.boot().unwrap();
    fs::write(node.system().path("proc/device-tree/k2mpi-arena/dma-coherent"), "").unwrap();
    node.kernel.install_module("u-dma-buf").unwrap();
    node.kernel.modprobe("u-dma-buf", "").unwrap();

    let soc = node.open_as_owner();
    assert!(soc.has_arena_copy());
    node.assert_maintains(&soc, crate::arena_of(&soc));
    let coherence = node.take(None).unwrap().location().coherence(&node.system());
    assert_eq!(coherence.unwrap(), Coherence::ClaimedByDeviceTree);
}

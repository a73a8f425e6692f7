//! DMA memory from CMEM as TI ships it, beside TI's own runtimes.

use std::thread;
use std::time::Duration;

use k2mpi_bus::BusAddress;
use k2mpi_kernel::{File, State};
use k2mpi_linux_k2h::{Coherence, Soc};
use k2mpi_model::Generation::{M800, Sdk};

use super::Node;

/// Does what OpenCL does first: takes the buffer of block 0's pool 0, cached.
pub fn start_opencl(node: &Node) -> Option<File> {
    let file = node.kernel.open_file(&node.system().device("cmem"), 0).unwrap();
    // SAFETY: the request takes a pool and a block, and answers with an address and a size.
    unsafe { file.ioctl(0x8_FE01, [0_u64; 2].as_mut_ptr().cast()) }.ok().map(|()| file)
}

/// Where the arena comes from with `k2h_memory` set to `source`, or why it cannot be had.
fn outcome(node: &Node, source: Option<&str>) -> String {
    node.take(source).map_or_else(|refusal| refusal, |arena| arena.location().to_string())
}

#[test]
fn opencl_keeps_its_pool_wherever_there_is_a_choice() {
    let with_cma = Node::new(Sdk, State::Stock);
    with_cma.put("boot/cmdline", "cma=96M");
    with_cma.kernel.boot().unwrap();
    for (node, expected, is_borrowed) in [
        (Node::new(M800, State::Stock), "0x8_2200_0000, from CMEM (the heap of block 2)", true),
        (Node::new(Sdk, State::SetUp), "0x8_1800_0000, from CMEM (k2mpi's own block 2)", false),
        (with_cma, "0x8_1240_0000, from CMEM (the CMA area)", true),
    ] {
        let arena = node.take(None).unwrap();
        assert_eq!(arena.location().to_string(), format!("64 MiB at {expected}"));
        assert_eq!(arena.location().is_borrowed(), is_borrowed);
        assert!(start_opencl(&node).is_some() && !arena.location().displaces_opencl());
    }
}

#[test]
fn the_pools_one_buffer_is_the_last_resort() {
    let node = Node::new(Sdk, State::Stock);
    let arena = node.take(None).unwrap();
    let found = arena.location().to_string();
    assert_eq!(found, "64 MiB at 0x8_3000_0000, from CMEM (a pool of block 0)");
    assert!(arena.location().displaces_opencl() && start_opencl(&node).is_none());

    drop(arena);
    let _opencl = start_opencl(&node).unwrap();
    assert_eq!(
        outcome(&node, None),
        "CMEM cannot give 64 MiB of DMA memory: block 0 has no heap; the CMA area has no room; \
         block 0 has no free buffer so large, as when OpenCL or OpenMP is running. Give k2mpi a \
         block of its own by including k2mpi-ti.dtsi in the device tree, or boot with cma=96M"
    );
}

#[test]
fn a_block_that_is_named_is_the_only_one_tried() {
    let node = Node::new(M800, State::Stock);
    let found = outcome(&node, Some("cmem:0"));
    assert!(found.ends_with("0x8_2900_0000, from CMEM (a pool of block 0)"));
    assert!(outcome(&node, Some("cmem:cma")).contains("memory: the CMA area has no room. "));
    assert!(outcome(&node, Some("cmem:1")).contains("it has no block 1 in DDR"));
}

#[test]
fn the_memory_goes_back_with_its_last_user() {
    let node = Node::new(M800, State::Stock);
    let arena = node.take(None).unwrap();
    let soc = Soc::open(&node.system(), [], arena.location()).unwrap();
    drop(arena);
    assert!(outcome(&node, Some("cmem:2")).contains("the heap of block 2 has no room"));
    drop(soc);
    assert!(node.take(Some("cmem:2")).is_ok());
}

#[test]
fn a_user_that_is_still_leaving_does_not_drive_the_next_into_opencls_pool() {
    let node = Node::new(M800, State::Stock);
    let leaving = node.take(None).unwrap();
    let former = leaving.location().clone();
    former.await_release(&node.system(), Duration::ZERO);
    assert!(node.take(None).unwrap().location().displaces_opencl());

    thread::spawn(move || {
        thread::sleep(Duration::from_millis(100));
        drop(leaving);
    });
    former.await_release(&node.system(), Duration::from_secs(100));
    assert_eq!(node.take(None).unwrap().location(), &former);
}

#[test]
fn an_old_kernel_gives_cma_at_the_alias() {
    let node = Node::new(M800, State::Stock);
    node.put("boot/cmdline", "cma=96M");
    node.kernel.boot().unwrap();
    let arena = node.take(Some("cmem:cma")).unwrap();
    assert_eq!(arena.location().coherence(&node.system()).unwrap(), Coherence::Alias);
}

#[test]
fn a_cluster_that_was_made_with_another_arena_keeps_it() {
    let node = Node::with_arena_at(0xB000_0000, Sdk, State::SetUp);
    assert_eq!(crate::arena_of(&node.open_as_owner()).bus(), BusAddress(0xB000_0000));
    assert!(!node.take(None).unwrap().location().is_borrowed());
}

//! The pool, from each source.

use k2mpi_kernel::State;
use k2mpi_linux_k2h::{Arena, Soc};
use k2mpi_model::Generation::{self, M800, Mainline, Sdk};

use super::Node;
use super::cmem::start_opencl;

const MIB: u32 = 1 << 20;

fn with_pool(node: &Node, limit: u32) -> Arena {
    node.take(None).unwrap().with_pool(&node.system(), limit as usize)
}

fn describe(arena: &Arena) -> String {
    let pool = arena.location().pool().map_or_else(str::to_owned, ToString::to_string);
    format!("{pool}; {}", arena.location().how_to_grow_pool())
}

fn booted_with(generation: Generation, includes: &str) -> Node {
    let node = Node::new(generation, State::SetUp);
    let lines = includes.split(' ').map(|name| format!("#include \"{name}\"\n"));
    node.put("boot/board.dts", &String::from_iter(lines));
    node.kernel.boot().unwrap();
    node
}

#[test]
fn each_source_gives_a_pool_whose_caches_are_maintained() {
    for (node, expected) in [
        (
            Node::new(M800, State::SetUp),
            "1024 MiB at 0x8_2600_0000, from CMEM (the heap of block 2); load cmemk with a larger block 2",
        ),
        (
            Node::new(M800, State::Stock),
            "48 MiB at 0x8_2600_0000, from CMEM (the heap of block 2); load cmemk with a larger block 2",
        ),
        (
            Node::new(Sdk, State::SetUp),
            "1024 MiB at 0x8_3C00_0000, from CMEM (k2mpi's own block 3); raise the size in k2mpi-pool-ti.dtsi",
        ),
        (
            Node::new(Sdk, State::Stock),
            "320 MiB at 0x8_3400_0000, from CMEM (a pool of block 0); include k2mpi-ti.dtsi and \
             k2mpi-pool-ti.dtsi in the device tree",
        ),
        (
            Node::new(Mainline, State::SetUp),
            "1024 MiB at 0x8_3C00_0000, from the u-dma-buf k2mpi-pool; raise the size in k2mpi-pool.dtsi",
        ),
        (
            booted_with(Mainline, "k2mpi-reserved.dtsi k2mpi-pool-reserved.dtsi"),
            "1024 MiB at 0x8_3C00_0000, from the UIO device k2mpi-pool; raise the size in \
             k2mpi-pool-reserved.dtsi",
        ),
    ] {
        let arena = with_pool(&node, u32::MAX);
        assert_eq!(describe(&arena), expected);
        let (soc, pool) =
            (Soc::open(&node.system(), [], arena.location()), arena.location().pool());
        let (soc, pool) = (soc.unwrap(), pool.unwrap().bus());
        // From here on only `soc` keeps CMEM's buffers allocated.
        drop(arena);
        let part = soc.map_pool(pool.start + 40 * MIB..pool.start + 41 * MIB).unwrap();
        node.assert_maintains(&soc, part.memory());
        assert!(soc.map_pool(pool.end - MIB..pool.end + MIB).is_err());
    }
}

#[test]
fn a_node_without_a_pool_says_how_to_get_one() {
    for (generation, base, include) in [
        (Sdk, "k2mpi-ti.dtsi", "k2mpi-pool-ti.dtsi"),
        (Mainline, "k2mpi.dtsi", "k2mpi-pool.dtsi"),
        (Mainline, "k2mpi-reserved.dtsi", "k2mpi-pool-reserved.dtsi"),
    ] {
        assert_eq!(
            describe(&with_pool(&booted_with(generation, base), u32::MAX)),
            format!("its source has no more than the arena; include {include} in the device tree")
        );
    }
}

#[test]
fn opencl_and_other_users_of_cmem_keep_what_the_pool_does_not_take() {
    for generation in [M800, Sdk] {
        let node = Node::new(generation, State::SetUp);
        let _arena = with_pool(&node, u32::MAX);
        assert!(start_opencl(&node).is_some(), "{generation}");
    }
    // A second arena stands for another user of the heap.
    let node = Node::new(M800, State::SetUp);
    let first = with_pool(&node, 100 * MIB);
    assert!(
        describe(&first).starts_with("100 MiB") && describe(&first).ends_with("k2h_pool_limit")
    );
    assert!(describe(&with_pool(&node, u32::MAX)).starts_with("860 MiB"));
}

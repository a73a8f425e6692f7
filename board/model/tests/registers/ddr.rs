//! DDR beyond the arena.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_model::{Cluster, Config, Generation, LinkKind, Mapping, OnFault};

use crate::rig::*;

const DDR: u32 = 0xC000_0000;
const MIB: u32 = 1 << 20;

fn pair(generation: Generation) -> (Cluster, [Chip; 2]) {
    let config = Config { generation, on_fault: OnFault::Record, ..Config::stepped(1) };
    let cluster = Cluster::new(&line(LinkKind::Hyperlink, 2), config).unwrap();
    let chips = hyperlink_pair(&cluster);
    (cluster, chips)
}

/// Has EDMA copy 8 KiB.
fn copy(cluster: &Cluster, chip: &Chip, from: u32, to: u32) {
    let set = [0, from, 1 << 16 | 8192, to, 0, 0xFFFF, 0, 1];
    (0..).zip(set).for_each(|(word, value)| chip.set(0x0270_4000 + 4 * word, value));
    chip.0.barrier();
    chip.set(0x0270_1010, 1);
    cluster.settle();
}

fn host_bytes(cluster: &Cluster) -> u64 {
    512 * File::from(cluster.as_fd().try_clone_to_owned().unwrap()).metadata().unwrap().blocks()
}

#[test]
fn dma_reaches_ddr_only_from_its_mapping_until_it_is_discarded() {
    let (cluster, [a, b]) = pair(Generation::Sdk);
    let _other_nodes = b.0.map_ddr(BusAddress(DDR), MIB, Mapping::OuterShareable).unwrap();
    a.store(0, &[7; 8192]);
    copy(&cluster, &a, ARENA, DDR);
    assert_fault(&cluster, "n0", &["DST", "outside DMA memory"]);

    // The copy straddles two of the model's own mappings.
    let (cluster, [a, _]) = pair(Generation::Sdk);
    a.store(0, &[7; 8192]);
    let ddr = a.0.map_ddr(BusAddress(DDR - MIB), 2 * MIB, Mapping::OuterShareable).unwrap();
    copy(&cluster, &a, ARENA, DDR - 4000);
    let words = [-4004, -4000, 4188, 4192].map(|at| MIB.wrapping_add_signed(at));
    assert_eq!(
        words.map(|at| ddr.memory().load_unmaintained(at)),
        [0, 0x0707_0707, 0x0707_0707, 0]
    );

    a.0.discard_ddr(BusAddress(DDR), MIB).unwrap();
    copy(&cluster, &a, ARENA, DDR - 4000);
    assert_fault(&cluster, "n0", &["DST", "outside DMA memory"]);
}

#[test]
fn an_uncached_mapping_is_not_snooped() {
    let (cluster, [a, _]) = pair(Generation::Sdk);
    let ddr = a.0.map_ddr(BusAddress(DDR), MIB, Mapping::Uncached).unwrap();
    ddr.memory().store_unmaintained(0, 0x0102_0304);
    copy(&cluster, &a, DDR, ARENA);
    assert_eq!(a.load(0, 4), [4, 3, 2, 1]);
}

#[test]
fn maintaining_much_of_it_costs_the_host_only_the_pages_in_use() {
    let (cluster, [a, _]) = pair(Generation::Mainline);
    let before = host_bytes(&cluster);
    let ddr = a.0.map_ddr(BusAddress(DDR), 256 * MIB, Mapping::InnerShareable).unwrap();
    ddr.memory().store_unmaintained(100 * MIB, 5);
    a.0.clean(ddr.memory());
    copy(&cluster, &a, DDR + 100 * MIB, DDR + 200 * MIB);
    a.0.invalidate(ddr.memory());
    assert_eq!(ddr.memory().load_unmaintained(200 * MIB), 5);
    let used = host_bytes(&cluster) - before;
    assert!(used < u64::from(32 * MIB), "{used} bytes");

    a.0.discard_ddr(BusAddress(DDR), 256 * MIB).unwrap();
    assert!(host_bytes(&cluster) < before + used);
}

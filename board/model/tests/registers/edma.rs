use k2mpi_bus::{Bus, BusAddress};
use k2mpi_model::Cluster;

use crate::rig::*;

const CC0: u32 = 0x0270_0000;
const EMR: u32 = CC0 + 0x300;
const ESR: u32 = CC0 + 0x1010;
const SER: u32 = CC0 + 0x1038;
const SECR: u32 = CC0 + 0x1040;
const IPR: u32 = CC0 + 0x1068;
const TC0_ERRSTAT: u32 = 0x0276_0120;

const AB_SYNC: u32 = 1 << 2;
const TCINTEN: u32 = 1 << 20;
const TCCHEN: u32 = 1 << 22;
const ITCCHEN: u32 = 1 << 23;

fn pair(seed: u64) -> (Cluster, [Chip; 2]) {
    let (cluster, chips) = crate::rig::pair(seed);
    chips[0].store(0, &pattern(1 << 16));
    (cluster, chips)
}

fn write_set(chip: &Chip, set: u32, words: [u32; 8]) {
    (0..).zip(words).for_each(|(n, word)| chip.set(CC0 + 0x4000 + 32 * set + 4 * n, word));
}

/// A copy of `len` bytes from the start of the arena, with completion code 0.
fn copy(to: u32, len: u32) -> [u32; 8] {
    [TCINTEN, ARENA, 1 << 16 | len, to, 0, 0xFFFF, 0, 1]
}

#[test]
fn a_frame_and_its_linked_remainder_cross_a_link() {
    let (cluster, [a, b]) = pair(1);
    a.set(CC0 + 0x100 + 4 * 40, 7 << 5);
    let (options, counts) = (AB_SYNC | TCCHEN | 40 << 12, 3 << 16 | 0x4000);
    write_set(&a, 7, [options, ARENA, counts, SEGMENT_2, 0x4000_4000, 0x4100, 0, 1]);
    let remainder =
        [TCINTEN | 33 << 12, ARENA + 0xC000, 1 << 16 | 99, SEGMENT_2 + 0xC000, 0, 0xFFFF, 0, 1];
    write_set(&a, 8, remainder);
    a.set(ESR + 4, 1 << 8);
    a.await_bits(IPR + 4, !0, 2);
    cluster.settle();
    assert!(b.load(MAPPED, 0xC000 + 100) == [pattern(0xC000 + 99), vec![0]].concat());
    assert_eq!(cluster.report().nodes[0].edma_bytes, 0xC000 + 99);
    assert_eq!(a.get(CC0 + 0x4000 + 32 * 7 + 8), 0, "the list ends in a null set");
}

#[test]
fn a_self_chained_set_follows_signed_strides() {
    let (_, [a, _]) = pair(2);
    // Two frames of two arrays. In A-sync, CIDX counts from a frame's last array.
    let (b_index, c_index) = (u32::from(-2i16 as u16) << 16 | 2, 16 << 16 | 2);
    let (counts, to, reload_and_link) = (2 << 16 | 2, ARENA + MAPPED + 2, 2 << 16 | 0xFFFF);
    write_set(&a, 0, [ITCCHEN | TCINTEN, ARENA, counts, to, b_index, reload_and_link, c_index, 2]);
    a.set(ESR, 1);
    a.await_bits(IPR, 1, 1);
    assert_eq!(a.load(MAPPED, 4), [3, 4, 1, 2]);
    assert_eq!(a.load(MAPPED + 14, 4), [7, 8, 5, 6]);
}

#[test]
fn completion_comes_before_the_bytes_and_the_cpu_may_overtake() {
    let (mut early, mut overtaken) = (0, 0);
    for seed in 0..50 {
        let (_, [a, b]) = pair(seed);
        write_set(&a, 0, copy(SEGMENT_2, 1));
        a.set(ESR, 1);
        while a.get(IPR) == 0 {}
        early += usize::from(b.load(MAPPED, 1) == [0]);
        a.0.write_window(BusAddress(SEGMENT_2 + 1), &[1]).unwrap();
        while b.load(MAPPED + 1, 1) == [0] {
            b.0.barrier();
        }
        overtaken += usize::from(b.load(MAPPED, 1) == [0]);
    }
    assert!(early > 0 && (1..50).contains(&overtaken), "{early} early, {overtaken} overtaken");
}

#[test]
fn a_null_set_kills_the_channel_until_it_is_cleared() {
    let (cluster, [a, _]) = pair(3);
    a.set(ESR, 1);
    cluster.settle();
    assert_eq!((a.get(EMR), a.get(SER)), (1, 1));
    write_set(&a, 0, copy(ARENA + MAPPED, 8));
    a.set(ESR, 1);
    cluster.settle();
    assert_eq!(a.get(IPR), 0);
    a.set(SECR, 1);
    a.set(ESR, 1);
    a.await_bits(IPR, 1, 1);
}

#[test]
fn a_shadow_region_sees_only_what_it_is_granted() {
    let (cluster, [a, _]) = pair(4);
    let region_3 = CC0 + 0x2600;
    write_set(&a, 0, copy(ARENA + MAPPED, 8));
    a.set(region_3 + 0x10, 1);
    cluster.settle();
    assert_eq!(a.get(IPR), 0);
    a.set(CC0 + 0x340 + 8 * 3, 1);
    a.set(region_3 + 0x10, 1);
    a.await_bits(region_3 + 0x68, 1, 1);
    assert_eq!(a.get(CC0 + 0x2068), 0);
}

#[test]
fn a_bus_error_is_recorded_and_the_transfer_completes() {
    let (cluster, [a, _]) = pair(5);
    a.set(HYPERLINK[0] + 4, 4);
    write_set(&a, 0, copy(SEGMENT_2, 8));
    a.set(ESR, 1);
    a.await_bits(IPR, 1, 1);
    assert_eq!(a.get(TC0_ERRSTAT), 1);
    assert_eq!(cluster.take_fault(), None);
}

#[test]
fn an_address_outside_dma_memory_is_a_fault() {
    let (cluster, [a, _]) = pair(6);
    write_set(&a, 0, copy(ARENA + (64 << 20) - 4, 8));
    a.set(ESR, 1);
    assert_fault(&cluster, "n0", &["EDMA CC0 channel 0", "DST", "outside DMA memory"]);
}

#[test]
fn an_injected_bus_error_loses_one_transfer() {
    let (cluster, [a, _]) = pair(7);
    cluster.inject(0, k2mpi_model::InjectedFault::EdmaBusError).unwrap();
    for landed in [0, 1] {
        write_set(&a, 0, copy(ARENA + MAPPED, 1));
        a.set(ESR, 1);
        cluster.settle();
        assert_eq!((a.get(IPR), a.get(TC0_ERRSTAT), a.load(MAPPED, 1)[0]), (1, 1, landed));
    }
}

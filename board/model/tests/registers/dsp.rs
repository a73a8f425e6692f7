//! Booting a DSP, its cache, and the hardware queues.

use k2mpi_model::{Cluster, Dsp, InjectedFault, LinkKind, WriteLog};

use crate::rig::{ARENA, Chip, assert_fault, line, stepped};

const LAUNCHER: u32 = 7;
// Those of core 2.
const MEMORY: u32 = 0x1280_0000;
const BOOT_ADDRESS: u32 = 0x0262_0048;
const MDCTL: u32 = 0x0235_0A44;

const WRITE_BACK: u32 = 0x0184_4000;
const INVALIDATE: u32 = 0x0184_4018;
const XPFCMD: u32 = 0x0800_0300;

fn node() -> (Cluster, Chip) {
    let cluster = stepped(&line(LinkKind::Srio, 1), 1);
    let chip = Chip(cluster.soc(0));
    (cluster, chip)
}

fn booted() -> (Cluster, Chip, Dsp) {
    let (cluster, chip) = node();
    let (address, words) = Dsp::stand_in(LAUNCHER);
    chip.power(10, 17);
    (0..).zip(words).for_each(|(index, word)| chip.set(address + 0x1200_0000 + 4 * index, word));
    chip.set(0x0262_0038, 0x83E7_0B13);
    chip.set(0x0262_003C, 0x95A4_F1E0);
    chip.set(BOOT_ADDRESS, 0x0080_0000);
    chip.set(MDCTL, 0x103);
    assert_eq!(cluster.take_booted_dsps(LAUNCHER + 1), []);
    let [life] = cluster.take_booted_dsps(LAUNCHER)[..] else { panic!("core 2 has not booted") };
    let dsp = Dsp::new(cluster.clone(), life, &WriteLog::new(&cluster).unwrap()).unwrap();
    (cluster, chip, dsp)
}

fn begin(dsp: &mut Dsp, operation: u32) {
    dsp.write(operation, ARENA);
    dsp.write(operation + 4, 1);
}

fn first_byte(dsp: &mut Dsp) -> u8 {
    // SAFETY: the pointer is valid for this load.
    unsafe { dsp.touch(ARENA, 1, false).unwrap().read() }
}

fn store(dsp: &mut Dsp, value: u8) {
    // SAFETY: the pointer is valid for this store.
    unsafe { dsp.touch(ARENA, 1, true).unwrap().write(value) };
}

#[test]
fn a_core_must_be_powered_unlocked_and_loaded() {
    let (cluster, chip) = node();
    chip.set(MEMORY, 1);
    assert_fault(&cluster, "n0", &["DSP 2 is not powered"]);
    chip.set(BOOT_ADDRESS, 0x0080_0000);
    assert_fault(&cluster, "n0", &["KICK0"]);
    chip.power(10, 17);
    chip.set(MDCTL, 0x103);
    assert_fault(&cluster, "n0", &["DSP 2 was started at 0x0, where no program is"]);
}

#[test]
fn after_a_reboot_a_core_must_be_unlocked_and_loaded_again() {
    let (cluster, chip, _dsp) = booted();
    cluster.inject(0, InjectedFault::Reboot).unwrap();
    chip.power(10, 17);
    assert_eq!((chip.get(BOOT_ADDRESS), chip.get(MEMORY + 0xF_FFF8)), (0, 0));
    chip.set(BOOT_ADDRESS, 0x0080_0000);
    assert_fault(&cluster, "n0", &["KICK0"]);
}

#[test]
fn a_line_is_stale_until_it_is_invalidated_and_the_prefetch_buffer_is_flushed() {
    let (_cluster, chip, mut dsp) = booted();
    chip.past_the_caches(0, 1)[0] = 5;
    begin(&mut dsp, INVALIDATE);
    dsp.fence();
    assert_eq!(first_byte(&mut dsp), 0);
    dsp.write(XPFCMD, 1);
    assert_eq!(first_byte(&mut dsp), 5);
}

#[test]
fn a_write_back_overwrites_its_whole_line_unless_the_core_is_in_reset() {
    let (cluster, chip, mut dsp) = booted();
    chip.past_the_caches(127, 2).copy_from_slice(&[8, 9]);
    store(&mut dsp, 5);
    begin(&mut dsp, WRITE_BACK);
    assert_eq!(chip.past_the_caches(0, 1), [0]);
    dsp.fence();
    assert_eq!([0, 127, 128].map(|at| chip.past_the_caches(at, 1)[0]), [5, 0, 9]);

    store(&mut dsp, 6);
    begin(&mut dsp, WRITE_BACK);
    begin(&mut dsp, INVALIDATE);
    assert_fault(&cluster, "n0", &["DSP 2's cache", "before the last had ended"]);
    chip.set(MDCTL, 3);
    dsp.fence();
    assert_eq!(chip.past_the_caches(0, 1), [5]);
}

#[test]
fn a_descriptor_needs_a_region_and_linking_ram_and_is_in_one_queue() {
    let (cluster, chip) = node();
    let queue = |number: u32| 0x02A8_000C + 16 * number;
    chip.set(queue(900), ARENA);
    assert_fault(&cluster, "n0", &["in no region"]);
    chip.set(0x02A0_3010, ARENA);
    chip.set(queue(900), ARENA);
    assert_fault(&cluster, "n0", &["no linking RAM"]);
    chip.set(0x02A0_200C, 0x0010_0000);
    chip.set(0x02A0_2010, 0x7FFF);
    chip.set(queue(900), ARENA + 16);
    chip.set(queue(900), ARENA);
    chip.set(queue(901), ARENA);
    assert_fault(&cluster, "n0", &["in a queue already"]);
    assert_eq!([(); 3].map(|()| chip.get(queue(900))), [ARENA + 16, ARENA, 0]);
}

#[test]
fn edma_reaches_l2_at_its_global_address_with_the_privilege_id_of_the_core() {
    const SET: u32 = 0x0272_4000;
    const ESR: u32 = 0x0272_1010;
    let (cluster, chip, mut dsp) = booted();
    chip.past_the_caches(0, 4).copy_from_slice(&[1, 2, 3, 4]);
    chip.store(0, &[1, 2, 3, 4]);
    let copy_to = |dsp: &mut Dsp, to: u32| {
        let words = [1 << 3, ARENA, 1 << 16 | 4, to, 0, 0xFFFF, 0, 1];
        (0..).zip(words).for_each(|(index, word)| dsp.write(SET + 4 * index, word));
        dsp.write(ESR, 1);
        cluster.settle();
    };
    copy_to(&mut dsp, MEMORY + 0x100);
    assert_eq!((chip.get(MEMORY + 0x100), chip.get(SET) >> 24), (0x0403_0201, 2));
    // SAFETY: the word is in the core's memory.
    assert_eq!(unsafe { dsp.pointer(0x0080_0100).cast::<u32>().read() }, 0x0403_0201);
    assert_eq!(cluster.report().nodes[0].dsp_read_bytes, [0, 0, 4, 0, 0, 0, 0, 0]);

    for (to, fault) in [(0x0080_0100, "outside DMA memory"), (MEMORY + 0xF_FFFE, "outside the L2")]
    {
        copy_to(&mut dsp, to);
        assert_fault(&cluster, "n0", &["DST", fault]);
    }
}

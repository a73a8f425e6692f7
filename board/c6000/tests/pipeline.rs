//! Short programs whose results follow from TI's description of the pipeline.
//!
//! Each is a listing by binutils: a word, then its text, which must be the interpreter's too.

use k2mpi_c6000::{Cause, Core, Fault, Instruction, Memory, Stop};

/// Code starts at 0, and data at `DATA`, where byte `n` holds `0x80 + n`.
struct Ram {
    bytes: Vec<u8>,
    fences: u32,
}

const DATA: usize = 0x200;

impl Memory for Ram {
    fn fetch(&mut self, address: u32) -> Result<u32, Cause> {
        Ok(self.load(address, 4)? as u32)
    }

    fn load(&mut self, address: u32, bytes: usize) -> Result<u64, Cause> {
        let found = self.bytes.get(address as usize..address as usize + bytes);
        let found = found.ok_or(Cause::NoMemory(address))?;
        Ok(found.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn store(&mut self, address: u32, bytes: usize, value: u64) -> Result<(), Cause> {
        self.load(address, bytes)?;
        self.bytes[address as usize..][..bytes].copy_from_slice(&value.to_le_bytes()[..bytes]);
        Ok(())
    }

    fn fence(&mut self) {
        self.fences += 1;
    }

    fn stack_limit(&self) -> u32 {
        520
    }
}

fn load(listing: &str) -> (Core, Ram) {
    let mut bytes = Vec::new();
    for line in listing.trim().lines() {
        let (word, text) = line.trim().split_once(' ').unwrap();
        let word = u32::from_str_radix(word, 16).unwrap();
        if let Ok(decoded) = Instruction::decode(bytes.len() as u32, word) {
            assert_eq!(decoded.to_string(), text.trim_start_matches([' ', '|']));
        }
        bytes.extend(word.to_le_bytes());
    }
    bytes.resize(DATA, 0);
    bytes.extend(0x80..=0xFF);
    (Core::new(5, 0), Ram { bytes, fences: 0 })
}

/// Runs a program to its IDLE.
fn run(listing: &str) -> (Core, Ram) {
    let (mut core, mut ram) = load(listing);
    assert_eq!(core.run(&mut ram, 1000), Ok(Stop::Idle));
    (core, ram)
}

fn fault(listing: &str) -> String {
    let (mut core, mut ram) = load(listing);
    core.run(&mut ram, 1000).unwrap_err().to_string()
}

fn side_a<const N: usize>(core: &Core, numbers: [u32; N]) -> [u32; N] {
    numbers.map(|number| core.register(false, number))
}

#[test]
fn a_packet_reads_the_old_registers_and_predicates() {
    let (core, _) = run("
        008000a9    mvk .S1 1,a1
        0100a359 || mvk .L1 0,a2
        0180e040 || mvk .D1 7,a3
        01040fd9    or .L1 0,a1,a2
        008806a1 || or .S1 0,a2,a1
        a1812040 || [a2] mvk .D1 9,a3
        920c6078    [!a1] add .L1 a3,a3,a4
        0001e000    idle");
    assert_eq!(side_a(&core, [1, 2, 3, 4]), [0, 1, 7, 14]);
}

#[test]
fn a_result_lands_after_its_delay_slots() {
    let (core, _) = run("
        00010029    mvk .S1 512,a0
        008ca359 || mvk .L1 3,a1
        01000040 || mvk .D1 0,a2
        00803625    ldb .D1T1 *a0++(1),a1
        01042c80 || mpy .M1 a1,a1,a2
        01880fd8    or .L1 0,a2,a3
        02080fd8    or .L1 0,a2,a4
        00000000    nop 1
        02840fd8    or .L1 0,a1,a5
        03040fd8    or .L1 0,a1,a6
        0001e000    idle");
    assert_eq!(side_a(&core, [0, 3, 4, 5, 6]), [513, 0, 9, 3, 0xFFFF_FF80]);
}

#[test]
fn a_branch_is_taken_after_five_cycles_and_ends_a_nop() {
    let (core, _) = run("
        00000291    b .S1 0x14
        0080a358 || mvk .L1 0,a1
        00006000    nop 4
        00842058    add .L1 1,a1,a1
        00844058    add .L1 2,a1,a1
        00000410    b .S1 0x20
        00010000    nop 9
        00848058    add .L1 4,a1,a1
        10000110    callp .S1 0x28,a3
        00850058    add .L1 8,a1,a1
        0001e000    idle");
    assert_eq!(side_a(&core, [1, 3]), [1, 0x24]);
    // An IDLE takes 16 cycles to stop the core.
    assert_eq!(core.cycles(), 3 * 6 + 16);
}

#[test]
fn a_load_beside_a_store_sees_the_old_bytes() {
    let (core, ram) = run("
        00010029    mvk .S1 512,a0
        0001002b || mvk .S2 512,b0
        00f8a35a || mvk .L2 -2,b1
        008002d7    sth .D2T2 b1,*+b0(0)
        00800264 || ldw .D1T1 *+a0(0),a1
        01002324    ldndw .D1T1 *+a0(1),a3:a2
        10008000    mfence
        0001e000    idle");
    assert_eq!(side_a(&core, [1, 2, 3]), [0x8382_8180, 0x8483_82FF, 0x8887_8685]);
    assert_eq!(ram.fences, 1);
}

#[test]
fn double_precision_reads_and_writes_its_high_word_a_cycle_late() {
    let (core, _) = run("
        0004a359    mvk .L1 1,a0
        00800028 || mvk .S1 0,a1
        0100a359    mvk .L1 0,a2
        01800028 || mvk .S1 0,a3
        01000319    adddp .L1 a1:a0,a1:a0,a3:a2
        009ff868 || mvkh .S1 1072693248,a1
        00008000    nop 5
        02086ef0    dmv .S1 a3,a2,a5:a4
        0001e000    idle");
    assert_eq!(side_a(&core, [2, 3, 4, 5]), [1, 0x4000_0000, 1, 0]);
}

#[test]
fn subnormal_numbers_become_zero() {
    let (core, _) = run("
        0000a359    mvk .L1 0,a0
        00802040 || mvk .D1 1,a1
        000fc068    mvkh .S1 528482304,a0
        01000e01    mpysp .M1 a0,a0,a2
        01842218 || addsp .L1 a1,a1,a3
        0001e000    idle");
    assert_eq!(side_a(&core, [2, 3]), [0, 0]);
}

#[test]
fn the_loop_buffer_overlaps_iterations() {
    for (count, sum) in [(0, 0), (1, 0x80), (5, 5 * 0x82)] {
        let (mut core, mut ram) = load(
            "
        00010029    mvk .S1 512,a0
        0100a358 || mvk .L1 0,a2
        00002066    ldw .D1T2 *-a0(4),b0
        00006000    nop 4
        068003a2    mvc .S2 b0,ilc
        00004000    nop 3
        00838000    sploop 2
        00803614    ldbu .D1T1 *a0++(1),a1
        00006000    nop 4
        04034001    spkernel
        01082078 || add .L1 a1,a2,a2
        018806a0    or .S1 0,a2,a3
        0001e000    idle",
        );
        ram.bytes[DATA - 4] = count;
        assert_eq!(core.run(&mut ram, 1000), Ok(Stop::Idle));
        assert_eq!(side_a(&core, [0, 3]), [512 + u32::from(count), sum]);
    }
}

#[test]
fn only_an_enabled_interrupt_ends_an_idle() {
    let (mut core, mut ram) = run("
        0000092a    mvk .S2 18,b0
        020003a3    mvc .S2 b0,ier
        0004a35a || mvk .L2 1,b0
        0001e001    idle
        008003a2 || mvc .S2 b0,csr
        00c403e2    mvc .S2 dnum,b1
        0001e000    idle");
    let return_from_interrupt = 0x0018_00E2;
    ram.store(4 * 32, 4, return_from_interrupt).unwrap();
    assert!(!core.interrupt(5) && core.interrupt(4));
    assert_eq!(core.run(&mut ram, 1000), Ok(Stop::Idle));
    assert_eq!(core.register(true, 1), 5);
    assert!(core.interrupt(4), "returning enables interrupts again");
}

#[test]
fn a_refused_access_enters_the_exception_vector_once_that_is_enabled() {
    let (mut core, mut ram) = load(
        "
        0000072a    mvk .S2 14,b0
        020003a2    mvc .S2 b0,ier
        0d0003a3    mvc .S2 b0,tsr
        00080028 || mvk .S1 4096,a0
        00000274    stw .D1T1 a0,*+a0(0)
        00000000    nop 1
        00000000    nop 1
        00000000    nop 1
        009c03e2    mvc .S2 nrp,b1
        0001e000    idle",
    );
    assert!(!core.raise_exception(0));
    assert_eq!(core.run(&mut ram, 1000), Err(Fault { address: 16, cause: Cause::NoMemory(4096) }));
    assert!(core.raise_exception(16));
    assert_eq!((core.run(&mut ram, 1000), core.register(true, 1)), (Ok(Stop::Idle), 16));
}

#[test]
fn each_fault_says_what_and_where() {
    assert_eq!(
        fault("00000000 nop 1\n028c81b0 dotpu4 .M1 a4,a3,a5"),
        "the interpreter lacks the instruction dotpu4 (0x028c81b0), at 0x4"
    );
    assert!(fault("ffffffff ?").contains("0xffffffff, which is not one of the C674x's"));
    assert!(fault(&("00000000 nop 1\n".repeat(7) + "e0000000 ?")).contains("compact"));
    let misaligned = fault(
        "
        00010128    mvk .S1 514,a0
        00800264    ldw .D1T1 *+a0(0),a1",
    );
    assert_eq!(misaligned, "0x202 is not aligned for an access of 4 bytes, at 0x4");
    let conflict = fault(
        "
        00800c80    mpy .M1 a0,a0,a1
        0080a358    mvk .L1 0,a1",
    );
    assert_eq!(conflict, "two instructions write a1 in the same cycle, at 0x4");

    let (mut core, mut ram) = load(
        "
        0781082a    mvk .S2 528,b15
        003c54f6    stw .D2T2 b0,*b15--(8)
        003c54f6    stw .D2T2 b0,*b15--(8)
        003c54f6    stw .D2T2 b0,*b15--(8)",
    );
    assert_eq!(core.run(&mut ram, 9), Err(Fault { address: 12, cause: Cause::StackOverflow(512) }));
}

//! Decodes a trapped load or store, and emulates it.

use k2mpi_model::{bit, field};

use crate::frame::Frame;

/// The result of a load that gets a bus error.
const JUNK: u32 = 0xDEAD_BEEF;

/// Why an access did not happen.
#[derive(Debug, PartialEq, Eq)]
pub enum AccessError {
    /// The bus answered with an error, which reaches the guest as an asynchronous abort.
    BusError,
    /// The guest cannot go on.
    Fault(String),
}

/// The devices at the addresses that trap. An access has 1, 2 or 4 bytes, and is aligned.
pub trait AddressSpace {
    fn load(&mut self, address: u64, bytes: usize) -> Result<u32, AccessError>;
    fn store(&mut self, address: u64, bytes: usize, value: u32) -> Result<(), AccessError>;
}

/// A load or store of one register, or of a pair.
#[derive(Debug)]
struct Transfer {
    is_store: bool,
    is_signed: bool,
    /// The bytes moved for each register.
    bytes: usize,
    registers: std::ops::Range<u32>,
    /// The base register, and what to add to it afterwards.
    write_back: Option<(u32, u32)>,
    instruction_bytes: u32,
}

/// An `mcr` or `mrc` of a CP15 register.
#[derive(Clone, Copy, Debug)]
pub struct Cp15Access {
    pub crn: u32,
    pub crm: u32,
    pub opc2: u32,
    pub register: u32,
    pub is_read: bool,
}

impl Cp15Access {
    pub fn from_syndrome(syndrome: u32) -> Self {
        let [crn, crm, opc2, register] =
            [(13, 10), (4, 1), (19, 17), (8, 5)].map(|(high, low)| field(syndrome, high, low));
        Self { crn, crm, opc2, register, is_read: bit(syndrome, 0) }
    }
}

/// Does what the trapped load or store would have done, or says why the guest must stop.
/// `fetch` gives the four bytes at the guest's pc.
pub fn emulate(
    frame: &mut Frame,
    space: &mut impl AddressSpace,
    fetch: impl FnOnce(&Frame) -> Option<u32>,
) -> Result<(), String> {
    let transfer = from_syndrome(frame.syndrome).or_else(|| match frame.is_thumb() {
        true => from_thumb(fetch(frame)?),
        false => from_arm(fetch(frame)?, frame),
    });
    let transfer = transfer.ok_or_else(|| unsupported(frame))?;
    carry_out(&transfer, frame, space)?;
    if let Some((base, step)) = transfer.write_back {
        let Some(base) = frame.register(base) else { return Err(unsupported(frame)) };
        *base = base.wrapping_add(step);
    }
    frame.skip(transfer.instruction_bytes);
    Ok(())
}

fn carry_out(
    transfer: &Transfer,
    frame: &mut Frame,
    space: &mut impl AddressSpace,
) -> Result<(), String> {
    let (first, bytes) = (frame.physical_address(), transfer.bytes);
    if !first.is_multiple_of(bytes as u64) {
        return Err(format!("a misaligned access to the device at {first:#X}"));
    }
    let spare_bits = 32 - 8 * bytes as u32;
    let extend = |value: u32| match transfer.is_signed {
        true => ((value << spare_bits) as i32 >> spare_bits) as u32,
        false => value << spare_bits >> spare_bits,
    };
    for (address, number) in (first..).step_by(4).zip(transfer.registers.clone()) {
        let Some(register) = frame.register(number) else { return Err(unsupported(frame)) };
        let result = if transfer.is_store {
            space.store(address, bytes, extend(*register))
        } else {
            *register = extend(JUNK);
            space.load(address, bytes).map(|value| *register = extend(value))
        };
        match result {
            Ok(()) => {}
            Err(AccessError::BusError) => frame.abort_later(),
            Err(AccessError::Fault(cause)) => return Err(cause),
        }
    }
    Ok(())
}

fn unsupported(frame: &Frame) -> String {
    let address = frame.physical_address();
    format!("the instruction touches the device at {address:#X}, but is not a plain load or store")
}

/// The core describes an access itself if it moves one register and changes no other.
fn from_syndrome(syndrome: u32) -> Option<Transfer> {
    let register = field(syndrome, 19, 16);
    bit(syndrome, 24).then(|| Transfer {
        is_store: bit(syndrome, 6),
        is_signed: bit(syndrome, 21),
        bytes: 1 << field(syndrome, 23, 22),
        registers: register..register + 1,
        write_back: None,
        instruction_bytes: if bit(syndrome, 25) { 4 } else { 2 },
    })
}

/// Decodes the other forms that volatile accesses compile to, in the ARM instruction set: those
/// that step their base register, and those of 64 bits.
fn from_arm(word: u32, frame: &mut Frame) -> Option<Transfer> {
    if field(word, 31, 28) == 0xF {
        return None;
    }
    let is_load = bit(word, 20);
    let mut index = || frame.register(field(word, 3, 0)).copied();
    let (is_store, is_signed, bytes, count, offset) = match field(word, 27, 25) {
        0b010 | 0b011 => {
            let offset = match (bit(word, 25), field(word, 6, 4)) {
                (false, _) => field(word, 11, 0),
                (true, 0) => index()? << field(word, 11, 7),
                (true, _) => return None,
            };
            (!is_load, false, if bit(word, 22) { 1 } else { 4 }, 1, offset)
        }
        0b000 if bit(word, 7) && bit(word, 4) => {
            let immediate = field(word, 11, 8) << 4 | field(word, 3, 0);
            let offset = if bit(word, 22) { immediate } else { index()? };
            match (is_load, field(word, 6, 5)) {
                (_, 0) => return None,
                (_, 1) => (!is_load, false, 2, 1, offset),
                (true, kind) => (false, true, kind as usize - 1, 1, offset),
                (false, kind) => (kind == 3, false, 4, 2, offset),
            }
        }
        _ => return None,
    };
    let step = if bit(word, 23) { offset } else { offset.wrapping_neg() };
    let register = field(word, 15, 12);
    Some(Transfer {
        is_store,
        is_signed,
        bytes,
        registers: register..register + count,
        write_back: (!bit(word, 24) || bit(word, 21)).then_some((field(word, 19, 16), step)),
        instruction_bytes: 4,
    })
}

/// Decodes those that step their base register in Thumb. The first halfword is the low one.
fn from_thumb(word: u32) -> Option<Transfer> {
    // `ldm` or `stm` of one register, which is the short way to step by a word.
    if field(word, 15, 12) == 0b1100 {
        let (base, list) = (field(word, 10, 8), field(word, 7, 0));
        let register = list.trailing_zeros();
        return (list.count_ones() == 1).then(|| Transfer {
            is_store: !bit(word, 11),
            is_signed: false,
            bytes: 4,
            registers: register..register + 1,
            write_back: (base != register).then_some((base, 4)),
            instruction_bytes: 2,
        });
    }
    let (register, offset) = (field(word, 31, 28), field(word, 23, 16));
    let step = if bit(word, 25) { offset } else { offset.wrapping_neg() };
    (word & 0x0900_FE80 == 0x0900_F800 && field(word, 6, 5) < 3).then(|| Transfer {
        is_store: !bit(word, 4),
        is_signed: bit(word, 8),
        bytes: 1 << field(word, 6, 5),
        registers: register..register + 1,
        write_back: Some((field(word, 3, 0), step)),
        instruction_bytes: 4,
    })
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    /// Loads give the low bits of `0x8081_8283` plus the address. Stores are recorded.
    #[derive(Default)]
    struct Recorder(Vec<(u64, usize, u32)>);

    impl AddressSpace for Recorder {
        fn load(&mut self, address: u64, bytes: usize) -> Result<u32, AccessError> {
            Ok((0x8081_8283 + address as u32) & (u32::MAX >> (32 - 8 * bytes)))
        }

        fn store(&mut self, address: u64, bytes: usize, value: u32) -> Result<(), AccessError> {
            self.0.push((address, bytes, value));
            Ok(())
        }
    }

    type Effects = ([u32; 4], Vec<(u64, usize, u32)>);

    /// Runs an instruction that has trapped, with no syndrome, at the address 0.
    fn run(instruction: u32) -> Result<Effects, String> {
        let (mut frame, mut space) = (Frame::new_zeroed(), Recorder::default());
        frame.r[..4].copy_from_slice(&[0x100, 8, 0x1122_3344, 7]);
        emulate(&mut frame, &mut space, |_| Some(instruction))?;
        assert_eq!(frame.pc, 4);
        Ok((*frame.r.first_chunk().unwrap(), space.0))
    }

    #[test]
    fn stores_step_their_base() {
        for (text, word, base, stores) in [
            ("str r2, [r0], #4", 0xE480_2004, 0x104, vec![(0, 4, 0x1122_3344)]),
            ("strb r2, [r0, #-1]!", 0xE560_2001, 0xFF, vec![(0, 1, 0x44)]),
            ("str r2, [r0], r1, lsl #2", 0xE680_2101, 0x120, vec![(0, 4, 0x1122_3344)]),
            ("strh r2, [r0], #18", 0xE0C0_21B2, 0x112, vec![(0, 2, 0x3344)]),
            ("strd r2, r3, [r0]", 0xE1C0_20F0, 0x100, vec![(0, 4, 0x1122_3344), (4, 4, 7)]),
        ] {
            assert_eq!(run(word), Ok(([base, 8, 0x1122_3344, 7], stores)), "{text}");
        }
    }

    #[test]
    fn loads_extend_what_they_read() {
        for (text, word, registers) in [
            ("ldr r2, [r0, #4]!", 0xE5B0_2004, [0x104, 8, 0x8081_8283, 7]),
            ("ldrb r2, [r0], #1", 0xE4D0_2001, [0x101, 8, 0x83, 7]),
            ("ldrsb r2, [r0], #1", 0xE0D0_20D1, [0x101, 8, 0xFFFF_FF83, 7]),
            ("ldrsh r2, [r0], r1", 0xE090_20F1, [0x108, 8, 0xFFFF_8283, 7]),
            ("ldrd r2, r3, [r0], #8", 0xE0C0_20D8, [0x108, 8, 0x8081_8283, 0x8081_8287]),
        ] {
            assert_eq!(run(word), Ok((registers, vec![])), "{text}");
        }
    }

    #[test]
    fn thumb_steps_its_base_by_long_and_short_forms() {
        let decoded = |word| {
            let it = from_thumb(word)?;
            let kind = (it.is_store, it.is_signed, it.bytes);
            Some((kind, it.registers.start, it.write_back?, it.instruction_bytes))
        };
        for (text, word, expected) in [
            ("ldm r1!, {r2}", 0xC904, Some(((false, false, 4), 2, (1, 4), 2))),
            ("stm r0!, {r3}", 0xC008, Some(((true, false, 4), 3, (0, 4), 2))),
            ("str r9, [r0], #4", 0x9B04_F840, Some(((true, false, 4), 9, (0, 4), 4))),
            ("ldrsb r2, [r8, #-1]!", 0x2D01_F918, Some(((false, true, 1), 2, (8, u32::MAX), 4))),
            ("ldm r1!, {r2, r3}", 0xC90C, None),
            ("vldr s0, [r0]", 0x0A00_ED90, None),
        ] {
            assert_eq!(decoded(word), expected, "{text}");
        }
    }

    #[test]
    fn anything_else_stops_the_guest() {
        for (text, word) in [
            ("ldm r0, {r2, r3}", 0xE890_000C),
            ("ldrex r2, [r0]", 0xE190_2F9F),
            ("vldr s0, [r0]", 0xED90_0A00),
            ("vld1.8 {d0}, [r0]", 0xF420_070F),
        ] {
            assert!(run(word).unwrap_err().contains("not a plain load or store"), "{text}");
        }
    }
}

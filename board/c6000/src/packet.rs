//! Execute packets, and a cache of those that have been decoded.

use std::rc::Rc;

use crate::instruction::{Action, Instruction};
use crate::sploop::Body;
use crate::{Cause, Fault, Memory};

const MOST_INSTRUCTIONS: usize = 8;

/// The top bits of a fetch packet's last word, if it describes instructions of 16 bits.
const COMPACT_HEADER: u32 = 0xE;

/// Enough that no two packets in a MiB of code share a place.
const CACHE_PLACES: usize = 1 << 18;

/// The instructions that issue together.
#[derive(Clone)]
pub struct Packet {
    pub address: u32,
    /// The address that follows it.
    pub next: u32,
    /// The cycles until the next packet issues.
    pub cycles: u8,
    pub instructions: Vec<Instruction>,
    /// The loop that it begins.
    pub body: Option<Rc<Body>>,
}

impl Packet {
    /// Decodes a packet, but no loop that it begins.
    pub fn read(memory: &mut dyn Memory, address: u32) -> Result<Self, Fault> {
        let mut packet =
            Self { address, next: address, cycles: 1, instructions: Vec::new(), body: None };
        for _ in 0..MOST_INSTRUCTIONS {
            let at = packet.next;
            let word = fetch(memory, at).map_err(|cause| cause.at(at))?;
            let instruction = Instruction::decode(at, word).map_err(|cause| cause.at(at))?;
            packet.next = at.wrapping_add(4);
            packet.cycles = packet.cycles.max(instruction.cycles);
            if !matches!(instruction.action, Action::Nop) {
                packet.instructions.push(instruction);
            }
            if word & 1 == 0 {
                return Ok(packet);
            }
        }
        Err(Cause::Other("an execute packet has more than eight instructions").at(address))
    }
}

fn fetch(memory: &mut dyn Memory, address: u32) -> Result<u32, Cause> {
    if !address.is_multiple_of(4) {
        return Err(Cause::Misaligned(address, 4));
    }
    let word = memory.fetch(address)?;
    match memory.fetch(address | 28)? >> 28 {
        COMPACT_HEADER => {
            Err(Cause::Other("the interpreter lacks the compact instructions, of 16 bits"))
        }
        _ => Ok(word),
    }
}

pub struct PacketCache(Vec<Option<Box<Packet>>>);

impl PacketCache {
    pub fn new() -> Self {
        Self(vec![None; CACHE_PLACES])
    }

    pub fn get(&mut self, memory: &mut dyn Memory, address: u32) -> Result<&Packet, Fault> {
        let place = &mut self.0[address as usize / 4 % CACHE_PLACES];
        if place.as_ref().is_none_or(|packet| packet.address != address) {
            let mut packet = Packet::read(memory, address)?;
            packet.body = Body::after(&packet, memory)?.map(Rc::new);
            *place = Some(Box::new(packet));
        }
        Ok(place.as_deref().expect("it has been filled"))
    }
}

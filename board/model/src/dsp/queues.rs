//! The first of the Navigator's two queue managers, with room for a few descriptors.

use zerocopy::FromZeros;

use crate::bits::{Access, element, field};
use crate::fault::{Checked, read_only, unknown_register, violation};

const LINKING_BASE: u32 = 0x200C;
const LINKING_LAST: u32 = 0x2010;
const REGION: u32 = 0x3000;
const PEEK_A: u32 = 0x4_0000;
const MANAGEMENT_D: u32 = 0x8_000C;

const REGIONS: usize = 64;
const QUEUES: u32 = 8192;
const MOST_QUEUED: usize = 32;

#[derive(FromZeros)]
#[repr(C)]
pub struct Queues {
    linking_base: u32,
    linking_last: u32,
    /// The base, the first link, and the sizes.
    regions: [[u32; 3]; REGIONS],
    /// Pairs of a queue number and a descriptor, oldest first.
    queued: [[u32; 2]; MOST_QUEUED],
    len: u32,
}

impl Queues {
    pub fn access(&mut self, offset: u32, access: Access) -> Checked<u32> {
        let region = |word: u32| Some((element(offset, REGION + 4 * word, 64, 16)?, word as usize));
        if let Some((region, word)) = (0..3).find_map(region) {
            return Ok(access.plain(&mut self.regions[region][word]));
        }
        if let Some(queue) = element(offset, PEEK_A, QUEUES, 16) {
            let entries = self.entries().iter().filter(|entry| entry[0] == queue as u32);
            return read_only(access, entries.count() as u32);
        }
        match (offset, element(offset, MANAGEMENT_D, QUEUES, 16), access) {
            (LINKING_BASE, ..) => Ok(access.plain(&mut self.linking_base)),
            (LINKING_LAST, ..) => Ok(access.plain(&mut self.linking_last)),
            (_, Some(queue), Access::Read) => Ok(self.pop(queue as u32).unwrap_or(0)),
            (_, Some(queue), Access::Write(0)) => {
                while self.pop(queue as u32).is_some() {}
                Ok(0)
            }
            (_, Some(queue), Access::Write(word)) => self.push(queue as u32, word & !0xF),
            (_, None, _) => unknown_register(),
        }
    }

    fn entries(&self) -> &[[u32; 2]] {
        &self.queued[..self.len as usize]
    }

    fn pop(&mut self, queue: u32) -> Option<u32> {
        let place = self.entries().iter().position(|entry| entry[0] == queue)?;
        let [_, descriptor] = self.queued[place];
        self.queued.copy_within(place + 1.., place);
        self.len -= 1;
        Some(descriptor)
    }

    fn push(&mut self, queue: u32, descriptor: u32) -> Checked<u32> {
        let link = self.link_of(descriptor)?;
        if self.entries().iter().any(|entry| self.link_of(entry[1]).ok() == Some(link)) {
            violation!("the descriptor's place in linking RAM, {link:#X}, is in a queue already");
        }
        let Some(entry) = self.queued.get_mut(self.len as usize) else {
            violation!("the model queues only {MOST_QUEUED} descriptors");
        };
        *entry = [queue, descriptor];
        self.len += 1;
        Ok(0)
    }

    fn link_of(&self, descriptor: u32) -> Checked<u32> {
        let link = |&[base, first_link, sizes]: &[u32; 3]| {
            let (size, count) = (16 * (field(sizes, 28, 16) + 1), 32 << field(sizes, 3, 0));
            let index = element(descriptor, base, count, size).filter(|_| base != 0)?;
            first_link.checked_add(index as u32)
        };
        match self.regions.iter().filter_map(link).collect::<Vec<_>>()[..] {
            [link] if self.linking_base != 0 && link <= self.linking_last => Ok(link),
            [link] => violation!("there is no linking RAM for the descriptor's place, {link:#X}"),
            [] => violation!("the descriptor is in no region"),
            _ => violation!("the descriptor is in several regions"),
        }
    }
}

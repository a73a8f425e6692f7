//! A ring's memory: its buffers, their records, and who may touch each.
//!
//! Block number `n` of the stream goes to slot `n % count`. The endpoint is given the slots in that
//! order, so one that the program releases early waits for those before it.

use alloc::vec;
use alloc::vec::Vec;

use k2mpi_bus::Bus;
use k2mpi_k2h::endpoint::{PACKET_BYTES, RECORD_STRIDE};

use crate::DmaMemory;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Nobody,
    Endpoint,
    /// It holds `bytes` of the block with that number.
    Program {
        number: u64,
        bytes: u32,
        is_taken: bool,
    },
}

/// What the endpoint says of a block.
#[derive(Clone, Copy)]
pub struct Record {
    /// 0 at the end of the stream.
    pub bytes: u32,
    /// The blocks that it has dropped so far.
    pub lost: u32,
}

pub struct Slots {
    pub buffers: DmaMemory,
    pub records: DmaMemory,
    /// The size of one buffer.
    pub bytes: u32,
    /// If packets may be lost unseen, each one's place is filled with this beforehand.
    mark: Option<[u32; 2]>,
    owners: Vec<Owner>,
    /// The blocks below this number have been given slots.
    pub granted: u64,
}

impl Slots {
    pub fn new(buffers: DmaMemory, records: DmaMemory, bytes: u32, mark: Option<[u32; 2]>) -> Self {
        let owners = vec![Owner::Nobody; (buffers.size() / bytes) as usize];
        Self { buffers, records, bytes, mark, owners, granted: 0 }
    }

    pub fn count(&self) -> usize {
        self.owners.len()
    }

    pub fn slot_of(&self, number: u64) -> usize {
        (number % self.count() as u64) as usize
    }

    pub fn buffer(&self, slot: usize) -> DmaMemory {
        self.buffers.slice(slot as u32 * self.bytes, self.bytes).expect("the ring has that slot")
    }

    fn record(&self, slot: usize) -> DmaMemory {
        self.records.slice(slot as u32 * RECORD_STRIDE, RECORD_STRIDE).expect("each has a record")
    }

    /// Prepares for the endpoint the slots that are next and free.
    pub fn grant(&mut self, bus: &dyn Bus) {
        while self.owners[self.slot_of(self.granted)] == Owner::Nobody {
            let slot = self.slot_of(self.granted);
            let (buffer, record) = (self.buffer(slot), self.record(slot));
            (0..6).for_each(|word| record.store_unmaintained(4 * word, 0));
            for (offset, word) in self.marks(self.bytes).flatten() {
                buffer.store_unmaintained(offset, word);
            }
            // A line that was left dirty could later be written back over the endpoint's data.
            bus.clean(buffer);
            bus.clean(record);
            self.owners[slot] = Owner::Endpoint;
            self.granted += 1;
        }
    }

    /// The offset and value of the words that mark each packet in the first `bytes` of a buffer.
    fn marks(&self, bytes: u32) -> impl Iterator<Item = [(u32, u32); 2]> {
        let packets = (0..bytes).step_by(PACKET_BYTES as usize);
        packets.map_while(|at| self.mark.map(|[low, high]| [(at, low), (at + 4, high)]))
    }

    /// The record of a block, once all of it has landed.
    pub fn arrival(&self, bus: &dyn Bus, number: u64) -> Option<Record> {
        let record = self.record(self.slot_of(number));
        bus.invalidate(record);
        let [block, bytes, lost, checks @ ..] =
            [0, 4, 8, 12, 16, 20].map(|at| record.load_unmaintained(at));
        (block == number as u32 && checks == [!block, !bytes, !lost])
            .then_some(Record { bytes, lost })
    }

    /// Takes a block's slot back from the endpoint. It becomes the program's, unless packets are
    /// missing from it; then it is freed, and this returns how many.
    pub fn fill(&mut self, bus: &dyn Bus, number: u64, bytes: u32) -> usize {
        let (slot, buffer) = (self.slot_of(number), self.buffer(self.slot_of(number)));
        bus.invalidate(buffer);
        let is_left = |(offset, word)| buffer.load_unmaintained(offset) == word;
        let missing = self.marks(bytes).filter(|mark| mark.iter().copied().all(is_left)).count();
        self.owners[slot] = match missing {
            0 => Owner::Program { number, bytes, is_taken: false },
            _ => Owner::Nobody,
        };
        missing
    }

    /// The slot and size of the program's oldest block that this has not yet returned.
    pub fn take(&mut self) -> Option<(usize, u32)> {
        let untaken = self.owners.iter_mut().enumerate().filter_map(|(slot, owner)| match owner {
            Owner::Program { number, bytes, is_taken } if !*is_taken => {
                Some((*number, slot, *bytes, is_taken))
            }
            _ => None,
        });
        let (_, slot, bytes, is_taken) = untaken.min_by_key(|it| it.0)?;
        *is_taken = true;
        Some((slot, bytes))
    }

    /// The slot whose buffer starts at `start`, if it is the program's.
    pub fn held(&self, start: *const u8) -> Option<usize> {
        let offset = self.buffers.offset_of(start).filter(|it| it.is_multiple_of(self.bytes))?;
        let slot = (offset / self.bytes) as usize;
        matches!(self.owners[slot], Owner::Program { .. }).then_some(slot)
    }

    pub fn release(&mut self, slot: usize) {
        self.owners[slot] = Owner::Nobody;
    }
}

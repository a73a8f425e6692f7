//! What an EDMA event does: move an array or a frame, update its PaRAM set, signal and chain.

use std::ops::Range;
use std::sync::atomic::Ordering;

use k2mpi_bus::{BusAddress, BusError};

use super::{CONTROLLERS, PARAM, SETS};
use crate::bits::{bit, element, field};
use crate::event_queue::{Task, Unit};
use crate::fault::{Checked, Context, violation};
use crate::flow::BURST_BYTES;
use crate::hyperlink::{BusResult, Master, Window};
use crate::machine::Machine;
use crate::memory::{Arenas, DmaAddress};
use crate::msmc::SystemMaster;
use crate::{Behaviour, ddr};

// Bits of OPT.
const AB_SYNC: u32 = 2;
const STATIC: u32 = 3;
const TCINTEN: u32 = 20;
const ITCINTEN: u32 = 21;
const TCCHEN: u32 = 22;
const ITCCHEN: u32 = 23;

/// The window of Hyperlink port 0.
const WINDOW_0: Range<u32> = 0x4000_0000..0x5000_0000;

const END_OF_LIST: u32 = 0xFFFF;

/// The pace of a transfer: that of four Hyperlink lanes at 3.125 Gbaud, and a guess for short arrays.
const BYTES_PER_MICROSECOND: u64 = 1389;
const LEAST_ARRAY_NANOSECONDS: u64 = 50;

/// A PaRAM set.
#[derive(Clone, Copy)]
struct ParamSet {
    options: u32,
    /// Source, then destination; so too the steps.
    addresses: [u32; 2],
    array_bytes: u32,
    arrays: u32,
    frames: u32,
    array_steps: [i16; 2],
    frame_steps: [i16; 2],
    array_reload: u32,
    link: u32,
}

impl ParamSet {
    fn parse(words: [u32; 8]) -> Self {
        let steps = |word: u32| [word as i16, (word >> 16) as i16];
        Self {
            options: words[0],
            addresses: [words[1], words[3]],
            array_bytes: field(words[2], 15, 0),
            arrays: field(words[2], 31, 16),
            frames: field(words[7], 15, 0),
            array_steps: steps(words[4]),
            frame_steps: steps(words[6]),
            array_reload: field(words[5], 31, 16),
            link: field(words[5], 15, 0),
        }
    }

    fn counts(&self) -> [u32; 3] {
        [self.array_bytes, self.arrays, self.frames]
    }

    fn arrays_per_event(&self) -> u32 {
        match self.counts().contains(&0) {
            true => 0,
            false if bit(self.options, AB_SYNC) => self.arrays,
            false => 1,
        }
    }

    fn nanoseconds_per_event(&self) -> u64 {
        let each = 1000 * u64::from(self.array_bytes) / BYTES_PER_MICROSECOND;
        u64::from(self.arrays_per_event()) * each.max(LEAST_ARRAY_NANOSECONDS)
    }

    fn is_last_event(&self) -> bool {
        self.counts().contains(&0) || (self.frames == 1 && self.arrays_per_event() == self.arrays)
    }

    /// Writes back what is left after one event that was not the last.
    fn advance(mut self, words: &mut [u32; 8]) {
        if self.arrays_per_event() < self.arrays {
            self.arrays -= 1;
            self.addresses = stepped(self.addresses, self.array_steps);
        } else {
            if !bit(self.options, AB_SYNC) {
                self.arrays = self.array_reload;
            }
            self.frames -= 1;
            self.addresses = stepped(self.addresses, self.frame_steps);
        }
        [words[1], words[3]] = self.addresses;
        words[2] = self.arrays << 16 | self.array_bytes;
        words[7] = self.frames;
    }
}

fn stepped(addresses: [u32; 2], steps: [i16; 2]) -> [u32; 2] {
    [0, 1].map(|side| addresses[side].wrapping_add_signed(steps[side].into()))
}

impl Machine<'_> {
    /// Serves the first event in the queue of transfer controller `tc`.
    pub fn step_edma(&mut self, node: usize, tc: usize) {
        let cc =
            CONTROLLERS.iter().position(|(_, tcs)| tcs.contains(&tc)).expect("each TC has a CC");
        let queue = &mut self.nodes[node].edma.tcs[tc];
        let channel = usize::from(queue.channels[usize::from(queue.taken)]);
        queue.taken = queue.taken.wrapping_add(1);
        let result = self.serve(node, cc, tc, channel);
        self.check(node, result.during(format_args!("PaRAM of EDMA CC{cc} channel {channel}")));
    }

    fn serve(&mut self, node: usize, cc: usize, tc: usize, channel: usize) -> Checked {
        let this = &mut self.nodes[node].edma.ccs[cc];
        let number = field(this.set_numbers[channel], 13, 5) as usize;
        let set = ParamSet::parse(this.sets[number]);
        if set.counts() == [0; 3] {
            // A null set leaves the channel dead until software clears SER.
            this.missed |= 1 << channel;
            return Ok(());
        }
        this.queued &= !(1 << channel);
        if field(set.options, 1, 0) != 0 {
            violation!("OPT asks for FIFO addressing, which is not for memory");
        }
        let is_last = set.is_last_event();
        if !bit(set.options, STATIC) {
            if !is_last {
                set.advance(&mut this.sets[number]);
            } else if set.link == END_OF_LIST {
                this.sets[number] = [0, 0, 0, 0, 0, END_OF_LIST, 0, 0];
            } else if let Some(next) = element(set.link, PARAM, SETS as u32, 32) {
                this.sets[number] = this.sets[next];
            } else {
                violation!("LINK {:#X} is not the address of a set", set.link);
            }
        }

        let code = field(set.options, 17, 12);
        let is_injected = std::mem::take(&mut self.nodes[node].edma.fails_next);
        if is_injected || self.move_arrays(node, tc, &set)?.is_err() {
            // The transfer goes on and completes as if all were well.
            let tc = &mut self.nodes[node].edma.tcs[tc];
            tc.errors |= 1;
            tc.error_details = code << 8 | 1;
        }
        // The bytes have moved in one step, but the next event waits for as long as they would take.
        self.events.add(Task::new(Unit::Edma, node, tc), self.now + set.nanoseconds_per_event());
        if bit(set.options, if is_last { TCINTEN } else { ITCINTEN }) {
            self.nodes[node].edma.ccs[cc].completions |= 1 << code;
        }
        if bit(set.options, if is_last { TCCHEN } else { ITCCHEN }) {
            self.trigger(node, cc, code as usize)?;
        }
        Ok(())
    }

    fn move_arrays(&mut self, node: usize, tc: usize, set: &ParamSet) -> BusResult {
        let mut addresses = set.addresses;
        let (mut outcome, id) = (Ok(()), field(set.options, 27, 24));
        for _ in 0..set.arrays_per_event() {
            let moved = self.move_array(node, (tc, id), addresses, set.array_bytes as usize)?;
            outcome = outcome.and(moved);
            if let Some(count) = self.dsp_reads[node].get(id as usize)
                && addresses[0] >= ddr::START
            {
                count.fetch_add(set.array_bytes.into(), Ordering::Relaxed);
            }
            self.nodes[node].counts.edma_bytes += u64::from(set.array_bytes);
            addresses = stepped(addresses, set.array_steps);
        }
        Ok(outcome)
    }

    fn move_array(
        &mut self,
        node: usize,
        (tc, privilege_id): (usize, u32),
        [from, to]: [u32; 2],
        len: usize,
    ) -> BusResult {
        let unreachable = [from, to].into_iter().find(|address| WINDOW_0.contains(address));
        if let Some(address) = unreachable.filter(|_| self.behaviours.has(Behaviour::NoEdmaToPort0))
        {
            return Ok(Err(BusError(BusAddress(address))));
        }
        let (master, arenas) = (Master::TransferController(tc), self.arenas);
        let on_chip = SystemMaster::Edma(privilege_id);
        if let Some(window) = Window::holding(node, master, to, len) {
            let source = self.locate(node, from, len).during("SRC")?;
            let fill = |done, burst: &mut [u8]| source.read((arenas, on_chip), done, burst);
            return self.write_window(window, len, fill);
        }
        let target = self.locate(node, to, len).during("DST")?;
        let mut buffer = [0; BURST_BYTES];
        for done in (0..len).step_by(BURST_BYTES) {
            let burst = &mut buffer[..BURST_BYTES.min(len - done)];
            match Window::holding(node, master, from.wrapping_add(done as u32), len - done) {
                Some(window) => {
                    if let error @ Err(_) = self.read_window(window, burst)? {
                        return Ok(error);
                    }
                }
                None => {
                    self.locate(node, from, len).during("SRC")?.read((arenas, on_chip), done, burst)
                }
            }
            target.write((arenas, on_chip), done, burst);
        }
        Ok(Ok(()))
    }

    fn locate(&self, node: usize, address: u32, len: usize) -> Checked<Array> {
        match self.locate_l2(node, address, len)? {
            Some(start) => Ok(Array::L2(start)),
            None => self.arenas.locate(node, address, len).map(Array::Shared),
        }
    }
}

/// The start of an array in the node's own memory.
#[derive(Clone, Copy)]
enum Array {
    Shared(DmaAddress),
    /// Hardware keeps a DSP's L1D cache coherent with this.
    L2(*mut u8),
}

impl Array {
    fn read(self, (arenas, master): (Arenas, SystemMaster), offset: usize, burst: &mut [u8]) {
        match self {
            Self::Shared(start) => arenas.read(master, start.plus(offset), burst),
            // SAFETY: the array was located. Its core may be changing it, but any bytes are valid.
            Self::L2(start) => unsafe {
                start.add(offset).copy_to(burst.as_mut_ptr(), burst.len())
            },
        }
    }

    fn write(self, (arenas, master): (Arenas, SystemMaster), offset: usize, burst: &[u8]) {
        match self {
            Self::Shared(start) => arenas.write(master, start.plus(offset), burst),
            // SAFETY: as in `read`.
            Self::L2(start) => unsafe { start.add(offset).copy_from(burst.as_ptr(), burst.len()) },
        }
    }
}

//! EDMA3: the registers of five channel controllers (CCs) and their transfer controllers (TCs).
//!
//! A trigger only queues an event. Its PaRAM set and its source are read later, when [`transfer`]
//! serves the event. Nothing raises hardware events here, and QDMA channels can be mapped and
//! disabled, but not used.

mod transfer;

use zerocopy::FromZeros;

use crate::bits::{Access, element, field, flag};
use crate::event_queue::{Task, Unit};
use crate::fault::{Checked, read_only, unknown_register, violation};
use crate::machine::Machine;

/// Each CC's offset from the first, and the TCs that its queues feed.
const CONTROLLERS: [(u32, std::ops::Range<usize>); 5] =
    [(0x0_0000, 0..2), (0x2_0000, 2..6), (0x4_0000, 6..10), (0x2_8000, 10..12), (0x0_8000, 12..14)];
const CC_BYTES: u32 = 0x8000;

pub const TRANSFER_CONTROLLERS: usize = 14;
const TC_OFFSETS: [u32; TRANSFER_CONTROLLERS] = [
    0x6_0000, 0x6_8000, 0x7_0000, 0x7_8000, 0x8_0000, 0x8_8000, 0x9_0000, 0x9_8000, 0xA_0000,
    0xA_8000, 0xB_0000, 0xB_8000, 0xB_8400, 0xB_8800,
];
const TC_BYTES: u32 = 0x400;

const PID: u32 = 0x000;
const CCCFG: u32 = 0x004;
const DCHMAP: u32 = 0x100;
const QCHMAP: u32 = 0x200;
const DMAQNUM: u32 = 0x240;
const QUEPRI: u32 = 0x284;
const EMR: u32 = 0x300;
const EMCR: u32 = 0x308;
const CCERR: u32 = 0x318;
const CCERRCLR: u32 = 0x31C;
const EEVAL: u32 = 0x320;
const DRAE: u32 = 0x340;
const QSTAT: u32 = 0x600;
const CCSTAT: u32 = 0x640;
const GLOBAL_CHANNELS: u32 = 0x1000;
const SHADOW_CHANNELS: u32 = 0x2000;
const PARAM: u32 = 0x4000;

// In a channel block.
const ER: u32 = 0x00;
const ECR: u32 = 0x08;
const ESR: u32 = 0x10;
const CER: u32 = 0x18;
const EER: u32 = 0x20;
const EECR: u32 = 0x28;
const EESR: u32 = 0x30;
const SER: u32 = 0x38;
const SECR: u32 = 0x40;
const IER: u32 = 0x50;
const IECR: u32 = 0x58;
const IESR: u32 = 0x60;
const IPR: u32 = 0x68;
const ICR: u32 = 0x70;
const IEVAL: u32 = 0x78;
const QEER: u32 = 0x84;
const QEECR: u32 = 0x88;
const QEESR: u32 = 0x8C;

// In a TC.
const TCSTAT: u32 = 0x100;
const ERRSTAT: u32 = 0x120;
const ERREN: u32 = 0x124;
const ERRCLR: u32 = 0x128;
const ERRDET: u32 = 0x12C;
const RDRATE: u32 = 0x140;

const CHANNELS: usize = 64;
const SETS: usize = 512;
const QUEUE_EVENTS: u8 = 16;

#[derive(FromZeros)]
#[repr(C)]
struct ChannelController {
    // A bit for each channel or completion code.
    event_enables: u64,
    queued: u64,
    missed: u64,
    interrupt_enables: u64,
    completions: u64,
    regions: [u32; 16],
    queue_priorities: u32,
    queue_numbers: [u32; CHANNELS / 8],
    quick_set_numbers: [u32; 8],
    set_numbers: [u32; CHANNELS],
    sets: [[u32; 8]; SETS],
}

/// A TC, with the event queue that feeds it.
#[derive(FromZeros)]
#[repr(C)]
struct TransferController {
    /// The events `taken..added` wait in `channels`, which is a ring.
    taken: u8,
    added: u8,
    channels: [u8; 256],
    errors: u32,
    error_enables: u32,
    error_details: u32,
    read_rate: u32,
}

#[derive(FromZeros)]
#[repr(C)]
pub struct Edma {
    /// The next request will get a bus error.
    pub fails_next: bool,
    tcs: [TransferController; TRANSFER_CONTROLLERS],
    ccs: [ChannelController; 5],
}

impl Edma {
    pub fn has_event(&self, tc: usize) -> bool {
        self.tcs[tc].waiting() != 0
    }

    fn global_access(&mut self, cc: usize, offset: u32, access: Access) -> Checked<u32> {
        let (this, tcs) = (&mut self.ccs[cc], &self.tcs[CONTROLLERS[cc].1.clone()]);
        if let Some(channel) = element(offset, DCHMAP, 64, 4) {
            Ok(access.plain(&mut this.set_numbers[channel]))
        } else if let Some(channel) = element(offset, QCHMAP, 8, 4) {
            Ok(access.plain(&mut this.quick_set_numbers[channel]))
        } else if let Some(group) = element(offset, DMAQNUM, 8, 4) {
            Ok(access.plain(&mut this.queue_numbers[group]))
        } else if let Some(word) = element(offset, DRAE, 16, 4) {
            Ok(access.plain(&mut this.regions[word]))
        } else if let Some(queue) = element(offset, QSTAT, tcs.len() as u32, 4) {
            read_only(access, u32::from(tcs[queue].waiting().min(QUEUE_EVENTS)) << 8)
        } else if let Some(half) = element(offset, EMR, 2, 4) {
            read_only(access, (this.missed >> (32 * half)) as u32)
        } else if let (Some(half), Access::Write(bits)) = (element(offset, EMCR, 2, 4), access) {
            this.missed &= !(u64::from(bits) << (32 * half));
            Ok(0)
        } else {
            match offset {
                PID => read_only(access, 0x4001_AB00),
                CCCFG => read_only(access, 0x0330_5445 | (tcs.len() as u32 - 1) << 16),
                QUEPRI => Ok(access.plain(&mut this.queue_priorities)),
                CCERR => read_only(access, 0),
                CCERRCLR | EEVAL => Ok(0),
                CCSTAT => {
                    let queues = (16..).zip(tcs).map(|(n, tc)| flag(tc.waiting() != 0, n));
                    let busy: u32 = queues.sum();
                    read_only(access, busy | flag(busy != 0, 4))
                }
                _ => unknown_register(),
            }
        }
    }
}

impl TransferController {
    fn waiting(&self) -> u8 {
        self.added.wrapping_sub(self.taken)
    }

    /// Events that find the queue full wait outside it, and enter lowest channel first.
    fn add(&mut self, channel: u8) {
        let mut place = self.added;
        self.channels[usize::from(place)] = channel;
        self.added = place.wrapping_add(1);
        while place.wrapping_sub(self.taken) > QUEUE_EVENTS
            && self.channels[usize::from(place.wrapping_sub(1))] > channel
        {
            self.channels.swap(place.into(), place.wrapping_sub(1).into());
            place = place.wrapping_sub(1);
        }
    }

    fn access(&mut self, offset: u32, access: Access) -> Checked<u32> {
        match (offset, access) {
            (TCSTAT, _) => read_only(access, flag(self.waiting() != 0, 1)),
            (ERRSTAT, _) => read_only(access, self.errors),
            (ERRDET, _) => read_only(access, self.error_details),
            (ERREN, _) => Ok(access.plain(&mut self.error_enables)),
            (RDRATE, _) => Ok(access.plain(&mut self.read_rate)),
            (ERRCLR, Access::Write(bits)) => {
                self.errors &= !bits;
                Ok(0)
            }
            _ => unknown_register(),
        }
    }
}

fn controller_at(offset: u32) -> Option<usize> {
    CONTROLLERS.iter().position(|(base, _)| offset.wrapping_sub(*base) < CC_BYTES)
}

/// Whether writing the register at `offset` starts transfers: ESR and ESRH, in any region.
pub fn is_trigger(offset: u32) -> bool {
    let is_channels =
        matches!(offset % CC_BYTES, GLOBAL_CHANNELS..0x1200 | SHADOW_CHANNELS..0x3000);
    controller_at(offset).is_some() && is_channels && (offset % 0x200) & !4 == ESR
}

impl Machine<'_> {
    pub fn edma_access(&mut self, node: usize, offset: u32, access: Access) -> Checked<u32> {
        let edma = &mut self.nodes[node].edma;
        let Some(cc) = controller_at(offset) else {
            return match TC_OFFSETS.iter().position(|base| offset.wrapping_sub(*base) < TC_BYTES) {
                Some(tc) => edma.tcs[tc].access(offset % TC_BYTES, access),
                None => unknown_register(),
            };
        };
        match offset % CC_BYTES {
            offset @ PARAM.. => {
                let word = (offset - PARAM) as usize / 4;
                // Whoever writes OPT leaves its privilege ID there.
                let access = match access {
                    Access::Write(options) if word.is_multiple_of(8) => {
                        Access::Write(options & !(0xF << 24) | self.privilege_id << 24)
                    }
                    _ => access,
                };
                Ok(access.plain(&mut edma.ccs[cc].sets[word / 8][word % 8]))
            }
            offset @ SHADOW_CHANNELS..0x3000 => {
                let region = (offset - SHADOW_CHANNELS) as usize / 0x200;
                let visible = edma.ccs[cc].regions[2 * region + field(offset, 2, 2) as usize];
                self.channel_access(node, cc, offset % 0x200, visible, access)
            }
            offset @ GLOBAL_CHANNELS..0x1200 => {
                self.channel_access(node, cc, offset % 0x200, u32::MAX, access)
            }
            offset => edma.global_access(cc, offset, access),
        }
    }

    /// Serves one half of a pair of registers, of which only the `visible` bits exist.
    fn channel_access(
        &mut self,
        node: usize,
        cc: usize,
        offset: u32,
        visible: u32,
        access: Access,
    ) -> Checked<u32> {
        match (offset, access) {
            (QEER, Access::Read) | (QEECR, Access::Write(_)) => return Ok(0),
            (QEESR, _) => violation!("the model runs no QDMA"),
            _ => {}
        }
        let this = &mut self.nodes[node].edma.ccs[cc];
        let (pair, shift) = (offset & !4, 8 * (offset & 4));
        let Access::Write(value) = access else {
            let bits = match pair {
                ER | ESR | CER => 0,
                EER => this.event_enables,
                SER => this.queued,
                IER => this.interrupt_enables,
                IPR => this.completions,
                ECR | EECR | EESR | SECR | IECR | IESR | ICR => {
                    violation!("the register is write-only")
                }
                _ => unknown_register()?,
            };
            return Ok((bits >> shift) as u32 & visible);
        };
        let mut bits = u64::from(value & visible) << shift;
        match pair {
            ECR | IEVAL => {}
            EECR => this.event_enables &= !bits,
            EESR => this.event_enables |= bits,
            SECR => this.queued &= !bits,
            IECR => this.interrupt_enables &= !bits,
            IESR => this.interrupt_enables |= bits,
            ICR => this.completions &= !bits,
            ESR => {
                while bits != 0 {
                    self.trigger(node, cc, bits.trailing_zeros() as usize)?;
                    bits &= bits - 1;
                }
            }
            ER | CER | EER | SER | IER | IPR => return read_only(access, 0),
            _ => unknown_register()?,
        }
        Ok(0)
    }

    /// Queues an event for `channel`, or notes it as missed if the last one is still waiting.
    fn trigger(&mut self, node: usize, cc: usize, channel: usize) -> Checked {
        let edma = &mut self.nodes[node].edma;
        let this = &mut edma.ccs[cc];
        if this.queued >> channel & 1 != 0 {
            this.missed |= 1 << channel;
            return Ok(());
        }
        let queue = this.queue_numbers[channel / 8] >> (4 * (channel % 8)) & 7;
        let Some(index) = CONTROLLERS[cc].1.clone().nth(queue as usize) else {
            violation!("DMAQNUM puts channel {channel} on queue {queue}, which CC{cc} lacks");
        };
        this.queued |= 1 << channel;
        edma.tcs[index].add(channel as u8);
        self.schedule(Task::new(Unit::Edma, node, index));
        Ok(())
    }
}

//! The load/store units, which turn commands into DirectIO, doorbell and maintenance packets.

use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use zerocopy::FromZeros;

use super::{
    ERR_DET, LSU_REGISTERS, LSU0_ICSR, LSU1_ICSR, PER_SET_CNTL, SP_GEN_CTL, SP_RT_CTL, Srio,
    SubBlock, Transport,
};
use crate::bits::{Access, bit, element, field, flag};
use crate::event_queue::{Task, Unit};
use crate::fault::{Checked, Context, read_only, unknown_register, violation};
use crate::flow::{BURST_BYTES, Request, RequestHeader};
use crate::link::Payload;
use crate::machine::Machine;
use crate::msmc::SystemMaster;
use crate::serdes::Phy;
use crate::{Behaviour, DmaAddress, LinkKind};

pub const LSUS: usize = 8;
const LSU_BYTES: u32 = 0x1C;
pub(super) const LSU_SETUP0: u32 = 0x0DE0;
pub(super) const LSU_SETUP1: u32 = 0x0DE4;
const LSU_STAT: u32 = 0x0DE8;

/// How four LSUs share their sixteen shadow slots, for each code in LSU_SETUP0: a digit for each.
const SPLITS: [u16; 26] = [
    0x4444, 0x5551, 0x5542, 0x5533, 0x5443, 0x6631, 0x6622, 0x6541, 0x6532, 0x6442, 0x6433, 0x7621,
    0x7531, 0x7522, 0x7441, 0x7432, 0x7333, 0x8611, 0x8521, 0x8431, 0x8422, 0x8332, 0x9511, 0x9421,
    0x9331, 0x9322,
];
/// A halted LSU counts its time-out down in ticks of this many nanoseconds.
const HALT_TICK: u64 = 20_000;
/// Each LSU's first nibble in LSU_STAT.
const FIRST_NIBBLE: [u32; LSUS] = [0, 9, 15, 20, 24, 33, 39, 44];

// FTYPE and TTYPE.
const NREAD: u32 = 0x24;
const NWRITE: u32 = 0x54;
const NWRITE_R: u32 = 0x55;
const SWRITE: u32 = 0x60;
const MAINTENANCE_READ: u32 = 0x80;
const MAINTENANCE_WRITE: u32 = 0x81;
const DOORBELL: u32 = 0xA0;

/// Completion codes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Code {
    Success = 0,
    TimedOut = 1,
    ErrorResponse = 3,
    Retry = 6,
    Flushed = 7,
}

/// REG0 to REG5.
#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
struct Command([u32; 6]);

impl Command {
    fn operation(&self) -> u32 {
        field(self.0[5], 7, 0)
    }

    fn len(&self) -> usize {
        match field(self.0[3], 19, 0) {
            0 => 1 << 20,
            len => len as usize,
        }
    }

    fn header(&self, srio: &Srio, lsu: usize) -> RequestHeader {
        let target = self.0[4];
        let has_wide_ids = bit(target, 10);
        RequestHeader {
            address: self.0[1],
            transport: Transport {
                destination: field(target, if has_wide_ids { 31 } else { 23 }, 16) as u16,
                source: srio.own_id(has_wide_ids),
                priority: field(target, 6, 4) as u8,
                has_wide_ids,
            },
            kind: LinkKind::Srio,
            port: field(target, 9, 8) as u8,
            source: lsu as u8,
            is_streaming: self.operation() == SWRITE,
        }
    }

    fn check(&self) -> Checked {
        let [high, remote, local, _, target, _] = self.0;
        if high != 0 || field(target, 3, 2) != 0 {
            violation!("the remote address (REG0, XAMBS) has more than 32 bits");
        } else if field(target, 6, 5) == 3 {
            violation!("REG4 asks for priority 3, which is for responses");
        } else if bit(target, 11) {
            violation!("REG4 asks for an ID size that does not exist");
        } else if field(target, 15, 12) != 0 {
            violation!("the model sends only from BASE_ID, and REG4 names another source");
        }
        match self.operation() {
            SWRITE if !(remote | local | self.len() as u32).is_multiple_of(8) => {
                violation!("SWRITE needs addresses and a length that are multiples of 8")
            }
            MAINTENANCE_READ | MAINTENANCE_WRITE
                if self.len() != 4 || !remote.is_multiple_of(4) =>
            {
                violation!("a maintenance command moves one aligned word")
            }
            NREAD | NWRITE | NWRITE_R | SWRITE | MAINTENANCE_READ | MAINTENANCE_WRITE
            | DOORBELL => Ok(()),
            other => violation!("no K2H serves operation {other:#X}"),
        }
    }
}

#[derive(FromZeros)]
#[repr(C)]
pub struct Lsu {
    /// Commands so far. Their numbers give each its slot and its context bit.
    submitted: u32,
    finished: u32,
    is_locked: bool,
    /// A command has failed, and the rest wait for RESTART, FLUSH or the time-out.
    is_halted: bool,
    /// The ticks until that time-out; 0 if there is none.
    halt_ticks: u16,
    staged: Command,
    /// An eighth of all the shadow slots. Which LSU uses them depends on the split.
    slots: [Command; 4],
}

/// LCB: 1 on the first pass through the slots, and inverted on each later one.
fn context(number: u32, slots: u32) -> u32 {
    !(number / slots) & 1
}

impl Lsu {
    fn waiting(&self) -> u32 {
        self.submitted.wrapping_sub(self.finished)
    }

    pub fn has_work(&self) -> bool {
        if self.is_halted { self.halt_ticks != 0 } else { self.waiting() != 0 }
    }

    /// A read of REG6, which takes the lock if it shows neither BUSY nor FULL.
    fn try_lock(&mut self, slots: u32) -> u32 {
        let (is_busy, is_full) = (self.is_locked, self.waiting() == slots);
        self.is_locked |= !is_full;
        flag(is_busy, 31)
            | flag(is_full, 30)
            | context(self.submitted, slots) << 4
            | (self.submitted % slots)
    }
}

impl Srio {
    /// An LSU's share of the 32 shadow slots.
    fn share(&self, lsu: usize) -> Range<u32> {
        let (group, place) = (lsu as u32 / 4, lsu as u32 % 4);
        let split = SPLITS[field(self.register(LSU_SETUP0) >> (16 * group), 4, 0) as usize];
        let count = |place: u32| u32::from(split) >> (12 - 4 * place) & 0xF;
        let first = 16 * group + (0..place).map(count).sum::<u32>();
        first..first + count(place)
    }

    fn slot_count(&self, lsu: usize) -> u32 {
        self.share(lsu).len() as u32
    }

    /// The slot that holds an LSU's command with the given number.
    fn slot(&mut self, lsu: usize, number: u32) -> &mut Command {
        let slot = (self.share(lsu).start + number % self.slot_count(lsu)) as usize;
        &mut self.lsus[slot / 4].slots[slot % 4]
    }

    /// How long a failed command holds its LSU, in nanoseconds: TIMEOUT_CNT steps of the response
    /// timer, which counts a third of the CPU's 1.2 GHz.
    fn halt_time(&self) -> u64 {
        let prescaler = field(self.register(PER_SET_CNTL), 7, 4) + 1;
        let cycles = u64::from(field(self.register(SP_RT_CTL), 31, 8)) * u64::from(prescaler);
        u64::from(field(self.lsu_setup, 9, 8)) * cycles * 5 / 2
    }

    /// Reports the end of an LSU's oldest command.
    fn finish(&mut self, lsu: usize, code: Code) {
        let (number, slots) = (self.lsus[lsu].finished, self.slot_count(lsu));
        let target = self.slot(lsu, number).0[4];
        let nibble = FIRST_NIBBLE[lsu] + number % slots;
        let (word, shift) = (&mut self.lsu_status[nibble as usize / 8], 4 * (nibble % 8));
        *word = *word & !(0xF << shift) | ((code as u32) << 1 | context(number, slots)) << shift;
        self.lsus[lsu].finished = number.wrapping_add(1);

        if bit(target, 0) && !(code == Code::Success && bit(target, 1)) {
            let (latches, latch) = match code {
                Code::Success if bit(self.lsu_setup, lsu as u32) => (LSU1_ICSR, lsu),
                Code::Success => (LSU0_ICSR, 0),
                _ => (LSU0_ICSR, 16),
            };
            *self.register_mut(latches) |= 1 << latch;
        }
        *self.register_mut(ERR_DET) |=
            flag(code == Code::TimedOut, 24) | flag(code == Code::ErrorResponse, 31);
    }

    /// A write to REG6.
    fn control_lsu(&mut self, lsu: usize, value: u32) {
        let (flush, restart) = (bit(value, 0), bit(value, 1));
        while flush && self.lsus[lsu].waiting() != 0 {
            self.finish(lsu, Code::Flushed);
        }
        self.lsus[lsu].is_halted &= !(flush || restart);
        self.lsus[lsu].is_locked &= !bit(value, 27);
    }

    fn shared_lsu_access(&mut self, offset: u32, access: Access) -> Checked<u32> {
        match (offset, access) {
            (LSU_SETUP0 | LSU_SETUP1, Access::Write(_)) if self.is_enabled(SubBlock::Lsu, 0) => {
                violation!(
                    "LSU_SETUP may be written only while BLK_EN_STAT shows the LSUs disabled"
                )
            }
            (LSU_SETUP0, Access::Read) => {
                Ok((0..LSUS).map(|lsu| self.slot_count(lsu) << (4 * lsu)).sum())
            }
            (LSU_SETUP0, Access::Write(codes)) => {
                if field(codes, 4, 0).max(field(codes, 20, 16)) as usize >= SPLITS.len() {
                    violation!("no split of the shadow slots has that code");
                }
                Ok(access.plain(self.register_mut(LSU_SETUP0)))
            }
            (LSU_SETUP1, _) => Ok(access.plain(&mut self.lsu_setup)),
            _ => match element(offset, LSU_STAT, 6, 4) {
                Some(word) => read_only(access, self.lsu_status[word]),
                None => unknown_register(),
            },
        }
    }
}

impl Machine<'_> {
    pub(super) fn lsu_access(&mut self, node: usize, offset: u32, access: Access) -> Checked<u32> {
        let inverts = self.behaviours.has(Behaviour::InvertedContext);
        let srio = &mut self.nodes[node].srio;
        if offset >= LSU_SETUP0 {
            let contexts = if inverts && offset >= LSU_STAT { 0x1111_1111 } else { 0 };
            return Ok(srio.shared_lsu_access(offset, access)? ^ contexts);
        }
        if !srio.is_enabled(SubBlock::Lsu, 0) {
            violation!("BLK_EN_STAT shows the LSUs disabled");
        }
        let distance = offset - LSU_REGISTERS.start;
        let (lsu, register) =
            ((distance / LSU_BYTES) as usize, (distance % LSU_BYTES / 4) as usize);
        let slots = srio.slot_count(lsu);
        match (register, access) {
            (6, Access::Read) => return Ok(srio.lsus[lsu].try_lock(slots) ^ flag(inverts, 4)),
            (6, Access::Write(value)) => srio.control_lsu(lsu, value),
            (_, Access::Read) => {
                violation!("LSU {lsu} REG{register} does not read back what was written")
            }
            _ if !srio.lsus[lsu].is_locked => {
                violation!("LSU {lsu} is busy or unclaimed: no read of REG6 has taken its lock")
            }
            (_, Access::Write(value)) => {
                srio.lsus[lsu].staged.0[register] = value;
                if register < 5 {
                    return Ok(0);
                }
                self.submit(node, lsu).during(format_args!("LSU {lsu}"))?;
            }
        }
        self.schedule(Task::new(Unit::Lsu, node, lsu));
        Ok(0)
    }

    fn submit(&mut self, node: usize, lsu: usize) -> Checked {
        let node = &mut self.nodes[node];
        node.srio.lsus[lsu].is_locked = false;
        let command = node.srio.lsus[lsu].staged;
        let port = field(command.0[4], 9, 8) as usize;
        command.check()?;
        if !node.serdes[Phy::Srio as usize].is_locked {
            violation!("the SerDes is off");
        } else if !node.srio.is_booted() || !node.srio.logical_layer_is_on() {
            violation!("BOOT_COMPLETE and PEREN are not both set");
        } else if !bit(node.srio.register(SP_GEN_CTL), 30) {
            violation!("SP_GEN_CTL lacks MASTER_ENABLE");
        } else if node.srio.lanes(port).is_empty() {
            violation!("the path mode has no port {port}");
        }
        let number = node.srio.lsus[lsu].submitted;
        *node.srio.slot(lsu, number) = command;
        // A process killed before this point has submitted nothing.
        compiler_fence(Ordering::SeqCst);
        node.srio.lsus[lsu].submitted = number.wrapping_add(1);
        let is_maintenance = matches!(command.operation(), MAINTENANCE_READ | MAINTENANCE_WRITE);
        node.counts.lsu_commands += u64::from(!is_maintenance);
        Ok(())
    }

    /// Runs an LSU's oldest command, or counts down the time-out of one that failed.
    pub fn step_lsu(&mut self, node: usize, lsu: usize) {
        let srio = &mut self.nodes[node].srio;
        let this = &mut srio.lsus[lsu];
        if this.is_halted {
            this.halt_ticks -= 1;
            this.is_halted = this.halt_ticks != 0;
            return self.events.add(Task::new(Unit::Lsu, node, lsu), self.now + HALT_TICK);
        }
        let number = this.finished;
        let command = *srio.slot(lsu, number);
        let request = Request { node, header: command.header(srio, lsu) };
        let result =
            self.execute(&command, request).during(format_args!("command of SRIO LSU {lsu}"));
        let code = self.check(node, result).unwrap_or(Code::ErrorResponse);
        let halts = bit(command.0[4], 0) || !self.behaviours.has(Behaviour::LenientLsus);
        let srio = &mut self.nodes[node].srio;
        if code != Code::Success && halts {
            let ticks = srio.halt_time().div_ceil(HALT_TICK).try_into().unwrap_or(u16::MAX);
            srio.lsus[lsu].halt_ticks = ticks;
            srio.lsus[lsu].is_halted = ticks != 0 || self.behaviours.has(Behaviour::HaltingLsus);
        }
        srio.finish(lsu, code);
    }

    fn execute(&mut self, command: &Command, request: Request) -> Checked<Code> {
        let node = request.node;
        if std::mem::take(&mut self.nodes[node].srio.fails_next) {
            return Ok(Code::TimedOut);
        }
        let operation = command.operation();
        if operation != DOORBELL {
            let local = self.arenas.locate(node, command.0[2], command.len()).during("REG2")?;
            let code = match operation {
                MAINTENANCE_READ | MAINTENANCE_WRITE => self.maintain(command, request, local)?,
                _ => self.direct_io(command, request, local)?,
            };
            if code != Code::Success || !bit(command.0[3], 31) {
                return Ok(code);
            }
        }
        self.flush_before(request);
        self.srio_doorbell(request, field(command.0[5], 31, 16))
    }

    /// Moves a command's data.
    fn direct_io(
        &mut self,
        command: &Command,
        mut to: Request,
        local: DmaAddress,
    ) -> Checked<Code> {
        let (arenas, operation) = (self.arenas, command.operation());
        for done in (0..command.len()).step_by(BURST_BYTES) {
            let (len, local) = (BURST_BYTES.min(command.len() - done), local.plus(done));
            to.header.address = command.0[1].wrapping_add(done as u32);
            if matches!(operation, NWRITE | SWRITE) {
                self.post(to, len, |burst| arenas.read(SystemMaster::Srio, local, burst));
                continue;
            }
            self.flush_before(to);
            let burst = &mut [0; BURST_BYTES][..len];
            let code = if operation == NREAD {
                self.srio_exchange(to, Payload::Read(len), burst)?
            } else {
                arenas.read(SystemMaster::Srio, local, burst);
                self.srio_exchange(to, Payload::Write(len), burst)?
            };
            if code != Code::Success {
                return Ok(code);
            } else if operation == NREAD {
                arenas.write(SystemMaster::Srio, local, burst);
            }
        }
        Ok(Code::Success)
    }

    /// Moves a maintenance command's word, which is big-endian in memory.
    fn maintain(
        &mut self,
        command: &Command,
        request: Request,
        local: DmaAddress,
    ) -> Checked<Code> {
        let mut word = [0; 4];
        self.arenas.read(SystemMaster::Srio, local, &mut word);
        let access = match command.operation() {
            MAINTENANCE_READ => Access::Read,
            _ => Access::Write(u32::from_be_bytes(word)),
        };
        let hops = field(command.0[5], 15, 8) as u8;
        let answer = self.srio_maintenance(request, hops, access)?;
        if let (Some(value), Access::Read) = (answer, access) {
            self.arenas.write(SystemMaster::Srio, local, &value.to_be_bytes());
        }
        Ok(answer.map_or(Code::TimedOut, |_| Code::Success))
    }
}

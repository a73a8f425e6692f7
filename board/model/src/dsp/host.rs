//! A core as its own program sees it: registers, and shared memory behind a [`Cache`].

use std::io;
use std::ops::Range;
use std::ptr;

use k2mpi_bus::BusAddress;

use super::cache::{Cache, LINE_BYTES};
use super::memory::LOCAL;
use super::{CORES, LOCAL_MEMORY, STAND_IN};
use crate::bits::Access;
use crate::fault::{Checked, Context, violation};
use crate::machine::Machine;
use crate::{Cluster, DmaAddress, ddr};

/// The address register of each block operation. Writing the next, a count of words, starts it.
const L2_WRITE_BACK: u32 = 0x0184_4000;
const L2_INVALIDATE: u32 = 0x0184_4018;
const WRITE_BACK_COUNT: u32 = L2_WRITE_BACK + 4;
const INVALIDATE_COUNT: u32 = L2_INVALIDATE + 4;
const MOST_WORDS: u32 = 0xFF00;
const XPFCMD: u32 = 0x0800_0300;
/// Cache sizes and memory attributes, which make no difference here.
const L2CFG: u32 = 0x0184_0000;
const MAR: Range<u32> = 0x0184_8000 + 4 * 12..0x0184_8400;
/// The registers that clear events and keep them from causing exceptions. None is raised here.
const EVTCLR: Range<u32> = 0x0180_0040..0x0180_0050;
const EXPMASK: Range<u32> = 0x0180_00C0..0x0180_00D0;

/// One dirty line in this many is evicted just before it would have been invalidated.
const EVICTION_ODDS: u32 = 4;

/// One run of one core, from the release of its reset until the next reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DspRun {
    /// The node's position.
    pub node: usize,
    /// The core.
    pub core: usize,
    /// Distinguishes this run from the core's other runs.
    pub serial: u32,
}

impl Machine<'_> {
    fn is_current(&self, run: DspRun) -> bool {
        self.nodes[run.node].dsps.cores[run.core].run == run.serial
    }
}

impl Cluster {
    /// The cores that have booted `launcher`'s stand-in since the last call, and need a process.
    pub fn take_booted_dsps(&self, launcher: u32) -> Vec<DspRun> {
        self.operate(|machine| {
            let mut booted = Vec::new();
            for (node, state) in machine.nodes.iter_mut().enumerate() {
                for (number, core) in state.dsps.cores.iter_mut().enumerate() {
                    if core.is_running && !core.has_process && core.memory[1] == launcher {
                        core.has_process = true;
                        booted.push(DspRun { node, core: number, serial: core.run });
                    }
                }
            }
            booted
        })
    }

    /// Whether the core has not been reset since this run began.
    pub fn is_dsp_running(&self, run: DspRun) -> bool {
        self.operate(|machine| machine.is_current(run))
    }

    /// Puts back in reset each running core whose launcher `is_gone`.
    pub fn halt_dsps(&self, is_gone: impl Fn(u32) -> bool) {
        self.operate(|machine| {
            for node in 0..machine.nodes.len() {
                let state = &mut machine.nodes[node];
                for (number, core) in (0..CORES).zip(&state.dsps.cores) {
                    if core.is_running && is_gone(core.memory[1]) {
                        state.psc.hold_dsp(number);
                    }
                }
                machine.follow_dsp_resets(node);
            }
        });
    }
}

/// A core, for the process that runs its program. Once it has been reset, it changes nothing.
pub struct Dsp {
    cluster: Cluster,
    run: DspRun,
    cache: Cache,
    l2cfg: u32,
    block_address: u32,
    /// The block operation under way, by its count register.
    operation: Option<(u32, Range<u32>)>,
    /// The ranges that have been invalidated, but whose stale data the prefetch buffer still holds.
    prefetched: Vec<Range<u32>>,
}

impl Dsp {
    /// The stub that a core must boot for `launcher` to start its process: the load address, and
    /// the words.
    pub const fn stand_in(launcher: u32) -> (u32, [u32; 2]) {
        (LOCAL_MEMORY, [STAND_IN, launcher])
    }

    /// The core whose run has just begun.
    pub fn new(cluster: Cluster, run: DspRun) -> io::Result<Self> {
        // A 32-bit process has no room for a copy of DDR, so there a core sees only the arena.
        let ddr_bytes = if usize::BITS > 32 { ddr::BYTES } else { 0 };
        let cache = Cache::new(run.node, (cluster.arenas().node_bytes() + ddr_bytes) as usize)?;
        Ok(Self {
            cluster,
            run,
            cache,
            l2cfg: 0,
            block_address: 0,
            operation: None,
            prefetched: Vec::new(),
        })
    }

    /// The first byte of the core's own 1 MiB of L2 memory.
    pub fn local_memory(&self) -> *mut u8 {
        self.cluster.state.l2.of(self.run.node, self.run.core)
    }

    /// Where the program finds a bus address; null if no memory is there.
    pub fn pointer(&self, address: u32) -> *mut u8 {
        if LOCAL.contains(&address) {
            return self.local_memory().wrapping_add((address - LOCAL.start) as usize);
        }
        let found = self.cluster.arenas().locate(self.run.node, address, 1).ok();
        found.and_then(|it| self.cache.pointer(it.offset)).unwrap_or(ptr::null_mut())
    }

    /// The bus address of a pointer. One that is in none of the model's memories, such as a
    /// host-built kernel's stack, counts as the first byte of the core's own.
    pub fn address(&self, pointer: *const u8) -> u32 {
        let in_local = pointer.addr().wrapping_sub(self.local_memory().addr());
        if in_local < LOCAL.len() {
            return LOCAL.start + in_local as u32;
        }
        (self.cache.offset(pointer))
            .and_then(|offset| self.cluster.arenas().address(self.run.node, offset))
            .unwrap_or(LOCAL_MEMORY)
    }

    /// Reads a register.
    pub fn read(&mut self, register: u32) -> u32 {
        match register {
            WRITE_BACK_COUNT | INVALIDATE_COUNT => {
                self.fence();
                0
            }
            L2CFG => self.l2cfg,
            _ => self.access(register, Access::Read),
        }
    }

    /// Writes a register.
    pub fn write(&mut self, register: u32, value: u32) {
        match register {
            L2_WRITE_BACK | L2_INVALIDATE => self.block_address = value,
            WRITE_BACK_COUNT | INVALIDATE_COUNT => {
                let DspRun { node, core, .. } = self.run;
                if let Err(cause) =
                    self.begin(register, value).during(format_args!("DSP {core}'s cache"))
                {
                    self.cluster.operate(|machine| machine.raise(node, cause));
                }
            }
            XPFCMD => {
                let memory = self.cluster.arenas();
                let lines = self.prefetched.drain(..).flat_map(Cache::lines);
                lines.for_each(|line| self.cache.fill(memory, line));
            }
            L2CFG => self.l2cfg = value,
            _ if [MAR, EVTCLR, EXPMASK].iter().any(|range| range.contains(&register)) => {}
            _ => _ = self.access(register, Access::Write(value)),
        }
    }

    /// Completes the cache operation under way, which has no effect until then. Returns whether it
    /// was a write-back, which an idle core never makes.
    pub fn fence(&mut self) -> bool {
        let Some((register, bytes)) = self.operation.take() else { return false };
        let is_write_back = register == WRITE_BACK_COUNT;
        let Self { cluster, run, cache, .. } = self;
        let dirty: Vec<_> = Cache::lines(bytes.clone()).filter(|&it| cache.is_dirty(it)).collect();
        if !dirty.is_empty() {
            // Under the lock, so that nothing lands once the A15 has seen the core in reset.
            cluster.operate(|machine| {
                for line in dirty {
                    let leaves = is_write_back || machine.events.random(EVICTION_ODDS) == 0;
                    if leaves && machine.is_current(*run) {
                        cache.write_back(machine.arenas, line);
                        machine.nodes[run.node].counts.dsp_bytes[run.core] += LINE_BYTES as u64;
                    }
                    cache.discard(line);
                }
            });
        }
        self.prefetched.extend((!is_write_back).then_some(bytes));
        is_write_back
    }

    fn begin(&mut self, register: u32, words: u32) -> Checked {
        if self.operation.is_some() {
            violation!("an operation began before the last had ended");
        }
        if words > MOST_WORDS {
            violation!("an operation has {words} words, and the most is {MOST_WORDS}");
        }
        if LOCAL.contains(&self.block_address) {
            return Ok(());
        }
        if !self.block_address.is_multiple_of(4) {
            violation!("{:#X} is not a word's address", self.block_address);
        }
        let DmaAddress { offset: start, .. } =
            self.cluster.arenas().locate(self.run.node, self.block_address, 4 * words as usize)?;
        self.operation = Some((register, start..start + 4 * words));
        Ok(())
    }

    fn access(&self, register: u32, access: Access) -> u32 {
        self.cluster.operate(|machine| match machine.is_current(self.run) {
            true => {
                machine.privilege_id = self.run.core as u32;
                machine.access(self.run.node, BusAddress(register), access)
            }
            false => 0,
        })
    }
}

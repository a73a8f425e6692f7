//! A core as its own program sees it: registers, and shared memory behind a [`Cache`].

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU32;

use k2mpi_bus::BusAddress;
use rustix::thread::futex;

use super::cache::Cache;
use super::kernel::Kernel;
use super::memory::LOCAL;
use super::writers::{WriteLog, Writers};
use super::{CORES, INTERRUPT, STAND_IN, trace};
use crate::bits::Access;
use crate::fault::{Checked, Context, Violation, violation};
use crate::machine::Machine;
use crate::{Cluster, ddr};

/// The address register of each block operation. Writing the next, a count of words, starts it.
const L2_WRITE_BACK: u32 = 0x0184_4000;
const L2_INVALIDATE: u32 = 0x0184_4018;
const WRITE_BACK_COUNT: u32 = L2_WRITE_BACK + 4;
const INVALIDATE_COUNT: u32 = L2_INVALIDATE + 4;
const L2_WRITE_BACK_AND_INVALIDATE_ALL: u32 = 0x0184_5004;
const MOST_WORDS: u32 = 0xFF00;
const XPFCMD: u32 = 0x0800_0300;
/// Cache sizes and memory attributes, which make no difference here.
const L2CFG: u32 = 0x0184_0000;
const MAR: Range<u32> = 0x0184_8000 + 4 * 12..0x0184_8400;
/// The registers that clear events and keep them from causing exceptions. None is raised here.
const EVTCLR: Range<u32> = 0x0180_0040..0x0180_0050;
const EXPMASK: Range<u32> = 0x0180_00C0..0x0180_00D0;
/// The event that causes each of the interrupts 4 to 7, a byte for each.
const INTMUX1: u32 = 0x0180_0104;
const IPC_EVENT: u8 = 105;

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

    /// Calls `work` unless the core has been reset. No reset can come meanwhile.
    pub fn while_dsp_runs(&self, run: DspRun, work: impl FnOnce()) {
        self.operate(|machine| machine.is_current(run).then(work));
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
    pub(super) cluster: Cluster,
    pub(super) run: DspRun,
    pub(super) cache: Cache,
    pub(super) writers: Writers,
    /// The time in `writers` up to which the core may know what other cores have done.
    pub(super) signalled: u64,
    /// The pages with a buffer that a store of the library's own has opened.
    pub(super) opened_by_library: Vec<Range<u32>>,
    trace: trace::Reader,
    /// What the trace has told so far: the running kernel, the buffers of one that is about to
    /// begin, the library's own shared memory, and where scratch ends.
    pub(super) kernel: Option<Kernel>,
    pub(super) next_buffers: Vec<(u32, u32, bool)>,
    pub(super) own: Vec<Range<u32>>,
    pub(super) scratch_end: u32,
    has_failed: bool,
    intmux: u32,
    l2cfg: u32,
    block_address: u32,
    /// The block operation under way, by its count register.
    operation: Option<(u32, Range<u32>)>,
    /// The ranges that have been invalidated, but whose stale data the prefetch buffer still holds.
    prefetched: Vec<Range<u32>>,
}

impl Dsp {
    /// What must be loaded into a core for `launcher` to start its process: the address, and the
    /// words. They end its L2 memory, which is cache once the program runs.
    pub const fn stand_in(launcher: u32) -> (u32, [u32; 2]) {
        (LOCAL.end - 8, [STAND_IN, launcher])
    }

    /// The core whose run has just begun. All the cores of a job share one `log`.
    pub fn new(cluster: Cluster, run: DspRun, log: &WriteLog) -> io::Result<Self> {
        // A 32-bit process has no room for a copy of DDR, so there a core sees only the arena.
        let ddr_bytes = if usize::BITS > 32 { ddr::BYTES } else { 0 };
        let cache = Cache::new(run.node, (cluster.arenas().node_bytes() + ddr_bytes) as usize)?;
        Ok(Self {
            cluster,
            run,
            writers: Writers::new(log, run.node, cache.all().len())?,
            cache,
            signalled: 0,
            opened_by_library: Vec::new(),
            trace: trace::Reader::default(),
            kernel: None,
            next_buffers: Vec::new(),
            own: Vec::new(),
            scratch_end: 0,
            has_failed: false,
            intmux: 0,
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

    /// Reads a register.
    pub fn read(&mut self, register: u32) -> u32 {
        match register {
            WRITE_BACK_COUNT | INVALIDATE_COUNT | L2_WRITE_BACK_AND_INVALIDATE_ALL => {
                self.fence();
                0
            }
            L2CFG => self.l2cfg,
            INTMUX1 => self.intmux,
            _ => self.access(register, Access::Read),
        }
    }

    /// Writes a register.
    pub fn write(&mut self, register: u32, value: u32) {
        match register {
            L2_WRITE_BACK | L2_INVALIDATE => self.block_address = value,
            WRITE_BACK_COUNT | INVALIDATE_COUNT | L2_WRITE_BACK_AND_INVALIDATE_ALL => {
                let DspRun { node, core, .. } = self.run;
                if let Err(cause) =
                    self.begin(register, value).during(format_args!("DSP {core}'s cache"))
                {
                    self.cluster.operate(|machine| machine.raise(node, cause));
                }
            }
            XPFCMD => {
                while let Some(bytes) = self.prefetched.pop() {
                    self.refresh(bytes);
                }
            }
            trace::REGISTER => {
                if let Some(Err(Violation(mistake))) =
                    self.trace.push(value).map(|it| self.follow(it))
                {
                    self.raise(&mistake);
                }
            }
            L2CFG => self.l2cfg = value,
            INTMUX1 => self.intmux = value,
            _ if [MAR, EVTCLR, EXPMASK].iter().any(|range| range.contains(&register)) => {}
            _ => _ = self.access(register, Access::Write(value)),
        }
    }

    /// Completes the cache operation under way, which has no effect until then. Returns whether it
    /// was a write-back, which an idle core never makes.
    pub fn fence(&mut self) -> bool {
        let Some((register, bytes)) = self.operation.take() else { return false };
        let is_write_back = register != INVALIDATE_COUNT;
        if let Err(Violation(mistake)) = self.clean(bytes.clone(), is_write_back) {
            self.raise(&mistake);
        }
        self.prefetched.extend((register != WRITE_BACK_COUNT).then_some(bytes));
        is_write_back
    }

    /// The interrupt that the core's IPC event is routed to.
    pub fn ipc_interrupt(&self) -> Option<u32> {
        (4..).zip(self.intmux.to_le_bytes()).find(|it| it.1 == IPC_EVENT).map(|it| it.0)
    }

    /// The IDLE instruction: sleeps until the core's IPC interrupt, which it then takes. One that is
    /// pending already ends it at once.
    pub fn idle(&mut self) {
        if self.ipc_interrupt().is_none() {
            self.raise("is idle for ever, since its IPC event is routed to no interrupt");
        }
        loop {
            let (flags, word) = self.cluster.operate(|machine| {
                let is_current = self.is_current(machine);
                let flags = &mut machine.nodes[self.run.node].dsps.cores[self.run.core].flags;
                let before = *flags;
                *flags &= if is_current { !INTERRUPT } else { !0 };
                (is_current.then_some(before), &raw mut *flags)
            });
            match flags {
                Some(flags) if flags & INTERRUPT != 0 => return,
                Some(flags) => {
                    // SAFETY: the word stays mapped, and only the operating system reads it here.
                    let word = unsafe { AtomicU32::from_ptr(word) };
                    _ = futex::wait(word, futex::Flags::empty(), flags, None);
                }
                // The process is about to be ended.
                None => std::thread::park(),
            }
        }
    }

    /// Records a fault of the core's program, which `mistake` describes with no subject. From then on
    /// the core changes nothing, so its kernel cannot seem to have succeeded.
    pub fn raise(&mut self, mistake: &str) {
        let DspRun { node, core, .. } = self.run;
        let kernel = self.kernel.as_ref().map(|it| format!("the kernel {} on ", it.name()));
        let cause = Violation(format!("{}DSP {core} {mistake}", kernel.unwrap_or_default()));
        self.cluster
            .operate(|machine| self.is_current(machine).then(|| machine.raise(node, cause)));
        self.has_failed = true;
    }

    /// The local address below which the running kernel's stack would overwrite its scratch memory,
    /// or 0 if it has none.
    pub fn scratch_end(&self) -> u32 {
        self.scratch_end
    }

    /// Whether what the core does still has any effect.
    pub(super) fn is_current(&self, machine: &Machine<'_>) -> bool {
        machine.is_current(self.run) && !self.has_failed
    }

    fn begin(&mut self, register: u32, words: u32) -> Checked {
        if self.operation.is_some() {
            violation!("an operation began before the last had ended");
        }
        if register == L2_WRITE_BACK_AND_INVALIDATE_ALL {
            self.operation = Some((register, self.cache.all()));
            return Ok(());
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
        self.operation = Some((register, self.locate(self.block_address, 4 * words)?));
        Ok(())
    }

    fn access(&self, register: u32, access: Access) -> u32 {
        self.cluster.operate(|machine| match self.is_current(machine) {
            true => {
                machine.privilege_id = self.run.core as u32;
                machine.access(self.run.node, BusAddress(register), access)
            }
            false => 0,
        })
    }
}

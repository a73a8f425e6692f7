//! The C66x cores, as the rest of the SoC sees them: resets, boot addresses and IPC flags.
//!
//! The model itself runs no code. Each core is loaded with a [stand-in](Dsp::stand_in) of two words,
//! which names a launcher. That launcher then starts a process, which reaches the SoC through a
//! [`Dsp`]. It interprets the C6000 code in the core's memory, or runs a build for the host.

mod cache;
mod host;
mod kernel;
mod memory;
mod queues;
mod shared;
mod trace;
mod writers;

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

pub use host::{Dsp, DspRun};
use k2mpi_bus::BusAddress;
pub use memory::{L2Memories, NODE_BYTES as L2_NODE_BYTES};
pub use queues::Queues;
use rustix::thread::futex;
pub use writers::WriteLog;
use zerocopy::FromZeros;

use crate::bits::{Access, element};
use crate::fault::{Checked, Violation, unknown_register, violation};
use crate::machine::Machine;

pub const CORES: usize = 8;

/// The bytes that each core of a node has read from DDR, through its cache or by EDMA.
pub type DdrReads = [AtomicU64; CORES];

const KICK0: u32 = 0x38;
const KICK1: u32 = 0x3C;
const KEYS: [u32; 2] = [0x83E7_0B13, 0x95A4_F1E0];
const BOOT_ADDRESS: u32 = 0x40;
const IPCGR: u32 = 0x240;
const IPCAR: u32 = 0x280;
const FLAGS: u32 = 0xFFFF_FFF0;
const INTERRUPT: u32 = 1;

const STAND_IN: u32 = u32::from_le_bytes(*b"k2h1");

#[derive(FromZeros)]
#[repr(C)]
struct Core {
    /// Incremented when the core starts or stops, so that its process can tell that it has been
    /// reset.
    run: u32,
    boot_address: u32,
    /// With [`INTERRUPT`] while one is pending. An idle core's process waits on this as a futex.
    flags: u32,
    /// The end of its L2 memory, as it was when the core started.
    memory: [u32; 2],
    is_running: bool,
    has_process: bool,
}

#[derive(FromZeros)]
#[repr(C)]
pub struct Dsps {
    kicks: [u32; 2],
    cores: [Core; CORES],
    pub queues: Queues,
}

impl Dsps {
    /// Clears all state but which cores were running, so that [`Machine::follow_dsp_resets`] stops
    /// them.
    pub fn lose_power(&mut self) {
        self.kicks.zero();
        self.queues.zero();
        for core in &mut self.cores {
            (core.boot_address, core.flags, core.memory) = (0, 0, [0; 2]);
        }
    }

    pub fn device_state_access(&mut self, offset: u32, access: Access) -> Checked<u32> {
        if let KICK0 | KICK1 = offset {
            return Ok(access.plain(&mut self.kicks[usize::from(offset == KICK1)]));
        }
        if access != Access::Read && self.kicks != KEYS {
            violation!("KICK0 and KICK1 have not unlocked it");
        }
        let find = |first| Some((first, element(offset, first, CORES as u32, 4)?));
        let Some((first, core)) = [BOOT_ADDRESS, IPCGR, IPCAR].into_iter().find_map(find) else {
            return unknown_register();
        };
        let core = &mut self.cores[core];
        match (first, access) {
            (BOOT_ADDRESS, _) => return Ok(access.plain(&mut core.boot_address)),
            (IPCGR, Access::Write(bits)) => {
                core.flags |= bits & (FLAGS | INTERRUPT);
                // SAFETY: the word is aligned, and this borrow is exclusive.
                let word = unsafe { AtomicU32::from_ptr(&raw mut core.flags) };
                _ = futex::wake(word, futex::Flags::empty(), 1);
            }
            (_, Access::Write(bits)) => core.flags &= !(bits & FLAGS),
            (_, Access::Read) => {}
        }
        Ok(core.flags & FLAGS)
    }
}

impl Machine<'_> {
    /// An access to an aligned word of a core's L2 memory, at its global address.
    pub fn dsp_memory_access(&self, node: usize, at: BusAddress, access: Access) -> Checked<u32> {
        let Some(word) = self.locate_l2(node, at.0, 4)? else { return unknown_register() };
        // SAFETY: the word is mapped and aligned, and any bytes are valid.
        let word = unsafe { AtomicU32::from_ptr(word.cast()) };
        if let Access::Write(value) = access {
            word.store(value, Ordering::Relaxed);
        }
        Ok(word.load(Ordering::Relaxed))
    }

    /// Starts and stops the node's cores as its PSC now says.
    pub fn follow_dsp_resets(&mut self, node: usize) {
        for number in 0..CORES {
            let should_run = self.nodes[node].psc.runs_dsp(number);
            let core = &mut self.nodes[node].dsps.cores[number];
            if core.is_running == should_run {
                continue;
            }
            (core.is_running, core.has_process) = (should_run, false);
            core.run = core.run.wrapping_add(1);
            if should_run {
                let end = self.l2.of(node, number).wrapping_add(memory::LOCAL.len());
                // SAFETY: the memory is mapped and aligned, and any bytes are valid.
                core.memory = unsafe { end.cast::<[u32; 2]>().sub(1).read() };
            }
            let entry = core.boot_address;
            let can_boot = memory::LOCAL.contains(&entry) && entry.is_multiple_of(1024);
            if should_run && !(can_boot && core.memory[0] == STAND_IN) {
                let cause = format!("DSP {number} was started at {entry:#X}, where no program is");
                self.raise(node, Violation(cause));
            }
        }
    }
}

//! The guest's cores: each runs in QEMU until it traps, and each trap is served here.

use std::io::{self, PipeWriter, Read, Write};
use std::process::{Child, ChildStderr, ChildStdout};

use k2mpi_model::field;
use zerocopy::IntoBytes;

use crate::access::{self, Cp15Access};
use crate::caches::{Caches, MAINTENANCE};
use crate::devices::Devices;
use crate::frame::Frame;
use crate::handover::CONTROL_REGISTERS;
use crate::memory::Memory;
use crate::monitor::Monitor;
use crate::{DDR, Error, Handover};

// Exception classes.
const CP15: u32 = 0x03;
const SMC: u32 = 0x13;
const FETCH_ABORT: u32 = 0x20;
const DATA_ABORT: u32 = 0x24;

/// A program that returns goes here: the top of a board's DDR, where U-Boot is. Nothing is mapped.
const U_BOOT: u32 = 0xFFF8_0000;

/// What is in the registers that the boot monitor is not known to set or to keep.
const JUNK: u32 = 0xDEAD_BEEF;

const NO_CODE: &str = "there is no memory there to run";

pub struct Cpu {
    pub memory: Memory,
    pub devices: Devices,
    pub caches: Caches,
    pub shim: Shim,
    /// `None` until U-Boot has installed it.
    pub monitor: Option<Monitor>,
}

impl Cpu {
    /// Runs a kernel. It gets QEMU's own control registers, so that they cost no traps.
    pub fn start_kernel(&mut self, entry: u32, arguments: [u32; 3]) -> Error {
        let handover = Handover::FROM_MONITOR;
        let result = self.run(Frame::entering(entry, arguments, U_BOOT, handover), handover);
        result.err().unwrap_or_else(|| Error::Prompt("the kernel has returned".into()))
    }

    /// Calls a stand-alone program, and gives its r0 if it returns.
    pub fn call(&mut self, entry: u32, handover: Handover) -> Result<u32, Error> {
        if !DDR.contains(&entry) {
            return Err(Error::Fault { pc: entry, cause: NO_CODE.into() });
        }
        let mut frame = Frame::entering(entry, [1, 0, 0], U_BOOT, handover);
        frame.trap_cp15(CONTROL_REGISTERS);
        self.run(frame, handover)
    }

    fn run(&mut self, mut frame: Frame, handover: Handover) -> Result<u32, Error> {
        loop {
            self.shim.run_to_next_trap(&mut frame)?;
            frame.powers_on = 0;
            if (frame.core, frame.pc) == (0, U_BOOT) && field(frame.syndrome, 31, 26) == FETCH_ABORT
            {
                return Ok(frame.r[0]);
            }
            self.serve(&mut frame, handover)
                .map_err(|cause| Error::Fault { pc: frame.pc, cause })?;
        }
    }

    /// Does what the trapped instruction would have done, or says why the guest must stop.
    fn serve(&mut self, frame: &mut Frame, handover: Handover) -> Result<(), String> {
        match field(frame.syndrome, 31, 26) {
            // The instruction runs again.
            DATA_ABORT if self.caches.map_touched(frame, &mut self.memory)? => Ok(()),
            DATA_ABORT => {
                access::emulate(frame, &mut self.devices, |it| self.memory.fetch(it, it.pc))
            }
            CP15 => {
                let access = Cp15Access::from_syndrome(frame.syndrome);
                if access.crn == MAINTENANCE {
                    self.caches.maintain(access, frame, &self.memory)?;
                } else {
                    handover.emulate(access, frame).ok_or("that register is not modelled")?;
                    if frame.has_data_cache() {
                        frame.trap_cp15(MAINTENANCE);
                    }
                }
                frame.skip(4);
                Ok(())
            }
            FETCH_ABORT => Err(NO_CODE.into()),
            SMC => self.call_monitor(frame),
            _ => Err(format!("a trap with the syndrome {:#010X}", frame.syndrome)),
        }
    }

    fn call_monitor(&mut self, frame: &mut Frame) -> Result<(), String> {
        let monitor = self.monitor.as_mut().ok_or("a call to a boot monitor, and there is none")?;
        let [command, core, entry, ..] = frame.r;
        let result = monitor.power_on(command, core);
        if result.is_ok() {
            if !DDR.contains(&entry) {
                return Err(format!("core {core} is to start at {entry:#010X}, but {NO_CODE}"));
            }
            let mut first = Frame::entering(entry, [JUNK; 3], JUNK, monitor.handover);
            first.core = core;
            first.trap_cp15(CONTROL_REGISTERS);
            self.shim.resume(&first).map_err(|cause| cause.to_string())?;
            frame.powers_on = core;
        }
        frame.r = [JUNK; _];
        frame.r[0] = result.err().unwrap_or(0) as u32;
        frame.skip(4);
        Ok(())
    }
}

/// The pipes that the shim reaches by semihosting, and QEMU's standard error.
pub struct Shim {
    /// One for each core.
    replies: Vec<PipeWriter>,
    traps: ChildStdout,
    stderr: ChildStderr,
}

impl Shim {
    pub fn of(qemu: &mut Child, replies: Vec<PipeWriter>) -> Self {
        let piped = "both are piped";
        Self {
            replies,
            traps: qemu.stdout.take().expect(piped),
            stderr: qemu.stderr.take().expect(piped),
        }
    }

    fn resume(&mut self, frame: &Frame) -> io::Result<()> {
        self.replies[frame.core as usize].write_all(frame.as_bytes())
    }

    /// Resumes the core of `frame`, and replaces that by the next trap of any core.
    fn run_to_next_trap(&mut self, frame: &mut Frame) -> Result<(), Error> {
        let sent = self.resume(frame);
        sent.and_then(|()| self.traps.read_exact(frame.as_mut_bytes())).map_err(|_| {
            let words = io::read_to_string(&mut self.stderr).unwrap_or_default();
            Error::Ended(match words.trim() {
                "" => "it gave no reason, so it may have been killed".into(),
                words => words.into(),
            })
        })
    }
}

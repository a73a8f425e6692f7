//! The guest's core: it runs in QEMU until it traps, and each trap is served here.

use std::io::{self, Read, Write};
use std::process::{Child, ChildStderr, ChildStdin, ChildStdout};

use k2mpi_model::field;
use zerocopy::IntoBytes;

use crate::access::{self, Cp15Access};
use crate::caches::{Caches, MAINTENANCE};
use crate::devices::Devices;
use crate::frame::Frame;
use crate::handover::CONTROL_REGISTERS;
use crate::memory::Memory;
use crate::{DDR, Error, Handover};

// Exception classes.
const CP15: u32 = 0x03;
const SMC: u32 = 0x13;
const FETCH_ABORT: u32 = 0x20;
const DATA_ABORT: u32 = 0x24;

/// A program that returns goes here: the top of a board's DDR, where U-Boot is. Nothing is mapped.
const U_BOOT: u32 = 0xFFF8_0000;

const NO_CODE: &str = "there is no memory there to run";

pub struct Cpu {
    pub memory: Memory,
    pub devices: Devices,
    pub caches: Caches,
    pub shim: Shim,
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
            if frame.pc == U_BOOT && field(frame.syndrome, 31, 26) == FETCH_ABORT {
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
            SMC => Err("a call to the boot monitor, which is not modelled".into()),
            _ => Err(format!("a trap with the syndrome {:#010X}", frame.syndrome)),
        }
    }
}

/// QEMU's standard streams, which the shim reaches by semihosting.
pub struct Shim {
    replies: ChildStdin,
    traps: ChildStdout,
    stderr: ChildStderr,
}

impl Shim {
    pub fn of(qemu: &mut Child) -> Self {
        let piped = "all three are piped";
        Self {
            replies: qemu.stdin.take().expect(piped),
            traps: qemu.stdout.take().expect(piped),
            stderr: qemu.stderr.take().expect(piped),
        }
    }

    fn run_to_next_trap(&mut self, frame: &mut Frame) -> Result<(), Error> {
        let sent = self.replies.write_all(frame.as_bytes());
        sent.and_then(|()| self.traps.read_exact(frame.as_mut_bytes())).map_err(|_| {
            let words = io::read_to_string(&mut self.stderr).unwrap_or_default();
            Error::Ended(match words.trim() {
                "" => "it gave no reason, so it may have been killed".into(),
                words => words.into(),
            })
        })
    }
}

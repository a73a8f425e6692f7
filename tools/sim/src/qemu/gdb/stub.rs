//! One QEMU's GDB stub. While it is stopped, so is its guest's clock.

use std::io::{self, ErrorKind, Write};
use std::time::{Duration, Instant};

use k2mpi_qemu::{Attachments, SHIM_CODE};

use super::packets::{Connection, INTERRUPT};

const ANSWER_TIME: Duration = Duration::from_secs(120);

/// Far more instructions than the shim takes for a trap.
const MOST_SHIM_STEPS: usize = 500;

/// The place of r15 in the answer to `g`.
const PC_DIGITS: std::ops::Range<usize> = 15 * 8..16 * 8;

pub struct Stub {
    pub connection: Connection,
    pub is_running: bool,
}

impl Stub {
    /// Has QEMU start its stub, and wait for it.
    pub fn attach(machine: &mut Attachments) -> io::Result<Self> {
        let socket = machine.add_character_device("gdb")?;
        machine.add_options(["-S", "-gdb", "chardev:gdb"]);
        Ok(Self { connection: Connection::new(socket), is_running: false })
    }

    pub fn resume(&mut self) -> io::Result<()> {
        self.is_running = true;
        self.connection.send(b"c")
    }

    /// Stops the machine, which is running, and returns its stop reply.
    pub fn stop(&mut self) -> io::Result<String> {
        self.is_running = false;
        self.connection.socket.write_all(INTERRUPT)?;
        self.answer()
    }

    /// QEMU takes this question for the first of a new debugger.
    pub fn remove_breakpoints(&mut self) -> io::Result<()> {
        self.ask("?").map(drop)
    }

    /// Steps each core that is in the shim until it is back in the guest. To the program a trapped
    /// access is one instruction, and a debugger could not unwind from the middle of it. `stop` is
    /// the last stop reply, whose core stays selected.
    pub fn leave_shim(&mut self, stop: &str) -> io::Result<()> {
        let mut threads = Vec::new();
        let mut answer = self.ask("qfThreadInfo")?;
        while let Some(list) = answer.strip_prefix('m') {
            threads.extend(list.split(',').map(str::to_owned));
            answer = self.ask("qsThreadInfo")?;
        }
        for thread in &threads {
            self.ask(&format!("Hg{thread}"))?;
            for _ in 0..MOST_SHIM_STEPS {
                if !self.pc()?.is_some_and(|pc| SHIM_CODE.contains(&pc)) {
                    break;
                }
                self.ask(&format!("vCont;s:{thread}"))?;
            }
        }
        let stopped = stop.split_once("thread:").and_then(|(_, rest)| rest.split(';').next());
        if let Some(thread) = stopped.or(threads.first().map(String::as_str)) {
            self.ask(&format!("Hg{thread}"))?;
            self.ask(&format!("Hc{thread}"))?;
        }
        Ok(())
    }

    fn pc(&mut self) -> io::Result<Option<u32>> {
        let registers = self.ask("g")?;
        let pc = registers.get(PC_DIGITS).and_then(|digits| u32::from_str_radix(digits, 16).ok());
        Ok(pc.map(u32::swap_bytes))
    }

    fn ask(&mut self, question: &str) -> io::Result<String> {
        self.connection.send(question.as_bytes())?;
        self.answer()
    }

    fn answer(&mut self) -> io::Result<String> {
        let answer = self.connection.receive(Instant::now() + ANSWER_TIME)?;
        Ok(String::from_utf8_lossy(&answer.ok_or(ErrorKind::TimedOut)?).into_owned())
    }
}

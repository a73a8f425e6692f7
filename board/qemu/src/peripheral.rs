//! A user's model of a peripheral: a process that is sent a line for each access, and answers with
//! one.
//!
//! | It reads | It answers |
//! |---|---|
//! | `read OFFSET BYTES` | The value |
//! | `write OFFSET BYTES VALUE` | `ok` |
//!
//! Any other answer is a hardware fault, and the text of that.

use std::fmt::{self, Display};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use crate::Error;
use crate::access::AccessError;

/// Loads and stores do not trap at these.
const NOT_TRAPPED: [(Range<u32>, &str); 4] = [
    (0x0256_1000..0x0256_4000, "the GIC"),
    (0x0A00_0000..0x0A00_4000, "QEMU's virtio devices"),
    (0x0C00_0000..0x0C60_0000, "MSMC SRAM"),
    (0x8000_0000..u32::MAX, "DDR"),
];

const ANSWER_TIME: Duration = Duration::from_secs(30);
const LONGEST_ANSWER: u64 = 4096;

/// How long a model has, once its input has ended, to save what it has seen.
const EXIT_TIME: Duration = Duration::from_secs(5);

/// A running model. Dropping it ends its input, and then the process.
pub struct Peripheral {
    addresses: Range<u32>,
    process: Child,
    socket: BufReader<UnixStream>,
}

impl Peripheral {
    /// Starts `command` as the model of what lies at `addresses`.
    pub fn start(addresses: Range<u32>, mut command: Command) -> Result<Self, Error> {
        let refuse = |cause| Error::Peripheral { address: addresses.start, cause };
        if let Some((_, what)) = NOT_TRAPPED.iter().find(|it| overlap(&it.0, &addresses)) {
            return Err(refuse(format!("it overlaps {what}")));
        }
        let (near, far) = UnixStream::pair()?;
        near.set_read_timeout(Some(ANSWER_TIME))?;
        let process =
            command.stdin(OwnedFd::from(far.try_clone()?)).stdout(OwnedFd::from(far)).spawn();
        let name = command.get_program().display();
        let process = process.map_err(|cause| refuse(format!("cannot run {name}: {cause}")))?;
        Ok(Self { addresses, process, socket: BufReader::new(near) })
    }

    /// Whether any of `addresses` is its own.
    pub fn overlaps(&self, addresses: &Range<u32>) -> bool {
        overlap(&self.addresses, addresses)
    }

    pub(crate) fn holds(&self, address: u64) -> bool {
        u32::try_from(address).is_ok_and(|address| self.addresses.contains(&address))
    }

    /// Another handle of its socket. To shut that down ends a wait for an answer.
    pub(crate) fn socket(&self) -> io::Result<UnixStream> {
        self.socket.get_ref().try_clone()
    }

    pub(crate) fn load(&mut self, address: u64, bytes: usize) -> Result<u32, AccessError> {
        self.ask(format!("read {} {bytes}", self.offset(address)), parse_number)
    }

    pub(crate) fn store(
        &mut self,
        address: u64,
        bytes: usize,
        value: u32,
    ) -> Result<(), AccessError> {
        let value = value & u32::MAX >> (32 - 8 * bytes);
        let request = format!("write {} {bytes} {value}", self.offset(address));
        self.ask(request, |answer| (answer == "ok").then_some(()))
    }

    fn offset(&self, address: u64) -> u64 {
        address - u64::from(self.addresses.start)
    }

    fn ask<T>(&mut self, request: String, parse: fn(&str) -> Option<T>) -> Result<T, AccessError> {
        let mut answer = Vec::new();
        let sent = self.socket.get_ref().write_all(format!("{request}\n").as_bytes());
        let read = sent
            .and_then(|()| (&mut self.socket).take(LONGEST_ANSWER).read_until(b'\n', &mut answer));
        let answer = String::from_utf8_lossy(&answer);
        let cause = match read {
            Ok(1..) => match parse(answer.trim()) {
                Some(value) => return Ok(value),
                None => format!("answers `{request}` with: {}", answer.trim()),
            },
            Err(error) if error.kind() == ErrorKind::WouldBlock => format!(
                "has not answered `{request}` in {} s; does it flush its output?",
                ANSWER_TIME.as_secs()
            ),
            _ => format!("has ended before it answered `{request}`"),
        };
        Err(AccessError::Fault(format!("{self} {cause}")))
    }
}

impl Display for Peripheral {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the model at {:#010X}", self.addresses.start)
    }
}

impl Drop for Peripheral {
    fn drop(&mut self) {
        let _ = self.socket.get_ref().shutdown(Shutdown::Write);
        let deadline = Instant::now() + EXIT_TIME;
        while matches!(self.process.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Reads a number in decimal, or after `0x` in hex. It may have underscores, as the manual's do.
pub fn parse_number(text: &str) -> Option<u32> {
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u32::from_str_radix(hex, 16)).ok()
}

fn overlap(a: &Range<u32>, b: &Range<u32>) -> bool {
    a.start < b.end && b.start < a.end
}

//! The readers of a node's two UARTs: a line splitter for the console, and `defmt-print` for the
//! log.

use std::io::{self, BufRead, BufReader, Write};
use std::mem;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::Sender;
use std::thread;

use k2mpi_qemu::UartOutput;

/// defmt's decoder is not linked in: it would change how `serde_json` reads topologies' numbers.
const DECODER: &str = "defmt-print";

/// A line from a node.
pub struct Line {
    pub node: usize,
    pub uart: Uart,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum Uart {
    Console,
    Log,
}

pub fn can_decode() -> bool {
    Command::new(DECODER).arg("--version").output().is_ok()
}

/// The writers for the two UARTs of a node that runs `elf`. Both send their lines to `lines`.
pub fn cables(node: usize, elf: &Path, lines: &Sender<Line>) -> [UartOutput; 2] {
    let console = Terminal { node, bytes: Vec::new(), lines: lines.clone() };
    [Box::new(console), decoder(node, elf, lines.clone()).unwrap_or_else(|| Box::new(io::sink()))]
}

/// Starts the log's decoder, which exits when the returned writer is dropped.
fn decoder(node: usize, elf: &Path, lines: Sender<Line>) -> Option<UartOutput> {
    let mut command = Command::new(DECODER);
    command.args(["--log-format", "{t} {L} {s}", "-e"]).arg(elf);
    let mut decoder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?;
    let (frames, text) = (decoder.stdin.take()?, decoder.stdout.take()?);
    thread::spawn(move || {
        for bytes in BufReader::new(text).split(b'\n').map_while(Result::ok) {
            let _ = lines.send(Line { node, uart: Uart::Log, bytes });
        }
        decoder.wait()
    });
    Some(Box::new(frames))
}

struct Terminal {
    node: usize,
    bytes: Vec<u8>,
    lines: Sender<Line>,
}

impl Write for Terminal {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            self.bytes.pop_if(|last| [*last, byte] == *b"\r\n");
            self.bytes.push(byte);
            if byte == b'\n' {
                self.flush()?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let line = Line { node: self.node, uart: Uart::Console, bytes: mem::take(&mut self.bytes) };
        self.lines.send(line).map_err(io::Error::other)
    }
}

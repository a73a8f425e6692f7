//! The readers of a node's two UARTs: a line splitter for the console, and `defmt-print` for the
//! log.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Write};
use std::mem;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::Sender;
use std::thread;

use k2mpi_boot::{LOG_PREFIX, LOG_PREFIX_END};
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

/// The rank that wrote a line on the console of a node with `ranks`, and the line as it wrote it.
pub fn untag<'a>(ranks: &[u32], line: &'a [u8]) -> Option<(u32, &'a [u8])> {
    let after_tag = |&rank: &u32| Some((rank, line.strip_prefix(format!("[{rank}] ").as_bytes())?));
    if let &[only] = ranks { Some((only, line)) } else { ranks.iter().find_map(after_tag) }
}

/// The writers for the two UARTs of a node whose cores run `elfs`. Both send their lines to `lines`.
pub fn cables(node: usize, elfs: &[PathBuf], lines: &Sender<Line>) -> [UartOutput; 2] {
    let console = console(node, lines);
    let (elfs, lines, decoders) = (elfs.to_vec(), lines.clone(), Default::default());
    [console, Box::new(Log { node, elfs, lines, decoders, frame: Vec::new() })]
}

/// The writer for the first of them alone.
pub fn console(node: usize, lines: &Sender<Line>) -> UartOutput {
    Box::new(Terminal { node, bytes: Vec::new(), lines: lines.clone() })
}

/// Passes each of defmt's frames to a decoder that has the right ELF file.
struct Log {
    node: usize,
    elfs: Vec<PathBuf>,
    lines: Sender<Line>,
    /// By the core that a frame's prefix names, which is 0 if it has none.
    decoders: HashMap<u8, Option<UartOutput>>,
    frame: Vec<u8>,
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            self.frame.push(byte);
            if byte == 0 {
                self.flush()?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let whole = mem::take(&mut self.frame);
        let (core, frame) = match whole.strip_prefix(LOG_PREFIX) {
            Some([core, LOG_PREFIX_END, frame @ ..]) => (*core, frame),
            _ => (0, &whole[..]),
        };
        let start = || decoder(self.node, self.elfs.get(usize::from(core))?, self.lines.clone());
        let decoder = self.decoders.entry(core).or_insert_with(start);
        decoder.as_mut().map_or(Ok(()), |decoder| decoder.write_all(frame))
    }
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

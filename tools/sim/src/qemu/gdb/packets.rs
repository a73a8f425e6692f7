//! The framing of GDB's remote protocol: `$PAYLOAD#CHECKSUM`, and a lone byte for Ctrl-C.
//!
//! A Unix socket loses nothing, so checksums and acknowledgements that arrive are ignored.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use k2mpi_launch::PollSet;

/// Asks a running target to stop. It also stands for that request as a payload.
pub const INTERRUPT: &[u8] = b"\x03";

/// A socket to GDB or to QEMU.
pub struct Connection {
    pub socket: UnixStream,
    received: Vec<u8>,
}

impl Connection {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, received: Vec::new() }
    }

    pub fn send(&mut self, payload: &[u8]) -> io::Result<()> {
        let sum = payload.iter().fold(0u8, |sum, &byte| sum.wrapping_add(byte));
        self.socket.write_all(&[b"$", payload, format!("#{sum:02x}").as_bytes()].concat())
    }

    /// The next payload, if one comes by `deadline`. The end of the stream is an error.
    pub fn receive(&mut self, deadline: Instant) -> io::Result<Option<Vec<u8>>> {
        loop {
            if let Some(payload) = self.take_payload() {
                return Ok(Some(payload));
            }
            let mut polls = PollSet::default();
            polls.readable(&self.socket, ());
            if polls.wait(deadline)?.is_empty() {
                if Instant::now() >= deadline {
                    return Ok(None);
                }
                continue;
            }
            let mut buffer = [0; 4096];
            match self.socket.read(&mut buffer)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                length => self.received.extend(&buffer[..length]),
            }
        }
    }

    fn take_payload(&mut self) -> Option<Vec<u8>> {
        let start = self.received.iter().position(|&byte| byte == b'$' || [byte] == INTERRUPT);
        self.received.drain(..start.unwrap_or(self.received.len()));
        if self.received.starts_with(INTERRUPT) {
            return Some(self.received.drain(..1).collect());
        }
        let end = self.received.iter().position(|&byte| byte == b'#')?;
        let payload = self.received.get(..end + 3)?[1..end].to_vec();
        self.received.drain(..end + 3);
        Some(payload)
    }
}

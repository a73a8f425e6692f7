//! A non-blocking, buffered stream of framed messages.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use k2mpi_runtime::control;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::unix::{PollSet, set_nonblocking};

/// The most that one [`Connection::fill`] reads, so that a busy connection cannot starve the
/// others.
const READ_LIMIT: u64 = 256 << 10;

/// One end of a connection between `mpirun` and an agent, two agents, or an agent and a rank.
pub struct Connection {
    reader: File,
    /// `None` if `reader` is a socket, which serves both directions.
    writer: Option<File>,
    inbox: Vec<u8>,
    /// How many bytes of `inbox` have been decoded.
    taken: usize,
    outbox: VecDeque<u8>,
    is_closed: bool,
}

impl Connection {
    pub fn new(reader: OwnedFd, writer: Option<OwnedFd>) -> io::Result<Self> {
        set_nonblocking(&reader)?;
        writer.as_ref().map_or(Ok(()), set_nonblocking)?;
        let (reader, writer) = (reader.into(), writer.map(File::from));
        let (inbox, outbox) = Default::default();
        Ok(Self { reader, writer, inbox, taken: 0, outbox, is_closed: false })
    }

    /// Whether the peer has closed its end. Messages may still wait in the inbox.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Queues a message. It is written at the next [`Connection::register`] or
    /// [`Connection::flush`].
    pub fn send(&mut self, message: &impl Serialize) {
        self.send_bytes(&control::encode(message));
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.outbox.extend(bytes);
    }

    /// Writes what it can without blocking. Bytes for a dead peer are dropped, since the next read
    /// reports the closure.
    pub fn flush(&mut self) {
        while !self.outbox.is_empty() {
            match self.writer.as_ref().unwrap_or(&self.reader).write(self.outbox.as_slices().0) {
                Ok(written) => drop(self.outbox.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => self.outbox.clear(),
            }
        }
    }

    /// Flushes, then adds the connection to `polls`: for writing if bytes remain, and for reading
    /// if `listen` is set. Returns how many bytes remain.
    pub fn register<'a, T: Copy>(
        &'a mut self,
        polls: &mut PollSet<'a, T>,
        listen: bool,
        tag: T,
    ) -> usize {
        self.flush();
        if !self.outbox.is_empty() {
            polls.writable(self.writer.as_ref().unwrap_or(&self.reader), tag);
        }
        if listen && !self.is_closed {
            polls.readable(&self.reader, tag);
        }
        self.outbox.len()
    }

    /// Reads into the inbox without blocking. Returns whether any bytes arrived.
    pub fn fill(&mut self) -> bool {
        self.inbox.drain(..std::mem::take(&mut self.taken));
        let before = self.inbox.len();
        match (&self.reader).take(READ_LIMIT).read_to_end(&mut self.inbox) {
            Ok(length) => self.is_closed |= (length as u64) < READ_LIMIT,
            Err(error) => self.is_closed |= error.kind() != ErrorKind::WouldBlock,
        }
        self.inbox.len() > before
    }

    /// The next whole message that [`Connection::fill`] has read.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some((message, length)) = control::decode(&self.inbox[self.taken..])? else {
            return Ok(None);
        };
        self.taken += length;
        Ok(Some(message))
    }

    /// The next whole line of text. A login may print banners before the agent's first message.
    pub fn receive_line(&mut self) -> Option<String> {
        let rest = &self.inbox[self.taken..];
        let line = &rest[..=rest.iter().position(|&byte| byte == b'\n')?];
        self.taken += line.len();
        Some(String::from_utf8_lossy(line).into_owned())
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

//! A two-way stream of messages that never blocks.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;

use k2mpi_runtime::control;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::unix::{PollSet, set_nonblocking};

/// The most that one call of [`Connection::fill`] reads, so that a busy link cannot starve the others.
const GULP: u64 = 256 << 10;

pub struct Connection {
    reader: File,
    /// `None` if `reader` serves both ways.
    writer: Option<File>,
    inbox: Vec<u8>,
    /// How much of `inbox` has been taken.
    taken: usize,
    outbox: VecDeque<u8>,
    is_closed: bool,
}

impl Connection {
    pub fn new(reader: OwnedFd, writer: Option<OwnedFd>) -> io::Result<Self> {
        set_nonblocking(&reader)?;
        writer.as_ref().map_or(Ok(()), set_nonblocking)?;
        let (reader, writer) = (reader.into(), writer.map(File::from));
        Ok(Self {
            reader,
            writer,
            inbox: vec![],
            taken: 0,
            outbox: VecDeque::new(),
            is_closed: false,
        })
    }

    /// Whether the far end has nothing more to say. Messages may still wait in the inbox.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// How many bytes wait to leave.
    pub fn backlog(&self) -> usize {
        self.outbox.len()
    }

    /// Queues a message. It leaves at the next [`Connection::watch`] or [`Connection::flush`].
    pub fn send(&mut self, message: &impl Serialize) {
        self.send_bytes(&control::encode(message));
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.outbox.extend(bytes);
    }

    /// Writes what it can. What a dead peer cannot take is dropped: reading reveals its death.
    pub fn flush(&mut self) {
        while !self.outbox.is_empty() {
            match self.writer.as_ref().unwrap_or(&self.reader).write(self.outbox.as_slices().0) {
                Ok(written) => drop(self.outbox.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => self.outbox.clear(),
            }
        }
    }

    /// Flushes, then asks `watch` for room for the rest, and if `listen` is set for arrivals.
    pub fn watch<T: Copy>(&mut self, watch: &mut PollSet<T>, listen: bool, tag: T) {
        self.flush();
        if !self.outbox.is_empty() {
            watch.writable(self.writer.as_ref().unwrap_or(&self.reader), tag);
        }
        if listen && !self.is_closed {
            watch.readable(&self.reader, tag);
        }
    }

    /// Reads what has arrived, and says whether anything had.
    pub fn fill(&mut self) -> bool {
        self.consume_taken();
        let before = self.inbox.len();
        match (&self.reader).take(GULP).read_to_end(&mut self.inbox) {
            Ok(length) => self.is_closed |= (length as u64) < GULP,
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

    /// The next whole line, for the time before messages begin.
    pub fn receive_line(&mut self) -> Option<String> {
        let rest = &self.inbox[self.taken..];
        let line = &rest[..=rest.iter().position(|&byte| byte == b'\n')?];
        self.taken += line.len();
        Some(String::from_utf8_lossy(line).into_owned())
    }

    fn consume_taken(&mut self) {
        self.inbox.drain(..std::mem::take(&mut self.taken));
    }
}

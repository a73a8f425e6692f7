//! Forwards standard input to one rank. Only one chunk is in flight at a time, so a rank that reads
//! slowly, or not at all, costs no memory. With `--stdin all`, the next chunk goes once every agent
//! has the last and some rank has read it. The agents keep it for the slower ranks.

use std::io;

use nix::errno::Errno;
use nix::unistd::{getpgrp, read, tcgetpgrp};
use serde_bytes::ByteBuf;

use crate::mpirun::options::Reader;
use crate::tree::Order;
use crate::unix::PollSet;

const CHUNK: usize = 256 << 10;

pub struct Input {
    stdin: io::Stdin,
    /// [`Reader::None`] after end of file.
    reader: Reader,
    is_in_flight: bool,
    /// The number of the job's processes.
    size: u32,
    /// With `--stdin all`, for how many of those the chunk has not reached the agent.
    unqueued: u32,
}

impl Input {
    pub fn new(reader: Reader, size: u32) -> Self {
        Self { stdin: io::stdin(), reader, is_in_flight: false, size, unqueued: 0 }
    }

    pub fn register<'a, T>(&'a self, polls: &mut PollSet<'a, T>, tag: T) {
        // A background job that read its terminal would be stopped by SIGTTIN.
        let in_background = || tcgetpgrp(&self.stdin).is_ok_and(|group| group != getpgrp());
        let is_wanted = !self.is_in_flight && self.unqueued == 0;
        if self.reader != Reader::None && is_wanted && !in_background() {
            polls.readable(&self.stdin, tag);
        }
    }

    /// Reads a chunk, and returns the order that carries it.
    pub fn read(&mut self) -> io::Result<Option<Order>> {
        if self.reader == Reader::None {
            return Ok(None);
        }
        let rank = self.reader.rank();
        let mut bytes = vec![0; CHUNK];
        match read(&self.stdin, &mut bytes) {
            Ok(length) => bytes.truncate(length),
            Err(Errno::EAGAIN | Errno::EINTR) => return Ok(None),
            // `nohup` and a hung-up terminal give these. Both count as end of file.
            Err(Errno::EBADF | Errno::EIO) => bytes.clear(),
            Err(errno) => {
                self.reader = Reader::None;
                return Err(errno.into());
            }
        }
        self.is_in_flight = true;
        self.unqueued = if rank.is_none() { self.size } else { 0 };
        if bytes.is_empty() {
            self.reader = Reader::None;
        }
        Ok(Some(Order::Input { rank, bytes: ByteBuf::from(bytes) }))
    }

    pub fn note_queued(&mut self) {
        self.unqueued = self.unqueued.saturating_sub(1);
    }

    pub fn note_taken(&mut self) {
        self.is_in_flight = false;
    }
}

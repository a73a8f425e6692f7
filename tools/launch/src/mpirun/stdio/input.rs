//! Standard input, on its way to one rank. One chunk travels at a time, so that a rank that reads
//! slowly, or not at all, costs no memory.

use std::io;

use nix::errno::Errno;
use nix::unistd::{getpgrp, read, tcgetpgrp};
use serde_bytes::ByteBuf;

use crate::tree::Order;
use crate::unix::PollSet;

const CHUNK: usize = 256 << 10;

pub struct Input {
    /// `None` after the end.
    reader: Option<u32>,
    is_in_flight: bool,
}

impl Input {
    pub fn new(reader: Option<u32>) -> Self {
        Self { reader, is_in_flight: false }
    }

    pub fn watch<T>(&self, watch: &mut PollSet<T>, tag: T) {
        // Reading its terminal would stop a job in the background.
        let in_background = || tcgetpgrp(io::stdin()).is_ok_and(|group| group != getpgrp());
        if self.reader.is_some() && !self.is_in_flight && !in_background() {
            watch.readable(io::stdin(), tag);
        }
    }

    /// Reads what is ready, as an order.
    pub fn read(&mut self) -> io::Result<Option<Order>> {
        let Some(rank) = self.reader else { return Ok(None) };
        let mut bytes = vec![0; CHUNK];
        match read(io::stdin(), &mut bytes) {
            Ok(length) => bytes.truncate(length),
            Err(Errno::EAGAIN | Errno::EINTR) => return Ok(None),
            // As `nohup` and a hung-up terminal leave it.
            Err(Errno::EBADF | Errno::EIO) => bytes.clear(),
            Err(errno) => {
                self.reader = None;
                return Err(errno.into());
            }
        }
        self.is_in_flight = true;
        self.reader.take_if(|_| bytes.is_empty());
        Ok(Some(Order::Input { rank, bytes: ByteBuf::from(bytes) }))
    }

    pub fn note_taken(&mut self) {
        self.is_in_flight = false;
    }
}

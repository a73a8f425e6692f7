//! Standard input on its way into a rank's pipe.
//!
//! With `--stdin all` the fastest rank sets the pace, since a rank that never reads must not stop
//! the others. What the slower ranks have yet to read waits in one temporary file, the *spool*.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

/// Once this many bytes wait in memory for a rank, the rest goes to the spool.
const MEMORY_LIMIT: usize = 1 << 20;

#[derive(Default)]
pub struct Input {
    /// `None` if the rank reads no more.
    pipe: Option<File>,
    /// What the pipe has not taken yet. It is empty only if nothing is spooled.
    unread: VecDeque<u8>,
    /// The spool, and the part of it that follows `unread`.
    spooled: Option<(Rc<File>, Range<u64>)>,
    has_end_of_file: bool,
}

impl Input {
    pub fn new(pipe: Option<File>) -> Self {
        Self { pipe, ..Self::default() }
    }

    /// The pipe, if bytes wait for it.
    pub fn pending(&self) -> Option<&File> {
        self.pipe.as_ref().filter(|_| !self.unread.is_empty())
    }

    /// Queues `bytes`, if the rank still reads. Empty `bytes` mean end of file.
    pub fn queue(&mut self, bytes: &[u8]) {
        if self.pipe.is_some() {
            self.unread.extend(bytes);
        }
        self.has_end_of_file = bytes.is_empty();
        self.pipe.take_if(|_| self.has_end_of_file && self.unread.is_empty());
    }

    /// Queues `bytes` for all of a machine's ranks.
    pub fn queue_for_all<'a>(
        inputs: impl Iterator<Item = &'a mut Self>,
        bytes: &[u8],
    ) -> io::Result<()> {
        let (behind, others): (Vec<_>, Vec<_>) = inputs.partition(|it| {
            !bytes.is_empty() && (it.spooled.is_some() || it.unread.len() >= MEMORY_LIMIT)
        });
        others.into_iter().for_each(|input| input.queue(bytes));
        if behind.is_empty() {
            return Ok(());
        }
        let (spool, start) = match behind.iter().find_map(|it| it.spooled.as_ref()) {
            Some((spool, part)) => (spool.clone(), part.end),
            None => (Rc::new(tempfile::tempfile()?), 0),
        };
        spool.write_all_at(bytes, start)?;
        for input in behind {
            let (_, part) = input.spooled.get_or_insert_with(|| (spool.clone(), start..start));
            part.end += bytes.len() as u64;
        }
        Ok(())
    }

    /// Writes what the pipe takes. Returns whether it has now taken all that was queued.
    pub fn write(&mut self) -> io::Result<bool> {
        let Some(pipe) = &mut self.pipe else { return Ok(false) };
        match pipe.write(self.unread.as_slices().0) {
            Ok(written) => drop(self.unread.drain(..written)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // The rank has closed its input, so `mpirun` is not asked for more.
            Err(_) => {
                *self = Self::default();
                return Ok(false);
            }
        }
        if self.unread.is_empty()
            && let Some((spool, part)) = self.spooled.take()
        {
            let end = part.end.min(part.start + MEMORY_LIMIT as u64);
            let mut bytes = vec![0; (end - part.start) as usize];
            spool.read_exact_at(&mut bytes, part.start)?;
            self.unread = bytes.into();
            self.spooled = (end < part.end).then_some((spool, end..part.end));
        }
        self.pipe.take_if(|_| self.has_end_of_file && self.unread.is_empty());
        Ok(self.unread.is_empty())
    }
}

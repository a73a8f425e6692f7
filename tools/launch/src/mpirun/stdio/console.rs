//! `mpirun`'s own standard output and standard error.
//!
//! One queue serves both, so that lines stay whole and in order where the two are one file. Writes
//! never block, so a reader that has stalled cannot keep a signal from ending the job.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use nix::errno::Errno;
use nix::libc;
use nix::sys::stat::{FileStat, fstat};

use crate::tree::Stream;
use crate::unix::PollSet;

/// With this many bytes queued, `mpirun` stops reading from the agents.
const BACKLOG_LIMIT: usize = 256 << 10;

/// A queue of text for `mpirun`'s standard output and standard error.
pub struct Console {
    queue: VecDeque<(Stream, Vec<u8>)>,
    /// How many bytes of the queue's first entry have been written.
    written: usize,
    backlog: usize,
    /// For each stream: whether it is a plain file, which is always ready for any amount.
    is_file: [bool; 2],
    is_broken: [bool; 2],
    /// For each stream: the writer of an unfinished last line. `None` if the line is complete.
    unfinished: [Option<Writer>; 2],
    /// Whether both streams lead to the same terminal, pipe or file.
    is_one_file: bool,
    /// The writers whose unfinished line was ended here, to make way for another's.
    interrupted: HashSet<Writer>,
}

/// The origin of some output: a rank and its stream, or `None` for `mpirun` itself.
pub type Writer = Option<(u32, Stream)>;

/// Standard output and standard error, indexed by [`Stream`].
// SAFETY: the standard descriptors are open for as long as the program runs.
static DESCRIPTORS: [BorrowedFd; 2] = unsafe {
    [BorrowedFd::borrow_raw(libc::STDOUT_FILENO), BorrowedFd::borrow_raw(libc::STDERR_FILENO)]
};

impl Default for Console {
    fn default() -> Self {
        let is_file = |it: FileStat| it.st_mode & libc::S_IFMT == libc::S_IFREG;
        let [stdout, stderr] = DESCRIPTORS.map(|it| fstat(it).map(|it| (it.st_dev, it.st_ino)));
        Self {
            queue: VecDeque::new(),
            written: 0,
            backlog: 0,
            is_file: DESCRIPTORS.map(|descriptor| fstat(descriptor).is_ok_and(is_file)),
            is_broken: [false; 2],
            unfinished: [None; 2],
            is_one_file: stdout == stderr,
            interrupted: HashSet::new(),
        }
    }
}

impl Console {
    /// Queues `bytes`, on a new line unless they continue what the same writer left unfinished.
    pub(crate) fn print(&mut self, stream: Stream, writer: Writer, mut bytes: Vec<u8>) {
        // An interrupted line has had its newline.
        if !bytes.is_empty() && self.interrupted.remove(&writer) && bytes[0] == b'\n' {
            bytes.remove(0);
        }
        let Some(&last) = bytes.last().filter(|_| !self.is_broken[stream as usize]) else { return };
        let rank = |writer: Writer| writer.map(|(rank, _)| rank);
        let mut interrupts = false;
        for (index, unfinished) in self.unfinished.iter_mut().enumerate() {
            let is_in_the_way = |other: &mut Writer| match index == stream as usize {
                true => *other != writer,
                false => self.is_one_file && rank(*other) != rank(writer),
            };
            if let Some(other) = unfinished.take_if(is_in_the_way) {
                self.interrupted.insert(other);
                interrupts = true;
            }
        }
        if interrupts {
            bytes.insert(0, b'\n');
        }
        self.unfinished[stream as usize] = (last != b'\n').then_some(writer);
        self.backlog += bytes.len();
        self.queue.push_back((stream, bytes));
    }

    /// Queues a line of `mpirun`'s own for standard error.
    pub fn say(&mut self, line: impl std::fmt::Display) {
        self.print(Stream::Stderr, None, format!("{line}\n").into_bytes());
    }

    /// Whether everything has been written.
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(crate) fn has_room(&self) -> bool {
        self.backlog < BACKLOG_LIMIT
    }

    pub(crate) fn register<'a, T>(&'a self, polls: &mut PollSet<'a, T>, tag: T) {
        if let Some(&(stream, _)) = self.queue.front() {
            polls.writable(&DESCRIPTORS[stream as usize], tag);
        }
    }

    /// Writes what it can without blocking. After an error, all output for that stream is dropped.
    pub fn flush(&mut self) -> io::Result<()> {
        while let Some((stream, bytes)) = self.queue.front() {
            let (stream, mut rest) = (*stream, &bytes[self.written..]);
            if !self.is_file[stream as usize] {
                // Other programs share the descriptor, so it cannot be made non-blocking. But a
                // pipe that polls as writable takes `PIPE_BUF` bytes without blocking.
                rest = &rest[..rest.len().min(libc::PIPE_BUF)];
                let mut polls = PollSet::default();
                self.register(&mut polls, ());
                if polls.wait(Instant::now())?.is_empty() {
                    break;
                }
            }
            match nix::unistd::write(DESCRIPTORS[stream as usize], rest) {
                Ok(written) => self.written += written,
                Err(Errno::EAGAIN | Errno::EINTR) => break,
                Err(errno) => return Err(self.abandon(stream, errno)),
            }
            if self.written == bytes.len() {
                self.backlog -= std::mem::take(&mut self.written);
                self.queue.pop_front();
            }
        }
        Ok(())
    }

    fn abandon(&mut self, stream: Stream, errno: Errno) -> io::Error {
        self.is_broken[stream as usize] = true;
        self.queue.retain(|(other, _)| *other != stream);
        self.written = 0;
        self.backlog = self.queue.iter().map(|(_, bytes)| bytes.len()).sum();
        errno.into()
    }
}

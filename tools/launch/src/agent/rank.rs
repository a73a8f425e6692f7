//! A running rank, as its agent sees it: a process, a control socket and three streams.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::process::Child;

use k2mpi_linux::Doorbell;
use k2mpi_runtime::control::Request;
use nix::errno::Errno;
use nix::libc;
use nix::unistd::Pid;
use serde_bytes::ByteBuf;

use super::control_socket::ControlSocket;
use crate::tree::{Connection, Event, Exit, Report, Stream, Usage};
use crate::unix::{PollSet, pid_of, set_nonblocking};

/// The most output in one message. It is the default size of a pipe.
const CHUNK: u64 = 64 << 10;

/// The most chunks that a pipe can hold. Any more must come from a child that is still writing.
const CHUNKS_IN_A_PIPE: usize = 16;

pub struct Rank {
    pub number: u32,
    /// `None` once the rank has been reaped. The process leads its own process group.
    pub process: Option<Pid>,
    pub control: ControlSocket,
    doorbell: Doorbell,
    /// Standard output and standard error, until they close.
    outputs: [Option<File>; 2],
    input: Option<File>,
    /// Standard input that the pipe has not taken yet.
    unread: VecDeque<u8>,
    /// Whether `unread` is the last of it. With `--stdin all`, the fastest rank sets the pace.
    has_all_input: bool,
}

/// One of a rank's descriptors.
#[derive(Clone, Copy)]
pub enum Pipe {
    Control,
    Input,
    Output(Stream),
}

const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

impl Rank {
    /// `stdout` is our end of the child's standard output.
    pub fn new(
        number: u32,
        child: Child,
        stdout: OwnedFd,
        control: ControlSocket,
        doorbell: Doorbell,
    ) -> io::Result<Self> {
        fn pipe(end: Option<impl Into<OwnedFd>>) -> io::Result<Option<File>> {
            let file = end.map(|end| File::from(end.into()));
            file.as_ref().map_or(Ok(()), set_nonblocking).map(|()| file)
        }
        Ok(Self {
            number,
            process: Some(pid_of(&child)),
            control,
            doorbell,
            outputs: [pipe(Some(stdout))?, pipe(child.stderr)?],
            input: pipe(child.stdin)?,
            has_all_input: false,
            unread: VecDeque::new(),
        })
    }

    /// Whether the rank and all its children have closed both outputs.
    pub fn has_closed_output(&self) -> bool {
        self.outputs.iter().all(Option::is_none)
    }

    pub fn wake(&self) {
        self.doorbell.ring();
    }

    pub fn request_hang_report(&self) {
        self.doorbell.request_report();
    }

    /// Signals the rank's process group, or the rank alone if it has left that group.
    pub fn signal(&self, signal: i32) -> nix::Result<()> {
        let Some(process) = self.process.map(Pid::as_raw) else { return Ok(()) };
        // SAFETY: the calls take only numbers.
        let sent = unsafe {
            libc::kill(if libc::getpgid(process) == process { -process } else { process }, signal)
        };
        Errno::result(sent).map(drop)
    }

    /// Kills the rank. A wrapper that has become another user, as `sudo` does, may refuse the signal.
    /// The agent then stops waiting for it.
    pub fn kill(&mut self) {
        self.control.kill_client();
        if self.signal(libc::SIGKILL) == Err(Errno::EPERM) {
            self.process = None;
        }
    }

    /// Sends an encoded reply, and wakes the rank in case it is asleep.
    pub fn send(&mut self, frame: &[u8]) {
        self.control.send(frame);
        self.doorbell.ring();
    }

    /// Queues standard input, if the rank still reads it. Empty `bytes` mean end of file.
    pub fn queue_input(&mut self, bytes: &[u8]) {
        if self.input.is_some() {
            self.unread.extend(bytes);
        }
        self.has_all_input = bytes.is_empty();
        self.input.take_if(|_| self.has_all_input && self.unread.is_empty());
    }

    pub fn register<'a, T: Copy>(
        &'a mut self,
        polls: &mut PollSet<'a, T>,
        listen: bool,
        tag: impl Fn(Pipe) -> T,
    ) {
        for stream in STREAMS.into_iter().filter(|_| listen) {
            if let Some(output) = &self.outputs[stream as usize] {
                polls.readable(output, tag(Pipe::Output(stream)));
            }
        }
        self.control.register(polls, tag(Pipe::Control));
        if let Some(input) = self.input.as_ref().filter(|_| !self.unread.is_empty()) {
            polls.writable(input, tag(Pipe::Input));
        }
    }

    pub fn handle_ready(&mut self, pipe: Pipe, parent: &mut Connection) {
        match pipe {
            Pipe::Control => self.serve(parent),
            Pipe::Input => self.pass_input(parent),
            Pipe::Output(stream) => drop(self.pass_output(stream, parent)),
        }
    }

    pub fn note_exit(&mut self, exit: Exit, usage: Usage, parent: &mut Connection) {
        self.process = None;
        self.input = None;
        self.drain(parent);
        self.serve(parent);
        self.report(Event::Exited(exit, usage), parent);
    }

    /// Forwards all that the rank has written so far.
    pub fn drain(&mut self, parent: &mut Connection) {
        for stream in STREAMS {
            (0..CHUNKS_IN_A_PIPE).all(|_| self.pass_output(stream, parent));
        }
    }

    /// Forwards what has happened on the control socket to `mpirun`.
    fn serve(&mut self, parent: &mut Connection) {
        for event in self.control.serve(self.process) {
            // The rank's last words come before anything that may end the job.
            if matches!(event, Event::Request(Request::Abort { .. }) | Event::NextProgram) {
                self.drain(parent);
            }
            self.report(event, parent);
        }
    }

    fn pass_input(&mut self, parent: &mut Connection) {
        let Some(input) = &mut self.input else { return };
        match input.write(self.unread.as_slices().0) {
            Ok(written) => drop(self.unread.drain(..written)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // The rank has closed its input. Unread bytes remain, so `mpirun` is not asked for
            // more.
            Err(_) => self.input = None,
        }
        if self.unread.is_empty() {
            self.input.take_if(|_| self.has_all_input);
            self.report(Event::InputTaken, parent);
        }
    }

    /// Forwards one chunk. Returns whether more may be waiting.
    fn pass_output(&mut self, stream: Stream, parent: &mut Connection) -> bool {
        let output = &mut self.outputs[stream as usize];
        let Some(pipe) = output else { return false };
        let mut bytes = Vec::new();
        let result = pipe.take(CHUNK).read_to_end(&mut bytes);
        let is_full = bytes.len() as u64 == CHUNK;
        // A closed pipe reads as end of file, and a closed pseudo-terminal fails with EIO.
        if !is_full && !result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            *output = None;
        }
        if !bytes.is_empty() {
            self.report(Event::Output(stream, ByteBuf::from(bytes)), parent);
        }
        is_full
    }

    fn report(&self, event: Event, parent: &mut Connection) {
        parent.send(&Report::Rank(self.number, event));
    }
}

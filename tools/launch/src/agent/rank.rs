//! A running rank, as its agent sees it: a process, a control socket and three streams.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::process::Child;
use std::time::Instant;

use k2mpi_linux::Doorbell;
use k2mpi_runtime::control::Request;
use nix::errno::Errno;
use nix::libc;
use nix::unistd::Pid;
use serde_bytes::ByteBuf;

use super::control_socket::{ControlSocket, abort};
use super::input::Input;
use crate::tree::{Connection, Event, Exit, Report, Stream, Usage};
use crate::unix::{PollSet, pid_of, set_nonblocking};

/// The most output in one message. It is the default size of a pipe.
const CHUNK: u64 = 64 << 10;

/// The most chunks that a pipe can hold. Any more must come from a child that is still writing.
const CHUNKS_IN_A_PIPE: usize = 16;

pub struct Rank {
    pub number: u32,
    /// The agent's child that stands for the rank, until it is reaped. At first that is the process
    /// that the agent started, which leads its own process group. If that one detaches the MPI
    /// program and exits, the orphan takes its place.
    pub process: Option<Pid>,
    /// An exit that has not been reported (`detached.rs`), and its time.
    held_exit: Option<(Exit, Usage, Instant)>,
    pub control: ControlSocket,
    doorbell: Doorbell,
    /// Standard output and standard error, until they close.
    outputs: [Option<File>; 2],
    pub input: Input,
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
            input: Input::new(pipe(child.stdin)?),
            held_exit: None,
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
        if let Some(input) = self.input.pending() {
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

    /// Takes the exit of [`Self::process`]. A success need not be the end of the rank.
    pub fn note_exit(&mut self, exit: Exit, usage: Usage, parent: &mut Connection) {
        self.process = None;
        self.drain(parent);
        self.serve(parent);
        self.held_exit = Some((exit, usage, Instant::now()));
        if exit == Exit::Status(0) {
            self.follow_client(parent);
        } else {
            self.report_exit(parent);
        }
    }

    /// Settles a held exit once the rank has had a client. The rank lives on if that client, or a
    /// wrapper of it, has become the agent's child.
    fn follow_client(&mut self, parent: &mut Connection) {
        if self.held_exit.is_some() && self.control.has_had_client() {
            self.process = self.control.orphan();
            match self.process {
                Some(_) => self.held_exit = None,
                None => self.report_exit(parent),
            }
        }
    }

    /// When the rank's process exited, if that has not been reported.
    pub fn held_since(&self) -> Option<Instant> {
        self.held_exit.map(|(.., time)| time)
    }

    pub fn report_exit(&mut self, parent: &mut Connection) {
        if let Some((exit, usage, _)) = self.held_exit.take() {
            self.input = Input::default();
            self.drain(parent);
            self.report(Event::Exited(exit, usage), parent);
        }
    }

    /// Forwards all that the rank has written so far.
    pub fn drain(&mut self, parent: &mut Connection) {
        for stream in STREAMS {
            (0..CHUNKS_IN_A_PIPE).all(|_| self.pass_output(stream, parent));
        }
    }

    /// Forwards what has happened on the control socket to `mpirun`.
    pub fn serve(&mut self, parent: &mut Connection) {
        for event in self.control.serve(self.process) {
            // The rank's last words come before anything that may end the job.
            if matches!(
                event,
                Event::Request(Request::Abort { .. }) | Event::ProgramLost | Event::NextProgram
            ) {
                self.drain(parent);
            }
            self.report(event, parent);
        }
        self.follow_client(parent);
    }

    fn pass_input(&mut self, parent: &mut Connection) {
        match self.input.write() {
            Ok(true) => self.report(Event::InputTaken, parent),
            Ok(false) => {}
            Err(error) => {
                let cause = format!("its agent cannot read back its standard input: {error}");
                self.report(Event::Request(abort(cause)), parent);
            }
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

    pub fn report(&self, event: Event, parent: &mut Connection) {
        parent.send(&Report::Rank(self.number, event));
    }
}

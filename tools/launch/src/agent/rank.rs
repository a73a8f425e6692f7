//! A running rank, as its agent sees it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::process::Child;

use k2mpi_linux::Doorbell;
use k2mpi_runtime::control::{RankInfo, Reply, Request};
use nix::libc;
use nix::unistd::Pid;
use serde_bytes::ByteBuf;

use crate::tree::{Connection, Event, Exit, Report, Stream, Usage};
use crate::unix::{PollSet, set_nonblocking};

/// The usual size of a pipe.
const CHUNK: u64 = 64 << 10;

/// The most chunks that a pipe can hold. More than that comes from a child that is still writing.
const CHUNKS_IN_A_PIPE: usize = 16;

pub struct Rank {
    number: u32,
    /// `None` once it has ended. It leads a process group.
    process: Option<Pid>,
    /// `None` once it has been claimed.
    info: Option<RankInfo>,
    doorbell: Doorbell,
    control: Connection,
    /// Standard output and standard error, until they close.
    outputs: [Option<File>; 2],
    input: Option<File>,
    unread: VecDeque<u8>,
}

/// One of the ways to a rank.
#[derive(Clone, Copy)]
pub enum Port {
    Control,
    Input,
    Output(Stream),
}

const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

impl Rank {
    pub fn new(
        child: Child,
        control: OwnedFd,
        info: RankInfo,
        doorbell: Doorbell,
    ) -> io::Result<Self> {
        fn pipe(end: Option<impl Into<OwnedFd>>) -> io::Result<Option<File>> {
            let file = end.map(|end| File::from(end.into()));
            file.as_ref().map_or(Ok(()), set_nonblocking).map(|()| file)
        }
        Ok(Self {
            number: info.rank,
            process: Some(Pid::from_raw(child.id().cast_signed())),
            info: Some(info),
            doorbell,
            control: Connection::new(control, None)?,
            outputs: [pipe(child.stdout)?, pipe(child.stderr)?],
            input: pipe(child.stdin)?,
            unread: VecDeque::new(),
        })
    }

    pub fn number(&self) -> u32 {
        self.number
    }

    pub fn process(&self) -> Option<Pid> {
        self.process
    }

    /// Whether nothing holds its outputs open.
    pub fn is_silent(&self) -> bool {
        self.outputs.iter().all(Option::is_none)
    }

    pub fn wake(&self) {
        self.doorbell.ring();
    }

    pub fn ask(&self) {
        self.doorbell.request_report();
    }

    pub fn signal(&self, signal: i32) {
        if let Some(process) = self.process {
            // SAFETY: the calls take only numbers. The second is for a rank that left its group.
            unsafe {
                if libc::getpgid(process.as_raw()) == process.as_raw() {
                    libc::killpg(process.as_raw(), signal);
                } else {
                    libc::kill(process.as_raw(), signal);
                }
            }
        }
    }

    /// Sends it an encoded [`Reply`], for which it may be asleep.
    pub fn tell(&mut self, frame: &[u8]) {
        self.control.send_bytes(frame);
        self.control.flush();
        self.doorbell.ring();
    }

    /// Queues standard input. No bytes mean its end, which comes only after the rest was taken.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.unread.extend(bytes);
        self.input.take_if(|_| bytes.is_empty());
    }

    pub fn watch<T: Copy>(
        &mut self,
        watch: &mut PollSet<T>,
        listen: bool,
        tag: impl Fn(Port) -> T,
    ) {
        for stream in STREAMS.into_iter().filter(|_| listen) {
            if let Some(output) = &self.outputs[stream as usize] {
                watch.readable(output, tag(Port::Output(stream)));
            }
        }
        self.control.watch(watch, true, tag(Port::Control));
        if let Some(input) = self.input.as_ref().filter(|_| !self.unread.is_empty()) {
            watch.writable(input, tag(Port::Input));
        }
    }

    pub fn attend(&mut self, port: Port, parent: &mut Connection) {
        match port {
            Port::Control => self.serve(parent),
            Port::Input => self.pass_input(parent),
            Port::Output(stream) => drop(self.pass_output(stream, parent)),
        }
    }

    pub fn note_exit(&mut self, exit: Exit, usage: Usage, parent: &mut Connection) {
        self.process = None;
        self.input = None;
        self.drain(parent);
        self.serve(parent);
        self.report(Event::Ended(exit, usage), parent);
    }

    /// Passes on all that it has written so far.
    pub fn drain(&mut self, parent: &mut Connection) {
        for stream in STREAMS {
            (0..CHUNKS_IN_A_PIPE).all(|_| self.pass_output(stream, parent));
        }
    }

    fn serve(&mut self, parent: &mut Connection) {
        self.control.fill();
        loop {
            match self.control.receive() {
                Ok(None) => return,
                Ok(Some(Request::Hello)) => {
                    self.control.send(&self.info.take().map_or(Reply::Taken, Reply::RankInfo));
                }
                Ok(Some(request)) => {
                    if matches!(request, Request::Abort { .. }) {
                        self.drain(parent);
                    }
                    self.report(Event::Said(request), parent);
                }
                Err(_) => {
                    let cause = "it wrote to the descriptor that belongs to k2mpi".to_owned();
                    return self.report(Event::Said(Request::Abort { code: 1, cause }), parent);
                }
            }
        }
    }

    fn pass_input(&mut self, parent: &mut Connection) {
        let Some(input) = &mut self.input else { return };
        match input.write(self.unread.as_slices().0) {
            Ok(written) => drop(self.unread.drain(..written)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // The rank wants no more, and so no more is asked for.
            Err(_) => self.input = None,
        }
        if self.unread.is_empty() {
            self.report(Event::InputTaken, parent);
        }
    }

    /// Passes on one chunk, and says whether more may be waiting.
    fn pass_output(&mut self, stream: Stream, parent: &mut Connection) -> bool {
        let output = &mut self.outputs[stream as usize];
        let Some(pipe) = output else { return false };
        let mut bytes = Vec::new();
        let result = pipe.take(CHUNK).read_to_end(&mut bytes);
        let is_full = bytes.len() as u64 == CHUNK;
        if !is_full && !result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            *output = None;
        }
        if !bytes.is_empty() {
            self.report(Event::Wrote(stream, ByteBuf::from(bytes)), parent);
        }
        is_full
    }

    fn report(&self, event: Event, parent: &mut Connection) {
        parent.send(&Report::Rank(self.number, event));
    }
}

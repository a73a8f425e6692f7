//! One core's run of one kernel: its reports, its messages, and whether it still lives.

use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_core::pml::{Engine, RequestId};
use k2mpi_core::{Buffer, Completion, Error, Result, Status, error};
use zerocopy::FromZeros;

use crate::DmaMemory;
use crate::channel::Channel;
use crate::launch::Launch;
use crate::layout::{
    ANSWER, Answer, CRASH, DONE, FORMAT, MAX_MESSAGES, Order, RECEIVE, Report, SEND, UNKNOWN,
};
use crate::store::{self, Store, extent};

/// All that a shift works with.
pub struct Context<'a> {
    pub bus: &'a dyn Bus,
    pub engine: &'a mut Engine,
    pub store: &'a Store,
    pub launch: &'a mut Launch,
}

pub struct Shift {
    core: u8,
    /// Until the kernel returns or its core is stopped.
    is_running: bool,
    messages: Vec<Message>,
    pulse: u32,
    last_sign: Duration,
}

/// A send or a receive that the rank has under way for the kernel.
struct Message {
    ticket: u32,
    request: RequestId,
    memory: Option<DmaMemory>,
    is_receive: bool,
}

/// How errors call a shift.
struct Name<'a>(&'a Launch, u8);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the kernel {} on DSP {}", self.0.kernel, self.1)
    }
}

impl Shift {
    pub fn new(core: u8, now: Duration) -> Self {
        Self { core, is_running: true, messages: Vec::new(), pulse: 0, last_sign: now }
    }

    pub fn is_running(&self) -> bool {
        self.is_running
    }

    pub fn is_over(&self) -> bool {
        !self.is_running && self.messages.is_empty()
    }

    pub fn uses(&self, block: DmaMemory) -> bool {
        let mut memories = self.messages.iter().filter_map(|message| message.memory);
        memories.any(|memory| extent(block).contains(&extent(memory).start))
    }

    /// Acts on the core's reports, and says whether it had any. An error means that it is lost.
    pub fn hear(&mut self, channel: &mut Channel, cx: &mut Context<'_>) -> Result<bool> {
        let mut has_news = false;
        while let Some(report) = self.is_running.then(|| channel.take(cx.bus)).flatten() {
            (has_news, self.last_sign) = (true, cx.bus.now());
            let (name, Report { code, address, .. }) = (Name(cx.launch, self.core), report);
            match report.kind {
                SEND | RECEIVE if self.messages.len() < MAX_MESSAGES => {
                    if let Some(completion) = self.pass_on(&report, cx) {
                        self.answer(code, completion, channel, cx);
                    }
                    continue;
                }
                DONE if code == 0 => {}
                DONE => cx.launch.fail(error!(Other, "{name} returned {}", code as i32)),
                UNKNOWN => {
                    cx.launch.fail(error!(Arg, "the DSP image has no kernel {}", name.0.kernel));
                }
                CRASH => {
                    return Err(error!(Other, "{name} crashed, with cause {code} at {address:#X}"));
                }
                _ => return Err(error!(Other, "{name} has garbled the channel to its rank")),
            }
            self.is_running = false;
        }
        Ok(has_news)
    }

    /// Fails if the core speaks another version, or has been silent for longer than `patience`.
    /// `now` is from before it was last heard, so that a stalled rank is not taken for a hung core.
    pub fn check(
        &mut self,
        channel: &Channel,
        (now, patience): (Duration, Option<Duration>),
        cx: &Context<'_>,
    ) -> Result<()> {
        let (line, core) = (channel.core_line(cx.bus), self.core);
        if line.pulse != self.pulse || line.is_waiting != 0 && !self.messages.is_empty() {
            (self.pulse, self.last_sign) = (line.pulse, now);
        }
        match (
            line.format,
            patience.filter(|&patience| now.saturating_sub(self.last_sign) > patience),
        ) {
            (0 | FORMAT, None) => Ok(()),
            (0, Some(time)) => Err(error!(Other, "DSP {core} has not started after {time:?}")),
            (FORMAT, Some(time)) => Err(error!(
                Other,
                "{} has hung: it gave no sign of life for {time:?}, which is dsp_timeout",
                Name(cx.launch, core)
            )),
            _ => Err(error!(Other, "the DSP image is from another version of k2mpi; rebuild it")),
        }
    }

    /// Answers the messages that have ended, if there is a core to hear, and says whether any had.
    pub fn collect(&mut self, mut channel: Option<&mut Channel>, cx: &mut Context<'_>) -> bool {
        let before = self.messages.len();
        for message in core::mem::take(&mut self.messages) {
            let Some(completion) = cx.engine.take(message.request) else {
                self.messages.push(message);
                continue;
            };
            if let Some(room) = message.memory.filter(|_| message.is_receive) {
                room.slice(0, completion.status.size as u32).inspect(|&it| cx.bus.clean(it));
            }
            if let Some(channel) = channel.as_deref_mut() {
                self.answer(message.ticket, completion, channel, cx);
            }
        }
        self.messages.len() < before
    }

    /// Follows the stopping of the core. Messages that have been matched still run to their end.
    pub fn abandon(&mut self, engine: &mut Engine) {
        self.is_running = false;
        // If the engine has failed, they all have.
        self.messages.iter().for_each(|message| _ = engine.cancel(message.request));
    }

    /// Starts a message for the kernel, and says how it ended if it has already.
    fn pass_on(&mut self, report: &Report, cx: &mut Context<'_>) -> Option<Completion> {
        let (is_receive, to) = (report.kind == RECEIVE, (report.rank, report.tag));
        let mut start = || {
            let memory = locate(report, cx.store)?;
            memory.inspect(|&memory| cx.bus.invalidate(memory));
            let buffer = memory.map_or(Buffer::EMPTY, |memory| {
                // SAFETY: the kernel has lent these bytes, and their block cannot be freed meanwhile.
                unsafe { Buffer::bytes(memory.cpu().as_ptr(), memory.size() as usize) }
            });
            let request = match is_receive {
                true => cx.launch.comm.receive_with(cx.engine, &buffer, to)?,
                false => cx.launch.comm.send_with(cx.engine, &buffer, to)?,
            };
            let ticket = report.code;
            Result::Ok(request.map(|request| Message { ticket, request, memory, is_receive }))
        };
        match start() {
            Ok(Some(message)) => self.messages.push(message),
            Ok(None) => return Some(Status::FROM_PROC_NULL.into()),
            Err(error) => return Some(error.into()),
        }
        None
    }

    fn answer(
        &mut self,
        ticket: u32,
        Completion { status: Status { source, tag, size, .. }, error }: Completion,
        channel: &mut Channel,
        cx: &mut Context<'_>,
    ) {
        let class = error.as_ref().map_or(0, |error| error.class() as u32);
        if let Some(error) = error {
            let name = Name(cx.launch, self.core);
            cx.launch.fail(Error::new(error.class(), format_args!("{name}: {error}")));
        }
        let answer = Answer { ticket, error: class, source, tag, bytes: size as u32 };
        channel.post(cx.bus, &Order { kind: ANSWER, answer, ..Order::new_zeroed() });
        self.last_sign = cx.bus.now();
    }
}

/// The memory of a kernel's message, unless it has no bytes.
fn locate(
    &Report { kind, address, bytes, .. }: &Report,
    store: &Store,
) -> Result<Option<DmaMemory>> {
    if bytes == 0 {
        return Ok(None);
    }
    let part = store.find_on_bus(BusAddress(address), bytes);
    let part = part.ok_or_else(|| store::unseen("a message", bytes as usize))?;
    if kind == RECEIVE {
        part.ensure_own_lines("the room for a message")?;
    }
    Ok(Some(part.memory))
}

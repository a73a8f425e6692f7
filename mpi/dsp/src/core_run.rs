//! One kernel on one core: handles the core's events, passes its messages, and detects a hang.

use alloc::vec::Vec;
use core::fmt::Arguments;
use core::time::Duration;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_core::pml::{Engine, RequestId};
use k2mpi_core::{Buffer, Completion, Error, Result, Status, error};
use zerocopy::FromZeros;

use crate::channel::CoreChannel;
use crate::heap::{self, DspHeap, starts_in};
use crate::launch::Launch;
use crate::layout::{
    CRASH, Command, DONE, Event, FORMAT, MAX_MESSAGES, MessageResult, RECEIVE, RESULT, SEND,
    UNKNOWN,
};
use crate::{Chip, DmaMemory};

/// How long a core may take to start the image, unless `dsp_timeout` is set.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// What a [`CoreRun`] borrows from the context while it makes progress.
pub struct RunEnv<'a> {
    pub chip: &'a dyn Chip,
    pub bus: &'a dyn Bus,
    pub engine: &'a mut Engine,
    pub heap: &'a DspHeap,
    pub launch: &'a mut Launch,
}

pub struct CoreRun {
    core: u8,
    /// True until the kernel returns or its core is stopped.
    pub is_running: bool,
    messages: Vec<Message>,
    /// The core's heartbeat when it was last read.
    heartbeat: u32,
    /// When the core last showed that it is not hung.
    last_activity: Duration,
}

/// A send or receive that the rank has started for the kernel.
struct Message {
    request_id: u32,
    request: RequestId,
    memory: Option<DmaMemory>,
    is_receive: bool,
}

impl CoreRun {
    pub fn new(core: u8, now: Duration) -> Self {
        Self { core, is_running: true, messages: Vec::new(), heartbeat: 0, last_activity: now }
    }

    /// Whether the kernel has ended, and so have all its messages.
    pub fn is_over(&self) -> bool {
        !self.is_running && self.messages.is_empty()
    }

    /// Whether the kernel is waiting for one of its messages.
    pub fn is_waiting(&self, channel: &CoreChannel, bus: &dyn Bus) -> bool {
        channel.core_line(bus).is_waiting != 0 && !self.messages.is_empty()
    }

    /// Whether a pending message lies in `block`.
    pub fn uses(&self, block: DmaMemory) -> bool {
        self.messages.iter().filter_map(|it| it.memory).any(|memory| starts_in(memory, block))
    }

    /// Handles the core's new events, and says whether there were any. An error means that the core
    /// must be stopped.
    pub fn poll_events(&mut self, channel: &mut CoreChannel, env: &mut RunEnv<'_>) -> Result<bool> {
        let mut has_events = false;
        while let Some(event) = self.is_running.then(|| channel.take(env.bus)).flatten() {
            (has_events, self.last_activity) = (true, env.bus.now());
            let Event { kind, code, address, .. } = event;
            if matches!(kind, SEND | RECEIVE) && self.messages.len() < MAX_MESSAGES {
                match start_message(&event, env) {
                    Ok(Some(message)) => self.messages.push(message),
                    Ok(None) => self.post_result(code, Status::FROM_PROC_NULL.into(), channel, env),
                    Err(error) => self.post_result(code, error.into(), channel, env),
                }
                continue;
            }
            let (launch, core) = (&mut *env.launch, self.core);
            let failure = |what: Arguments| error!(Other, "{} {what}", launch.name_on(core));
            match kind {
                DONE if code == 0 => {}
                DONE => launch.fail(failure(format_args!("returned {}", code as i32))),
                UNKNOWN => {
                    launch.fail(error!(Arg, "the DSP image has no kernel {}", launch.kernel))
                }
                CRASH => {
                    let place = env.chip.locate(address);
                    Err(failure(format_args!("crashed, with cause {code}, {place}")))?
                }
                _ => Err(failure(format_args!("has garbled the channel to its rank")))?,
            }
            self.is_running = false;
        }
        Ok(has_events)
    }

    /// The watchdog. Fails if the image has another layout version, or if the core has been silent
    /// for longer than `timeout`. `now` must have been read before the events were polled, so that
    /// a rank that was descheduled does not take its own delay for a hang.
    pub fn check(
        &mut self,
        channel: &CoreChannel,
        (now, timeout): (Duration, Option<Duration>),
        env: &RunEnv<'_>,
    ) -> Result<()> {
        let (line, core) = (channel.core_line(env.bus), self.core);
        if line.heartbeat != self.heartbeat || line.is_waiting != 0 && !self.messages.is_empty() {
            (self.heartbeat, self.last_activity) = (line.heartbeat, now);
        }
        let silence = now.saturating_sub(self.last_activity);
        let timeout = timeout.or((line.format == 0).then_some(START_TIMEOUT));
        match (line.format, timeout.filter(|&timeout| silence > timeout)) {
            (0 | FORMAT, None) => Ok(()),
            (0, Some(time)) => Err(error!(Other, "DSP {core} has not started after {time:?}")),
            (FORMAT, Some(time)) => Err(error!(
                Other,
                "{} has hung: it gave no sign of life for {time:?}, which is dsp_timeout",
                env.launch.name_on(core)
            )),
            _ => Err(error!(Other, "the DSP image is from another version of k2mpi; rebuild it")),
        }
    }

    /// Posts the results of the messages that have completed, unless the core has been stopped.
    /// Says whether any had completed.
    pub fn collect(&mut self, mut channel: Option<&mut CoreChannel>, env: &mut RunEnv<'_>) -> bool {
        let before = self.messages.len();
        for message in core::mem::take(&mut self.messages) {
            let Some(completion) = env.engine.take(message.request) else {
                self.messages.push(message);
                continue;
            };
            if let Some(room) = message.memory.filter(|_| message.is_receive) {
                room.slice(0, completion.status.size as u32).inspect(|&it| env.bus.clean(it));
            }
            if let Some(channel) = channel.as_deref_mut() {
                self.post_result(message.request_id, completion, channel, env);
            }
        }
        self.messages.len() < before
    }

    /// Cancels the messages of a core that is being stopped. Those already matched still run to
    /// completion.
    pub fn abandon(&mut self, engine: &mut Engine) {
        self.is_running = false;
        // Cancelling fails only if the PML has failed, which has ended every request.
        self.messages.iter().for_each(|message| _ = engine.cancel(message.request));
    }

    /// Tells the core how a message completed. An error also fails the kernel's request.
    fn post_result(
        &mut self,
        request_id: u32,
        Completion { status: Status { source, tag, size, .. }, error }: Completion,
        channel: &mut CoreChannel,
        env: &mut RunEnv<'_>,
    ) {
        let class = error.as_ref().map_or(0, |error| error.class() as u32);
        if let Some(error) = error {
            let name = env.launch.name_on(self.core);
            env.launch.fail(Error::new(error.class(), format_args!("{name}: {error}")));
        }
        let result = MessageResult { request_id, error: class, source, tag, bytes: size as u32 };
        channel.post(env.bus, &Command { kind: RESULT, result, ..Command::new_zeroed() });
        self.last_activity = env.bus.now();
    }
}

/// Starts the send or receive that `event` asks for. `None` means that its peer is `MPI_PROC_NULL`.
fn start_message(event: &Event, env: &mut RunEnv<'_>) -> Result<Option<Message>> {
    let &Event { kind, code: request_id, address, bytes, rank, tag, .. } = event;
    let (is_receive, mut memory, mut buffer) = (kind == RECEIVE, None, Buffer::EMPTY);
    if bytes > 0 {
        let slice = env.heap.find_on_bus(BusAddress(address), bytes);
        let slice = slice.ok_or_else(|| heap::not_visible("a message", bytes as usize))?;
        if is_receive {
            slice.ensure_own_lines("the room for a message")?;
        }
        env.bus.invalidate(slice.memory);
        memory = Some(slice.memory);
        // SAFETY: the kernel has lent these bytes, and their block cannot be freed meanwhile.
        buffer = unsafe { Buffer::bytes(slice.memory.cpu().as_ptr(), bytes as usize) };
    }
    let request = match is_receive {
        true => env.launch.comm.receive_with(env.engine, &buffer, (rank, tag))?,
        false => env.launch.comm.send_with(env.engine, &buffer, (rank, tag))?,
    };
    Ok(request.map(|request| Message { request_id, request, memory, is_receive }))
}

//! One kernel on one core: handles the core's events, passes its messages, and detects a hang.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Arguments;
use core::time::Duration;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_core::pml::{Engine, RequestId};
use k2mpi_core::{Buffer, Completion, Error, Result, Status, error};
use zerocopy::FromZeros;

use crate::channel::CoreChannel;
use crate::heap::{self, DspHeap, overlaps};
use crate::launch::Launch;
use crate::layout::{
    CRASH, Command, DONE, Event, FAIL, FOR_MESSAGE, FORMAT, MAX_MESSAGES, MessageResult, PRINT,
    RECEIVE, RESULT, SEND, SLOTS, STAGE, TEXT_BYTES, UNKNOWN,
};
use crate::{Chip, DmaMemory};

/// How long a core may take to start the image, unless `dsp_timeout` is set.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// The most of a line, or of a reason, that is held for a core.
const LONGEST_LINE: usize = 4096;

/// What a [`CoreRun`] borrows from the context while it makes progress.
pub struct RunEnv<'a> {
    pub chip: &'a dyn Chip,
    pub bus: &'a dyn Bus,
    pub engine: &'a mut Engine,
    pub heap: &'a mut DspHeap,
    pub launch: &'a mut Launch,
}

pub struct CoreRun {
    core: u8,
    /// True until the kernel returns or its core is stopped.
    pub is_running: bool,
    /// What the core has counted, once the kernel has returned.
    pub cycles: u64,
    messages: Vec<Message>,
    /// The block that each request ID has been lent, for messages from L2 or with a stride.
    staging: [Option<DmaMemory>; MAX_MESSAGES],
    /// The line that the kernel is printing.
    output: Vec<u8>,
    /// As much of the reason for its failure as has arrived.
    reason: Vec<u8>,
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
        Self {
            core,
            is_running: true,
            cycles: 0,
            messages: Vec::new(),
            staging: [None; _],
            output: Vec::new(),
            reason: Vec::new(),
            heartbeat: 0,
            last_activity: now,
        }
    }

    /// Whether the kernel has ended, and so have all its messages.
    pub fn is_over(&self) -> bool {
        !self.is_running && self.messages.is_empty()
    }

    /// Gives back what a run that is over has been lent, and ends its last line of output.
    pub fn close(mut self, chip: &dyn Chip, heap: &mut DspHeap, engine: &mut Engine) {
        self.staging.into_iter().flatten().for_each(|block| heap.free(engine, block));
        if !self.output.is_empty() {
            self.print(b"\n", chip);
        }
    }

    /// [`FOR_MESSAGE`], [`FOR_CORES`](crate::layout::FOR_CORES), or 0 if the kernel is not waiting.
    pub fn waits_for(&self, channel: &CoreChannel, bus: &dyn Bus) -> u32 {
        match channel.core_line(bus).waits_for {
            FOR_MESSAGE if self.messages.is_empty() => 0,
            other => other,
        }
    }

    pub fn has_messages(&self) -> bool {
        !self.messages.is_empty()
    }

    /// Whether a pending message lies in `block`.
    pub fn uses(&self, block: DmaMemory) -> bool {
        self.messages.iter().filter_map(|it| it.memory).any(|memory| overlaps(memory, block))
    }

    /// Handles the core's new events, and says whether there were any. An error means that the core
    /// must be stopped.
    pub fn poll_events(&mut self, channel: &mut CoreChannel, env: &mut RunEnv<'_>) -> Result<bool> {
        let mut has_events = false;
        // One ring at most, or a kernel that keeps printing could keep the rank here.
        for _ in 0..SLOTS {
            let Some(event) = self.is_running.then(|| channel.take(env.bus)).flatten() else {
                break;
            };
            (has_events, self.last_activity) = (true, env.bus.now());
            let Event { kind, code, address, .. } = event;
            if matches!(kind, SEND | RECEIVE) && self.messages.len() < MAX_MESSAGES {
                let is_staged = self.staging.iter().flatten().any(|it| it.bus().0 == address);
                match start_message(&event, is_staged, env) {
                    Ok(Some(message)) => self.messages.push(message),
                    Ok(None) => self.post_result(code, Status::FROM_PROC_NULL.into(), channel, env),
                    Err(error) => self.post_result(code, error.into(), channel, env),
                }
                continue;
            }
            if kind == STAGE && (code as usize) < MAX_MESSAGES {
                self.stage(&event, channel, env);
                continue;
            }
            if kind == DONE {
                self.cycles = u64::from(event.bytes) << 32 | u64::from(address);
            }
            let text = &event.text[..TEXT_BYTES.min(event.bytes as usize)];
            let (launch, core) = (&mut *env.launch, self.core);
            let failure = |what: Arguments| error!(Other, "{} {what}", launch.name_on(core));
            match kind {
                PRINT => {
                    self.print(text, env.chip);
                    continue;
                }
                FAIL => {
                    self.reason.extend(text.iter().take(LONGEST_LINE - self.reason.len()));
                    if code != 0 {
                        continue;
                    }
                    let reason = String::from_utf8_lossy(&self.reason);
                    Err(failure(format_args!("failed: {}", reason.trim_end())))?
                }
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

    /// Passes on whole lines, so that those of different cores do not mix.
    fn print(&mut self, text: &[u8], chip: &dyn Chip) {
        self.output.extend(text);
        let whole = match self.output.iter().rposition(|&byte| byte == b'\n') {
            Some(last) => last + 1,
            None if self.output.len() >= LONGEST_LINE => self.output.len(),
            None => return,
        };
        chip.print(self.output.drain(..whole).as_slice());
    }

    /// Lends a request the staging buffer that `event` asks for.
    fn stage(&mut self, event: &Event, channel: &mut CoreChannel, env: &mut RunEnv<'_>) {
        let lent = &mut self.staging[event.code as usize];
        lent.take().into_iter().for_each(|block| env.heap.free(env.engine, block));
        match env.heap.take_ddr(env.chip, env.engine, event.bytes as usize) {
            Ok(block) => {
                env.heap.add(*lent.insert(block));
                // Its last user may have left dirty lines.
                env.bus.clean(block);
                let (request_id, address) = (event.code, block.bus().0);
                let result = MessageResult { request_id, address, ..MessageResult::new_zeroed() };
                channel.post(env.bus, &Command { kind: RESULT, result, ..Command::new_zeroed() });
            }
            Err(error) => self.post_result(event.code, error.into(), channel, env),
        }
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
        if line.heartbeat != self.heartbeat || self.waits_for(channel, env.bus) != 0 {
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
        let result = MessageResult {
            request_id,
            error: class,
            source,
            tag,
            bytes: size as u32,
            ..MessageResult::new_zeroed()
        };
        channel.post(env.bus, &Command { kind: RESULT, result, ..Command::new_zeroed() });
        self.last_activity = env.bus.now();
    }
}

/// Starts the send or receive that `event` asks for. `None` means that its peer is `MPI_PROC_NULL`.
fn start_message(event: &Event, is_staged: bool, env: &mut RunEnv<'_>) -> Result<Option<Message>> {
    let &Event { kind, code: request_id, address, bytes, rank, tag, .. } = event;
    let (is_receive, mut memory, mut buffer) = (kind == RECEIVE, None, Buffer::EMPTY);
    if bytes > 0 {
        let slice = env.heap.find_on_bus(BusAddress(address), bytes);
        let slice = slice.ok_or_else(|| heap::not_visible("a message", bytes as usize))?;
        // The rest of a staging buffer is unused.
        if is_receive && !is_staged {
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

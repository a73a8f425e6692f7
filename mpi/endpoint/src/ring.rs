//! One ring: the stream that fills it, and the requests that wait for its blocks.

use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::String;
use core::fmt::Display;
use core::ptr::NonNull;
use core::time::Duration;

use k2mpi_core::pml::RequestId;
use k2mpi_core::{Completion, Result, Status, ensure, error};
use k2mpi_dsp::{Chip, Memory, Services};
use k2mpi_k2h::dsp::LINE_BYTES;
use k2mpi_k2h::endpoint::{CHANNEL_BYTES, RECORD_STRIDE, SetUp, Stream};

use crate::DmaMemory;
use crate::link::Link;
use crate::retries::Retries;
use crate::slots::{Record, Slots};

/// A rank that has waited this long for a block asks the endpoint whether all is well.
const CHECK_PERIOD: Duration = Duration::from_millis(200);

/// The buffers of a ring.
#[derive(Clone, Copy, Debug)]
pub struct RingShape {
    /// The address of the channel's registers in the endpoint.
    pub channel: u32,
    /// How many buffers there are.
    pub buffers: usize,
    /// The size of each.
    pub bytes: usize,
    /// Where they are.
    pub memory: Memory,
}

/// What has become of a stream's blocks so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Those that the program has been given.
    pub received: u64,
    /// Those that the endpoint dropped for want of a free buffer, and those that lacked packets.
    pub lost: u64,
}

pub struct Ring {
    pub stream: Stream,
    pub slots: Slots,
    /// The limit that the endpoint is known to have been told.
    credited: u64,
    /// The number of the block that is next to arrive, and the requests for it and those behind.
    next: u64,
    waiting: VecDeque<RequestId>,
    /// Where the requests that are to be cancelled begin.
    cancel_from: Option<usize>,
    counts: Counts,
    /// The endpoint's count of dropped blocks in the last record, and in the last warning.
    lost: u32,
    warned: u32,
    /// When the endpoint last sent a block or answered a check.
    last_heard: Duration,
    retries: Retries,
    /// Once the stream has ended or failed, how a request completes if its block has not come.
    end: Option<Completion>,
}

impl RingShape {
    fn check(&self) -> Result<()> {
        let Self { channel, buffers, bytes, .. } = *self;
        ensure!(buffers > 0, Count, "a ring needs at least one buffer");
        ensure!(
            bytes > 0 && bytes.is_multiple_of(LINE_BYTES as usize),
            Count,
            "a ring's buffers have {bytes} bytes, but must have a multiple of {LINE_BYTES}"
        );
        ensure!(
            buffers.checked_mul(bytes).is_some_and(|all| all <= i32::MAX as usize),
            NoMem,
            "no node has room for {buffers} buffers of {bytes} bytes"
        );
        ensure!(
            channel.is_multiple_of(CHANNEL_BYTES),
            Arg,
            "a channel's address is a multiple of {CHANNEL_BYTES}, and {channel:#x} is not"
        );
        Ok(())
    }
}

impl Ring {
    /// Sets the channel up. The endpoint may write once this has been [polled](Self::poll).
    pub fn open(link: &Link, shape: &RingShape, services: &mut Services) -> Result<Self> {
        shape.check()?;
        let buffers = services.allocate(shape.buffers * shape.bytes, shape.memory)?;
        let records = services.allocate(shape.buffers * RECORD_STRIDE as usize, Memory::Ddr);
        let records = records.inspect_err(|_| services.free(buffers))?;
        Self::begin(link, shape, [buffers, records], services.chip)
            .inspect_err(|_| [buffers, records].into_iter().for_each(|it| services.free(it)))
    }

    fn begin(
        link: &Link,
        shape: &RingShape,
        [buffers, records]: [DmaMemory; 2],
        chip: &mut dyn Chip,
    ) -> Result<Self> {
        let now = chip.bus().now();
        let seed = now.as_nanos() as u32 ^ buffers.bus().0 ^ (u32::from(link.srio.plan.id) << 20);
        let session = (seed.wrapping_mul(0x9E37_79B1) >> 1) + 1;
        let stream = Stream { id: link.id, channel: shape.channel, session };
        let (bytes, count) = (shape.bytes as u32, shape.buffers as u32);
        let found = link.repeat(chip, |it| Ok((it.channel(stream.channel)?, it.route()?.1)));
        let outcome = found.and_then(|(channel, is_cabled)| {
            // A node that was reset has left its stream running.
            if channel.current != 0 {
                link.stop(chip, Stream { session: channel.current, ..stream })?;
            }
            // The plan is not proved free of deadlock for responses that other nodes forward.
            let is_answered = is_cabled && channel.can_be_answered;
            let (buffers, records) = (buffers.bus(), records.bus());
            let set_up = SetUp { buffers, bytes, count, records, is_answered };
            let is_set_up = link.repeat(chip, |it| it.set_up(stream, &set_up));
            is_set_up.map(|it| it.then_some(is_answered))
        });
        let fail = |cause: &dyn Display| {
            link.error(format_args!("open a ring on channel {:#x} of", stream.channel), cause)
        };
        let is_answered = outcome.map_err(|cause| fail(&cause))?;
        let is_answered = is_answered.ok_or_else(|| fail(&"it did not take the set-up"))?;
        chip.note_stream(stream, true)?;
        let mark = (!is_answered).then_some([session, !session.rotate_left(13)]);
        let mut slots = Slots::new(buffers, records, bytes, mark);
        slots.grant(chip.bus());
        Ok(Self {
            stream,
            slots,
            credited: 0,
            next: 0,
            waiting: VecDeque::new(),
            cancel_from: None,
            counts: Counts::default(),
            lost: 0,
            warned: 0,
            last_heard: now,
            retries: Retries::default(),
            end: None,
        })
    }

    /// Starts a request for the first block that has none, and returns that block's buffer too.
    pub fn request(&mut self, services: &mut Services) -> Result<(NonNull<u8>, RequestId)> {
        self.end_cancelled(services);
        let number = self.next + self.waiting.len() as u64;
        ensure!(
            number < self.slots.granted,
            Buffer,
            "the next of the ring's {} buffers is still awaited, or has not been released",
            self.slots.count()
        );
        if self.waiting.is_empty() {
            self.last_heard = services.chip.bus().now();
        }
        let request = services.engine.begin_device_work();
        self.waiting.push_back(request);
        Ok((self.slots.buffer(self.slots.slot_of(number)).cpu(), request))
    }

    /// Gives the endpoint back the buffer at `start`.
    pub fn release(&mut self, start: *const u8, services: &Services) -> Result<()> {
        let not_held = || error!(Buffer, "the program holds no buffer of this ring at {start:p}");
        let slot = self.slots.held(start).ok_or_else(not_held)?;
        services.ensure_no_kernel_uses(self.slots.buffer(slot))?;
        self.slots.release(slot);
        self.slots.grant(services.chip.bus());
        Ok(())
    }

    /// Notes that `request` is to be cancelled. Blocks keep their order, so later ones are too.
    pub fn cancel(&mut self, request: RequestId) {
        let place = self.waiting.iter().position(|&it| it == request);
        self.cancel_from = place.into_iter().chain(self.cancel_from).min();
    }

    pub fn has_work(&self) -> bool {
        !self.waiting.is_empty() || self.end.is_none() && self.credited < self.slots.granted
    }

    /// Completes the requests whose blocks have come, and says whether there were any.
    pub fn poll(&mut self, link: &Link, services: &mut Services) -> bool {
        let before = self.waiting.len();
        self.end_cancelled(services);
        while let Some(&request) = self.waiting.front()
            && let Some(completion) = self.receive(link, services.chip).or_else(|| self.end.clone())
        {
            self.waiting.pop_front();
            services.engine.end_device_work(request, completion);
        }
        if self.has_work() {
            self.end = self.talk(link, services).err().map(Completion::from);
        }
        self.waiting.len() < before
    }

    fn end_cancelled(&mut self, services: &mut Services) {
        let Some(first) = self.cancel_from.take() else { return };
        for request in self.waiting.drain(first..) {
            services.engine.end_device_work(request, Completion::CANCELLED);
        }
    }

    /// How the request for the next block completes, if that has come.
    fn receive(&mut self, link: &Link, chip: &dyn Chip) -> Option<Completion> {
        let Record { bytes, lost } = self.slots.arrival(chip.bus(), self.next)?;
        let (name, number, dropped) = (&link.name, self.next, lost.wrapping_sub(self.lost));
        if bytes > self.slots.bytes {
            let cause = format_args!("it has sent a block of {bytes} bytes, more than a buffer");
            return Some(self.end.insert(link.error("receive from", cause).into()).clone());
        }
        // The end keeps its slot, so that later requests name a buffer that the program cannot hold.
        (self.next, self.lost, self.warned) = (number + u64::from(bytes != 0), lost, lost);
        self.last_heard = chip.bus().now();
        self.counts.lost += u64::from(dropped);
        if bytes == 0 {
            self.end = Some(Completion::CANCELLED);
        } else if let missing @ 1.. = self.slots.fill(chip.bus(), number, bytes) {
            self.counts.lost += 1;
            self.slots.grant(chip.bus());
            let lost = self.counts.lost;
            let error = error!(
                Other,
                "a block from {name} is dropped, since {missing} of its packets were lost on the \
                 way; the ring has lost {lost} blocks in all"
            );
            return Some(error.into());
        } else {
            self.counts.received += 1;
        }
        let error = (dropped != 0).then(|| error!(Truncate, "{}", overrun(link, dropped)));
        // The end counts as cancelled, so that what is queued behind it does not run on old samples.
        let status = Status { size: bytes.into(), cancelled: bytes == 0, ..Status::EMPTY };
        Some(Completion { status, error })
    }

    /// Sends the credit that is owed. If the endpoint has long been silent, also asks it why.
    fn talk(&mut self, link: &Link, services: &Services) -> Result<()> {
        let (now, stream, limit) = (services.chip.bus().now(), self.stream, self.slots.granted);
        let must_check = !self.waiting.is_empty() && now >= self.last_heard + CHECK_PERIOD;
        let is_needed = must_check || self.credited < limit || self.retries.is_failing();
        if !is_needed || !self.retries.is_due(now) {
            return Ok(());
        }
        // A check repeats the credit, which moves the stream to another cable if its own has died.
        let outcome = link.connect(services.chip, |connection| {
            // SAFETY: those slots have been granted, and the ring is freed only once it has stopped.
            unsafe { connection.credit(stream, limit as u32) }?;
            must_check.then(|| connection.channel(stream.channel)).transpose()
        });
        let Some(outcome) = self.retries.note(outcome, now, link.patience(services.chip)) else {
            return Ok(());
        };
        let channel = outcome.map_err(|cause| link.error("receive from", cause))?;
        self.credited = limit;
        // If the block has come meanwhile, its record says more.
        let is_silent = || self.slots.arrival(services.chip.bus(), self.next).is_none();
        let Some(channel) = channel.filter(|_| is_silent()) else { return Ok(()) };
        if channel.current != stream.session {
            let cause = "it has been reset, or another ring has taken its channel";
            return Err(link.error("receive from", cause));
        }
        self.last_heard = now;
        if channel.lost != self.warned {
            self.warned = channel.lost;
            let text = overrun(link, channel.lost.wrapping_sub(self.lost));
            services.runtime().warn(&format!("{text}, and has sent nothing since"));
        }
        Ok(())
    }

    /// The counts, with the blocks that the endpoint has dropped since the last that was received.
    pub fn counts(&self, link: &Link, chip: &dyn Chip) -> Counts {
        let channel = link.connect(chip, |connection| connection.channel(self.stream.channel));
        let channel = channel.ok().filter(|it| it.current == self.stream.session);
        let lately = channel.map_or(self.warned, |it| it.lost).wrapping_sub(self.lost);
        Counts { lost: self.counts.lost + u64::from(lately), ..self.counts }
    }

    /// Cancels the requests, and makes sure that the endpoint will write no more.
    pub fn close(&mut self, link: &Link, services: &mut Services) -> Result<()> {
        self.cancel_from = Some(0);
        self.end_cancelled(services);
        self.end = Some(Completion::CANCELLED);
        self.stop(link, services.chip)
    }

    pub fn stop(&self, link: &Link, chip: &mut dyn Chip) -> Result<()> {
        link.stop(chip, self.stream).map_err(|cause| {
            link.error("stop", format_args!("{cause}; it may yet write to its ring"))
        })?;
        chip.note_stream(self.stream, false)
    }

    /// What the hang report says of it.
    pub fn report(&self, link: &Link) -> Option<String> {
        let (name, channel) = (&link.name, self.stream.channel);
        let line = format!("waits for block {} from channel {channel:#x} of {name}", self.next);
        (!self.waiting.is_empty()).then_some(line)
    }
}

fn overrun(link: &Link, dropped: u32) -> String {
    let blocks = if dropped == 1 { "block" } else { "blocks" };
    format!("overrun: {} has dropped {dropped} {blocks} for want of a free buffer", link.name)
}

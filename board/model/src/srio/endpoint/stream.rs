//! What an endpoint sends: for each block its data, then a record, then a doorbell.
//!
//! Processes move the streams on, by [`Cluster::run_endpoints`]. Samples may come from a file,
//! which only one of them has open. That one claims the channel, and the others leave it alone.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process;

use super::ENDPOINT_CHANNELS;
use super::channel::{Channel, Phase};
use crate::bits::{bit, field};
use crate::fault::{Checked, Context};
use crate::link::{LinkEnd, PACKET_BYTES, Payload};
use crate::machine::Machine;
use crate::msmc::SystemMaster;
use crate::srio::Transport;
use crate::srio::network::Packet;
use crate::{Behaviour, Cluster, Device};

/// The most data that a channel sends in one step.
const STEP_BYTES: u32 = 64 << 10;
/// The most that is routed as one, so that a link may be cut in the middle of a block.
const BURST_BYTES: usize = 8 * PACKET_BYTES;
const RECORD_STRIDE: u32 = 64;
/// One record in this many lands only in part at first.
const TEAR_ODDS: u32 = 4;
/// A stream catches up by at most this many nanoseconds. If the host has held it up for longer,
/// that is no reason to drop blocks.
const CATCH_UP: u64 = 2_000_000;

/// The sources of the endpoints' samples.
#[derive(Default)]
pub struct Streams {
    /// The file of an endpoint's channel, each by its number. Any other channel sends 32-bit words
    /// that count up from 0, for ever.
    pub files: HashMap<(usize, usize), File>,
    /// The bytes that each channel produces in a second. With none, it waits for free buffers.
    pub rate: Option<NonZeroU64>,
    /// The nodes for which this process serves the channels that have no file.
    pub nodes: Vec<usize>,
}

impl Cluster {
    /// Makes this process the source of the channels for which it has files. If one has a source
    /// already, this claims none, and gives that endpoint and channel.
    pub fn claim_streams(&self, streams: &Streams) -> Result<(), (usize, usize)> {
        self.operate(|machine| {
            let wanted = || streams.files.keys().copied();
            let taken = wanted().find(|&(at, number)| machine.source_of(at, number) != 0);
            taken.map_or(Ok(()), Err)?;
            wanted().for_each(|(at, number)| machine.endpoints[at].sources[number] = process::id());
            Ok(())
        })
    }

    /// Gives up this process's claims.
    pub fn release_streams(&self) {
        let own = process::id();
        self.operate(|machine| {
            let sources = machine.endpoints.iter_mut().flat_map(|it| &mut it.sources);
            sources.filter(|it| **it == own).for_each(|it| *it = 0);
        });
    }

    /// Has each channel take one step. False if none had anything to send.
    pub fn run_endpoints(&self, streams: &Streams) -> io::Result<bool> {
        self.operate(|machine| {
            let mut has_sent = false;
            for endpoint in 0..machine.endpoints.len() {
                for number in 0..ENDPOINT_CHANNELS {
                    let channel = &machine.endpoints[endpoint].channels[number];
                    if channel.is_active(machine.now)
                        && channel.last_due != 0
                        && !machine.is_dead(Device::Endpoint(endpoint))
                    {
                        let sender = Sender { machine, endpoint, number, file: None };
                        has_sent |= sender.serve(streams)?;
                    }
                }
            }
            Ok(has_sent)
        })
    }
}

impl Machine<'_> {
    /// The process that has claimed a channel, or 0. One that was killed has left its claim behind.
    fn source_of(&self, endpoint: usize, number: usize) -> u32 {
        let claim = self.endpoints[endpoint].sources[number];
        if claim != 0 && Path::new(&format!("/proc/{claim}")).exists() { claim } else { 0 }
    }
}

/// A channel that is taking a step.
struct Sender<'a, 'm> {
    machine: &'a mut Machine<'m>,
    endpoint: usize,
    number: usize,
    file: Option<&'a File>,
}

impl<'a> Sender<'a, '_> {
    fn channel(&mut self) -> &mut Channel {
        &mut self.machine.endpoints[self.endpoint].channels[self.number]
    }

    /// Takes a step, if that is for this process to do. A stream never changes its source.
    fn serve(mut self, streams: &'a Streams) -> io::Result<bool> {
        let source = self.machine.source_of(self.endpoint, self.number);
        let file = streams.files.get(&(self.endpoint, self.number));
        let this = self.channel();
        if !this.has_begun {
            (this.has_begun, this.source) = (true, source);
        }
        let is_ours = if this.source == 0 {
            streams.nodes.contains(&(this.node as usize))
        } else if this.source == source {
            self.file = file;
            file.is_some()
        } else {
            // Its file has gone. The rank finds the channel idle, as after a reset.
            this.is_running = false;
            false
        };
        if is_ours { self.step(streams.rate) } else { Ok(false) }
    }

    fn step(&mut self, rate: Option<NonZeroU64>) -> io::Result<bool> {
        if self.channel().phase == Phase::Waiting {
            self.begin_block(rate)?;
        }
        let outcome = match self.channel().phase {
            Phase::Waiting | Phase::Ended => Ok(false),
            Phase::Data => {
                let samples = self.next_samples()?;
                self.send_data(&samples)
            }
            Phase::Record => self.send_record(),
        };
        let (name, number) = (&self.machine.endpoints[self.endpoint].name, self.number);
        let outcome = outcome.during(format_args!("write by channel {number} of {name}"));
        self.channel().is_running = outcome.is_ok();
        let node = self.channel().node as usize;
        Ok(self.machine.check(node, outcome).unwrap_or(false))
    }

    /// Starts the next block that is due and has a buffer. Those that have none are dropped.
    fn begin_block(&mut self, rate: Option<NonZeroU64>) -> io::Result<()> {
        let end = self.file.map_or(Ok(u64::MAX), |it| it.metadata().map(|it| it.len()))?;
        let now = self.machine.now;
        let this = self.channel();
        this.last_due = this.last_due.max(now.saturating_sub(CATCH_UP + this.period(rate)));
        loop {
            this.len = end.saturating_sub(this.position).min(this.set_up.bytes.into()) as u32;
            let is_timed = rate.is_some() && this.len != 0;
            if is_timed {
                if now < this.last_due + this.period(rate) {
                    return Ok(());
                }
                this.last_due += this.period(rate);
            }
            if this.has_credit() {
                this.phase = if this.len == 0 { Phase::Record } else { Phase::Data };
                this.done = 0;
            }
            if this.has_credit() || !is_timed {
                return Ok(());
            }
            this.lost = this.lost.wrapping_add(1);
            this.position += u64::from(this.len);
        }
    }

    /// The next part of the block. Zeros fill its last 8 bytes.
    fn next_samples(&mut self) -> io::Result<Vec<u8>> {
        let &mut Channel { position, len, done, .. } = self.channel();
        let (start, len) = (position + u64::from(done), (len - done).min(STEP_BYTES) as usize);
        let mut samples = vec![0; len.next_multiple_of(8)];
        match self.file {
            Some(file) => file.read_exact_at(&mut samples[..len], start)?,
            None => {
                let words = samples.as_chunks_mut().0.iter_mut().zip(start / 4..);
                words.for_each(|(word, count)| *word = (count as u32).to_le_bytes());
            }
        }
        Ok(samples)
    }

    /// False if it must be tried again, since a packet that needs a response had none.
    fn send_data(&mut self, mut samples: &[u8]) -> Checked<bool> {
        while !samples.is_empty() {
            let &mut Channel { set_up, slot, len, done, .. } = self.channel();
            // The last packet goes by itself, and is always answered.
            let last = (len - 1) - (len - 1) % PACKET_BYTES as u32;
            let most = if done < last { (last - done) as usize } else { PACKET_BYTES };
            let (burst, rest) = samples.split_at(samples.len().min(most).min(BURST_BYTES));
            let is_answered = bit(set_up.flags, 0) || done == last;
            let address = set_up.buffers.wrapping_add(slot * set_up.bytes + done);
            if !self.write(address, burst, is_answered)? {
                return Ok(false);
            }
            samples = rest;
            self.channel().done += burst.len() as u32;
        }
        let this = self.channel();
        if this.done >= this.len {
            (this.phase, this.done) = (Phase::Record, 0);
        }
        Ok(true)
    }

    fn send_record(&mut self) -> Checked<bool> {
        let &mut Channel { set_up, slot, sent, len, lost, done, .. } = self.channel();
        let words = [sent, len, lost, !sent, !len, !lost].map(u32::to_le_bytes);
        let (record, address) =
            (words.as_flattened(), set_up.records.wrapping_add(slot * RECORD_STRIDE));
        let may_tear = done == 0 && !self.machine.behaviours.has(Behaviour::WholePackets);
        if may_tear && self.machine.events.random(TEAR_ODDS) == 0 {
            self.channel().done = 1;
            let part = 1 + self.machine.events.random(record.len() as u32 - 5);
            // No progress is claimed, so that the caller leaves it so for a while.
            return self.write(address, &record[..part as usize], false).map(|_| false);
        }
        if !self.write(address, record, true)? {
            return Ok(false);
        }
        if let Some((node, _)) = self.deliver(Payload::Write(0))? {
            self.machine.ring_node(node, field(set_up.target, 31, 16));
        }
        let this = self.channel();
        (this.sent, this.slot) = (sent.wrapping_add(1), (slot + 1) % set_up.count);
        this.position += u64::from(len);
        this.phase = if len == 0 { Phase::Ended } else { Phase::Waiting };
        Ok(true)
    }

    /// False if it `is_answered`, and no response comes.
    fn write(&mut self, address: u32, bytes: &[u8], is_answered: bool) -> Checked<bool> {
        let payload = Payload::Write(bytes.len());
        let Some((node, at)) = self.deliver(payload)? else { return Ok(!is_answered) };
        let arenas = self.machine.arenas;
        arenas.write(SystemMaster::Srio, arenas.locate(node, address, bytes.len())?, bytes);
        let (sender, transport) = (Device::Endpoint(self.endpoint), self.transport());
        Ok(!is_answered
            || self.machine.respond_to(sender, transport, at, Packet::Request(payload))?)
    }

    /// The node and port at which a request is served, if any.
    fn deliver(&mut self, payload: Payload) -> Checked<Option<(usize, LinkEnd)>> {
        let from = LinkEnd::new(Device::Endpoint(self.endpoint), self.channel().port.into());
        let transport = self.transport();
        let at = self.machine.deliver_from(from, transport, payload)?;
        Ok(at.and_then(|at| Some((at.node_port()?.node, at))))
    }

    fn transport(&mut self) -> Transport {
        let source = self.machine.endpoints[self.endpoint].id;
        let &mut Channel { set_up, has_wide_ids, .. } = self.channel();
        Transport { destination: set_up.target as u16, source, priority: 0, has_wide_ids }
    }
}

impl Channel {
    /// The nanoseconds in which a block is produced. At least a microsecond, so that a step ends.
    fn period(&self, rate: Option<NonZeroU64>) -> u64 {
        rate.map_or(0, |rate| (u64::from(self.set_up.bytes) * 1_000_000_000 / rate).max(1_000))
    }
}

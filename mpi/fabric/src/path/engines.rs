//! The DMA engines that a rank has leased, its EDMA channels and its LSU, and their work in flight.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::slice;

use k2mpi_bus::{Bus, Trusted};
use k2mpi_edma::{Channel, Edma, QUEUE_EVENTS, Transfer};
use k2mpi_k2h::plan::{ARENA_BYTES, NodeId};
use k2mpi_k2h::{Lease, Port, Resources, Status, map};
use k2mpi_srio::{Command, Failure, Operation, SLOT_NUMBERS, Ticket};

use super::Path;
use super::segments::SegmentCache;
use super::srio_writer::SrioWriter;
use super::tunnel::Tunnels;
use crate::{Config, DmaMemory};

/// The most transfers in one EDMA list: a body that straddles two window segments, and its cell.
pub const LONGEST_LIST: usize = 3;

/// The transfers in a *group*, which run back to back: an RDMA chunk and its two sentinels.
pub const GROUP: usize = 3;

pub struct Engines<B> {
    pub bus: B,
    /// What the rank has leased.
    pub resources: Resources,
    /// The node's whole arena. Outside its lease, a rank touches only what other local ranks
    /// publish.
    pub arena: DmaMemory,
    /// Whether EDMA reaches the window of each Hyperlink port, once that has been tested.
    pub reach: [Option<bool>; 2],
    /// What the rank's buffer segments show of the neighbour on each Hyperlink port.
    pub segments: [SegmentCache; 2],
    /// A word for the test of reach and for pings, next to the lease's key.
    pub scratch: DmaMemory,
    dma_threshold: u32,
    channels: Vec<DmaChannel>,
    /// The first channel of each run of channels that can start a group.
    groups: Vec<usize>,
    /// How many EDMA lists have been started.
    lists: u64,
    lsu: u8,
    /// For each LSU slot, this rank's command whose result is still unread, and its destination. A
    /// failure is either read from the slot, or counted in the status area by the slot's next user.
    commands: [Option<(Ticket, NodeId)>; SLOT_NUMBERS],
    failures: Vec<(NodeId, Failure)>,
    /// If present, it replaces the LSU.
    pub srio_writer: Option<Box<dyn SrioWriter>>,
    pub tunnels: Tunnels,
}

struct DmaChannel {
    channel: Channel,
    /// The serial numbers of the last list started on it, and of the last that is known to have
    /// ended.
    started: u64,
    ended: u64,
}

/// Identifies an EDMA list that has been started.
#[derive(Clone, Copy, Debug, Default)]
pub struct DmaTicket {
    channel: usize,
    serial: u64,
}

impl<B: Bus> Engines<B> {
    /// Takes over the lease's hardware. It touches EDMA only if that is `wanted`.
    pub fn new(lease: Lease<B>, config: &Config, wanted: bool) -> Self {
        let (bus, lease) = lease.into_parts();
        // SAFETY: the lease is ours, and every view is kept in the value that keeps this bus.
        let arena = unsafe { bus.arena().detach() };
        let arena = arena.slice(0, ARENA_BYTES).expect("a node that has leases has an arena");
        let depth = if wanted { config.pipeline_depth.into() } else { 0 };
        let usable =
            lease.edma_channels().filter(|channel| channel.sets.len() >= LONGEST_LIST).take(depth);
        let channels: Vec<_> =
            usable.map(|channel| DmaChannel { channel, started: 0, ended: 0 }).collect();
        let this = Self {
            reach: [channels.is_empty().then_some(false); 2],
            segments: [0, 1].map(|port| SegmentCache::new(port, lease.segments.clone())),
            scratch: arena.slice(lease.memory.start + 4, 4).expect("a lease has a line"),
            bus,
            dma_threshold: if channels.is_empty() { u32::MAX } else { config.dma_threshold },
            groups: groups_of(&channels),
            channels,
            lists: 0,
            lsu: lease.lsu,
            commands: [None; _],
            failures: Vec::new(),
            srio_writer: None,
            tunnels: Tunnels::default(),
            arena,
            resources: lease,
        };
        this.channels.iter().for_each(|slot| this.edma().claim(&slot.channel));
        this
    }

    fn edma(&self) -> Edma<'_, B> {
        // SAFETY: the queue is the lease's, and so are all of `channels`.
        unsafe { map::edma(&self.bus, self.resources.queue) }
    }

    pub fn status(&self) -> Status<'_, B> {
        Status::new(&self.bus)
    }

    pub fn has_dma(&self) -> bool {
        !self.channels.is_empty()
    }

    /// Whether it has the channels for [`Self::start_group`].
    pub fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    /// Whether EDMA has latched an error that the node monitor has yet to report.
    pub fn has_unreported_error(&self) -> bool {
        self.has_dma() && self.edma().has_error()
    }

    /// Whether a copy of `bytes` is long enough for EDMA, and EDMA is not known to fail on `path`.
    pub fn suits_dma(&self, path: &Path, bytes: u32) -> bool {
        bytes >= self.dma_threshold && self.reaches(path) != Some(false)
    }

    /// Whether the engine that `path` uses reaches its far end, if that is known.
    pub fn reaches(&self, path: &Path) -> Option<bool> {
        match path.port() {
            Some(Port::Hyperlink(port)) => self.reach[usize::from(port)],
            _ => Some(true),
        }
    }

    /// Starts a list of transfers, unless the pipeline is full.
    pub fn start_dma(&mut self, list: &[Transfer]) -> Option<DmaTicket> {
        let oldest = (0..self.channels.len()).min_by_key(|&it| self.channels[it].started);
        let channel = oldest.filter(|&channel| self.is_idle(channel))?;
        // SAFETY: a transfer writes either through a window, to where the peer has asked for it, or
        // to a part of the lease that is not read until the transfer has ended.
        let list = unsafe { Trusted::new(list) };
        let started = self.edma().start(&self.channels[channel].channel, list);
        started.expect("each channel has sets for the longest list");
        self.lists += 1;
        self.channels[channel].started = self.lists;
        Some(DmaTicket { channel, serial: self.lists })
    }

    /// Starts transfers that run back to back, even if other ranks use the same EDMA queue. Returns
    /// false if there is no room.
    pub fn start_group(&mut self, transfers: &[Transfer; GROUP]) -> bool {
        let oldest = self.groups.iter().copied().min_by_key(|&it| self.channels[it].started);
        let Some(first) = oldest else { return false };
        // Events that find the queue full lose their order. Leave half of it for other ranks, which
        // may trigger at the same moment.
        if !(first..first + GROUP).all(|channel| self.is_idle(channel))
            || self.edma().queued_events() + GROUP > QUEUE_EVENTS / 2
        {
            return false;
        }
        let channels = core::array::from_fn(|index| &self.channels[first + index].channel);
        // SAFETY: they write through a window, to where the peer has asked for it, or else read from
        // a relay into a buffer that is open to the peer.
        self.edma().start_together(channels, unsafe { Trusted::new(transfers) });
        for slot in &mut self.channels[first..first + GROUP] {
            self.lists += 1;
            slot.started = self.lists;
        }
        true
    }

    fn is_idle(&mut self, channel: usize) -> bool {
        self.has_ended(DmaTicket { channel, serial: self.channels[channel].started })
    }

    /// The last list that was started, for [`Self::have_ended_up_to`].
    pub fn last_dma(&self) -> DmaTicket {
        let channel = self.channels.iter().position(|slot| slot.started == self.lists);
        DmaTicket { channel: channel.unwrap_or(0), serial: self.lists }
    }

    /// Whether a list has ended, and all that were started before it.
    pub fn have_ended_up_to(&mut self, last: DmaTicket) -> bool {
        (0..self.channels.len()).all(|channel| {
            let serial = self.channels[channel].started;
            serial > last.serial || self.has_ended(DmaTicket { channel, serial })
        })
    }

    /// Whether a list has ended. It may have failed, which the checksum or the sentinels will show.
    pub fn has_ended(&mut self, ticket: DmaTicket) -> bool {
        let slot = &self.channels[ticket.channel];
        if ticket.serial == slot.started && slot.ended != slot.started {
            if !self.edma().take_completion(&slot.channel) {
                return false;
            }
            self.channels[ticket.channel].ended = ticket.serial;
        }
        true
    }

    /// Gives a command for the node `to` to the LSU, or to the `SrioWriter`. `local` is the
    /// command's memory. Returns false if there is no room.
    pub fn submit(&mut self, command: &Command, local: DmaMemory, to: NodeId) -> bool {
        let Some(srio_writer) = &mut self.srio_writer else {
            return self.submit_to_lsu(command, to);
        };
        // SAFETY: these are bytes that the rank is sending, so nothing writes them meanwhile.
        let bytes = unsafe { slice::from_raw_parts(local.cpu().as_ptr(), local.size() as usize) };
        let failure = match command.operation {
            Operation::MaintenanceRead { .. } => srio_writer.ping(command.to).err(),
            _ => srio_writer.write(command.to, command.remote, bytes).err(),
        };
        self.failures.extend(failure.map(|failure| (to, failure)));
        true
    }

    /// As [`Self::submit`], for a rank that has no `SrioWriter`.
    #[inline(always)]
    pub fn submit_to_lsu(&mut self, command: &Command, to: NodeId) -> bool {
        let lsu = map::srio(&self.bus).lsu(self.lsu);
        let Some(slot) = lsu.next_slot() else {
            // The LSU may be full because a failure has halted it. Collecting the result restarts
            // it.
            self.collect_results();
            return false;
        };
        let (ticket, follows_failure) = (slot.ticket(), slot.holds_failure());
        let command_in_slot = &mut self.commands[ticket.slot()];
        if follows_failure {
            count_failure(
                &self.bus,
                self.lsu,
                slot.holds_retry(),
                command_in_slot,
                &mut self.failures,
            );
        }
        *command_in_slot = Some((ticket, to));
        // SAFETY: a rank's commands write where the peer has asked for it, or else to `scratch`.
        slot.submit(unsafe { Trusted::new(command) });
        true
    }

    /// Whether any command for the node `to` has not been seen to end.
    pub fn has_commands_for(&mut self, to: NodeId) -> bool {
        self.collect_results();
        self.commands.iter().flatten().any(|&(_, node)| node == to)
    }

    /// The commands that have failed since the last call, with their destinations. After this call,
    /// any other failure so far shows in [`Self::errors`].
    pub fn take_failures(&mut self) -> Vec<(NodeId, Failure)> {
        self.collect_results();
        // A rank that overwrites a result counts the failure first, so read the count after the
        // results.
        self.bus.order();
        core::mem::take(&mut self.failures)
    }

    /// A counter that changes when the engine of `path` may have lost the bytes of any rank.
    pub fn errors(&self, path: &Path) -> u32 {
        match path.port() {
            Some(Port::Hyperlink(_)) => self.status().dma_errors(),
            Some(Port::Srio(_)) => self.status().lsu_failures(self.lsu),
            // Datagrams may be lost or overtaken while relays change.
            None if path.is_tunnel() => self.status().generation(),
            None => 0,
        }
    }

    #[cold]
    fn collect_results(&mut self) {
        for command in &mut self.commands {
            collect_result(&self.bus, self.lsu, command, &mut self.failures);
        }
    }
}

/// Finds disjoint runs of channels that one trigger can start, and returns the first channel of
/// each.
fn groups_of(channels: &[DmaChannel]) -> Vec<usize> {
    let mut groups = Vec::new();
    for (first, group) in channels.windows(GROUP).enumerate() {
        if groups.last().is_none_or(|last| last + GROUP <= first)
            && group.is_sorted_by(|it, next| it.channel.can_start_with(&next.channel))
        {
            groups.push(first);
        }
    }
    groups
}

/// Tells all the LSU's users of a failure whose result is about to be overwritten. A doorbell that
/// was told to retry has lost nothing.
#[cold]
fn count_failure(
    bus: &impl Bus,
    lsu: u8,
    is_retry: bool,
    command: &mut Option<(Ticket, NodeId)>,
    failures: &mut Vec<(NodeId, Failure)>,
) {
    if !is_retry {
        Status::new(bus).count_lsu_failure(lsu);
    }
    collect_result(bus, lsu, command, failures);
}

/// Forgets a command if it has ended, and adds it to `failures` if it failed.
#[inline(never)]
fn collect_result(
    bus: &impl Bus,
    lsu: u8,
    command: &mut Option<(Ticket, NodeId)>,
    failures: &mut Vec<(NodeId, Failure)>,
) {
    let lsu = map::srio(bus).lsu(lsu);
    let Some((ticket, to)) = *command else { return };
    let Some(result) = lsu.result(ticket) else { return };
    *command = None;
    if let Err(failure) = result {
        lsu.restart();
        failures.extend((failure != Failure::Retry).then_some((to, failure)));
    }
}

//! A path: one route by which bytes reach another rank's memory, and the operations on it.
//!
//! Apart from `interrupts.rs`, only this layer touches the hardware. It has no protocol and keeps no
//! copies, so any write may be lost.
//!
//! | [`Route`] | To | Written by |
//! |---|---|---|
//! | `Local` | A rank of the same node | Plain stores |
//! | `Window` | A Hyperlink neighbour | The CPU or EDMA, through the window |
//! | `Relay` | A Hyperlink diagonal | The same, to the node between. The peer reads from there |
//! | `Srio` | Any node | An LSU, or an [`SrioWriter`] |
//! | `Tunnel` | A node that the hardware no longer reaches | The peer's CPU, from datagrams |
//!
//! Every operation first checks the link's state in the status area, because an access through the
//! window of a dead Hyperlink can hang the SoC.

mod edma_test;
mod engines;
mod segments;
mod shape;
mod srio_writer;
mod tunnel;

use core::slice;
use core::time::Duration;

use k2mpi_bus::{Bus, BusAddress, BusError};
use k2mpi_edma::Transfer;
use k2mpi_k2h::coherence::{Coherence, Master};
use k2mpi_k2h::plan::{NodeId, SEGMENT_BYTES};
use k2mpi_k2h::{LinkState, Port, Status, interrupt_through_relay, map};
use k2mpi_srio::{Command, Destination, Failure, Operation};
use zerocopy::IntoBytes;

pub use self::edma_test::{edma_reaches, poll_for};
pub use self::engines::{DmaTicket, Engines};
use self::engines::{GROUP, LONGEST_LIST};
pub use self::shape::{Access, END_BYTES, LEAST_RUN, Shape, next_run, next_transfer};
pub use self::srio_writer::{PING_HOPS, SrioWriter};
pub use self::tunnel::{Carrier, HAS_TUNNELS, Header, Stamp, Tunnel, Write};
use crate::{DmaMemory, InterruptLine};

/// A route to a node, with its speed and the cache maintenance that it needs.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub to: NodeId,
    pub route: Route,
    /// Nominal, in bytes a microsecond.
    pub bandwidth: u32,
    /// Whether the bus master that reads what this node sends snoops the caches.
    pub outbound: Coherence,
    /// The same, for the master that writes what this node receives.
    pub inbound: Coherence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Stores to the node's own arena.
    Local,
    /// Writes to a neighbour's arena, which appears at `window`.
    Window { port: u8, window: BusAddress },
    /// Writes to the arena of the node `via`, which appears at `window` and has this node on its
    /// `relay_port`. The peer reads from there, through the relay's other port.
    Relay { port: u8, window: BusAddress, via: NodeId, relay_port: u8 },
    /// Posted writes from an LSU, across `hops` links. They form one SRIO flow.
    Srio { destination: Destination, hops: u16 },
    /// Datagrams in the tunnel that has this `key`.
    Tunnel { key: u32, carrier: Carrier },
}

/// Why a path cannot be used at present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathError {
    /// This node's own port is down.
    Port(Port),
    /// The relay's port towards the peer is down.
    RelayPort(NodeId, Port),
    /// The relay is not provisioned with this job's plan.
    RelayPlan(NodeId),
    /// An SRIO link further on is down.
    Route,
    /// An access through the window met a bus error.
    Bus(BusError),
    /// An LSU command failed.
    Command(Failure),
    /// The rail is leaving the path for another.
    Moving,
}

/// The evidence that RDMA writes were delivered. Unlike a fragment, they carry no checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// For Hyperlink: every sentinel has arrived, and neither the port nor EDMA has latched an
    /// error.
    Sentinels,
    /// For a diagonal: the same for the sender's writes to the relay, and then for the receiver's
    /// reads from it.
    Relayed,
    /// For an SRIO neighbour: it has responded to every packet (`NWRITE_R`).
    Responses,
    /// For forwarded SRIO, an [`SrioWriter`] or a tunnel: each packet has overwritten a mark in the buffer
    /// (`rdma/marks.rs`), or else both CPUs' checksums of the data agree. Forwarded responses could
    /// deadlock the fabric, and a hop's record of a loss can be erased by whoever recovers its port.
    Checksum,
}

/// A range of local DMA memory, and the address at the far end of a path that it corresponds to.
#[derive(Clone, Copy, Debug)]
pub struct MappedRange {
    pub local: DmaMemory,
    pub remote: BusAddress,
}

impl MappedRange {
    #[inline]
    pub fn part(self, range: core::ops::Range<u32>) -> Self {
        let local = self.local.slice(range.start, range.end - range.start);
        Self {
            local: local.expect("a ring stays inside its slot"),
            remote: self.remote + range.start,
        }
    }

    /// Splits the range, if it crosses a boundary between the window's 4 MiB segments.
    fn by_segment(self) -> impl Iterator<Item = Self> {
        let (all, first) = (self.local.size(), self.local.size().min(room_in_segment(self.remote)));
        let parts = [0..first, first..all].into_iter().filter(|part| !part.is_empty());
        parts.map(move |part| self.part(part))
    }

    /// Copies the range through a window with the CPU. It must lie within one segment.
    #[inline(always)]
    fn store(self, bus: &impl Bus) -> Result<(), PathError> {
        let (start, len) = (self.local.cpu().as_ptr(), self.local.size() as usize);
        // SAFETY: the range lies in an outbox, which only this thread writes.
        let bytes = unsafe { slice::from_raw_parts(start, len) };
        bus.write_window(self.remote, bytes).map_err(PathError::Bus)
    }
}

impl Path {
    /// A path that assumes no snooping, until [`Self::with_coherence`] is called.
    pub fn new(to: NodeId, route: Route, bandwidth: u32) -> Self {
        let [outbound, inbound] = [Coherence::Maintained; 2];
        Self { to, route, bandwidth, outbound, inbound }
    }

    /// Turns cache maintenance off for the masters that passed the node's snoop tests.
    pub fn with_coherence(self, bus: &impl Bus) -> Self {
        let tested = |master| Status::new(bus).coherence(master).unwrap_or(Coherence::Maintained);
        let [outbound, inbound] = match self.route {
            Route::Local | Route::Tunnel { .. } => [Coherence::of_cores(bus); 2],
            Route::Window { .. } => [tested(Master::Edma), tested(Master::Hyperlink)],
            Route::Relay { .. } => [tested(Master::Edma); 2],
            Route::Srio { .. } => [tested(Master::Srio); 2],
        };
        Self { outbound, inbound, ..self }
    }

    /// A nominal time for a short message, which only serves to rank the paths.
    pub fn latency(&self) -> Duration {
        Duration::from_nanos(match self.route {
            Route::Local => 500,
            Route::Window { .. } => 1000,
            Route::Srio { hops, .. } => 1500 + 300 * u64::from(hops),
            Route::Relay { .. } => 3000,
            Route::Tunnel { .. } => 100_000,
        })
    }

    /// The local port that the path uses.
    pub fn port(&self) -> Option<Port> {
        match self.route {
            Route::Local | Route::Tunnel { .. } => None,
            Route::Window { port, .. } | Route::Relay { port, .. } => Some(Port::Hyperlink(port)),
            Route::Srio { destination, .. } => Some(Port::Srio(destination.port)),
        }
    }

    pub fn is_hyperlink(&self) -> bool {
        matches!(self.route, Route::Window { .. } | Route::Relay { .. })
    }

    pub fn is_relay(&self) -> bool {
        matches!(self.route, Route::Relay { .. })
    }

    #[inline]
    pub fn is_tunnel(&self) -> bool {
        HAS_TUNNELS && matches!(self.route, Route::Tunnel { .. })
    }

    /// Whether the node's owner reports the path as up.
    pub fn is_up(&self, engines: &Engines<impl Bus>) -> bool {
        self.check(engines).is_ok()
    }

    /// The address to use on this path for `offset` in the far arena, whose bus address on its own
    /// node is `arena`.
    pub fn locate(&self, arena: BusAddress, offset: u32) -> BusAddress {
        match self.route {
            Route::Window { window, .. } | Route::Relay { window, .. } => window + offset,
            Route::Local | Route::Srio { .. } | Route::Tunnel { .. } => arena + offset,
        }
    }

    /// Writes a range to the far end by CPU or LSU. Returns false if the LSU has no room.
    #[inline(never)]
    pub fn push(
        &self,
        engines: &mut Engines<impl Bus>,
        range: MappedRange,
    ) -> Result<bool, PathError> {
        if !self.is_hyperlink() {
            self.outbound.clean(&engines.bus, range.local);
            return self.start_lsu(engines, Operation::Write, range);
        }
        self.check(engines)?;
        range.by_segment().try_for_each(|part| part.store(&engines.bus)).map(|()| true)
    }

    /// The interrupt that the far end of the path can raise here.
    pub fn interrupt_line(&self) -> Option<InterruptLine> {
        self.port().map(|port| match port {
            Port::Hyperlink(port) => InterruptLine::Hyperlink(port),
            Port::Srio(_) => InterruptLine::Doorbells,
        })
    }

    /// As [`Self::push`], and then interrupts the far node, if that is another. Over SRIO, `choice`
    /// picks the doorbell.
    pub fn push_and_interrupt(
        &self,
        engines: &mut Engines<impl Bus>,
        range: MappedRange,
        choice: u32,
    ) -> Result<bool, PathError> {
        // A relay's other link must be up too, and no doorbell may take a route that has grown.
        self.state(engines)?;
        if !self.is_hyperlink() {
            self.outbound.clean(&engines.bus, range.local);
            return self.start_lsu(engines, Operation::WriteAndRing { latch: choice as u8 }, range);
        }
        range.store(&engines.bus)?;
        engines.bus.order();
        match self.route {
            Route::Window { port, .. } => map::hyperlink(&engines.bus, port).interrupt(),
            Route::Relay { port, relay_port, .. } => {
                interrupt_through_relay(&engines.bus, port, relay_port ^ 1)
                    .map_err(PathError::Bus)?
            }
            Route::Local | Route::Srio { .. } | Route::Tunnel { .. } => {}
        }
        Ok(true)
    }

    /// The fast path of [`Self::push`], for at most one cache line. It also returns false on a
    /// local path or a tunnel, and if the rank uses an [`SrioWriter`].
    #[inline(always)]
    pub fn push_line(
        &self,
        engines: &mut Engines<impl Bus>,
        range: MappedRange,
    ) -> Result<bool, PathError> {
        match self.route {
            Route::Window { .. } | Route::Relay { .. } => {
                self.check(engines)?;
                range.store(&engines.bus).map(|()| true)
            }
            Route::Srio { destination, .. } if engines.srio_writer.is_none() => {
                self.check(engines)?;
                self.outbound.clean(&engines.bus, range.local);
                // A line's length fits in a byte, which is quicker to put in the command.
                let bytes = u32::from(range.local.size() as u8);
                debug_assert_eq!(bytes, range.local.size());
                let command = write(destination, range.local.bus(), range.remote, bytes);
                Ok(engines.submit_to_lsu(&command, self.to))
            }
            Route::Srio { .. } | Route::Local | Route::Tunnel { .. } => Ok(false),
        }
    }

    /// Has EDMA write one or two ranges through the window, in order. `None` if no channel is free.
    pub fn push_by_dma(
        &self,
        engines: &mut Engines<impl Bus>,
        ranges: &[MappedRange],
    ) -> Result<Option<DmaTicket>, PathError> {
        ranges.iter().for_each(|range| self.outbound.clean(&engines.bus, range.local));
        let parts = ranges.iter().flat_map(|range| range.by_segment());
        let list =
            parts.map(|it| Transfer::contiguous(it.local.bus(), it.remote, it.local.size() as u16));
        self.start_dma(engines, &list.collect::<heapless::Vec<_, LONGEST_LIST>>())
    }

    /// Starts a list of EDMA transfers through the window. `None` if no channel is free.
    pub fn start_dma(
        &self,
        engines: &mut Engines<impl Bus>,
        list: &[Transfer],
    ) -> Result<Option<DmaTicket>, PathError> {
        self.check(engines)?;
        Ok(engines.start_dma(list))
    }

    /// Starts EDMA transfers that must run back to back. Returns false if there is no room.
    pub fn start_group(
        &self,
        engines: &mut Engines<impl Bus>,
        transfers: &[Transfer; GROUP],
    ) -> Result<bool, PathError> {
        self.check(engines)?;
        Ok(engines.start_group(transfers))
    }

    /// Has the LSU write to the far node, and returns false if it has no room. On a local path
    /// there is nothing to do, since the outbox is the peer's inbox. A tunnel always has room.
    pub fn start_lsu(
        &self,
        engines: &mut Engines<impl Bus>,
        operation: Operation,
        range @ MappedRange { local, remote }: MappedRange,
    ) -> Result<bool, PathError> {
        if let (true, Route::Tunnel { key, carrier }) = (HAS_TUNNELS, self.route) {
            engines.tunnels.write(key, carrier, range);
        }
        let Route::Srio { destination, .. } = self.route else { return Ok(true) };
        self.check(engines)?;
        let command =
            Command { operation, ..write(destination, local.bus(), remote, local.size()) };
        Ok(engines.submit(&command, local, self.to))
    }

    /// Gives the LSU a write even if the path is down. Returns false if it has no room.
    pub fn force(
        &self,
        engines: &mut Engines<impl Bus>,
        MappedRange { local, remote }: MappedRange,
    ) -> bool {
        let Route::Srio { destination, .. } = self.route else { return true };
        engines.submit(&write(destination, local.bus(), remote, local.size()), local, self.to)
    }

    /// On a forwarded SRIO route, reads the far node's identity register, which needs no software
    /// there. If the route is dead, the LSU command fails. Returns false if the LSU has no room.
    pub fn ping(&self, engines: &mut Engines<impl Bus>) -> bool {
        let Route::Srio { destination, hops: 2.. } = self.route else { return true };
        let operation = Operation::MaintenanceRead { hops: PING_HOPS };
        let word = write(destination, engines.scratch.bus(), BusAddress(0), 4);
        engines.submit(&Command { operation, ..word }, engines.scratch, self.to)
    }

    pub fn evidence(&self, engines: &Engines<impl Bus>) -> Evidence {
        match self.route {
            Route::Window { .. } => Evidence::Sentinels,
            Route::Relay { .. } => Evidence::Relayed,
            Route::Srio { hops: ..=1, .. } if engines.srio_writer.is_none() => Evidence::Responses,
            _ => Evidence::Checksum,
        }
    }

    /// Whether Hyperlink's or EDMA's registers show an error. The node monitor may not have seen it
    /// yet.
    pub fn has_latched_error(&self, engines: &Engines<impl Bus>) -> bool {
        let Some(Port::Hyperlink(port)) = self.port() else { return false };
        map::hyperlink(&engines.bus, port).check().is_err() || engines.has_unreported_error()
    }

    /// Whether the peer is sure not to start RDMA on this path without a drain: because it never
    /// writes to this rank's buffers by this path, or because its node knows of the outage too.
    pub fn is_down_at_both_ends(&self, engines: &Engines<impl Bus>) -> bool {
        match self.route {
            Route::Local | Route::Relay { .. } => true,
            Route::Tunnel { .. } => false,
            Route::Srio { hops: 2.., destination } => {
                !engines.status().route(self.to, destination.port).is_up()
            }
            Route::Window { .. } | Route::Srio { .. } => self.check(engines).is_err(),
        }
    }

    /// Whether the path's Hyperlink port still has an access in flight.
    pub fn is_pending(&self, engines: &Engines<impl Bus>) -> bool {
        let Some(Port::Hyperlink(port)) = self.port() else { return false };
        map::hyperlink(&engines.bus, port).is_pending()
    }

    /// Reads through the window. A failed read may return junk and no error, so the caller must
    /// validate the bytes.
    pub fn read(
        &self,
        engines: &Engines<impl Bus>,
        from: BusAddress,
        bytes: &mut [u8],
    ) -> Result<(), PathError> {
        self.check(engines)?;
        engines.bus.read_window(from, bytes).map_err(PathError::Bus)
    }

    /// Reads one word through the window.
    pub fn read_word(
        &self,
        engines: &Engines<impl Bus>,
        from: BusAddress,
    ) -> Result<u32, PathError> {
        let mut word = [0; 4];
        self.read(engines, from, &mut word).map(|()| u32::from_le_bytes(word))
    }

    /// Copies a range from the relay into the inbox, with the CPU.
    pub fn fetch(&self, engines: &Engines<impl Bus>, range: MappedRange) -> Result<(), PathError> {
        // SAFETY: the range lies in a diagonal's inbox, which only this rank fills, and the PML
        // holds no fragment there.
        let bytes = unsafe {
            slice::from_raw_parts_mut(range.local.cpu().as_ptr(), range.local.size() as usize)
        };
        self.read(engines, range.remote, bytes)?;
        // EDMA may write here later, and a dirty line could be written back over its data.
        self.inbound.clean(&engines.bus, range.local);
        Ok(())
    }

    /// Checks the whole path. Returns a number that changes whenever the path may have lost a
    /// write.
    pub fn state(&self, engines: &Engines<impl Bus>) -> Result<u32, PathError> {
        let local = self.check(engines)?;
        let remote = match self.route {
            Route::Relay { window, via, relay_port, .. } => {
                let port = Port::Hyperlink(relay_port ^ 1);
                let state = LinkState(self.read_word(engines, window + port.state_offset())?);
                self.check_relay(engines)?;
                require(state, PathError::RelayPort(via, port))?
            }
            // The route has been repaired, and this path's evidence may no longer hold.
            Route::Srio { destination, hops }
                if engines.status().hops(self.to, destination.port) != hops =>
            {
                return Err(PathError::Route);
            }
            _ => 0,
        };
        Ok(local.wrapping_add(remote).wrapping_add(engines.errors(self)))
    }

    /// Checks that a relay holds the same plan as this node, and so keeps its relay space free. A
    /// failed link stays down, so a correct stamp also shows that the read before it was not junk.
    fn check_relay(&self, engines: &Engines<impl Bus>) -> Result<(), PathError> {
        let Route::Relay { port, window, via, .. } = self.route else { return Ok(()) };
        let mut words = [0_u32; 4];
        self.read(engines, window + k2mpi_k2h::Stamp::OFFSET, words.as_mut_bytes())?;
        map::hyperlink(&engines.bus, port)
            .check()
            .or(Err(PathError::Port(Port::Hyperlink(port))))?;
        let wanted = engines.status().stamp().map(|own| k2mpi_k2h::Stamp { node: via, ..own });
        (k2mpi_k2h::Stamp::decode(words) == wanted).then_some(()).ok_or(PathError::RelayPlan(via))
    }

    /// Checks the node monitor's report of the path. Every access through a window must follow
    /// this.
    #[inline(always)]
    fn check(&self, engines: &Engines<impl Bus>) -> Result<u32, PathError> {
        let status = engines.status();
        let Some(port) = self.port() else { return Ok(0) };
        let local = require(status.port(port), PathError::Port(port))?;
        Ok(local.wrapping_add(match port {
            Port::Hyperlink(_) => 0,
            Port::Srio(port) => require(status.route(self.to, port), PathError::Route)?,
        }))
    }
}

/// The bytes from `at` to the end of its window segment. No access may cross that boundary. The
/// relay space for one neighbour is a single segment, so reads from a relay never do.
pub fn room_in_segment(at: BusAddress) -> u32 {
    SEGMENT_BYTES - at.0 % SEGMENT_BYTES
}

#[inline(always)]
fn write(to: Destination, local: BusAddress, remote: BusAddress, bytes: u32) -> Command {
    Command { operation: Operation::Write, to, remote: remote.0, local, bytes }
}

fn require(state: LinkState, error: PathError) -> Result<u32, PathError> {
    if state.is_up() { Ok(state.0) } else { Err(error) }
}

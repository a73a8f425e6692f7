//! The four ways in which bytes reach another rank's memory.

mod edma_test;
mod engines;
mod shape;
mod srio_writer;

use core::slice;
use core::time::Duration;

use k2mpi_bus::{Bus, BusAddress, BusError};
use k2mpi_edma::Transfer;
use k2mpi_k2h::coherence::{Coherence, Master};
use k2mpi_k2h::plan::{NodeId, SEGMENT_BYTES};
use k2mpi_k2h::{LinkState, Port, Stamp, Status, map};
use k2mpi_srio::{Command, Destination, Failure, Operation};
use zerocopy::IntoBytes;

pub use self::edma_test::{edma_reaches, poll_for};
pub use self::engines::{DmaTicket, Engines};
use self::engines::{GROUP, LONGEST_LIST};
pub use self::shape::{LEAST_RUN, Shape, next_run, next_transfer};
pub use self::srio_writer::{PING_HOPS, SrioWriter};
use crate::DmaMemory;

/// A way to a node.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub to: NodeId,
    pub route: Route,
    /// Nominal, in bytes a microsecond.
    pub bandwidth: u32,
    /// That of the master which reads what this node sends.
    pub outbound: Coherence,
    /// That of the master which writes what it receives.
    pub inbound: Coherence,
}

#[derive(Clone, Copy, Debug)]
pub enum Route {
    /// Stores to the node's own arena.
    Local,
    /// Writes to a neighbour's arena, which appears at `window`.
    Window { port: u8, window: BusAddress },
    /// Writes to the arena of the node `via`, which appears at `window` and has us on its
    /// `relay_port`. The peer reads them from there through the other port.
    Relay { port: u8, window: BusAddress, via: NodeId, relay_port: u8 },
    /// Posted writes from an LSU, which are one flow.
    Srio { destination: Destination, hops: u16 },
}

/// Why a path cannot be used just now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathError {
    /// This node's own port is down.
    Port(Port),
    /// The relay's port towards the peer is.
    RelayPort(NodeId, Port),
    /// The relay does not hold our plan.
    RelayPlan(NodeId),
    /// An SRIO link further on is down.
    Route,
    Bus(BusError),
    Command(Failure),
}

/// What shows that direct writes have landed. No checksum comes with them, as one does with a fragment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// Hyperlink has latched no error, and every [sentinel](crate::sentinel) has landed.
    Sentinels,
    /// The SRIO neighbour has answered every packet.
    Responses,
    /// Both CPUs have read the bytes. Forwarded responses could deadlock the fabric, and what a hop
    /// records of a loss can be erased by whoever recovers it, so there is no other evidence.
    Checksum,
}

/// A range of local memory, and where it belongs at the far end of a path.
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

    /// The one or two parts that each stay within a segment of a window.
    fn by_segment(self) -> impl Iterator<Item = Self> {
        let (all, first) = (self.local.size(), self.local.size().min(room_in_segment(self.remote)));
        let parts = [0..first, first..all].into_iter().filter(|part| !part.is_empty());
        parts.map(move |part| self.part(part))
    }

    /// Copies it through a window, within one segment.
    #[inline(always)]
    fn store(self, bus: &impl Bus) -> Result<(), PathError> {
        let (start, len) = (self.local.cpu().as_ptr(), self.local.size() as usize);
        // SAFETY: the piece lies in an outbox, which only this thread writes.
        let bytes = unsafe { slice::from_raw_parts(start, len) };
        bus.write_window(self.remote, bytes).map_err(PathError::Bus)
    }
}

impl Path {
    /// A path that maintains the caches, until [`Self::load_coherence`] finds that it need not.
    pub fn new(to: NodeId, route: Route, bandwidth: u32) -> Self {
        let [outbound, inbound] = [Coherence::Maintained; 2];
        Self { to, route, bandwidth, outbound, inbound }
    }

    /// Leaves the caches alone for the masters that the node's owner has proved to snoop.
    pub fn load_coherence(&mut self, bus: &impl Bus) {
        let tested = |master| Status::new(bus).coherence(master).unwrap_or(Coherence::Maintained);
        [self.outbound, self.inbound] = match self.route {
            Route::Local => [Coherence::of_cores(bus); 2],
            Route::Window { .. } => [tested(Master::Edma), tested(Master::Hyperlink)],
            Route::Relay { .. } => [tested(Master::Edma); 2],
            Route::Srio { .. } => [tested(Master::Srio); 2],
        };
    }

    /// A nominal time for a short message, which only serves to rank the paths.
    pub fn latency(&self) -> Duration {
        Duration::from_nanos(match self.route {
            Route::Local => 500,
            Route::Window { .. } => 1000,
            Route::Srio { hops, .. } => 1500 + 300 * u64::from(hops),
            Route::Relay { .. } => 3000,
        })
    }

    /// The local port that it leaves by.
    pub fn port(&self) -> Option<Port> {
        match self.route {
            Route::Local => None,
            Route::Window { port, .. } | Route::Relay { port, .. } => Some(Port::Hyperlink(port)),
            Route::Srio { destination, .. } => Some(Port::Srio(destination.port)),
        }
    }

    pub fn is_hyperlink(&self) -> bool {
        matches!(self.route, Route::Window { .. } | Route::Relay { .. })
    }

    /// The address by which this path knows `offset` in the far arena, whose own is `arena`.
    pub fn locate(&self, arena: BusAddress, offset: u32) -> BusAddress {
        match self.route {
            Route::Window { window, .. } | Route::Relay { window, .. } => window + offset,
            Route::Local | Route::Srio { .. } => arena + offset,
        }
    }

    /// Starts a piece on its way without EDMA, and says whether it did: an LSU may have no room.
    #[inline(never)]
    pub fn push(
        &self,
        engines: &mut Engines<impl Bus>,
        range: MappedRange,
    ) -> Result<bool, PathError> {
        if !self.is_hyperlink() {
            self.outbound.clean(&engines.bus, range.local);
            let run = (range.local.bus(), range.remote, range.local.size());
            return self.start_lsu(engines, Operation::Write, run);
        }
        self.check(engines)?;
        range.by_segment().try_for_each(|part| part.store(&engines.bus)).map(|()| true)
    }

    /// Likewise for a part of one line, in fewer instructions. It declines on one node, and where a
    /// courier would have to be asked.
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
            Route::Srio { .. } | Route::Local => Ok(false),
        }
    }

    /// Has EDMA push one or two pieces through the window, in order, if a channel is free.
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

    /// Starts transfers through the window, if a channel is free.
    pub fn start_dma(
        &self,
        engines: &mut Engines<impl Bus>,
        list: &[Transfer],
    ) -> Result<Option<DmaTicket>, PathError> {
        self.check(engines)?;
        Ok(engines.start_dma(list))
    }

    /// Likewise for transfers that nothing may come between, and says whether there was room.
    pub fn start_group(
        &self,
        engines: &mut Engines<impl Bus>,
        transfers: &[Transfer; GROUP],
    ) -> Result<bool, PathError> {
        self.check(engines)?;
        Ok(engines.start_group(transfers))
    }

    /// Has the LSU write to the far node, and says whether it had room. On one node the bytes are
    /// already in place.
    pub fn start_lsu(
        &self,
        engines: &mut Engines<impl Bus>,
        operation: Operation,
        (local, remote, bytes): (BusAddress, BusAddress, u32),
    ) -> Result<bool, PathError> {
        let Route::Srio { destination, .. } = self.route else { return Ok(true) };
        self.check(engines)?;
        let command = Command { operation, ..write(destination, local, remote, bytes) };
        Ok(engines.submit(&command, self.to))
    }

    /// Has the LSU take a harmless write even if the path is down, and says whether it had room.
    pub fn force(
        &self,
        engines: &mut Engines<impl Bus>,
        MappedRange { local, remote }: MappedRange,
    ) -> bool {
        let Route::Srio { destination, .. } = self.route else { return true };
        engines.submit(&write(destination, local.bus(), remote, local.size()), self.to)
    }

    /// Asks the far node's hardware for its identity, if the route there is forwarded. If no answer
    /// comes, the command fails. Says whether the LSU had room.
    pub fn ping(&self, engines: &mut Engines<impl Bus>) -> bool {
        let Route::Srio { destination, hops: 2.. } = self.route else { return true };
        let operation = Operation::MaintenanceRead { hops: PING_HOPS };
        let word = write(destination, engines.scratch.bus(), BusAddress(0), 4);
        engines.submit(&Command { operation, ..word }, self.to)
    }

    pub fn evidence(&self, engines: &Engines<impl Bus>) -> Evidence {
        match self.route {
            Route::Window { .. } => Evidence::Sentinels,
            Route::Srio { hops: ..=1, .. } if engines.srio_writer.is_none() => Evidence::Responses,
            _ => Evidence::Checksum,
        }
    }

    /// Whether Hyperlink or EDMA shows an error, which the owner may have yet to report.
    pub fn has_latched_error(&self, engines: &Engines<impl Bus>) -> bool {
        let Route::Window { port, .. } = self.route else { return false };
        map::hyperlink(&engines.bus, port).check().is_err() || engines.has_unreported_error()
    }

    /// Whether the far node must know too that no direct write can come this way, and so will ask
    /// before it makes another.
    pub fn is_down_at_both_ends(&self, engines: &Engines<impl Bus>) -> bool {
        match self.route {
            Route::Local | Route::Relay { .. } => true,
            Route::Srio { hops: 2.., .. } => !engines.status().route(self.to).is_up(),
            Route::Window { .. } | Route::Srio { .. } => self.check(engines).is_err(),
        }
    }

    /// Whether its Hyperlink port still holds an access.
    pub fn is_pending(&self, engines: &Engines<impl Bus>) -> bool {
        let Route::Window { port, .. } = self.route else { return false };
        map::hyperlink(&engines.bus, port).is_pending()
    }

    /// Reads through the window. A refused read may give junk and no error, so the bytes must be checked.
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

    /// Copies a piece from the relay.
    pub fn fetch(&self, engines: &Engines<impl Bus>, range: MappedRange) -> Result<(), PathError> {
        // SAFETY: the piece lies in a diagonal's inbox, which only this rank fills, and no fragment
        // there is on show.
        let bytes = unsafe {
            slice::from_raw_parts_mut(range.local.cpu().as_ptr(), range.local.size() as usize)
        };
        self.read(engines, range.remote, bytes)?;
        // No dirty line may linger where EDMA will write.
        self.inbound.clean(&engines.bus, range.local);
        Ok(())
    }

    /// Checks the whole path, and gives a number that changes whenever it may have lost a write.
    pub fn state(&self, engines: &Engines<impl Bus>) -> Result<u32, PathError> {
        let local = self.check(engines)?;
        let remote = match self.route {
            Route::Relay { window, via, relay_port, .. } => {
                let port = Port::Hyperlink(relay_port ^ 1);
                let state = LinkState(self.read_word(engines, window + port.state_offset())?);
                self.check_relay(engines)?;
                require(state, PathError::RelayPort(via, port))?
            }
            _ => 0,
        };
        Ok(local.wrapping_add(remote).wrapping_add(engines.errors(self)))
    }

    /// Checks that a relay holds the same plan as this node, and so keeps its relay space for us.
    /// A link that has failed stays so, and thus the right stamp shows that the read before was served.
    fn check_relay(&self, engines: &Engines<impl Bus>) -> Result<(), PathError> {
        let Route::Relay { port, window, via, .. } = self.route else { return Ok(()) };
        let mut words = [0_u32; 4];
        self.read(engines, window + Stamp::OFFSET, words.as_mut_bytes())?;
        map::hyperlink(&engines.bus, port)
            .check()
            .or(Err(PathError::Port(Port::Hyperlink(port))))?;
        let wanted = engines.status().stamp().map(|own| Stamp { node: via, ..own });
        (Stamp::decode(words) == wanted).then_some(()).ok_or(PathError::RelayPlan(via))
    }

    /// Checks what the node's owner says of the path. A window must never be touched otherwise.
    #[inline(always)]
    fn check(&self, engines: &Engines<impl Bus>) -> Result<u32, PathError> {
        let status = engines.status();
        let Some(port) = self.port() else { return Ok(0) };
        let local = require(status.port(port), PathError::Port(port))?;
        Ok(local.wrapping_add(match port {
            Port::Hyperlink(_) => 0,
            Port::Srio(_) => require(status.route(self.to), PathError::Route)?,
        }))
    }
}

/// The bytes from `at` to the end of its segment, beyond which no access through a window may go.
/// Relay space for one neighbour is a single segment, so only writes need care.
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

//! [`Fabric`], and its implementation of the BTL contract.
//!
//! This file has start-up, connection, and the sending and receiving of fragments. Each call finds
//! the peer's endpoint and forwards to it.
//!
//! | File | Job |
//! |---|---|
//! | `fast_path.rs` | `sendi` and `try_receive`, for messages that fit in one cell |
//! | `progress.rs` | Link checks and the send backlog |
//! | `sleep.rs` | How long the rank may sleep, and who will wake it |
//! | `rdma.rs` | The `Rdma` trait: long messages from buffer to buffer |
//! | `local_copy.rs` | The same within a node |
//! | `rma.rs` | One-sided puts into windows |
//! | `rdma_progress.rs` | Advances both kinds of RDMA write |
//! | `fences.rs` | Does what the peers' fences ask, and acknowledges them |
//! | `tunnel.rs` | Relays and the fallback BTL, where the hardware has no path |

mod fast_path;
mod fences;
mod local_copy;
mod progress;
mod rdma;
mod rdma_progress;
mod rma;
mod sleep;
mod tunnel;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::Cell;
use core::time::Duration;

use k2mpi_btl::ring::checksum;
use k2mpi_btl::{
    Btl, BtlAttr, Capabilities, DataHeader, Fragment, LinkError, Peer, RESERVED_PREFIX, Rdma, Sink,
};
use k2mpi_bus::{Bus, BusAddress, DmaPool};
use k2mpi_k2h::coherence::{Coherence, Master};
use k2mpi_k2h::plan::NodePlan;
use k2mpi_k2h::{Lease, Stamp, Status, arena};

pub(crate) use self::local_copy::LocalCopy;
use self::rdma_progress::RdmaEntryPoints;
use crate::diagnostics::Diagnostics;
use crate::endpoint::{Endpoint, EndpointAttr};
use crate::path::{Engines, HAS_TUNNELS, Route, SrioWriter};
use crate::rail::{Common, Payload, Pool, Rail, ReceiveRing};
use crate::rdma::RdmaState;
use crate::relays::Relays;
use crate::wireup::{Address, KEY_BYTES, Layout, Placement, Wireup};
use crate::{Config, Error, Interrupts, Job};

/// The most fragments taken from one peer while others may be waiting.
const BURST: u8 = 16;

/// See [`Fabric::with_segment_lock`].
type SegmentLock = Box<dyn Fn(&mut dyn FnMut()) + Send>;

/// One rank's BTL over Hyperlink, SRIO or both. The [crate's documentation](crate) explains it.
pub struct Fabric<B> {
    common: Common<B>,
    rdma: RdmaState,
    rdma_entry_points: Option<RdmaEntryPoints<B>>,
    segment_lock: SegmentLock,
    wireup: Wireup,
    config: Config,
    diagnostics: Diagnostics,
    interrupts: Option<&'static dyn Interrupts>,
    silence: sleep::Silence,
    fallback: Option<tunnel::Fallback>,
    relays: Relays,
    is_sending_datagrams: bool,
    endpoints: Vec<Endpoint>,
    /// Each peer's index in `endpoints`, or `u32::MAX` if it is not connected.
    indices: Vec<u32>,
    /// The endpoints that have something queued, or an error for the next link check.
    backlog: Vec<usize>,
    /// The endpoints that have a rail through a relay.
    diagonals: Vec<usize>,
    /// The endpoint to poll first, and how many fragments in a row it has delivered.
    current: usize,
    burst: u8,
    /// The polls since the clock was last read.
    polls: u32,
    /// Whether the rank may have slept since it last made progress.
    has_slept: Cell<bool>,
    next_check: Duration,
}

impl<B: Bus + Send> Fabric<B> {
    /// Opens the BTL, and lays out the job's rings in `lease`. The node must be provisioned with
    /// `plan`.
    pub fn open(
        lease: Lease<B>,
        plan: &NodePlan,
        job: Job<'_>,
        config: Config,
    ) -> Result<Self, Error> {
        Self::open_without_rdma(lease, plan, job, config).map(Self::with_rdma)
    }

    /// As [`Self::open`], for a program that never has DMA memory of its own, and so can leave that
    /// code out. All its messages go in fragments.
    pub fn open_without_rdma(
        lease: Lease<B>,
        plan: &NodePlan,
        job: Job<'_>,
        config: Config,
    ) -> Result<Self, Error> {
        arena::check(lease.bus())?;
        if Status::new(lease.bus()).stamp() != Some(Stamp::of(plan)) {
            return Err(Error::NotProvisioned);
        }
        if job.nodes.get(job.rank as usize) != Some(&plan.node) {
            return Err(Error::Misplaced(job.rank));
        }
        if !lease.is_sound() || (lease.memory.len() as u32) < KEY_BYTES {
            return Err(Error::BadLease);
        }
        let placement = Placement::new(job);
        let layout = Layout::new(plan, &lease, &placement, &config)?;
        let hlink = layout.near.iter().any(|near| near.path.is_hyperlink());
        let engines = Engines::new(lease, &config, hlink);
        let (bus, arena, lease) = (&engines.bus, engines.arena, &engines.resources);

        // The key seeds every checksum, so that what an earlier job left in the memory is never
        // valid. It mixes the previous key with the time, and so is new unless both repeat.
        let seeds = [bus.now().as_nanos() as u64, u64::from(job.rank)].map(u64::to_le_bytes);
        let key = checksum(arena.load(bus, lease.memory.start), seeds.as_flattened());
        arena.store(bus, lease.memory.start, key);

        // A line that the lease's last user left dirty could be written back over a fragment.
        let tested = |master| Status::new(bus).coherence(master) == Some(Coherence::Snooped);
        let is_snooped = |(master, is_used): (Master, bool)| !is_used || tested(master);
        let srio = config.srio && plan.srio.is_some();
        let masters = [(Master::Edma, hlink), (Master::Hyperlink, hlink), (Master::Srio, srio)];
        let is_coherent = !bus.has_arena_copy() && masters.into_iter().all(is_snooped);
        if !is_coherent && !bus.has_arena_copy() {
            bus.invalidate(arena.slice(lease.memory.start, layout.bytes).ok_or(Error::BadLease)?);
        }

        let pool = Pool::new(arena, layout.pool);
        let spare = arena
            .slice(lease.memory.start + layout.bytes, lease.memory.len() as u32 - layout.bytes);
        Ok(Self {
            rdma: RdmaState::new(spare.ok_or(Error::BadLease)?, is_coherent),
            rdma_entry_points: None,
            segment_lock: Box::new(|work| work()),
            next_check: bus.now(),
            interrupts: None,
            silence: Default::default(),
            fallback: None,
            relays: Relays::default(),
            is_sending_datagrams: false,
            common: Common { engines, pool, has_reordering: false },
            wireup: Wireup::new(plan, arena, (job.rank, placement), layout, key, &config),
            config,
            diagnostics: Diagnostics::new(plan),
            endpoints: Vec::new(),
            indices: Vec::new(),
            backlog: Vec::new(),
            diagonals: Vec::new(),
            current: 0,
            burst: 0,
            polls: 0,
            has_slept: Cell::new(false),
        })
    }

    /// Calls `warn`, once for each link, when traffic fails over to another rail.
    #[must_use]
    pub fn on_warning(mut self, warn: impl FnMut(&str) + Send + 'static) -> Self {
        self.diagnostics.warn = Some(Box::new(warn));
        self
    }

    /// Sends SRIO writes through `srio_writer`, so that the rank never touches the SRIO registers.
    #[must_use]
    pub fn with_srio_writer(mut self, srio_writer: impl SrioWriter + 'static) -> Self {
        self.common.engines.srio_writer = Some(Box::new(srio_writer));
        self
    }

    /// Lets `Rdma::allocate` take from `pool` what the lease cannot hold.
    #[must_use]
    pub fn with_pool(mut self, pool: impl DmaPool + 'static) -> Self {
        self.rdma.heap.set_pool(Box::new(pool));
        self
    }

    /// Changes the Hyperlink tables only inside `lock`, which must run its argument unless something
    /// else on the node is using them. It is needed wherever another rank or the node's owner can
    /// run at the same time as this rank.
    #[must_use]
    pub fn with_segment_lock(mut self, lock: impl Fn(&mut dyn FnMut()) + Send + 'static) -> Self {
        self.segment_lock = Box::new(lock);
        self
    }

    /// Uses these node names, indexed by node number, in warnings and errors.
    #[must_use]
    pub fn with_node_names(mut self, names: Vec<String>) -> Self {
        self.diagnostics.names = names;
        self
    }

    /// The bytes of DMA memory that the rank's rings occupy.
    pub fn memory_bytes(&self) -> u32 {
        self.wireup.layout.bytes
    }

    #[inline]
    fn index_of(&self, peer: Peer) -> Result<usize, LinkError> {
        match self.indices.get(peer.index()) {
            Some(&index) if (index as usize) < self.endpoints.len() => Ok(index as usize),
            _ => Err(LinkError::new(format_args!(
                "{} is not connected to rank {}",
                self.name(),
                peer.0
            ))),
        }
    }

    /// Completes the fragment just reserved with `payload`, and sends it.
    fn commit_with(&mut self, to: Peer, payload: Payload<'_>) -> Result<(), LinkError> {
        let index = self.index_of(to)?;
        self.endpoints[index].commit(payload, &mut self.common.engines);
        self.update_backlog(index);
        self.flush_tunnels();
        Ok(())
    }

    /// Polls endpoint `index`. If it has a fragment for the PML, returns how many of that's bytes
    /// have gone to `sink`.
    #[inline(always)]
    fn poll(&mut self, index: usize, sink: &mut dyn Sink) -> Result<Option<usize>, LinkError> {
        loop {
            let ep = &mut self.endpoints[index];
            let from = ep.peer;
            let mut moved = 0;
            let check = |ring: &mut ReceiveRing, len| {
                check_into_sink(ring, len, from, sink).map(|len| moved = len).is_some()
            };
            let found = if ep.is_open { ep.poll(&mut self.common, check) } else { Ok(false) };
            let garbled = |cause| LinkError::new(format_args!("from rank {}, {cause}", from.0));
            if !found.map_err(garbled)? {
                return Ok(None);
            }
            if !HAS_TUNNELS || !ep.fragment().starts_with(&RESERVED_PREFIX) {
                return Ok(Some(moved));
            }
            self.receive_datagram(index);
        }
    }

    /// Adds an endpoint to the backlog if it has work left.
    #[inline(never)]
    fn update_backlog(&mut self, index: usize) {
        if self.endpoints[index].has_backlog() && !self.backlog.contains(&index) {
            self.backlog.push(index);
        }
    }
}

impl<B: Bus + Send> Btl for Fabric<B> {
    fn name(&self) -> &'static str {
        btl_name(self.config.hlink, self.config.srio)
    }

    fn address(&self) -> Vec<u8> {
        self.wireup.address.encode()
    }

    fn query(&self, address: &[u8]) -> Option<BtlAttr> {
        let theirs = Address::decode(address)?;
        if theirs.header.fabric != self.wireup.address.header.fabric {
            return Some(Wireup::attr_for_other_plan());
        }
        let rails = self.wireup.rails(&theirs);
        let routes = || rails.iter().map(|rail| rail.path.route);
        let hlink = routes().any(|it| matches!(it, Route::Window { .. } | Route::Relay { .. }));
        let srio = routes().any(|it| matches!(it, Route::Srio { .. }));
        let name = if hlink == srio { self.name() } else { btl_name(hlink, srio) };
        let distance = rails.iter().map(|rail| rail.path.latency()).min();
        Some(BtlAttr { name, distance, is_lossy: true, ..self.wireup.attr(&theirs, &rails)? })
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), LinkError> {
        let refusal = |why: &str| {
            LinkError::new(format_args!("{} cannot reach rank {}: {why}", self.name(), peer.0))
        };
        let theirs =
            Address::decode(address).ok_or_else(|| refusal("its address is of another version"))?;
        let (own_plan, their_plan) =
            (self.wireup.address.header.fabric.get(), theirs.header.fabric.get());
        if own_plan != their_plan {
            return Err(refusal(&format!(
                "its node holds plan {their_plan:016x} of the fabric, and this one {own_plan:016x}; \
                 provision both from the same topology file"
            )));
        }
        if self.index_of(peer).is_ok() {
            return Err(refusal("it is already connected"));
        }
        let plans = self.wireup.rails(&theirs);
        let attr = self.wireup.attr(&theirs, &plans);
        let attr = attr.ok_or_else(|| refusal("the plan has no way there"))?;
        let rails: Vec<_> =
            plans.iter().map(|plan| Rail::new(plan, &self.common.engines)).collect();

        if plans.iter().any(|plan| plan.relay.is_some()) {
            self.diagonals.push(self.endpoints.len());
        }
        self.backlog.reserve(self.endpoints.len() + 1);
        self.indices.resize(self.indices.len().max(peer.index() + 1), u32::MAX);
        self.indices[peer.index()] = self.endpoints.len() as u32;
        let attr = EndpointAttr {
            max_fragment: attr.max_fragment,
            stripe: self.config.stripe,
            arena: BusAddress(theirs.header.arena.get()),
            keys: (self.wireup.address.header.key.get(), theirs.header.key.get()),
        };
        self.endpoints.push(Endpoint::new(peer, rails, attr));
        self.connect_wakers(peer, &theirs, &plans);
        Ok(())
    }

    fn reserve(&mut self, to: Peer, len: usize) -> Result<Option<&mut [u8]>, LinkError> {
        let index = self.index_of(to)?;
        let ep = &mut self.endpoints[index];
        if !ep.fits(len) {
            return Err(LinkError::new(format_args!(
                "the ring to rank {} takes no fragment of {len} bytes",
                to.0
            )));
        }
        let room = ep.reserve(len, &mut self.common);
        self.rdma.counters.copied += room.as_ref().map_or(0, |room| room.len() as u64);
        Ok(room)
    }

    fn commit(&mut self, to: Peer) -> Result<(), LinkError> {
        self.commit_with(to, (0, &[]))
    }

    fn send(&mut self, to: Peer, header: &[u8], payload: &[u8]) -> Result<bool, LinkError> {
        let Some(room) = self.reserve(to, header.len() + payload.len())? else { return Ok(false) };
        room[..header.len()].copy_from_slice(header);
        self.commit_with(to, (header.len(), payload)).map(|()| true)
    }

    fn peek(&mut self, sink: &mut dyn Sink) -> Result<Option<Fragment<'_>>, LinkError> {
        self.progress()?;
        let first = self.current + usize::from(self.burst >= BURST);
        for index in (first..self.endpoints.len()).chain(0..first.min(self.endpoints.len())) {
            if let Some(moved) = self.poll(index, sink)? {
                self.burst = if index == self.current { self.burst % BURST + 1 } else { 1 };
                self.current = index;
                let (from, bytes) = (self.endpoints[index].peer, self.endpoints[index].fragment());
                self.rdma.counters.copied += bytes.len() as u64;
                return Ok(Some(Fragment { from, bytes: &bytes[..bytes.len() - moved] }));
            }
        }
        Ok(None)
    }

    fn release(&mut self) -> Result<(), LinkError> {
        self.endpoints[self.current].release(&mut self.common);
        self.update_backlog(self.current);
        Ok(())
    }
}

impl<B: Bus + Send> Capabilities for Fabric<B> {
    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        Some((self.rdma_entry_points.as_ref()?.capability)(self))
    }

    fn resends(&mut self, to: Peer) -> u64 {
        let rails = self.index_of(to).map_or(&[][..], |index| &self.endpoints[index].rails);
        rails.iter().map(|rail| u64::from(rail.error_epoch())).sum()
    }

    fn fragment_limit(&mut self, to: Peer) -> usize {
        let Ok(index) = self.index_of(to) else { return usize::MAX };
        let limit = self.endpoints[index].fragment_limit(&mut self.common);
        self.update_backlog(index);
        limit
    }

    fn is_drained(&mut self, to: Peer) -> bool {
        let mut endpoints = self.backlog.iter().map(|&index| &self.endpoints[index]);
        endpoints.all(|ep| ep.peer != to || ep.is_drained())
    }

    fn retransmit(&mut self) -> Result<(), LinkError> {
        self.has_slept.set(true);
        self.progress()
    }

    fn is_acknowledged(&mut self) -> bool {
        self.rdma.are_rma_puts_delivered() && self.endpoints.iter().all(Endpoint::is_acked)
    }

    fn is_relaying(&mut self) -> bool {
        let engines = &self.common.engines;
        engines.tunnels.is_active()
            || HAS_TUNNELS && self.relays.is_needed(&self.wireup, &engines.status())
    }

    fn sleep_limit(&mut self) -> Option<Duration> {
        self.before_sleep()
    }
}

/// Checks the fragment of `len` bytes that `ring` has announced. If `sink` takes all of its payload,
/// the same pass copies it there. Returns how many bytes that was, or `None` if the fragment is torn.
#[inline(never)]
fn check_into_sink(
    ring: &mut ReceiveRing,
    len: usize,
    from: Peer,
    sink: &mut dyn Sink,
) -> Option<usize> {
    if let Some(summary) = ring.summary()
        && let Some(header) = summary.head.first_chunk()
        && !(HAS_TUNNELS && summary.head.starts_with(&RESERVED_PREFIX))
        && sink.takes_unchecked(from, header)
        && let Some(room) = sink.buffer(from, header)
        && let Some(payload) = room.get_mut(..len - size_of::<DataHeader>())
    {
        let moved = ring.check_into(header.len(), payload).then_some(payload.len())?;
        sink.advance(from, header, moved);
        return Some(moved);
    }
    ring.check().then_some(0)
}

fn btl_name(hlink: bool, srio: bool) -> &'static str {
    match (hlink, srio) {
        (true, true) => "hlink+srio",
        (true, false) => "hlink",
        (false, _) => "srio",
    }
}

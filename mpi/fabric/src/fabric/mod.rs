//! The BTL: a bond for each peer, polled in turn and reviewed now and then.

mod shortcut;
mod upkeep;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::Cell;
use core::time::Duration;

use k2mpi_btl::ring::checksum;
use k2mpi_btl::{Btl, BtlAttr, Direct, Fragment, LinkError, MatchHeader, Peer, Windows};
use k2mpi_bus::{Bus, BusAddress};
use k2mpi_k2h::coherence::{Coherence, Master};
use k2mpi_k2h::plan::NodePlan;
use k2mpi_k2h::{Lease, Stamp, Status, arena};

use crate::address::Address;
use crate::bond::{Bond, Terms};
use crate::direct::Transfers;
use crate::engines::Engines;
use crate::layout::{KEY_BYTES, Layout, Placement};
use crate::path::Route;
use crate::pool::Pool;
use crate::rail::{Common, Rail};
use crate::reporter::Reporter;
use crate::waker::Waker;
use crate::wiring::Wiring;
use crate::{Config, Courier, Error, Job};

/// The most fragments taken from one peer while others may be waiting.
const BURST: u8 = 16;

/// One rank's transport over Hyperlink, SRIO or both.
pub struct Fabric<B> {
    pub(crate) common: Common<B>,
    pub(crate) transfers: Transfers,
    wiring: Wiring,
    pub(crate) config: Config,
    pub(crate) reporter: Reporter,
    waker: Option<Waker>,
    pub(crate) bonds: Vec<Bond>,
    /// Each peer's place in `bonds`; past the end if it has none.
    places: Vec<u32>,
    /// The bonds that have something to send.
    backlog: Vec<usize>,
    /// The bonds that have a rail through a relay.
    diagonals: Vec<usize>,
    /// The bond to poll first, and how many fragments it has had in a row.
    current: usize,
    burst: u8,
    /// Those since the clock was last read.
    polls: u32,
    has_slept: Cell<bool>,
    next_review: Duration,
}

impl<B: Bus + Send> Fabric<B> {
    /// Lays out rings for the job in the lease, on a node whose owner has applied `plan`.
    pub fn open(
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

        // The key of the lease's last user and the time both go into this one's, so it is new
        // unless both the memory and the clock repeat themselves.
        let seeds = [bus.now().as_nanos() as u64, u64::from(job.rank)].map(u64::to_le_bytes);
        let key = checksum(arena.load(bus, lease.memory.start), seeds.as_flattened());
        arena.store(bus, lease.memory.start, key);

        // A line that the lease's last user left dirty could be written back over a fragment.
        let proved = |master| Status::new(bus).coherence(master) == Some(Coherence::Snooped);
        let is_snooped = |(master, is_used): (Master, bool)| !is_used || proved(master);
        let srio = config.srio && plan.srio.is_some();
        let masters = [(Master::Edma, hlink), (Master::Hyperlink, hlink), (Master::Srio, srio)];
        let is_coherent = !bus.is_mirrored() && masters.into_iter().all(is_snooped);
        if !is_coherent && !bus.is_mirrored() {
            bus.invalidate(arena.slice(lease.memory.start, layout.bytes).ok_or(Error::BadLease)?);
        }

        let pool = Pool::new(arena, layout.pool);
        let spare = arena
            .slice(lease.memory.start + layout.bytes, lease.memory.len() as u32 - layout.bytes);
        Ok(Self {
            transfers: Transfers::new(spare.ok_or(Error::BadLease)?, is_coherent),
            next_review: bus.now(),
            waker: (config.hlink && config.interrupts)
                .then(|| Waker::new(bus, plan, job.rank, job.nodes)),
            common: Common { engines, pool, has_reordering: false },
            wiring: Wiring::new(plan, arena, (job.rank, placement), layout, key, &config),
            config,
            reporter: Reporter::new(plan),
            bonds: Vec::new(),
            places: Vec::new(),
            backlog: Vec::new(),
            diagonals: Vec::new(),
            current: 0,
            burst: 0,
            polls: 0,
            has_slept: Cell::new(false),
        })
    }

    /// Has `warn` told, once for each link, when traffic has had to go another way.
    #[must_use]
    pub fn on_warning(mut self, warn: impl FnMut(&str) + Send + 'static) -> Self {
        self.reporter.warn = Some(Box::new(warn));
        self
    }

    /// Has `courier` send what an LSU would, so that the SRIO registers are never touched.
    #[must_use]
    pub fn with_courier(mut self, courier: impl Courier + 'static) -> Self {
        self.common.engines.courier = Some(Box::new(courier));
        self
    }

    /// Has messages call the nodes by these names, in the order of their numbers.
    #[must_use]
    pub fn with_node_names(mut self, names: Vec<String>) -> Self {
        self.reporter.names = names;
        self
    }

    /// The DMA memory that the rank's rings take.
    pub fn memory_bytes(&self) -> u32 {
        self.wiring.layout.bytes
    }

    #[inline]
    pub(crate) fn place_of(&self, peer: Peer) -> Result<usize, LinkError> {
        match self.places.get(peer.index()) {
            Some(&place) if (place as usize) < self.bonds.len() => Ok(place as usize),
            _ => Err(LinkError::new(format_args!(
                "{} is not connected to rank {}",
                self.config.name(),
                peer.0
            ))),
        }
    }

    /// Remembers a bond that could not send all that it has.
    #[inline(never)]
    pub(crate) fn note_backlog(&mut self, bond: usize) {
        if self.bonds[bond].has_backlog() && !self.backlog.contains(&bond) {
            self.backlog.push(bond);
        }
    }
}

impl<B: Bus + Send> Btl for Fabric<B> {
    fn name(&self) -> &'static str {
        self.config.name()
    }

    fn name_towards(&self, peer: Peer) -> &'static str {
        let Ok(place) = self.place_of(peer) else { return self.name() };
        let routes = || self.bonds[place].rails.iter().map(|rail| rail.path.route);
        let hlink = routes().any(|it| matches!(it, Route::Window { .. } | Route::Relay { .. }));
        let srio = routes().any(|it| matches!(it, Route::Srio { .. }));
        if hlink == srio { self.name() } else { Config { hlink, srio, ..Config::default() }.name() }
    }

    fn address(&self) -> Vec<u8> {
        self.wiring.address.encode()
    }

    fn reach(&self, address: &[u8]) -> Option<BtlAttr> {
        let theirs = Address::decode(address)?;
        if theirs.header.fabric != self.wiring.address.header.fabric {
            return Some(Wiring::reach_of_stranger());
        }
        self.wiring.reach(&theirs, &self.wiring.rails(&theirs))
    }

    fn distance(&self, address: &[u8]) -> Option<Duration> {
        self.wiring.rails(&Address::decode(address)?).iter().map(|rail| rail.path.latency()).min()
    }

    fn connect(&mut self, peer: Peer, address: &[u8]) -> Result<(), LinkError> {
        let refusal = |why: &str| {
            LinkError::new(format_args!("{} cannot reach rank {}: {why}", self.name(), peer.0))
        };
        let theirs =
            Address::decode(address).ok_or_else(|| refusal("its address is of another version"))?;
        let (own_plan, their_plan) =
            (self.wiring.address.header.fabric.get(), theirs.header.fabric.get());
        if own_plan != their_plan {
            return Err(refusal(&format!(
                "its node holds plan {their_plan:016x} of the fabric, and this one {own_plan:016x}; \
                 provision both from the same topology file"
            )));
        }
        if self.place_of(peer).is_ok() {
            return Err(refusal("it is already connected"));
        }
        let plans = self.wiring.rails(&theirs);
        let reach = self
            .wiring
            .reach(&theirs, &plans)
            .ok_or_else(|| refusal("the plan has no way there"))?;
        let rails: Vec<_> =
            plans.iter().map(|plan| Rail::new(plan, &self.common.engines)).collect();

        if plans.iter().any(|plan| plan.relay.is_some()) {
            self.diagonals.push(self.bonds.len());
        }
        self.backlog.reserve(self.bonds.len() + 1);
        self.places.resize(self.places.len().max(peer.index() + 1), u32::MAX);
        self.places[peer.index()] = self.bonds.len() as u32;
        let terms = Terms {
            max_fragment: reach.max_fragment,
            stripe: self.config.stripe,
            arena: BusAddress(theirs.header.arena.get()),
            keys: (self.wiring.address.header.key.get(), theirs.header.key.get()),
        };
        self.bonds.push(Bond::new(peer, rails, terms));
        Ok(())
    }

    fn resends(&self, to: Peer) -> u64 {
        let rails = self.place_of(to).map_or(&[][..], |bond| &self.bonds[bond].rails);
        rails.iter().map(|rail| u64::from(rail.incidents())).sum()
    }

    fn fragment_limit(&mut self, to: Peer) -> usize {
        let Ok(bond) = self.place_of(to) else { return usize::MAX };
        let limit = self.bonds[bond].fragment_limit(&mut self.common);
        self.note_backlog(bond);
        limit
    }

    fn reserve(&mut self, to: Peer, len: usize) -> Result<Option<&mut [u8]>, LinkError> {
        let place = self.place_of(to)?;
        let bond = &mut self.bonds[place];
        if !bond.takes(len) {
            return Err(LinkError::new(format_args!(
                "the ring to rank {} takes no fragment of {len} bytes",
                to.0
            )));
        }
        let room = bond.reserve(len, &mut self.common);
        self.transfers.traffic.copied += room.as_ref().map_or(0, |room| room.len() as u64);
        Ok(room)
    }

    fn commit(&mut self, to: Peer) -> Result<(), LinkError> {
        let bond = self.place_of(to)?;
        self.bonds[bond].commit(&mut self.common.engines);
        if let Some(waker) = &mut self.waker {
            waker.wake(&self.common.engines.bus, self.bonds[bond].rails[0].path.to);
        }
        self.note_backlog(bond);
        Ok(())
    }

    fn peek(&mut self) -> Result<Option<Fragment<'_>>, LinkError> {
        self.tend()?;
        let first = self.current + usize::from(self.burst >= BURST);
        for index in (first..self.bonds.len()).chain(0..first.min(self.bonds.len())) {
            let bond = &mut self.bonds[index];
            let from = bond.peer;
            let found = if bond.is_open() { bond.poll(&mut self.common) } else { Ok(false) };
            if found
                .map_err(|cause| LinkError::new(format_args!("from rank {}, {cause}", from.0)))?
            {
                self.burst = if index == self.current { self.burst % BURST + 1 } else { 1 };
                self.current = index;
                let bytes = self.bonds[index].fragment();
                self.transfers.traffic.copied += bytes.len() as u64;
                return Ok(Some(Fragment { from, bytes }));
            }
        }
        Ok(None)
    }

    fn release(&mut self) -> Result<(), LinkError> {
        self.bonds[self.current].release(&mut self.common);
        self.note_backlog(self.current);
        Ok(())
    }

    fn sendi(&mut self, to: Peer, label: &MatchHeader, payload: &[u8]) -> bool {
        self.send_short(to, label, payload).is_some()
    }

    fn try_receive(
        &mut self,
        from: Peer,
        label: &MatchHeader,
        payload: &mut [u8],
        polls: u32,
    ) -> Option<usize> {
        self.receive_short(from, label, payload, polls)
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        Some(self)
    }

    fn windows(&mut self) -> Option<&mut dyn Windows> {
        Some(self)
    }

    fn is_drained(&self, to: Peer) -> bool {
        let mut bonds = self.backlog.iter().map(|&bond| &self.bonds[bond]);
        bonds.all(|bond| bond.peer != to || bond.is_drained())
    }

    fn mend(&mut self) -> Result<(), LinkError> {
        self.has_slept.set(true);
        self.tend()
    }

    fn is_lossy(&self) -> bool {
        !self.bonds.is_empty()
    }

    fn is_settled(&self) -> bool {
        self.transfers.are_settled() && self.bonds.iter().all(Bond::is_settled)
    }

    fn sleep_limit(&self) -> Option<Duration> {
        self.before_sleep()
    }
}

//! What the collectives keep for each communicator: its locality, its cached schedules, and the
//! shared memory of its ranks on this node.
//!
//! New shared memory costs several system calls, so it is set up only when it is likely to pay: at the
//! fourth blocking collective. But a reduction may round differently in shared memory than with
//! messages, and the same call should always give the same bits. So the first blocking reduction
//! sets it up too.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ptr;

use super::cache::ScheduleCache;
use super::fabric::{Fabric, HAS_FABRIC, Wiring};
use super::rewiring::Wirings;
use super::shm::ShmColl;
use super::shm_pool::{SHM_SUPPORTED, ShmLease};
use super::trace::record_shm;
use super::verbose::Explained;
use super::{Collective, Component, Fingerprint, Hierarchy, Locality, Tuning};
use crate::{Comm, Lock, Result};

const CALLS_BEFORE_SHM: u8 = 3;

pub(super) struct CollState {
    pub cache: Lock<ScheduleCache>,
    hierarchy: Option<Hierarchy>,
    wirings: Option<Wirings>,
    /// The latest calls that `coll_base_verbose` has explained.
    pub explained: Lock<Vec<Explained>>,
    /// Whether there are several ranks, all on this node.
    is_single_node: bool,
    shm: Lock<ShmState>,
}

enum ShmState {
    /// Not set up yet, after this many blocking calls.
    Deferred(u8),
    Ready(ShmLease),
    Disabled,
}

impl CollState {
    /// The state of `comm`, which its first collective creates.
    #[inline]
    pub fn of(comm: &Comm) -> &Self {
        let state = comm.coll_slot().get_or_init(|| Box::new(Box::new(Self::new(comm))));
        // SAFETY: only this function fills the slot. A checked downcast would cost a dynamic call.
        unsafe { &*ptr::from_ref(&**state).cast() }
    }

    #[cold]
    fn new(comm: &Comm) -> Self {
        let (mpi, tuning) = (comm.mpi(), &comm.mpi().config().collectives);
        // An intercommunicator uses only flat algorithms.
        let members = if comm.is_inter() { &[] } else { comm.group().members() };
        let places: Vec<_> =
            members.iter().map(|&it| (mpi.module_of(it), mpi.node_of(it))).collect();
        let is_single_node = places.len() > 1 && places.iter().all(|&place| place == places[0]);
        let is_hierarchical = !is_single_node && tuning.allows(Component::Hierarchical);
        let hierarchy = is_hierarchical.then(|| Hierarchy::of(&places)).flatten();
        let shares =
            (is_single_node || hierarchy.is_some()) && tuning.allows(Component::SharedMemory);
        let shm = if SHM_SUPPORTED && shares { ShmState::Deferred(0) } else { ShmState::Disabled };
        let (cache, shm) = (mpi.new_lock(ScheduleCache::default()), mpi.new_lock(shm));
        let fabric = HAS_FABRIC.then(|| mpi.extension::<Fabric>()).flatten();
        let wirings =
            fabric.and_then(|fabric| Wiring::new(fabric, members)).map(|it| Wirings::new(mpi, it));
        Self { cache, hierarchy, wirings, explained: mpi.new_lock(Vec::new()), is_single_node, shm }
    }

    #[inline]
    pub fn wirings(&self) -> Option<&Wirings> {
        self.wirings.as_ref().filter(|_| HAS_FABRIC)
    }

    pub fn wiring(&self, call: &Collective) -> Option<&Wiring> {
        self.wirings().map(|it| it.for_call(call))
    }

    /// After a blocking `call`: takes the fabric's new routes, if it is time for all ranks to look.
    #[inline]
    pub fn follow_routes(&self, comm: &Comm, call: &Collective) -> Result<()> {
        if let Some(wirings) = self.wirings().filter(|it| it.is_check_due(call))
            && wirings.check(comm)?
        {
            *self.cache.lock() = ScheduleCache::default();
            comm.explain_new_routes();
        }
        Ok(())
    }

    /// [`Team::expects_shm`](super::Team) for a blocking `call`. It does not change for a reduction,
    /// whose bits depend on its algorithm.
    pub fn expects_shm(&self, tuning: &Tuning, call: &Collective) -> bool {
        self.wiring(call).is_some_and(|wiring| wiring.most_ranks() > 1)
            && self.hierarchy.is_some()
            && tuning.allows(Component::SharedMemory)
            && (call.reduction().is_some() || !matches!(*self.shm.lock(), ShmState::Deferred(_)))
    }

    pub fn locality(&self, has_shm: bool) -> Locality<'_> {
        let hierarchical = |level| Locality::Hierarchical { level, has_shm };
        self.hierarchy.as_ref().map_or(Locality::Flat, hierarchical)
    }

    pub fn has_shm(&self) -> bool {
        self.with_shm(|_| ()).is_some()
    }

    /// Does `work` in the shared memory of this node's ranks, if they have it.
    #[inline]
    pub fn with_shm<T>(&self, work: impl FnOnce(&mut ShmColl) -> T) -> Option<T> {
        // Only a thread that breaks the rule of one collective at a time can contend.
        match &mut *self.shm.lock() {
            ShmState::Ready(lease) if SHM_SUPPORTED => lease.shm().map(work),
            _ => None,
        }
    }

    /// Whether shared memory should be set up before `call`.
    #[inline]
    pub fn is_shm_due(&self, call: &Collective) -> bool {
        let ShmState::Deferred(calls) = *self.shm.lock() else { return false };
        let may_round = call.reduction().is_some_and(|it| !it.is_user_defined());
        SHM_SUPPORTED && call.family().is_some() && (may_round || calls >= CALLS_BEFORE_SHM)
    }

    /// Counts a blocking call. Its arguments must have passed their checks, so that all ranks count
    /// the same calls.
    #[inline]
    pub fn count_call(&self) {
        self.wirings().inspect(|it| it.count_call());
        if let ShmState::Deferred(calls) = &mut *self.shm.lock() {
            *calls = calls.saturating_add(1);
        }
    }

    /// Runs the whole of `call` in shared memory, if all ranks of `comm` share it and the call suits.
    #[inline]
    pub fn try_in_shm(&self, comm: &Comm, call: &Collective) -> Option<Result<()>> {
        let (rank, size) = (comm.rank() as usize, comm.size() as usize);
        // The call's tag is in its fingerprint. Without it, a rank that sent messages in place of
        // this call would have its next call taken for this one.
        let run = |shm: &mut ShmColl| {
            comm.explain(call, None, true);
            record_shm(comm.mpi(), shm.peers(), call);
            shm.run(call, Fingerprint::of(call, rank).with(comm.next_tag() as u32).bits())
        };
        (self.is_single_node && call.suits_shm(&comm.mpi().config().collectives, rank, size))
            .then(|| self.with_shm(run))?
    }

    /// Has the ranks of each node map a segment, or agree to do without. This is collective.
    #[cold]
    pub fn set_up_shm(&self, comm: &Comm) -> Result<()> {
        let channel = comm.channel();
        *self.shm.lock() = ShmState::Disabled;
        // The cached schedules would still send messages within a node. Even a rank that gets no
        // shared memory drops them, since all ranks now choose their algorithms anew.
        *self.cache.lock() = ScheduleCache::default();
        let ranks: Vec<_> = match &self.hierarchy {
            Some(level) => level.node_of(comm.rank() as usize).into(),
            None => (0..comm.size() as usize).collect(),
        };
        if !(2..=ShmColl::MAX_RANKS).contains(&ranks.len()) {
            return Ok(());
        }
        if let Some(lease) = ShmLease::agree(comm, channel, &ranks)? {
            *self.shm.lock() = ShmState::Ready(lease);
        }
        Ok(())
    }
}

//! What the collectives keep for each communicator: its locality, its cached schedules, and the
//! shared memory of its ranks on this node.
//!
//! Shared memory costs several system calls, so it is set up only when it is likely to pay: at the
//! fourth blocking collective. But a reduction may round differently in shared memory than with
//! messages, and the same call should always give the same bits. So the first blocking reduction
//! sets it up too.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ptr;

use super::cache::ScheduleCache;
use super::fabric::{Fabric, HAS_FABRIC, Wiring};
use super::shm::{ShmColl, segment_bytes};
use super::trace::record_shm;
use super::verbose::Explained;
use super::{CollChannel, Collective, Component, Fingerprint, Hierarchy, Locality, Member, Tuning};
use crate::comm::{buffer_of, wait_for_send};
use crate::{Comm, Lock, Mpi, NodeMemory, Result};

const CALLS_BEFORE_SHM: u8 = 3;

/// Bare metal runs one rank on each node, and has no room for code that it cannot use.
const SHM_SUPPORTED: bool = cfg!(not(target_os = "none"));

/// Sent in place of a segment's name by a rank that has no segment.
const NO_SEGMENT: [u32; 2] = [u32::MAX; 2];

pub(super) struct CollState {
    pub cache: Lock<ScheduleCache>,
    hierarchy: Option<Hierarchy>,
    wiring: Option<Wiring>,
    /// The latest calls that `coll_base_verbose` has explained.
    pub explained: Lock<Vec<Explained>>,
    /// Whether there are several ranks, all on this node.
    is_single_node: bool,
    shm: Lock<ShmState>,
}

enum ShmState {
    /// Not set up yet, after this many blocking calls.
    Deferred(u8),
    Ready {
        shm: Box<ShmColl>,
        _quota: ShmQuota,
    },
    Disabled,
}

/// How many more of a rank's communicators may have shared memory.
pub(crate) struct ShmBudget(pub Lock<u32>);

/// One unit of the [`ShmBudget`]. Dropping it gives it back.
struct ShmQuota(&'static ShmBudget);

impl ShmQuota {
    fn take(mpi: Mpi) -> Option<Self> {
        let budget = mpi.extension::<ShmBudget>()?;
        let mut left = budget.0.lock();
        *left = left.checked_sub(1)?;
        Some(Self(budget))
    }
}

impl Drop for ShmQuota {
    fn drop(&mut self) {
        *self.0.0.lock() += 1;
    }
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
        let wiring = fabric.and_then(|fabric| Wiring::new(fabric, members));
        Self { cache, hierarchy, wiring, explained: mpi.new_lock(Vec::new()), is_single_node, shm }
    }

    pub fn wiring(&self) -> Option<&Wiring> {
        self.wiring.as_ref().filter(|_| HAS_FABRIC)
    }

    /// [`Team::expects_shm`](super::Team) for a blocking `call`. It does not change for a reduction,
    /// whose bits depend on its algorithm.
    pub fn expects_shm(&self, tuning: &Tuning, call: &Collective) -> bool {
        self.wiring().is_some_and(|wiring| wiring.most_ranks() > 1)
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
            ShmState::Ready { shm, .. } if SHM_SUPPORTED => Some(work(shm)),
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
        let (mpi, channel) = (comm.mpi(), comm.channel());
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
        let peers: Box<[_]> = ranks.iter().map(|&rank| comm.group().members()[rank]).collect();
        // Shared memory is only usable if this rank can wake the others when they sleep.
        let quota = mpi.engine().wake_peers(&peers).then(|| ShmQuota::take(mpi)).flatten();
        let memory = agree_on_segment(comm, channel, &ranks, quota.is_some())?;
        if let Some((mut memory, _quota)) = memory.zip(quota) {
            memory.release_name();
            // SAFETY: the memory is new, has the right size, and was opened by just these peers.
            let shm = Box::new(unsafe { ShmColl::new(mpi, memory, peers) });
            *self.shm.lock() = ShmState::Ready { shm, _quota };
        }
        Ok(())
    }
}

/// Gives all of `ranks` the same segment, or gives none of them one.
///
/// ```text
/// first rank                each other rank
///     |--- segment's name ------>|    opens the segment
///     |<-- the name again -------|    NO_SEGMENT if it cannot, or is not willing
///     |--- the name again ------>|    NO_SEGMENT unless all have opened it
/// ```
fn agree_on_segment(
    comm: &Comm,
    channel: CollChannel,
    ranks: &[usize],
    is_willing: bool,
) -> Result<Option<Box<dyn NodeMemory>>> {
    let (mpi, first, others) = (comm.mpi(), ranks[0], &ranks[1..]);
    let send = |rank: usize, memory: &Option<Box<dyn NodeMemory>>| {
        let mut name = memory.as_ref().map_or(NO_SEGMENT, |memory| memory.name());
        // SAFETY: the send completes before `name` goes out of scope.
        let (to, data) = (Member::Local(rank), unsafe { buffer_of(&mut name) });
        wait_for_send(mpi, mpi.with_engine(|engine| channel.send(engine, comm, to, &data))?)
    };
    let receive = |rank: usize| {
        let mut name = NO_SEGMENT;
        // SAFETY: the receive completes before `name` is read.
        let (from, room) = (Member::Local(rank), unsafe { buffer_of(&mut name) });
        let request = mpi.with_engine(|engine| channel.receive(engine, comm, from, &room))?;
        mpi.wait_for(request).into_result()?;
        Result::Ok(Some(name).filter(|&name| is_willing && name != NO_SEGMENT))
    };
    if comm.rank() as usize != first {
        let memory = receive(first)?.and_then(|name| mpi.runtime().open_memory(name).ok());
        send(first, &memory)?;
        return Ok(receive(first)?.and(memory));
    }
    let create = || mpi.runtime().create_memory(segment_bytes(ranks.len())).ok();
    let memory = is_willing.then(create).flatten();
    others.iter().try_for_each(|&rank| send(rank, &memory))?;
    let all_have =
        others.iter().try_fold(true, |all, &rank| receive(rank).map(|it| all && it.is_some()))?;
    let memory = memory.filter(|_| all_have);
    others.iter().try_for_each(|&rank| send(rank, &memory)).map(|()| memory)
}

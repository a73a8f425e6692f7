//! What a communicator knows of where its ranks are, and the memory that those of a node share.
//!
//! That memory costs several system calls, so it is made only once it is likely to pay: at the
//! fourth blocking collective. But a reduction in it may round otherwise than one by messages, and
//! the same call should always give the same bits, so the first reduction has it made too.

use alloc::boxed::Box;
use alloc::vec::Vec;

use zerocopy::IntoBytes;

use super::commons::Commons;
use super::{CollChannel, Comm};
use crate::coll::{Collective, Component, Fingerprint, Level, Member, Recent, Spread};
use crate::{Buffer, Group, Lock, Mpi, NodeMemory, Result};

const CALLS_BEFORE_SHARING: u8 = 3;

/// Bare metal runs one rank a node, and has no room for code that it cannot use.
const CAN_SHARE: bool = cfg!(not(target_os = "none"));

/// Stands for the name of memory that could not be had.
const NO_MEMORY: [u32; 2] = [u32::MAX; 2];

pub(super) struct Neighbours {
    hierarchy: Option<Level>,
    /// Whether there are several ranks, and all on this node.
    are_all: bool,
    sharing: Lock<Sharing>,
}

enum Sharing {
    /// So many calls have been made without.
    NotYet(u8),
    In {
        commons: Box<Commons>,
        _permit: Permit,
    },
    Never,
}

/// Counts against the communicators that may share memory.
struct Permit(Mpi);

impl Permit {
    fn take(mpi: Mpi) -> Option<Self> {
        let mut left = mpi.shm_quota();
        *left = left.checked_sub(1)?;
        Some(Self(mpi))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *self.0.shm_quota() += 1;
    }
}

impl Neighbours {
    /// Those of an intracommunicator of `group`, or of an intercommunicator, which has none.
    pub fn new(mpi: Mpi, group: Option<&Group>) -> Self {
        let members = group.map_or(&[][..], Group::members);
        let places: Vec<_> =
            members.iter().map(|&it| (mpi.module_of(it), mpi.node_of(it))).collect();
        let are_all = places.len() > 1 && places.iter().all(|&place| place == places[0]);
        let tuning = &mpi.config().collectives;
        let nests = !are_all && tuning.allows(Component::Hierarchical);
        let hierarchy = nests.then(|| Level::of(&places)).flatten();
        let shares = (are_all || hierarchy.is_some()) && tuning.allows(Component::SharedMemory);
        let sharing = if CAN_SHARE && shares { Sharing::NotYet(0) } else { Sharing::Never };
        Self { hierarchy, are_all, sharing: mpi.new_lock(sharing) }
    }

    pub fn spread(&self, is_shared: bool) -> Spread<'_> {
        self.hierarchy.as_ref().map_or(Spread::Flat, |level| Spread::Nested { level, is_shared })
    }

    /// Whether the ranks of this node have their memory.
    pub fn are_sharing(&self) -> bool {
        CAN_SHARE && matches!(*self.sharing.lock(), Sharing::In { .. })
    }

    /// Does `work` in the memory of this node's ranks, if they have it.
    #[inline]
    pub fn with_commons<T>(&self, work: impl FnOnce(&mut Commons) -> T) -> Option<T> {
        // Only a thread that breaks the rule of one collective at a time can contend.
        match &mut *self.sharing.lock() {
            Sharing::In { commons, .. } if CAN_SHARE => Some(work(commons)),
            _ => None,
        }
    }

    /// Whether the time to make that memory has come with `call`.
    #[inline]
    pub fn are_due(&self, call: &Collective) -> bool {
        let Sharing::NotYet(calls) = *self.sharing.lock() else { return false };
        let rounds = call.reduction().is_some_and(|it| !it.is_user_defined());
        CAN_SHARE && call.family().is_some() && (rounds || calls >= CALLS_BEFORE_SHARING)
    }

    /// Counts a blocking call whose arguments have passed their checks, and so that all ranks make.
    #[inline]
    pub fn count_call(&self) {
        if let Sharing::NotYet(calls) = &mut *self.sharing.lock() {
            *calls = calls.saturating_add(1);
        }
    }
}

impl Comm {
    /// Runs `call` in shared memory, if that is all it takes.
    #[inline]
    pub(super) fn wholly_in_node(&self, call: &Collective) -> Option<Result<()>> {
        let neighbours = &self.0.neighbours;
        // It takes a tag too, or a rank that made another call in its place would be in step again
        // at its next.
        let run = |commons: &mut Commons| {
            let fingerprint = Fingerprint::of(call, self.rank() as usize);
            commons.run(call, fingerprint.with(self.next_tag() as u32).bits())
        };
        let (tuning, rank, size) = (&self.mpi().config().collectives, self.rank(), self.size());
        (neighbours.are_all && tuning.can_share(call, rank as usize, size as usize))
            .then(|| neighbours.with_commons(run))?
    }

    /// Has the ranks of each node make their memory, or agree to do without.
    #[cold]
    pub(super) fn begin_sharing(&self) -> Result<()> {
        let (neighbours, channel) = (&self.0.neighbours, self.channel());
        *neighbours.sharing.lock() = Sharing::Never;
        let ranks: Vec<_> = match &neighbours.hierarchy {
            Some(level) => level.node_of(self.rank() as usize).into(),
            None => (0..self.size() as usize).collect(),
        };
        if !(2..=Commons::MOST_RANKS).contains(&ranks.len()) {
            return Ok(());
        }
        let mpi = self.mpi();
        let peers: Box<[_]> = ranks.iter().map(|&rank| self.group().members()[rank]).collect();
        let permit = mpi.engine().wake_peers(&peers).then(|| Permit::take(mpi)).flatten();
        let memory = self.agree_on_memory(channel, &ranks, permit.is_some())?;
        if let Some((mut memory, permit)) = memory.zip(permit) {
            memory.release_name();
            // SAFETY: the memory is new, has that size, and was opened by just these peers.
            let commons = unsafe { Commons::new(mpi, memory, peers) };
            *neighbours.sharing.lock() =
                Sharing::In { commons: Box::new(commons), _permit: permit };
            // The schedules that it remembers would still send messages.
            *self.0.recent.lock() = Recent::default();
        }
        Ok(())
    }

    /// The first of `ranks` offers memory, the others say whether they have it, and it tells them
    /// whether all have.
    fn agree_on_memory(
        &self,
        channel: CollChannel,
        ranks: &[usize],
        is_willing: bool,
    ) -> Result<Option<Box<dyn NodeMemory>>> {
        let (mpi, first, others) = (self.mpi(), ranks[0], &ranks[1..]);
        let buffer = |name: &mut [u32; 2]| {
            let bytes = name.as_mut_bytes();
            // SAFETY: each use below has ended before its name goes.
            unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) }
        };
        let tell = |rank: usize, memory: &Option<Box<dyn NodeMemory>>| {
            let mut name = memory.as_ref().map_or(NO_MEMORY, |memory| memory.name());
            let (to, data) = (Member::Local(rank), buffer(&mut name));
            let send = mpi.with_engine(|engine| channel.send(engine, self, to, &data))?;
            send.map_or(Ok(()), |send| mpi.wait_for(send).into_result().map(drop))
        };
        let hear = |rank: usize| {
            let mut name = NO_MEMORY;
            let (from, room) = (Member::Local(rank), buffer(&mut name));
            let receive = mpi.with_engine(|engine| channel.receive(engine, self, from, &room))?;
            mpi.wait_for(receive).into_result()?;
            Result::Ok(Some(name).filter(|&name| is_willing && name != NO_MEMORY))
        };
        if self.rank() as usize != first {
            let memory = hear(first)?.and_then(|name| mpi.runtime().open_memory(name).ok());
            tell(first, &memory)?;
            return Ok(hear(first)?.and(memory));
        }
        let create = || mpi.runtime().create_memory(Commons::bytes(ranks.len())).ok();
        let memory = is_willing.then(create).flatten();
        others.iter().try_for_each(|&rank| tell(rank, &memory))?;
        let all_have =
            others.iter().try_fold(true, |all, &rank| hear(rank).map(|it| all && it.is_some()))?;
        let memory = memory.filter(|_| all_have);
        others.iter().try_for_each(|&rank| tell(rank, &memory)).map(|()| memory)
    }
}

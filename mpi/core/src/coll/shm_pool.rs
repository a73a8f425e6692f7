//! Where a communicator's shared memory comes from, and where it goes when that is freed.
//!
//! To make, map and unmap a segment costs as much as a thousand short collectives. So a rank keeps the
//! segments of the communicators that it freed last as *spares*, and a new communicator of the same
//! ranks carries on in one. Ranks free communicators at their own times, and must therefore agree
//! that all have the same spare:
//!
//! ```text
//! first rank                 each other rank
//!     |--- an offer ------------->|    finds that spare, or opens the new segment
//!     |<-- the offer again -------|    none if it cannot, or has no room
//!     |--- the offer again ------>|    none unless all have the segment
//! ```
//!
//! If they refuse a spare, the first rank offers a new segment next.

use alloc::boxed::Box;
use alloc::vec::Vec;

use k2mpi_btl::Peer;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::shm::{ShmColl, segment_bytes};
use super::{CollChannel, Member};
use crate::comm::{buffer_of, wait_for_send};
use crate::{Comm, Lock, Mpi, NodeMemory, Result};

/// Firmware has no room for this code, so there a node's ranks send each other messages.
pub(super) const SHM_SUPPORTED: bool = cfg!(not(target_os = "none"));

/// Enough for the few groups, such as a grid's rows and columns, that a program makes over and over.
const MOST_SPARES: usize = 4;

/// A rank's spares, and its limit on segments.
pub(crate) struct ShmPool(Lock<Pool>);

struct Pool {
    /// How many more communicators may have a segment. There are never more spares than this.
    room: usize,
    /// How many segments this rank has made.
    made: u64,
    /// The oldest first.
    spares: Vec<Segment>,
}

struct Segment {
    shm: Box<ShmColl>,
    /// Its steps are set only in a spare.
    offer: Offer,
}

/// What tells one segment from all others. It is all zeros for none.
#[derive(Clone, Copy, PartialEq, FromBytes, IntoBytes)]
#[repr(C)]
struct Offer {
    /// Its [`NodeMemory::name`], which its maker may have used before.
    name: [u32; 2],
    /// Its number among those that its maker has made, from 1.
    number: u64,
    /// The steps that have been taken in it, which are 0 only if it is new.
    steps: u64,
}

/// One communicator's place in the pool. Dropping it makes its segment a spare.
pub(super) struct ShmLease {
    pool: &'static ShmPool,
    segment: Option<Segment>,
}

impl ShmPool {
    pub fn new(mpi: Mpi) -> Self {
        let room = mpi.config().shm_communicators as usize;
        Self(mpi.new_lock(Pool { room, made: 0, spares: Vec::new() }))
    }

    fn lease(&'static self) -> Option<ShmLease> {
        let mut pool = self.0.lock();
        pool.room = pool.room.checked_sub(1)?;
        Some(ShmLease { pool: self, segment: None })
    }

    /// Takes the newest spare of `peers` that is `wanted`.
    fn take_spare(&self, peers: &[Peer], wanted: impl Fn(Offer) -> bool) -> Option<Segment> {
        let spares = &mut self.0.lock().spares;
        let index = spares.iter().rposition(|it| it.shm.peers() == peers && wanted(it.offer))?;
        Some(spares.remove(index))
    }
}

impl Pool {
    fn drop_excess(&mut self) {
        let excess = self.spares.len().saturating_sub(self.room.min(MOST_SPARES));
        self.spares.drain(..excess);
    }
}

impl ShmLease {
    /// Gives all of `ranks`, which share a node, the same segment, or gives none of them one.
    pub fn agree(comm: &Comm, channel: CollChannel, ranks: &[usize]) -> Result<Option<Self>> {
        let mpi = comm.mpi();
        let peers: Vec<_> = ranks.iter().map(|&rank| comm.group().members()[rank]).collect();
        // Shared memory is only usable if this rank can wake the others when they sleep.
        let can_wake = mpi.engine().wake_peers(&peers);
        let lease = mpi.extension().filter(|_| can_wake).and_then(ShmPool::lease);
        let pool = lease.as_ref().map(|lease| lease.pool);
        let agreement = Agreement { comm, channel, ranks, peers, pool };
        let segment = match comm.rank() as usize == ranks[0] {
            true => agreement.lead()?,
            false => agreement.follow()?,
        };
        Ok(lease.zip(segment).map(|(mut lease, segment)| {
            lease.pool.0.lock().drop_excess();
            lease.segment = Some(segment);
            lease
        }))
    }

    #[inline]
    pub fn shm(&mut self) -> Option<&mut ShmColl> {
        self.segment.as_mut().map(|segment| &mut *segment.shm)
    }
}

impl Drop for ShmLease {
    fn drop(&mut self) {
        if !SHM_SUPPORTED {
            return;
        }
        let mut pool = self.pool.0.lock();
        pool.room += 1;
        if let Some(Segment { shm, offer }) = self.segment.take()
            && let Some(steps @ 1..) = shm.clean_steps()
        {
            pool.spares.push(Segment { shm, offer: Offer { steps, ..offer } });
            pool.drop_excess();
        }
    }
}

/// One rank's part in the exchange of offers.
struct Agreement<'a> {
    comm: &'a Comm,
    channel: CollChannel,
    ranks: &'a [usize],
    peers: Vec<Peer>,
    /// `None` if this rank cannot take a segment.
    pool: Option<&'static ShmPool>,
}

impl Agreement<'_> {
    fn lead(&self) -> Result<Option<Segment>> {
        if let Some(spare) = self.pool.and_then(|pool| pool.take_spare(&self.peers, |_| true))
            && self.propose(Some(spare.offer))?
        {
            return Ok(Some(spare));
        }
        let new = self.pool.and_then(|pool| {
            let memory =
                self.comm.mpi().runtime().create_memory(segment_bytes(self.ranks.len())).ok()?;
            let mut pool = pool.0.lock();
            pool.made += 1;
            Some((Offer { name: memory.name(), number: pool.made, steps: 0 }, memory))
        });
        let is_taken = self.propose(new.as_ref().map(|it| it.0))?;
        Ok(new.filter(|_| is_taken).map(|(offer, memory)| self.start(offer, memory)))
    }

    /// Makes an offer, and returns whether all have taken it.
    fn propose(&self, offer: Option<Offer>) -> Result<bool> {
        let (others, mut verdict) = (&self.ranks[1..], offer);
        others.iter().try_for_each(|&rank| self.send(rank, offer))?;
        for &rank in others {
            verdict = verdict.and(self.receive(rank)?);
        }
        others.iter().try_for_each(|&rank| self.send(rank, verdict))?;
        Ok(verdict.is_some())
    }

    fn follow(&self) -> Result<Option<Segment>> {
        let mut offer = self.receive(self.ranks[0])?;
        if offer.is_some_and(|it| it.steps > 0) {
            let spare =
                self.pool.and_then(|it| it.take_spare(&self.peers, |own| Some(own) == offer));
            if self.answer(spare.as_ref().and(offer))? {
                return Ok(spare);
            }
            offer = self.receive(self.ranks[0])?;
        }
        let open = |offer: Offer| self.comm.mpi().runtime().open_memory(offer.name).ok();
        let memory = self.pool.and(offer).and_then(open);
        let is_taken = self.answer(memory.as_ref().and(offer))?;
        Ok(offer.zip(memory).filter(|_| is_taken).map(|(offer, memory)| self.start(offer, memory)))
    }

    /// Answers an offer, and returns whether all have taken it.
    fn answer(&self, taken: Option<Offer>) -> Result<bool> {
        self.send(self.ranks[0], taken)?;
        Ok(self.receive(self.ranks[0])?.is_some())
    }

    /// The segment in new `memory`, which all have opened.
    fn start(&self, offer: Offer, mut memory: Box<dyn NodeMemory>) -> Segment {
        memory.release_name();
        // SAFETY: the memory is new, has the right size, and was opened by just these peers.
        let shm = unsafe { ShmColl::new(self.comm.mpi(), memory, self.peers[..].into()) };
        Segment { shm: Box::new(shm), offer }
    }

    fn send(&self, rank: usize, offer: Option<Offer>) -> Result<()> {
        let (mpi, mut offer) = (self.comm.mpi(), [offer.unwrap_or_else(Offer::new_zeroed)]);
        // SAFETY: the send completes before `offer` goes out of scope.
        let (to, data) = (Member::Local(rank), unsafe { buffer_of(&mut offer) });
        wait_for_send(
            mpi,
            mpi.with_engine(|engine| self.channel.send(engine, self.comm, to, &data))?,
        )
    }

    fn receive(&self, rank: usize) -> Result<Option<Offer>> {
        let (mpi, mut offer) = (self.comm.mpi(), [Offer::new_zeroed()]);
        // SAFETY: the receive completes before `offer` is read.
        let (from, room) = (Member::Local(rank), unsafe { buffer_of(&mut offer) });
        let request =
            mpi.with_engine(|engine| self.channel.receive(engine, self.comm, from, &room))?;
        mpi.wait_for(request).into_result()?;
        Ok(Some(offer[0]).filter(|it| it.number > 0))
    }
}

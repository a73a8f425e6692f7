//! The algorithms. Each one builds a [`Schedule`] for one rank, and never communicates itself.
//!
//! On a known fabric, [`Schedule::new`] leaves a call to [`method`]. Otherwise it first offers it to
//! [`hierarchical`]. If that declines, the file for the call's family asks
//! [`selection`](super::selection) for a flat algorithm and builds it.

mod allgather;
mod alltoall;
mod barrier;
mod bcast;
mod gather;
mod hierarchical;
mod latency_tree;
mod method;
mod multi_tree;
mod neighbor;
mod recursive;
mod reduce;
mod scan;
mod streams;
mod tree;

use core::ops::{Deref, Range};

use super::fabric::{HAS_FABRIC, Method};
use super::schedule::BcastArgs;
use super::team::Role;
use super::{Algorithm, Blocks, Collective, Family, Fingerprint, Member, Schedule, Team};
use crate::{Buffer, Mpi, Result, ensure};

/// A schedule that is being built. Each family of algorithms adds its methods in its own file.
struct Builder<'a> {
    team: &'a Team<'a>,
    steps: &'a mut Schedule,
}

impl<'a> Deref for Builder<'a> {
    type Target = Team<'a>;

    fn deref(&self) -> &Team<'a> {
        self.team
    }
}

impl Builder<'_> {
    /// Copies the block that a rank sends to itself. A block that does not fit is sent as a message
    /// instead, so that it gives the usual truncation error and the rank still does the rest of its
    /// part.
    fn copy_own_block(&mut self, block: &Buffer, place: &Buffer) -> Result<()> {
        distinct(block, place)?;
        if block.size() <= place.size() {
            self.steps.copy(block, place);
        } else {
            self.steps.truncating_copy(Member::Local(self.rank), block, place);
        }
        Ok(())
    }

    /// The same, for a `place` that no other step uses, so that DMA can copy beside the messages.
    /// Returns whether it does.
    fn start_own_block(&mut self, block: &Buffer, place: &Buffer) -> Result<bool> {
        distinct(block, place)?;
        Ok(self.steps.start_dma_copy(block, place)
            || self.copy_own_block(block, place).map(|()| false)?)
    }

    /// Begins an `algorithm` whose messages are not simply the caller's blocks. By chance, their
    /// lengths might suit a rank that gave another count. So from here on, messages match only
    /// between ranks that chose the same algorithm and split their data into the same `shape`.
    fn begin(&mut self, algorithm: Algorithm, shape: impl IntoIterator<Item = usize>) {
        self.steps.is_exact = true;
        self.steps.refine_fingerprint([algorithm as usize].into_iter().chain(shape));
    }

    #[inline]
    fn choose(&mut self, family: Family, bytes: usize, unusable: Option<Algorithm>) -> Algorithm {
        *self.steps.algorithm.insert(self.team.tuning.choose(
            family,
            self.team.size,
            bytes,
            unusable,
        ))
    }

    #[inline]
    fn build(&mut self, call: &Collective) -> Result<()> {
        use Collective::*;
        match call {
            _ if self.by_locality(call)? => {}
            Barrier => self.barrier(),
            Bcast { data, root, .. } => self.bcast(data, self.role(*root)?)?,
            Gather { send, recv, root } => self.gather(send.as_ref(), recv, self.role(*root)?)?,
            Scatter { send, recv, root } => self.scatter(send, recv.as_ref(), self.role(*root)?)?,
            Allgather { send, recv } => self.allgather(send.as_ref(), recv)?,
            Alltoall { send, recv } => self.alltoall(send.as_ref(), recv)?,
            Reduce { send, recv, root, .. } => {
                self.reduce(send.as_ref(), recv, self.role(*root)?)?
            }
            Allreduce { send, recv, .. } => self.allreduce(send.as_ref(), recv)?,
            ReduceScatter { send, recv, counts, .. } => {
                self.reduce_scatter(send.as_ref(), recv, counts.as_deref())?;
            }
            Scan { send, recv, .. } => self.scan(send.as_ref(), recv)?,
            Exscan { send, recv, .. } => self.exscan(send.as_ref(), recv)?,
            NeighborAllgather { send, recv } => self.neighbor_allgather(send, recv)?,
            NeighborAlltoall { send, recv } => self.neighbor_alltoall(send, recv)?,
        }
        self.steps.wait();
        Ok(())
    }
}

impl Schedule {
    /// Builds the caller's part in `call`. Fails if the arguments do not suit `team` or each other.
    ///
    /// # Safety
    /// The buffers of a reduction must be arrays of its datatype. No receive buffer may overlap
    /// another buffer.
    #[inline]
    pub unsafe fn new(call: &Collective, team: &Team<'_>) -> Result<Self> {
        // SAFETY: passed on to the caller.
        unsafe { Self::with_dma(call, team, None) }
    }

    /// The same, with the rank whose `dma` is to serve the call. That changes no message to another.
    ///
    /// # Safety
    /// As for [`Schedule::new`].
    #[inline]
    pub(super) unsafe fn with_dma(
        call: &Collective,
        team: &Team<'_>,
        dma: Option<Mpi>,
    ) -> Result<Self> {
        let mut schedule = Self::for_call(call, team);
        schedule.dma = dma;
        let mut builder = Builder { team, steps: &mut schedule };
        match team.wiring {
            Some(_) if HAS_FABRIC => builder.build_on_fabric(call)?,
            _ => builder.build(call)?,
        }
        Ok(schedule)
    }

    /// A schedule that must never be run: neither `call`'s buffers nor its scratch memory are there.
    /// It is built by `method`, or else as the call would be.
    pub(super) fn without_data(
        call: &Collective,
        team: &Team<'_>,
        method: Option<Method>,
    ) -> Result<Self> {
        let mut schedule = Self::for_call(call, team);
        schedule.unbacked_scratch = Some(1 << 30);
        let mut builder = Builder { team, steps: &mut schedule };
        match method {
            Some(method) => builder.build_by(method, call)?,
            None => builder.build_on_fabric(call)?,
        }
        Ok(schedule)
    }

    #[inline]
    fn for_call(call: &Collective, team: &Team<'_>) -> Self {
        let mut schedule = Self::empty(Fingerprint::of(call, team.rank), call.reduction());
        if let Collective::Bcast { data, root, is_exact } = call {
            let (data, root, is_exact) = (data.clone(), *root, *is_exact);
            let is_on_fabric = team.wiring.is_some();
            let wiring_version = team.wiring.map_or(0, |it| it.version);
            schedule.bcast = Some(BcastArgs {
                data,
                root,
                is_exact,
                is_on_fabric,
                wiring_version,
                only_announces: false,
            });
        }
        schedule
    }
}

/// The range of units that `ranks` get when `total` units are divided evenly among `size` ranks.
fn share(total: usize, size: usize, ranks: Range<usize>) -> Range<usize> {
    let start = |rank: usize| rank * (total / size) + rank.min(total % size);
    start(ranks.start)..start(ranks.end)
}

#[inline]
fn distinct(send: &Buffer, recv: &Buffer) -> Result<()> {
    ensure!(
        !send.aliases(recv),
        Buffer,
        "the send and receive buffers are the same memory; use MPI_IN_PLACE"
    );
    Ok(())
}

//! Collective operations.
//!
//! A call is a value, a [`Collective`]. From that and the caller's place in its [`Team`] alone, an
//! algorithm builds a [`Schedule`], which the blocking, non-blocking and persistent forms all run.
//! Where ranks fall into nodes and modules, the algorithms nest. Blocking calls do their part
//! within a node in shared memory, with no messages.

mod allgather;
mod alltoall;
mod barrier;
mod bcast;
mod call;
mod fingerprint;
mod gather;
mod hierarchy;
mod hypercube;
mod neighbors;
mod nested;
mod recent;
mod reduce;
mod scan;
mod schedule;
mod tree;

use core::ops::{Deref, Range};

pub use crate::comm::CollChannel;
pub use crate::tuning::{Algorithm, Component, Family, Priorities, Tuning};
pub use call::{Blocks, Collective, Root};
pub use fingerprint::Fingerprint;
pub(crate) use fingerprint::{failed_at, mismatch};
pub use hierarchy::{Level, Spread};
pub(crate) use recent::{Recent, Signature};
pub use schedule::{Compute, Member, Schedule, Step};

use crate::topology::{Neighbors, Topology};
use crate::{Buffer, Reduction, Result, ensure, error};

/// All that an algorithm knows of a communicator.
#[derive(Clone, Copy, Debug)]
pub struct Team<'a> {
    /// The caller's rank in its group.
    pub rank: usize,
    /// The size of that group.
    pub size: usize,
    /// The size of the other group, if this is an intercommunicator.
    pub remote_size: Option<usize>,
    /// Its process topology.
    pub topology: Option<&'a Topology>,
    /// What lies between its ranks.
    pub spread: Spread<'a>,
    /// What the user has asked of the algorithms.
    pub tuning: &'a Tuning,
}

/// The caller's part in a rooted collective.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// In an intracommunicator with this root.
    Within(usize),
    /// The root of an intercommunicator.
    Root,
    /// In the group opposite this root.
    Facing(usize),
    /// In the root's group.
    Idle,
}

impl Team<'_> {
    /// How many processes a collective exchanges blocks with.
    #[inline]
    pub fn partners(&self) -> usize {
        self.remote_size.unwrap_or(self.size)
    }

    fn partner(&self, rank: usize) -> Member {
        if self.remote_size.is_some() { Member::Remote(rank) } else { Member::Local(rank) }
    }

    /// The rank `distance` places on, round the circle. `distance` is at most the size.
    fn ahead(&self, distance: usize) -> usize {
        let rank = self.rank + distance;
        if rank < self.size { rank } else { rank - self.size }
    }

    fn behind(&self, distance: usize) -> usize {
        self.ahead(self.size - distance)
    }

    /// The powers of two below the size.
    fn doublings(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.size.next_power_of_two().ilog2()).map(|power| 1 << power)
    }

    #[inline]
    fn choose(&self, family: Family, bytes: usize, unfit: Option<Algorithm>) -> Algorithm {
        self.tuning.choose(family, self.size, bytes, unfit)
    }

    /// Whether the caller is `root`.
    #[inline]
    pub fn is_root(&self, root: Root) -> bool {
        root == if self.remote_size.is_some() { Root::Caller } else { Root::Rank(self.rank) }
    }

    /// The caller's neighbours. Fails if there is no topology.
    pub fn neighbors(&self) -> Result<Neighbors> {
        let topology = self.topology.ok_or_else(|| {
            error!(Topology, "a neighbourhood collective needs a communicator with a topology")
        })?;
        Ok(topology.neighbors(self.rank))
    }

    fn role(&self, root: Root) -> Result<Role> {
        let last = self.partners() - 1;
        match (root, self.remote_size) {
            (Root::Rank(root), _) if root > last => {
                Err(error!(Root, "the root is {root}, but must be a rank from 0 to {last}"))
            }
            (Root::Rank(root), None) => Ok(Role::Within(root)),
            (Root::Rank(root), Some(_)) => Ok(Role::Facing(root)),
            (Root::Caller, Some(_)) => Ok(Role::Root),
            (Root::Sibling, Some(_)) => Ok(Role::Idle),
            (_, None) => {
                Err(error!(Root, "an intracommunicator's root is a rank from 0 to {last}"))
            }
        }
    }

    fn not_in_place<'b, T>(&self, buffer: Option<&'b T>) -> Result<&'b T> {
        buffer.ok_or_else(|| error!(Buffer, "nothing works in place on an intercommunicator"))
    }
}

/// A schedule in the making. Each family of algorithms adds its methods in a file of its own.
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
    /// Moves the block that a rank has for itself. One that does not fit goes as a message, so that
    /// it is truncated like any other and the rank still does the rest of its part.
    fn keep(&mut self, block: &Buffer, place: &Buffer) -> Result<()> {
        distinct(block, place)?;
        if block.size() <= place.size() {
            self.steps.copy(block, place);
        } else {
            self.steps.overfill(Member::Local(self.rank), block, place);
        }
        Ok(())
    }

    /// Begins an `algorithm` whose messages are not simply the caller's blocks. Their lengths might
    /// fit those of a rank with another count by chance, so only ranks that have chosen the same
    /// algorithm, and cut their data into the same `shape`, get them.
    fn cut(&mut self, algorithm: Algorithm, shape: impl IntoIterator<Item = usize>) {
        self.steps.set_exact();
        self.steps.refine([algorithm as usize].into_iter().chain(shape));
    }

    #[inline]
    fn reducing(&mut self, reduction: &Reduction) -> &mut Self {
        self.steps.set_reduction(reduction);
        self
    }

    #[inline]
    fn build(&mut self, call: &Collective) -> Result<()> {
        use Collective::*;
        match call {
            _ if self.by_locality(call)? => {}
            Barrier => self.barrier(),
            Bcast { data, root } => self.bcast(data, self.role(*root)?)?,
            Gather { send, recv, root } => self.gather(send.as_ref(), recv, self.role(*root)?)?,
            Scatter { send, recv, root } => self.scatter(send, recv.as_ref(), self.role(*root)?)?,
            Allgather { send, recv } => self.allgather(send.as_ref(), recv)?,
            Alltoall { send, recv } => self.alltoall(send.as_ref(), recv)?,
            Reduce { send, recv, reduction, root } => {
                let role = self.role(*root)?;
                self.reducing(reduction).reduce(send.as_ref(), recv, role)?;
            }
            Allreduce { send, recv, reduction } => {
                self.reducing(reduction).allreduce(send.as_ref(), recv)?;
            }
            ReduceScatter { send, recv, counts, reduction } => {
                self.reducing(reduction).reduce_scatter(send.as_ref(), recv, counts.as_deref())?;
            }
            Scan { send, recv, reduction } => self.reducing(reduction).scan(send.as_ref(), recv)?,
            Exscan { send, recv, reduction } => {
                self.reducing(reduction).exscan(send.as_ref(), recv)?
            }
            NeighborAllgather { send, recv } => self.neighbor_allgather(send, recv)?,
            NeighborAlltoall { send, recv } => self.neighbor_alltoall(send, recv)?,
        }
        self.steps.wait();
        Ok(())
    }
}

impl Schedule {
    /// The caller's part in `call`. Fails if the arguments do not suit `team` or each other.
    ///
    /// # Safety
    /// The buffers of a reduction must be arrays of its datatype. No buffer that is received into
    /// may overlap another.
    #[inline]
    pub unsafe fn new(call: &Collective, team: &Team<'_>) -> Result<Self> {
        let mut schedule = Self::empty(Fingerprint::of(call, team.rank));
        Builder { team, steps: &mut schedule }.build(call)?;
        Ok(schedule)
    }
}

/// The units that `ranks` get when `total` are shared among `size` ranks as evenly as can be.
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

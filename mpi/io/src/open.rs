//! What a file is opened with: a mode, and hints.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use k2mpi_core::{Comm, Result, ensure};

use crate::Opening;
use crate::two_phase::Plan;

/// The standard's `amode`: a sum of the constants here, which have the values of its ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(pub i32);

#[expect(missing_docs, reason = "the standard's")]
impl Mode {
    pub const APPEND: i32 = 1;
    pub const CREATE: i32 = 2;
    pub const DELETE_ON_CLOSE: i32 = 4;
    pub const EXCL: i32 = 8;
    pub const RDONLY: i32 = 16;
    pub const RDWR: i32 = 32;
    pub const SEQUENTIAL: i32 = 64;
    pub const UNIQUE_OPEN: i32 = 128;
    pub const WRONLY: i32 = 256;

    /// Whether any of `bits` is set.
    pub(crate) fn has(self, bits: i32) -> bool {
        self.0 & bits != 0
    }

    pub(crate) fn check(self) -> Result<()> {
        let Self(bits) = self;
        ensure!((0..2 * Self::WRONLY).contains(&bits), Amode, "amode is {bits}, which is no mode");
        ensure!(
            (bits & (Self::RDONLY | Self::RDWR | Self::WRONLY)).count_ones() == 1,
            Amode,
            "amode must have just one of MPI_MODE_RDONLY, MPI_MODE_RDWR and MPI_MODE_WRONLY"
        );
        ensure!(
            !(self.has(Self::RDONLY) && self.has(Self::CREATE | Self::EXCL)),
            Amode,
            "MPI_MODE_RDONLY cannot go with MPI_MODE_CREATE or MPI_MODE_EXCL"
        );
        ensure!(
            !(self.has(Self::RDWR) && self.has(Self::SEQUENTIAL)),
            Amode,
            "MPI_MODE_RDWR cannot go with MPI_MODE_SEQUENTIAL"
        );
        Ok(())
    }

    /// Only the `first` rank to open a file may create it.
    pub(crate) fn opening(self, first: bool, permissions: u32) -> Opening {
        let creates = first && self.has(Self::CREATE);
        Opening {
            read: !self.has(Self::WRONLY),
            write: !self.has(Self::RDONLY),
            create: creates.then_some(permissions),
            exclusive: creates && self.has(Self::EXCL),
        }
    }
}

/// The hints for two-phase I/O. Rank 0's values apply to all ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// Forces collective buffering on or off. `None` uses it when it pays.
    pub buffering: Option<bool>,
    /// The size of an aggregator's buffer: the bytes of the file that it handles in a round.
    pub block: u32,
    /// How many ranks aggregate, or 0 for the default.
    pub aggregators: u32,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { buffering: None, block: 1 << 20, aggregators: 0 }
    }
}

impl Tuning {
    pub(crate) fn encode(self) -> [u32; 3] {
        [self.buffering.map_or(2, u32::from), self.block, self.aggregators]
    }

    /// The plan for what [`encode`](Self::encode) gave. By default each node has an aggregator, but
    /// there are at least as many as one K2H has cores.
    pub(crate) fn plan([buffering, block, aggregators]: [u32; 3], comm: &Comm) -> Plan {
        let (mpi, members) = (comm.mpi(), comm.group().members());
        let mut ranks: Vec<_> = (0..members.len()).collect();
        ranks.sort_by_key(|&rank| mpi.node_of(members[rank]));
        let wanted = if aggregators == 0 { nodes(comm).max(4) } else { aggregators as usize };
        let count = wanted.min(ranks.len());
        Plan {
            aggregators: (0..count).map(|place| ranks[place * ranks.len() / count]).collect(),
            block: block.clamp(1, 1 << 28),
            forced: (buffering < 2).then_some(buffering == 1),
        }
    }
}

pub(crate) fn nodes(comm: &Comm) -> usize {
    let names = comm.group().members().iter().map(|&peer| comm.mpi().node_of(peer));
    names.collect::<BTreeSet<_>>().len()
}

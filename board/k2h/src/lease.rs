//! Leases: how a node's DMA memory, EDMA channels and LSUs are divided among ranks.

use core::ops::{Deref, Range};

use k2mpi_bus::{Bus, DmaMemory};
use k2mpi_edma::{CHANNELS, Channel, Queue, SETS};
use k2mpi_srio::LSUS;

use crate::arena::{LEASES, RELAY_HALF_BYTES};
use crate::segments::BUFFER_SEGMENTS;
use crate::{Board, Error};

/// A node's memory, relay space and EDMA channels are divided into this many equal shares.
pub const SHARES: u8 = 64;

/// The shares of one rank by default. That is just under 7 MiB, and allows two jobs of four ranks.
pub const RANK_SHARES: u8 = 8;

/// The sole right to use some of a node's [`Resources`], and the bus that keeps them mapped. Its
/// memory holds whatever the last user left.
///
/// There is only ever one, since its holder hands out references into that memory:
///
/// ```compile_fail,E0277
/// fn twice<B: Clone>(lease: &k2mpi_k2h::Lease<B>) -> k2mpi_k2h::Lease<B> {
///     k2mpi_k2h::Lease::<B>::clone(lease)
/// }
/// ```
#[derive(Debug)]
pub struct Lease<B> {
    bus: B,
    resources: Resources,
}

impl<B: Bus> Lease<B> {
    /// Takes `resources` on the node of `bus`.
    ///
    /// # Safety
    /// They must come from [`Resources::of`], but for the choice of LSU. Until `bus` is dropped, no
    /// process or master may use them unless the lease's holder has asked it to.
    pub unsafe fn new(bus: B, resources: Resources) -> Self {
        Self { bus, resources }
    }

    /// The node's bus.
    pub fn bus(&self) -> &B {
        &self.bus
    }

    /// The `len` bytes at `offset` in the arena, if they are all leased.
    pub fn part(&self, offset: u32, len: u32) -> Option<DmaMemory<'_>> {
        let is_leased = self.memory.start <= offset && offset.checked_add(len)? <= self.memory.end;
        // SAFETY: only what is leased leaves here.
        unsafe { self.bus.arena() }.slice(offset, len).filter(|_| is_leased)
    }

    /// Takes the lease apart. The caller keeps the right to the resources while it keeps the bus.
    pub fn into_parts(self) -> (B, Resources) {
        (self.bus, self.resources)
    }
}

impl<B> Deref for Lease<B> {
    type Target = Resources;

    fn deref(&self) -> &Resources {
        &self.resources
    }
}

/// Names the hardware that makes up some of a node's [`SHARES`]. It takes a [`Lease`] to use it.
///
/// Disjoint shares have nothing in common, except that they may share an LSU through its lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resources {
    /// Offsets in the node's arena.
    pub memory: Range<u32>,
    /// Offsets in the relay space that this node writes, in either of its neighbours.
    pub relay: Range<u32>,
    /// The [buffer segments](crate::segments) that this node uses, in either of its neighbours.
    pub segments: Range<u8>,
    /// The EDMA queue.
    pub queue: Queue,
    /// The EDMA channels, if any.
    pub channels: Range<u8>,
    /// Their PaRAM sets, equally many for each.
    pub sets: Range<u16>,
    /// The LSU.
    pub lsu: u8,
}

impl Resources {
    /// The resources that make up `shares`.
    pub fn of(shares: Range<u8>, board: &Board) -> Result<Self, Error> {
        if shares.is_empty() || shares.end > SHARES {
            return Err(Error::Shares(shares.start, shares.end));
        }
        let queue = board.check()?;
        let part = |whole: usize| {
            let bound = |share: u8| (whole as u64 * u64::from(share) / u64::from(SHARES)) as u32;
            bound(shares.start)..bound(shares.end)
        };
        let (memory, channels) = (part(LEASES.len()), part(board.edma_channels.len()));
        let sets_each = board.edma_sets.len().checked_div(board.edma_channels.len()).unwrap_or(0);
        let channel = |index: u32| board.edma_channels.start + index as u8;
        let set = |index: u32| board.edma_sets.start + index as u16 * sets_each as u16;
        // Rounded up, so that the first leases, which most jobs get, have the most.
        let segment = |share: u8| {
            let before = (BUFFER_SEGMENTS.len() * usize::from(share)).div_ceil(SHARES.into());
            BUFFER_SEGMENTS.start + before as u8
        };
        let turn = usize::from(shares.start) / shares.len();
        Ok(Self {
            memory: LEASES.start + memory.start..LEASES.start + memory.end,
            relay: part(RELAY_HALF_BYTES as usize),
            segments: segment(shares.start)..segment(shares.end),
            queue,
            channels: channel(channels.start)..channel(channels.end),
            sets: set(channels.start)..set(channels.end),
            lsu: board.rank_lsus().cycle().nth(turn).expect("the board was checked"),
        })
    }

    /// Whether every resource named exists and may be leased.
    pub fn is_sound(&self) -> bool {
        let within = |part: &Range<u32>, whole: Range<u32>| {
            whole.start <= part.start
                && part.start <= part.end
                && part.end <= whole.end
                && part.start.is_multiple_of(4096)
        };
        within(&self.memory, LEASES)
            && within(&self.relay, 0..RELAY_HALF_BYTES)
            && self.segments.clone().all(|index| BUFFER_SEGMENTS.contains(&index))
            && self.channels.end <= CHANNELS
            && self.sets.end <= SETS
            && self.lsu < LSUS
    }

    /// Each EDMA channel, with its sets.
    pub fn edma_channels(&self) -> impl Iterator<Item = Channel> {
        let each = self.sets.len().checked_div(self.channels.len()).unwrap_or(0) as u16;
        let first = self.sets.start;
        (0..).zip(self.channels.clone()).map(move |(index, number)| Channel {
            number,
            sets: first + index * each..first + (index + 1) * each,
        })
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    fn leases(each: u8, board: &Board) -> Vec<Resources> {
        (0..SHARES / each)
            .map(|rank| Resources::of(rank * each..(rank + 1) * each, board).unwrap())
            .collect()
    }

    #[test]
    fn neighbouring_leases_abut_and_stay_within_the_boards_bounds() {
        let board = Board { edma_channels: 40..50, edma_sets: 100..135, ..Board::default() };
        for each in [1, 2, 8, 16] {
            let leases = leases(each, &board);
            for pair in leases.windows(2) {
                assert_eq!(pair[0].memory.end, pair[1].memory.start);
                assert_eq!(pair[0].relay.end, pair[1].relay.start);
                assert_eq!(pair[0].segments.end, pair[1].segments.start);
                assert_eq!(pair[1].memory.start % 4096, 0);
            }
            let channels = leases.iter().flat_map(Resources::edma_channels);
            assert!(channels.eq(
                (0..10).map(|n| Channel { number: 40 + n as u8, sets: 100 + 3 * n..103 + 3 * n })
            ));
            assert_eq!(leases[0].memory.start..leases.last().unwrap().memory.end, LEASES);
        }
    }

    #[test]
    fn every_usual_lease_has_a_buffer_segment() {
        let leases = leases(RANK_SHARES, &Board::default());
        assert!(leases.iter().all(|lease| lease.is_sound() && !lease.segments.is_empty()));
    }

    #[test]
    fn ranks_share_an_lsu_only_when_none_is_free() {
        let lsus = leases(RANK_SHARES, &Board::default()).into_iter().map(|lease| lease.lsu);
        assert!(lsus.eq([1, 2, 3, 4, 5, 6, 7, 1]));
    }

    #[test]
    fn the_owners_lsu_is_never_leased() {
        let board = Board { lsus: 1..4, owner_lsu: 2, ..Board::default() };
        assert!(leases(16, &board).into_iter().map(|lease| lease.lsu).eq([1, 3, 1, 3]));
        assert!(matches!(
            Resources::of(0..8, &Board { lsus: 2..3, ..board }),
            Err(Error::Board(_))
        ));
    }

    #[test]
    fn what_a_node_lacks_is_refused() {
        assert_eq!(Resources::of(60..65, &Board::default()), Err(Error::Shares(60, 65)));
        assert_eq!(Resources::of(3..3, &Board::default()), Err(Error::Shares(3, 3)));
        let board = Board { edma_queue: 2, ..Board::default() };
        assert!(matches!(Resources::of(0..8, &board), Err(Error::Board(_))));
    }
}

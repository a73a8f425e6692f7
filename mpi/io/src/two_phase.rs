//! Collective access by two-phase I/O, also called collective buffering.
//!
//! The ranks first exchange the bounds of their ranges. If the ranges do not interleave, or their
//! runs are long, each rank accesses the file independently. Otherwise some ranks act as
//! *aggregators*, and the access proceeds in rounds. In a round, each aggregator has one block of
//! the file, which it writes around the block's gaps, or reads with one call.
//!
//! ```text
//! each rank                                   each aggregator
//!     |--- number of stripes in the block -------->|
//!     |--- the stripes --------------------------->|
//!     |--- data (for a write) -------------------->| writes the block
//!     |<-------------------- data (for a read) ----| after reading the block
//!     |<----- allgather: lowest offset left ------>| the next round starts there
//! ```

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::iter;
use core::ops::Range;

use k2mpi_core::Result;
use k2mpi_core::datatype::Runs;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::exchange::Exchange;
use crate::storage::in_batches;
use crate::transfer::Transfer;
use crate::{Direction, Storage, independent};

/// Runs of this length gain nothing from aggregation.
const LONG_RUN: u64 = 256 << 10;

/// Blocks start at multiples of this, so that no two aggregators share a page.
const PAGE: u64 = 4 << 10;

/// A small access is not spread over aggregators in blocks smaller than this.
const LEAST_BLOCK: u64 = 64 << 10;

/// How a file's collective accesses are made. Every rank has the same plan.
pub struct Plan {
    /// The aggregators' ranks.
    pub aggregators: Vec<usize>,
    /// The most bytes of the file that an aggregator handles in a round.
    pub block: u32,
    /// Whether to aggregate always or never, rather than when it pays.
    pub forced: Option<bool>,
}

/// What each rank tells the others about its transfer: the offsets that enclose it, and two flags.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct RangeSummary {
    start: u64,
    end: u64,
    has_short_runs: u32,
    /// 1 if the transfer's offsets do not ascend, which rules aggregation out.
    steps_back: u32,
}

/// Runs within a block, as in [`k2mpi_core::datatype::Stripe`].
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Stripe {
    offset: u32,
    len: u32,
    count: u32,
    stride: u32,
}

/// One rank's share of one block.
#[derive(Default)]
struct Share {
    positions: Range<u64>,
    stripes: Vec<Stripe>,
}

/// One rank's part in a collective access.
pub struct CollectiveAccess {
    pub storage: Arc<dyn Storage>,
    pub plan: Arc<Plan>,
    pub direction: Direction,
    pub atomic: bool,
}

impl CollectiveAccess {
    /// Reads or writes the transfer's range, and returns the size of that data in memory. A rank
    /// whose arguments were wrong still takes part, so that all ranks fail together.
    pub async fn run(self, exchange: Exchange, mut transfer: Result<Transfer>) -> Result<u64> {
        let mut mine = transfer.as_mut().ok().filter(|it| !it.range.is_empty());
        let summaries = exchange.allgather(RangeSummary::of(mine.as_deref())).await;
        let moved = match (self.region_to_aggregate(summaries), &mut mine) {
            (Some(region), _) => self.aggregate(&exchange, region, mine).await,
            (None, Some(mine)) => {
                independent::perform(&*self.storage, self.direction, mine, self.atomic)
            }
            (None, None) => Ok(()),
        };
        exchange.agree(moved.and(transfer).and_then(|it| it.finish(self.direction))).await
    }

    /// The offsets that enclose all ranks' transfers, or `None` if the ranks are to access the file
    /// independently.
    fn region_to_aggregate(&self, mut summaries: Vec<RangeSummary>) -> Option<Range<u64>> {
        summaries.retain(|it| it.start < it.end);
        summaries.sort_unstable_by_key(|it| it.start);
        let pays = summaries.windows(2).any(|pair| pair[1].start < pair[0].end)
            && summaries.iter().any(|it| it.has_short_runs != 0);
        let possible = !self.atomic && summaries.iter().all(|it| it.steps_back == 0);
        let region = summaries.first()?.start..summaries.iter().map(|it| it.end).max()?;
        (possible && self.plan.forced.unwrap_or(pays)).then_some(region)
    }

    async fn aggregate(
        &self,
        exchange: &Exchange,
        region: Range<u64>,
        mut mine: Option<&mut Transfer>,
    ) -> Result<()> {
        let aggregators = &self.plan.aggregators;
        let even = (region.end - region.start).div_ceil(aggregators.len() as u64);
        let size = even.max(LEAST_BLOCK).min(self.plan.block.into()).next_multiple_of(PAGE);
        let place = aggregators.iter().position(|&rank| rank == exchange.rank());
        let mut buffer = CollectiveBuffer::new(if place.is_some() { size as usize } else { 0 });
        let mut left = mine.as_ref().map_or(0..0, |it| it.range.clone());
        let (mut next, mut result) = (region.start, Ok(()));
        while next < region.end {
            let start_of = |place: usize| (next - next % PAGE).saturating_add(place as u64 * size);
            let share = |place| match &mine {
                Some(mine) => Share::take(mine, &mut left, start_of(place), size),
                None => Share::default(),
            };
            let shares: Vec<_> = (0..aggregators.len()).map(share).collect();
            buffer.start = start_of(place.unwrap_or(0));
            let theirs = self.exchange_stripes(exchange, &shares, place.is_some()).await;
            let round = Round { of: self, exchange, shares, theirs, buffer: &mut buffer };
            result = result.and(match self.direction {
                Direction::Read => round.read(mine.as_deref_mut()).await,
                Direction::Write => round.write(mine.as_deref()).await,
            });
            // The next round starts at the lowest byte that is left, so holes cost nothing.
            let lowest = mine
                .as_ref()
                .filter(|_| !left.is_empty())
                .map(|it| it.view.tiling.offset(left.start));
            let all = exchange.allgather(lowest.unwrap_or(u64::MAX)).await;
            next = all.into_iter().fold(u64::MAX, u64::min);
        }
        result
    }

    /// Sends each aggregator the stripes of this rank's share of its block. An aggregator gets back
    /// the stripes of every rank.
    async fn exchange_stripes(
        &self,
        exchange: &Exchange,
        shares: &[Share],
        is_aggregator: bool,
    ) -> Vec<Vec<Stripe>> {
        let to = || self.plan.aggregators.iter().copied();
        let lengths: Vec<_> = shares.iter().map(|it| it.stripes.len() as u32).collect();
        let mut expected = vec![0u32; if is_aggregator { exchange.size() } else { 0 }];
        let sends = to().zip(lengths.iter().map(IntoBytes::as_bytes));
        let receives = expected.iter_mut().map(IntoBytes::as_mut_bytes).enumerate();
        exchange.sendrecv(sends.collect(), receives.collect()).await;

        let room = |&len: &u32| vec![Stripe::new_zeroed(); len as usize];
        let mut theirs: Vec<_> = expected.iter().map(room).collect();
        let sends = to().zip(shares.iter().map(|it| it.stripes.as_bytes()));
        let receives = theirs.iter_mut().map(|it| it.as_mut_bytes()).enumerate();
        exchange.sendrecv(sends.collect(), receives.collect()).await;
        theirs
    }
}

impl RangeSummary {
    fn of(transfer: Option<&Transfer>) -> Self {
        let Some(Transfer { view, range, .. }) = transfer else { return Self::new_zeroed() };
        let Range { start, end } = view.span(range);
        // The first run may be partial, so sample the second too.
        let sample = view.runs(range.clone()).take(2).map(|run| run.end - run.start).max();
        let (has_short_runs, steps_back) = (sample < Some(LONG_RUN), !view.ascends(range));
        Self { start, end, has_short_runs: has_short_runs.into(), steps_back: steps_back.into() }
    }
}

impl Share {
    /// Takes from `left` what lies in the block of `size` bytes at `start`.
    fn take(transfer: &Transfer, left: &mut Range<u64>, start: u64, size: u64) -> Self {
        let positions = transfer.view.below(start.saturating_add(size), left.clone());
        left.start = positions.end;
        let stripes = transfer.view.tiling.stripes(positions.clone()).map(|it| Stripe {
            offset: (it.offset - start) as u32,
            len: it.len as u32,
            count: it.count as u32,
            stride: it.stride as u32,
        });
        Self { stripes: stripes.collect(), positions }
    }

    fn len(&self) -> usize {
        (self.positions.end - self.positions.start) as usize
    }
}

/// Calls `visit` with each stripe's place in the block and in the share's packed bytes.
#[inline]
fn for_each_stripe(stripes: &[Stripe], mut visit: impl FnMut(Runs, Range<usize>)) {
    let mut packed = 0;
    for &Stripe { offset, len, count, stride } in stripes {
        let (len, count) = (len as usize, count as usize);
        let runs = Runs { offset: offset as isize, len, count, stride: stride as isize };
        visit(runs, packed..packed + len * count);
        packed += len * count;
    }
}

/// A buffer for the bytes of each rank's share.
fn room_for(shares: &[Vec<Stripe>]) -> Vec<Vec<u8>> {
    let len = |stripes: &[Stripe]| stripes.iter().map(|it| (it.len * it.count) as usize).sum();
    shares.iter().map(|stripes| vec![0; len(stripes)]).collect()
}

/// An aggregator's copy of its block of the file.
struct CollectiveBuffer {
    start: u64,
    bytes: Vec<u8>,
    marks: Marks,
}

/// A bit for each byte of a block, which is set if the byte is to be written.
struct Marks(Vec<u64>);

impl Marks {
    #[inline]
    fn add(&mut self, Runs { offset, len, count, stride }: Runs) {
        for start in (0..count as isize).map(|run| (offset + run * stride) as usize) {
            let (first, last) = (start / 64, (start + len - 1) / 64);
            let (from, to) = (u64::MAX << (start % 64), u64::MAX >> (63 - (start + len - 1) % 64));
            if first == last {
                self.0[first] |= from & to;
            } else {
                self.0[first] |= from;
                self.0[first + 1..last].fill(u64::MAX);
                self.0[last] |= to;
            }
        }
    }

    /// The first byte from `start` on whose mark equals `marked`.
    #[inline]
    fn find(&self, start: usize, marked: bool) -> Option<usize> {
        let words = self.0.iter().enumerate().skip(start / 64);
        let mut words = words.map(|(index, &word)| (index, if marked { word } else { !word }));
        words.find_map(|(index, word)| {
            let word = word & u64::MAX << start.saturating_sub(index * 64);
            (word != 0).then(|| index * 64 + word.trailing_zeros() as usize)
        })
    }

    /// The marked runs, if the block starts at offset `origin`.
    fn runs(&self, origin: u64) -> impl Iterator<Item = Range<u64>> {
        let mut end = 0;
        iter::from_fn(move || {
            let start = self.find(end, true)?;
            end = self.find(start, false).unwrap_or(self.0.len() * 64);
            Some(origin + start as u64..origin + end as u64)
        })
    }
}

impl CollectiveBuffer {
    fn new(size: usize) -> Self {
        Self { start: 0, bytes: vec![0; size], marks: Marks(vec![0; size / 64]) }
    }

    /// Writes the marked bytes, and clears the marks.
    fn flush(&mut self, storage: &dyn Storage) -> Result<()> {
        let Some(first) = self.marks.find(0, true) else { return Ok(()) };
        let span = self.start + first as u64..self.start.saturating_add(self.bytes.len() as u64);
        let place = |offset: u64| (offset - self.start) as usize;
        let written = storage.access(Direction::Write, span, false, &mut || {
            in_batches(self.marks.runs(self.start), |runs, len| {
                // Close the gaps, since a write takes its bytes packed.
                let mut end = place(runs[0].end);
                for run in &runs[1..] {
                    self.bytes.copy_within(place(run.start)..place(run.end), end);
                    end += (run.end - run.start) as usize;
                }
                storage.write(runs, &self.bytes[end - len..end])
            })
        });
        self.marks.0.fill(0);
        written
    }

    /// Reads the part of the block that the shares span, gaps included.
    fn load(&mut self, storage: &dyn Storage, shares: &[Vec<Stripe>]) -> Result<()> {
        let end_of = |it: &Stripe| it.offset + (it.count - 1) * it.stride + it.len;
        let start = shares.iter().filter_map(|it| Some(it.first()?.offset)).min();
        let end = shares.iter().filter_map(|it| it.last().map(end_of)).max();
        let Some((start, end)) = start.zip(end) else { return Ok(()) };
        let span = self.start + u64::from(start)..self.start + u64::from(end);
        let room = &mut self.bytes[start as usize..end as usize];
        storage.access(Direction::Read, span.clone(), false, &mut || {
            let got = storage.read(span.start, room)?;
            k2mpi_core::ensure!(got == room.len(), Io, "the file shrank while it was being read");
            Ok(())
        })
    }
}

/// One round: a block for each aggregator. An aggregator whose file access fails still takes part
/// in the exchange.
struct Round<'a> {
    of: &'a CollectiveAccess,
    exchange: &'a Exchange,
    /// This rank's share of each aggregator's block.
    shares: Vec<Share>,
    /// If this rank is an aggregator, each rank's share of its block.
    theirs: Vec<Vec<Stripe>>,
    buffer: &'a mut CollectiveBuffer,
}

impl Round<'_> {
    async fn write(self, mine: Option<&Transfer>) -> Result<()> {
        let bytes_of = |share: &Share| mine.map(|it| it.bytes(&share.positions));
        let outgoing: Vec<_> =
            self.shares.iter().map(|it| bytes_of(it).unwrap_or_default()).collect();
        let mut incoming = room_for(&self.theirs);
        let sends = self.of.plan.aggregators.iter().copied().zip(outgoing.iter().map(|it| &**it));
        let receives = incoming.iter_mut().map(Vec::as_mut_slice).enumerate();
        self.exchange.sendrecv(sends.collect(), receives.collect()).await;

        for (stripes, bytes) in self.theirs.iter().zip(&incoming) {
            for_each_stripe(stripes, |runs, packed| {
                runs.unpack(&mut self.buffer.bytes, &bytes[packed]);
                self.buffer.marks.add(runs);
            });
        }
        self.buffer.flush(&*self.of.storage)
    }

    async fn read(self, mine: Option<&mut Transfer>) -> Result<()> {
        let loaded = self.buffer.load(&*self.of.storage, &self.theirs);
        let mut outgoing = room_for(&self.theirs);
        for (stripes, bytes) in self.theirs.iter().zip(&mut outgoing) {
            for_each_stripe(stripes, |runs, packed| {
                runs.pack(&self.buffer.bytes, &mut bytes[packed])
            });
        }

        let mut incoming: Vec<_> = self.shares.iter().map(|share| vec![0; share.len()]).collect();
        let from = self.of.plan.aggregators.iter().copied();
        let sends = outgoing.iter().map(Vec::as_slice).enumerate();
        let receives = from.zip(incoming.iter_mut().map(Vec::as_mut_slice));
        self.exchange.sendrecv(sends.collect(), receives.collect()).await;
        if let Some(mine) = mine {
            for (share, bytes) in self.shares.iter().zip(&incoming) {
                mine.store(share.positions.start, bytes);
            }
        }
        loaded
    }
}

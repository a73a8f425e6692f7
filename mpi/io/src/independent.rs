//! Independent access: one rank reads or writes its own range, with data sieving for reads.

use core::ops::Range;

use k2mpi_core::Result;
use k2mpi_core::buffer::zeroed;
use k2mpi_core::datatype::{Runs, Stripe};

use crate::storage::in_batches;
use crate::transfer::Transfer;
use crate::{Direction, Storage, View};

/// The most data that passes through a bounce buffer at a time.
const CHUNK: u64 = 1 << 20;

/// Reading this many unwanted bytes costs about as much as one more call to read.
const WORTH_SKIPPING: u64 = 4 << 10;

/// Reads or writes the transfer's range. If the file ends first, the range is shortened to what was
/// read.
pub fn perform(
    storage: &dyn Storage,
    direction: Direction,
    transfer: &mut Transfer,
    atomic: bool,
) -> Result<()> {
    if transfer.range.is_empty() {
        return Ok(());
    }
    let span = transfer.view.span(&transfer.range);
    storage.access(direction, span, atomic, &mut || match direction {
        Direction::Read => read(storage, transfer),
        Direction::Write => write(storage, transfer),
    })
}

fn chunks(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(CHUNK as usize).map(move |start| start..range.end.min(start + CHUNK))
}

fn write(storage: &dyn Storage, transfer: &Transfer) -> Result<()> {
    for chunk in chunks(transfer.range.clone()) {
        let mut bytes = &*transfer.bytes(&chunk);
        in_batches(transfer.view.runs(chunk), |runs, len| {
            storage.write(runs, bytes.split_off(..len).expect("the runs hold the chunk"))
        })?;
    }
    Ok(())
}

fn read(storage: &dyn Storage, transfer: &mut Transfer) -> Result<()> {
    let (view, mut left) = (transfer.view.clone(), transfer.range.clone());
    let ascends = view.ascends(&left);
    while let Some(mut chunk) = chunks(left.clone()).next() {
        if ascends {
            chunk = view.below(view.tiling.offset(chunk.start).saturating_add(CHUNK), chunk);
        }
        let got = transfer.fill(&chunk, |room| match ascends && is_dense(&view, &chunk) {
            true => sieve(storage, &view, &chunk, room),
            false => read_each_run(storage, &view, &chunk, room),
        })?;
        left.start += got as u64;
        if left.start < chunk.end {
            transfer.range.end = left.start;
            break;
        }
    }
    Ok(())
}

/// Whether the gaps in `chunk` are small enough for data sieving to pay.
fn is_dense(view: &View, chunk: &Range<u64>) -> bool {
    let (span, mut runs) = (view.span(chunk), 0);
    let unwanted = (span.end - span.start) - (chunk.end - chunk.start);
    view.tiling.stripes(chunk.clone()).any(|stripe| {
        runs += stripe.count;
        unwanted < (runs - 1) * WORTH_SKIPPING
    })
}

/// Data sieving: reads the runs and their gaps in one call, and picks the runs out.
fn sieve(storage: &dyn Storage, view: &View, chunk: &Range<u64>, room: &mut [u8]) -> Result<usize> {
    let span = view.span(chunk);
    let mut all = zeroed((span.end - span.start) as usize)?;
    let got = storage.read(span.start, &mut all)?;
    let there = view.below(span.start + got as u64, chunk.clone());
    let mut filled = 0;
    for Stripe { offset, len, count, stride } in view.tiling.stripes(there) {
        let (offset, stride) = ((offset - span.start) as isize, stride as isize);
        let runs = Runs { offset, len: len as usize, count: count as usize, stride };
        runs.pack(&all, &mut room[filled..][..runs.len * runs.count]);
        filled += runs.len * runs.count;
    }
    Ok(filled)
}

/// Reads run after run, until one is short. Returns the number of bytes read.
fn read_each_run(
    storage: &dyn Storage,
    view: &View,
    chunk: &Range<u64>,
    room: &mut [u8],
) -> Result<usize> {
    let mut filled = 0;
    for run in view.runs(chunk.clone()) {
        let len = (run.end - run.start) as usize;
        let got = storage.read(run.start, &mut room[filled..][..len])?;
        filled += got;
        if got < len {
            break;
        }
    }
    Ok(filled)
}

//! Independent access: one rank reads or writes its own range, with data sieving for reads.

use core::ops::Range;

use k2mpi_core::Result;
use k2mpi_core::buffer::zeroed;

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
        for run in transfer.view.runs(chunk) {
            let (now, later) = bytes.split_at((run.end - run.start) as usize);
            storage.write(run.start, now)?;
            bytes = later;
        }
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
            false => gather(&view, &chunk, room, |offset, run| storage.read(offset, run)),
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
    let (span, runs) = (view.span(chunk), view.tiling.stripes(chunk.clone()).map(|it| it.count));
    let unwanted = (span.end - span.start) - (chunk.end - chunk.start);
    unwanted < (runs.sum::<u64>() - 1) * WORTH_SKIPPING
}

/// Data sieving: reads the runs and their gaps in one call, and picks the runs out.
fn sieve(storage: &dyn Storage, view: &View, chunk: &Range<u64>, room: &mut [u8]) -> Result<usize> {
    let span = view.span(chunk);
    let mut all = zeroed((span.end - span.start) as usize)?;
    let got = storage.read(span.start, &mut all)?;
    gather(view, chunk, room, |offset, run| {
        let there = all[..got].get((offset - span.start) as usize..).unwrap_or_default();
        let len = run.len().min(there.len());
        run[..len].copy_from_slice(&there[..len]);
        Ok(len)
    })
}

/// Calls `read` for each run, until one is short. Returns the number of bytes read.
fn gather(
    view: &View,
    chunk: &Range<u64>,
    room: &mut [u8],
    mut read: impl FnMut(u64, &mut [u8]) -> Result<usize>,
) -> Result<usize> {
    let mut filled = 0;
    for run in view.runs(chunk.clone()) {
        let len = (run.end - run.start) as usize;
        let got = read(run.start, &mut room[filled..][..len])?;
        filled += got;
        if got < len {
            break;
        }
    }
    Ok(filled)
}

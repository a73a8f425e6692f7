//! The loops that copy between scattered memory and its packed form.
//!
//! Each copies to the packed form if `PACK`, and else from it. Most runs are so short that a call of
//! `memcpy` would cost several times what the copy does.

use core::{mem, ptr};

use k2mpi_btl::prefetch;

use crate::datatype::{Datatype, Piece, Runs, TableRuns};

/// How far ahead packed bytes are prefetched. They are often in another core's cache, and the small
/// copies of a non-contiguous buffer would otherwise wait for each line in turn.
const PREFETCH_DISTANCE: usize = 2048;

/// The size of a cache line.
const LINE: usize = 64;

/// Firmware is built for strict alignment, where a copy in line goes byte by byte, in much code.
const COPIES_IN_LINE: bool = cfg!(not(target_os = "none"));

impl Runs {
    /// Fills `packed`, which must have their size, with these runs of `memory`.
    #[inline]
    pub fn pack(self, memory: &[u8], packed: &mut [u8]) {
        self.check(memory, packed);
        // SAFETY: the runs lie in `memory`, which in this direction is only read.
        unsafe { copy_even::<true>(memory.as_ptr().cast_mut(), self, packed.as_mut_ptr()) }
    }

    /// Fills these runs of `memory` from `packed`, which must have their size.
    #[inline]
    pub fn unpack(self, memory: &mut [u8], packed: &[u8]) {
        self.check(memory, packed);
        // SAFETY: the runs lie in `memory`, and in this direction `packed` is only read.
        unsafe { copy_even::<false>(memory.as_mut_ptr(), self, packed.as_ptr().cast_mut()) }
    }

    #[inline]
    fn check(self, memory: &[u8], packed: &[u8]) {
        let to_last = self.stride.checked_mul(self.count.saturating_sub(1) as isize);
        let last = to_last.and_then(|it| it.checked_add(self.offset));
        let holds = |at: isize| memory.get(at as usize..).is_some_and(|it| it.len() >= self.len);
        assert!(holds(self.offset) && last.is_some_and(holds));
        assert!(self.len.checked_mul(self.count) == Some(packed.len()));
    }
}

/// # Safety
/// Both sides must be valid for `len` bytes.
#[inline(always)]
pub unsafe fn copy<const PACK: bool>(memory: *mut u8, packed: *mut u8, len: usize) {
    let (from, to) = if PACK { (memory, packed) } else { (packed, memory) };
    // SAFETY: the caller vouches for both ranges.
    unsafe { ptr::copy(from, to, len) }
}

/// Like [`copy`], for a length that the compiler does not know. A short run is covered by pieces of
/// a known length, which overlap as they must, so that lengths of one class take the same branches.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
unsafe fn copy_run<const PACK: bool>(memory: *mut u8, packed: *mut u8, len: usize) {
    // SAFETY: every piece lies within the `len` bytes.
    let piece = |at: usize, size| unsafe { copy::<PACK>(memory.add(at), packed.add(at), size) };
    match len {
        _ if !COPIES_IN_LINE => piece(0, len),
        8..=32 => {
            let last = len - 8;
            piece(0, 8);
            piece(last.min(8), 8);
            piece(last.min(16), 8);
            piece(last, 8);
        }
        33..=48 => {
            piece(0, 16);
            piece(16, 16);
            piece(len - 16, 16);
        }
        49..=64 => {
            piece(0, 32);
            piece(len - 32, 32);
        }
        4..8 => {
            piece(0, 4);
            piece(len - 4, 4);
        }
        1..4 => {
            piece(0, 1);
            piece(len / 2, 1);
            piece(len - 1, 1);
        }
        _ => piece(0, len),
    }
}

/// Copies `len` bytes of the packed form of an array at `base`, from `offset` on.
///
/// # Safety
/// `packed` must be valid for `len` bytes, and so must that part of the array.
#[inline(never)]
pub unsafe fn copy_scattered<const PACK: bool>(
    base: *mut u8,
    datatype: &Datatype,
    offset: usize,
    mut packed: *mut u8,
    len: usize,
) {
    // SAFETY: the walk visits the type's own bytes, no more than `packed` holds.
    datatype.walk_pieces(offset, len, &mut |piece| unsafe {
        packed = match piece {
            Piece::Even(runs) => {
                copy_even::<PACK>(base, runs, packed);
                packed.add(runs.len * runs.count)
            }
            Piece::Irregular(table) => copy_irregular::<PACK>(base, table, packed),
        };
    });
}

/// # Safety
/// Both sides must be valid for the runs, whose offsets count from `base`.
#[inline]
unsafe fn copy_even<const PACK: bool>(base: *mut u8, runs: Runs, packed: *mut u8) {
    let memory = base.wrapping_offset(runs.offset);
    // SAFETY: passed on to the caller.
    unsafe {
        match runs.count {
            1 => copy_run::<PACK>(memory, packed, runs.len),
            _ => copy_strided::<PACK>(memory, runs, packed),
        }
    }
}

/// # Safety
/// Both sides must be valid for the runs, of which the first is at `memory`.
#[inline(never)]
unsafe fn copy_strided<const PACK: bool>(memory: *mut u8, runs: Runs, packed: *mut u8) {
    // A length known to the compiler turns each copy into a load and a store.
    macro_rules! copy_runs {
        ($copy:ident, $len:expr) => {{
            // SAFETY: passed on to the caller.
            let one = |memory, packed| unsafe { $copy::<PACK>(memory, packed, $len) };
            for_each_run::<PACK>(memory, Runs { len: $len, ..runs }, packed, one)
        }};
    }
    match runs.len {
        1 => copy_runs!(copy, 1),
        2 => copy_runs!(copy, 2),
        4 => copy_runs!(copy, 4),
        8 => copy_runs!(copy, 8),
        12 => copy_runs!(copy, 12),
        16 => copy_runs!(copy, 16),
        24 => copy_runs!(copy, 24),
        32 => copy_runs!(copy, 32),
        // Each range gets a loop of its own, with no branch on the length.
        len @ 33..=48 if COPIES_IN_LINE => copy_runs!(copy_run, len),
        len @ 49..=64 if COPIES_IN_LINE => copy_runs!(copy_run, len),
        len => copy_runs!(copy_run, len),
    }
}

/// Calls `copy` with each run's address and its place in the packed form.
#[inline(always)]
fn for_each_run<const PACK: bool>(
    mut memory: *mut u8,
    Runs { len, mut count, stride, .. }: Runs,
    mut packed: *mut u8,
    copy: impl Fn(*mut u8, *mut u8),
) {
    let in_a_line = if len <= LINE / 4 { LINE / len.max(1) } else { 1 };
    while count > 0 {
        // Prefetch once for each line: more often would slow the loop down.
        prefetch::<PACK>(packed.wrapping_add(PREFETCH_DISTANCE));
        let mut copy_some = |runs: usize| {
            for _ in 0..runs {
                copy(memory, packed);
                (memory, packed) = (memory.wrapping_offset(stride), packed.wrapping_add(len));
            }
            runs
        };
        // Two separate calls, so that the compiler unrolls the first.
        count -= if count >= in_a_line { copy_some(in_a_line) } else { copy_some(count) };
    }
}

/// Returns the end of the runs in the packed form.
///
/// # Safety
/// Both sides must be valid for the runs, whose offsets count from `base`.
#[inline(never)]
unsafe fn copy_irregular<const PACK: bool>(
    base: *mut u8,
    runs: TableRuns<'_>,
    mut packed: *mut u8,
) -> *mut u8 {
    let mut origin = base.wrapping_offset(runs.offset);
    macro_rules! copy_runs {
        ($copy:ident, |$own_len:pat_param| $len:expr) => {
            for _ in 0..runs.count {
                let mut start = runs.start;
                for entry in runs.entries {
                    let $own_len = entry.end.wrapping_sub(mem::replace(&mut start, entry.end));
                    // SAFETY: passed on to the caller.
                    unsafe {
                        $copy::<PACK>(origin.wrapping_offset(entry.offset as isize), packed, $len);
                        packed = packed.add($len);
                    }
                }
                origin = origin.wrapping_offset(runs.stride);
            }
        };
    }
    match runs.common_len.filter(|_| COPIES_IN_LINE) {
        Some(4) => copy_runs!(copy, |_| 4),
        Some(8) => copy_runs!(copy, |_| 8),
        Some(16) => copy_runs!(copy, |_| 16),
        _ => copy_runs!(copy_run, |len| len as usize),
    }
    packed
}

//! A cached copy of an arena, or of a part of the pool, that has to be mapped uncached.

use std::path::Path;
use std::ptr::NonNull;

use k2mpi_bus::DmaMemory;
use memmap2::{MmapMut, MmapRaw};

use crate::Error;

/// A private, cached copy of the arena, used only where no driver can maintain the real caches.
///
/// Linux makes an uncached mapping strongly ordered, so `memcpy` faults on it and atomics are
/// undefined. The CPU therefore works on the copy, which acts as a cache: cleaning copies bytes out
/// to the real arena, and invalidating copies them in.
#[derive(Debug)]
pub struct ArenaCopy {
    real: DmaMemory<'static>,
    copy: MmapRaw,
}

impl ArenaCopy {
    /// Makes a buffer as large as `real`. Only the pages that are used take up memory.
    pub fn new(real: DmaMemory<'static>) -> Result<Self, Error> {
        assert!(real.cpu().cast::<u64>().is_aligned());
        let copy = MmapMut::map_anon(real.size() as usize)
            .map_err(Error::file("make a cached copy of", Path::new("the DMA memory")))?;
        Ok(Self { real, copy: copy.into() })
    }

    /// The memory as the CPU is to use it.
    pub fn memory(&self) -> DmaMemory<'_> {
        let cpu = NonNull::new(self.copy.as_mut_ptr()).expect("no mapping starts at address 0");
        // SAFETY: the copy stands for the same bytes, as a cache does.
        unsafe { DmaMemory::new(cpu, self.real.bus(), self.real.size()) }
    }

    /// Copies `part` out to the real arena. Returns false if it is not a part of [`Self::memory`].
    #[inline(always)]
    pub fn clean(&self, part: DmaMemory) -> bool {
        let Some((real, copy)) = self.both(part) else { return false };
        // SAFETY: both are mapped, and only the writer of these bytes cleans them.
        unsafe { copy_alike(copy, real, part.size() as usize) };
        true
    }

    /// Copies `part` in from the real arena. Returns false if it is not a part of [`Self::memory`].
    #[inline(always)]
    pub fn invalidate(&self, part: DmaMemory) -> bool {
        let Some((real, copy)) = self.both(part) else { return false };
        // SAFETY: both are mapped, and nobody reads bytes while invalidating them.
        unsafe { copy_alike(real, copy, part.size() as usize) };
        true
    }

    /// The addresses of `part` in the real arena and in the copy. `None` for other memory, such as
    /// MSMC SRAM.
    #[inline(always)]
    fn both(&self, part: DmaMemory) -> Option<(*mut u8, *mut u8)> {
        let copy = part.cpu().as_ptr();
        let offset = copy.addr().wrapping_sub(self.copy.as_ptr().addr());
        // A part that starts inside was cut from this memory, and so ends inside too.
        (offset < self.real.size() as usize)
            .then(|| (self.real.cpu().as_ptr().wrapping_add(offset), copy))
    }
}

/// Copies upwards with aligned accesses, as wide as can be.
///
/// # Safety
/// Both must be valid for `len` bytes, and their addresses must be equal modulo 8.
#[inline(always)]
unsafe fn copy_alike(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise; the test here gives `copy_pairs` its alignment.
    unsafe {
        match len <= LINE && (from.addr() | len).is_multiple_of(PAIR) {
            true => copy_pairs(from, to, len),
            false => copy_unevenly(from, to, len),
        }
    }
}

/// Two of the widest accesses.
const PAIR: usize = size_of::<[u64; 2]>();

/// # Safety
/// As for [`copy_alike`]; and both must be aligned to 8, and `len` a multiple of [`PAIR`].
#[inline(always)]
unsafe fn copy_pairs(from: *const u8, to: *mut u8, len: usize) {
    let (mut source, mut target) = (from.cast::<u64>(), to.cast::<u64>());
    // SAFETY: the caller's promise.
    unsafe {
        while source.cast() != from.add(len) {
            target.write_volatile(source.read_volatile());
            target.add(1).write_volatile(source.add(1).read_volatile());
            (source, target) = (source.add(2), target.add(2));
        }
    }
}

/// The most that one instruction moves.
const LINE: usize = 64;

/// Copies a line at a time, which lets the A15 make bursts of its uncached accesses.
///
/// # Safety
/// As for [`copy_pairs`]; and `len` must be a multiple of [`LINE`], and not 0.
#[inline(always)]
unsafe fn copy_lines(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        cfg_select! {
            target_arch = "arm" => core::arch::asm!(
                "2: vldm {from}!, {{d0-d7}}",
                "subs {len}, {len}, #64",
                "vstm {to}!, {{d0-d7}}",
                "bne 2b",
                from = inout(reg) from => _,
                to = inout(reg) to => _,
                len = inout(reg) len => _,
                out("d0") _, out("d1") _, out("d2") _, out("d3") _,
                out("d4") _, out("d5") _, out("d6") _, out("d7") _,
                options(nostack),
            ),
            _ => copy_pairs(from, to, len),
        }
    }
}

/// # Safety
/// As for [`copy_alike`].
#[inline(never)]
unsafe fn copy_unevenly(mut from: *const u8, mut to: *mut u8, mut len: usize) {
    while len > 0 {
        // SAFETY: each step is aligned, and no longer than what is left.
        unsafe {
            let step = if len >= LINE && from.addr().is_multiple_of(8) {
                copy_lines(from, to, len - len % LINE);
                len - len % LINE
            } else if len >= PAIR && from.addr().is_multiple_of(8) {
                copy_pairs(from, to, len - len % PAIR);
                len - len % PAIR
            } else if len >= 4 && from.addr().is_multiple_of(4) {
                to.cast::<u32>().write_volatile(from.cast::<u32>().read_volatile());
                4
            } else {
                to.write_volatile(from.read_volatile());
                1
            };
            (from, to, len) = (from.add(step), to.add(step), len - step);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_of_any_place_and_length_touch_only_their_own_bytes() {
        let source: [u64; 23] = std::array::from_fn(|at| 0x0807_0605_0403_0201 * (at as u64 + 1));
        let bytes = source.map(u64::to_ne_bytes);
        for (at, len) in (0..16).flat_map(|at| (0..168).map(move |len| (at, len))) {
            let (mut target, mut expected) = ([0_u64; 23], [0; 184]);
            expected[at..][..len].copy_from_slice(&bytes.as_flattened()[at..][..len]);
            let (from, to) = (source.as_ptr().cast::<u8>(), target.as_mut_ptr().cast::<u8>());
            // SAFETY: 15 + 167 bytes fit, and both arrays are aligned.
            unsafe { copy_alike(from.add(at), to.add(at), len) };
            assert_eq!(target.map(u64::to_ne_bytes).as_flattened(), expected);
        }
    }
}

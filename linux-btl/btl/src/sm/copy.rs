//! Copying a long payload into a ring whose lines are in the receiver's cache, on x86-64.

use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

use k2mpi_btl::prefetch;

use super::cpu_vendor::{CPU_VENDOR, CpuVendor};

/// Below this, a plain copy is as quick.
const SHORTEST: usize = 8000;

/// How many lines ahead of the copy to prefetch.
const AHEAD: usize = 16;

type Bytes = [u8; 64];

#[repr(C, align(64))]
struct Line([__m128i; 4]);

/// Like `copy_from_slice`, but faster when another core will read `to`.
#[inline]
pub fn copy_to_ring(to: &mut [u8], from: &[u8]) {
    match (from.len() >= SHORTEST).then(|| *CPU_VENDOR) {
        Some(CpuVendor::Amd) => by_lines(to, from, stream),
        Some(CpuVendor::Intel) => by_lines(to, from, prefetch_ahead),
        Some(CpuVendor::Other) | None => to.copy_from_slice(from),
    }
}

fn by_lines(to: &mut [u8], from: &[u8], copy: fn(&mut [Line], &[Bytes])) {
    // SAFETY: any bytes are a line.
    let (head, lines, tail) = unsafe { to.align_to_mut::<Line>() };
    let (first, rest) = from.split_at(head.len());
    let (middle, last) = rest.split_at(size_of_val(lines));
    head.copy_from_slice(first);
    tail.copy_from_slice(last);
    copy(lines, middle.as_chunks().0);
}

fn load(bytes: &Bytes) -> [__m128i; 4] {
    // SAFETY: each load stays in its own quarter of the bytes.
    [0, 16, 32, 48].map(|at| unsafe { _mm_loadu_si128(bytes[at..].as_ptr().cast()) })
}

/// Uses non-temporal stores. AMD's cores come in groups, and a line that passes from one group's
/// cache to another's costs several times what a line from memory does.
fn stream(lines: &mut [Line], from: &[Bytes]) {
    // SAFETY: each store is to a quarter of a line, and the fence orders them before any other use.
    unsafe {
        for (Line(quarters), bytes) in lines.iter_mut().zip(from) {
            for (quarter, value) in quarters.iter_mut().zip(load(bytes)) {
                _mm_stream_si128(quarter, value);
            }
        }
        _mm_sfence();
    }
}

/// Prefetches each line for writing, so that the stores need not wait for the receiver's cache.
fn prefetch_ahead(lines: &mut [Line], from: &[Bytes]) {
    for (at, bytes) in from.iter().enumerate() {
        // Never past the end: the receiver may still be reading there.
        if let Some((line, bytes)) = lines.get(at + AHEAD).zip(from.get(at + AHEAD)) {
            prefetch::<true>(line.0.as_ptr().cast());
            prefetch::<false>(bytes.as_ptr());
        }
        lines[at].0 = load(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_any_length_and_alignment_changes_only_its_own_bytes() {
        let source: Vec<u8> = (1..=255).cycle().take(1400).collect();
        for (copy, start) in (0..64).flat_map(|at| [stream, prefetch_ahead].map(|copy| (copy, at)))
        {
            for len in (0..300).chain(1000..1300) {
                let from = &source[len % 17..][..len];
                let (mut got, mut expected) = ([0; 1400], [0; 1400]);
                by_lines(&mut got[start..][..len], from, copy);
                expected[start..][..len].copy_from_slice(from);
                assert_eq!(got, expected, "{len} bytes at {start}");
            }
        }
    }
}

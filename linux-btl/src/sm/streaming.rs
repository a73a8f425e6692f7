//! Writing long payloads past the sender's cache.
//!
//! AMD's cores come in groups, each with a cache of its own. A line that passes from one group's
//! cache to another's costs several times what one from memory does.

use std::arch::x86_64::{__cpuid, __m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
use std::sync::LazyLock;

/// Below this, the wait for memory outweighs the gain.
const SHORTEST: usize = 8000;

static MADE_BY_AMD: LazyLock<bool> = LazyLock::new(|| {
    let vendor = __cpuid(0);
    [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes).as_flattened() == b"AuthenticAMD"
});

#[repr(C, align(64))]
struct Line([__m128i; 4]);

/// Whether [`copy`] is the quicker way to pass `len` bytes to another core.
#[inline]
pub fn pays(len: usize) -> bool {
    len >= SHORTEST && *MADE_BY_AMD
}

/// Like `copy_from_slice`, but the whole lines of `to` go straight to memory.
pub fn copy(from: &[u8], to: &mut [u8]) {
    // SAFETY: any bytes are a line.
    let (head, lines, tail) = unsafe { to.align_to_mut::<Line>() };
    let (first, rest) = from.split_at(head.len());
    let (middle, last) = rest.split_at(size_of_val(lines));
    head.copy_from_slice(first);
    tail.copy_from_slice(last);
    // SAFETY: each load and store stays in its own quarter of a line, and the fence orders the
    // stores before any other use of `to`.
    unsafe {
        for (Line(quarters), bytes) in lines.iter_mut().zip(middle.as_chunks::<64>().0) {
            for (quarter, bytes) in quarters.iter_mut().zip(bytes.as_chunks::<16>().0) {
                _mm_stream_si128(quarter, _mm_loadu_si128(bytes.as_ptr().cast()));
            }
        }
        _mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_copy_of_any_length_and_alignment_changes_only_its_own_bytes() {
        let source: Vec<u8> = (1..=255).cycle().take(400).collect();
        for start in 0..64 {
            for len in 0..300 {
                let from = &source[len % 17..][..len];
                let (mut got, mut expected) = ([0; 400], [0; 400]);
                super::copy(from, &mut got[start..][..len]);
                expected[start..][..len].copy_from_slice(from);
                assert_eq!(got, expected, "{len} bytes at {start}");
            }
        }
    }
}

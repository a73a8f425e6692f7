//! Cache prefetch hints.

/// Starts to fetch the cache line at `address`: for writing if `TO_WRITE`, else for reading.
#[inline(always)]
pub fn prefetch<const TO_WRITE: bool>(address: *const u8) {
    macro_rules! hint {
        ($($line:literal),*) => {
            // SAFETY: a hint neither faults nor changes memory.
            unsafe {
                core::arch::asm!($($line),*, in(reg) address.addr(), options(nostack, readonly, preserves_flags))
            }
        };
    }
    cfg_select! {
        target_arch = "x86_64" => {
            if TO_WRITE { hint!("prefetchw [{}]") } else { hint!("prefetcht0 [{}]") }
        }
        target_arch = "arm" => {
            if TO_WRITE { hint!(".arch_extension mp", "pldw [{}]") } else { hint!("pld [{}]") }
        }
        _ => {
            let _ = address;
        }
    }
}

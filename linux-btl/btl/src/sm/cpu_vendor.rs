//! The CPU's vendor, on which the fastest way to copy a long payload depends.

use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuVendor {
    Amd,
    Intel,
    Other,
}

pub static CPU_VENDOR: LazyLock<CpuVendor> = LazyLock::new(|| match vendor().as_flattened() {
    b"AuthenticAMD" => CpuVendor::Amd,
    b"GenuineIntel" => CpuVendor::Intel,
    _ => CpuVendor::Other,
});

fn vendor() -> [[u8; 4]; 3] {
    cfg_select! {
        target_arch = "x86_64" => {
            let leaf = std::arch::x86_64::__cpuid(0);
            [leaf.ebx, leaf.edx, leaf.ecx].map(u32::to_le_bytes)
        }
        _ => Default::default(),
    }
}

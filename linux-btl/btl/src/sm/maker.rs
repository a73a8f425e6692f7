//! Who made the processor, on which the quickest way to pass a long payload depends.

use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maker {
    Amd,
    Intel,
    Other,
}

pub static MAKER: LazyLock<Maker> = LazyLock::new(|| match vendor().as_flattened() {
    b"AuthenticAMD" => Maker::Amd,
    b"GenuineIntel" => Maker::Intel,
    _ => Maker::Other,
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

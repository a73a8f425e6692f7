//! From TI's `cslr_psc.h` and U-Boot's `psc.c`, which agree.

use arbitrary_int::{u5, u6};
use bitbybit::bitfield;
use k2mpi_bus::{Register, values};

/// Writing bit d starts domain d's transition.
pub const PTCMD: Register = Register::at(0x120);
/// Bit d is set while it runs.
pub const PTSTAT: Register = Register::at(0x128);

pub const fn pdctl(domain: u8) -> Register<DomainControl> {
    Register::nth(0x300, 4, domain)
}

pub const fn mdstat(lpsc: u8) -> Register<ModuleStatus> {
    Register::nth(0x800, 4, lpsc)
}

pub const fn mdctl(lpsc: u8) -> Register<ModuleControl> {
    Register::nth(0xA00, 4, lpsc)
}

pub const RESET_AND_UNCLOCKED: u8 = 0;
pub const ENABLED: u8 = 3;

#[bitfield(u32)]
pub struct DomainControl {
    #[bit(0, w)]
    on: bool,
}

#[bitfield(u32)]
pub struct ModuleStatus {
    #[bits(0..=5, r)]
    state: u6,
    #[bit(8, r)]
    core_runs: bool,
}

#[bitfield(u32)]
pub struct ModuleControl {
    #[bits(0..=4, w)]
    next: u5,
    #[bit(8, w)]
    core_runs: bool,
}

values!(DomainControl, ModuleStatus, ModuleControl);

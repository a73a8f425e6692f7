//! The address extension (MPAX) registers of the shared-memory controller, as U-Boot leaves them.
//! Software may only read them.

use crate::Generation;
use crate::bits::{Access, field, flag};
use crate::fault::{Checked, read_only, unknown_register};

const SMS_MPAX: u32 = 0x200;
const SES_MPAX: u32 = 0x600;
const END: u32 = 0xA00;

/// The bit of MPAXH that stops a segment's accesses from snooping.
const UNSHARED: u32 = 7;

/// The privilege ID of all four A15s. A DSP's is its number.
pub const A15_PRIVILEGE_ID: u32 = 8;

/// A master whose accesses pass through MPAX.
#[derive(Clone, Copy, Debug)]
pub enum SystemMaster {
    /// EDMA has the ID of the core that wrote its PaRAM set.
    Edma(u32),
    Srio,
    Hyperlink,
}

impl SystemMaster {
    pub fn privilege_id(self) -> u32 {
        match self {
            Self::Edma(id) => id,
            Self::Srio => 9,
            Self::Hyperlink => 14,
        }
    }
}

impl Generation {
    /// Whether U-Boot has marked a privilege ID's segments as shared.
    pub(crate) fn shares(self, id: u32) -> bool {
        match self {
            Self::M800 => (8..=11).contains(&id),
            Self::Sdk | Self::Mainline => id <= 12 || id == 14,
        }
    }
}

pub fn access(generation: Generation, offset: u32, access: Access) -> Checked<u32> {
    // MPAXL and MPAXH of each privilege ID's first segment. The other seven are off.
    let (table, [low, high]) = match offset {
        SMS_MPAX..SES_MPAX => (SMS_MPAX, [0x00C0_00BF, 0x0C00_0017]),
        SES_MPAX..END => (SES_MPAX, [0x8000_00BF, 0x8000_001E]),
        _ => unknown_register()?,
    };
    let first_segment = [low, high | flag(!generation.shares((offset - table) / 0x40), UNSHARED)];
    read_only(access, first_segment.get(field(offset, 5, 2) as usize).copied().unwrap_or(0))
}

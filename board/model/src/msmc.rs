//! The address extension (MPAX) registers of the shared-memory controller, as U-Boot leaves them.
//! Software may only read them, except that a DSP may choose whether its own segments are shared.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::Generation;
use crate::bits::{Access, bit, field, flag};
use crate::fault::{Checked, read_only, unknown_register};
use crate::machine::Machine;
use crate::memory::Arenas;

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

/// The two memories, each of which has its own segments.
#[derive(Clone, Copy)]
pub enum Table {
    Sms,
    Ses,
}

/// A bit for each DSP's first segment in each table: whether it has changed how U-Boot left that.
#[repr(C)]
pub struct Overrides(AtomicU32);

impl Overrides {
    pub fn lose_power(&self) {
        self.0.store(0, Ordering::Relaxed);
    }
}

impl Arenas {
    /// Whether a privilege ID's accesses to one of the memories snoop.
    pub fn is_shared(self, node: usize, table: Table, id: u32) -> bool {
        let overrides = self.cache(node).overrides.0.load(Ordering::Relaxed);
        self.generation.shares(id) != bit(overrides, 16 * table as u32 + id)
    }
}

impl Machine<'_> {
    pub fn msmc_access(&self, node: usize, offset: u32, access: Access) -> Checked<u32> {
        // MPAXL and MPAXH of each privilege ID's first segment. The other seven are off.
        let (table, start, [low, high]) = match offset {
            SMS_MPAX..SES_MPAX => (Table::Sms, SMS_MPAX, [0x00C0_00BF, 0x0C00_0017]),
            SES_MPAX..END => (Table::Ses, SES_MPAX, [0x8000_00BF, 0x8000_001E]),
            _ => unknown_register()?,
        };
        let (id, index) = ((offset - start) / 0x40, field(offset, 5, 2) as usize);
        let current = high | flag(!self.arenas.is_shared(node, table, id), UNSHARED);
        match access {
            Access::Write(value)
                if id == self.privilege_id
                    && id < A15_PRIVILEGE_ID
                    && index == 1
                    && value & !(1 << UNSHARED) == high =>
            {
                let change = flag(value != current, 16 * table as u32 + id);
                self.arenas.cache(node).overrides.0.fetch_xor(change, Ordering::Relaxed);
                Ok(0)
            }
            _ => read_only(access, [low, current].get(index).copied().unwrap_or(0)),
        }
    }
}

//! The address extension (MPAX) registers of the shared-memory controller, as a current U-Boot
//! leaves them: every master's accesses are snooped. Software may only read them.

use crate::bits::{Access, field};
use crate::fault::{Checked, read_only, unknown_register};

const SMS_MPAX: u32 = 0x200;
const SES_MPAX: u32 = 0x600;
const END: u32 = 0xA00;

pub fn access(offset: u32, access: Access) -> Checked<u32> {
    // MPAXL and MPAXH of each privilege ID's first segment. The other seven are off.
    let first_segment = match offset {
        SMS_MPAX..SES_MPAX => [0x00C0_00BF, 0x0C00_0017],
        SES_MPAX..END => [0x8000_00BF, 0x8000_001E],
        _ => unknown_register()?,
    };
    read_only(access, first_segment.get(field(offset, 5, 2) as usize).copied().unwrap_or(0))
}

//! Where each core of a node has its program, its stack and its static data.
//!
//! All programs are linked for the same addresses. Core 0 really has its memory there. The other
//! cores' page tables lead from those addresses to memory of their own, which follows core 0's data.

use core::ops::Range;

use zerocopy::{Immutable, IntoBytes};

use crate::image::LOAD_ADDRESS;

/// The Cortex-A15s of a K2H.
pub const CORES: usize = 4;

/// The unit in which the firmware maps memory.
pub const BLOCK_BYTES: u32 = 2 << 20;

/// Where the linker script puts the stack.
pub const STACK: Range<u32> = 0x8140_0000..0x81C0_0000;

/// The most that it lets static data take. The arena follows.
pub const DATA: Range<u32> = 0x8200_0000..0xB000_0000;

/// The bus addresses of the cores' own memory. `k2mpi image` writes this into each program.
#[derive(Clone, Copy, Debug, Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Layout {
    /// The end of all of it.
    pub end: u32,
    /// Those of the cores that are not used are zeros.
    pub cores: [Core; CORES],
}

/// One core's part of a [`Layout`]. What is mapped is in whole blocks.
#[derive(Clone, Copy, Debug, Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Core {
    /// Where U-Boot has loaded the core's program.
    pub loaded: u32,
    /// The size of the program and its manifest.
    pub bytes: u32,
    /// Where it runs. Unless it is core 0's program, it must be copied there first.
    pub program: u32,
    /// The core's [`STACK`].
    pub stack: u32,
    /// Its static data.
    pub data: u32,
    /// The size of that.
    pub data_bytes: u32,
}

/// Where a core's program lies in the image, and the address at which its static data ends.
#[derive(Clone, Copy)]
pub(crate) struct Needs {
    pub offset: u32,
    pub bytes: u32,
    pub data_end: u32,
}

impl Layout {
    /// `None` if the cores need more than [`DATA`].
    pub(crate) fn new(needs: &[Needs]) -> Option<Self> {
        let (mut cores, mut end) = ([Core::default(); CORES], DATA.start);
        let mut take = |bytes: u32| {
            let start = end;
            end = start.checked_add(bytes).filter(|&end| end <= DATA.end)?;
            end = end.next_multiple_of(BLOCK_BYTES);
            Some(start)
        };
        for (number, &Needs { offset, bytes, data_end }) in needs.iter().enumerate() {
            // A core's data hides what other cores see from `DATA.start` on. The core starts in its
            // program with the MMU off, so that must come later.
            let data_bytes = data_end.checked_sub(DATA.start)?;
            let data = take(data_bytes)?;
            let stack = if number == 0 { STACK.start } else { take(STACK.len() as u32)? };
            let program = if offset == 0 { LOAD_ADDRESS } else { take(bytes)? };
            let loaded = LOAD_ADDRESS + offset;
            cores[number] = Core { loaded, bytes, program, stack, data, data_bytes };
        }
        Some(Self { end, cores })
    }
}

//! The memory that a rank shares with one core. `firmware/dsp/channel.h` is the same in C.
//!
//! Each line has one writer. That side fills the next slot of its ring, makes it visible, and then
//! does the same with its count of slots posted. No credits are needed: a core runs one kernel at
//! a time, with at most [`MAX_MESSAGES`] messages under way, and so never fills a ring.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// "K2D", and the version of this layout.
pub const FORMAT: u32 = 0x4B32_4401;
/// The slots in each ring.
pub const SLOTS: usize = 8;
/// The room for a kernel's name, with its NUL.
pub const NAME_BYTES: usize = 48;
/// The room for its arguments.
pub const ARGUMENT_BYTES: usize = 192;
/// The most buffers that it can have.
pub const MAX_BUFFERS: usize = 8;
/// The most messages that a core has under way.
pub const MAX_MESSAGES: usize = 4;
/// The IPC flag that means news. Those below it hold the number of the channel's first line.
pub const BELL: u32 = 1 << 25;

/// A signal: none.
pub const POLL: u32 = 1;
/// A signal: [`BELL`].
pub const IPC: u32 = 2;
/// A signal: a descriptor.
pub const QUEUE: u32 = 3;

/// An order: run a kernel.
pub const LAUNCH: u32 = 1;
/// An order: a message has ended.
pub const ANSWER: u32 = 2;

/// A report: the kernel has returned `code`.
pub const DONE: u32 = 1;
/// A report: there is no such kernel.
pub const UNKNOWN: u32 = 2;
/// A report: an exception with the cause `code`, at `address`.
pub const CRASH: u32 = 3;
/// A report: send this, and answer with the ticket `code`.
pub const SEND: u32 = 4;
/// A report: likewise, receive.
pub const RECEIVE: u32 = 5;

/// A field's C structure, its name there, and its offset.
pub type Field = (&'static str, &'static str, usize);

macro_rules! shared {
    ($($(#[$meta:meta])* $name:ident = $c_name:ident { $($field:ident: $type:ty),+ })+) => {
        $(
            $(#[$meta])*
            #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
            #[repr(C)]
            pub(crate) struct $name { $(pub $field: $type),+ }
        )+

        /// Every field, for checking against the C library.
        pub const FIELDS: &[Field] = &[$($(
            (stringify!($c_name), stringify!($field), core::mem::offset_of!($name, $field)),
        )+)+];
    };
}

shared! {
    /// A kernel's buffer, by its bus address.
    Span = k2dsp_span { address: u32, bytes: u32, is_written: u32 }

    Launch = k2dsp_launch {
        core: u32, cores: u32, rank: u32, ranks: u32, buffer_count: u32, argument_bytes: u32,
        name: [u8; NAME_BYTES], buffers: [Span; MAX_BUFFERS], arguments: [u8; ARGUMENT_BYTES]
    }

    /// `error` is an MPI class, or 0.
    Answer = k2dsp_answer { ticket: u32, error: u32, source: i32, tag: i32, bytes: u32 }

    /// From the rank to the core.
    Order = k2dsp_order { kind: u32, answer: Answer, launch: Launch }

    /// From the core to the rank.
    Report = k2dsp_report {
        kind: u32, code: u32, address: u32, bytes: u32, rank: i32, tag: i32, padding: [u32; 26]
    }

    /// `queue` is the register that pops the core's queue.
    RankLine = k2dsp_rank_line {
        format: u32, signal: u32, queue: u32, posted: u32, padding: [u32; 28]
    }

    /// A kernel changes `pulse` to show that it lives. It `is_waiting` for an answer, or not.
    CoreLine = k2dsp_core_line {
        format: u32, pulse: u32, is_waiting: u32, posted: u32, padding: [u32; 28]
    }

    Rings = k2dsp_channel {
        rank: RankLine, core: CoreLine, orders: [Order; SLOTS], reports: [Report; SLOTS]
    }
}

const _: () = {
    let line = k2mpi_k2h::dsp::LINE_BYTES as usize;
    assert!(size_of::<RankLine>() == line && size_of::<CoreLine>() == line);
    assert!(size_of::<Order>() == 3 * line && size_of::<Report>() == line);
    // The messages, and then an end or a crash.
    assert!(MAX_MESSAGES + 2 <= SLOTS);
};

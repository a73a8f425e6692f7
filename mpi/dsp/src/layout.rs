//! The memory that a rank shares with one core. `firmware/dsp/channel.h` is the same in C.
//!
//! It holds a ring of commands to the core, a ring of events from it, and a control line for each
//! side. Each cache line has one writer. To post, a side fills the next slot of its ring, makes the
//! slot visible, and then publishes its count of posted slots. No credits are needed: a core runs
//! one kernel at a time, with at most [`MAX_MESSAGES`] messages pending, and so never fills a ring.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// "K2D", and the version of this layout.
pub const FORMAT: u32 = 0x4B32_4401;
/// The slots in each ring.
pub const SLOTS: usize = 8;
/// The room for a kernel's name, with its NUL.
pub const NAME_BYTES: usize = 48;
/// The room for a kernel's arguments.
pub const ARGUMENT_BYTES: usize = 192;
/// The most buffers that a kernel can have.
pub const MAX_BUFFERS: usize = 8;
/// The most messages that a core has under way.
pub const MAX_MESSAGES: usize = 4;
/// The IPC flag that serves as the doorbell. The flags below it pass the channel's address to a
/// starting core, in cache lines.
pub const DOORBELL: u32 = 1 << 25;

/// Doorbell kind: none, so the core polls.
pub const POLL: u32 = 1;
/// Doorbell kind: the IPC flag [`DOORBELL`].
pub const IPC: u32 = 2;
/// Doorbell kind: a descriptor pushed to the core's hardware queue.
pub const QUEUE: u32 = 3;

/// Command: run a kernel.
pub const LAUNCH: u32 = 1;
/// Command: one of the kernel's messages has completed.
pub const RESULT: u32 = 2;

/// Event: the kernel has returned `code`.
pub const DONE: u32 = 1;
/// Event: the image has no kernel of that name.
pub const UNKNOWN: u32 = 2;
/// Event: the core took an exception with the cause `code`, at `address`.
pub const CRASH: u32 = 3;
/// Event: the kernel wants a message sent. The result must carry `code` as its `request_id`.
pub const SEND: u32 = 4;
/// Event: the same for a receive.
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

    /// How a kernel's message completed. `error` is an MPI error class, or 0.
    MessageResult = k2dsp_result { request_id: u32, error: u32, source: i32, tag: i32, bytes: u32 }

    /// From the rank to the core.
    Command = k2dsp_command { kind: u32, result: MessageResult, launch: Launch }

    /// From the core to the rank.
    Event = k2dsp_event {
        kind: u32, code: u32, address: u32, bytes: u32, rank: i32, tag: i32, padding: [u32; 26]
    }

    /// The line that the rank writes. `signal` is the doorbell kind, and `queue` is the register
    /// that pops the core's queue.
    RankLine = k2dsp_rank_line {
        format: u32, signal: u32, queue: u32, posted: u32, padding: [u32; 28]
    }

    /// The line that the core writes. `k2dsp_alive` increments `heartbeat`. `is_waiting` is set
    /// while the kernel waits for a message, which does not count as a hang.
    CoreLine = k2dsp_core_line {
        format: u32, heartbeat: u32, is_waiting: u32, posted: u32, padding: [u32; 28]
    }

    Rings = k2dsp_channel {
        rank: RankLine, core: CoreLine, commands: [Command; SLOTS], events: [Event; SLOTS]
    }
}

const _: () = {
    let line = k2mpi_k2h::dsp::LINE_BYTES as usize;
    assert!(size_of::<RankLine>() == line && size_of::<CoreLine>() == line);
    assert!(size_of::<Command>() == 3 * line && size_of::<Event>() == line);
    // The pending messages, and then DONE or CRASH.
    assert!(MAX_MESSAGES + 2 <= SLOTS);
};

//! The memory that a rank shares with one core. `firmware/dsp/channel.h` is the same in C.
//!
//! It holds a ring of commands to the core, a ring of events from it, and a control line for each
//! side. Each cache line has one writer. To post, a side fills the next slot of its ring, makes the
//! slot visible, and then publishes its count of posted slots. A core waits while its ring of
//! events is full. The other ring never is: it holds at most [`MAX_LAUNCHES`] launches, and the
//! [`MAX_MESSAGES`] results that are due to the running kernel.
//!
//! A kernel's cores also read each other's control lines and operands, for barriers and reductions.

use k2mpi_k2h::dsp::CORES;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// "K2D", and the version of this layout. Every version has it at the start of both control lines.
pub const FORMAT: u32 = 0x4B32_4402;
/// The slots in each ring.
pub const SLOTS: usize = 8;
/// The room for a kernel's name, with its NUL.
pub const NAME_BYTES: usize = 48;
/// The room for a kernel's arguments.
pub const ARGUMENT_BYTES: usize = 192;
/// The room for text in an event.
pub const TEXT_BYTES: usize = 104;
/// The most buffers that a kernel can have.
pub const MAX_BUFFERS: usize = 8;
/// The most messages that a core has under way.
pub const MAX_MESSAGES: usize = 4;
/// The most launches that have been posted to a core, and have not ended.
pub const MAX_LAUNCHES: usize = 4;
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

/// Event: the kernel has returned `code`. `address` and `bytes` are the low and high halves of the
/// cycles that it took.
pub const DONE: u32 = 1;
/// Event: the image has no kernel of that name.
pub const UNKNOWN: u32 = 2;
/// Event: the core took an exception with the cause `code`, at `address`.
pub const CRASH: u32 = 3;
/// Event: the kernel wants a message sent. The result must carry `code` as its `request_id`.
pub const SEND: u32 = 4;
/// Event: the same for a receive.
pub const RECEIVE: u32 = 5;
/// Event: the message with the `request_id` `code` needs a staging buffer of `bytes`, in place of any
/// that it had. The result carries its address.
pub const STAGE: u32 = 6;
/// Event: the kernel has printed `bytes` of `text`.
pub const PRINT: u32 = 7;
/// Event: the kernel has failed, for the reason in `text`. Unless `code` is 0, more of that follows.
pub const FAIL: u32 = 8;

/// A core waits for the result of a message.
pub const FOR_MESSAGE: u32 = 1;
/// A core waits for the kernel's others, in a barrier or a reduction.
pub const FOR_CORES: u32 = 2;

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

    /// `serial` counts the rank's launches. `channels` has the address of each of the cores' own.
    /// Unless `follows` is 0, the kernel waits until that launch has ended on all the cores.
    Launch = k2dsp_launch {
        core: u32, cores: u32, rank: u32, ranks: u32, buffer_count: u32, argument_bytes: u32,
        name: [u8; NAME_BYTES], buffers: [Span; MAX_BUFFERS], arguments: [u8; ARGUMENT_BYTES],
        serial: u32, channels: [u32; CORES as usize], follows: u32, padding: [u32; 20]
    }

    /// How a kernel's message completed. `error` is an MPI error class, or 0.
    MessageResult = k2dsp_result {
        request_id: u32, error: u32, source: i32, tag: i32, bytes: u32, address: u32, padding: u32
    }

    /// From the rank to the core.
    Command = k2dsp_command { kind: u32, result: MessageResult, launch: Launch }

    /// From the core to the rank.
    Event = k2dsp_event {
        kind: u32, code: u32, address: u32, bytes: u32, rank: i32, tag: i32, text: [u8; TEXT_BYTES]
    }

    /// The EDMA channels of a core, which has none if `controller` is 0.
    Edma = k2dsp_edma { controller: u32, engine: u32, queue: u32, first_channel: u32, first_set: u32 }

    /// The line that the rank writes. `signal` is the doorbell kind, and `queue` is the register
    /// that pops the core's queue. `taken` counts events.
    RankLine = k2dsp_rank_line {
        format: u32, signal: u32, queue: u32, posted: u32, taken: u32, edma: Edma,
        padding: [u32; 22]
    }

    /// The line that the core writes. `k2dsp_alive` increments `heartbeat`. While `waits_for` is
    /// not 0, the kernel has not hung. `arrival` and `result` are for the other cores' barriers.
    /// `ended` is the serial number of its last kernel.
    CoreLine = k2dsp_core_line {
        format: u32, heartbeat: u32, waits_for: u32, posted: u32, arrival: u32, result: u32,
        ended: u32, padding: [u32; 25]
    }

    Rings = k2dsp_channel {
        rank: RankLine, core: CoreLine, commands: [Command; SLOTS], events: [Event; SLOTS],
        operands: [[u32; 32]; 2]
    }
}

const _: () = {
    assert!(MAX_MESSAGES + MAX_LAUNCHES <= SLOTS);
    let line = k2mpi_k2h::dsp::LINE_BYTES as usize;
    assert!(size_of::<RankLine>() == line && size_of::<CoreLine>() == line);
    assert!(size_of::<Command>() == 4 * line && size_of::<Event>() == line);
    // A launch, and the results of its messages.
    assert!(MAX_MESSAGES < SLOTS);
};

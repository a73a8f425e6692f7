//! The wire format of active messages: the requests that an origin sends for a target to execute.
//!
//! ```text
//! | Header | WireRuns, `Header::runs` times | inline data |
//! ```
//!
//! The runs are the target datatype, flattened, so the target needs no copy of that datatype.
//! Every field is little-endian, as is every CPU that k2mpi supports.

use alloc::vec::Vec;
use core::ops::Range;

use zerocopy::little_endian::{I64, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use super::Access;
use crate::datatype::Runs;
use crate::op::Builtin;
use crate::{Datatype, Predefined, Result, error};

/// A longer put sends its data as a separate message, which the target receives straight into the
/// window.
pub const LONGEST_INLINE_PUT: usize = 2048;

/// What an active message asks the target to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
#[repr(u32)]
pub enum Opcode {
    /// Stores the inline data.
    Put = 1,
    /// Stores the data of the next message with the tag `PAYLOAD`.
    PutPayload,
    /// Replies with the data.
    Get,
    /// Combines the inline data into the window. The arguments are the ABI's handles of the
    /// operation and of the element type.
    Accumulate,
    /// As `Accumulate`, and replies with the old data.
    GetAccumulate,
    /// The inline data is the expected value and then the new one. Replies with the old value.
    CompareAndSwap,
    /// Queues for the lock. The argument is 0 for shared and 1 for exclusive. The target sends an
    /// empty `GRANT` once the origin has the lock.
    Lock,
    /// Releases the lock, and replies as to a `Flush`.
    Unlock,
    /// The reply is empty, or one byte if an earlier access that has no reply was out of range.
    Flush,
    /// Only checks the runs. The reply is empty, or one byte if they are out of range.
    Check,
    /// Asks for a shared lock without queueing. The `GRANT` is empty, or one byte if the lock is busy.
    TryLock,
    /// Reports that the origin has waited for the lock for the argument's microseconds more.
    Tick,
    /// Opens a request for a [drain](super::drain) if the argument is 1, and closes it if 0.
    Drain,
}

/// The start of every active message.
#[derive(Clone, Copy, TryFromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    /// The sender's rank in the window.
    pub origin: i32,
    pub opcode: Opcode,
    /// Their meaning depends on the opcode. Unused ones are 0.
    pub arguments: [u32; 2],
    /// How many [`WireRuns`] follow.
    runs: u32,
}

/// `count` runs of `len` bytes, `stride` apart, the first at `offset` in the window.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct WireRuns {
    pub offset: I64,
    pub len: U64,
    pub count: U64,
    pub stride: I64,
}

/// An active message that the origin is building.
pub struct ActiveMessage {
    pub opcode: Opcode,
    pub bytes: Vec<u8>,
}

/// An active message that the target has received.
pub struct ParsedMessage<'a> {
    pub header: Header,
    pub runs: &'a [WireRuns],
    pub data: &'a [u8],
}

impl Header {
    pub fn new(origin: i32, opcode: Opcode, argument: u32) -> Self {
        Self { origin, opcode, arguments: [argument, 0], runs: 0 }
    }

    /// The header that asks for `access` on items of `datatype`.
    pub fn for_access(origin: i32, access: Access<'_>, datatype: &Datatype) -> Result<Self> {
        let (opcode, arguments) = match access {
            Access::Put(data) if data.size() <= LONGEST_INLINE_PUT => (Opcode::Put, [0; 2]),
            Access::Put(_) => (Opcode::PutPayload, [0; 2]),
            Access::Get(_) => (Opcode::Get, [0; 2]),
            Access::CompareAndSwap { .. } => (Opcode::CompareAndSwap, [0; 2]),
            Access::Accumulate { op, old, .. } => {
                let mixed =
                    || error!(Type, "an accumulation needs data of one type, not a mixture");
                let element = datatype.uniform().ok_or_else(mixed)?;
                let opcode = old.map_or(Opcode::Accumulate, |_| Opcode::GetAccumulate);
                (opcode, [op.handle() as u32, element.handle() as u32])
            }
        };
        Ok(Self { origin, opcode, arguments, runs: 0 })
    }

    /// The operation and the element type of an accumulation. `None` for any other message.
    pub fn accumulation(self) -> Option<(Builtin, Predefined)> {
        let [op, element] = self.arguments.map(|handle| handle as usize);
        Builtin::from_handle(op).zip(Predefined::from_handle(element))
    }
}

impl ActiveMessage {
    /// A message of only a header.
    pub fn new(header: Header) -> Self {
        let mut bytes = Vec::with_capacity(128);
        bytes.extend_from_slice(header.as_bytes());
        Self { opcode: header.opcode, bytes }
    }

    /// A message about `range` of the packed form of an array of `datatype`, which starts at offset
    /// `base` in the window.
    pub fn with_runs(
        mut header: Header,
        base: i64,
        datatype: &Datatype,
        range: Range<usize>,
    ) -> Self {
        let mut am = Self::new(header);
        datatype.walk(range.start, range.len(), |Runs { offset, len, count, stride }| {
            // Merge runs that touch: the target must build a datatype for several, but not for one.
            let (len, count) = if stride == len as isize { (len * count, 1) } else { (len, count) };
            let runs = WireRuns {
                offset: base.wrapping_add(offset as i64).into(),
                len: (len as u64).into(),
                count: (count as u64).into(),
                stride: (stride as i64).into(),
            };
            am.bytes.extend_from_slice(runs.as_bytes());
            header.runs += 1;
        });
        header.write_to_prefix(&mut am.bytes).expect("the message starts with a header");
        am
    }
}

impl<'a> ParsedMessage<'a> {
    /// `None` if the message is malformed.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = Header::try_read_from_prefix(bytes).ok()?;
        let (runs, data) = <[_]>::ref_from_prefix_with_elems(rest, header.runs as usize).ok()?;
        Some(Self { header, runs, data })
    }
}

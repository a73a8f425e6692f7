//! What an origin asks of a target. A letter is a header, the runs of bytes that it concerns, and
//! any data. Every field is little-endian.

use alloc::vec::Vec;
use core::ops::Range;

use zerocopy::little_endian::{I32, I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Access, LockKind};
use crate::buffer::grow;
use crate::datatype::Runs;
use crate::op::Builtin;
use crate::{Buffer, Datatype, Predefined, Result, error};

/// Longer puts send their data apart, so that it lands in the window without another copy.
pub const LONGEST_INLINE_PUT: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Put,
    /// The data follows as a message of its own.
    PutPayload,
    /// The reply is the data.
    Get,
    /// With `fetch`, the reply is the old data.
    Accumulate {
        op: Builtin,
        element: Predefined,
        fetch: bool,
    },
    /// Encloses the expected value and then the new one. The reply is the old.
    CompareAndSwap,
    /// Does nothing. The reply is empty, or one byte if the runs are out of range.
    Check,
    /// An empty message answers once the origin has the lock.
    Lock(LockKind),
    /// Asks for a shared lock. The answer comes at once, and is one byte if the lock is busy.
    TryLock,
    /// The origin has waited for the lock for so many more microseconds.
    Tick(u32),
    /// Opens or closes a request for a [drain](super::drain).
    Drain(bool),
    /// Answered like a flush.
    Unlock,
    /// The reply is empty, or one byte if an access without a reply of its own was out of range.
    Flush,
}

impl Action {
    /// The action for an access, and the data that goes with it.
    pub fn of<'a>(
        access: Access<'a>,
        datatype: &Datatype,
    ) -> Result<(Self, [Option<&'a Buffer>; 2])> {
        Ok(match access {
            Access::Put(data) if data.size() <= LONGEST_INLINE_PUT => {
                (Self::Put, [Some(data), None])
            }
            Access::Put(data) => (Self::PutPayload, [Some(data), None]),
            Access::Get(_) => (Self::Get, [None; 2]),
            Access::Accumulate { op, operand, old } => {
                let mixed =
                    || error!(Type, "an accumulation needs data of one type, not a mixture");
                let element = datatype.uniform().ok_or_else(mixed)?;
                let action = Self::Accumulate { op, element, fetch: old.is_some() };
                (action, [Some(operand).filter(|_| op != Builtin::NoOp), None])
            }
            Access::CompareAndSwap { expected, new, .. } => {
                (Self::CompareAndSwap, [Some(expected), Some(new)])
            }
        })
    }

    fn encode(self) -> [u32; 3] {
        match self {
            Self::Put => [1, 0, 0],
            Self::PutPayload => [2, 0, 0],
            Self::Get => [3, 0, 0],
            Self::Accumulate { op, element, fetch } => {
                [4 + u32::from(fetch), op.handle() as u32, element.handle() as u32]
            }
            Self::CompareAndSwap => [6, 0, 0],
            Self::Lock(kind) => [7, u32::from(kind == LockKind::Exclusive), 0],
            Self::Unlock => [8, 0, 0],
            Self::Flush => [9, 0, 0],
            Self::Check => [10, 0, 0],
            Self::TryLock => [11, 0, 0],
            Self::Tick(micros) => [12, micros, 0],
            Self::Drain(is_open) => [13, is_open.into(), 0],
        }
    }

    fn decode([code, first, second]: [u32; 3]) -> Option<Self> {
        Some(match code {
            1 => Self::Put,
            2 => Self::PutPayload,
            3 => Self::Get,
            4 | 5 => Self::Accumulate {
                op: Builtin::from_handle(first as usize)?,
                element: Predefined::from_handle(second as usize)?,
                fetch: code == 5,
            },
            6 => Self::CompareAndSwap,
            7 => Self::Lock(if first == 0 { LockKind::Shared } else { LockKind::Exclusive }),
            8 => Self::Unlock,
            9 => Self::Flush,
            10 => Self::Check,
            11 => Self::TryLock,
            12 => Self::Tick(first),
            13 => Self::Drain(first != 0),
            _ => return None,
        })
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    origin: I32,
    action: [U32; 3],
    runs: U32,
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

/// A letter being written.
pub struct ActiveMessage {
    pub action: Action,
    pub bytes: Vec<u8>,
}

impl ActiveMessage {
    pub fn new(origin: i32, action: Action) -> Self {
        let header = Header {
            origin: origin.into(),
            action: action.encode().map(U32::new),
            runs: U32::ZERO,
        };
        let mut bytes = Vec::with_capacity(128);
        bytes.extend_from_slice(header.as_bytes());
        Self { action, bytes }
    }

    /// Names `range` of the packed form of an array of `datatype` at `origin`.
    pub fn at(mut self, origin: i64, range: Range<usize>, datatype: &Datatype) -> Self {
        let mut total = 0;
        datatype.walk(range.start, range.len(), |Runs { offset, len, count, stride }| {
            // A target has to make a datatype of several runs, but not of one.
            let (len, count) = if stride == len as isize { (len * count, 1) } else { (len, count) };
            let runs = WireRuns {
                offset: origin.wrapping_add(offset as i64).into(),
                len: (len as u64).into(),
                count: (count as u64).into(),
                stride: (stride as i64).into(),
            };
            self.bytes.extend_from_slice(runs.as_bytes());
            total += 1;
        });
        Header::mut_from_prefix(&mut self.bytes).expect("`new` wrote it").0.runs.set(total);
        self
    }

    pub fn append_data(&mut self, data: &Buffer, range: Range<usize>) -> Result<()> {
        let start = self.bytes.len();
        grow(&mut self.bytes, range.len())?;
        data.read(range.start, &mut self.bytes[start..]);
        Ok(())
    }
}

/// A letter being read.
pub struct ParsedMessage<'a> {
    pub origin: i32,
    pub action: Action,
    pub runs: &'a [WireRuns],
    pub data: &'a [u8],
}

impl<'a> ParsedMessage<'a> {
    /// `None` if the letter is garbled.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = Header::ref_from_prefix(bytes).ok()?;
        let (runs, data) =
            <[WireRuns]>::ref_from_prefix_with_elems(rest, header.runs.get() as usize).ok()?;
        let action = Action::decode(header.action.map(U32::get))?;
        Some(Self { origin: header.origin.get(), action, runs, data })
    }
}

//! The registers by which a rank has an endpoint fill a ring of buffers, as docs/endpoints.md
//! specifies them. Every word is little-endian.

use zerocopy::FromZeros;

use crate::fault::{Checked, violation};
use crate::flow::Request;

pub const CHANNEL_BYTES: usize = 0x40;

const IDENTITY: u32 = u32::from_le_bytes(*b"K2E1");
/// It can send every packet as an NWRITE_R.
const FEATURES: u32 = 1;

const SET_UP: usize = 0x10;
const CREDIT: usize = 0x30;
const STOP: usize = 0x38;

/// How long a channel goes on sending after STOP, in nanoseconds. A real one has packets queued.
const STOP_TIME: u64 = 2_000_000;

/// What a rank has asked for.
#[derive(Clone, Copy, FromZeros)]
#[repr(C)]
pub struct SetUp {
    pub session: u32,
    /// The node's ID, and above it the info of the doorbell.
    pub target: u32,
    pub buffers: u32,
    pub bytes: u32,
    pub count: u32,
    pub records: u32,
    pub flags: u32,
}

/// What is to be sent next.
#[derive(Clone, Copy, PartialEq, Eq, FromZeros)]
#[repr(u8)]
pub enum Phase {
    /// Nothing, until a block is due.
    Waiting,
    Data,
    Record,
    /// Nothing more: the source has ended.
    Ended,
}

#[derive(FromZeros)]
#[repr(C)]
pub struct Channel {
    pub set_up: SetUp,
    pub is_running: bool,
    /// When it stops, or 0.
    pub stop_at: u64,
    /// The node that set it up, the port by which that or the last credit came in, and
    /// the size of its IDs.
    pub node: u32,
    pub port: u8,
    pub has_wide_ids: bool,
    /// The blocks that it may send, that it has sent, and that it has dropped.
    pub limit: u32,
    pub sent: u32,
    pub lost: u32,
    /// The buffer that is next.
    pub slot: u32,
    pub phase: Phase,
    /// Whether the stream has begun, and the process whose file it then began to send, or 0.
    pub has_begun: bool,
    pub source: u32,
    /// Where the present block starts in the source, its length, and how much has been sent.
    pub position: u64,
    pub len: u32,
    pub done: u32,
    /// When the last block was due, if there is a rate. It is 0 until the first credit.
    pub last_due: u64,
}

impl Channel {
    pub fn is_active(&self, now: u64) -> bool {
        self.is_running && (self.stop_at == 0 || now < self.stop_at)
    }

    pub fn has_credit(&self) -> bool {
        self.limit != self.sent
    }

    /// False if the read is not of whole registers of this channel.
    pub fn read(&self, offset: usize, bytes: &mut [u8], now: u64) -> bool {
        let SetUp { session, target, buffers, bytes: len, count, records, flags } = self.set_up;
        let current = if self.is_active(now) { session } else { 0 };
        let words = [
            [IDENTITY, FEATURES, current, self.lost],
            [session, target, buffers, len],
            [count, records, flags, 0],
            [session, self.limit, 0, 0],
        ];
        let all = Vec::from_iter(words.as_flattened().iter().flat_map(|it| it.to_le_bytes()));
        let part = all.get(offset..offset + bytes.len());
        let part = part.filter(|_| (offset | bytes.len()).is_multiple_of(4));
        part.map(|it| bytes.copy_from_slice(it)).is_some()
    }

    /// False if the write is not one of the three that a channel takes.
    pub fn write(
        &mut self,
        offset: usize,
        bytes: &[u8],
        request: Request,
        port: usize,
        now: u64,
    ) -> Checked<bool> {
        let (words, []) = bytes.as_chunks() else { return Ok(false) };
        let words = Vec::from_iter(words.iter().map(|&it| u32::from_le_bytes(it)));
        let is_current = |session| self.is_active(now) && session == self.set_up.session;
        match (offset, &words[..]) {
            (SET_UP, [_, _, _, _, _, _, _, _]) if self.is_active(now) => {}
            (SET_UP, &[session, target, buffers, bytes, count, records, flags, _]) => {
                if [session, bytes, count].contains(&0) {
                    violation!("a channel's SESSION, BYTES or COUNT is 0");
                } else if !(buffers | bytes | records).is_multiple_of(8) {
                    violation!("a channel's BUFFERS, BYTES or RECORDS is not a multiple of 8");
                }
                *self = Self {
                    set_up: SetUp { session, target, buffers, bytes, count, records, flags },
                    is_running: true,
                    node: request.node as u32,
                    port: port as u8,
                    has_wide_ids: request.header.transport.has_wide_ids,
                    ..Self::new_zeroed()
                };
            }
            (CREDIT, &[session, limit]) if is_current(session) => {
                if limit.wrapping_sub(self.sent) > self.set_up.count + 1 {
                    violation!("CREDIT allows {limit} blocks, and {} are sent", self.sent);
                }
                (self.limit, self.port) = (limit, port as u8);
                if self.last_due == 0 {
                    self.last_due = now;
                }
            }
            (STOP, &[session, _]) if is_current(session) && self.stop_at == 0 => {
                self.stop_at = now + STOP_TIME;
            }
            (CREDIT | STOP, [_, _]) => {}
            _ => return Ok(false),
        }
        Ok(true)
    }
}

//! The rules for a running kernel's writes: only to its written buffers, and one core to a line.
//!
//! A line may pass from one core to another at a barrier. It may also be *handed over* between
//! barriers: the first core writes it back and then signals, with a message or a flag in another
//! line, and the second invalidates it after it has seen the signal.

use std::collections::BTreeMap;
use std::ops::Range;

use super::cache::{LINE_BYTES, Line};
use super::writers::{Write, Writers};
use crate::fault::{Checked, violation};

/// Ranges are offsets, as in a [`DmaAddress`](crate::DmaAddress).
pub struct Buffer {
    pub bytes: Range<u32>,
    pub is_written: bool,
}

/// A kernel, as one of its cores runs it.
pub struct Kernel {
    name: String,
    core: usize,
    /// A bit for each of its cores.
    cores: u8,
    serial: u32,
    pub buffers: Vec<Buffer>,
    /// Whether this core has reached the end of the present interval.
    pub has_arrived: bool,
    /// When the present [interval](super::writers) began.
    interval: u64,
    /// The ranges that this core has invalidated since, by their starts: each end, and the latest time
    /// that the core had been signalled of.
    invalidated: BTreeMap<u32, (u32, u64)>,
}

pub fn covers(outer: &Range<u32>, inner: &Range<u32>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl Kernel {
    /// It must then get its buffers, and [enter](Self::enter_interval) its first interval.
    pub fn new(name: String, (core, cores): (usize, u8), serial: u32) -> Self {
        let (buffers, has_arrived, interval, invalidated) = Default::default();
        Self { name, core, cores, serial, buffers, has_arrived, interval, invalidated }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn enter_interval(&mut self, writers: &Writers) {
        self.interval = writers.enter(self.core, self.cores, self.serial);
        self.has_arrived = false;
        self.invalidated.clear();
    }

    pub fn note_invalidation(&mut self, bytes: &Range<u32>, signalled: u64) {
        if signalled > self.interval {
            let start = bytes.start & !(LINE_BYTES - 1);
            let end = self.invalidated.get(&start).map_or(0, |it| it.0).max(bytes.end);
            self.invalidated.insert(start, (end, signalled));
        }
    }

    /// Whether one written buffer holds all of `bytes`.
    pub fn may_write(&self, bytes: &Range<u32>) -> bool {
        self.buffers.iter().any(|it| it.is_written && covers(&it.bytes, bytes))
    }

    /// Checks a write of `bytes`.
    pub fn check_write(&self, bytes: Range<u32>) -> Checked {
        let mut at = bytes.start;
        while at < bytes.end {
            match self.buffers.iter().find(|it| it.is_written && it.bytes.contains(&at)) {
                Some(buffer) => at = buffer.bytes.end,
                None => violation!("wrote {}", self.describe_stray(at)),
            }
        }
        Ok(())
    }

    /// Checks the bytes in which a line differs from its clean copy.
    pub fn check_changes(&self, line: u32, (seen, clean): (&Line, &Line)) -> Checked {
        if self.may_write(&(line..line + LINE_BYTES)) {
            return Ok(());
        }
        let mut changed = (line..).zip(seen.iter().zip(clean)).filter(|(_, (new, old))| new != old);
        changed.try_for_each(|(at, _)| self.check_write(at..at + 1))
    }

    /// Says where a byte outside the written buffers is, by the nearest buffer.
    fn describe_stray(&self, at: u32) -> String {
        let distance = |Buffer { bytes, .. }: &Buffer| match at.checked_sub(bytes.start) {
            Some(_) => (at + 1).saturating_sub(bytes.end),
            None => bytes.start - at,
        };
        let buffers = self.buffers.iter().enumerate().filter(|(_, it)| !it.bytes.is_empty());
        let Some((index, Buffer { bytes, .. })) = buffers.min_by_key(|(_, it)| distance(it)) else {
            return "to shared memory, but has no buffer".into();
        };
        match at.checked_sub(bytes.start) {
            None => format!("{} bytes before the start of buffer {index}", bytes.start - at),
            Some(byte) if at < bytes.end => {
                let ends_here = |it: &Buffer| {
                    it.is_written
                        && (at & !(LINE_BYTES - 1)) == it.bytes.end.next_multiple_of(LINE_BYTES)
                };
                let overrun = self.buffers.iter().position(ends_here);
                let overrun =
                    overrun.map(|it| format!(", and lies just past the end of buffer {it}"));
                format!(
                    "to byte {byte} of buffer {index}, which is read-only{}",
                    overrun.unwrap_or_default()
                )
            }
            Some(byte) => {
                format!("past the end of buffer {index}, to byte {byte} of its {}", bytes.len())
            }
        }
    }

    /// Records this core's `write` of `line`, unless that makes two writers.
    pub fn claim_line(
        &self,
        writers: &Writers,
        line: u32,
        write: Write,
        signalled: u64,
    ) -> Checked {
        let other = writers.latest(line);
        let is_handed_over = || match write.is_copy {
            _ if other.is_final && self.cores >> other.core & 1 != 0 => false,
            true => other.is_copy || signalled > other.time,
            false => (self.invalidated.range(..=line).rev())
                .any(|(_, &(end, signalled))| line < end && signalled > other.time),
        };
        if other.core != self.core && other.time > self.interval && !is_handed_over() {
            let holds = |it: &&Buffer| it.is_written && it.bytes.contains(&line);
            let (index, buffer) = (self.buffers.iter().enumerate().find(|(_, it)| holds(it)))
                .map_or((0, line), |(index, it)| (index, it.bytes.start));
            violation!(
                "wrote the cache line at byte {} of buffer {index}, and so did DSP {}, with no barrier \
                 between them. A line is written back whole, so one of them would lose its bytes: \
                 give each core whole lines of {LINE_BYTES} bytes, as k2dsp_share does, and keep \
                 a flag apart from its data",
                line - buffer,
                other.core
            );
        }
        writers.record(line, write);
        Ok(())
    }
}

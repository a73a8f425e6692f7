//! What windows add to the [trace](crate::pml::trace), apart from their messages.

use core::ops::Range;

use super::active_message::{Opcode, ParsedMessage};
use super::{Access, Window};
use crate::pml::trace::{Event, Flush, Recorder, Target};

impl Window {
    #[inline]
    pub(super) fn trace_target(&self, rank: usize) -> Target {
        Target { window: self.comm.context().0, rank }
    }

    /// A flush waits for all that it covers, even for what has happened to complete already.
    #[inline]
    pub(super) fn trace_flush(&self, ranks: &Range<usize>, which: Flush) {
        self.comm.mpi().trace(|it| it.flush(self.comm.context().0, ranks.clone(), which));
    }
}

impl Access<'_> {
    /// Records its execution on `size` bytes of mapped memory.
    pub(super) fn record(self, size: usize, trace: &mut Recorder) {
        let is_reduction = matches!(self, Self::Accumulate { .. });
        trace.record(if is_reduction { Event::Reduce } else { Event::Copy }(size as u64));
    }
}

impl ParsedMessage<'_> {
    /// Records the target's work on the data that it holds.
    pub(super) fn record(&self, trace: &mut Recorder) {
        let is_reduction = matches!(self.header.opcode, Opcode::Accumulate | Opcode::GetAccumulate);
        trace
            .record(if is_reduction { Event::Reduce } else { Event::Copy }(self.data.len() as u64));
    }
}

//! Accesses to memory that this rank does not map: turning each into a put by DMA, or into letters.

use core::ops::Range;

use super::active_message::{Action, ActiveMessage};
use super::origin::{Batch, Extras, Reply};
use super::{Access, Flavor, Window};
use crate::{Buffer, Class, Datatype, Result};

/// An access whose letter would be long goes in segments of this much data, so that neither end
/// holds a copy of all of it.
const SEGMENT: usize = 64 << 10;

/// A put or get whose target takes more entries than this to describe counts as long.
const MOST_RUNS: usize = 2048;

/// The first `size` bytes of an array of `datatype`, at `offset` in the part of `rank`.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub rank: usize,
    pub offset: i64,
    pub size: usize,
    pub datatype: &'a Datatype,
}

impl Window {
    /// Starts an access. One in a `batch` is to be complete with its letters, so it lends no data to
    /// a DMA engine.
    #[inline(never)]
    pub(super) fn issue_access(
        &self,
        access: Access<'_>,
        span: Span<'_>,
        batch: Option<Batch>,
    ) -> Result<()> {
        let Span { rank, offset, size, datatype } = span;
        if let Access::Put(data) = access
            && self.put_by_dma(rank, data, (offset, datatype), batch.is_none())?
        {
            return Ok(());
        }
        let (action, carried) = Action::of(access, datatype)?;
        let segment = match action {
            _ if size <= SEGMENT => size,
            // Only each element of an accumulation is atomic.
            Action::Accumulate { element, .. } => {
                SEGMENT - SEGMENT % element.datatype().size() as usize
            }
            _ if has_many_runs(span) => SEGMENT,
            _ => size,
        };
        if segment < size {
            let action = if action == Action::PutPayload { Action::Put } else { action };
            let segments = (0..size).step_by(segment).map(|at| at..size.min(at + segment));
            let issued =
                self.issue_segments(action, (carried[0], access.result()), span, segments, batch);
            // The segments before an error are still using the buffers.
            return issued.inspect_err(|_| drop(self.flush_ranks_locally(rank..rank + 1)));
        }
        let (mut am, mut payload) = (self.active_message(action, span, 0..size), None);
        for data in carried.into_iter().flatten() {
            match action {
                Action::PutPayload => payload = Some(data),
                _ => am.append_data(data, 0..data.size())?,
            }
        }
        let reply = access.result().map(|buffer| Reply::whole(buffer, size));
        self.issue(rank, am, Extras { payload, reply, batch })
    }

    fn issue_segments(
        &self,
        action: Action,
        (data, result): (Option<&Buffer>, Option<&Buffer>),
        span: Span<'_>,
        mut segments: impl Iterator<Item = Range<usize>> + Clone,
        batch: Option<Batch>,
    ) -> Result<()> {
        // A refused access must change nothing, and only the target knows what it has attached.
        if self.flavor == Flavor::Dynamic {
            let checks = self.origin.lock().new_batch();
            let issued = segments.clone().try_for_each(|range| {
                let reply = Some(Reply::whole(&Buffer::EMPTY, 0));
                let extras = Extras { payload: None, reply, batch: Some(checks) };
                self.issue(span.rank, self.active_message(Action::Check, span, range), extras)
            });
            match issued.and(self.completion_of(checks, span.rank).wait().into_result()) {
                Ok(_) => {}
                // As for any access, the flush or the request reports it.
                Err(error) if error.class() == Class::RmaRange => {
                    batch.inspect(|&batch| self.origin.lock().fail_batch(batch, error));
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
        segments.try_for_each(|range| {
            let mut am = self.active_message(action, span, range.clone());
            data.map(|data| am.append_data(data, range.clone())).transpose()?;
            let reply = result.map(|buffer| Reply::part(buffer, range)).transpose()?;
            self.issue(span.rank, am, Extras { payload: None, reply, batch })
        })
    }

    fn active_message(&self, action: Action, span: Span<'_>, range: Range<usize>) -> ActiveMessage {
        ActiveMessage::new(self.comm.rank(), action).at(span.offset, range, span.datatype)
    }
}

fn has_many_runs(Span { size, datatype, .. }: Span<'_>) -> bool {
    let mut entries = 0;
    datatype.walk(0, size, |_| entries += 1);
    entries > MOST_RUNS
}

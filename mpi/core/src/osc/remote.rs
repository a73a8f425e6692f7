//! Accesses to memory that this process does not map. Each becomes an RDMA put, or one or more
//! active messages.

use core::ops::Range;

use super::active_message::{ActiveMessage, Header, Opcode};
use super::origin::{Batch, Extras, Reply};
use super::{Access, Flavor, Window};
use crate::{Class, Datatype, Result};

/// An access whose active message would be long is cut into segments of this much data, so that
/// neither end holds a copy of all the data.
const SEGMENT: usize = 64 << 10;

/// A long put or get is segmented only if its target takes more than this many `WireRuns` to
/// describe.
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
    /// Starts an access. An access in a `batch` must be locally complete when its active messages
    /// are, so a DMA engine may not read its buffer in place.
    #[inline(never)]
    pub(super) fn issue_access(
        &self,
        access: Access<'_>,
        span: Span<'_>,
        batch: Option<Batch>,
    ) -> Result<()> {
        let Span { rank, offset, size, datatype } = span;
        if let Access::Put(data) = access
            && self.put_by_rdma(rank, data, (offset, datatype), batch.is_none())?
        {
            return Ok(());
        }
        let mut header = Header::for_access(self.comm.rank(), access, datatype)?;
        let segment = match header.accumulation() {
            _ if size <= SEGMENT => size,
            // An accumulation is atomic only for each element, so it may be cut between elements.
            Some((_, element)) => SEGMENT - SEGMENT % element.datatype().size() as usize,
            None if has_many_runs(span) => SEGMENT,
            None => size,
        };
        let mut segments = (0..size).step_by(segment).map(|at| at..size.min(at + segment));
        let is_segmented = segment < size;
        if is_segmented && header.opcode == Opcode::PutPayload {
            header.opcode = Opcode::Put;
        }
        // A refused access must change nothing, and only the target knows what it has attached.
        let checked = match is_segmented && self.flavor == Flavor::Dynamic {
            true => self.check_segments(span, segments.clone()),
            false => Ok(()),
        };
        if let Some(error) = checked.as_ref().err().filter(|it| it.class() == Class::RmaRange) {
            // As for any access, it is the flush or the request that reports this.
            batch.inspect(|&batch| self.origin.lock().fail_batch(batch, error.clone()));
            return Ok(());
        }
        let issue_segment = |range: Range<usize>| {
            let mut am = ActiveMessage::with_runs(header, offset, datatype, range.clone());
            let payload = access.operands()[0].filter(|_| header.opcode == Opcode::PutPayload);
            for data in access.operands().into_iter().flatten().filter(|_| payload.is_none()) {
                data.append_to(range.clone(), &mut am.bytes)?;
            }
            let reply =
                access.result().map(|buffer| Reply::new(buffer, range, size)).transpose()?;
            self.issue(rank, am, Extras { payload, reply, batch })
        };
        let issued = checked.and_then(|()| segments.try_for_each(issue_segment));
        if issued.is_err() && is_segmented {
            // The segments before the error are still using the buffers.
            drop(self.flush_ranks_locally(rank..rank + 1));
        }
        issued
    }

    /// Asks the target whether every segment is in range, and waits for the answers.
    fn check_segments(
        &self,
        Span { rank, offset, datatype, .. }: Span<'_>,
        mut segments: impl Iterator<Item = Range<usize>>,
    ) -> Result<()> {
        let header = Header::new(self.comm.rank(), Opcode::Check, 0);
        let batch = self.origin.lock().new_batch();
        let issued = segments.try_for_each(|range| {
            let extras = Extras { payload: None, reply: Some(Reply::EMPTY), batch: Some(batch) };
            self.issue(rank, ActiveMessage::with_runs(header, offset, datatype, range), extras)
        });
        issued.and(self.completion_of(batch, rank).wait().into_result().map(drop))
    }
}

fn has_many_runs(Span { size, datatype, .. }: Span<'_>) -> bool {
    let mut entries = 0;
    datatype.walk(0, size, |_| entries += 1);
    entries > MOST_RUNS
}

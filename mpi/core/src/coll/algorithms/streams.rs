//! Pipelines several streams of segments through their trees at once.
//!
//! All ranks number the *rounds* alike, and a segment moves one level in each. In round t a rank
//!
//! 1. waits for its sends of round t - 2,
//! 2. posts its receives for round t + 1, and
//! 3. stream by stream, waits for what it was sent in round t - 1, combines it, and sends it on.
//!
//! So it waits only for messages of earlier rounds, which rules out deadlock even if no send is
//! buffered. Requests and scratch memory last three rounds at most. Both ends of a pair take their
//! messages in the same order, by round and then by stream, so they need no tags of their own.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::Range;

use smallvec::SmallVec;

use super::Builder;
use super::Member::Local;
use crate::coll::Schedule;
use crate::coll::fabric::{Flow, SEGMENTS_PER_ROUND};
use crate::{Buffer, Result};

/// How many rounds before it is needed a receive is posted, and after it starts a send is waited for.
const WINDOW: usize = 2;

/// A rank's or a host's place in a tree.
pub(super) struct Place {
    pub parent: Option<usize>,
    pub children: SmallVec<[usize; 4]>,
    /// The levels above it.
    pub depth: usize,
    /// The whole tree's levels below the root, or more.
    pub height: usize,
}

/// A range of a block that travels along one tree.
pub(super) struct Stream {
    pub place: Place,
    /// This rank's operands for the whole block. Without a reduction, the same as `result`.
    pub operand: Buffer,
    /// Where the whole block ends up, if it does at this rank.
    pub result: Option<Buffer>,
    pub range: Range<usize>,
    /// The range is cut into this many segments, at multiples of `grain`.
    pub segments: usize,
    pub grain: usize,
}

impl Stream {
    fn segment(&self, index: usize) -> Range<usize> {
        let grains = self.range.len().div_ceil(self.grain) as u64;
        let start = |index: usize| {
            let before = (grains * index as u64 / self.segments as u64) as usize;
            self.range.end.min(self.range.start + before * self.grain)
        };
        start(index)..start(index + 1)
    }
}

/// A receive that has been posted, or a send that has been started.
struct Transfer {
    step: usize,
    data: Buffer,
    /// The scratch memory that `data` is in, if any.
    slot: Option<Buffer>,
}

struct Pipeline<'a> {
    steps: &'a mut Schedule,
    flow: Flow,
    /// The segments of each stream set out at even intervals over this many rounds.
    spread: usize,
    /// The receives in flight, in the order in which they are needed.
    receives: VecDeque<Transfer>,
    /// The sends in flight, each with its round.
    sends: VecDeque<(usize, Transfer)>,
    /// The scratch memory that is not in use, in pieces of `slot_bytes`.
    free_slots: Vec<Buffer>,
    slot_bytes: usize,
}

impl Builder<'_> {
    /// Adds this rank's part in `streams`, which all ranks must give in the same order.
    pub(super) fn pipeline(&mut self, streams: &[Stream], flow: Flow) -> Result<()> {
        let segments = || streams.iter().map(|stream| stream.segments);
        let longest = |it: &Stream| (0..it.segments).map(|index| it.segment(index).len()).max();
        let mut pipeline = Pipeline {
            steps: self.steps,
            flow,
            spread: segments()
                .fold(segments().sum::<usize>().div_ceil(SEGMENTS_PER_ROUND), usize::max),
            receives: VecDeque::new(),
            sends: VecDeque::new(),
            free_slots: Vec::new(),
            slot_bytes: streams.iter().filter_map(longest).max().unwrap_or(0),
        };
        let delays = streams.iter().flat_map(|stream| pipeline.delays(&stream.place)).flatten();
        for round in 0..delays.max().unwrap_or(0) + pipeline.spread {
            pipeline.finish_sends(round);
            for (index, stream) in streams.iter().enumerate() {
                let [up, down] = pipeline.segments_at(round + WINDOW, index, stream);
                up.map_or(Ok(()), |segment| pipeline.post_up(stream, segment))?;
                down.map_or(Ok(()), |segment| pipeline.post_down(stream, segment))?;
            }
            for (index, stream) in streams.iter().enumerate() {
                let [up, down] = pipeline.segments_at(round, index, stream);
                up.into_iter().for_each(|segment| pipeline.pass_up(round, stream, segment));
                down.map_or(Ok(()), |segment| pipeline.pass_down(round, stream, segment))?;
            }
        }
        Ok(())
    }
}

impl Pipeline<'_> {
    /// How many rounds after a segment sets out a rank at `place` passes it up, and passes it down.
    fn delays(&self, &Place { depth, height, .. }: &Place) -> [Option<usize>; 2] {
        let up = Some(1 + height - depth);
        match self.flow {
            Flow::Down => [None, Some(1 + depth)],
            Flow::Up => [up, None],
            // The result may land where the partial one was. The pause lets that send be waited for
            // before the receive is posted.
            Flow::UpAndDown => [up, Some(height + 2 * WINDOW - 1 + depth)],
        }
    }

    /// The segments of the stream numbered `index` that this rank passes up and down in `round`.
    fn segments_at(
        &self,
        round: usize,
        index: usize,
        stream: &Stream,
    ) -> [Option<Range<usize>>; 2] {
        // Segment i sets out in round (i * spread + phase) / count.
        let [spread, count, phase] =
            [self.spread, stream.segments, index % self.spread].map(|it| it as u64);
        self.delays(&stream.place).map(|delay| {
            let start = Some(round.checked_sub(delay?)? as u64).filter(|&start| start < spread)?;
            let segment = (start * count).saturating_sub(phase).div_ceil(spread);
            ((segment * spread + phase) / count == start).then(|| stream.segment(segment as usize))
        })
    }

    fn finish_sends(&mut self, round: usize) {
        while let Some((_, send)) = self.sends.pop_front_if(|it| it.0 + WINDOW <= round) {
            self.steps.wait_for(send.step);
            self.free_slots.extend(send.slot);
        }
    }

    /// Posts the receives of the children's partial results. The first goes where this rank's will be.
    fn post_up(&mut self, stream: &Stream, segment: Range<usize>) -> Result<()> {
        let result = stream.result.as_ref().filter(|result| !result.is(&stream.operand));
        let mut place = result.map(|result| result.slice(segment.clone()));
        stream.place.children.iter().try_for_each(|&it| self.post(it, place.take(), segment.len()))
    }

    fn post_down(&mut self, stream: &Stream, segment: Range<usize>) -> Result<()> {
        let Some(parent) = stream.place.parent else { return Ok(()) };
        self.post(parent, self.in_result(stream, &segment), segment.len())
    }

    /// Posts a receive of `len` bytes into `place`, or else into scratch memory.
    fn post(&mut self, from: usize, place: Option<Buffer>, len: usize) -> Result<()> {
        let (data, slot) = self.place_or_slot(place, len)?;
        self.receives.push_back(Transfer {
            step: self.steps.steps().len(),
            data: data.clone(),
            slot,
        });
        self.steps.recv(Local(from), &data);
        Ok(())
    }

    fn pass_up(&mut self, round: usize, stream: &Stream, segment: Range<usize>) {
        let own = stream.operand.slice(segment);
        let in_place = stream.result.as_ref().is_some_and(|result| result.is(&stream.operand));
        let (mut partial, mut slot) = (own.clone(), None);
        for child in 0..stream.place.children.len() {
            let theirs = self.receive();
            if child == 0 && !in_place {
                (partial, slot) = (theirs.data, theirs.slot);
                self.steps.reduce(&own, &partial, &partial);
            } else {
                self.steps.reduce(&theirs.data, &partial, &partial);
                self.free_slots.extend(theirs.slot);
            }
        }
        self.send(round, stream.place.parent.as_slice(), &partial, slot);
    }

    fn pass_down(&mut self, round: usize, stream: &Stream, segment: Range<usize>) -> Result<()> {
        let whole = stream.result.as_ref().expect("every rank gets what goes down");
        let (data, slot) = match stream.place.parent {
            Some(_) => {
                let Transfer { data, slot, .. } = self.receive();
                (data, slot)
            }
            None => {
                let (data, slot) =
                    self.place_or_slot(self.in_result(stream, &segment), segment.len())?;
                slot.as_ref().inspect(|_| self.steps.pack(whole, segment.start, &data));
                (data, slot)
            }
        };
        let must_unpack = slot.is_some() && stream.place.parent.is_some();
        self.send(round, &stream.place.children, &data, slot);
        if must_unpack {
            self.steps.unpack(&data, whole, segment.start);
        }
        Ok(())
    }

    /// The segment's own part of the result. Without a reduction, ranks may have different datatypes
    /// and a segment may end within an item. It must then be packed, unless the data is contiguous.
    fn in_result(&self, stream: &Stream, segment: &Range<usize>) -> Option<Buffer> {
        let result = stream.result.as_ref()?;
        let can_slice = self.flow != Flow::Down || result.contiguous().is_some();
        can_slice.then(|| result.slice(segment.clone()))
    }

    /// `place`, or else `len` bytes of a slot, and that slot.
    fn place_or_slot(
        &mut self,
        place: Option<Buffer>,
        len: usize,
    ) -> Result<(Buffer, Option<Buffer>)> {
        if let Some(place) = place {
            return Ok((place, None));
        }
        let slot = match self.free_slots.pop() {
            Some(slot) => slot,
            None if self.flow == Flow::Down => self.steps.scratch(self.slot_bytes)?,
            None => self.steps.operand(self.slot_bytes)?,
        };
        Ok((slot.slice(0..len), Some(slot)))
    }

    /// Waits for the oldest receive.
    fn receive(&mut self) -> Transfer {
        let oldest = self.receives.pop_front().expect("it was posted in an earlier round");
        self.steps.wait_for(oldest.step);
        oldest
    }

    /// Sends `data` to each of `ranks`. Its `slot` is free again once all have it.
    fn send(&mut self, round: usize, ranks: &[usize], data: &Buffer, mut slot: Option<Buffer>) {
        for (index, &rank) in ranks.iter().enumerate() {
            let (step, slot) =
                (self.steps.steps().len(), slot.take_if(|_| index + 1 == ranks.len()));
            self.sends.push_back((round, Transfer { step, data: data.clone(), slot }));
            self.steps.send(Local(rank), data);
        }
        self.free_slots.extend(slot);
    }
}

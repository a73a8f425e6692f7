//! The one exchange behind every new communicator: each rank present gives a few words, and all
//! learn all of them.
//!
//! It is Bruck's allgather, in ceil(log2 n) rounds. Unlike the collectives proper, it runs among
//! any row of endpoints, which need not be a communicator yet.

use alloc::vec;
use alloc::vec::Vec;

use k2mpi_btl::Peer;
use zerocopy::little_endian::{I32, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::context::{Context, Lane};
use super::{Endpoint, OwnContext};
use crate::pml::{Engine, Envelope, Mode, RequestId};
use crate::{Buffer, Error, Mpi, Result, error};

/// What one rank said.
#[derive(Clone, Copy, Debug)]
pub(super) struct Answer {
    /// Where it will receive in the new communicator.
    pub endpoint: Endpoint,
    pub colour: i32,
    pub key: i32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Words {
    context: U32,
    colour: I32,
    key: I32,
}

pub(super) struct RollCall {
    mpi: Mpi,
    /// Everybody present, rotated so that this rank is first.
    row: Vec<Endpoint>,
    place: usize,
    lane: Lane,
    tag: i32,
    /// In the order of `row`. The first `known` have arrived, or are on their way.
    words: Vec<Words>,
    known: usize,
    send: Option<RequestId>,
    /// With the bytes that it should bring.
    receive: Option<(RequestId, usize)>,
    /// After a failure the rounds go on with empty messages, which pass it on to every rank.
    error: Option<Error>,
}

impl RollCall {
    /// `row` must be the same at all who are in it, and this rank one of them.
    pub fn new(own: &OwnContext, mut row: Vec<Endpoint>, lane: Lane, tag: i32) -> Self {
        let place = row.iter().position(|it| it.peer == own.0.me()).expect("the caller is present");
        row.rotate_left(place);
        let mut words = vec![Words::new_zeroed(); row.len()];
        words[0].context = own.1.0.into();
        Self {
            mpi: own.0,
            row,
            place,
            lane,
            tag,
            words,
            known: 1,
            send: None,
            receive: None,
            error: None,
        }
    }

    pub fn saying(mut self, colour: i32, key: i32) -> Self {
        (self.words[0].colour, self.words[0].key) = (colour.into(), key.into());
        self
    }

    pub fn run(mut self, mpi: Mpi) -> Result<Vec<Answer>> {
        mpi.wait_on_engine(|engine| self.advance(engine).transpose())?
    }

    /// Gives the answers, in the order of the row, once all are in.
    pub fn advance(&mut self, engine: &mut Engine) -> Result<Option<Vec<Answer>>> {
        loop {
            if let Some(id) = self.send {
                let Some(sent) = engine.take(id) else { return Ok(None) };
                (self.send, self.error) = (None, self.error.take().or(sent.error));
            }
            if let Some((id, due)) = self.receive {
                let Some(received) = engine.take(id) else { return Ok(None) };
                let short = (received.status.size < due as u64)
                    .then(|| error!(Other, "another rank has failed to make the communicator"));
                (self.receive, self.error) = (None, self.error.take().or(received.error).or(short));
            }
            if self.known == self.row.len() {
                return self.error.take().map_or_else(|| Ok(Some(self.answers())), Err);
            }
            self.start_round(engine);
        }
    }

    fn start_round(&mut self, engine: &mut Engine) {
        let (known, all) = (self.known, self.row.len());
        let (me, to, from) = (self.row[0], self.row[all - known], self.row[known]);
        let count = known.min(all - known);
        let words = self.words.as_mut_ptr();
        // SAFETY: the two runs are disjoint and in bounds, and the round ends before they are used.
        let [out, into] = [0, known].map(|first| unsafe {
            Buffer::bytes(words.add(first).cast(), count * size_of::<Words>())
        });
        // The sender goes by its name, since overlapping rows would number it differently.
        let envelope = |to: Endpoint, from: Peer| Envelope {
            context: to.context.lane(self.lane),
            source: self.mpi.routes().name(from).source_id(),
            tag: self.tag,
        };
        let out = if self.error.is_some() { Buffer::EMPTY } else { out };
        let sent = engine.send(to.peer, envelope(to, me.peer), &out, Mode::Standard);
        let posted = engine.receive(Some(from.peer), envelope(me, from.peer), &into);
        self.send = sent.clone().ok().flatten();
        self.receive = posted.clone().ok().map(|id| (id, into.size()));
        self.error = self.error.take().or(sent.err()).or(posted.err());
        self.known += count;
    }

    fn answers(&self) -> Vec<Answer> {
        let answer = |(old, words): (&Endpoint, &Words)| Answer {
            endpoint: Endpoint { peer: old.peer, context: Context(words.context.get()) },
            colour: words.colour.get(),
            key: words.key.get(),
        };
        let mut answers: Vec<_> = self.row.iter().zip(&self.words).map(answer).collect();
        answers.rotate_right(self.place);
        answers
    }
}

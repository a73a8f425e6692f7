//! The context-ID (CID) exchange, which every communicator constructor runs.
//!
//! Each rank allocates its own context ID for the new communicator, and a sender uses the ID of the
//! receiver. So unlike in Open MPI or MPICH, the ranks need not agree on a common free ID, and
//! threads never race for one. One allgather of the ID, colour and key is all that is needed.
//!
//! That is Bruck's allgather, in ceil(log2 p) rounds. It is not built as a schedule because it runs
//! among any list of endpoints, which need not be a communicator yet. In each round, a rank that
//! knows k records sends them k ranks back, and receives as many from k ranks ahead. Rank 2 of 5:
//!
//! ```text
//! rank 0        rank 1        rank 2        rank 3        rank 4
//!   |             |<--- [2] ----|<--- [3] ----|             |      round 1
//!   |<--------- [2, 3] ---------|<--------- [4, 0] ---------|      round 2
//!   |             |---- [1] --->|---- [2] --->|             |      round 3, modulo 5
//! ```

use alloc::vec;
use alloc::vec::Vec;

use zerocopy::little_endian::{I32, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::comm::{Endpoint, Members, OwnContext, buffer_of};
use crate::pending::CollectiveCall;
use crate::pml::context::{Context, Lane};
use crate::pml::{Engine, Mode, RequestId};
use crate::{Buffer, Comm, Error, Mpi, Result, error};

/// What one rank contributed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    /// The rank's endpoint in the new communicator.
    pub endpoint: Endpoint,
    pub colour: i32,
    pub key: i32,
}

/// An [`Entry`] on the wire.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct CidEntry {
    context: U32,
    colour: I32,
    key: I32,
}

/// An exchange in progress.
pub(crate) struct CidExchange {
    mpi: Mpi,
    /// The participants' existing endpoints, rotated so that this rank is first.
    endpoints: Vec<Endpoint>,
    /// This rank's index before the rotation.
    index: usize,
    lane: Lane,
    tag: i32,
    /// In the order of `endpoints`. The first `known` have arrived, or are being received.
    records: Vec<CidEntry>,
    known: usize,
    round: Round,
}

#[derive(Default)]
struct Round {
    send: Option<RequestId>,
    /// The receive, and the bytes that it should get.
    receive: Option<(RequestId, usize)>,
    /// The first error. Later rounds then send empty messages, which make every rank fail.
    error: Option<Error>,
}

impl Comm {
    /// An exchange among all ranks, of both groups if there are two. This rank offers `context`.
    pub(crate) fn cid_exchange(&self, context: Context) -> CidExchange {
        self.note_collective(|| CollectiveCall::plain("the creation of a communicator"));
        let endpoints = self.groups().flat_map(Members::iter).collect();
        CidExchange::new(self.mpi(), context, endpoints, Lane::Creation, self.next_tag())
    }

    /// Allocates a context ID and exchanges it, with a `colour` and a `key`, among all ranks.
    pub(crate) fn exchange_cids(&self, colour: i32, key: i32) -> Result<(OwnContext, Vec<Entry>)> {
        let own = OwnContext::new(self.mpi());
        let mut exchange = self.cid_exchange(own.id);
        (exchange.records[0].colour, exchange.records[0].key) = (colour.into(), key.into());
        Ok((own, exchange.run()?))
    }
}

impl FromIterator<Entry> for Members {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        entries.into_iter().map(|entry| entry.endpoint).collect()
    }
}

impl CidExchange {
    /// `endpoints` must be the same at all participants, and include this rank.
    pub fn new(mpi: Mpi, own: Context, mut endpoints: Vec<Endpoint>, lane: Lane, tag: i32) -> Self {
        let index =
            endpoints.iter().position(|it| it.peer == mpi.me()).expect("this rank is listed");
        endpoints.rotate_left(index);
        let record = CidEntry { context: own.0.into(), colour: I32::ZERO, key: I32::ZERO };
        let records = vec![record; endpoints.len()];
        Self { mpi, endpoints, index, lane, tag, records, known: 1, round: Round::default() }
    }

    /// Blocks until the exchange is complete.
    pub fn run(mut self) -> Result<Vec<Entry>> {
        self.mpi.wait_on_engine(|engine| self.advance(engine))?
    }

    /// Returns the outcome once there is one: the entries, in the order of the given endpoints.
    pub fn advance(&mut self, engine: &mut Engine) -> Option<Result<Vec<Entry>>> {
        loop {
            let Round { send, receive, error } = &mut self.round;
            if let Some(id) = *send {
                let sent = engine.take(id)?;
                (*send, *error) = (None, error.take().or(sent.error));
            }
            if let Some((id, expected)) = *receive {
                let received = engine.take(id)?;
                let short = (received.status.size < expected as u64)
                    .then(|| error!(Other, "another rank has failed to make the communicator"));
                (*receive, *error) = (None, error.take().or(received.error).or(short));
            }
            if self.known == self.endpoints.len() {
                return Some(error.take().map_or_else(|| Ok(self.entries()), Err));
            }
            self.start_round(engine);
        }
    }

    fn start_round(&mut self, engine: &mut Engine) {
        let (known, all) = (self.known, self.endpoints.len());
        let [me, to, from] = [0, all - known, known].map(|index| self.endpoints[index]);
        let count = known.min(all - known);
        let (have, lack) = self.records.split_at_mut(known);
        // SAFETY: the round completes before the records are used again.
        let [out, into] = [have, lack].map(|records| unsafe { buffer_of(&mut records[..count]) });
        let out = if self.round.error.is_some() { Buffer::EMPTY } else { out };
        let envelope = |from, to| super::envelope(self.mpi, from, to, self.lane, self.tag);
        let sent = engine.send(to.peer, envelope(me, to), &out, Mode::Standard);
        let posted = engine.receive(Some(from.peer), envelope(from, me), &into);
        self.round = Round {
            send: sent.clone().ok().flatten(),
            receive: posted.clone().ok().map(|id| (id, into.size())),
            error: self.round.error.take().or(sent.err()).or(posted.err()),
        };
        self.known += count;
    }

    fn entries(&self) -> Vec<Entry> {
        let entry = |(old, record): (&Endpoint, &CidEntry)| Entry {
            endpoint: Endpoint { peer: old.peer, context: Context(record.context.get()) },
            colour: record.colour.get(),
            key: record.key.get(),
        };
        let mut entries: Vec<_> = self.endpoints.iter().zip(&self.records).map(entry).collect();
        entries.rotate_right(self.index);
        entries
    }
}

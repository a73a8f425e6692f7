//! Dumps the PML's queues, for MPI_T variables and for the report on a hung job.

use alloc::vec::Vec;

use k2mpi_btl::Peer;

use super::context::{Context, Lane};
use super::request_table::Operation;
use super::{Engine, Envelope, Mpi};
use crate::ANY_TAG;
use crate::pending::{HAS_HANG_REPORT, Pending, Stage, Tag};

impl Mpi {
    /// Every unfinished send, receive and probe, and every unexpected message, sorted by stage.
    pub fn pending(self) -> Vec<Pending> {
        let engine = self.engine();
        let requests = engine.protocol.requests.iter().filter_map(|operation| match operation {
            Operation::Send(it) => {
                Some((Stage::Sending, Some(it.to), it.envelope, it.buffer.size() as u64))
            }
            Operation::Receive(it) => {
                let stage = if it.from.is_some() { Stage::Receiving } else { Stage::Posted };
                Some((stage, it.peer(), it.envelope, it.buffer.size() as u64))
            }
            _ => None,
        });
        let unexpected = engine.protocol.unexpected.iter();
        let unexpected =
            unexpected.map(|it| (Stage::Unexpected, Some(it.from), it.rts.envelope, it.rts.size));
        let probe = engine.probing.map(|(peer, pattern)| (Stage::Probing, peer, pattern, 0));
        let contexts = self.contexts();
        let describe = |(stage, peer, envelope, size): (_, _, Envelope, _)| {
            let context = Context::of(envelope.context);
            // A send has its receiver's context ID, which means nothing in this rank's table.
            let is_private =
                HAS_HANG_REPORT && stage != Stage::Sending && contexts.private.contains(&context);
            let tag = if is_private { Tag::Internal } else { tag(envelope) };
            Pending { stage, peer, context: context.0, tag, size }
        };
        let all: Vec<_> = requests.chain(unexpected).chain(probe).map(describe).collect();
        // A sort would cost firmware 2.6 KB of code.
        let at = |stage| all.iter().filter(move |it| it.stage == stage).cloned();
        use Stage::*;
        [Probing, Posted, Receiving, Sending, Unexpected].into_iter().flat_map(at).collect()
    }
}

fn tag(envelope: Envelope) -> Tag {
    let is = |lane| Context::of(envelope.context).lane(lane) == envelope.context;
    match envelope.tag {
        _ if is(Lane::Collective) || is(Lane::LocalCollective) || is(Lane::Creation) => {
            Tag::Collective
        }
        _ if !is(Lane::PointToPoint) => Tag::Internal,
        ANY_TAG => Tag::Any,
        tag => Tag::Given(tag),
    }
}

impl Engine {
    /// The sender and envelope of each unexpected message, oldest first.
    pub(crate) fn unexpected(&self) -> impl Iterator<Item = (Peer, Envelope)> {
        self.protocol.unexpected.iter().map(|it| (it.from, it.rts.envelope))
    }

    /// Whether any unexpected message is queued.
    #[inline]
    pub(crate) fn has_unexpected(&self) -> bool {
        !self.protocol.unexpected.is_empty()
    }
}

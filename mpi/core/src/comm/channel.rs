//! The messages of one collective.

use super::context::Lane;
use super::point_to_point::Inbound;
use super::{Comm, Members};
use crate::engine::{Engine, Envelope, Mode, RequestId};
use crate::{Buffer, Completion, Result};

/// One of an intercommunicator's two groups. On an intracommunicator, both mean its one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The group that this rank is in.
    Local,
    /// The other.
    Remote,
}

/// A tag that only one collective uses. Between two ranks, its messages match in order.
#[derive(Clone, Copy, Debug)]
pub struct Channel(i32);

impl Comm {
    /// The channel for the next collective. All members must ask for them in the same order.
    #[inline]
    pub fn channel(&self) -> Channel {
        Channel(self.next_tag())
    }

    #[inline]
    fn side(&self, side: Side) -> (&Members, Lane) {
        match (&self.0.inter, side) {
            (Some(inter), Side::Local) => (&inter.local, Lane::LocalCollective),
            _ => (&self.0.targets, Lane::Collective),
        }
    }
}

impl Channel {
    /// Starts a send to a rank of `comm`. `None` means that it is already complete.
    #[inline]
    pub fn send(
        self,
        engine: &mut Engine,
        comm: &Comm,
        (side, rank): (Side, i32),
        buffer: &Buffer,
    ) -> Result<Option<RequestId>> {
        let (members, lane) = comm.side(side);
        let to = members.get(rank)?;
        engine.send(to.peer, comm.envelope(to, lane, self.0), buffer, Mode::Standard)
    }

    /// Starts a receive from a rank of `comm`.
    #[inline]
    pub fn receive(
        self,
        engine: &mut Engine,
        comm: &Comm,
        (side, rank): (Side, i32),
        buffer: &Buffer,
    ) -> Result<RequestId> {
        let Inbound { from, pattern } = self.inbound(comm, side, rank)?;
        engine.receive(from, pattern, buffer)
    }

    /// Receives from a rank of `comm` as a blocking receive does, and so not from inside a task.
    #[inline]
    pub fn receive_now(
        self,
        comm: &Comm,
        (side, rank): (Side, i32),
        buffer: &Buffer,
    ) -> Completion {
        let inbound = self.inbound(comm, side, rank);
        inbound.map_or_else(Completion::from, |it| comm.receive_checked(buffer, Some(it)))
    }

    #[inline]
    fn inbound(self, comm: &Comm, side: Side, source: i32) -> Result<Inbound> {
        let (members, lane) = comm.side(side);
        let pattern = Envelope { context: comm.context().lane(lane), source, tag: self.0 };
        Ok(Inbound { from: Some(members.get(source)?.peer), pattern })
    }
}

//! The messages of one collective.

use k2mpi_btl::Peer;

use super::context::Lane;
use super::{Comm, Members};
use crate::coll::{Fingerprint, Member};
use crate::pml::{Engine, Envelope, Mode, RequestId};
use crate::{Buffer, Result};

/// A tag that only one collective uses. Between two ranks, its messages match in order.
#[derive(Clone, Copy, Debug)]
pub struct CollChannel {
    tag: i32,
    /// It is added to the sender's rank in each envelope, so only equal ones match.
    fingerprint: Fingerprint,
}

impl Comm {
    /// The channel for the next collective. All members must ask for them in the same order.
    #[inline]
    pub fn channel(&self) -> CollChannel {
        CollChannel { tag: self.next_tag(), fingerprint: Fingerprint::default() }
    }

    #[inline]
    fn side(&self, member: Member) -> (&Members, Lane) {
        match (&self.0.inter, member) {
            (Some(inter), Member::Local(_)) => (&inter.local, Lane::LocalCollective),
            _ => (&self.0.targets, Lane::Collective),
        }
    }
}

impl CollChannel {
    /// Starts a send to a rank of `comm`. `None` means that it is already complete.
    #[inline]
    pub fn send(
        self,
        engine: &mut Engine,
        comm: &Comm,
        member: Member,
        buffer: &Buffer,
    ) -> Result<Option<RequestId>> {
        let (members, lane) = comm.side(member);
        let to = members.get(member.rank())?;
        let envelope = self.envelope(to.context.lane(lane), comm.rank());
        engine.send(to.peer, envelope, buffer, Mode::Standard)
    }

    /// Starts a receive from a rank of `comm`.
    #[inline]
    pub fn receive(
        self,
        engine: &mut Engine,
        comm: &Comm,
        from: Member,
        buffer: &Buffer,
    ) -> Result<RequestId> {
        let (peer, pattern) = self.inbound(comm, from)?;
        engine.receive(Some(peer), pattern, buffer)
    }

    /// Receives from a rank of `comm` if the fast path can, and gives the size. A task must
    /// not call this.
    #[inline]
    pub(super) fn try_receive(self, comm: &Comm, from: Member, buffer: &Buffer) -> Option<usize> {
        let (peer, pattern) = self.inbound(comm, from).ok()?;
        // SAFETY: the buffer is lent to this receive.
        let room = unsafe { buffer.as_mut_slice() }?;
        comm.mpi().try_receive(peer, pattern, room)
    }

    /// Who a rank of `comm` is, and the envelope of its messages to this rank.
    #[inline]
    pub(super) fn inbound(self, comm: &Comm, member: Member) -> Result<(Peer, Envelope)> {
        let (members, lane) = comm.side(member);
        Ok((
            members.get(member.rank())?.peer,
            self.envelope(comm.context().lane(lane), member.rank()),
        ))
    }

    /// The same, for messages that also bear `fingerprint`.
    #[inline]
    pub(super) fn marked(self, fingerprint: Fingerprint) -> Self {
        Self { fingerprint: fingerprint.with(self.fingerprint.bits()), ..self }
    }

    pub(super) fn tag(self) -> i32 {
        self.tag
    }

    /// Its fingerprint together with its tag, for a stage that sends no message.
    #[inline]
    pub(super) fn word(self) -> u32 {
        self.fingerprint.with(self.tag as u32).bits()
    }

    #[inline]
    fn envelope(self, context: u32, sender: i32) -> Envelope {
        let source = (self.fingerprint.bits() >> 1).wrapping_add_signed(sender) as i32 & i32::MAX;
        Envelope { context, source, tag: self.tag }
    }
}

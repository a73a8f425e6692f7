//! The envelopes that keep the messages of one collective call apart from all others.

use k2mpi_btl::Peer;

use super::{Fingerprint, Member};
use crate::comm::{Comm, Members};
use crate::pml::context::Lane;
use crate::pml::{Engine, Envelope, Mode, RequestId};
use crate::{Buffer, Result};

/// The tag of one collective call. Between two ranks, the call's messages match in order.
#[derive(Clone, Copy, Debug)]
pub struct CollChannel {
    pub(super) tag: i32,
    /// This is added to the sender's rank in each envelope, so only equal fingerprints match.
    fingerprint: Fingerprint,
}

impl Comm {
    /// The channel for the next collective. All ranks must take their channels in the same order.
    #[inline]
    pub fn channel(&self) -> CollChannel {
        CollChannel { tag: self.next_tag(), fingerprint: Fingerprint::default() }
    }
}

/// The group that `member` is in, and the lane for collective messages to and from that group.
#[inline]
fn group_of(comm: &Comm, member: Member) -> (&Members, Lane) {
    match member {
        Member::Local(_) if comm.is_inter() => (comm.local(), Lane::LocalCollective),
        _ => (comm.targets(), Lane::Collective),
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
        self.send_in_mode(engine, comm, member, buffer, Mode::Standard)
    }

    #[inline]
    pub(super) fn send_in_mode(
        self,
        engine: &mut Engine,
        comm: &Comm,
        member: Member,
        buffer: &Buffer,
        mode: Mode,
    ) -> Result<Option<RequestId>> {
        let (members, lane) = group_of(comm, member);
        let to = members.get(member.rank())?;
        let envelope = self.envelope(to.context.lane(lane), comm.rank());
        engine.send(to.peer, envelope, buffer, mode)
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

    /// Receives from a rank of `comm` on the fast path if it can, and returns the message's size. A
    /// task must not call this, since it takes the engine's lock.
    #[inline]
    pub(super) fn try_receive(self, comm: &Comm, from: Member, buffer: &Buffer) -> Option<usize> {
        let (peer, pattern) = self.inbound(comm, from).ok()?;
        // SAFETY: the buffer is lent to this receive.
        let room = unsafe { buffer.as_mut_slice() }?;
        comm.mpi().try_receive(peer, pattern, room)
    }

    /// The peer that `member` is, and the envelope of its messages to this rank.
    #[inline]
    pub(super) fn inbound(self, comm: &Comm, member: Member) -> Result<(Peer, Envelope)> {
        let (members, lane) = group_of(comm, member);
        let envelope = self.envelope(comm.context().lane(lane), member.rank());
        Ok((members.get(member.rank())?.peer, envelope))
    }

    /// This channel, for messages that also carry `fingerprint`.
    #[inline]
    pub(super) fn with(self, fingerprint: Fingerprint) -> Self {
        Self { fingerprint: fingerprint.with(self.fingerprint.bits()), ..self }
    }

    /// The fingerprint and the tag in one word, for a phase that runs in shared memory.
    #[inline]
    pub(super) fn shm_fingerprint(self) -> u32 {
        self.fingerprint.with(self.tag as u32).bits()
    }

    #[inline]
    fn envelope(self, context: u32, sender: i32) -> Envelope {
        let source = (self.fingerprint.bits() >> 1).wrapping_add_signed(sender) as i32 & i32::MAX;
        Envelope { context, source, tag: self.tag }
    }
}

//! Joining two groups into an intercommunicator, and merging them again.

use alloc::vec;
use alloc::vec::Vec;

use k2mpi_btl::Peer;
use zerocopy::IntoBytes;
use zerocopy::little_endian::U32;

use super::context::{Context, Lane};
use super::create::tag_of;
use super::{Comm, Endpoint, Inter, Members, OwnContext};
use crate::engine::{Envelope, Mode, RequestId};
use crate::{Buffer, Group, Mpi, Result, ensure, error};

/// A group's endpoints as they travel: a peer and a context for each rank.
type Roster = Vec<[U32; 2]>;

/// A private line between two ranks.
#[derive(Clone, Copy)]
struct Line {
    here: Endpoint,
    there: Endpoint,
    lane: Lane,
    tag: i32,
}

impl Comm {
    /// Joins this communicator's group to another. Each group has a `leader`, and the two leaders
    /// reach each other by `bridge`: a communicator, the other's rank in it, and a tag. Only the
    /// leader need give it.
    pub fn join(&self, leader: i32, bridge: Option<(&Self, i32, i32)>) -> Result<Self> {
        ensure!(!self.is_inter(), Comm, "the local communicator is an intercommunicator");
        self.local().get(leader)?;
        let line = || {
            let missing = || error!(Comm, "the leader has no communicator to the other leader");
            let (bridge, other, tag) = bridge.ok_or_else(missing)?;
            ensure!(tag >= 0, Tag, "the tag is {tag}, but must be from 0 to {}", i32::MAX);
            let there = bridge.0.targets.get(other)?;
            let inside = self.group().rank_of(there.peer).is_some();
            ensure!(!inside, Rank, "the remote leader, rank {other}, is in the local group");
            Ok(Line { here: bridge.endpoint(), there, lane: Lane::Leaders, tag })
        };
        self.join_by(leader, (self.rank() == leader).then(line).transpose()?)
    }

    /// An intercommunicator with no parent, from each side's group and the rank of its leader. All
    /// give the same `name`. There is none if either group is empty.
    pub fn from_groups(
        mpi: Mpi,
        (local, leader): (&Group, i32),
        (remote, remote_leader): (&Group, i32),
        name: &[u8],
    ) -> Result<Option<Self>> {
        if local.size() == 0 || remote.size() == 0 {
            return Ok(None);
        }
        let [here, there] = [local.member(leader)?, remote.member(remote_leader)?]
            .map(|peer| Endpoint { peer, context: Context::OPEN });
        let line = Line { here, there, lane: Lane::Leaders, tag: tag_of(name) };
        let outside = || error!(Group, "the caller is not in the local group");
        let side = Self::from_group(mpi, local, name)?.ok_or_else(outside)?;
        side.join_by(leader, (side.rank() == leader).then_some(line)).map(Some)
    }

    /// An intracommunicator of both groups. If only one of them says `high`, it comes second.
    pub fn merge(&self, high: bool) -> Result<Self> {
        ensure!(self.is_inter(), Comm, "only an intercommunicator can be merged");
        let own = OwnContext::new(self.mpi());
        let mut answers = self.roll_call(&own).saying(0, high.into()).run(self.mpi())?;
        let (local, remote) = self.by_side(&answers);
        let agreed = [local, remote].iter().all(|side| side.iter().all(|it| it.key == side[0].key));
        ensure!(agreed, Arg, "the ranks of a group disagree on whether it is the high one");
        answers.sort_by_key(|answer| answer.key);
        Ok(Self::new(own, answers.iter().map(|answer| answer.endpoint).collect(), None))
    }

    /// The leader, who alone has a `line`, swaps rosters with the other and passes on what it gets.
    fn join_by(&self, leader: i32, line: Option<Line>) -> Result<Self> {
        let mpi = self.mpi();
        let own = OwnContext::new(mpi);
        let local: Members = self.roll_call(&own).run(mpi)?.iter().map(|it| it.endpoint).collect();
        let (here, tag) = (self.endpoint(), self.next_tag());
        let line_to = |there| Line { here, there, lane: Lane::Creation, tag };
        let roster = match line {
            Some(line) => {
                let ours = local.iter().map(|it| [it.peer.0, it.context.0].map(U32::new)).collect();
                let theirs = line.swap(mpi, &ours)?;
                for follower in self.local().iter().filter(|&endpoint| endpoint != here) {
                    finish(mpi, line_to(follower).start_send(mpi, &theirs)?)?;
                }
                theirs
            }
            None => line_to(self.local().get(leader)?).receive(mpi)?,
        };
        let endpoint = |[peer, context]: [U32; 2]| Endpoint {
            peer: Peer(peer.get()),
            context: Context(context.get()),
        };
        let remote: Members = roster.into_iter().map(endpoint).collect();
        let shared = local.group.intersection(&remote.group).size();
        ensure!(shared == 0, Comm, "the two groups must be disjoint, but share {shared} ranks");
        let local_first = local.group.members() < remote.group.members();
        Ok(Self::new(own, remote, Some(Inter { local, local_first })))
    }

    fn endpoint(&self) -> Endpoint {
        Endpoint { peer: self.mpi().me(), context: self.context() }
    }
}

impl Line {
    fn envelope(self, from: Endpoint, to: Endpoint) -> Envelope {
        Envelope { context: to.context.lane(self.lane), source: from.peer.0 as i32, tag: self.tag }
    }

    fn swap(self, mpi: Mpi, ours: &Roster) -> Result<Roster> {
        let send = self.start_send(mpi, ours)?;
        let theirs = self.receive(mpi);
        finish(mpi, send).and(theirs)
    }

    /// The caller must `finish` the send before it lets go of `roster`.
    fn start_send(self, mpi: Mpi, roster: &Roster) -> Result<Option<RequestId>> {
        let bytes = roster.as_bytes();
        // SAFETY: a send only reads, and the caller keeps the roster until it has finished.
        let buffer = unsafe { Buffer::bytes(bytes.as_ptr().cast_mut(), bytes.len()) };
        let envelope = self.envelope(self.here, self.there);
        mpi.with_engine(|engine| engine.send(self.there.peer, envelope, &buffer, Mode::Standard))
    }

    fn receive(self, mpi: Mpi) -> Result<Roster> {
        mpi.engine().check_reachable(self.there.peer)?;
        let pattern = self.envelope(self.there, self.here);
        let (message, status) = mpi.wait_on_engine(|engine| engine.claim(pattern))?;
        let mut roster = vec![[U32::ZERO; 2]; status.size as usize / size_of::<[U32; 2]>()];
        let bytes = roster.as_mut_bytes();
        // SAFETY: the receive finishes before the roster is used.
        let buffer = unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) };
        let receive = mpi.with_engine(|engine| engine.receive_claimed(message, &buffer))?;
        finish(mpi, Some(receive)).map(|()| roster)
    }
}

fn finish(mpi: Mpi, request: Option<RequestId>) -> Result<()> {
    request.map_or(Ok(()), |id| mpi.wait_for(id).into_result().map(drop))
}

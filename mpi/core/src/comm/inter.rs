//! Joining two groups into an intercommunicator, and merging them again.

use super::context::{Context, Lane};
use super::create::tag_of;
use super::line::Line;
use super::{Comm, Endpoint, OwnContext};
use crate::{Group, Mpi, Result, ensure, error};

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
        self.join_on(leader, (self.rank() == leader).then(line).transpose()?)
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
        side.join_on(leader, (side.rank() == leader).then_some(line)).map(Some)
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

    /// Only the leader has a `line`.
    fn join_on(&self, leader: i32, line: Option<Line>) -> Result<Self> {
        self.join_by(leader, |ours| line.expect("this is the leader").swap(self.mpi(), ours))
    }
}

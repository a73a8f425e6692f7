//! Intercommunicators between two groups whose leaders can already send each other messages.

use super::MemberExchange;
use crate::comm::Endpoint;
use crate::construct::{ByteChannel, tag_of};
use crate::pml::context::{Context, Lane};
use crate::{Comm, Group, Mpi, Result, ensure, error};

impl Comm {
    /// `MPI_Intercomm_create`. Each group has a `leader`, and the leaders reach each other over the
    /// `bridge`: a communicator, the other leader's rank in it, and a tag. Only the leader needs to
    /// give it.
    pub fn join(&self, leader: i32, bridge: Option<(&Self, i32, i32)>) -> Result<Self> {
        ensure!(!self.is_inter(), Comm, "the local communicator is an intercommunicator");
        self.local().get(leader)?;
        let channel = || {
            let missing = || error!(Comm, "the leader has no communicator to the other leader");
            let (bridge, other, tag) = bridge.ok_or_else(missing)?;
            ensure!(tag >= 0, Tag, "the tag is {tag}, but must be from 0 to {}", i32::MAX);
            let there = bridge.targets().get(other)?;
            let inside = self.group().rank_of(there.peer).is_some();
            ensure!(!inside, Rank, "the remote leader, rank {other}, is in the local group");
            Ok(ByteChannel { here: bridge.endpoint(), there, lane: Lane::Leaders, tag })
        };
        self.join_over(leader, (self.rank() == leader).then(channel).transpose()?)
    }

    /// `MPI_Intercomm_create_from_groups`. Each group comes with the rank of its leader, and all
    /// ranks give the same `name`. Returns `None` if either group is empty.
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
        let channel = ByteChannel { here, there, lane: Lane::Leaders, tag: tag_of(name) };
        let outside = || error!(Group, "the caller is not in the local group");
        let side = Self::from_group(mpi, local, name)?.ok_or_else(outside)?;
        side.join_over(leader, (side.rank() == leader).then_some(channel)).map(Some)
    }

    /// Only the leader has a `channel`, to the other group's leader.
    fn join_over(&self, leader: i32, channel: Option<ByteChannel>) -> Result<Self> {
        let swap = |ours: &[u8]| channel.expect("this is the leader").exchange(self.mpi(), ours);
        MemberExchange::new(self, leader)?.within_job(swap)
    }
}

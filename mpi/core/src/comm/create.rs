//! New communicators from old ones, and from groups.

use alloc::vec::Vec;
use core::sync::atomic::Ordering;

use super::context::{Context, Lane};
use super::roll_call::{Answer, RollCall};
use super::{Comm, Endpoint, Inter, Members, OwnContext};
use crate::pml::Engine;
use crate::{Completion, Group, Mpi, Request, Result, ensure};

/// The colour of a rank that joins nothing.
const NO_COLOUR: i32 = -1;

impl Comm {
    /// A communicator of the same ranks, whose messages never meet this one's.
    pub fn duplicate(&self) -> Result<Self> {
        let (copy, request) = self.start_duplicate();
        request.wait().into_result().map(|_| copy)
    }

    /// Like [`Comm::duplicate`], but the copy may only be used once the request has completed.
    pub fn start_duplicate(&self) -> (Self, Request) {
        let own = OwnContext::new(self.mpi());
        let mut roll_call = self.roll_call(&own);
        let blank = |members: &Members| Members::new(members.group.clone(), Context::OPEN);
        let inter = self.0.inter.as_ref().map(|it| Inter { local: blank(&it.local), ..*it });
        let copy =
            Self::new(own, blank(&self.0.targets), inter).with_topology(self.0.topology.clone());
        let unfinished = copy.clone();
        let request = self.mpi().spawn(move |engine: &mut Engine| {
            let answers = match roll_call.advance(engine) {
                Ok(answers) => answers?,
                Err(error) => return Some(error.into()),
            };
            let endpoints = unfinished.row().flat_map(|members| &members.endpoints);
            for ((_, context), answer) in endpoints.zip(answers) {
                context.store(answer.endpoint.context.0, Ordering::Relaxed);
            }
            Some(Completion::default())
        });
        (copy, request)
    }

    /// A communicator for each colour, with ranks in the order of their keys and then of their old
    /// ranks. A rank gets none if it gives no colour, or if nobody in the remote group gave its.
    pub fn split(&self, colour: Option<i32>, key: i32) -> Result<Option<Self>> {
        let given = colour.unwrap_or(0);
        ensure!(given >= 0, Arg, "the colour is {given}, but must be MPI_UNDEFINED or at least 0");
        let own = OwnContext::new(self.mpi());
        let answers =
            self.roll_call(&own).saying(colour.unwrap_or(NO_COLOUR), key).run(self.mpi())?;
        let Some(colour) = colour else { return Ok(None) };
        let pick = |answers: &[Answer]| -> Members {
            let mut alike: Vec<_> = answers.iter().filter(|it| it.colour == colour).collect();
            alike.sort_by_key(|it| it.key);
            alike.into_iter().map(|it| it.endpoint).collect()
        };
        let Some(&Inter { local_first, .. }) = self.0.inter.as_ref() else {
            return Ok(Some(Self::new(own, pick(&answers), None)));
        };
        let (local, remote) = self.by_side(&answers);
        let (inter, remote) = (Inter { local: pick(local), local_first }, pick(remote));
        Ok((remote.group.size() > 0).then(|| Self::new(own, remote, Some(inter))))
    }

    /// A communicator for each node. A rank that does not `take_part` gets none.
    pub fn split_by_node(&self, take_part: bool, key: i32) -> Result<Option<Self>> {
        let mpi = self.mpi();
        let mut everybody = self.row().flat_map(|members| members.group.members());
        let first_here = everybody.position(|&peer| mpi.node_of(peer) == mpi.node_of(mpi.me()));
        self.split(first_here.filter(|_| take_part).map(|place| place as i32), key)
    }

    /// A communicator for each module.
    pub fn split_by_module(&self, key: i32) -> Result<Option<Self>> {
        let mpi = self.mpi();
        let mut everybody = self.row().flat_map(|members| members.group.members());
        let first_here = everybody.position(|&peer| mpi.module_of(peer) == mpi.module_of(mpi.me()));
        self.split(first_here.map(|place| place as i32), key)
    }

    /// A communicator of `group`, for its members. Every rank calls this; on an intracommunicator
    /// they may give different groups, so long as those are disjoint.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        let ranks = self.ranks_of(group)?;
        let rank = group.rank_of(self.mpi().me());
        self.split(rank.map(|_| if self.is_inter() { 0 } else { ranks[0] }), rank.unwrap_or(0))
    }

    /// Like [`Comm::create`], but only the members of `group` need call it.
    pub fn create_among(&self, group: &Group, tag: i32) -> Result<Option<Self>> {
        ensure!(!self.is_inter(), Comm, "an intercommunicator cannot be the parent here");
        ensure!(tag >= 0, Tag, "the tag is {tag}, but must be from 0 to {}", i32::MAX);
        let row = self.ranks_of(group)?.into_iter().map(|rank| self.local().get(rank));
        Self::gather(self.mpi(), row.collect::<Result<_>>()?, tag)
    }

    /// A communicator of `group`, with no parent. Its members all give the same `name`.
    pub fn from_group(mpi: Mpi, group: &Group, name: &[u8]) -> Result<Option<Self>> {
        let row = group.members().iter().map(|&peer| Endpoint { peer, context: Context::OPEN });
        Self::gather(mpi, row.collect(), tag_of(name))
    }

    fn gather(mpi: Mpi, row: Vec<Endpoint>, tag: i32) -> Result<Option<Self>> {
        if row.iter().all(|endpoint| endpoint.peer != mpi.me()) {
            return Ok(None);
        }
        let own = OwnContext::new(mpi);
        let answers = RollCall::new(&own, row, Lane::TaggedCreation, tag).run(mpi)?;
        Ok(Some(Self::new(own, answers.iter().map(|it| it.endpoint).collect(), None)))
    }

    /// The rank here of each member of `group`.
    pub(crate) fn ranks_of(&self, group: &Group) -> Result<Vec<i32>> {
        let ranks = group.translate(&(0..group.size()).collect::<Vec<_>>(), self.group())?;
        let outsider = ranks.iter().position(Option::is_none);
        ensure!(
            outsider.is_none(),
            Group,
            "rank {} of the group is not in the communicator",
            outsider.unwrap_or_default()
        );
        Ok(ranks.into_iter().flatten().collect())
    }

    /// A roll call of every rank, in both groups if there are two.
    pub(super) fn roll_call(&self, own: &OwnContext) -> RollCall {
        let row = self.row().flat_map(Members::iter).collect();
        RollCall::new(own, row, Lane::Creation, self.next_tag())
    }

    /// The communicator's groups, in an order on which all its ranks agree.
    fn row(&self) -> impl Iterator<Item = &Members> {
        let local = |first| self.0.inter.iter().filter(move |it| it.local_first == first);
        let [before, after] = [true, false].map(|first| local(first).map(|it| &it.local));
        before.chain([&self.0.targets]).chain(after)
    }

    /// Parts the answers to an intercommunicator's roll call into the local and the remote ones.
    pub(super) fn by_side<'a>(&self, answers: &'a [Answer]) -> (&'a [Answer], &'a [Answer]) {
        if self.0.inter.as_ref().is_some_and(|inter| inter.local_first) {
            answers.split_at(self.size() as usize)
        } else {
            let (remote, local) = answers.split_at(answers.len() - self.size() as usize);
            (local, remote)
        }
    }
}

/// FNV-1a, cut to the range of tags.
pub(super) fn tag_of(name: &[u8]) -> i32 {
    let step = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    name.iter().fold(0x811C_9DC5, step) as i32 & i32::MAX
}

//! Communicators made from another one's ranks, or from a group.

use alloc::vec::Vec;
use core::sync::atomic::Ordering;

use k2mpi_btl::Peer;

use super::cid_exchange::{CidExchange, Entry};
use crate::comm::{Endpoint, Inter, Members, OwnContext};
use crate::pml::context::{Context, Lane};
use crate::pml::{Engine, TaskKind};
use crate::{Comm, Completion, Group, Mpi, Request, Result, ensure, error};

/// The colour of a rank that gives `MPI_UNDEFINED`.
const NO_COLOUR: i32 = -1;

impl Comm {
    /// `MPI_Comm_dup`: a communicator of the same ranks, whose messages never match this one's.
    pub fn duplicate(&self) -> Result<Self> {
        let (copy, request) = self.start_duplicate();
        request.wait().into_result().map(|_| copy)
    }

    /// `MPI_Comm_idup`. The copy may only be used once the request has completed.
    pub fn start_duplicate(&self) -> (Self, Request) {
        let copy = self.blank_copy(OwnContext::new(self.mpi()));
        let (mut exchange, unfinished) = (self.cid_exchange(copy.context()), copy.clone());
        let request = self.mpi().spawn_as(TaskKind::Background, move |engine: &mut Engine| {
            let entries = match exchange.advance(engine)? {
                Ok(entries) => entries,
                Err(error) => return Some(error.into()),
            };
            let endpoints = unfinished.groups().flat_map(|members| &members.endpoints);
            for ((_, context), entry) in endpoints.zip(entries) {
                context.store(entry.endpoint.context.0, Ordering::Relaxed);
            }
            Some(Completion::default())
        });
        (copy, request)
    }

    /// `MPI_Comm_split`: a communicator for each colour, ordered by key and then by old rank. A
    /// rank gets none if it gives no colour, or if no rank of the remote group gave the same one.
    pub fn split(&self, colour: Option<i32>, key: i32) -> Result<Option<Self>> {
        let given = colour.unwrap_or(0);
        ensure!(given >= 0, Arg, "the colour is {given}, but must be MPI_UNDEFINED or at least 0");
        let (own, entries) = self.exchange_cids(colour.unwrap_or(NO_COLOUR), key)?;
        let Some(colour) = colour else { return Ok(None) };
        let Some(&Inter { local_first, .. }) = self.inter() else {
            return Ok(Some(Self::new(own, sorted_members(&entries, colour), None)));
        };
        let [local, remote] = self.by_group(&entries).map(|group| sorted_members(group, colour));
        let inter = Inter { local, local_first };
        Ok((remote.group.size() > 0).then(|| Self::new(own, remote, Some(inter))))
    }

    /// `MPI_Comm_split_type` by node. A rank that does not `take_part` gets no communicator.
    pub fn split_by_node(&self, take_part: bool, key: i32) -> Result<Option<Self>> {
        self.split(self.colour_by(Mpi::node_of).filter(|_| take_part), key)
    }

    /// `MPI_Comm_split_type` by module.
    pub fn split_by_module(&self, key: i32) -> Result<Option<Self>> {
        self.split(self.colour_by(Mpi::module_of), key)
    }

    /// `MPI_Comm_create`: a communicator for the members of `group`. Every rank calls this. On an
    /// intracommunicator they may give different groups, if those are disjoint.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        let ranks = self.ranks_of(group)?;
        let rank = group.rank_of(self.mpi().me());
        self.split(rank.map(|_| if self.is_inter() { 0 } else { ranks[0] }), rank.unwrap_or(0))
    }

    /// `MPI_Comm_create_group`: like [`Comm::create`], but only the members of `group` call it.
    pub fn create_among(&self, group: &Group, tag: i32) -> Result<Option<Self>> {
        ensure!(!self.is_inter(), Comm, "an intercommunicator cannot be the parent here");
        ensure!(tag >= 0, Tag, "the tag is {tag}, but must be from 0 to {}", i32::MAX);
        let endpoints = self.ranks_of(group)?.into_iter().map(|rank| self.local().get(rank));
        Self::from_endpoints(self.mpi(), endpoints.collect::<Result<_>>()?, tag)
    }

    /// `MPI_Comm_create_from_group`. All members give the same `name`.
    pub fn from_group(mpi: Mpi, group: &Group, name: &[u8]) -> Result<Option<Self>> {
        let endpoint = |&peer| Endpoint { peer, context: Context::OPEN };
        Self::from_endpoints(mpi, group.members().iter().map(endpoint).collect(), tag_of(name))
    }

    /// `MPI_Intercomm_merge`. If only one group says `high`, that group comes second.
    pub fn merge(&self, high: bool) -> Result<Self> {
        ensure!(self.is_inter(), Comm, "only an intercommunicator can be merged");
        let (own, entries) = self.exchange_cids(0, high.into())?;
        let agrees = |group: &[Entry]| group.iter().all(|it| it.key == group[0].key);
        let agreed = self.by_group(&entries).into_iter().all(agrees);
        ensure!(agreed, Arg, "the ranks of a group disagree on whether it is the high one");
        Ok(Self::new(own, sorted_members(&entries, 0), None))
    }

    /// The rank in this communicator of each member of `group`.
    pub(crate) fn ranks_of(&self, group: &Group) -> Result<Vec<i32>> {
        let ranks = group.translate(&(0..group.size()).collect::<Vec<_>>(), self.group())?;
        let absent = |index| error!(Group, "rank {index} of the group is not in the communicator");
        ranks.into_iter().enumerate().map(|(index, it)| it.ok_or_else(|| absent(index))).collect()
    }

    fn from_endpoints(mpi: Mpi, endpoints: Vec<Endpoint>, tag: i32) -> Result<Option<Self>> {
        if endpoints.iter().all(|endpoint| endpoint.peer != mpi.me()) {
            return Ok(None);
        }
        let own = OwnContext::new(mpi);
        let entries = CidExchange::new(mpi, own.id, endpoints, Lane::TaggedCreation, tag).run()?;
        Ok(Some(Self::new(own, Members::from_iter(entries), None)))
    }

    /// A colour that the ranks with this rank's `place` share: the index of the first of them.
    fn colour_by<T: PartialEq>(&self, place: fn(Mpi, Peer) -> T) -> Option<i32> {
        let (mpi, mut peers) = (self.mpi(), self.groups().flat_map(|it| it.group.members()));
        peers.position(|&peer| place(mpi, peer) == place(mpi, mpi.me())).map(|index| index as i32)
    }

    /// Splits the entries of an intercommunicator's exchange into the local and the remote ones.
    fn by_group<'a>(&self, entries: &'a [Entry]) -> [&'a [Entry]; 2] {
        if self.inter().is_some_and(|inter| inter.local_first) {
            return entries.split_at(self.size() as usize).into();
        }
        let (remote, local) = entries.split_at(entries.len() - self.size() as usize);
        [local, remote]
    }
}

/// The ranks that gave `colour`, in the order of their keys and then of `entries`.
fn sorted_members(entries: &[Entry], colour: i32) -> Members {
    let mut chosen: Vec<_> = entries.iter().filter(|it| it.colour == colour).collect();
    chosen.sort_by_key(|it| it.key);
    chosen.into_iter().copied().collect()
}

/// Hashes a `stringtag` to a tag, by FNV-1a.
pub(crate) fn tag_of(name: &[u8]) -> i32 {
    let step = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    name.iter().fold(0x811C_9DC5, step) as i32 & i32::MAX
}

//! The exchange of member lists, by which two groups become an intercommunicator.

use alloc::vec::Vec;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::comm::{Endpoint, Inter, Members, OwnContext};
use crate::pml::ProcName;
use crate::pml::context::Context;
use crate::{Comm, Group, Result, ensure, error};

/// The start of a rank's entry in a member list. The rank's modex blob follows.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    job: U64,
    rank: U32,
    context: U32,
    blob_bytes: U32,
}

/// A decoded entry: a process, its context ID and its modex blob.
type Entry<'a> = (ProcName, Context, &'a [u8]);

fn decode(mut list: &[u8]) -> Result<Vec<Entry<'_>>> {
    let mut entries = Vec::new();
    while let Ok((header, mut rest)) = Header::read_from_prefix(list)
        && let Some(blob) = rest.split_off(..header.blob_bytes.get() as usize)
    {
        let name = ProcName { job: header.job.get(), rank: header.rank.get() };
        entries.push((name, Context(header.context.get()), blob));
        list = rest;
    }
    let is_whole = list.is_empty() && !entries.is_empty();
    ensure!(is_whole, Other, "the other group's list of members is garbled");
    Ok(entries)
}

/// One group's side of the exchange. Its methods take a `swap` function, which only the leader
/// calls: it sends this group's list to the other leader, and returns the other group's.
pub(super) struct MemberExchange<'a> {
    comm: &'a Comm,
    leader: i32,
    own: OwnContext,
    /// This group's endpoints in the new intercommunicator.
    local: Members,
}

impl<'a> MemberExchange<'a> {
    /// Starts with the context-ID exchange within `comm`.
    pub fn new(comm: &'a Comm, leader: i32) -> Result<Self> {
        let (own, local) = comm.exchange_cids(0, 0)?;
        Ok(Self { comm, leader, own, local: Members::from_iter(local) })
    }

    /// For groups that are probably of one job. The first lists have no modex blobs, since making
    /// one opens the BTL between jobs. They are swapped again with blobs only if that is needed.
    pub fn within_job(self, swap: impl Fn(&[u8]) -> Result<Vec<u8>>) -> Result<Comm> {
        let list = self.swap_lists(Ok(Vec::new()), &swap)?;
        let (remote, routes) = (decode(&list)?, self.own.mpi.routes());
        if self.local.group.members().iter().all(|&peer| routes.remote_proc(peer).is_none())
            && remote.iter().all(|&(name, ..)| routes.own_rank(name).is_some())
        {
            return self.into_intercomm(&remote);
        }
        self.between_jobs(swap)
    }

    /// For groups that may have processes of different jobs.
    pub fn between_jobs(self, swap: impl FnOnce(&[u8]) -> Result<Vec<u8>>) -> Result<Comm> {
        let mpi = self.own.mpi;
        let blob = mpi.engine().remote_modex_blob(|| mpi.dpm()?.open_btl(mpi));
        let list = self.swap_lists(blob, swap)?;
        let comm = self.into_intercomm(&decode(&list)?)?;
        // The result is not used. The messages open connections between the groups, without which
        // neither would notice the other's death.
        let unreachable = |cause| error!(Other, "cannot reach the other group: {cause}");
        comm.cid_exchange(comm.context()).run().map_err(unreachable)?;
        Ok(comm)
    }

    /// Contributes this rank's entry, and returns the other group's list.
    fn swap_lists(
        &self,
        blob: Result<Vec<u8>>,
        swap: impl FnOnce(&[u8]) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let ProcName { job, rank } = self.own.mpi.routes().name(self.own.mpi.me());
        let entry = blob.map(|blob| {
            let [rank, context, blob_bytes] =
                [rank, self.own.id.0, blob.len() as u32].map(U32::new);
            [Header { job: job.into(), rank, context, blob_bytes }.as_bytes(), &blob].concat()
        });
        self.comm.leader_exchange(self.leader, entry, |entries| swap(&entries.concat()))
    }

    fn into_intercomm(self, remote: &[Entry<'_>]) -> Result<Comm> {
        let (mpi, Self { own, local, .. }) = (self.own.mpi, self);
        let endpoint = |&(name, context, blob): &Entry<'_>| {
            let peer = mpi.with_engine(|engine| engine.add_remote_proc(name, blob))?;
            Ok(Endpoint { peer, context })
        };
        let remote = remote.iter().map(endpoint).collect::<Result<Members>>()?;
        let shared = local.group.intersection(&remote.group).size();
        ensure!(shared == 0, Comm, "the two groups must be disjoint, but share {shared} ranks");
        let first = |group: &Group| mpi.routes().name(group.members()[0]);
        let local_first = first(&local.group) < first(&remote.group);
        Ok(Comm::new(own, remote, Some(Inter { local, local_first })))
    }
}

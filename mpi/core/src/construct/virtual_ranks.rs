//! Communicators for persistent windows. A program addresses each region of such a window by a
//! rank, although the process that allocated the region may be gone. These are *virtual ranks*.

use alloc::vec::Vec;
use core::iter;

use crate::comm::{Endpoint, Inter, Members, OwnContext};
use crate::pml::context::Context;
use crate::{Comm, Result};

impl Comm {
    /// Makes a communicator of `count` virtual ranks followed by this one's ranks. The process that
    /// is rank 0 here acts as all the virtual ranks too.
    ///
    /// Returns a handle for each rank that this process has there, with its real rank last.
    pub(crate) fn with_virtual_ranks(&self, count: usize) -> Result<Vec<Self>> {
        let (mpi, members) = (self.mpi(), self.group().members());
        let last = count as i32 + self.rank();
        let ranks = if self.rank() == 0 { 0 } else { last }..=last;
        let owns: Vec<_> = ranks.clone().map(|_| OwnContext::new(mpi)).collect();
        let contexts = owns.iter().flat_map(|own| own.id.0.to_le_bytes()).collect();
        let contexts = self.leader_exchange(0, Ok(contexts), |all| Ok(all.concat()))?;

        let contexts = contexts.as_chunks().0.iter().map(|&it| Context(u32::from_le_bytes(it)));
        let peers = iter::repeat_n(&members[0], count).chain(members);
        let endpoints = peers.zip(contexts).map(|(&peer, context)| Endpoint { peer, context });
        let handle =
            |(own, rank)| Self::new(own, endpoints.clone().collect(), None).with_rank(rank);
        Ok(owns.into_iter().zip(ranks).map(handle).collect())
    }

    /// An intercommunicator from this one's ranks to `count` virtual ranks that no message can
    /// reach. `MPI_Comm_connect` returns this for a persistent window's port.
    pub(crate) fn intercomm_to_virtual_ranks(&self, count: usize) -> Result<Self> {
        let placeholder = self.mpi().engine().placeholder_peer()?;
        let remote = Members::new(iter::repeat_n(placeholder, count).collect(), Context::OPEN);
        let (own, local) = self.exchange_cids(0, 0)?;
        Ok(Self::new(
            own,
            remote,
            Some(Inter { local: Members::from_iter(local), local_first: true }),
        ))
    }
}

//! Communicators for persistent windows, whose regions answer to ranks although they are no processes.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::iter;

use super::context::Context;
use super::{Comm, Endpoint, Inter, Members, OwnContext};
use crate::Result;

impl Comm {
    /// A communicator of `count` seats, which rank 0 holds, and then of this one's ranks. Each process
    /// gets it once for each rank that it is there, its own last.
    pub(crate) fn with_virtual_ranks(&self, count: usize) -> Result<Vec<Self>> {
        let (mpi, members) = (self.mpi(), self.group().members());
        let first = if self.rank() == 0 { 0 } else { count + self.rank() as usize };
        let ranks = first..=count + self.rank() as usize;
        let owns: Vec<_> = ranks.map(|_| OwnContext::new(mpi)).collect();
        let contexts = owns.iter().flat_map(|own| own.1.0.to_le_bytes()).collect();
        let contexts = self.leader_exchange(0, Ok(contexts), |all| Ok(all.concat()))?;

        let contexts = contexts.as_chunks().0.iter().map(|&it| Context(u32::from_le_bytes(it)));
        let peers = iter::repeat_n(&members[0], count).chain(members);
        let row = peers.zip(contexts).map(|(&peer, context)| Endpoint { peer, context });
        let seated = |(own, rank)| {
            let mut comm = Self::new(own, row.clone().collect(), None);
            Arc::get_mut(&mut comm.0).expect("it is new").rank = rank;
            comm
        };
        Ok(owns.into_iter().zip(first as i32..).map(seated).collect())
    }

    /// An intercommunicator from this one's ranks to `count` that no message can reach.
    pub(crate) fn intercomm_to_virtual_ranks(&self, count: usize) -> Result<Self> {
        let nobody = self.mpi().engine().placeholder_peer()?;
        let remote = Members::new(iter::repeat_n(nobody, count).collect(), Context::OPEN);
        let (own, local) = self.muster()?;
        Ok(Self::new(own, remote, Some(Inter { local, local_first: true })))
    }
}

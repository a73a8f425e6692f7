//! `MPI_Neighbor_allgather` and `MPI_Neighbor_alltoall`: one round, with a message for each edge of
//! the process topology.

use super::Member::Local;
use super::{Blocks, Builder};
use crate::topology::{Neighbors, Topology};
use crate::{Buffer, Result};

impl Builder<'_> {
    pub fn neighbor_allgather(&mut self, send: &Buffer, recv: &Blocks) -> Result<()> {
        self.exchange(&self.neighbors()?, &|_| send.clone(), recv)
    }

    pub fn neighbor_alltoall(&mut self, send: &Blocks, recv: &Blocks) -> Result<()> {
        let neighbors = self.neighbors()?;
        let count = neighbors.destinations.len();
        send.check(count)?;
        self.exchange(&neighbors, &|i| send.get(i, count), recv)
    }

    fn exchange(
        &mut self,
        Neighbors { sources, destinations }: &Neighbors,
        outgoing: &dyn Fn(usize) -> Buffer,
        recv: &Blocks,
    ) -> Result<()> {
        recv.check(sources.len())?;
        for (i, destination) in destinations.iter().enumerate() {
            if let Some(rank) = *destination {
                self.steps.send(Local(rank), &outgoing(i));
            }
        }
        // In a periodic dimension of length 1 or 2, one rank is both neighbours, and its two
        // messages match in order. The first was sent downwards and so belongs in the block from
        // above. A grid therefore posts each pair of receives in reverse.
        let flip = usize::from(matches!(self.topology, Some(Topology::Cartesian(_))));
        for i in (0..sources.len()).map(|i| i ^ flip) {
            if let Some(rank) = sources[i] {
                self.steps.recv(Local(rank), &recv.get(i, sources.len()));
            }
        }
        Ok(())
    }
}

//! `MPI_Scan` and `MPI_Exscan`. Costs are for p ranks and n bytes.

use super::Member::Local;
use super::{Algorithm, Builder, Family, distinct};
use crate::{Buffer, Result, ensure};

impl Builder<'_> {
    pub fn scan(&mut self, send: Option<&Buffer>, recv: &Buffer) -> Result<()> {
        self.check_intra()?;
        self.scan_from(0, self.operands(send, recv)?, recv)
    }

    /// Each rank sends its operand to the next rank. The ranks from 1 on then scan what they
    /// received.
    pub fn exscan(&mut self, send: Option<&Buffer>, recv: &Buffer) -> Result<()> {
        self.check_intra()?;
        send.map_or(Ok(()), |send| distinct(send, recv))?;
        let (rank, mut mine) = (self.rank, send.unwrap_or(recv).clone());
        if rank + 1 < self.size {
            if send.is_none() && rank > 0 {
                mine = self.steps.scratch(recv.size())?;
                self.steps.copy(recv, &mine);
            }
            self.steps.send(Local(rank + 1), &mine);
        }
        if rank == 0 {
            return Ok(());
        }
        self.operands(send, recv)?;
        self.steps.recv(Local(rank - 1), recv);
        self.steps.wait();
        self.scan_from(1, recv, recv)
    }

    fn check_intra(&self) -> Result<()> {
        ensure!(self.remote_size.is_none(), Comm, "a scan needs an intracommunicator");
        Ok(())
    }

    /// Scans the operands of the ranks from `first` on. Up to 3 ranks use a linear chain: p - 1
    /// rounds. More use recursive doubling: ceil(log p) rounds of n bytes.
    fn scan_from(&mut self, first: usize, send: &Buffer, recv: &Buffer) -> Result<()> {
        let (rank, mut partial) = (self.rank, send);
        let is_chain = self.choose(Family::Scan, recv.size(), None) == Algorithm::Linear;
        for distance in self.doublings().take(if is_chain { 1 } else { usize::MAX }) {
            let next = (rank + distance < self.size).then_some(Local(rank + distance));
            // A chain sends its result. Recursive doubling sends what it had before the round.
            if let (Some(next), false) = (next, is_chain) {
                self.steps.send(next, partial);
            }
            if rank >= first + distance {
                self.steps.recv_and_reduce(rank - distance, true, partial, recv)?;
                partial = recv;
            }
            if let (Some(next), true) = (next, is_chain) {
                self.steps.send(next, partial);
            }
        }
        self.steps.copy(partial, recv);
        Ok(())
    }
}

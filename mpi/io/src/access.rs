//! Reads and writes, and the individual and shared file pointers.

use k2mpi_core::{Completion, Request, Result, Status, ensure};

use crate::exchange::{self, run_blocking};
use crate::transfer::Transfer;
use crate::two_phase::CollectiveAccess;
use crate::{File, Items, independent};

/// Which way data goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the file.
    Read,
    /// To the file.
    Write,
}

/// Where an access starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// At an explicit offset, in etypes: the `_at` functions.
    Offset(i64),
    /// At the individual file pointer, which the access advances.
    Own,
    /// At the shared file pointer, which the access advances. In a collective access (`_ordered`),
    /// the ranks advance it in rank order.
    Shared,
}

/// What a seek counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    /// The start of the view.
    Start,
    /// The pointer.
    Current,
    /// The end of the file.
    End,
}

impl File {
    /// An independent read or write, such as `MPI_File_read`. A read that meets the end of the file
    /// is short.
    pub fn access(&self, direction: Direction, from: Start, items: Items) -> Result<Status> {
        let mut transfer = self.claim(from, self.prepare(direction, from, items)?)?;
        let asked = transfer.range.clone();
        let moved =
            independent::perform(&*self.storage, direction, &mut transfer, self.is_atomic());
        self.rewind(from, asked.end - if moved.is_ok() { transfer.range.end } else { asked.start });
        moved.and_then(|()| transfer.finish(direction)).map(status)
    }

    /// A collective read or write, such as `MPI_File_read_all`.
    pub fn access_all(&self, direction: Direction, from: Start, items: Items) -> Result<Status> {
        let (collective, transfer) = self.prepare_collective(direction, from, items);
        run_blocking(&self.comm, async |exchange| collective.run(exchange, transfer).await)
            .map(status)
    }

    /// Starts a collective read or write, such as `MPI_File_iread_all`. The items' memory is in use
    /// until the request completes.
    pub fn start_access_all(&self, direction: Direction, from: Start, items: Items) -> Request {
        let (collective, transfer) = self.prepare_collective(direction, from, items);
        exchange::start(&self.comm, async |exchange| {
            let moved = collective.run(exchange, transfer).await;
            moved.map_or_else(Completion::from, |bytes| status(bytes).into())
        })
    }

    fn prepare(&self, direction: Direction, from: Start, items: Items) -> Result<Transfer> {
        self.check_allows(direction)?;
        if from != Start::Shared {
            self.check_seekable()?;
        }
        Transfer::new(self.view(), direction, items)
    }

    /// Gives a transfer its position, and advances the file pointer past it.
    fn claim(&self, from: Start, transfer: Transfer) -> Result<Transfer> {
        match from {
            Start::Offset(etypes) => {
                let position = transfer.view.position_of(etypes)?;
                transfer.place(position)
            }
            Start::Own => {
                let mut state = self.state.lock();
                transfer.place(state.pointer).inspect(|it| state.pointer = it.range.end)
            }
            Start::Shared => {
                let position = self.shared.advance(transfer.len())?;
                transfer.place(position)
            }
        }
    }

    /// Moves the individual pointer back over bytes that were claimed but not transferred.
    fn rewind(&self, from: Start, bytes: u64) {
        if from == Start::Own {
            let mut state = self.state.lock();
            state.pointer = state.pointer.saturating_sub(bytes);
        }
    }

    fn prepare_collective(
        &self,
        direction: Direction,
        from: Start,
        items: Items,
    ) -> (CollectiveAccess, Result<Transfer>) {
        let transfer = self.prepare(direction, from, items);
        let mut transfer = match from {
            Start::Shared => self.claim_in_order(transfer),
            _ => transfer.and_then(|it| self.claim(from, it)),
        };
        let atomic = self.is_atomic();
        // Aggregators are asked only for bytes that exist. An atomic read finds out under its lock.
        if direction == Direction::Read && !atomic {
            transfer = transfer.and_then(|it| self.cut_at_end(from, it));
        }
        let (storage, plan) = (self.storage.clone(), self.state.lock().plan.clone());
        (CollectiveAccess { storage, plan, direction, atomic }, transfer)
    }

    /// Shortens a read to the bytes before the end of the file.
    fn cut_at_end(&self, from: Start, mut transfer: Transfer) -> Result<Transfer> {
        if transfer.view.ascends(&transfer.range) {
            let there = transfer.view.below(self.size()?, transfer.range.clone());
            self.rewind(from, transfer.range.end - there.end);
            transfer.range = there;
        }
        Ok(transfer)
    }

    /// Positions every rank's transfer at the shared pointer, in rank order. Rank 0 advances the
    /// pointer for all.
    fn claim_in_order(&self, transfer: Result<Transfer>) -> Result<Transfer> {
        let gather =
            |value: u64| run_blocking(&self.comm, async |it| Ok(it.allgather(value).await));
        let lengths = gather(transfer.as_ref().map_or(0, Transfer::len))?;
        let (before, me) = (|rank| lengths[..rank].iter().sum(), self.comm.rank() as usize);
        let start = gather(if me == 0 { self.shared.advance(before(lengths.len()))? } else { 0 })?;
        transfer?.place(start[0].saturating_add(before(me)))
    }

    /// `MPI_File_get_position`: the individual pointer, in etypes.
    pub fn position(&self) -> Result<i64> {
        self.check_seekable()?;
        let state = self.state.lock();
        Ok(state.view.etypes(state.pointer))
    }

    /// `MPI_File_get_position_shared`: the shared pointer, in etypes.
    pub fn shared_position(&self) -> Result<i64> {
        Ok(self.view().etypes(self.shared.get()?))
    }

    /// `MPI_File_seek`: moves the individual pointer.
    pub fn seek(&self, etypes: i64, whence: Whence) -> Result<()> {
        self.check_seekable()?;
        let position = self.seek_target(etypes, whence, Self::position)?;
        self.state.lock().pointer = position;
        Ok(())
    }

    /// `MPI_File_seek_shared`: moves the shared pointer. Collective.
    pub fn seek_shared(&self, etypes: i64, whence: Whence) -> Result<()> {
        self.check_seekable()?;
        run_blocking(&self.comm, async |exchange| exchange.check_same("offset", etypes).await)?;
        self.at_first_rank(|| {
            self.shared.set(self.seek_target(etypes, whence, Self::shared_position)?)
        })
    }

    fn seek_target(
        &self,
        etypes: i64,
        whence: Whence,
        now: fn(&Self) -> Result<i64>,
    ) -> Result<u64> {
        let view = self.view();
        let origin = match whence {
            Whence::Start => 0,
            Whence::Current => now(self)?,
            Whence::End => view.etypes(view.end(self.size()?)),
        };
        let target = origin.saturating_add(etypes);
        ensure!(target >= 0, Arg, "the seek leads to {target}, before the start of the view");
        view.position_of(target)
    }
}

fn status(size: u64) -> Status {
    Status { size, ..Status::EMPTY }
}

//! The shared file pointer: a word in an RMA window at rank 0, updated by fetch-and-add.
//!
//! Keeping it in a hidden file, as ROMIO does, would need a writable directory and locks that work
//! across nodes.

use k2mpi_core::op::Builtin;
use k2mpi_core::osc::{Access, Place, Window};
use k2mpi_core::{Buffer, Comm, Datatype, Result};

pub struct SharedPointer(Window);

impl SharedPointer {
    /// Collective. Rank 0 must [`set`](Self::set) it before any other uses it.
    pub fn new(comm: &Comm) -> Result<Self> {
        let window =
            Window::allocate(comm, if comm.rank() == 0 { size_of::<u64>() } else { 0 }, 1)?;
        window.expect_locks(comm.rank() == 0);
        window.lock_all(true)?;
        Ok(Self(window))
    }

    pub fn get(&self) -> Result<u64> {
        self.advance(0)
    }

    pub fn set(&self, position: u64) -> Result<()> {
        self.update(Builtin::Replace, position).map(drop)
    }

    /// Adds `by`, and returns the former position.
    pub fn advance(&self, by: u64) -> Result<u64> {
        self.update(Builtin::Sum, by)
    }

    /// Collective.
    pub fn free(&self) -> Result<()> {
        self.0.unlock_all()?;
        self.0.free()
    }

    fn update(&self, op: Builtin, operand: u64) -> Result<u64> {
        let mut words = [operand, 0];
        // SAFETY: the flush ends the access, or else the engine has stopped.
        let [operand, old] = words
            .each_mut()
            .map(|word| unsafe { Buffer::bytes((&raw mut *word).cast(), size_of::<u64>()) });
        let place = Place { rank: 0, displacement: 0, count: 1, datatype: &Datatype::UINT64_T };
        self.0.access(Access::Accumulate { op, operand: &operand, old: Some(&old) }, place)?;
        self.0.flush(Some(0))?;
        Ok(words[1])
    }
}

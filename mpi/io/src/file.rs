//! An open file, and the calls on it that move no data.

use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_core::{Comm, Datatype, Group, Lock, Result, ensure};

use crate::exchange::run_blocking;
use crate::shared_pointer::SharedPointer;
use crate::two_phase::Plan;
use crate::{Direction, FileSystem, Mode, Representation, Storage, Tuning, View, open};

/// An `MPI_File`: a file that the ranks of a communicator have opened together. When a collective
/// call fails on one rank, it fails on all.
pub struct File {
    pub(crate) comm: Comm,
    pub(crate) storage: Arc<dyn Storage>,
    pub(crate) mode: Mode,
    pub(crate) shared: SharedPointer,
    pub(crate) state: Lock<State>,
    atomic: AtomicBool,
}

pub(crate) struct State {
    pub view: Arc<View>,
    pub plan: Arc<Plan>,
    /// The individual file pointer, as a position in the view.
    pub pointer: u64,
}

impl File {
    /// The file's private communicator, for reports.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// `MPI_File_open`. A file that is created gets `permissions`, less the umask. Collective.
    pub fn open(
        system: &dyn FileSystem,
        comm: &Comm,
        path: &[u8],
        (mode, permissions): (Mode, u32),
        tuning: Tuning,
    ) -> Result<Self> {
        ensure!(!comm.is_inter(), Comm, "a file cannot be opened on an intercommunicator");
        let comm = comm.duplicate()?;
        let open = |first| system.open(path, mode.opening(first, permissions));
        let (storage, end, tuning) = run_blocking(&comm, async |exchange| {
            exchange.check_same("amode", mode.0.into()).await?;
            mode.check()?;
            let first =
                exchange.agree((exchange.rank() == 0).then(|| open(true)).transpose()).await?;
            let opened = first.map_or_else(|| open(false), Ok).and_then(|storage| {
                Ok((if mode.has(Mode::APPEND) { storage.size()? } else { 0 }, storage))
            });
            let (end, storage) = exchange.agree(opened).await?;
            Ok((storage, end, exchange.allgather(tuning.encode()).await[0]))
        })?;
        let view = Arc::new(View::new(0, [&Datatype::BYTE; 2], None, true)?);
        let state = State { view, plan: Arc::new(Tuning::plan(tuning, &comm)), pointer: end };
        let file = Self {
            storage: storage.into(),
            mode,
            shared: SharedPointer::new(&comm)?,
            state: comm.mpi().new_lock(state),
            atomic: AtomicBool::new(false),
            comm,
        };
        file.at_first_rank(|| file.shared.set(end))?;
        Ok(file)
    }

    /// `MPI_File_close`. The file is closed even if syncing it fails. Collective.
    pub fn close(self) -> Result<()> {
        let is_kept = !self.mode.has(Mode::DELETE_ON_CLOSE);
        let synced = if is_kept { self.sync() } else { self.together(Ok(())) };
        let freed = self.shared.free();
        let deleted = if is_kept { Ok(()) } else { self.at_first_rank(|| self.storage.delete()) };
        synced.and(freed).and(deleted)
    }

    /// `MPI_File_sync`: waits until what all ranks have written is on the device. Collective.
    pub fn sync(&self) -> Result<()> {
        self.together(if self.mode.has(Mode::RDONLY) { Ok(()) } else { self.storage.sync() })
    }

    /// `MPI_File_get_group`: the ranks that opened the file.
    pub fn group(&self) -> &Group {
        self.comm.group()
    }

    /// `MPI_File_get_amode`.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// `MPI_File_get_size`: the file's length in bytes.
    pub fn size(&self) -> Result<u64> {
        self.storage.size()
    }

    /// `MPI_File_set_size`: truncates or extends the file. Collective.
    pub fn resize(&self, size: i64) -> Result<()> {
        self.change_size(size, |size| self.storage.resize(size))
    }

    /// `MPI_File_preallocate`: allocates space for the first `size` bytes. Collective.
    pub fn reserve(&self, size: i64) -> Result<()> {
        self.change_size(size, |size| self.storage.reserve(size))
    }

    fn change_size(&self, size: i64, change: impl FnOnce(u64) -> Result<()>) -> Result<()> {
        run_blocking(&self.comm, async |exchange| exchange.check_same("size", size).await)?;
        ensure!(size >= 0, Arg, "size is {size}, but must not be negative");
        self.check_allows(Direction::Write).and_then(|()| self.check_seekable())?;
        self.at_first_rank(|| change(size as u64))
    }

    /// The hints in use for collective accesses.
    pub fn tuning(&self) -> Tuning {
        let Plan { aggregators, block, forced } = &*self.state.lock().plan;
        Tuning { buffering: *forced, block: *block, aggregators: aggregators.len() as u32 }
    }

    /// Changes the hints for collective accesses. Collective.
    pub fn tune(&self, tuning: Tuning) -> Result<()> {
        let all = run_blocking(&self.comm, async |exchange| {
            Ok(exchange.allgather(tuning.encode()).await)
        })?;
        self.state.lock().plan = Arc::new(Tuning::plan(all[0], &self.comm));
        Ok(())
    }

    /// `MPI_File_get_view`.
    pub fn view(&self) -> Arc<View> {
        self.state.lock().view.clone()
    }

    /// `MPI_File_set_view`, which also resets both file pointers. `types` are the etype and the
    /// filetype. With no `displacement` (`MPI_DISPLACEMENT_CURRENT`), the view starts at the shared
    /// pointer. Collective.
    pub fn set_view(
        &self,
        displacement: Option<i64>,
        types: [&Datatype; 2],
        representation: Option<Arc<dyn Representation>>,
    ) -> Result<()> {
        // A barrier, so that the shared pointer is read only after every rank has stopped moving
        // it.
        self.together(Ok(()))?;
        let start = displacement.map_or_else(|| self.shared_offset(), Ok);
        let writable = !self.mode.has(Mode::RDONLY);
        let view = start.and_then(|start| View::new(start, types, representation, writable));
        let view = Arc::new(self.together(view)?);
        self.at_first_rank(|| self.shared.set(0))?;
        let mut state = self.state.lock();
        (state.view, state.pointer) = (view, 0);
        Ok(())
    }

    fn shared_offset(&self) -> Result<i64> {
        ensure!(
            self.mode.has(Mode::SEQUENTIAL),
            Arg,
            "MPI_DISPLACEMENT_CURRENT is only for files opened with MPI_MODE_SEQUENTIAL"
        );
        Ok(self.view().byte_offset(self.shared_position()?)? as i64)
    }

    /// `MPI_File_get_atomicity`: whether conflicting accesses are serialised.
    pub fn is_atomic(&self) -> bool {
        self.atomic.load(Relaxed)
    }

    /// `MPI_File_set_atomicity`. Collective.
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        run_blocking(&self.comm, async |exchange| {
            exchange.check_same("flag", atomic.into()).await
        })?;
        if atomic && open::nodes(&self.comm) > 1 {
            self.together(self.storage.check_atomicity_across_nodes())?;
        }
        self.atomic.store(atomic, Relaxed);
        Ok(())
    }

    pub(crate) fn check_allows(&self, direction: Direction) -> Result<()> {
        let (name, has) = ("the file was opened with MPI_MODE", |bit| self.mode.has(bit));
        ensure!(direction == Direction::Read || !has(Mode::RDONLY), ReadOnly, "{name}_RDONLY");
        ensure!(direction == Direction::Write || !has(Mode::WRONLY), Access, "{name}_WRONLY");
        Ok(())
    }

    pub(crate) fn check_seekable(&self) -> Result<()> {
        ensure!(
            !self.mode.has(Mode::SEQUENTIAL),
            UnsupportedOperation,
            "the file was opened with MPI_MODE_SEQUENTIAL, which allows only the shared pointer"
        );
        Ok(())
    }

    /// Waits for all ranks, and fails if any of them did.
    pub(crate) fn together<T>(&self, result: Result<T>) -> Result<T> {
        run_blocking(&self.comm, async |exchange| exchange.agree(result).await)
    }

    /// Has rank 0 do `work`, while the others wait for its outcome.
    pub(crate) fn at_first_rank(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.together(if self.comm.rank() == 0 { work() } else { Ok(()) })
    }
}

//! What the core needs from its platform, which Open MPI calls the run-time environment (RTE).

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::ptr::NonNull;
use core::time::Duration;

use k2mpi_btl::network::Network;

use crate::pending::Pending;
use crate::{Result, error};

/// A rank's place in its job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Its rank in the world communicator.
    pub rank: u32,
    /// The number of ranks in the job.
    pub size: u32,
    /// Which of the job's programs it runs, counted from 0 (`MPI_APPNUM`).
    pub program: u32,
    /// The name of its node. Ranks that give the same name can share memory.
    pub node: String,
    /// The number of its module: a group of nodes that are close on the fabric, such as a cartridge.
    pub module: u32,
}

/// One rank's mapping of memory that a node's ranks share. It is unmapped on drop.
///
/// # Safety
/// [`NodeMemory::start`] must point to as many bytes as were asked for, until the drop.
pub unsafe trait NodeMemory: Send + Sync {
    /// The first byte, aligned to 128.
    fn start(&self) -> NonNull<u8>;

    /// The name by which other ranks open it. It is valid until its creator releases it or unmaps.
    fn name(&self) -> [u32; 2];

    /// Releases the name, which may hold a file descriptor, once every rank has opened the memory.
    fn release_name(&mut self) {}
}

/// A platform's thread for background progress.
///
/// # Safety
/// [`ProgressThread::wake`] must start at most one thread, and [`ProgressThread::fence_program`]
/// must really fence every thread.
pub unsafe trait ProgressThread: Send + Sync {
    /// How long the program may stay outside MPI before the thread takes over.
    fn delay(&self) -> Duration;

    /// Ends the thread's present or next park. The first call starts the thread, which calls `run`.
    fn wake(&self, run: &dyn Fn() -> Box<dyn FnOnce() + Send>);

    /// Puts the calling progress thread to sleep until it is woken, or for at most `limit`.
    fn park(&self, limit: Option<Duration>);

    /// Acts as a full memory fence in every thread of the process.
    fn fence_program(&self);

    /// Waits for the thread to end, if it has started.
    fn join(&self);
}

/// The platform under a rank: a launcher and the kernel on Linux, the firmware on bare metal.
///
/// A waiting rank polls for [`Runtime::spin_time`], then calls [`Runtime::arm`], polls once more,
/// and calls [`Runtime::sleep`]. Any of its threads may do so. The defaults suit a platform with one
/// thread to a core and no doorbell.
pub trait Runtime: Send + Sync {
    /// Who this rank is.
    fn identity(&self) -> Identity;

    /// The out-of-band allgather under the [modex](crate::pml::modex): publishes `blob`, waits until
    /// every rank has published one, and returns them all in rank order.
    fn modex(&self, blob: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// The links and routes between the job's nodes, if this rank is on a fabric that is known.
    /// They are those of the fabric's first plan.
    fn network(&self) -> Option<&Network> {
        None
    }

    /// The same as all ranks found them at the job's start, if they had been repaired by then.
    fn network_at_launch(&self) -> Option<&Network> {
        None
    }

    /// The same as this rank's node has them now, with a number below `u32::MAX` that is equal at
    /// two ranks only if their networks are.
    fn latest_network(&self) -> Option<(u32, &Network)> {
        None
    }

    /// Enters the barrier of `MPI_Finalize`, without waiting for the other ranks.
    fn begin_finalize(&self) -> Result<()>;

    /// Whether every rank has entered that barrier. Until then the core makes progress, and asks again
    /// at least once a millisecond, so the platform need not wake it.
    fn all_finalizing(&self) -> Result<bool>;

    /// Reports that this rank has closed its BTLs. It may wait for the other ranks to do so.
    fn end_finalize(&self) -> Result<()> {
        Ok(())
    }

    /// A monotonic clock.
    fn now(&self) -> Duration;

    /// Whether this rank shares its core with others, and so should yield between polls.
    fn is_oversubscribed(&self) -> bool {
        false
    }

    /// How long a wait polls before it sleeps.
    fn spin_time(&self) -> Duration;

    /// Lets another thread or process have the core.
    fn yield_now(&self) {}

    /// Arms the doorbell, so that the next incoming fragment wakes the rank. Returns a ticket for
    /// [`Runtime::sleep`], which changes whenever the doorbell rings.
    fn arm(&self) -> u32 {
        0
    }

    /// Sleeps for at most `limit`, and not at all if the rank was woken since it took `ticket`.
    fn sleep(&self, ticket: u32, limit: Duration);

    /// Wakes this rank's own sleeping threads.
    fn wake(&self) {}

    /// Creates `len` zeroed bytes of shared memory. It is never called with one rank to a node.
    fn create_memory(&self, len: usize) -> Result<Box<dyn NodeMemory>> {
        Err(error!(NoMem, "this platform cannot share {len} bytes between ranks"))
    }

    /// Maps memory that another rank of this node has made.
    fn open_memory(&self, _name: [u32; 2]) -> Result<Box<dyn NodeMemory>> {
        Err(error!(NoMem, "this platform cannot share memory between ranks"))
    }

    /// The thread that makes progress while the program computes, if the platform can have one.
    fn progress_thread(&self) -> Option<&dyn ProgressThread> {
        None
    }

    /// Lets the platform answer a request for a hang report, with the list that `pending` makes. The
    /// core calls this now and then while the rank is idle in a wait, or in a test (`is_polling`),
    /// with no lock held.
    fn report_pending(&self, _is_polling: bool, _pending: &dyn Fn() -> Vec<Pending>) {}

    /// A number that the ranks of this job share, and that no other job has. Only a platform with
    /// dynamic processes needs one.
    fn job_id(&self) -> u64 {
        0
    }

    /// Reports something that the user should know, but that does not stop the job.
    fn warn(&self, message: &str);

    /// Prints a line that the user has asked for.
    fn inform(&self, _message: &str) {}

    /// Ends the whole job with the exit status `code`, giving `cause` as the reason (`MPI_Abort`).
    fn abort(&self, code: i32, cause: &str) -> !;

    /// Like [`Runtime::abort`], for an error that the program does not handle. The platform may
    /// first stop for a debugger, and add the caller's stack to `cause`.
    fn fatal_error(&self, code: i32, cause: &str) -> ! {
        self.abort(code, cause)
    }
}

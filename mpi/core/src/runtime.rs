//! The seam between the core and whatever started the rank.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::ptr::NonNull;
use core::time::Duration;

use crate::pending::Pending;
use crate::{Result, error};

/// A rank's place in its job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Its rank in the world communicator.
    pub rank: u32,
    /// The number of ranks in the job.
    pub size: u32,
    /// Which of the job's programs it runs, counted from 0.
    pub program: u32,
    /// The name of its node. Ranks that give the same name can share memory.
    pub node: String,
    /// The number of its module: a group of nodes that are close on the fabric, such as a cartridge.
    pub module: u32,
}

/// Memory that the ranks of a node can all map. Each one's mapping lasts until it is dropped.
///
/// # Safety
/// [`NodeMemory::start`] must lead to as many bytes as were asked for, until then.
pub unsafe trait NodeMemory: Send + Sync {
    /// The first byte, aligned to 128.
    fn start(&self) -> NonNull<u8>;

    /// What other ranks open it by, for as long as its creator keeps it and its name.
    fn name(&self) -> [u32; 2];

    /// Says that every rank that wants it has opened it. A name may cost a descriptor.
    fn release_name(&mut self) {}
}

/// A platform's thread for background progress.
///
/// # Safety
/// [`ProgressThread::wake`] must start at most one thread, and [`ProgressThread::fence_program`]
/// must do as it says.
pub unsafe trait ProgressThread: Send + Sync {
    /// How long the program may stay outside MPI before the thread takes over.
    fn delay(&self) -> Duration;

    /// Ends the thread's present or next park. The first call starts the thread, which calls `run`.
    fn wake(&self, run: &dyn Fn() -> Box<dyn FnOnce() + Send>);

    /// Has the thread sleep until it is woken, or for at most `limit`.
    fn park(&self, limit: Option<Duration>);

    /// Acts as a full memory fence in every thread of the process.
    fn fence_program(&self);

    /// Waits for the thread to end, if it has started.
    fn join(&self);
}

/// What the core needs from the platform: a launcher on Linux, a static plan on bare metal.
///
/// A waiting rank polls for [`Runtime::spin_time`], then calls [`Runtime::arm`], polls once more,
/// and calls [`Runtime::sleep`]. Any of its threads may do so.
pub trait Runtime: Send + Sync {
    /// Who this rank is.
    fn identity(&self) -> Identity;

    /// Publishes `card`, waits until every rank has, and returns all the cards in rank order.
    fn modex(&self, blob: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Says that this rank has entered finalisation, without waiting for the others.
    fn begin_finalize(&self) -> Result<()>;

    /// Whether every rank has. The core keeps its links moving until then, and may sleep: a
    /// platform that cannot wake it for this news is asked again within a millisecond.
    fn all_finalizing(&self) -> Result<bool>;

    /// Says that this rank has then closed its transports. It may wait for the others to.
    fn end_finalize(&self) -> Result<()> {
        Ok(())
    }

    /// A monotonic clock.
    fn now(&self) -> Duration;

    /// Whether this rank shares its core with others, and so should yield between polls.
    fn is_oversubscribed(&self) -> bool;

    /// How long a wait polls before it sleeps.
    fn spin_time(&self) -> Duration;

    /// Lets another thread or process have the core.
    fn yield_now(&self);

    /// Asks to be woken by the next arrival, and returns the ticket to sleep with.
    fn arm(&self) -> u32;

    /// Sleeps for at most `limit`, and not at all if the rank was woken since it took `ticket`.
    fn sleep(&self, ticket: u32, limit: Duration);

    /// Wakes this rank's own sleeping threads.
    fn wake(&self);

    /// Makes `len` zero bytes to share. A platform with one rank a node is never asked to.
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

    /// Is called now and then while the program waits or polls in vain, with no lock held. The
    /// platform may then tell whoever has asked what the rank is waiting for.
    fn report_pending(&self, _pending: &dyn Fn() -> Vec<Pending>) {}

    /// A number that the ranks of this job share, and that no other job has. Only a platform with
    /// dynamic processes needs one.
    fn job_id(&self) -> u64 {
        0
    }

    /// Reports something that the user should know, but that does not stop the job.
    fn warn(&self, message: &str);

    /// Ends the whole job with the exit status `code`, giving `cause` as the reason.
    fn abort(&self, code: i32, cause: &str) -> !;
}

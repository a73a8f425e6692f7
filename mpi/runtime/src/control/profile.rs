//! What a rank sends for `mpirun --profile`, and for modelled time.

use std::time::Duration;

use k2mpi_core::pml::trace::{Amendment, End, Name};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// A [`Batch`](k2mpi_core::pml::trace::Batch) of a rank's trace.
#[derive(Debug, Serialize, Deserialize)]
pub struct TraceBatch {
    /// Its events, as one [frame](super::encode), which only the replay needs to decode.
    pub events: ByteBuf,
    /// Amendments to the events of earlier batches.
    pub amendments: Vec<(Name, Amendment)>,
    /// Present in the last batch.
    pub end: Option<End>,
}

/// A rank's counters at one moment.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ProfileBatch {
    /// The time since its first call, less any for which `MPI_Pcontrol` has turned profiling off.
    pub elapsed: Duration,
    /// Its totals so far.
    pub routines: Vec<Routine>,
    /// Its traffic so far. If this is empty, the previous batch's figures stand.
    pub flows: Vec<Flow>,
    /// Its totals so far by call site. If this is empty, the previous batch's figures stand.
    pub sites: Vec<Site>,
    /// The kind and name of each object that `spans` refer to.
    pub objects: Vec<(String, String)>,
    /// The calls since the previous batch, if a timeline is wanted.
    pub spans: Vec<Span>,
    /// Its kernels' totals so far.
    pub kernels: Vec<KernelRuns>,
    /// The runs of kernels since the previous batch, if a timeline is wanted.
    pub kernel_spans: Vec<KernelSpan>,
}

/// The runs of one kernel on one DSP core.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelRuns {
    /// The chip's number for the core.
    pub core: u8,
    /// The kernel's name, and the totals.
    pub totals: Routine,
    /// What the core itself has counted.
    pub cycles: u64,
}

/// One run of a kernel on one core.
#[derive(Debug, Serialize, Deserialize)]
pub struct KernelSpan {
    /// The index of the kernel and core in [`ProfileBatch::kernels`].
    pub kernel: usize,
    /// What the core itself has counted.
    pub cycles: u64,
    /// When it began and when it ended, since 1970.
    pub times: [Duration; 2],
}

/// The calls of one function.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Routine {
    /// Its name.
    pub name: String,
    /// How many there were.
    pub calls: u64,
    /// The sum of their buffers, if they have any.
    pub bytes: Option<u64>,
    /// The time spent in them.
    pub time: Duration,
}

/// The calls of one function from one place in the program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    /// The calling function, with its file and line if they are known.
    pub caller: String,
    /// The function that it calls, and the totals.
    pub routine: Routine,
}

/// What a rank has sent to one peer. The counts are those of
/// [`PeerStats`](k2mpi_core::pml::PeerStats).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct Flow {
    pub from: u32,
    pub to: u32,
    pub transport: String,
    pub bytes: u64,
    pub direct_bytes: u64,
    pub retries: u64,
    pub resends: u64,
}

impl Flow {
    /// Adds the counts of `other`.
    pub fn add(&mut self, other: &Self) {
        self.bytes += other.bytes;
        self.direct_bytes += other.direct_bytes;
        self.retries += other.retries;
        self.resends += other.resends;
    }
}

/// One call.
#[derive(Debug, Serialize, Deserialize)]
pub struct Span {
    /// The function's index in [`ProfileBatch::routines`].
    pub routine: usize,
    /// Threads are numbered in the order of their first calls.
    pub thread: u32,
    /// When it was made and when it returned, since 1970.
    pub times: [Duration; 2],
    /// The size of its buffer.
    pub bytes: Option<u64>,
    /// As in its [`Envelope`](k2mpi_core::profile::Envelope).
    pub peers: [Option<i32>; 2],
    /// Likewise.
    pub tags: [Option<i32>; 2],
    /// Likewise.
    pub root: Option<i32>,
    /// The index of its communicator, window or file in [`ProfileBatch::objects`].
    pub object: Option<usize>,
}

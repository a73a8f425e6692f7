//! What a rank sends for `mpirun`'s hang report. Ranks are those of `MPI_COMM_WORLD`.

use serde::{Deserialize, Serialize};

/// Where a rank is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankReport {
    /// The MPI function that it is in.
    pub call: Option<String>,
    /// Whether that function is a test, which returns at once.
    pub is_polling: bool,
    /// A line for each operation that it has under way, and each lock that it holds.
    pub operations: Vec<String>,
    /// The rank that its messages wait for, if there is just one.
    pub awaited: Option<u32>,
    /// Its communicators, windows and files, apart from those shared with another job.
    pub objects: Vec<ObjectReport>,
    /// The calls that led to it, innermost first. These take time to look up, so a rank first sends
    /// its report without them.
    pub callers: Option<Vec<String>>,
}

/// A rank's state on one communicator, window or file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObjectReport {
    /// Identifies the object at all its ranks.
    pub id: (u32, u32),
    /// What the report calls it.
    pub label: String,
    /// The sequence number that the rank's next collective will have.
    pub sequence: u32,
    /// The latest collective that it has started, with its sequence number.
    pub latest: Option<(u32, CollectiveReport)>,
    /// The sequence number of the collective that it waits in.
    pub waits_in: Option<u32>,
    /// The targets whose locks it holds.
    pub held_locks: Vec<u32>,
    /// The target whose lock it waits for.
    pub awaited_lock: Option<u32>,
}

/// A [`CollectiveCall`](k2mpi_core::pending::CollectiveCall).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs)]
pub struct CollectiveReport {
    pub operation: String,
    pub root: Option<u64>,
    pub bytes: Option<u64>,
}

/// Words a list of ranks, which is sorted: `rank 2`, or `ranks 0-3,7`.
pub fn rank_list(ranks: &[u32]) -> String {
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = ranks.chunk_by(|rank, next| rank + 1 == *next).map(run).collect();
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, runs.join(","))
}

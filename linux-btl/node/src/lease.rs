//! Leasing shares of the node's DMA memory and engines to a rank.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use k2mpi_k2h::endpoint::Stream;
use k2mpi_k2h::{RANK_SHARES, Resources, SHARES};
use k2mpi_linux_k2h::Soc;
use k2mpi_params::Params;

use crate::jobs::{JobEntry, Jobs, LeaseEntry};
use crate::lock_file::Lock;
use crate::pool::Holdings;
use crate::{Error, JobId, NodeHandle, NodeSession, Role};

/// How long a write may still be in flight after the engine that made it has stopped.
const FLIGHT_TIME: Duration = Duration::from_millis(50);

/// The DMA engines that a rank will use, which must be idle before its lease is reused.
#[derive(Clone, Copy, Default)]
pub struct DmaEngines {
    /// EDMA, for hlink.
    pub edma: bool,
    /// A load/store unit, for srio.
    pub lsu: bool,
}

/// A rank's part of its node. A process takes only one, and must keep it until it exits, because
/// the program may use DMA memory after `MPI_Finalize`.
pub struct RankLease {
    /// The node's hardware.
    pub bus: Soc,
    /// The memory and engines that the leased shares amount to.
    pub resources: Resources,
    /// The bus addresses of the node's pool.
    pub(crate) pool: Range<u32>,
    /// Lock this before `session`.
    pub(crate) holdings: Mutex<Holdings>,
    entry: LeaseEntry,
    session: Mutex<NodeSession>,
}

impl NodeSession {
    /// Attaches as a Client that is a rank of `job`. Returns `None` if this machine is not a K2H.
    pub fn of_rank(params: &Params, host: &str, job: JobId) -> anyhow::Result<Option<Self>> {
        let Some(handle) = NodeHandle::open(params, host, Role::Client)? else { return Ok(None) };
        let mut session = handle.attach(None, params, host)?;
        session.attachment.lock_file.try_lock(&Lock::Job(job))?;
        session.job = Some(job);
        session.reclaim()?;
        Ok(Some(session))
    }

    /// The most shares that each of `ranks` more ranks could lease now, up to [`RANK_SHARES`].
    pub fn shares_for(&self, ranks: usize) -> Result<u8, Error> {
        let lock_file = &self.attachment.lock_file;
        let jobs = lock_file.jobs()?;
        for each in lease_sizes(RANK_SHARES) {
            let mut free = 0;
            for shares in runs(each).filter(|shares| !jobs.hold_any_of(shares)) {
                free += usize::from(!lock_file.is_locked(shares)?);
            }
            if free >= ranks {
                return Ok(each);
            }
        }
        Err(self.shortage(&jobs, ranks))
    }

    /// Leases a run of `most` shares, or a shorter run if none is free. The session must come from
    /// [`Self::of_rank`]. The lease is held until the job has also ended on `other_nodes`.
    pub fn lease(
        self,
        most: u8,
        other_nodes: Vec<String>,
        engines: DmaEngines,
    ) -> Result<RankLease, Error> {
        let (lock_file, board) = (&self.attachment.lock_file, &self.config.board);
        let job = self.job.expect("only a rank takes a lease");
        let (entry, resources) = lock_file.update_jobs(|jobs| {
            let shares = lock_file.lock_free_run(jobs, lease_sizes(most).flat_map(runs))?;
            let shares = shares.ok_or_else(|| self.shortage(jobs, 1))?;
            let resources = Resources::of(shares.clone(), board)?;
            let edma = engines.edma.then_some((board.edma_controller, board.edma_queue));
            let (lsu, process) = (engines.lsu.then_some(resources.lsu), std::process::id());
            let entry =
                LeaseEntry { shares, edma, lsu, extents: Vec::new(), streams: Vec::new(), process };
            let leases = vec![entry.clone()];
            match jobs.entries.iter_mut().find(|it| it.job == job) {
                Some(known) => known.leases.extend(leases),
                None => {
                    jobs.entries.push(JobEntry { job, leases, has_ended_here: false, other_nodes })
                }
            }
            Ok::<_, Error>((entry, resources))
        })?;
        self.await_last_writes()?;
        let (bus, pool, holdings) = (self.attachment.bus.clone(), self.pool(), Mutex::default());
        Ok(RankLease { bus, resources, pool, holdings, entry, session: self.into() })
    }

    /// The last writes of a job whose memory was just freed may not have landed yet.
    pub(crate) fn await_last_writes(&self) -> io::Result<()> {
        if let Some(release) = self.attachment.lock_file.jobs()?.last_release {
            std::thread::sleep(FLIGHT_TIME.saturating_sub(release.elapsed().unwrap_or_default()));
        }
        Ok(())
    }

    /// The error for a lack of free shares. It names the nodes that keep a dead job's shares held.
    fn shortage(&self, jobs: &Jobs, ranks: usize) -> Error {
        const MOST_NAMED: usize = 8;
        let awaited = BTreeSet::from_iter(jobs.in_doubt().flat_map(|entry| &entry.other_nodes));
        let file = self.attachment.lock_file.jobs_file.clone();
        let Some(file) = file.filter(|_| !awaited.is_empty()) else { return Error::Full(ranks) };
        let mut nodes =
            Vec::from_iter(awaited.iter().take(MOST_NAMED).map(|it| it.as_str())).join(", ");
        if awaited.len() > MOST_NAMED {
            nodes += &format!(" and {} more nodes", awaited.len() - MOST_NAMED);
        }
        Error::Held { nodes, file }
    }
}

impl RankLease {
    /// The leased shares.
    pub fn shares(&self) -> &Range<u8> {
        &self.entry.shares
    }

    /// Waits for this rank's DMA engines, and returns whether they are idle. Call it after the rank
    /// has closed its BTLs.
    pub fn stop_engines(&self) -> bool {
        let session = self.session();
        let stop = |jobs: &mut Jobs| session.stop_engines(&self.entry, jobs);
        session.attachment.lock_file.update_jobs(stop).unwrap_or(false)
    }

    /// Records that the engines of all the job's ranks are idle, on every node.
    pub fn note_job_ended(&self) {
        let session = self.session();
        session.job.into_iter().for_each(|job| session.release_leases(job));
    }

    /// Records that ranks on `other_nodes` may write to the lease again, after a new start.
    pub fn renew(&self, other_nodes: Vec<String>) -> Result<(), Error> {
        let session = self.session();
        session.attachment.lock_file.update_jobs(|jobs| {
            let own = jobs.entries.iter_mut().find(|it| Some(it.job) == session.job);
            own.into_iter().for_each(|entry| entry.other_nodes.clone_from(&other_nodes));
            Ok(())
        })
    }

    /// Records that the rank uses its LSU, although it has no srio BTL.
    pub fn note_lsu(&self) -> io::Result<()> {
        self.update_entry(|entry| entry.lsu = Some(self.resources.lsu))
    }

    /// Records whether an endpoint's stream may write to the lease.
    pub fn note_stream(&self, stream: Stream, is_running: bool) -> io::Result<()> {
        self.update_entry(|entry| {
            entry.streams.retain(|&it| it != stream);
            entry.streams.extend(is_running.then_some(stream));
        })
    }

    fn update_entry(&self, change: impl FnOnce(&mut LeaseEntry)) -> io::Result<()> {
        self.session().attachment.lock_file.update_jobs(|jobs| {
            jobs.leases_mut().find(|it| it.shares == self.entry.shares).map(change);
            Ok(())
        })
    }

    /// The session that holds the lease.
    pub fn session(&self) -> MutexGuard<'_, NodeSession> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// `most`, `most / 2`, and so on down to 1.
fn lease_sizes(most: u8) -> impl Iterator<Item = u8> {
    std::iter::successors(Some(most), |&size| (size > 1).then_some(size / 2))
}

/// The node's shares, in aligned runs of `size`.
pub(crate) fn runs(size: u8) -> impl DoubleEndedIterator<Item = Range<u8>> {
    (0..SHARES).step_by(size.into()).map(move |first| first..first + size)
}

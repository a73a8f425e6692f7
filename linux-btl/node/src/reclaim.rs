//! Freeing a job's leases once nothing can write to their memory.
//!
//! A job has *ended on a node* when its ranks there have exited, their DSPs and their endpoints'
//! streams have been stopped, and EDMA and the LSUs have finished their transfers. Each node finds that out for itself. A job that
//! has ended here, but is not known to have ended on its other nodes, is *in doubt*. The doubt is
//! resolved by `mpirun` as the job ends, by the job's ranks as they finalise under PMI, or else by
//! the ranks of a later job that runs on those nodes.

use std::io;

use k2mpi_k2h::endpoint::Stream;
use k2mpi_k2h::{Port, SHARES, map, quiesce, srio_is_running};
use k2mpi_linux_k2h::DspCore;

use crate::jobs::{Jobs, LeaseEntry};
use crate::lock_file::Lock;
use crate::{JobId, NodeSession};

impl NodeSession {
    /// Stops what dead ranks have left running, and records which jobs have ended on this node.
    pub(crate) fn reclaim(&self) -> io::Result<()> {
        self.ended_here([]).map(drop)
    }

    /// Reclaims what it can, and returns those of `asked` that have ended on this node or never ran
    /// on it.
    pub fn ended_here(&self, asked: impl IntoIterator<Item = JobId>) -> io::Result<Vec<JobId>> {
        self.attachment.lock_file.update_jobs(|jobs| {
            self.mark_ended_jobs(jobs)?;
            self.release_extents_of_ended(jobs);
            let mut ended = Vec::new();
            for job in asked {
                if jobs.entry(job).is_none_or(|it| it.has_ended_here) && !self.is_running(job)? {
                    ended.push(job);
                }
            }
            Ok(ended)
        })
    }

    /// The jobs that have ended here, and whose leases are held until they have ended elsewhere.
    pub fn jobs_in_doubt(&self) -> io::Result<Vec<JobId>> {
        Ok(self.attachment.lock_file.jobs()?.in_doubt().map(|it| it.job).collect())
    }

    /// Whether `job` still has leases on this node.
    pub fn holds_leases(&self, job: JobId) -> bool {
        self.attachment.lock_file.jobs().is_ok_and(|jobs| jobs.entry(job).is_some())
    }

    /// Records that jobs have ended on other nodes. `has_ended` is asked about each job and node.
    pub fn note_ended_elsewhere(&self, has_ended: impl Fn(JobId, &str) -> bool) -> io::Result<()> {
        self.attachment.lock_file.update_jobs(|jobs| {
            for entry in &mut jobs.entries {
                entry.other_nodes.retain(|node| !has_ended(entry.job, node));
            }
            self.release_extents_of_ended(jobs);
            Ok(())
        })
    }

    /// Records that `job` has ended on all its other nodes. If that fails, its leases are merely
    /// held until a later job resolves the doubt.
    pub fn release_leases(&self, job: JobId) {
        _ = self.note_ended_elsewhere(|other, _| other == job);
    }

    /// A process does not see its own POSIX locks, so its own job is a special case.
    fn is_running(&self, job: JobId) -> io::Result<bool> {
        Ok(self.job == Some(job) || self.attachment.lock_file.holder(&Lock::Job(job))?.is_some())
    }

    fn mark_ended_jobs(&self, jobs: &mut Jobs) -> io::Result<()> {
        let mut exited = Vec::new();
        for (index, entry) in jobs.entries.iter().enumerate() {
            if !entry.has_ended_here && !self.is_running(entry.job)? {
                exited.push(index);
            }
        }
        // This comes second, when it is certain that those ranks no longer hold their DSP cores.
        let dsps_have_stopped = DspCore::stop_orphans(&self.attachment.bus).is_ok();
        for index in exited {
            let mut has_ended = dsps_have_stopped;
            for lease in &jobs.entries[index].leases {
                has_ended &= self.stop_engines(lease, jobs)?;
            }
            jobs.entries[index].has_ended_here = has_ended;
            // This may be the node's last user, so it cannot wait until the extents are free.
            for lease in jobs.entries[index].leases.iter().filter(|_| has_ended) {
                lease.extents.iter().for_each(|it| _ = self.attachment.bus.clean_pool(it.clone()));
            }
        }
        Ok(())
    }

    /// Waits for the transfers of the rank that held `lease`, and returns whether all have
    /// finished. A process that has not mapped the engines returns false, and leaves the check to
    /// the Owner.
    pub(crate) fn stop_engines(&self, lease: &LeaseEntry, jobs: &Jobs) -> io::Result<bool> {
        let bus = &self.attachment.bus;
        let edma_is_idle = lease.edma.is_none_or(|(controller, queue)| {
            map::edma_queue(controller, queue).is_some_and(|it| bus.maps(it.controller))
                && quiesce::edma(bus, controller, queue)
        });
        let Some(lsu) = lease.lsu else { return Ok(edma_is_idle) };
        if bus.maps(map::PSC) && !srio_is_running(bus) {
            return Ok(edma_is_idle && lease.streams.is_empty());
        }
        // SRIO's registers may be read only while it is powered. A Client infers that from a port.
        let is_up = |port| self.attachment.status().port(Port::Srio(port)).is_up();
        let is_reachable = bus.maps(map::PSC) || bus.maps(map::SRIO.registers) && (0..4).any(is_up);
        // A rank that reclaims another job's lease may be using the LSU, and cannot see its own locks.
        let own = self.job.and_then(|job| jobs.entry(job)).map_or(&[][..], |it| &it.leases);
        let is_own_too = own.iter().any(|it| it.lsu == Some(lsu))
            && own.iter().all(|it| it.shares != lease.shares);
        let is_shared = is_own_too || self.has_other_user(lsu, jobs)?;
        let lsu_is_idle = is_reachable && quiesce::lsu(bus, lsu, is_shared);
        Ok(lsu_is_idle && self.stop_streams(lease, lsu) && edma_is_idle)
    }

    /// Whether every endpoint that was writing to `lease` has confirmed that it has stopped. If not,
    /// the lease stays held, and the next reclaim tries again.
    fn stop_streams(&self, lease: &LeaseEntry, lsu: u8) -> bool {
        let (bus, plan) = (&self.attachment.bus, self.config.assignment.plan.srio.as_ref());
        let stop = |it: &&Stream| plan.is_some_and(|plan| quiesce::stream(bus, plan, lsu, **it));
        lease.streams.iter().filter(stop).count() == lease.streams.len()
    }

    /// Whether another process may be using `lsu`. Shares that are locked but not in the lease
    /// table belong to `k2mpi doctor`, which may use any LSU.
    fn has_other_user(&self, lsu: u8, jobs: &Jobs) -> io::Result<bool> {
        for share in 0..SHARES {
            let lease = jobs.leases().find(|lease| lease.shares.contains(&share));
            if lease.is_none_or(|it| it.lsu == Some(lsu))
                && self.attachment.lock_file.is_locked(share..share + 1)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

//! Finding out when nothing can write to a job's leases any more, and freeing them.
//!
//! A job has *ended on a node* when its ranks there have gone, their DSPs have been stopped, and
//! EDMA and the LSUs have finished with what they were given. The node sees that for itself. Of the
//! job's other nodes it hears from `mpirun` as the job ends, from the job's ranks as they finalise
//! under another launcher, or else from the ranks of a later job that runs there.

use std::io;

use k2mpi_k2h::{Port, SHARES, map, quiesce, srio_is_running};
use k2mpi_linux_k2h::DspCore;

use crate::NodeSession;
use crate::{JobId, Jobs, LeaseEntry};

impl NodeSession {
    /// Stops what dead ranks have left running, and notes which jobs have ended on this node.
    pub fn reclaim(&self) -> io::Result<()> {
        self.attachment.lock_file().update_jobs(|jobs| self.note_ends(jobs))
    }

    /// Those of `asked` that have ended on this node, or never ran on it.
    pub fn ended_here(&self, asked: impl IntoIterator<Item = JobId>) -> io::Result<Vec<JobId>> {
        self.attachment.lock_file().update_jobs(|jobs| {
            self.note_ends(jobs)?;
            let mut ended = Vec::new();
            for job in asked {
                let has_ended = jobs.entry_mut(job).is_none_or(|entry| entry.has_ended_here);
                if has_ended && !self.is_running(job)? {
                    ended.push(job);
                }
            }
            Ok(ended)
        })
    }

    /// Takes the news that some jobs have ended on other nodes. `has_ended` is given a job and a node.
    pub fn note_ended_elsewhere(&self, has_ended: impl Fn(JobId, &str) -> bool) -> io::Result<()> {
        self.attachment.lock_file().update_jobs(|jobs| {
            for entry in &mut jobs.entries {
                entry.awaited.retain(|node| !has_ended(entry.job, node));
            }
            Ok(())
        })
    }

    fn is_running(&self, job: JobId) -> io::Result<bool> {
        Ok(self.job == Some(job) || self.attachment.lock_file().is_running(job)?)
    }

    fn note_ends(&self, jobs: &mut Jobs) -> io::Result<()> {
        let mut gone = Vec::new();
        for (index, entry) in jobs.entries.iter().enumerate() {
            if !entry.has_ended_here && !self.is_running(entry.job)? {
                gone.push(index);
            }
        }
        // Only now is it certain that those ranks' cores have no owner.
        let dsps_have_stopped = DspCore::stop_orphans(self.attachment.bus().system()).is_ok();
        for index in gone {
            let mut has_ended = dsps_have_stopped;
            for lease in &jobs.entries[index].leases {
                has_ended &= self.stop_engines(lease, jobs)?;
            }
            jobs.entries[index].has_ended_here = has_ended;
        }
        Ok(())
    }

    /// Whether the engines have finished with all that the holder of `lease` gave them. A process
    /// that has not mapped them cannot tell, and leaves that to the node's owner.
    pub fn stop_engines(&self, lease: &LeaseEntry, jobs: &Jobs) -> io::Result<bool> {
        let bus = self.attachment.bus();
        let edma_is_idle = lease.edma.is_none_or(|(controller, queue)| {
            map::edma_queue(controller, queue).is_some_and(|it| bus.maps(it.controller))
                && quiesce::edma(bus, controller, queue)
        });
        let Some(lsu) = lease.lsu else { return Ok(edma_is_idle) };
        if bus.maps(map::PSC) && !srio_is_running(bus) {
            return Ok(edma_is_idle);
        }
        let is_up = |port| self.attachment.status().port(Port::Srio(port)).is_up();
        let is_reachable = bus.maps(map::PSC) || bus.maps(map::SRIO.registers) && (0..4).any(is_up);
        Ok(is_reachable && quiesce::lsu(bus, lsu, self.has_other_user(lsu, jobs)?) && edma_is_idle)
    }

    /// Whether another process may be using `lsu`. Shares that are locked and on no config are
    /// those of `k2mpi doctor`.
    fn has_other_user(&self, lsu: u8, jobs: &Jobs) -> io::Result<bool> {
        for share in 0..SHARES {
            let lease = jobs.leases().find(|lease| lease.shares.contains(&share));
            if lease.is_none_or(|it| it.lsu == Some(lsu))
                && self.attachment.lock_file().is_locked(share..share + 1)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

//! Telling the user why a rank cannot have more of the pool.
//!
//! `mpirun` prints equal texts once. So these name a node or a process only if it is another job's.

use std::io;

use super::placement::gaps;
use super::{Holdings, extent_bytes};
use crate::jobs::{JobEntry, LeaseEntry};
use crate::{NodeSession, RankLease};

impl RankLease {
    /// Why [`Self::take_from_pool`] has just failed: what is free, who has the rest, and what to set.
    pub fn explain_shortage(&self, len: usize, limit: usize) -> String {
        let (own, session) = (self.holdings(), self.session());
        let remedy = session.config.arena.how_to_grow_pool();
        if let Err(why) = session.config.arena.pool() {
            return format!(
                "Its node has no pool of DMA memory, since {why}. To get one, {remedy}"
            );
        }
        let wanted = u32::try_from(len).ok().and_then(extent_bytes).unwrap_or(u32::MAX);
        let has = own.bytes_in_use();
        if limit < self.pool.len() && wanted > self.room(&own, limit) {
            let (has, limit) = (mib(has), mib(limit as u32));
            return format!(
                "It has {has} of its node's pool, and mpi_dma_pool_limit allows it {limit}"
            );
        }
        if let Some(cause) = &own.failure {
            return format!(
                "It has {} of its node's pool, and can take no more: {cause}",
                mib(has)
            );
        }
        let users = session.describe_pool(self, &own);
        let users = users.unwrap_or_else(|cause| format!("its users are unknown: {cause}"));
        let size = mib(self.pool.len() as u32);
        format!("Of its node's pool of {size}, {users}. For a larger pool, {remedy}")
    }
}

impl NodeSession {
    fn describe_pool(&self, lease: &RankLease, own: &Holdings) -> io::Result<String> {
        let (jobs, marks) = (self.attachment.lock_file.jobs()?, self.idle_marks()?);
        let gaps = gaps(&self.pool(), jobs.extents().filter(|extent| !marks.is_marked(extent)));
        let sizes = || gaps.iter().map(|gap| gap.end - gap.start);
        let (free, longest) = (sizes().sum(), sizes().max().unwrap_or(0));
        let mut parts = vec![match longest == free {
            true => format!("{} is free", mib(free)),
            false => format!("{} is free, but at most {} in one piece", mib(free), mib(longest)),
        }];
        let bytes_of = |lease: &LeaseEntry| -> u32 {
            let in_use = lease.extents.iter().filter(|extent| !marks.is_marked(extent));
            in_use.map(|extent| extent.end - extent.start).sum()
        };
        let mut add = |who: String, bytes| {
            parts.extend((bytes > 0).then(|| format!("{who} {}", mib(bytes))));
        };
        add("this rank has".into(), own.bytes_in_use());
        for entry in &jobs.entries {
            let is_other = |it: &&LeaseEntry| it.shares != *lease.shares() && bytes_of(it) > 0;
            let users = Vec::from_iter(entry.leases.iter().filter(is_other));
            add(self.describe_users(entry, &users), users.iter().copied().map(bytes_of).sum());
        }
        Ok(parts.join("; "))
    }

    fn describe_users(&self, entry: &JobEntry, users: &[&LeaseEntry]) -> String {
        let node = &self.config.assignment.name;
        let processes = Vec::from_iter(users.iter().map(|lease| lease.process.to_string()));
        match (&processes[..], entry.other_nodes.first()) {
            _ if Some(entry.job) == self.job => "this job's other ranks have".into(),
            (_, Some(other)) if entry.has_ended_here => {
                format!(
                    "until it is known to have ended on {other} too, a job that died on {node} has"
                )
            }
            ([process], _) => format!("process {process} on {node} has"),
            _ => format!("processes {} on {node} have", processes.join(", ")),
        }
    }
}

fn mib(bytes: u32) -> String {
    format!("{} MiB", (f64::from(bytes) / f64::from(1 << 20) * 10.0).round() / 10.0)
}

//! The BTL's background work, which every `peek` does first: link checks, RDMA, and the send
//! backlog.

use core::time::Duration;

use k2mpi_btl::LinkError;
use k2mpi_bus::Bus;
use k2mpi_k2h::Reach;

use super::Fabric;
use crate::path::{HAS_TUNNELS, PathError, Route};
use crate::rail::Rail;

/// The time between link checks.
const CHECK_PERIOD: Duration = Duration::from_millis(10);

/// The clock can cost a system call, so a busy rank reads it once in this many polls.
const POLLS_PER_CLOCK_READ: u32 = 64;

impl<B: Bus + Send> Fabric<B> {
    #[inline]
    pub(super) fn progress(&mut self) -> Result<(), LinkError> {
        let has_slept = self.has_slept.take();
        if has_slept {
            self.diagonals.iter().for_each(|&index| self.endpoints[index].expect_traffic());
        }
        let mut rails = self.backlog.iter().flat_map(|&index| &self.endpoints[index].rails);
        let has_error = rails.any(Rail::has_error);
        self.polls = self.polls.wrapping_add(1);
        if self.common.engines.tunnels.is_active() {
            self.progress_tunnels();
        }
        if has_slept || has_error || self.polls >= POLLS_PER_CLOCK_READ {
            self.polls = 0;
            let now = self.common.engines.bus.now();
            if has_error || now >= self.next_check {
                self.check_links(now)?;
            }
        }
        if self.rdma.needs_progress()
            && let Some(rdma) = &self.rdma_entry_points
        {
            (rdma.progress)(self, has_slept);
        }
        self.backlog.retain(|&index| {
            self.endpoints[index].flush(&mut self.common);
            self.endpoints[index].has_backlog()
        });
        self.flush_tunnels();
        Ok(())
    }

    /// Checks every rail. Reports a lost peer, once no engine reads that peer's RDMA sources any
    /// more.
    #[cold]
    fn check_links(&mut self, now: Duration) -> Result<(), LinkError> {
        self.next_check = now + CHECK_PERIOD;
        self.collect_failures();
        (0..self.endpoints.len()).for_each(|index| self.check_endpoint(index, now));
        let cancel_writes = self.rdma_entry_points.as_ref().map(|rdma| rdma.cancel_writes);
        for index in 0..self.endpoints.len() {
            if !self.endpoints[index].is_open {
                // A lost peer's last writes could yet arrive, and must not land in another's memory.
                self.rdma.heap.keep_regions();
            }
            if !self.endpoints[index].is_open
                && cancel_writes.is_none_or(|cancel| cancel(self, index))
                && let Some(loss) = self.endpoints[index].close_cause.take()
            {
                // Check again at the next poll, since other peers may be lost too.
                self.next_check = now;
                return Err(loss);
            }
        }
        Ok(())
    }

    /// Reports each failed LSU command to every SRIO rail to its destination node. The LSU's result
    /// does not say which of them sent it.
    pub(super) fn collect_failures(&mut self) {
        for (node, failure) in self.common.engines.take_failures() {
            let rails = self.endpoints.iter_mut().flat_map(|ep| &mut ep.rails);
            let hit = rails.filter(|rail| {
                rail.path.to == node && matches!(rail.path.route, Route::Srio { .. })
            });
            for rail in hit {
                rail.report_error(PathError::Command(failure));
                // Perhaps only the way back is broken. Every doorbell would then fail, and spoil
                // the writes around it.
                if matches!(rail.path.route, Route::Srio { hops: 2.., .. }) {
                    rail.suspend_waking();
                }
            }
        }
    }

    /// Checks one endpoint's rails, and closes it if the peer is cut off or has closed its own end.
    fn check_endpoint(&mut self, index: usize, now: Duration) {
        let ep = &self.endpoints[index];
        let reach = ep.has_srio().then(|| self.common.engines.status().reach(ep.rails[0].path.to));
        let offer = if HAS_TUNNELS { self.offer_tunnel(index, reach) } else { None };
        let patience = (self.patience_with(index), reach == Some(Reach::Repairing));
        let ep = &mut self.endpoints[index];
        if !ep.is_open {
            for rail in 0..ep.rails.len() {
                ep.follow_routes(rail, offer, now, &mut self.common.engines);
                ep.rails[rail].check_closed(now, &mut self.common);
            }
            return;
        }
        if !ep.check_links(now, patience, offer, &mut self.common) {
            let knows = |rail: &Rail| rail.path.is_down_at_both_ends(&self.common.engines);
            let may_still_write = self.rdma.are_open_to(index) && !ep.rails.iter().all(knows);
            let losses = self.common.engines.status().losses();
            ep.close(self.diagnostics.cut_off(ep, may_still_write, &losses));
        } else if ep.rails.iter().any(Rail::is_closed_by_peer) {
            ep.close(self.diagnostics.closed_by_peer(ep));
        } else if !ep.is_cut_off() {
            self.diagnostics.warn_of_failover(ep);
        }
        self.ack_fences(index, true);
        self.update_backlog(index);
    }
}

//! A rail's part in RDMA: whether it may carry writes, and the handling of their fences.

use core::time::Duration;

use k2mpi_bus::Bus;

use super::{Common, FAILED, Fence, Rail};
use crate::path::{Engines, Evidence, edma_reaches, poll_for};

/// How long the first transfer blocks for the order test, which normally takes microseconds.
const TEST_WAIT: Duration = Duration::from_millis(5);

impl Rail {
    /// Whether the rail is fit for RDMA, or `None` while its self-tests run. The first call starts
    /// them.
    pub fn passes_self_test(&mut self, common: &mut Common<impl Bus>) -> Option<bool> {
        let evidence = self.path.evidence(&common.engines);
        if let known @ Some(_) = self.self_test(evidence) {
            return known;
        }
        let reaches = edma_reaches(&self.path, &mut common.engines);
        if !reaches.map_err(|error| self.report_error(error)).ok()?? {
            self.is_equipped = false;
            return Some(false);
        }
        match evidence {
            Evidence::Sentinels => {
                self.read_control(common);
                let wait = if self.fences.request_test() { TEST_WAIT } else { Duration::ZERO };
                poll_for(wait, &mut common.engines, |engines| {
                    self.advance_fences(true, engines);
                    self.fences.keeps_order
                })
            }
            // Checksums need order too: a buffer that already held the same bytes would pass while
            // writes were still in flight.
            _ => {
                self.fences.request_test();
                self.read_control(common);
                self.advance_fences(false, &mut common.engines);
                self.fences.keeps_order
            }
        }
    }

    /// The result of the self-tests, if it is known. `evidence` is the path's.
    pub fn self_test(&self, evidence: Evidence) -> Option<bool> {
        match evidence {
            _ if !self.is_equipped => Some(false),
            Evidence::Responses => Some(true),
            _ => self.fences.keeps_order,
        }
    }

    /// Whether nothing shows the rail to be down.
    pub fn is_working(&self) -> bool {
        self.is_usable() && !self.has_dead_link()
    }

    /// Whether the rail is up, and has passed the order test if its evidence needs one.
    pub fn can_rdma(&self) -> bool {
        self.is_equipped
            && self.is_working()
            && (self.is_answered || self.fences.keeps_order == Some(true))
    }

    /// Whether the last link check found the path good, and its state has not changed since.
    pub fn is_unchanged(&self, engines: &Engines<impl Bus>) -> bool {
        self.is_usable() && self.path.state(engines) == self.health
    }

    /// Whether a drain has completed since the last loss. If not, one is requested.
    pub fn is_drain_acked(&mut self) -> bool {
        self.recovery.drain.take_if(|&mut drain| self.fences.await_drain(drain));
        self.recovery.drain.is_none()
    }

    /// Makes the fences that have been begun void. No write starts until the peer knows.
    pub fn void_fences(&mut self) {
        self.fences.failovers = self.fences.failovers.wrapping_add(1);
        self.recovery.drain = Some(self.fences.new_drain());
    }

    /// Whether an RDMA write may start now. This reads the path's state afresh: while this rank was
    /// computing, there may have been an outage in which the peer closed its endpoint and reused
    /// its buffers. A write to a relay can do no such harm.
    pub fn may_start_rdma(&mut self, engines: &Engines<impl Bus>) -> bool {
        self.is_drain_acked()
            && self.can_rdma()
            && (self.path.is_relay() || self.is_unchanged(engines))
    }

    /// Calls [`Fences::advance`](super::Fences::advance) if the rail is usable.
    pub fn advance_fences(&mut self, may_read_back: bool, engines: &mut Engines<impl Bus>) {
        if self.is_usable() {
            let block = &self.control.theirs;
            self.pending_error =
                self.fences.advance(block, may_read_back, &self.path, engines).err();
            self.wake_for_fence(engines);
        }
    }

    /// Wakes the peer if a fence has been sent since the last call.
    pub fn wake_for_fence(&mut self, engines: &mut Engines<impl Bus>) {
        if core::mem::take(&mut self.fences.has_sent) {
            self.wake_peer(engines);
        }
    }

    /// The peer's fence, if it has not been acknowledged.
    pub fn new_fence(&mut self, engines: &Engines<impl Bus>) -> Option<Fence> {
        if self.path.is_relay() && !self.is_usable() {
            return None;
        }
        let fence = self.fences.receive(self.control.own.fence_ack.get(), &self.path, engines);
        fence.map_err(|error| self.report_error(error)).ok()?
    }

    /// The outcome of the peer's order test, unless that cannot be told yet. On a diagonal it also
    /// tells the peer whether this end's EDMA can do its part.
    pub fn answer_order_test(&mut self, engines: &mut Engines<impl Bus>) -> Option<u32> {
        if self.path.is_relay() {
            let reaches = edma_reaches(&self.path, engines);
            if !reaches.map_err(|error| self.report_error(error)).ok()?? || !engines.has_groups() {
                return Some(FAILED);
            }
        }
        let is_in_order = self.fences.check_order(&self.path, engines);
        is_in_order.map(u32::from).map_err(|error| self.report_error(error)).ok()
    }

    /// Acknowledges the peer's `fence`.
    pub fn ack_fence(&mut self, fence: &Fence, outcome: u32, common: &mut Common<impl Bus>) {
        if fence.reorders && !self.path.is_relay() {
            // On such a path, no drain can show that all duplicate fragments have arrived. One
            // could overwrite a fragment while the PML reads it.
            common.has_reordering = true;
            self.rx.copy_before_checking();
        }
        let block = self.control.update();
        (block.fence_ack, block.fence_outcome) = (fence.serial.into(), outcome.into());
        self.flush(&mut common.engines);
    }

    /// Gives the LSU a dummy command, and returns whether it had room.
    pub fn pad_lsu(&self, engines: &mut Engines<impl Bus>) -> bool {
        self.path.force(engines, self.control.range())
    }
}

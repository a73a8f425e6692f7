//! A rail's part in RDMA: whether it may carry writes, and the handling of their fences.

use core::ops::Range;
use core::time::Duration;

use k2mpi_bus::Bus;

use super::{Common, Rail};
use crate::path::{Engines, Evidence, Shape, edma_reaches, poll_for};

/// How long the first transfer blocks for the order test, which normally takes microseconds.
const TEST_WAIT: Duration = Duration::from_millis(5);

impl Rail {
    /// Whether the rail is fit for RDMA, or `None` while its self-tests run. The first call starts
    /// them.
    pub fn passes_self_test(&mut self, common: &mut Common<impl Bus>) -> Option<bool> {
        match self.path.evidence(&common.engines) {
            Evidence::Responses => Some(true),
            _ if self.fences.keeps_order.is_some() => self.fences.keeps_order,
            // Checksums need order too: a buffer that already held the same bytes would pass while
            // writes were still in flight.
            Evidence::Checksum => {
                self.fences.request_test();
                self.read_control(common);
                self.advance_fences(false, &mut common.engines);
                self.fences.keeps_order
            }
            Evidence::Sentinels => {
                let reaches = edma_reaches(&self.path, &mut common.engines);
                if !reaches.map_err(|error| self.report_error(error)).ok()?? {
                    return Some(false);
                }
                self.read_control(common);
                let wait = if self.fences.request_test() { TEST_WAIT } else { Duration::ZERO };
                poll_for(wait, &mut common.engines, |engines| {
                    self.advance_fences(true, engines);
                    self.fences.keeps_order
                })
            }
        }
    }

    /// Whether the rail is up, and has passed the order test if its evidence needs one.
    pub fn can_rdma(&self) -> bool {
        let needs_order = self.path.is_hyperlink() || self.fences.wants_test;
        self.is_usable()
            && !self.has_dead_link()
            && (!needs_order || self.fences.keeps_order == Some(true))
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

    /// Whether an RDMA write may start now. This reads the path's state afresh: while this rank was
    /// computing, there may have been an outage in which the peer closed its endpoint and reused
    /// its buffers.
    pub fn may_start_rdma(&mut self, engines: &Engines<impl Bus>) -> bool {
        self.is_drain_acked() && self.can_rdma() && self.is_unchanged(engines)
    }

    /// Calls [`Fences::advance`](super::Fences::advance) if the rail is usable.
    pub fn advance_fences(&mut self, may_read_back: bool, engines: &mut Engines<impl Bus>) {
        if self.is_usable() {
            let block = &self.control.theirs;
            self.pending_error =
                self.fences.advance(block, may_read_back, &self.path, engines).err();
        }
    }

    /// Acknowledges a new fence from the peer, and returns whether there was one. `sum_of` computes
    /// the checksum of part of a buffer.
    pub fn ack_fence<B: Bus>(
        &mut self,
        common: &mut Common<B>,
        sum_of: impl FnOnce(&B, Shape, Range<u32>) -> u32,
    ) -> bool {
        let (bus, acked) = (&common.engines.bus, self.control.own.fence_ack.get());
        let sum_of = |shape, bytes| sum_of(bus, shape, bytes);
        let Some(ack) = self.fences.acknowledge(acked, &self.path, bus, sum_of) else {
            return false;
        };
        if ack.reorders {
            // On such a path, no drain can show that all duplicate fragments have arrived. One
            // could overwrite a fragment while the PML reads it.
            common.has_reordering = true;
            self.rx.copy_before_checking();
        }
        let block = self.control.update();
        (block.fence_ack, block.fence_outcome) = (ack.serial.into(), ack.outcome.into());
        self.flush(&mut common.engines);
        true
    }

    /// Gives the LSU a dummy command, and returns whether it had room.
    pub fn pad_lsu(&self, engines: &mut Engines<impl Bus>) -> bool {
        self.path.force(engines, self.control.range())
    }
}

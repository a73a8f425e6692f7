//! A rail's part in direct writes: whether it may carry them, and the fences behind them.

use core::ops::Range;
use core::time::Duration;

use k2mpi_bus::Bus;

use super::{Common, Rail};
use crate::path::{Engines, Evidence, Shape, edma_reaches, poll_for};

/// How long the first transfer waits for the trial of order, which takes microseconds if all is well.
const TEST_WAIT: Duration = Duration::from_millis(5);

impl Rail {
    /// Whether it can be trusted with direct writes, if that is known yet. The first call makes the trials.
    pub fn passes_self_test(&mut self, common: &mut Common<impl Bus>) -> Option<bool> {
        match self.path.evidence(&common.engines) {
            Evidence::Responses => Some(true),
            _ if self.fences.keeps_order().is_some() => self.fences.keeps_order(),
            // A buffer that held the same bytes before has the right checksum while writes are late.
            Evidence::Checksum => {
                self.fences.request_test();
                self.read_control(common);
                self.advance_fences(false, &mut common.engines);
                self.fences.keeps_order()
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
                    self.fences.keeps_order()
                })
            }
        }
    }

    /// Whether it can take direct writes. Only responses show anything until order is proved.
    pub fn can_rdma(&self) -> bool {
        let needs_order = self.path.is_hyperlink() || self.fences.wants_test();
        self.is_usable()
            && !self.has_dead_link()
            && (!needs_order || self.fences.keeps_order() == Some(true))
    }

    /// Whether nothing has happened to the path since the last review, which found it good.
    pub fn is_unchanged(&self, engines: &Engines<impl Bus>) -> bool {
        self.is_usable() && self.path.state(engines) == self.health
    }

    /// Whether the peer has echoed a barrier since the last incident. If not, one is sent.
    pub fn is_drain_acked(&mut self) -> bool {
        self.recovery.drain.take_if(|&mut drain| self.fences.await_drain(drain));
        self.recovery.drain.is_none()
    }

    /// Whether a direct write may leave now. The rank may have been computing during an outage, in
    /// which the peer gave it up and took its buffers back.
    pub fn may_start_rdma(&mut self, engines: &Engines<impl Bus>) -> bool {
        self.is_drain_acked() && self.can_rdma() && self.is_unchanged(engines)
    }

    /// See [`Fences::advance`](crate::fence::Fences::advance).
    pub fn advance_fences(&mut self, may_read_back: bool, engines: &mut Engines<impl Bus>) {
        if self.is_usable() {
            let block = &self.control.theirs;
            self.pending_error =
                self.fences.advance(block, may_read_back, &self.path, engines).err();
        }
    }

    /// Echoes the peer's fence if it is a new one, and says whether it is. `sum_of` gives the
    /// checksum of some bytes of a buffer.
    pub fn ack_fence<B: Bus>(
        &mut self,
        common: &mut Common<B>,
        sum_of: impl FnOnce(&B, Shape, Range<u32>) -> u32,
    ) -> bool {
        let (bus, acked) = (&common.engines.bus, self.control.own.fence_ack.get());
        let sum_of = |shape, bytes| sum_of(bus, shape, bytes);
        let Some(answer) = self.fences.answer(acked, &self.path, bus, sum_of) else {
            return false;
        };
        if answer.reorders {
            // No barrier can show that the peer's repeated fragments have all landed.
            common.has_reordering = true;
            self.rx.use_bounce_buffer();
        }
        let block = self.control.update();
        (block.fence_ack, block.fence_outcome) = (answer.serial.into(), answer.outcome.into());
        self.flush(&mut common.engines);
        true
    }

    /// Gives the LSU one more command, which changes nothing. Says whether it had room.
    pub fn pad_lsu(&self, engines: &mut Engines<impl Bus>) -> bool {
        self.path.force(engines, self.control.range())
    }
}

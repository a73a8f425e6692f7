//! The receiver's side of RDMA: doing what each fence of a peer asks, and acknowledging it.

use core::ops::Range;

use k2mpi_bus::Bus;
use k2mpi_k2h::coherence::Coherence;
use k2mpi_k2h::segments::{self, SegmentRequest};

use super::Fabric;
use crate::path::{Route, Shape};
use crate::rail::{FAILED, Fence, FenceCheck, PASSED, Rail};
use crate::rdma::{LocalBuffer, marks};

/// A fence, and the outcome with which to acknowledge it.
pub(super) type Answer = (Fence, u32);

impl<B: Bus + Send> Fabric<B> {
    /// Answers any new fence from endpoint `index`. A closed endpoint acknowledges none, which keeps
    /// its peer from resuming RDMA.
    pub(super) fn ack_fences(&mut self, index: usize, polls_relays: bool) {
        let ep = &self.endpoints[index];
        for rail in 0..if ep.is_open { ep.rails.len() } else { 0 } {
            let answer = match &self.rdma_entry_points {
                Some(rdma) => (rdma.serve_rail)(self, index, rail, polls_relays),
                None => self.serve_drain(index, rail),
            };
            let Some((fence, outcome)) = answer else { continue };
            let ep = &mut self.endpoints[index];
            ep.rails[rail].ack_fence(&fence, outcome, &mut self.common);
            ep.reset_patience();
            self.update_backlog(index);
        }
    }

    /// Without RDMA, the only fence that passes is the drain that ends a retransmission.
    fn serve_drain(&mut self, index: usize, rail: usize) -> Option<Answer> {
        let rail = &mut self.endpoints[index].rails[rail];
        rail.path.port()?;
        let fence = rail.new_fence(&self.common.engines)?;
        let outcome = if matches!(fence.check, FenceCheck::Nothing) { PASSED } else { FAILED };
        Some((fence, outcome))
    }

    /// The fence on one rail, once it is ready to be acknowledged.
    pub(super) fn serve_rail(
        &mut self,
        index: usize,
        rail: usize,
        polls_relays: bool,
    ) -> Option<Answer> {
        let (this, engines) = (&mut self.endpoints[index].rails[rail], &mut self.common.engines);
        let fence = match this.path.route {
            Route::Relay { .. } if this.has_fetch() => return this.advance_fetch(engines),
            Route::Relay { .. } if !polls_relays => return None,
            Route::Local => return None,
            _ => this.new_fence(engines)?,
        };
        self.serve_fence(index, rail, &fence).map(|outcome| (fence, outcome))
    }

    /// Does what a fence asks, and returns its outcome. `None` if that has to wait.
    #[inline(never)]
    fn serve_fence(&mut self, index: usize, rail: usize, fence: &Fence) -> Option<u32> {
        let ep = &mut self.endpoints[index];
        match fence.failovers.wrapping_sub(ep.peer_failovers).cast_signed() {
            ..=-1 if fence.check.writes() => return Some(FAILED),
            // The acknowledgement promises that no earlier fence will write any more.
            1.. if ep.rails.iter().any(Rail::has_fetch) => return None,
            1.. => ep.peer_failovers = fence.failovers,
            _ => {}
        }
        let (mark, path) = (ep.attr.keys.0, ep.rails[rail].path);
        if let (Some(request), Route::Window { port, .. }) = (fence.segment, path.route) {
            self.grant(index, port, request).then_some(())?;
        }
        let buffer = match fence.check {
            FenceCheck::Relayed { target, ref bytes, .. }
            | FenceCheck::Bytes(target, ref bytes)
            | FenceCheck::Marks { target, ref bytes, .. } => {
                self.open_buffer_at(index, target, bytes)
            }
            _ => None,
        };
        let (rail, engines) = (&mut self.endpoints[index].rails[rail], &mut self.common.engines);
        Some(match (fence.check.clone(), buffer) {
            (FenceCheck::Nothing, _) => PASSED,
            (FenceCheck::Order, _) => rail.answer_order_test(engines)?,
            (FenceCheck::Sentinels(batch), _) => {
                rail.fences.sentinels.have_arrived(batch, &path, &engines.bus).into()
            }
            // A late fence: its bytes have since come by another rail, and the receive is over.
            (_, None) => FAILED,
            (FenceCheck::Relayed { .. }, _) if rail.begin_fetch(fence, engines) => {
                rail.advance_fetch(engines)?.1
            }
            (FenceCheck::Relayed { .. }, _) => FAILED,
            (FenceCheck::Bytes(_, bytes), Some(buffer)) => {
                buffer.refresh(bytes.clone(), &engines.bus);
                buffer.checksum(PASSED, bytes)
            }
            (FenceCheck::Marks { bytes, next, .. }, Some(buffer)) => {
                marks::lay(&buffer, next, mark, &engines.bus);
                buffer.refresh(bytes.clone(), &engines.bus);
                marks::check(&buffer, bytes, mark)
            }
        })
    }

    /// Grants a request from endpoint `index`, unless the table of `port` is in use.
    fn grant(&self, index: usize, port: u8, request: SegmentRequest) -> bool {
        let (sender, mut is_granted) = (self.endpoints[index].attr.keys.1, false);
        (self.segment_lock)(&mut || {
            // SAFETY: this holds the lock, and the peer writes only where it has a key.
            unsafe { segments::grant(&self.common.engines.bus, port, sender, request) };
            is_granted = true;
        });
        is_granted
    }

    /// The receive buffer that is `target`, or else the memory of a window that holds it. `None` if
    /// endpoint `index` may not write those `bytes`.
    fn open_buffer_at(
        &self,
        index: usize,
        target: Shape,
        bytes: &Range<u32>,
    ) -> Option<LocalBuffer> {
        let exposed = self.rdma.exposed.get(&index).into_iter().flatten();
        let in_window = || {
            let memory = self.rdma.heap.memory_at(target.start())?;
            let buffer =
                LocalBuffer { shape: target, memory, ends: None, coherence: Coherence::Snooped };
            (self.rdma.open_windows > 0).then_some(buffer)
        };
        let buffer = exposed.map(|&(_, buffer)| buffer).find(|it| it.shape == target);
        buffer.or_else(in_window).filter(|_| bytes.end <= target.bytes())
    }
}

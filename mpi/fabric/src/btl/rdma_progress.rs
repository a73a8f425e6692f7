//! RDMA progress, on both sides: advancing this rank's writes, and acknowledging its peers' fences.

use k2mpi_btl::Rdma;
use k2mpi_bus::Bus;

use super::Fabric;
use super::fences::Answer;
use crate::rdma::RdmaState;

/// The ways into RDMA's code from the rest of the BTL. Nothing else refers to that code, so it is
/// linked only if [`Fabric::with_rdma`] is.
pub(super) struct RdmaEntryPoints<B> {
    pub capability: fn(&mut Fabric<B>) -> &mut dyn Rdma,
    pub progress: fn(&mut Fabric<B>, bool),
    pub serve_rail: fn(&mut Fabric<B>, usize, usize, bool) -> Option<Answer>,
    pub cancel_writes: fn(&mut Fabric<B>, usize) -> bool,
}

impl<B: Bus + Send> Fabric<B> {
    /// Adds RDMA to a BTL from [`Fabric::open_without_rdma`].
    #[must_use]
    pub fn with_rdma(mut self) -> Self {
        self.rdma_entry_points = Some(RdmaEntryPoints {
            capability: |fabric| fabric,
            progress: Self::progress_rdma,
            serve_rail: Self::serve_rail,
            cancel_writes: Self::cancel_writes,
        });
        self
    }

    fn progress_rdma(&mut self, has_slept: bool) {
        if self.rdma.open_windows > 0 && !self.endpoints.is_empty() {
            // With a window open, any peer may send a fence. A spinning rank checks one peer at
            // each poll, and a rank that has slept checks them all.
            let turn = (self.rdma.turn + 1) % self.endpoints.len();
            self.rdma.turn = turn;
            for index in if has_slept { 0..self.endpoints.len() } else { turn..turn + 1 } {
                // Reads from a relay are slow, and a put crosses one only after a failover. The
                // link check finds the first.
                self.ack_fences(index, self.endpoints[index].peer_failovers != 0);
            }
        }
        for nth in 0..self.rdma.exposed.len() {
            let (&index, _) = self.rdma.exposed.get_indexed(nth).expect("none is removed");
            self.ack_fences(index, true);
        }
        // Go backwards, since a writer that finishes is removed.
        for nth in (0..self.rdma.writers.len()).rev() {
            let (&index, _) = self.rdma.writers.get_indexed(nth).expect("none is added");
            self.advance_writer(index);
        }
    }

    /// Advances the writes to endpoint `index`: verifies acknowledged batches, sends more chunks,
    /// and completes the puts that have been delivered.
    pub(super) fn advance_writer(&mut self, index: usize) {
        let (ep, common) = (&mut self.endpoints[index], &mut self.common);
        let Some(writer) = self.rdma.writers.get_mut(&index).filter(|_| ep.is_open) else {
            return;
        };
        let has_ack = writer.poll(ep, common);
        if has_ack {
            // A failed LSU command must spoil its batch before that is verified.
            self.collect_failures();
        }
        let Self { endpoints, common, rdma, diagnostics, config, .. } = self;
        let (ep, Some(writer)) = (&mut endpoints[index], rdma.writers.get_mut(&index)) else {
            return;
        };
        if has_ack && !writer.verify(ep, &mut common.engines) {
            return ep.close(diagnostics.never_delivered(ep));
        }
        // A message can go in fragments instead, but a put cannot.
        if writer.test_rails(ep, common) > config.patience && !writer.rma_puts.is_empty() {
            // The links are up, although unfit for RDMA, so the peer may still write to this rank.
            return ep.close(diagnostics.cut_off(ep, true, ""));
        }
        writer.send(ep, &mut common.engines);
        while let Some(put) = has_ack.then(|| writer.take_delivered()).flatten() {
            put.bounce.map(|bounce| rdma.heap.free(bounce.cpu()));
            rdma.has_completions.set(true);
        }
        if writer.is_empty() {
            rdma.writers.remove(&index);
        }
        self.update_backlog(index);
    }

    /// Drops the writes to a lost peer. Returns false while an engine may still read their sources,
    /// or write what it has fetched from that peer.
    fn cancel_writes(&mut self, index: usize) -> bool {
        let mut rails = self.endpoints[index].rails.iter_mut();
        if !rails.all(|rail| rail.cancel_fetch(&mut self.common.engines)) {
            return false;
        }
        let RdmaState { writers, heap, .. } = &mut self.rdma;
        let Some(writer) = writers.get_mut(&index) else { return true };
        if !writer.is_locally_complete(&self.endpoints[index], &mut self.common.engines) {
            return false;
        }
        let bounce_buffers = writer.rma_puts.iter().filter_map(|put| put.bounce);
        bounce_buffers.for_each(|bounce| _ = heap.free(bounce.cpu()));
        writers.remove(&index);
        true
    }
}

//! What a rank does for direct writes as it polls: moving its own on, and answering its peers' fences.

use k2mpi_bus::Bus;

use super::Fabric;
use crate::path::Route;
use crate::rdma::RdmaState;

impl<B: Bus + Send> Fabric<B> {
    #[inline(never)]
    pub(super) fn progress_rdma(&mut self, has_slept: bool) {
        if self.rdma.open_windows > 0 && !self.endpoints.is_empty() {
            // A rank that polls in a loop can take one peer at a time.
            let turn = (self.rdma.turn + 1) % self.endpoints.len();
            self.rdma.turn = turn;
            for index in if has_slept { 0..self.endpoints.len() } else { turn..turn + 1 } {
                self.ack_fences(index);
            }
        }
        for nth in 0..self.rdma.exposed.len() {
            let (&index, _) = self.rdma.exposed.get_indexed(nth).expect("none is removed");
            self.ack_fences(index);
        }
        // Backwards, since one that has done is removed.
        for nth in (0..self.rdma.writers.len()).rev() {
            let (&index, _) = self.rdma.writers.get_indexed(nth).expect("none is added");
            self.advance_writer(index);
        }
    }

    /// Echoes any new fence of the peer at `index`. A peer that has been given up gets no answer.
    pub(super) fn ack_fences(&mut self, index: usize) {
        let Self { endpoints, common, rdma, .. } = self;
        let ep = &mut endpoints[index];
        if !ep.is_open() {
            return;
        }
        let mut has_acked = false;
        for rail in &mut ep.rails {
            if matches!(rail.path.route, Route::Window { .. } | Route::Srio { .. }) {
                let sum_of = |bus: &B, shape, bytes| rdma.checksum(index, shape, bytes, bus);
                has_acked |= rail.ack_fence(common, sum_of);
            }
        }
        if has_acked {
            ep.reset_patience();
            self.update_backlog(index);
        }
    }

    /// Takes the writes to the peer at `index` as far as they go.
    pub(super) fn advance_writer(&mut self, index: usize) {
        let (ep, common) = (&mut self.endpoints[index], &mut self.common);
        let Some(writer) = self.rdma.writers.get_mut(&index).filter(|_| ep.is_open()) else {
            return;
        };
        ep.rails.iter_mut().for_each(|rail| rail.read_control(common));
        let has_ack = writer.poll(ep, &mut common.engines);
        if has_ack {
            self.collect_failures();
        }
        let Self { endpoints, common, rdma, diagnostics, config, .. } = self;
        let (ep, Some(writer)) = (&mut endpoints[index], rdma.writers.get_mut(&index)) else {
            return;
        };
        if has_ack && !writer.verify(ep, &common.engines) {
            return ep.close(diagnostics.never_delivered(ep));
        }
        if writer.test_rails(ep, common) > config.patience {
            // The peer can still be reached by the rings, and so may still write.
            return ep.close(diagnostics.cut_off(ep, true));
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

    /// Drops the writes to a peer that has been given up, and says whether their sources are free.
    pub(super) fn cancel_writes(&mut self, index: usize) -> bool {
        let RdmaState { writers, heap, .. } = &mut self.rdma;
        let Some(writer) = writers.get_mut(&index) else { return true };
        if !writer.is_locally_complete(&self.endpoints[index], &mut self.common.engines) {
            return false;
        }
        let bounce_buffers = writer.puts.iter().filter_map(|put| put.bounce);
        bounce_buffers.for_each(|bounce| _ = heap.free(bounce.cpu()));
        writers.remove(&index);
        true
    }
}

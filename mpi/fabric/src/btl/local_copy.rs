//! RDMA within a node: EDMA copies a message between two ranks' buffers, or a rank's own.
//!
//! The PML's protocol is as for a link, and its packets take whichever BTL joins the two ranks.
//! Nothing can be lost on the way, so there are no sentinels or fences. After an EDMA error the
//! sender declines, and the message goes in fragments.

use k2mpi_btl::{LinkError, Peer, RemoteKey, StridedBuffer};
use k2mpi_bus::Bus;
use k2mpi_k2h::coherence::{Coherence, Master};

use super::Fabric;
use crate::DmaMemory;
use crate::path::{Access, DmaTicket, Engines, LEAST_RUN, Shape, next_transfer};
use crate::wireup::FORMAT;

/// The most in one transfer. The links' transfers share the EDMA queue, and wait behind it.
const CHUNK_BYTES: u32 = 256 << 10;

/// The copy that is under way to one peer.
pub struct LocalCopy {
    to: Peer,
    /// The bytes that have been given to EDMA.
    started: u32,
    /// The last two transfers, oldest first. One runs while the other waits in the queue.
    tickets: [DmaTicket; 2],
    /// The node's count of EDMA errors at the start.
    errors: u32,
}

impl LocalCopy {
    /// Starts what it can, and returns whether all has ended.
    fn advance(&mut self, engines: &mut Engines<impl Bus>, source: Shape, target: Shape) -> bool {
        while self.started < source.bytes() && engines.has_ended(self.tickets[0]) {
            let end = source.bytes().min(self.started.saturating_add(CHUNK_BYTES));
            let transfer = next_transfer(source, target, self.started..end);
            let Some(ticket) = engines.start_dma(&[transfer]) else { break };
            self.tickets = [self.tickets[1], ticket];
            self.started += u32::from(transfer.row_bytes) * u32::from(transfer.rows);
        }
        self.started == source.bytes() && self.tickets.iter().all(|&it| engines.has_ended(it))
    }
}

impl<B: Bus + Send> Fabric<B> {
    /// The shape of a buffer that EDMA can copy efficiently, its memory, and that memory's coherence.
    fn local_shape(&self, buffer: StridedBuffer) -> Option<(Shape, DmaMemory, Coherence)> {
        let (shape, memory) = self.locate(buffer)?;
        let engines = &self.common.engines;
        let tested =
            engines.status().coherence(Master::Edma).filter(|_| self.is_like_arena(memory));
        let suits = engines.has_dma() && (shape.run_bytes() >= LEAST_RUN || shape.suits_edma());
        suits.then_some((shape, memory, tested.unwrap_or(Coherence::Maintained)))
    }

    pub(super) fn can_copy(&self, source: StridedBuffer) -> bool {
        self.local_shape(source).is_some_and(|it| it.0.bytes() >= self.config.direct_threshold)
    }

    /// The same for a buffer that EDMA is to write. A cache line that it shares could be dirtied
    /// meanwhile, and written back over the data.
    fn local_target(&self, target: StridedBuffer) -> Option<(Shape, DmaMemory, Coherence)> {
        self.local_shape(target).filter(|&(shape, _, coherence)| {
            coherence == Coherence::Snooped || shape.has_own_lines(&self.rdma.heap)
        })
    }

    pub(super) fn expose_locally(&self, target: StridedBuffer) -> Option<RemoteKey> {
        let (shape, memory, coherence) = self.local_target(target)?;
        shape.runs(memory).for_each(|run| coherence.clean(&self.common.engines.bus, run));
        Some(shape.to_key(Access::Write, FORMAT))
    }

    pub(super) fn unexpose_locally(&self, target: StridedBuffer) {
        let Some((shape, memory, coherence)) = self.local_target(target) else { return };
        shape.runs(memory).for_each(|run| coherence.invalidate(&self.common.engines.bus, run));
    }

    /// As [`Rdma::put`](k2mpi_btl::Rdma::put). It takes all of a message or none.
    pub(super) fn copy(
        &mut self,
        to: Peer,
        source: StridedBuffer,
        target: &RemoteKey,
    ) -> Result<usize, LinkError> {
        let shapes = self.local_shape(source).zip(Shape::from_key(target, FORMAT).map(|it| it.0));
        let ((source, memory, coherence), target) = shapes
            .filter(|(source, target)| source.0.bytes() <= target.bytes())
            .ok_or_else(|| {
                LinkError::new(format_args!("cannot copy to rank {}: the target is garbled", to.0))
            })?;
        let (engines, copies) = (&mut self.common.engines, &mut self.rdma.local_copies);
        let index = copies.iter().position(|it| it.to == to).unwrap_or_else(|| {
            source.runs(memory).for_each(|run| coherence.clean(&engines.bus, run));
            let (tickets, errors) = (Default::default(), engines.status().dma_errors());
            copies.push(LocalCopy { to, started: 0, tickets, errors });
            copies.len() - 1
        });
        if !copies[index].advance(engines, source, target) {
            return Ok(0);
        }
        let errors = copies.swap_remove(index).errors;
        // The node's owner counts an error before it clears the flag, so the flag is read first.
        if engines.has_unreported_error() || engines.status().dma_errors() != errors {
            self.rdma.has_declined = true;
            return Ok(0);
        }
        self.rdma.counters.direct += u64::from(source.bytes());
        Ok(source.bytes() as usize)
    }
}

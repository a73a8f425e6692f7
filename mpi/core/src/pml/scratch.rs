//! Scratch space in DMA memory, for collectives whose own buffers are there.

use alloc::sync::Arc;
use core::ptr::NonNull;

use k2mpi_btl::StridedBuffer;

use super::Engine;
use crate::Buffer;

/// Keeps a block of scratch space allocated. Its holder may be dropped with or without the engine's
/// lock, so the engine frees the block later.
pub(crate) struct ScratchHandle(Arc<()>);

pub(super) struct ScratchBlock {
    start: NonNull<u8>,
    handle: ScratchHandle,
}

// SAFETY: the engine only keeps the address, to free the block by.
unsafe impl Send for ScratchBlock {}

impl Engine {
    /// Whether all of `buffer` is in DMA memory.
    pub(crate) fn is_dma_memory(&mut self, buffer: &Buffer) -> bool {
        let holds = |blocks: StridedBuffer| self.dma_btls().any(|it| it.is_dma_memory(blocks));
        buffer.blocks().is_some_and(holds)
    }

    /// Whether DMA would move a message from this rank to itself, between these buffers.
    pub(crate) fn can_copy_by_dma(&mut self, from: &Buffer, to: &Buffer) -> bool {
        let me = self.routes.me;
        let can_put = |source| self.dma_btls().any(|it| it.can_put(me, source));
        [from, to].map(Buffer::blocks).into_iter().flatten().map(can_put).eq([true; 2])
    }

    /// `len` bytes of DMA memory, if there is enough.
    pub(crate) fn allocate_scratch(&mut self, len: usize) -> Option<(NonNull<u8>, ScratchHandle)> {
        let (start, count) = (self.allocate(len)?, Arc::new(()));
        self.scratch.push(ScratchBlock { start, handle: ScratchHandle(count.clone()) });
        Some((start, ScratchHandle(count)))
    }

    /// Frees the blocks whose handles have been dropped.
    #[inline]
    pub(crate) fn free_unused_scratch(&mut self) {
        let is_unused = |block: &ScratchBlock| Arc::strong_count(&block.handle.0) == 1;
        while let Some(index) = self.scratch.iter().position(is_unused) {
            let block = self.scratch.swap_remove(index);
            self.free(block.start);
        }
    }
}

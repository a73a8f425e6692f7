//! Several messages by RDMA at once, between buffers in any DMA memory.

use k2mpi_btl::{Peer, Rdma, RemoteKey};
use k2mpi_bus::DmaMemory;
use k2mpi_k2h::plan::ARENA_BYTES;

use crate::job::Job;
use crate::rdma::{Buffer, GAP, Pattern, poll_all};
use crate::rig::Rig;

/// The DDR that each node of [`rig_with_memory`] has beyond its arena.
const MORE_BYTES: u32 = 64 << 20;

/// A [new rig](Rig::new) whose nodes have memory to register.
pub fn rig_with_memory(source: &str, seed: u64) -> Rig {
    let arena_bytes = ARENA_BYTES + MORE_BYTES;
    Rig::with(source, k2mpi_model::Config { arena_bytes, ..Rig::config(seed) })
}

/// Registered memory outside the arena, and a bump allocator of it.
pub struct Outside(DmaMemory<'static>);

impl Outside {
    /// Registers the further DDR of a `node` from `offset` on, with a `rank` there.
    pub fn ddr(rig: &Rig, job: &mut Job, rank: usize, node: usize, offset: usize) -> Self {
        let (soc, offset) = (rig.cluster.soc(node), offset as u32);
        let memory = soc.arena().slice(ARENA_BYTES + offset, MORE_BYTES - offset).unwrap();
        Self::register(job, rank, memory)
    }

    pub fn msmc(rig: &Rig, job: &mut Job, rank: usize, node: usize) -> Self {
        Self::register(job, rank, rig.cluster.soc(node).msmc())
    }

    fn register(job: &mut Job, rank: usize, memory: DmaMemory<'_>) -> Self {
        // SAFETY: the rig keeps the memory mapped for longer than a test uses it.
        unsafe {
            job.ranks[rank].register(memory.cpu(), memory.size(), memory.bus().0);
            Self(memory.detach())
        }
    }

    /// A buffer that is aligned to nothing.
    pub fn buffer(&mut self, bytes: usize, pattern: Pattern) -> Buffer {
        let allocate = |len: usize| {
            let (start, len) = (self.0.cpu(), len.next_multiple_of(128) as u32);
            self.0 = self.0.slice(len, self.0.size() - len).unwrap();
            start
        };
        Buffer::in_memory(allocate, bytes, pattern, 3)
    }
}

/// One message.
pub struct Transfer {
    ranks: [usize; 2],
    source: Buffer,
    pub target: Buffer,
    key: RemoteKey,
    is_done: bool,
}

impl Transfer {
    /// Fills the source, and exposes the target.
    pub fn begin(job: &mut Job, ranks: [usize; 2], source: Buffer, target: Buffer) -> Self {
        source.memory.copy_from_slice(&source.filled(source.blocks.start.addr() % 1000));
        let [from, to] = ranks;
        assert!(job.ranks[from].can_put(Peer(to as u32), source.blocks));
        // SAFETY: the buffers are never freed.
        let key = unsafe { job.ranks[to].expose(Peer(from as u32), target.blocks) }.unwrap();
        Self { ranks, source, target, key, is_done: false }
    }

    /// The same message again, into an emptied target.
    pub fn repeat(self, job: &mut Job) -> Self {
        self.target.memory.fill(GAP);
        Self::begin(job, self.ranks, self.source, self.target)
    }

    /// Repeats the put, and returns whether it is over. The bytes are checked as soon as it is.
    pub fn advance(&mut self, job: &mut Job) -> bool {
        let ([from, to], source) = (self.ranks, self.source.blocks);
        // SAFETY: the buffers are never freed.
        let mut put = || unsafe { job.ranks[from].put(Peer(to as u32), source, &self.key, 0) };
        if !self.is_done && put().unwrap() > 0 {
            self.is_done = true;
            job.ranks[to].unexpose(Peer(from as u32), self.target.blocks);
            let expected = self.target.filled(source.start.addr() % 1000);
            assert!(*self.target.memory == *expected, "from {from} to {to}");
        }
        self.is_done
    }

    /// Ends the exposure, and returns whether nothing has been written.
    pub fn is_untouched(&self, job: &mut Job) -> bool {
        job.ranks[self.ranks[1]].unexpose(Peer(self.ranks[0] as u32), self.target.blocks);
        self.target.memory.iter().all(|&byte| byte == GAP)
    }
}

/// Advances every one, and returns whether all are over.
pub fn advance_all(job: &mut Job, transfers: &mut [Transfer]) -> bool {
    transfers.iter_mut().for_each(|transfer| _ = transfer.advance(job));
    transfers.iter().all(|transfer| transfer.is_done)
}

/// Polls every rank until all the transfers are over.
pub fn run(
    job: &mut Job,
    rig: &mut Rig,
    transfers: &mut [Transfer],
    mut each_round: impl FnMut(&mut Rig, usize),
) {
    for round in 0..20_000 {
        each_round(rig, round);
        if advance_all(job, transfers) {
            return;
        }
        poll_all(job, rig, 5 + round as u64 / 8);
    }
    panic!("the transfers never end");
}

//! The shared-memory collectives under loom, which explores the reorderings that an A15 may make.
//!
//! Their sources are compiled again here, against mocks of the rest of the core. The mock atomics
//! are loom's, and the mock buffers report each access to the segment to loom. So loom finds any
//! two accesses that the collectives' own orderings leave unordered.

#![cfg(target_arch = "x86_64")]

extern crate alloc;

#[expect(unused, reason = "the limit on ranks and the count of steps are for the caller")]
#[path = "../src/coll/shm/mod.rs"]
mod shm;

use std::ptr::NonNull;

use coll::{Blocks, Collective, Root};
use k2mpi_core::{Class, Error, NodeMemory, Peer, Result, ensure, error};
use loom::thread;
use shm::ShmColl;

/// Sizes so small that a few steps wrap round the ring of slots and the staging area.
mod shm_sizes {
    pub const SLOTS: u64 = 2;
    pub const INLINE_BYTES: usize = 16;
    pub const STAGING_BYTES: usize = 128;
    pub const BCAST_CHUNK: usize = 256;
    pub const SPINS: u32 = 0;
}

/// Loom's objects cannot lie in raw memory, so each word of the segment has a shadow that is one.
mod sync {
    use std::cell::RefCell;
    use std::rc::Rc;

    use loom::cell::UnsafeCell;
    pub use loom::hint::spin_loop;
    pub use loom::sync::atomic::Ordering;

    /// Data is watched in units of this size.
    const UNIT: usize = 16;

    /// Whether an atomic may lie at `offset`: at the start of any 128 bytes, or among the flags.
    /// Each shadow costs time in each of loom's many runs.
    fn may_be_atomic(offset: &usize) -> bool {
        offset % 128 < if offset / 128 == 2 { 64 } else { 16 }
    }

    struct Shadows {
        start: usize,
        atomics: Vec<(usize, loom::sync::atomic::AtomicU64)>,
        data: Vec<UnsafeCell<()>>,
    }

    std::thread_local! {
        // Loom runs all its threads on one real thread.
        static SHADOWS: RefCell<Option<Rc<Shadows>>> = RefCell::default();
    }

    /// Makes the shadows of the `len` zero bytes at `start`.
    pub fn watch(start: *const u8, len: usize) {
        let offsets = (0..len).step_by(4).filter(may_be_atomic);
        let atomics = offsets.map(|offset| (offset, Default::default())).collect();
        let data = (0..len / UNIT).map(|_| UnsafeCell::new(())).collect();
        SHADOWS.set(Some(Rc::new(Shadows { start: start.addr(), atomics, data })));
    }

    fn shadows() -> Rc<Shadows> {
        SHADOWS.with_borrow(|shadows| shadows.clone().expect("the memory has been watched"))
    }

    /// Tells loom of an access, if it is to the shared memory.
    pub fn access(first: *const u8, len: usize, writes: bool) {
        let shadows = shadows();
        let offset = first.addr().wrapping_sub(shadows.start);
        for cell in shadows.data.iter().skip(offset / UNIT).take(len.div_ceil(UNIT)) {
            if writes { cell.with_mut(drop) } else { cell.with(drop) }
        }
    }

    /// An atomic in the segment. Only its address is used, to find its shadow.
    #[repr(C)]
    pub struct Atomic<T>(std::cell::UnsafeCell<T>);

    pub type AtomicU32 = Atomic<u32>;
    pub type AtomicU64 = Atomic<u64>;

    impl<T: Into<u64> + TryFrom<u64>> Atomic<T> {
        fn shadow<R>(&self, work: impl FnOnce(&loom::sync::atomic::AtomicU64) -> R) -> R {
            let shadows = shadows();
            let offset = std::ptr::from_ref(self).addr() - shadows.start;
            let index = shadows.atomics.binary_search_by_key(&offset, |it| it.0);
            work(&shadows.atomics[index.expect("it has a shadow")].1)
        }

        pub fn load(&self, order: Ordering) -> T {
            self.shadow(|it| it.load(order)).try_into().ok().expect("it was stored as this type")
        }

        pub fn store(&self, value: T, order: Ordering) {
            self.shadow(|it| it.store(value.into(), order));
        }

        pub fn fetch_or(&self, bits: T, order: Ordering) {
            self.shadow(|it| it.fetch_or(bits.into(), order));
        }

        pub fn compare_exchange(&self, old: T, new: T, won: Ordering, lost: Ordering) -> Swapped {
            self.shadow(|it| it.compare_exchange(old.into(), new.into(), won, lost))
        }

        // Only the count of sleepers is added to. No rank sleeps here, and the count's strong
        // ordering would hide the weak orderings of a rank that only spins.
        pub fn fetch_add(&self, _: T, _: Ordering) {}

        pub fn fetch_sub(&self, _: T, _: Ordering) {}
    }

    type Swapped = Result<u64, u64>;
}

mod op {
    pub type Kernel = unsafe fn(*const u8, *const u8, *mut u8, usize);

    /// Adds bytes.
    pub unsafe fn add(left: *const u8, right: *const u8, out: *mut u8, len: usize) {
        [(left, false), (right, false), (out.cast_const(), true)]
            .into_iter()
            .for_each(|(first, writes)| crate::sync::access(first, len, writes));
        // SAFETY: the caller of a kernel vouches for the memory.
        (0..len)
            .for_each(|at| unsafe { *out.add(at) = (*left.add(at)).wrapping_add(*right.add(at)) });
    }
}

mod coll {
    pub use k2mpi_core::coll::Root;

    use crate::{Buffer, Error, error, op};

    pub enum Collective {
        Barrier,
        Bcast { data: Buffer, root: Root, is_exact: bool },
        Allgather { send: Option<Buffer>, recv: Blocks },
        Reduce { send: Option<Buffer>, recv: Buffer, reduction: Sum, root: Root },
        Allreduce { send: Option<Buffer>, recv: Buffer, reduction: Sum },
        Scan { send: Option<Buffer>, recv: Buffer, reduction: Sum },
        Exscan { send: Option<Buffer>, recv: Buffer, reduction: Sum },
    }

    pub struct Sum;

    impl Sum {
        pub fn packed(&self) -> Option<(op::Kernel, usize)> {
            Some((op::add, 1))
        }
    }

    pub struct Blocks(pub Buffer);

    impl Blocks {
        pub fn is_varied(&self) -> bool {
            false
        }

        pub fn get(&self, index: usize, count: usize) -> Buffer {
            let len = self.0.len / count;
            Buffer { first: self.0.first.wrapping_add(index * len), len }
        }
    }

    pub fn peer_failed(who: std::fmt::Arguments<'_>) -> Error {
        error!(Other, "{who}")
    }

    pub fn mismatch(who: std::fmt::Arguments<'_>) -> Error {
        error!(NotSame, "{who}")
    }
}

#[derive(Clone)]
struct Buffer {
    first: *mut u8,
    len: usize,
}

impl Buffer {
    const EMPTY: Self = Self { first: std::ptr::dangling_mut(), len: 0 };

    unsafe fn bytes(first: *mut u8, len: usize) -> Self {
        Self { first, len }
    }

    fn size(&self) -> usize {
        self.len
    }

    fn contiguous(&self) -> Option<*mut u8> {
        Some(self.first)
    }

    fn read(&self, offset: usize, packed: &mut [u8]) {
        assert!(offset + packed.len() <= self.len);
        copy(self.first.wrapping_add(offset), packed.as_mut_ptr(), packed.len());
    }

    fn write(&self, offset: usize, packed: &[u8]) {
        assert!(offset + packed.len() <= self.len);
        copy(packed.as_ptr(), self.first.wrapping_add(offset), packed.len());
    }

    fn copy_to(&self, target: &Self) {
        assert!(self.len <= target.len);
        copy(self.first, target.first, self.len);
    }
}

fn copy(from: *const u8, to: *mut u8, len: usize) {
    sync::access(from, len, false);
    sync::access(to, len, true);
    // SAFETY: both ranges are in buffers, which outlive their calls.
    unsafe { from.copy_to(to, len) }
}

/// A rank that has no messages to make progress on. It serves as its own engine.
#[derive(Clone, Copy)]
struct Mpi(Peer);

impl Mpi {
    fn me(self) -> Peer {
        self.0
    }

    fn engine(self) -> Self {
        self
    }

    fn should_yield(self) -> bool {
        false
    }

    fn poll(self) -> Result<()> {
        Ok(())
    }

    fn check_reachable(self, _: Peer) -> Result<()> {
        Ok(())
    }

    fn wake_peers(self, _: &[Peer]) {}

    fn wait_until<T>(self, mut ready: impl FnMut() -> Option<T>) -> Result<T> {
        loop {
            match ready() {
                Some(value) => return Ok(value),
                None => thread::yield_now(),
            }
        }
    }
}

#[derive(Clone, Copy)]
#[repr(align(128))]
struct LinePair([u8; 128]);

/// The address of the memory.
struct Mapping(usize);

// SAFETY: the memory is aligned, and outlives the ranks.
unsafe impl NodeMemory for Mapping {
    fn start(&self) -> NonNull<u8> {
        NonNull::new(std::ptr::with_exposed_provenance_mut(self.0)).unwrap()
    }

    fn name(&self) -> [u32; 2] {
        [0; 2]
    }
}

const RANKS: usize = 2;

/// Sizes that travel in a flag, in an inline slot, and through staging in one chunk and in three.
const WORD: usize = 8;
const INLINE: usize = 16;
const LONG: usize = 32;
const THREE_CHUNKS: usize = 2 * shm_sizes::BCAST_CHUNK + 4;

#[derive(Clone, Copy, Debug)]
enum Call {
    Barrier,
    Bcast(usize, usize),
    Allgather(usize),
    Reduce(usize, usize),
    Allreduce(usize),
    Scan(usize),
    Exscan(usize),
}

/// Makes the call numbered `turn`, and checks its result if it succeeds.
fn make(shm: &mut ShmColl, rank: usize, turn: u8, call: Call) -> Result<()> {
    let byte = |rank: usize| 16 * turn + (1 << rank);
    let sum = |ranks: usize| (0..ranks).map(byte).fold(0, u8::wrapping_add);
    let (kind, len, expected) = match call {
        Call::Barrier => (0, 0, vec![]),
        Call::Bcast(root, len) => (1 + root, len, vec![byte(root); len]),
        Call::Allgather(len) => (3, len, (0..RANKS).flat_map(|it| vec![byte(it); len]).collect()),
        Call::Reduce(root, len) => {
            (4 + root, len, vec![sum(RANKS); len * usize::from(root == rank)])
        }
        Call::Allreduce(len) => (6, len, vec![sum(RANKS); len]),
        Call::Scan(len) => (7, len, vec![sum(rank + 1); len]),
        Call::Exscan(len) => (8, len, vec![sum(rank); len * rank.min(1)]),
    };
    let (mut own, mut result) = (vec![byte(rank); len], vec![byte(rank); expected.len()]);
    let [send, recv] =
        [&mut own, &mut result].map(|it| Buffer { first: it.as_mut_ptr(), len: it.len() });
    let (send, reduction) = (Some(send), coll::Sum);
    let collective = match call {
        Call::Barrier => Collective::Barrier,
        Call::Bcast(root, _) => {
            Collective::Bcast { data: recv, root: Root::Rank(root), is_exact: true }
        }
        Call::Allgather(_) => Collective::Allgather { send, recv: Blocks(recv) },
        Call::Reduce(root, _) => {
            Collective::Reduce { send, recv, reduction, root: Root::Rank(root) }
        }
        Call::Allreduce(_) => Collective::Allreduce { send, recv, reduction },
        Call::Scan(_) => Collective::Scan { send, recv, reduction },
        Call::Exscan(_) => Collective::Exscan { send, recv, reduction },
    };
    shm.run(&collective, u32::from(turn) << 16 | (kind as u32) << 8)?;
    assert_eq!(result, expected, "{call:?} at rank {rank}");
    Ok(())
}

/// Runs `program` as each rank, in every order that loom finds, and gives `check` the outcomes.
fn explore<T: 'static>(
    program: impl Fn(&mut ShmColl, usize) -> T + Copy + Send + Sync + 'static,
    check: fn([T; RANKS]),
) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(move || {
        let mut memory = vec![LinePair([0; 128]); shm::segment_bytes(RANKS).div_ceil(128)];
        let start = memory.as_mut_ptr().cast::<u8>();
        sync::watch(start, memory.len() * memory[0].0.len());
        let start = start.expose_provenance();
        let run_rank = move |rank: usize| {
            let peers = (0..RANKS as u32).map(Peer).collect();
            // SAFETY: the memory is zero, and is only these ranks'.
            let mut shm =
                unsafe { ShmColl::new(Mpi(Peer(rank as u32)), Box::new(Mapping(start)), peers) };
            program(&mut shm, rank)
        };
        let other = thread::spawn(move || run_rank(1));
        check([run_rank(0), other.join().unwrap()]);
    });
}

fn in_turn(calls: &'static [Call]) {
    let program = move |shm: &mut ShmColl, rank| {
        (1..).zip(calls).for_each(|(turn, &call)| make(shm, rank, turn, call).unwrap());
    };
    explore(program, drop);
}

#[test]
fn a_flag_keeps_its_operand_until_all_have_read_it() {
    in_turn(&[Call::Allreduce(WORD), Call::Bcast(0, WORD), Call::Allreduce(WORD)]);
    in_turn(&[Call::Barrier, Call::Allreduce(WORD), Call::Barrier]);
}

#[test]
fn a_slot_is_written_before_it_is_read_and_read_before_it_is_reused() {
    in_turn(&[Call::Bcast(0, INLINE); 3]);
    in_turn(&[Call::Reduce(0, INLINE), Call::Scan(INLINE), Call::Allgather(INLINE)]);
}

#[test]
fn the_chunks_of_a_broadcast_wrap_round_the_staging_area() {
    in_turn(&[Call::Bcast(0, THREE_CHUNKS)]);
    in_turn(&[Call::Bcast(0, LONG), Call::Bcast(1, LONG)]);
}

#[test]
fn the_staging_area_passes_from_each_kind_of_call_to_the_next() {
    in_turn(&[Call::Allreduce(LONG), Call::Bcast(1, LONG)]);
    in_turn(&[Call::Bcast(1, LONG), Call::Allgather(LONG)]);
}

#[test]
fn the_chunks_of_a_scan_alternate_between_staging_buffers() {
    in_turn(&[Call::Exscan(shm_sizes::STAGING_BYTES + 4)]);
}

#[test]
fn of_two_roots_only_one_gets_the_staging_area() {
    explore(
        |shm, rank| make(shm, rank, 1, Call::Bcast(rank, LONG)).is_ok(),
        |succeeded| assert_ne!(succeeded[0], succeeded[1]),
    );
}

#[test]
fn a_rank_that_waits_for_a_slot_finds_that_its_peer_is_in_a_barrier() {
    explore(
        |shm, rank| make(shm, rank, 1, [Call::Barrier, Call::Bcast(0, INLINE)][rank]),
        |ends| assert_eq!(ends.map(|it| it.unwrap_err().class()), [Class::NotSame; RANKS]),
    );
}

//! A worst-case model of the A15s' data caches: they hold every line of DMA memory.
//!
//! The four cores are coherent with each other, so a node has one cache. It is a second copy of
//! memory, which cached mappings address. The model cannot see the CPU's stores, so each line has a
//! *tag*: a hash of the line as it was when last clean. A line that no longer matches its tag is
//! dirty.
//!
//! A bus master that snoops reads and writes the cache. Any other master sees only memory, and
//! lines are evicted at random around its accesses: a dirty line is written back whole, over
//! whatever the master wrote, and a clean one is fetched again.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering, fence};

use crate::ddr::Granules;
use crate::link::PACKET_BYTES;
use crate::memory::{Arenas, DmaAddress};
use crate::msmc::{Overrides, SystemMaster};
use crate::{Generation, random};

pub const LINE_BYTES: u32 = 64;
type Words = [u64; LINE_BYTES as usize / 8];

/// One line in this many is evicted just before an access that does not snoop, and one just after.
const EVICTION_ODDS: u32 = 16;

/// One dirty line in this many is evicted just before an invalidation would have discarded it.
const LATE_EVICTION_ODDS: u32 = 2;

/// How the CPU's page tables map DMA memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Mapping {
    /// Cached and outer shareable (SH = 2), at its 36-bit address. Only this is ever snooped.
    OuterShareable,
    /// Cached, and inner shareable (SH = 3) or not shareable at all.
    InnerShareable,
    /// Cached, at DDR's 32-bit alias.
    Alias,
    /// Not cached: the CPU uses [`Soc::uncached`](crate::Soc::uncached) alone.
    Uncached,
}

impl Mapping {
    /// The mapping that a generation's Linux makes. TI's change to outer shareable was never merged
    /// into mainline.
    pub fn of(generation: Generation) -> Self {
        match generation {
            Generation::M800 | Generation::Sdk => Self::OuterShareable,
            Generation::Mainline => Self::InnerShareable,
        }
    }
}

/// The state of a node's cache, apart from its lines.
#[repr(C)]
pub struct State {
    random: AtomicU64,
    mapping: AtomicU8,
    /// The bus address of the node's arena, or 0 for that in the cluster's
    /// [`Config`](crate::Config).
    pub arena_base: AtomicU32,
    pub overrides: Overrides,
    pub granules: Granules,
}

impl State {
    pub fn seed(&self, seed: u64) {
        self.random.store(seed, Ordering::Relaxed);
    }

    pub fn set_mapping(&self, mapping: Mapping) {
        self.mapping.store(mapping as u8, Ordering::Relaxed);
    }

    fn one_in(&self, odds: u32) -> bool {
        let mut state = self.random.load(Ordering::Relaxed);
        let is_hit = random::below(&mut state, odds) == 0;
        self.random.store(state, Ordering::Relaxed);
        is_hit
    }
}

/// One line, in the cache and in memory. Software may be reading or writing either copy meanwhile.
struct Line {
    cached: *mut Words,
    memory: *mut Words,
    tag: *mut u64,
    /// The bytes of the line that an access covers.
    covered: Range<usize>,
}

impl Line {
    fn cached(&self) -> Words {
        // SAFETY: the line is mapped and aligned, and any bytes are valid.
        unsafe { self.cached.read_volatile() }
    }

    fn memory(&self) -> Words {
        // SAFETY: as in `cached`.
        unsafe { self.memory.read_volatile() }
    }

    fn is_dirty(&self) -> bool {
        // SAFETY: as in `cached`.
        hash(&self.cached()) != unsafe { self.tag.read_volatile() }
    }

    fn is_partly_covered(&self) -> bool {
        self.covered.len() < LINE_BYTES as usize
    }

    /// Whether the two copies of the covered bytes differ.
    fn differs(&self) -> bool {
        let [cached, memory]: [[u8; LINE_BYTES as usize]; 2] =
            zerocopy::transmute!([self.cached(), self.memory()]);
        cached[self.covered.clone()] != memory[self.covered.clone()]
    }

    fn write_back(&self) {
        let words = self.cached();
        // SAFETY: as in `cached`.
        unsafe {
            self.memory.write_volatile(words);
            self.tag.write_volatile(hash(&words));
        }
    }

    /// Fetches the line again, and loses whatever the CPU has written to it.
    fn fill(&self, before: Words) {
        let words = self.memory();
        // SAFETY: as in `cached`.
        unsafe {
            // A needless store could undo one that another core is making.
            if words != before {
                self.cached.write_volatile(words);
            }
            self.tag.write_volatile(hash(&words));
        }
    }

    fn evict(&self) {
        let before = self.cached();
        if self.is_dirty() { self.write_back() } else { self.fill(before) }
    }
}

/// Zeros hash to zero, so that the untouched pages of a sparse file are clean.
fn hash(words: &Words) -> u64 {
    let mix =
        |hash: u64, word: &u64| (hash ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29);
    words.iter().fold(0, mix)
}

/// All methods but [`Arenas::is_in_sync`] need the cluster's lock.
impl Arenas {
    fn lines(self, start: DmaAddress, len: usize) -> impl Iterator<Item = Line> {
        let end = start.offset + len as u32;
        let first = if len == 0 { end } else { start.offset - start.offset % LINE_BYTES };
        (first..end).step_by(LINE_BYTES as usize).map(move |offset| {
            let at = DmaAddress { offset, ..start };
            Line {
                cached: self.cached(at, LINE_BYTES as usize).cast(),
                memory: self.uncached(at, LINE_BYTES as usize).cast(),
                tag: self.tag(at),
                covered: start.offset.saturating_sub(offset) as usize
                    ..LINE_BYTES.min(end - offset) as usize,
            }
        })
    }

    fn snoops(self, master: SystemMaster, at: DmaAddress) -> bool {
        let State { mapping, granules, .. } = self.cache(at.node);
        self.is_shared(at.node, self.table_of(at.offset), master.privilege_id())
            && mapping.load(Ordering::Relaxed) == Mapping::OuterShareable as u8
            && self.in_ddr(at.offset).is_none_or(|offset| granules.is_shareable(offset))
    }

    /// Whether the lines that hold these bytes are clean and equal to memory, so that maintenance
    /// would have no effect.
    pub fn is_in_sync(self, start: DmaAddress, len: usize) -> bool {
        self.lines(start, len).all(|line| line.cached() == line.memory() && !line.is_dirty())
    }

    /// Writes back the dirty lines. A store that leaves a line's value unchanged cannot be
    /// detected, so software is assumed to have written every byte that it cleans.
    pub fn clean(self, start: DmaAddress, len: usize) {
        let lines = self.lines(start, len).filter(|line| line.is_dirty() || line.differs());
        lines.for_each(|line| line.write_back());
    }

    /// Discards lines. As in Linux, a dirty line that also holds other bytes is written back first.
    pub fn invalidate(self, start: DmaAddress, len: usize) {
        for line in self.lines(start, len) {
            let before = line.cached();
            let is_kept = line.is_dirty()
                && (line.is_partly_covered() || self.cache(start.node).one_in(LATE_EVICTION_ODDS));
            if is_kept { line.write_back() } else { line.fill(before) }
        }
    }

    /// Runs a master's `access` to memory that does not snoop, with random evictions before and
    /// after.
    pub fn without_snooping(self, start: DmaAddress, len: usize, access: impl FnOnce()) {
        let is_evicted = |_: &Line| self.cache(start.node).one_in(EVICTION_ODDS);
        let evict_some = || self.lines(start, len).filter(is_evicted).for_each(|it| it.evict());
        evict_some();
        access();
        evict_some();
    }

    /// A read by `master`.
    pub fn read(self, master: SystemMaster, from: DmaAddress, bytes: &mut [u8]) {
        let len = bytes.len();
        let mut copy = |source: *mut u8| {
            fence(Ordering::Acquire);
            // SAFETY: the source is mapped. Software may be changing it, as under a real engine,
            // but any bytes are valid.
            unsafe { source.copy_to(bytes.as_mut_ptr(), len) };
        };
        match self.snoops(master, from) {
            true => copy(self.cached(from, len)),
            false => self.without_snooping(from, len, || copy(self.uncached(from, len))),
        }
    }

    /// A write by `master`.
    pub fn write(self, master: SystemMaster, to: DmaAddress, bytes: &[u8]) {
        let len = bytes.len();
        // A packet at a time, since one long copy may store its bytes in any order.
        let copy = |target: *mut u8| {
            for (index, packet) in bytes.chunks(PACKET_BYTES).enumerate() {
                fence(Ordering::Release);
                // SAFETY: the target is mapped. Software that reads it meanwhile may get any bytes,
                // as under a real engine.
                unsafe {
                    target.add(index * PACKET_BYTES).copy_from(packet.as_ptr(), packet.len())
                };
            }
        };
        if !self.snoops(master, to) {
            return self.without_snooping(to, len, || copy(self.uncached(to, len)));
        }
        self.lines(to, len).filter(Line::is_partly_covered).for_each(|line| line.evict());
        copy(self.cached(to, len));
        self.lines(to, len).for_each(|line| line.write_back());
    }
}

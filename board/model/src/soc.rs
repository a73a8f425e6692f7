//! A virtual K2H as its own software sees it.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use k2mpi_bus::{Bus, BusAddress, BusError, DmaMemory};

use crate::bits::Access;
use crate::fault::{Context, Violation};
use crate::hyperlink::{BusResult, Master, Window};
use crate::machine::Machine;
use crate::memory::Arenas;
use crate::{Cluster, DmaAddress, Mapping, barrier};

/// Maintenance of this many bytes skips the pages that nobody has used. Those are clean, and looking
/// at them would cost the host memory.
const SPARSE_BYTES: u32 = 256 << 10;

/// One node of a [`Cluster`]. Clones are the same node.
#[derive(Clone)]
pub struct Soc {
    pub(crate) cluster: Cluster,
    pub(crate) node: usize,
    pub(crate) sees_barriers: bool,
}

impl Soc {
    /// As [`Bus::write`], but safe: the model's DMA reaches only the model's memory, and whoever
    /// holds a reference into that has promised that nothing else uses it.
    pub fn write(&self, register: BusAddress, value: u32) {
        let ordered = if self.sees_barriers { barrier::check(register.0, value) } else { Ok(()) };
        self.cluster.operate(|machine| {
            machine.check(self.node, ordered.during(format_args!("register {register}")))?;
            Some(machine.access(self.node, register, Access::Write(value)))
        });
    }

    /// As [`Bus::arena`], and safe for the same reason.
    pub fn arena(&self) -> DmaMemory<'_> {
        self.cluster.arenas().of(self.node)
    }

    /// Whether the node has [failed](Cluster::fail). Its registers can still be read here, so it is
    /// for the caller to stop the node's software.
    #[inline]
    pub fn is_dead(&self) -> bool {
        self.cluster.state.failures()[self.node].has_happened()
    }

    /// The SRAM that its cores share.
    pub fn msmc(&self) -> DmaMemory<'_> {
        self.cluster.arenas().msmc_of(self.node)
    }

    /// The uncached view of `memory`, which is a part of the arena or the SRAM, or at most 1 MiB of
    /// other DDR.
    pub fn uncached(&self, memory: DmaMemory<'_>) -> DmaMemory<'_> {
        let cpu = self
            .cluster
            .arenas()
            .uncached(self.locate(memory.bus(), memory.size()), memory.size() as usize);
        let cpu = NonNull::new(cpu).expect("it is mapped");
        // SAFETY: these are the same bytes, and they are mapped for as long as the cluster is.
        unsafe { DmaMemory::new(cpu, memory.bus(), memory.size()) }
    }

    /// Sets how the CPU maps DMA memory. The default is the mapping of the generation's Linux.
    pub fn set_mapping(&self, mapping: Mapping) {
        self.cluster.arenas().cache(self.node).set_mapping(mapping);
    }

    /// Moves the arena to `base`, with its contents.
    pub fn move_arena(&self, base: BusAddress) {
        self.cluster.arenas().cache(self.node).arena_base.store(base.0, Ordering::Relaxed);
    }

    /// The same node, for an emulator that cannot tell when its guest executes a barrier.
    #[must_use]
    pub fn assuming_barriers(self) -> Self {
        Self { sees_barriers: false, ..self }
    }

    /// As [`Bus::clean`], for memory that need not be mapped.
    pub fn clean_range(&self, start: BusAddress, len: u32) {
        barrier::note_stores();
        self.maintain(start, len, Arenas::clean);
        fence(Ordering::Release);
    }

    /// As [`Bus::invalidate`], likewise.
    pub fn invalidate_range(&self, start: BusAddress, len: u32) {
        self.cluster.run_due();
        self.maintain(start, len, Arenas::invalidate);
        fence(Ordering::Acquire);
    }

    fn locate(&self, start: BusAddress, len: u32) -> DmaAddress {
        let start = self.cluster.arenas().find(self.node, start.0, len as usize);
        start.expect("only the node's own memory has its caches")
    }

    /// Runs cache maintenance on the lines that hold `len` bytes. An idle poll finds nothing to do,
    /// and takes no lock.
    fn maintain(&self, start: BusAddress, len: u32, operation: fn(Arenas, DmaAddress, usize)) {
        if len == 0 {
            return;
        }
        let (start, state) = (self.locate(start, len), &self.cluster.state);
        let maintain = |run: Range<u32>| {
            let start = start.plus(run.start as usize);
            if !state.arenas().is_in_sync(start, run.len()) {
                self.cluster.operate(|machine| operation(machine.arenas, start, run.len()));
            }
        };
        if len < SPARSE_BYTES {
            return maintain(0..len);
        }
        let used = |is_cached| state.used_runs(state.place(start, is_cached), len);
        let mut runs = Vec::from_iter(used(true).chain(used(false)));
        runs.sort_by_key(|run| run.start);
        let mut done = 0;
        for Range { start, end } in runs {
            maintain(start.max(done)..end.max(done));
            done = end.max(done);
        }
    }

    /// Makes an access through a Hyperlink window. After a fault it fails like a bus error.
    fn through_window(
        &self,
        address: BusAddress,
        len: usize,
        access: impl FnOnce(&mut Machine<'_>, Window) -> BusResult,
    ) -> Result<(), BusError> {
        self.cluster.operate(|machine| {
            let outside =
                || Violation(format!("{len} bytes at {address} lie in no Hyperlink window"));
            let window =
                Window::holding(self.node, Master::Cpu, address.0, len).ok_or_else(outside);
            let result = window.and_then(|window| access(machine, window));
            machine.check(self.node, result).unwrap_or(Err(BusError(address)))
        })
    }
}

// SAFETY: the cluster that it holds maps the arena, and windows are checked.
unsafe impl Bus for Soc {
    fn read(&self, register: BusAddress) -> u32 {
        self.cluster.operate(|machine| machine.access(self.node, register, Access::Read))
    }

    unsafe fn write(&self, register: BusAddress, value: u32) {
        Self::write(self, register, value);
    }

    fn write_window(&self, to: BusAddress, bytes: &[u8]) -> Result<(), BusError> {
        self.through_window(to, bytes.len(), |machine, window| {
            let fill =
                |done, burst: &mut [u8]| burst.copy_from_slice(&bytes[done..][..burst.len()]);
            machine.write_window(window, bytes.len(), fill)
        })
    }

    fn read_window(&self, from: BusAddress, bytes: &mut [u8]) -> Result<(), BusError> {
        self.through_window(from, bytes.len(), |machine, window| machine.read_window(window, bytes))
    }

    unsafe fn arena(&self) -> DmaMemory<'_> {
        Self::arena(self)
    }

    #[inline]
    fn barrier(&self) {
        barrier::note_barrier();
        fence(Ordering::SeqCst);
        self.cluster.run_due();
    }

    #[inline]
    fn order(&self) {
        barrier::note_stores();
        self.cluster.run_due();
        fence(Ordering::AcqRel);
    }

    fn clean(&self, memory: DmaMemory) {
        self.clean_range(memory.bus(), memory.size());
    }

    fn invalidate(&self, memory: DmaMemory) {
        self.invalidate_range(memory.bus(), memory.size());
    }

    fn now(&self) -> Duration {
        self.cluster.run_due();
        self.cluster.now()
    }

    fn delay(&self, time: Duration) {
        self.cluster.wait(time);
    }
}

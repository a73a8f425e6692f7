//! The file that holds a cluster's state: a header, the machine, every node's arena and
//! SRAM, its DSPs' L2 memories, and last, once any is used,
//! [the rest of their DDR](crate::ddr).
//!
//! Kept clusters store these bytes, so every `repr(C)` type in the file is part of its format. All
//! zeros is a valid value of each, so unused pages stay holes. One lock guards the machine. Arenas
//! are not guarded: software reads and writes its own directly.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{Whence, lseek64};
use zerocopy::{FromZeros, TryFromBytes};

use crate::cache::{self, LINE_BYTES, Mapping};
use crate::ddr::{self, Ddr, View};
use crate::dsp::{self, DdrReads, L2Memories};
use crate::event_queue::{self, Event, EventQueue};
use crate::failure::Failure;
use crate::full_disk::SigbusGuard;
use crate::gic::Gic;
use crate::link::Link;
use crate::lock::{Guard, RobustMutex};
use crate::machine::{Machine, Node};
use crate::memory::{Arenas, DmaAddress, MSMC_BYTES};
use crate::msmc::A15_PRIVILEGE_ID;
use crate::srio::{Endpoint, History, Switch};
use crate::{Clock, Config};

/// The last character is the format's version.
const MAGIC: [u8; 8] = *b"k2model7";

/// Every part starts on a page, whatever the host's page size.
pub const ALIGNMENT: u64 = 64 << 10;

/// What each Bus call costs on the virtual clock, in nanoseconds.
const TICK: u64 = 50;

/// How many devices and links a cluster has.
#[derive(Clone, Copy, TryFromBytes)]
#[repr(C)]
pub struct Dimensions {
    pub nodes: u32,
    pub switches: u16,
    pub endpoints: u16,
    pub links: u32,
}

impl Dimensions {
    pub fn devices(self) -> u32 {
        self.nodes + u32::from(self.switches) + u32::from(self.endpoints)
    }
}

/// The part of the header that never changes.
#[derive(Clone, Copy, TryFromBytes)]
#[repr(C)]
struct Preamble {
    magic: [u8; 8],
    dims: Dimensions,
    /// Detects a file from a build whose state has another size.
    node_bytes: u32,
    config: Config,
}

#[repr(C)]
struct Header {
    preamble: Preamble,
    /// When the earliest task falls due. Pollers read it without the lock.
    next_due: AtomicU64,
    virtual_time: AtomicU64,
    lock: RobustMutex,
}

const _: () = assert!(std::mem::offset_of!(Header, next_due) == 48, "kept clusters have it there");

/// The offset of each part.
#[derive(Clone, Copy)]
pub struct Layout {
    pub events: u64,
    event_slots: u64,
    pub links: u64,
    pub switches: u64,
    endpoints: u64,
    pub nodes: u64,
    gics: u64,
    failures: u64,
    history: u64,
    caches: u64,
    dsp_reads: u64,
    tags: u64,
    /// Memory as the A15s' caches show it.
    pub cached: u64,
    /// Memory itself.
    pub uncached: u64,
    l2: u64,
    pub ddr: u64,
}

impl Layout {
    fn of(dims: Dimensions, config: &Config) -> Self {
        let memory_bytes = (config.arena_bytes + MSMC_BYTES) as usize;
        let mut end = ALIGNMENT;
        let mut part = |count: u32, size: usize| {
            let start = end;
            end = (start + u64::from(count) * size as u64).next_multiple_of(ALIGNMENT);
            start
        };
        Self {
            events: part(1, size_of::<event_queue::State>()),
            event_slots: part(event_queue::capacity(dims), size_of::<Event>()),
            links: part(dims.links, size_of::<Link>()),
            switches: part(dims.switches.into(), size_of::<Switch>()),
            endpoints: part(dims.endpoints.into(), size_of::<Endpoint>()),
            nodes: part(dims.nodes, size_of::<Node>()),
            gics: part(dims.nodes, size_of::<Gic>()),
            failures: part(dims.devices(), size_of::<Failure>()),
            history: part(1, size_of::<History>()),
            caches: part(dims.nodes, size_of::<cache::State>()),
            dsp_reads: part(dims.nodes, size_of::<DdrReads>()),
            tags: part(dims.nodes, memory_bytes / LINE_BYTES as usize * size_of::<u64>()),
            cached: part(dims.nodes, memory_bytes),
            uncached: part(dims.nodes, memory_bytes),
            l2: part(dims.nodes, dsp::L2_NODE_BYTES),
            ddr: end,
        }
    }
}

/// A part of the file that is mapped by itself.
pub struct Pages {
    /// It is dropped first, while the addresses are still the file's.
    _guard: SigbusGuard,
    map: MmapRaw,
}

impl Pages {
    pub fn map(file: &File, place: u64, len: usize) -> io::Result<Self> {
        let map = MmapOptions::new().offset(place).len(len).map_raw(file)?;
        // A core dump would fill every hole.
        map.advise(Advice::DontDump)?;
        Ok(Self { _guard: SigbusGuard::new(&map, file), map })
    }

    pub fn start(&self) -> *mut u8 {
        self.map.as_mut_ptr()
    }
}

/// One process's mapping of the file.
pub struct StateFile {
    pub file: Arc<File>,
    pub ddr: Ddr,
    pub l2: L2Memories,
    pub config: Config,
    pub dims: Dimensions,
    pub layout: Layout,
    /// One for each mapping. They are dropped first, while the addresses are still the file's.
    _guards: [SigbusGuard; 2],
    /// All that comes before `layout.uncached`.
    map: MmapRaw,
    /// What follows, up to `layout.l2`. A 32-bit process could not map a large cluster in one piece.
    uncached: MmapRaw,
}

impl StateFile {
    /// Lays out a cluster of zeroed devices in an empty file.
    pub fn create(file: File, dims: Dimensions, config: Config) -> io::Result<Self> {
        file.set_len(Layout::of(dims, &config).ddr)?;
        // Written by a system call, so that a disk that is already full gives an error and no
        // SIGBUS.
        file.write_all_at(&[0; size_of::<Header>()], 0)?;
        let state = Self::map(file, dims, config)?;
        // SAFETY: the mapping is long enough and aligned, zeros are a valid header, and nobody else
        // knows the file yet.
        unsafe {
            let header = &mut *state.map.as_mut_ptr().cast::<Header>();
            let node_bytes = size_of::<Node>() as u32;
            header.preamble = Preamble { magic: MAGIC, dims, node_bytes, config };
            header.next_due = AtomicU64::new(u64::MAX);
            header.lock.initialise();
        }
        for node in 0..dims.nodes as usize {
            state.arenas().cache(node).set_mapping(Mapping::of(config.generation));
        }
        Ok(state)
    }

    /// Maps a file that `create` made, or answers `None` if it is something else.
    pub fn open(file: File) -> io::Result<Option<Self>> {
        let (len, mut fixed) = (file.metadata()?.len(), [0; size_of::<Preamble>()]);
        if len < ALIGNMENT {
            return Ok(None);
        }
        file.read_exact_at(&mut fixed, 0)?;
        let Ok(preamble) = Preamble::try_read_from_bytes(&fixed) else { return Ok(None) };
        let Preamble { magic, dims, node_bytes, config } = preamble;
        let fits = magic == MAGIC
            && node_bytes as usize == size_of::<Node>()
            && config.arena_bytes.checked_add(MSMC_BYTES + ddr::BYTES).is_some()
            && (len.checked_sub(Layout::of(dims, &config).ddr))
                .is_some_and(|rest| rest == 0 || rest == u64::from(dims.nodes) * ddr::NODE_BYTES);
        fits.then(|| Self::map(file, dims, config)).transpose()
    }

    fn map(file: File, dims: Dimensions, config: Config) -> io::Result<Self> {
        let layout = Layout::of(dims, &config);
        let len = usize::try_from(layout.uncached).map_err(io::Error::other)?;
        let map = MmapOptions::new().len(len).map_raw(&file)?;
        let len = usize::try_from(layout.l2 - layout.uncached).map_err(io::Error::other)?;
        let uncached = MmapOptions::new().offset(layout.uncached).len(len).map_raw(&file)?;
        let _guards = [&map, &uncached].map(|it| SigbusGuard::new(it, &file));
        let file = Arc::new(file);
        let ddr = Ddr::new(file.clone(), layout.ddr, dims.nodes);
        let l2 = L2Memories::new(file.clone(), layout.l2, dims.nodes);
        Ok(Self { file, ddr, l2, config, dims, layout, _guards, map, uncached })
    }

    fn header(&self) -> &Header {
        // SAFETY: both constructors checked or wrote the header. Only its atomics and its lock
        // change.
        unsafe { &*self.map.as_ptr().cast() }
    }

    /// The place in the file of a byte of memory, in its cached or its uncached view.
    pub fn place(&self, DmaAddress { node, offset }: DmaAddress, is_cached: bool) -> u64 {
        let (view, arenas) = match is_cached {
            true => (View::Cached, self.layout.cached),
            false => (View::Uncached, self.layout.uncached),
        };
        match self.arenas().in_ddr(offset) {
            Some(offset) => self.ddr.place(node, view, offset),
            None => {
                arenas + node as u64 * u64::from(self.arenas().node_bytes()) + u64::from(offset)
            }
        }
    }

    /// The runs of the `len` bytes at a `place` in the file that are not holes.
    pub fn used_runs(&self, place: u64, len: u32) -> impl Iterator<Item = Range<u32>> {
        let first = place as i64;
        let seek = move |from: u32, whence| {
            let found = lseek64(&*self.file, first + i64::from(from), whence);
            found.map_or(len, |at| (at - first).min(len.into()) as u32)
        };
        let run = move |from| {
            let start = Some(seek(from, Whence::SeekData)).filter(|&start| start < len)?;
            Some(start..seek(start, Whence::SeekHole))
        };
        std::iter::successors(run(0), move |last| run(last.end))
    }

    pub fn gics(&self) -> &[Gic] {
        let first = self.map.as_ptr().wrapping_add(self.layout.gics as usize).cast();
        // SAFETY: the part has one for every node, and any bytes are valid atomics.
        unsafe { std::slice::from_raw_parts(first, self.dims.nodes as usize) }
    }

    pub fn dsp_reads(&self) -> &[DdrReads] {
        let first = self.map.as_ptr().wrapping_add(self.layout.dsp_reads as usize).cast();
        // SAFETY: as in `gics`.
        unsafe { std::slice::from_raw_parts(first, self.dims.nodes as usize) }
    }

    /// For each device, by its position.
    pub fn failures(&self) -> &[Failure] {
        let first = self.map.as_ptr().wrapping_add(self.layout.failures as usize).cast();
        // SAFETY: the part has one for every device, and any bytes are valid atomics.
        unsafe { std::slice::from_raw_parts(first, self.dims.devices() as usize) }
    }

    pub fn arenas(&self) -> Arenas {
        let at = |offset: u64| self.map.as_mut_ptr().wrapping_add(offset as usize);
        let Layout { caches, tags, cached, .. } = self.layout;
        let arrays = [at(caches), at(tags), at(cached), self.uncached.as_mut_ptr()];
        // SAFETY: each part has room for every node. That they are only used while `self` lives
        // rests on `Soc`, which holds the cluster and lends out no view for longer.
        unsafe { Arenas::new(arrays, &self.ddr, self.dims.nodes as usize, &self.config) }
    }

    /// The time in nanoseconds. Reading a virtual clock advances it, so that polling loops end.
    #[inline]
    pub fn now(&self) -> u64 {
        match self.config.clock {
            Clock::Virtual => self.advance(TICK),
            Clock::Host => {
                let time = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux has this clock");
                std::time::Duration::from(time).as_nanos() as u64
            }
        }
    }

    /// Moves the virtual clock on, and returns its new value.
    pub fn advance(&self, nanoseconds: u64) -> u64 {
        self.header().virtual_time.fetch_add(nanoseconds, Ordering::Relaxed) + nanoseconds
    }

    /// When the earliest task falls due, if there is any.
    #[inline]
    pub fn next_due(&self) -> Option<u64> {
        Some(self.header().next_due.load(Ordering::Relaxed)).filter(|&due| due != u64::MAX)
    }

    pub fn lock(&self) -> Guard<'_> {
        self.header().lock.lock()
    }

    pub fn try_lock(&self) -> Option<Guard<'_>> {
        self.header().lock.try_lock()
    }

    /// Calls `work` on the machine, then releases `guard`, which must be this file's.
    pub fn with<T>(&self, guard: Guard<'_>, work: impl FnOnce(&mut Machine<'_>) -> T) -> T {
        let (layout, dims) = (self.layout, self.dims);
        // SAFETY: the parts are disjoint, and the lock keeps everyone else out of them.
        let mut machine = unsafe {
            Machine {
                events: EventQueue {
                    state: &mut self.part(layout.events, 1).as_mut()[0],
                    slots: self.part(layout.event_slots, event_queue::capacity(dims)).as_mut(),
                },
                links: self.part(layout.links, dims.links).as_mut(),
                switches: self.part(layout.switches, dims.switches.into()).as_mut(),
                endpoints: self.part(layout.endpoints, dims.endpoints.into()).as_mut(),
                nodes: self.part(layout.nodes, dims.nodes).as_mut(),
                gics: self.gics(),
                failures: self.failures(),
                history: &mut self.part(layout.history, 1).as_mut()[0],
                arenas: self.arenas(),
                l2: &self.l2,
                dsp_reads: self.dsp_reads(),
                privilege_id: A15_PRIVILEGE_ID,
                behaviours: self.config.behaviours,
                now: self.now(),
                interrupted: Vec::new(),
                fault: None,
            }
        };
        if guard.inherited {
            machine.rebuild_events();
        }
        let result = work(&mut machine);
        let (published, next_due) = (&self.header().next_due, machine.events.next_due());
        // A needless store would take the line away from every poller.
        if published.load(Ordering::Relaxed) != next_due {
            published.store(next_due, Ordering::Relaxed);
        }
        result
    }

    fn part<T: FromZeros>(&self, offset: u64, count: u32) -> NonNull<[T]> {
        let first = self.map.as_mut_ptr().wrapping_add(offset as usize).cast();
        NonNull::slice_from_raw_parts(NonNull::new(first).expect("it is mapped"), count as usize)
    }
}

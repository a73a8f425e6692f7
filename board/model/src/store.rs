//! The file that holds a cluster: a header, the machine's state, then every node's arena.
//!
//! All zeros is a valid value of every type in it, so pages that nobody has used stay holes. One
//! lock guards the state. Arenas are not guarded: software reads and writes its own directly.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use nix::time::{ClockId, clock_gettime};
use zerocopy::{FromZeros, TryFromBytes};

use crate::agenda::{self, Agenda, Appointment};
use crate::link::Link;
use crate::lock::{Guard, RobustMutex};
use crate::machine::{Machine, Node};
use crate::memory::{Arenas, MSMC_BYTES};
use crate::srio::Switch;
use crate::{Clock, Config};

/// The last character is the format's version.
const MAGIC: [u8; 8] = *b"k2model2";

/// Every part starts on a page, whatever the host's page size.
const ALIGNMENT: u64 = 64 << 10;

/// What each Bus call costs on the virtual clock, in nanoseconds.
const TICK: u64 = 50;

/// How many of each thing a cluster has.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Census {
    pub nodes: u32,
    pub switches: u32,
    pub links: u32,
}

#[repr(C)]
struct Header {
    magic: [u8; 8],
    census: Census,
    /// Catches a build whose state has another shape.
    node_bytes: u32,
    config: Config,
    /// When the earliest task falls due. Pollers read it without the lock.
    next_due: AtomicU64,
    virtual_time: AtomicU64,
    lock: RobustMutex,
}

/// The offset of each part.
#[derive(Clone, Copy)]
struct Layout {
    agenda: u64,
    appointments: u64,
    links: u64,
    switches: u64,
    nodes: u64,
    arenas: u64,
    end: u64,
}

impl Layout {
    fn of(census: Census, config: &Config) -> Self {
        let mut end = ALIGNMENT;
        let mut part = |count: u32, size: usize| {
            let start = end;
            end = (start + u64::from(count) * size as u64).next_multiple_of(ALIGNMENT);
            start
        };
        Self {
            agenda: part(1, size_of::<agenda::State>()),
            appointments: part(agenda::capacity(census), size_of::<Appointment>()),
            links: part(census.links, size_of::<Link>()),
            switches: part(census.switches, size_of::<Switch>()),
            nodes: part(census.nodes, size_of::<Node>()),
            arenas: part(census.nodes, (config.arena_bytes + MSMC_BYTES) as usize),
            end,
        }
    }
}

/// One process's mapping of the file.
pub struct Store {
    pub file: File,
    pub config: Config,
    pub census: Census,
    layout: Layout,
    map: MmapRaw,
}

impl Store {
    /// Lays a cluster of blank devices out in an empty file.
    pub fn create(file: File, census: Census, config: Config) -> io::Result<Self> {
        let layout = Layout::of(census, &config);
        file.set_len(layout.end)?;
        let map = MmapOptions::new().map_raw(&file)?;
        // SAFETY: the mapping is long enough and aligned, zeros are a valid header, and nobody else
        // knows the file yet.
        unsafe {
            let header = &mut *map.as_mut_ptr().cast::<Header>();
            header.magic = MAGIC;
            header.census = census;
            header.node_bytes = size_of::<Node>() as u32;
            header.config = config;
            header.next_due = AtomicU64::new(u64::MAX);
            header.lock.initialise();
        }
        Ok(Self { file, config, census, layout, map })
    }

    /// Maps a file that `create` made, or answers `None` if it is something else.
    pub fn open(file: File) -> io::Result<Option<Self>> {
        let len = file.metadata()?.len();
        if len < ALIGNMENT {
            return Ok(None);
        }
        let map = MmapOptions::new().map_raw(&file)?;
        // SAFETY: the mapping is long enough, and any bytes will do for these.
        let fixed: [u8; offset_of!(Header, next_due)] = unsafe { *map.as_ptr().cast() };
        let config = Config::try_read_from_prefix(&fixed[offset_of!(Header, config)..]);
        if !fixed.starts_with(&MAGIC)
            || !config.is_ok_and(|(it, _)| it.arena_bytes.checked_add(MSMC_BYTES).is_some())
        {
            return Ok(None);
        }
        // SAFETY: any bytes will do for the rest of a header.
        let &Header { census, config, node_bytes, .. } = unsafe { &*map.as_ptr().cast() };
        let layout = Layout::of(census, &config);
        let fits = node_bytes as usize == size_of::<Node>() && layout.end == len;
        Ok(fits.then_some(Self { file, config, census, layout, map }))
    }

    fn header(&self) -> &Header {
        // SAFETY: both constructors saw to it. Only its atomics and its lock ever change.
        unsafe { &*self.map.as_ptr().cast() }
    }

    pub fn arena_offset(&self, node: usize) -> u64 {
        self.layout.arenas + node as u64 * u64::from(self.arenas().node_bytes())
    }

    pub fn arenas(&self) -> Arenas {
        // SAFETY: the layout lies inside the mapping, whose address is not null.
        let first = unsafe {
            NonNull::new_unchecked(self.map.as_mut_ptr().add(self.layout.arenas as usize))
        };
        // SAFETY: an arena for each node follows. That it is only used while `self` lives rests on
        // the holders of its `DmaMemory`, which has no lifetime.
        unsafe { Arenas::new(first, self.census.nodes as usize, &self.config) }
    }

    /// The time in nanoseconds. Looking at a virtual clock advances it, so that polling ends.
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

    /// Lends the state to `work`, then gives up `guard`, which must come from this store.
    pub fn with<T>(&self, guard: Guard<'_>, work: impl FnOnce(&mut Machine<'_>) -> T) -> T {
        let (layout, census) = (self.layout, self.census);
        // SAFETY: the parts are disjoint, and the lock keeps everyone else out of them.
        let mut machine = unsafe {
            Machine {
                agenda: Agenda {
                    state: &mut self.part(layout.agenda, 1).as_mut()[0],
                    slots: self.part(layout.appointments, agenda::capacity(census)).as_mut(),
                },
                links: self.part(layout.links, census.links).as_mut(),
                switches: self.part(layout.switches, census.switches).as_mut(),
                nodes: self.part(layout.nodes, census.nodes).as_mut(),
                arenas: self.arenas(),
                behaviours: self.config.behaviours,
                now: self.now(),
                touches: Vec::new(),
                fault: None,
            }
        };
        if guard.inherited {
            machine.rebuild_agenda();
        }
        let result = work(&mut machine);
        let (published, next_due) = (&self.header().next_due, machine.agenda.next_due());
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

//! The rank's end of the two rings to one core, and the doorbell that follows each command.

use core::mem::offset_of;

use k2mpi_bus::{Bus, BusAddress};
use k2mpi_ipc::{DESCRIPTOR_BYTES, DESCRIPTORS, Ipc, QueueManager, Region};
use k2mpi_k2h::dsp::{self, LINE_BYTES, Signal};
use k2mpi_k2h::dsp_edma::DspEdma;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::DmaMemory;
use crate::layout::{self, Command, CoreLine, DOORBELL, Event, FORMAT, RankLine, Rings, SLOTS};

/// Core 0's queue, descriptor region and places in linking RAM; the others' follow. Mainline Linux
/// and TI's SRIO driver use none of them.
const FIRST_QUEUE: u16 = 7000;
const FIRST_REGION: u8 = 40;
const FIRST_LINK: u32 = 0x3F00;

/// The size of a channel: the rings, and then the descriptors of the queue doorbell.
pub const BYTES: u32 = size_of::<Rings>() as u32 + DESCRIPTORS * DESCRIPTOR_BYTES;

pub struct CoreChannel {
    memory: DmaMemory,
    core: u8,
    signal: Signal,
    /// The commands posted so far.
    posted: u32,
    /// The events taken so far.
    taken: u32,
}

impl CoreChannel {
    /// Initialises empty rings in `memory`, and puts their address in the IPC flags of a core that
    /// is about to start.
    pub fn open(
        bus: &dyn Bus,
        memory: DmaMemory,
        core: u8,
        signal: Signal,
        edma: Option<DspEdma>,
    ) -> Self {
        let this = Self { memory, core, signal, posted: 0, taken: 0 };
        let (ipc, queues) = (ipc(bus), queues(bus));
        let line = RankLine {
            format: FORMAT,
            signal: match signal {
                Signal::Poll => layout::POLL,
                Signal::Ipc => layout::IPC,
                Signal::Queue => layout::QUEUE,
            },
            queue: queues.outlet(this.queue()).0,
            edma: edma.map_or_else(layout::Edma::new_zeroed, |it| layout::Edma {
                controller: it.queue.controller.0,
                engine: it.queue.engine.0,
                queue: it.queue.number.into(),
                first_channel: it.first_channel.into(),
                first_set: it.first_set.into(),
            }),
            ..RankLine::new_zeroed()
        };
        this.write(bus, 0, &Rings { rank: line, ..Rings::new_zeroed() });
        if signal == Signal::Queue {
            queues.empty(this.queue());
            queues.describe(Region {
                number: FIRST_REGION + core,
                start: this.descriptor(),
                first_link: FIRST_LINK + DESCRIPTORS * u32::from(core),
            });
        }
        bus.barrier();
        ipc.unlock();
        ipc.clear(core);
        ipc.raise(core, memory.bus().0 / LINE_BYTES);
        this
    }

    /// Releases the core's IPC flags, queue and descriptor region. The core must have stopped.
    pub fn close(self, bus: &dyn Bus) {
        ipc(bus).clear(self.core);
        if self.signal == Signal::Queue {
            queues(bus).empty(self.queue());
            queues(bus).forget(FIRST_REGION + self.core);
        }
    }

    /// Posts a command, and rings the doorbell.
    pub fn post(&mut self, bus: &dyn Bus, command: &Command) {
        self.write(bus, slot::<Command>(offset_of!(Rings, commands), self.posted), command);
        self.posted = self.posted.wrapping_add(1);
        self.memory.store(bus, offset_of!(Rings, rank.posted) as u32, self.posted);
        bus.barrier();
        match self.signal {
            Signal::Ipc => ipc(bus).raise(self.core, DOORBELL),
            // If the descriptor is still queued, the core has yet to pop it, and will then see this
            // command too.
            Signal::Queue if queues(bus).is_empty(self.queue()) => {
                queues(bus).push(self.queue(), self.descriptor());
            }
            Signal::Queue | Signal::Poll => {}
        }
    }

    /// The next event, if the core has posted one.
    pub fn take(&mut self, bus: &dyn Bus) -> Option<Event> {
        if self.memory.load(bus, offset_of!(Rings, core.posted) as u32) == self.taken {
            return None;
        }
        let event = self.read(bus, slot::<Event>(offset_of!(Rings, events), self.taken));
        self.taken = self.taken.wrapping_add(1);
        self.memory.store(bus, offset_of!(Rings, rank.taken) as u32, self.taken);
        Some(event)
    }

    /// Reads the core's control line. Each word is atomic, but the words are not one snapshot.
    pub fn core_line(&self, bus: &dyn Bus) -> CoreLine {
        let word = |offset: usize| self.memory.load(bus, offset as u32);
        CoreLine {
            format: word(offset_of!(Rings, core.format)),
            heartbeat: word(offset_of!(Rings, core.heartbeat)),
            waits_for: word(offset_of!(Rings, core.waits_for)),
            ..CoreLine::new_zeroed()
        }
    }

    /// Where the cores find the channel.
    pub fn address(&self) -> BusAddress {
        self.memory.bus()
    }

    fn queue(&self) -> u16 {
        FIRST_QUEUE + u16::from(self.core)
    }

    fn descriptor(&self) -> BusAddress {
        self.memory.bus() + size_of::<Rings>() as u32
    }

    fn field<T>(&self, offset: usize) -> DmaMemory {
        self.memory.slice(offset as u32, size_of::<T>() as u32).expect("it is part of the rings")
    }

    fn write<T: IntoBytes + Immutable>(&self, bus: &dyn Bus, offset: usize, value: &T) {
        let field = self.field::<T>(offset);
        // SAFETY: the field has room for a `T`, and the core does not look until it is told to.
        unsafe { field.cpu().as_ptr().copy_from(value.as_bytes().as_ptr(), size_of::<T>()) };
        bus.clean(field);
    }

    fn read<T: FromBytes>(&self, bus: &dyn Bus, offset: usize) -> T {
        let field = self.field::<T>(offset);
        bus.invalidate(field);
        // SAFETY: the field is aligned and has room for a `T`, of which any bytes are valid.
        unsafe { field.cpu().cast().read_volatile() }
    }
}

fn ipc<B: Bus + ?Sized>(bus: &B) -> Ipc<'_, B> {
    // SAFETY: a channel signals only its own core, and gives it only its own memory.
    unsafe { dsp::ipc(bus) }
}

fn queues<B: Bus + ?Sized>(bus: &B) -> QueueManager<'_, B> {
    // SAFETY: a channel names only its core's queue and region.
    unsafe { dsp::queues(bus) }
}

fn slot<T>(ring: usize, count: u32) -> usize {
    ring + count as usize % SLOTS * size_of::<T>()
}

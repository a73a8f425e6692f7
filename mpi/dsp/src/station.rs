//! A rank's cores, the memory that it shares with them, and the kernels that it has asked for.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::any::Any;
use core::ptr::NonNull;
use core::time::Duration;

use k2mpi_btl::RdmaCounters;
use k2mpi_bus::PhysicalAddress;
use k2mpi_core::pml::{Device, Engine};
use k2mpi_core::{Comm, Mpi, Request, Result, ensure, error};
use k2mpi_k2h::dsp::{CORES, Memory, Settings};

use crate::DmaMemory;
use crate::channel::{self, Channel};
use crate::chip::{Chip, Dormant};
use crate::launch::{Launch, Offload};
use crate::shift::{Context, Shift};
use crate::store::Store;

/// No core can wake a rank, so one with kernels under way looks at them this often.
const LONGEST_SLEEP: Duration = Duration::from_micros(500);

/// A rank's DSPs. It lives in the rank's engine, and each function here finds it there.
pub struct Station {
    chip: Box<dyn Chip>,
    settings: Settings,
    store: Store,
    cores: Vec<Core>,
    /// Oldest first. Each begins once no earlier one that shares a core with it is left.
    launches: Vec<Launch>,
}

struct Core {
    number: u8,
    /// Taken when the core is first started.
    rings: Option<DmaMemory>,
    /// Present while it runs the image.
    channel: Option<Channel>,
    shift: Option<Shift>,
}

impl Station {
    /// How many cores the rank has.
    pub fn cores(mpi: Mpi) -> Result<usize> {
        Self::of(mpi, |this, _| Ok(this.cores.len()))
    }

    /// A block that the cores can see. It has its cache lines to itself.
    pub fn allocate(mpi: Mpi, bytes: usize, kind: Memory) -> Result<NonNull<u8>> {
        Self::of(mpi, |this, engine| {
            let memory = this.store.take((&mut *this.chip, engine), bytes, kind)?;
            this.store.add(memory);
            Ok(memory.cpu())
        })
    }

    /// Frees a block from [`Station::allocate`], unless a kernel is using it.
    pub fn free(mpi: Mpi, start: *const u8) -> Result<()> {
        Self::of(mpi, |this, engine| this.remove(engine, start, false))
    }

    /// Makes a block of contiguous memory that the program has mapped for itself.
    ///
    /// # Safety
    /// The bytes must be at `physical`, and coherent there, until [`Station::deregister`].
    pub unsafe fn register(mpi: Mpi, bytes: (NonNull<u8>, usize), physical: u64) -> Result<()> {
        let physical = PhysicalAddress(physical);
        // SAFETY: the caller's promise.
        Self::of(mpi, |this, engine| unsafe {
            this.store.register((&*this.chip, engine), bytes, physical)
        })
    }

    /// Forgets such a block, unless a kernel is using it.
    pub fn deregister(mpi: Mpi, start: *const u8) -> Result<()> {
        Self::of(mpi, |this, engine| this.remove(engine, start, true))
    }

    /// What the rank's hlink and srio have carried.
    pub fn traffic(mpi: Mpi) -> RdmaCounters {
        let counters = |engine: &mut Engine| Some(engine.dma_transports().next()?.counters());
        mpi.with_engine(counters).unwrap_or_default()
    }

    /// Starts a kernel, whose messages are on `comm`.
    ///
    /// # Safety
    /// Until the request ends, nothing else may write the operands, or read those that are written.
    pub unsafe fn offload(comm: &Comm, offload: &Offload) -> Result<Request> {
        comm.mpi().request(|engine| {
            Self::within(engine, |this, engine| {
                let launch = Launch::new(offload, this.cores.len(), comm, (&this.store, engine))?;
                let request = launch.request();
                this.launches.push(launch);
                this.poll(engine);
                Ok(request)
            })
        })
    }

    fn of<T>(mpi: Mpi, work: impl FnOnce(&mut Self, &mut Engine) -> Result<T>) -> Result<T> {
        mpi.with_engine(|engine| Self::within(engine, work))
    }

    fn within<T>(
        engine: &mut Engine,
        work: impl FnOnce(&mut Self, &mut Engine) -> Result<T>,
    ) -> Result<T> {
        fn find<D: Device>(device: &mut Option<Box<dyn Device>>) -> Option<&mut D> {
            (device.as_deref_mut()? as &mut dyn Any).downcast_mut()
        }
        engine.with_device(|device, engine| {
            if let Some(dormant) = find(device) {
                *device = Some(Box::new(Self::new(dormant)?));
            }
            let absent = || error!(UnsupportedOperation, "this rank has no DSPs: it is on no K2H");
            work(find(device).ok_or_else(absent)?, engine)
        })
    }

    fn new(Dormant { settings, seat, open }: &mut Dormant) -> Result<Self> {
        let last = settings.cores.end.saturating_sub(1);
        ensure!(last < CORES, Other, "dsp_cores names DSP {last}, but they run from 0 to 7");
        let core = |number| Core { number, rings: None, channel: None, shift: None };
        Ok(Self {
            chip: open()?,
            cores: seat.share_of(&settings.cores).map(core).collect(),
            settings: settings.clone(),
            store: Store::default(),
            launches: Vec::new(),
        })
    }

    fn remove(&mut self, engine: &mut Engine, start: *const u8, is_registered: bool) -> Result<()> {
        let verb = if is_registered { "registered" } else { "allocated" };
        let block = (self.store.block(start, is_registered))
            .ok_or_else(|| error!(Base, "no block was {verb} for the DSPs at {start:p}"))?;
        let is_user = |launch: &&Launch| {
            let mut shifts = self.cores[launch.cores.clone()].iter().flat_map(|core| &core.shift);
            launch.uses(block) || shifts.any(|shift| shift.uses(block))
        };
        if let Some(Launch { kernel, .. }) = self.launches.iter().find(is_user) {
            return Err(error!(
                Buffer,
                "the kernel {kernel} is still using the block at {start:p}"
            ));
        }
        self.store.remove(engine, block);
        Ok(())
    }

    /// Has a core running the image, unless it is.
    fn start(&mut self, place: usize, engine: &mut Engine) -> Result<()> {
        let Self { chip, settings, store, cores, .. } = self;
        let core = &mut cores[place];
        if core.channel.is_some() {
            return Ok(());
        }
        chip.claim(core.number)?;
        let rings = match core.rings {
            Some(rings) => rings,
            None => store.take((&mut **chip, engine), channel::BYTES as usize, settings.channel)?,
        };
        let channel =
            Channel::open(chip.bus(), *core.rings.insert(rings), core.number, settings.signal);
        // SAFETY: that has left it the channel's address.
        match unsafe { chip.start(core.number) } {
            Ok(()) => core.channel = Some(channel),
            Err(error) => {
                channel.close(chip.bus());
                return Err(error);
            }
        }
        Ok(())
    }

    /// Runs a launch on all its cores, or on none.
    fn begin(&mut self, launch: &mut Launch, engine: &mut Engine) {
        let started = launch.cores.clone().try_for_each(|place| self.start(place, engine));
        let bus = self.chip.bus();
        launch.begin(bus);
        if let Err(error) = started {
            return launch.fail(error);
        }
        for place in launch.cores.clone() {
            let core = &mut self.cores[place];
            core.channel.iter_mut().for_each(|channel| channel.post(bus, &launch.order(place)));
            core.shift = Some(Shift::new(core.number, bus.now()));
        }
    }

    /// Looks after a launch that has begun, and says whether anything happened.
    fn tend(&mut self, launch: &mut Launch, engine: &mut Engine) -> bool {
        let (mut busy, places) = (false, launch.cores.clone());
        let times = (self.chip.bus().now(), self.settings.patience);
        let mut is_lost = false;
        let mut cx = Context { bus: self.chip.bus(), engine, store: &self.store, launch };
        for Core { channel, shift, .. } in &mut self.cores[places.clone()] {
            let Some(shift) = shift else { continue };
            if let Some(channel) = channel {
                let heard = shift.hear(channel, &mut cx).and_then(|has_news| {
                    busy |= has_news;
                    if shift.is_running() { shift.check(channel, times, &cx) } else { Ok(()) }
                });
                if let Err(error) = heard {
                    cx.launch.fail(error);
                    is_lost = true;
                }
            }
            busy |= shift.collect(channel.as_mut(), &mut cx);
        }
        // The other cores could wait for the lost one for ever.
        if is_lost {
            for core in &mut self.cores[places] {
                if let Some(shift) = core.shift.as_mut().filter(|shift| shift.is_running()) {
                    shift.abandon(engine);
                    if let Err(cause) = core.stop(&mut *self.chip) {
                        // It may go on writing anywhere, so the rank cannot go on.
                        launch.comm.mpi().runtime().abort(1, &alloc::format!("{cause}"));
                    }
                }
            }
        }
        busy
    }
}

impl Core {
    fn stop(&mut self, chip: &mut dyn Chip) -> Result<()> {
        let Some(channel) = self.channel.take() else { return Ok(()) };
        chip.stop(self.number).inspect(|()| channel.close(chip.bus()))
    }
}

impl Device for Station {
    fn poll(&mut self, engine: &mut Engine) -> bool {
        let (mut busy, mut taken) = (false, [false; CORES as usize]);
        let mut launches = core::mem::take(&mut self.launches);
        launches.retain_mut(|launch| {
            if !launch.has_begun && !taken[launch.cores.clone()].contains(&true) {
                self.begin(launch, engine);
            }
            busy |= launch.has_begun && self.tend(launch, engine);
            let cores = &mut self.cores[launch.cores.clone()];
            if !launch.has_begun || !cores.iter().flat_map(|it| &it.shift).all(Shift::is_over) {
                taken[launch.cores.clone()].fill(true);
                return true;
            }
            cores.iter_mut().for_each(|core| core.shift = None);
            launch.end(self.chip.bus(), engine);
            busy = true;
            false
        });
        self.launches = launches;
        busy
    }

    fn sleep_limit(&self) -> Option<Duration> {
        (!self.launches.is_empty()).then_some(LONGEST_SLEEP)
    }

    fn stop(&mut self) {
        for core in &mut self.cores {
            // A core that is idle writes nothing. One that is not could outlast its kernel's buffers.
            if let (Err(cause), Some(launch)) = (core.stop(&mut *self.chip), self.launches.first())
            {
                launch.comm.mpi().runtime().abort(1, &alloc::format!("{cause}"));
            }
        }
    }
}

impl Drop for Station {
    fn drop(&mut self) {
        self.stop();
        if self.store.lends_msmc() {
            self.chip.keep_msmc();
        }
    }
}

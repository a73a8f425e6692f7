//! A rank's DSP cores, its DSP memory, and its queue of kernels.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::any::Any;
use core::mem;
use core::ptr::NonNull;
use core::time::Duration;

use k2mpi_btl::RdmaCounters;
use k2mpi_bus::PhysicalAddress;
use k2mpi_core::pml::{Device, Engine, RequestId};
use k2mpi_core::{Comm, Mpi, Request, Result, Runtime, ensure, error};
use k2mpi_k2h::dsp::{CORES, Memory, Settings};

use crate::DmaMemory;
use crate::channel::{self, CoreChannel};
use crate::chip::{Chip, LazyContext};
use crate::core_run::{CoreRun, RunEnv};
use crate::dependencies::Dependencies;
use crate::extension::Extension;
use crate::heap::DspHeap;
use crate::launch::{Launch, Offload};
use crate::layout::MAX_LAUNCHES;
use crate::queued::{Action, Queued};

/// A core cannot wake a rank, so a rank with kernels pending polls at least this often.
const LONGEST_SLEEP: Duration = Duration::from_micros(500);

/// The state of a rank's DSPs. The PML owns it as its device, so each function here takes the rank
/// and looks the context up.
pub struct DspContext {
    pub(crate) chip: Box<dyn Chip>,
    settings: Settings,
    pub(crate) heap: DspHeap,
    pub(crate) cores: Vec<Core>,
    /// Queued and running kernels, oldest first. Each begins once its dependencies have completed
    /// and no earlier one shares a core with it.
    pub(crate) launches: Vec<Launch>,
    /// The number of the last kernel that began.
    serial: u32,
    pub(crate) messages: Vec<Queued>,
    /// What has ended since the program last polled. The progress thread may not drop it, since it
    /// may hold the last reference to a communicator.
    ended: (Vec<Launch>, Vec<Queued>),
    pub(crate) extension: Option<(Box<dyn Extension>, &'static dyn Runtime)>,
}

pub(crate) struct Core {
    pub number: u8,
    /// The channel's memory, which is allocated when the core first starts.
    rings: Option<DmaMemory>,
    /// Present while the core runs the image.
    pub channel: Option<CoreChannel>,
    pub run: Option<CoreRun>,
    /// When that run began, until the profile has been told of its end.
    began: Option<Duration>,
    /// How often it has been started.
    starts: u32,
}

impl DspContext {
    /// How many cores the rank has.
    pub fn cores(mpi: Mpi) -> Result<usize> {
        Self::with_context(mpi, |this, _| Ok(this.cores.len()))
    }

    /// Allocates a block that the cores can see. It shares no cache line with another.
    pub fn allocate(mpi: Mpi, bytes: usize, kind: Memory) -> Result<NonNull<u8>> {
        Self::with_context(mpi, |this, engine| {
            let memory = this.heap.take((&mut *this.chip, engine), bytes, kind)?;
            this.heap.add(memory);
            Ok(memory.cpu())
        })
    }

    /// Frees a block from [`DspContext::allocate`], unless a kernel is using it.
    pub fn free(mpi: Mpi, start: *const u8) -> Result<()> {
        Self::with_context(mpi, |this, engine| this.remove(engine, start, false))
    }

    /// Registers contiguous memory that the program has mapped itself, such as CMEM's, as a block.
    ///
    /// # Safety
    /// The bytes must be at `physical`, and coherent there, until [`DspContext::deregister`].
    pub unsafe fn register(mpi: Mpi, bytes: (NonNull<u8>, usize), physical: u64) -> Result<()> {
        let physical = PhysicalAddress(physical);
        // SAFETY: the caller's promise.
        Self::with_context(mpi, |this, engine| unsafe {
            this.heap.register((&mut *this.chip, engine), bytes, physical)
        })
    }

    /// Deregisters such a block, unless a kernel is using it.
    pub fn deregister(mpi: Mpi, start: *const u8) -> Result<()> {
        Self::with_context(mpi, |this, engine| this.remove(engine, start, true))
    }

    /// The bytes that the rank's hlink and srio BTLs have moved, with and without a copy.
    pub fn traffic(mpi: Mpi) -> RdmaCounters {
        let counters = |engine: &mut Engine| Some(engine.dma_btls().next()?.counters());
        mpi.with_engine(counters).unwrap_or_default()
    }

    /// Queues a kernel, whose messages are on `comm`, to start `after` those requests.
    ///
    /// # Safety
    /// From their end until that of the kernel's request, nothing but the kernels before and after
    /// it may write the operands, or read those that are written.
    pub unsafe fn offload(
        comm: &Comm,
        offload: &Offload,
        mut after: Vec<Request>,
    ) -> Result<Request> {
        comm.mpi().request(|engine| {
            Self::with_context_in(engine, |this, engine| {
                let mut launch =
                    Launch::new(offload, this.cores.len(), comm, (&this.heap, engine))?;
                launch.dependencies = Dependencies::new(&mut after, engine);
                let request = launch.request;
                this.launches.push(launch);
                this.poll(engine);
                Ok(request)
            })
        })
    }

    /// Fails if [`DspContext::offload`] would, and starts nothing.
    pub(crate) fn check(comm: &Comm, offload: &Offload) -> Result<()> {
        Self::with_context(comm.mpi(), |this, engine| {
            let launch = Launch::new(offload, this.cores.len(), comm, (&this.heap, engine))?;
            engine.detach(launch.request);
            engine.end_device_work(launch.request, Default::default());
            Ok(())
        })
    }

    /// Queues `action` on `comm`, to start `after` those requests.
    pub fn queue(comm: &Comm, action: Action, mut after: Vec<Request>) -> Result<Request> {
        match action {
            Action::Send(_, to) => comm.check_send(to)?,
            Action::Receive(_, from) => comm.check_receive(from)?,
            Action::Join => {}
        }
        comm.mpi().request(|engine| {
            Self::with_context_in(engine, |this, engine| {
                let queued =
                    Queued::new(action, Dependencies::new(&mut after, engine), comm, engine);
                let request = queued.request;
                this.messages.push(queued);
                this.poll(engine);
                Ok(request)
            })
        })
    }

    fn with_context<T>(
        mpi: Mpi,
        work: impl FnOnce(&mut Self, &mut Engine) -> Result<T>,
    ) -> Result<T> {
        mpi.with_engine(|engine| Self::with_context_in(engine, work))
    }

    /// Runs `work` on the rank's context, which is created on first use.
    pub(crate) fn with_context_in<T>(
        engine: &mut Engine,
        work: impl FnOnce(&mut Self, &mut Engine) -> Result<T>,
    ) -> Result<T> {
        fn find<D: Device>(device: &mut Option<Box<dyn Device>>) -> Option<&mut D> {
            (device.as_deref_mut()? as &mut dyn Any).downcast_mut()
        }
        engine.with_device(|device, engine| {
            if let Some(lazy) = find(device) {
                *device = Some(Box::new(Self::new(lazy)?));
            }
            let absent = || error!(UnsupportedOperation, "this rank has no DSPs: it is on no K2H");
            work(find(device).ok_or_else(absent)?, engine)
        })
    }

    fn new(LazyContext { settings, on_node, open }: &mut LazyContext) -> Result<Self> {
        let last = settings.cores.end.saturating_sub(1);
        ensure!(last < CORES, Other, "dsp_cores names DSP {last}, but they run from 0 to 7");
        let core =
            |number| Core { number, rings: None, channel: None, run: None, began: None, starts: 0 };
        Ok(Self {
            chip: open()?,
            cores: on_node.share_of(&settings.cores).map(core).collect(),
            settings: settings.clone(),
            heap: DspHeap::default(),
            launches: Vec::new(),
            serial: 0,
            messages: Vec::new(),
            ended: Default::default(),
            extension: None,
        })
    }

    fn remove(&mut self, engine: &mut Engine, start: *const u8, is_registered: bool) -> Result<()> {
        let verb = if is_registered { "registered" } else { "allocated" };
        let block = (self.heap.block(start, is_registered))
            .ok_or_else(|| error!(Base, "no block was {verb} for the DSPs at {start:p}"))?;
        ensure_no_kernel_uses((&self.launches, &self.cores), block)?;
        self.heap.remove((&mut *self.chip, engine), block);
        Ok(())
    }

    /// Starts the image on the rank's core number `index`, unless it is running already.
    fn start(&mut self, index: usize, engine: &mut Engine) -> Result<()> {
        let Self { chip, settings, heap, cores, .. } = self;
        let core = &mut cores[index];
        if core.channel.is_some() {
            return Ok(());
        }
        chip.claim(core.number)?;
        let rings = match core.rings {
            Some(rings) => rings,
            None => heap.take((&mut **chip, engine), channel::BYTES as usize, settings.channel)?,
        };
        let channel = CoreChannel::open(
            chip.bus(),
            *core.rings.insert(rings),
            core.number,
            settings.signal,
            chip.edma(core.number),
        );
        // SAFETY: opening the channel has given the core its address.
        match unsafe { chip.start(core.number) } {
            Ok(()) => (core.channel, core.starts) = (Some(channel), core.starts.wrapping_add(1)),
            Err(error) => {
                channel.close(chip.bus());
                return Err(error);
            }
        }
        Ok(())
    }

    /// Runs a launch on all its cores, or on none.
    fn begin(&mut self, launch: &mut Launch, engine: &mut Engine) {
        launch.has_begun = true;
        if !self.is_posted(launch) {
            let started = launch.cores.clone().try_for_each(|index| self.start(index, engine));
            launch.clean(self.chip.bus(), &[]);
            if let Err(error) = started {
                return launch.fail(error);
            }
            self.post(launch, 0);
        }
        let now = self.chip.bus().now();
        for core in &mut self.cores[launch.cores.clone()] {
            (core.run, core.began) = (Some(CoreRun::new(core.number, now)), Some(now));
        }
    }

    /// Whether the launch's cores have its command, and have not been stopped since.
    fn is_posted(&self, launch: &Launch) -> bool {
        let first = &self.cores[launch.cores.start];
        first.channel.is_some() && launch.posted_in == Some(first.starts)
    }

    fn post(&mut self, launch: &mut Launch, follows: u32) {
        self.serial = self.serial.wrapping_add(1).max(1);
        let cores = &mut self.cores[launch.cores.clone()];
        let channels = cores.iter().flat_map(|it| &it.channel).map(CoreChannel::address);
        launch.introduce((self.serial, follows), channels);
        launch.posted_in = Some(cores[0].starts);
        for (index, channel) in
            launch.cores.clone().zip(cores.iter_mut().flat_map(|it| &mut it.channel))
        {
            channel.post(self.chip.bus(), &launch.command(index));
        }
    }

    /// Posts a launch that waits only for `earlier` ones on the very same cores. The cores then start
    /// it by themselves, and the rank catches up with them later.
    fn post_ahead(&mut self, launch: &mut Launch, earlier: &[Launch]) {
        // A kernel that ended just as it timed out would let the next one start, and so run twice.
        if self.settings.timeout.is_some() || launch.has_begun || self.is_posted(launch) {
            return;
        }
        let cores = &launch.cores;
        let ahead =
            earlier.iter().filter(|it| it.cores.start < cores.end && cores.start < it.cores.end);
        let ahead = Vec::from_iter(ahead.take(MAX_LAUNCHES));
        let mut runs = self.cores[cores.clone()].iter().flat_map(|it| &it.run);
        // A message may be arriving in one of its buffers, which cannot be cleaned meanwhile.
        if let Some(last) = ahead.last().filter(|_| ahead.len() < MAX_LAUNCHES)
            && ahead.iter().all(|it| it.cores == *cores && self.is_posted(it))
            && launch.dependencies.have_succeeded()
            && !runs.any(CoreRun::has_messages)
        {
            launch.clean(self.chip.bus(), &ahead);
            self.post(launch, last.serial());
        }
    }

    /// Makes progress on a launch that has begun, and says whether anything happened.
    fn progress(&mut self, launch: &mut Launch, engine: &mut Engine) -> bool {
        let (mut busy, indices) = (false, launch.cores.clone());
        let times = (self.chip.bus().now(), self.settings.timeout);
        let mut has_failed = false;
        let chip = &*self.chip;
        let mut env = RunEnv { chip, bus: chip.bus(), engine, heap: &mut self.heap, launch };
        for Core { channel, run, .. } in &mut self.cores[indices.clone()] {
            let Some(run) = run else { continue };
            if let Some(channel) = channel {
                let polled = run.poll_events(channel, &mut env).and_then(|has_events| {
                    busy |= has_events;
                    if run.is_running { run.check(channel, times, &env) } else { Ok(()) }
                });
                if let Err(error) = polled {
                    env.launch.fail(error);
                    has_failed = true;
                }
            }
            busy |= run.collect(channel.as_mut(), &mut env);
        }
        // Stop the kernel's other cores too, since they could wait for the failed one for ever, in
        // this kernel or before the next.
        if has_failed {
            for core in &mut self.cores[indices.clone()] {
                core.run
                    .iter_mut()
                    .filter(|run| run.is_running)
                    .for_each(|run| run.abandon(engine));
                if let Err(cause) = core.stop(&mut *self.chip) {
                    launch.abort(&cause);
                }
            }
        }
        for Core { number, run, began, .. } in &mut self.cores[indices] {
            if let Some(run) = run.as_ref().filter(|it| !it.is_running)
                && let Some(began) = began.take()
            {
                let time = self.chip.bus().now() - began;
                self.chip.record_kernel(&launch.kernel, *number, time, run.cycles);
            }
        }
        busy
    }

    /// Makes progress on a launch, which may begin if its cores `are_free`. Returns whether anything
    /// happened, and whether the launch has ended.
    fn advance(
        &mut self,
        launch: &mut Launch,
        are_free: bool,
        engine: &mut Engine,
    ) -> (bool, bool) {
        if !launch.has_begun {
            if !launch.dependencies.poll(engine) {
                return (false, false);
            }
            let name = format_args!("the kernel {}", launch.kernel);
            if let Some(refusal) = launch.dependencies.refusal(name) {
                engine.end_device_work(launch.request, refusal);
                return (true, true);
            }
            if !are_free {
                return (false, false);
            }
            self.begin(launch, engine);
        }
        let busy = self.progress(launch, engine);
        let cores = &mut self.cores[launch.cores.clone()];
        if !cores.iter().flat_map(|it| &it.run).all(CoreRun::is_over) {
            return (busy, false);
        }
        for run in cores.iter_mut().filter_map(|core| core.run.take()) {
            run.close(&*self.chip, &mut self.heap, engine);
        }
        launch.end(self.chip.bus(), engine);
        (true, true)
    }

    fn poll_launches(&mut self, engine: &mut Engine) -> bool {
        let (mut busy, mut taken) = (false, [false; CORES as usize]);
        let (mut launches, mut ended) =
            (mem::take(&mut self.launches), mem::take(&mut self.ended.0));
        ended.extend(launches.extract_if(.., |launch| {
            let taken = &mut taken[launch.cores.clone()];
            let (has_moved, has_ended) = self.advance(launch, !taken.contains(&true), engine);
            busy |= has_moved;
            if !has_ended {
                taken.fill(true);
            }
            has_ended
        }));
        for index in 1..launches.len() {
            let (earlier, rest) = launches.split_at_mut(index);
            self.post_ahead(&mut rest[0], earlier);
        }
        (self.launches, self.ended.0) = (launches, ended);
        busy
    }

    fn poll_messages(&mut self, engine: &mut Engine) -> bool {
        let mut busy = false;
        self.ended.1.extend(self.messages.extract_if(.., |message| {
            let was_started = message.started.is_some();
            let has_ended = message
                .poll(engine)
                .map(|it| engine.end_device_work(message.request, it))
                .is_some();
            busy |= has_ended || message.started.is_some() != was_started;
            has_ended
        }));
        busy
    }
}

pub(crate) fn ensure_no_kernel_uses(
    (launches, cores): (&[Launch], &[Core]),
    block: DmaMemory,
) -> Result<()> {
    let is_user = |launch: &&Launch| {
        let mut runs = cores[launch.cores.clone()].iter().flat_map(|core| &core.run);
        launch.uses(block) || runs.any(|run| run.uses(block))
    };
    launches.iter().find(is_user).map_or(Ok(()), |Launch { kernel, .. }| {
        Err(error!(Buffer, "the kernel {kernel} is still using the block at {:p}", block.cpu()))
    })
}

impl Core {
    fn stop(&mut self, chip: &mut dyn Chip) -> Result<()> {
        let Some(channel) = self.channel.take() else { return Ok(()) };
        chip.stop(self.number).inspect(|()| channel.close(chip.bus()))
    }
}

impl Device for DspContext {
    fn poll(&mut self, engine: &mut Engine) -> bool {
        let busy = self.lend(engine).is_some_and(|(it, mut services)| it.poll(&mut services));
        let busy = busy | self.poll_launches(engine) | self.poll_messages(engine);
        if !engine.is_in_background() {
            self.ended = Default::default();
        }
        busy
    }

    fn sleep_limit(&self) -> Option<Duration> {
        let Self { launches, messages, ended, .. } = self;
        let work = launches.len() + messages.len() + ended.0.len() + ended.1.len();
        (work > 0 || self.extension.as_ref().is_some_and(|it| it.0.has_work()))
            .then_some(LONGEST_SLEEP)
    }

    fn cancel(&mut self, request: RequestId) {
        self.extension.iter_mut().for_each(|it| it.0.cancel(request));
        let Some(queued) = self.messages.iter_mut().find(|it| it.request == request) else {
            return;
        };
        match queued.action {
            Action::Join => {
                queued.dependencies.pending().to_vec().into_iter().for_each(|it| self.cancel(it))
            }
            _ => queued.must_cancel = true,
        }
    }

    fn stop(&mut self) {
        self.extension.iter_mut().for_each(|(it, runtime)| it.stop(&mut *self.chip, *runtime));
        for core in &mut self.cores {
            // An idle core writes nothing, but a busy one that cannot be stopped could outlive its
            // kernel's buffers.
            if let (Err(cause), Some(launch)) = (core.stop(&mut *self.chip), self.launches.first())
            {
                launch.abort(&cause);
            }
        }
    }
}

impl Drop for DspContext {
    fn drop(&mut self) {
        self.stop();
        if self.heap.has_msmc_blocks() {
            self.chip.keep_msmc();
        }
    }
}

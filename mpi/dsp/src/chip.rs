//! What a platform supplies so that a rank can use the DSPs, and how it installs that.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::any::Any;
use core::ops::Range;
use core::time::Duration;

use k2mpi_bus::{Bus, DmaMemory, DmaPool};
use k2mpi_core::pml::{Device, Engine};
use k2mpi_core::{Mpi, Result, error};
use k2mpi_k2h::dsp::Settings;
use k2mpi_k2h::dsp_edma::DspEdma;
use k2mpi_k2h::endpoint::Stream;
use k2mpi_k2h::plan::{NodeId, SrioPlan};

use crate::DspContext;

/// A rank's SoC, and its way to start and stop DSP cores.
///
/// # Safety
/// The lease and the MSMC SRAM must be the rank's alone and stay mapped: the lease for the life of
/// the process, and the SRAM until the chip is dropped. A claimed core must be the rank's alone.
/// The DSP image must write only the memory that it is given.
pub unsafe trait Chip: Send {
    /// The SoC's bus. The DSPs' registers need to work only once a core has been claimed.
    fn bus(&self) -> &dyn Bus;

    /// The rank's part of the DMA arena, which it shares with its BTLs.
    fn lease(&self) -> Range<u32>;

    /// The node's pool of further DMA memory, for a rank that has no BTL to allocate through.
    ///
    /// # Safety
    /// Only such a rank may call this, and only once.
    unsafe fn pool(&self) -> Box<dyn DmaPool>;

    /// Takes the rank's part of the MSMC SRAM.
    fn take_msmc(&mut self) -> Result<DmaMemory<'_>>;

    /// Keeps the SRAM mapped until the process exits, because the program still holds blocks of it.
    fn keep_msmc(&mut self) {}

    /// Makes sure that the bus can clean and invalidate memory that the program has mapped itself.
    ///
    /// # Safety
    /// It must stay mapped until [`Chip::deregister`], or until the chip is dropped.
    unsafe fn register(&mut self, _memory: DmaMemory<'_>) -> Result<()> {
        Ok(())
    }

    /// Undoes [`Chip::register`].
    fn deregister(&mut self, _memory: DmaMemory<'_>) {}

    /// Makes a core this rank's, and leaves it stopped. Fails if another program is using it.
    fn claim(&mut self, core: u8) -> Result<()>;

    /// The EDMA channels that go with a claimed core, unless the rank could not stop them.
    fn edma(&self, core: u8) -> Option<DspEdma>;

    /// Runs the job's DSP image from its entry point, on a core that has just been claimed.
    ///
    /// # Safety
    /// The core's IPC flags must hold the address of a channel that no other core uses.
    unsafe fn start(&mut self, core: u8) -> Result<()>;

    /// Stops a core that was started, and its EDMA. Unless this fails, neither writes afterwards.
    fn stop(&mut self, core: u8) -> Result<()>;

    /// Writes whole lines that a kernel has printed to the rank's standard output.
    fn print(&self, lines: &[u8]);

    /// Describes an address in the image's code: its function and source line, if they are known.
    fn locate(&self, address: u32) -> String {
        alloc::format!("at {address:#X}")
    }

    /// Tells the profile that a kernel has just ended on a core, after running for `time`. The core
    /// has counted `cycles`, or 0 if it was stopped.
    fn record_kernel(&self, _kernel: &str, _core: u8, _time: Duration, _cycles: u64) {}

    /// Lets the rank send requests to SRIO endpoints, and be woken by their doorbells.
    fn srio(&mut self) -> Result<SrioAccess>;

    /// Records whether an endpoint may write to the rank's memory, for whoever would reuse that
    /// after the rank has died.
    fn note_stream(&mut self, _stream: Stream, _is_running: bool) -> Result<()> {
        Ok(())
    }
}

/// What a rank needs in order to reach the topology's endpoints.
pub struct SrioAccess {
    /// The node's routes.
    pub plan: SrioPlan,
    /// The endpoints' names.
    pub endpoints: Vec<String>,
    /// The number that the first of them has in the plan.
    pub first_endpoint: NodeId,
    /// The LSU in which the rank has a share.
    pub lsu: u8,
    /// How long an endpoint may be cut off before the calls that need it fail.
    pub patience: Duration,
    /// Whether an endpoint, or a node on the way to it, may be switched on at any later time.
    pub awaits_boot: bool,
}

impl SrioAccess {
    /// That of a node with this `plan`. The last `endpoints` of the `names` are the endpoints'.
    pub fn new(
        plan: Option<&SrioPlan>,
        (names, endpoints): (&[String], u16),
        lsu: u8,
        patience: Duration,
    ) -> Result<Self> {
        let plan =
            plan.ok_or_else(|| error!(Other, "the topology gives this node no SRIO link"))?;
        let (nodes, endpoints) = names.split_at(names.len() - usize::from(endpoints));
        let first_endpoint = NodeId(nodes.len() as u16);
        Ok(Self {
            plan: plan.clone(),
            endpoints: endpoints.into(),
            first_endpoint,
            lsu,
            patience,
            awaits_boot: false,
        })
    }
}

/// A rank's position among the ranks of its node, which decides its share of the cores.
#[derive(Clone, Copy, Debug)]
pub struct RankOnNode {
    /// The rank's index on its node.
    pub local_rank: usize,
    /// The number of ranks on the node.
    pub local_size: usize,
}

impl RankOnNode {
    /// The rank's equal share of `cores`. It may be empty if there are more ranks than cores.
    pub(crate) fn share_of(self, cores: &Range<u8>) -> Range<u8> {
        let bound =
            |rank: usize| cores.start + (cores.len() * rank).div_ceil(self.local_size) as u8;
        bound(self.local_rank)..bound(self.local_rank + 1)
    }
}

/// The PML's device until the program first needs a [`DspContext`].
pub(crate) struct LazyContext {
    pub settings: Settings,
    pub on_node: RankOnNode,
    pub open: Box<dyn FnMut() -> Result<Box<dyn Chip>> + Send>,
}

impl Device for LazyContext {
    fn poll(&mut self, _: &mut Engine) -> bool {
        false
    }

    fn sleep_limit(&self) -> Option<Duration> {
        None
    }

    fn stop(&mut self) {}
}

/// Makes the DSPs available to a rank. `open` is called when they are first needed, and again at
/// each later use until it succeeds.
pub fn install(
    mpi: Mpi,
    settings: Settings,
    on_node: RankOnNode,
    open: impl FnMut() -> Result<Box<dyn Chip>> + Send + 'static,
) -> Result<()> {
    let lazy = Box::new(LazyContext { settings, on_node, open: Box::new(open) });
    mpi.with_engine(|engine| {
        engine.with_device(|device, _| {
            *device = Some(lazy);
            Ok(())
        })
    })
}

/// Whether [`install`] has been called for this rank.
pub fn is_installed(mpi: Mpi) -> bool {
    let is_ours = |device: &dyn Any| device.is::<LazyContext>() || device.is::<DspContext>();
    let look = |engine: &mut Engine| {
        engine.with_device(|device, _| Ok(device.as_deref().is_some_and(|it| is_ours(it))))
    };
    mpi.with_engine(look) == Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_core_goes_to_one_rank_and_the_first_rank_always_has_one() {
        for (cores, local_size) in [0..8, 2..7]
            .into_iter()
            .flat_map(|cores| (1..=12).map(move |local_size| (cores.clone(), local_size)))
        {
            let share = |local_rank| RankOnNode { local_rank, local_size }.share_of(&cores);
            let shares: Vec<_> = (0..local_size).map(share).collect();
            assert!(shares.iter().cloned().flatten().eq(cores.clone()), "{shares:?}");
            assert!(shares.iter().all(|it| it.len().abs_diff(cores.len() / local_size) <= 1));
            assert!(!shares[0].is_empty());
        }
    }
}

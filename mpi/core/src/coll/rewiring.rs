//! How a communicator's collectives follow the fabric's routes when those are repaired.
//!
//! Ranks learn of new routes at different times, but all must build a call from the same
//! [`Wiring`]. Trees for old routes still give the right result, only more slowly. So each rank keeps
//! its wiring until a *check*: an extra short allreduce, in which all show that they have the same
//! new routes.
//!
//! A check follows a blocking barrier or allreduce, for which all ranks have met anyway. It is due
//! after a number of calls that the last check has agreed on, so that all ranks make it together
//! even if their buffers differ.
//!
//! A reduction that may round keeps the first plan's trees, so that no failure changes its bits.

use alloc::boxed::Box;
use core::iter::successors;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use k2mpi_btl::network::Network;
use once_cell::race::OnceBox;

use super::fabric::{Fabric, Wiring};
use super::{Collective, Schedule};
use crate::comm::buffer_of;
use crate::{Comm, Datatype, Mpi, Op, Reduction, Result};

/// The blocking calls before a communicator's first check, and after one that finds routes changing.
const FIRST_INTERVAL: usize = 32;

/// Otherwise checks are about so many bytes of calls apart, within these numbers of calls. They then
/// add about a thousandth to the time.
const BYTES_PER_CHECK: u64 = 16 << 20;
const LEAST_INTERVAL: u64 = 4;
const MOST_INTERVAL: u64 = 1024;

/// Every wiring that a communicator has had. A call in flight may still need an old one.
pub(super) struct Wirings {
    first: Version,
    /// The blocking calls since the last check, how many make the next one due, and their KiB. Only
    /// one thread at a time is in a collective.
    calls: AtomicUsize,
    interval: AtomicUsize,
    kibibytes: AtomicUsize,
}

struct Version {
    wiring: Wiring,
    next: OnceBox<Self>,
}

impl Wirings {
    /// `wiring` is on the first plan's routes.
    pub fn new(mpi: Mpi, wiring: Wiring) -> Self {
        let (first, interval) = (Version { wiring, next: OnceBox::new() }, FIRST_INTERVAL.into());
        let this = Self { first, calls: 0.into(), interval, kibibytes: 0.into() };
        if let Some(network) = mpi.runtime().network_at_launch() {
            this.move_to(mpi, network);
        }
        this
    }

    fn move_to(&self, mpi: Mpi, network: &'static Network) {
        let fabric = mpi.extension::<Fabric>().expect("the communicator is on it");
        let Version { wiring, next } = self.latest();
        let wiring = wiring.moved_to(fabric.with_network(mpi, network));
        next.get_or_init(|| Box::new(Version { wiring, next: OnceBox::new() }));
    }

    fn versions(&self) -> impl Iterator<Item = &Version> {
        successors(Some(&self.first), |it| it.next.get())
    }

    fn latest(&self) -> &Version {
        self.versions().last().unwrap_or(&self.first)
    }

    /// The wiring for a new `call`.
    pub fn for_call(&self, call: &Collective) -> &Wiring {
        let is_first =
            self.first.next.get().is_none() || call.reduction().is_some_and(Reduction::may_round);
        if is_first { &self.first.wiring } else { &self.latest().wiring }
    }

    /// The wiring that has this [version](Wiring::version).
    pub fn get(&self, version: usize) -> Option<&Wiring> {
        self.versions().nth(version).map(|it| &it.wiring)
    }

    /// Counts a blocking call whose arguments have passed their checks.
    #[inline]
    pub fn count_call(&self) {
        self.calls.store(self.calls.load(Relaxed).saturating_add(1), Relaxed);
    }

    /// Counts the data of a call that may be long.
    pub fn count_bytes(&self, call: &Collective) {
        let more = call.vector().map_or(0, |it| it.1 >> 10);
        self.kibibytes.store(self.kibibytes.load(Relaxed).saturating_add(more), Relaxed);
    }

    /// Whether a check is to follow `call`.
    #[inline]
    pub fn is_check_due(&self, call: &Collective) -> bool {
        self.calls.load(Relaxed) >= self.interval.load(Relaxed)
            && match call {
                Collective::Allreduce { recv, .. } => recv.size() > 0,
                call => matches!(call, Collective::Barrier),
            }
    }

    /// Makes a check, and returns whether the wiring has changed. This is collective.
    #[cold]
    pub fn check(&self, comm: &Comm) -> Result<bool> {
        let mpi = comm.mpi();
        let latest = mpi.runtime().latest_network();
        let digest = latest.map_or(u32::MAX, |it| it.0);
        let kibibytes = u32::try_from(self.kibibytes.swap(0, Relaxed)).unwrap_or(u32::MAX);
        let mut maxima = [digest, !digest, kibibytes];
        allreduce_max(comm, &mut maxima)?;

        let [highest, not_lowest, kibibytes] = maxima;
        let (calls, are_agreed) = (self.calls.swap(0, Relaxed) as u64, highest == !not_lowest);
        let interval = calls.saturating_mul(BYTES_PER_CHECK >> 10) / u64::from(kibibytes.max(1));
        let most = if are_agreed { MOST_INTERVAL } else { FIRST_INTERVAL as u64 };
        self.interval.store(interval.clamp(LEAST_INTERVAL, most) as usize, Relaxed);

        let current = self.latest().wiring.network();
        let Some((_, network)) = latest.filter(|it| are_agreed && !ptr::eq(it.1, current)) else {
            return Ok(false);
        };
        self.move_to(mpi, network);
        Ok(true)
    }
}

/// Replaces each of `values` by its maximum over the ranks, by an algorithm that needs no wiring.
fn allreduce_max(comm: &Comm, values: &mut [u32]) -> Result<()> {
    let reduction = Reduction::new(&Op::MAX, &Datatype::UINT32_T)?;
    // SAFETY: the values are of that datatype, and are lent only for this blocking run.
    let schedule = unsafe {
        let call = Collective::Allreduce { send: None, recv: buffer_of(values), reduction };
        Schedule::new(&call, &comm.team())
    }?;
    comm.run_blocking(&schedule)
}

//! Starts the node's one rank: opens its BTLs, and gives the core a bare-metal `Runtime`.

use alloc::boxed::Box;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::ops::Range;
use core::time::Duration;

use k2mpi_boot::{Manifest, Phase};
use k2mpi_btl::{Btl, Loopback};
use k2mpi_core::{Config, Identity, Mpi, Peer, Result, Runtime, ThreadLevel, ensure, error};
use k2mpi_fabric::{Fabric, Job};
use k2mpi_k2h::{Lease, Resources};

use crate::owner::{self, Stage};
use crate::{Soc, clock, rdma};

/// The rank's shares of the node. The bootstrap has the next one.
pub const SHARES: Range<u8> = 0..62;

/// No link wakes a sleeping core, so a wait spins for a while first.
const SPIN: Duration = Duration::from_micros(500);

/// How soon a rank that waits for others to boot says so. The interval then doubles.
const REMINDER: Duration = Duration::from_secs(5);

/// Waits for the other ranks to boot, however long they take, and starts this one.
///
/// # Safety
/// That of [`Mpi::start`]: there are no threads, so it holds unless the program makes its own.
pub unsafe fn start_rank(threads: ThreadLevel) -> Result<Mpi> {
    let (manifest, stage) = owner::with(|owner| (owner.manifest, owner.stage));
    ensure!(stage == Stage::Booted, Other, "MPI has been started before");
    owner::with(|owner| owner.stage = Stage::Started);

    let rank = manifest.rank().expect("the program only runs on a node that has a rank");
    let mut btls: Vec<Box<dyn Btl>> = vec![Box::new(Loopback::new(Peer(rank)))];
    if manifest.ranks.len() > 1 {
        btls.push(Box::new(fabric(manifest, rank)?));
    }
    let runtime = Box::new(BareMetal { manifest, rank });
    // SAFETY: the caller's promise. The interrupt never calls MPI.
    unsafe { Mpi::start(runtime, btls, Config::default(), threads) }
}

fn fabric(manifest: &Manifest, rank: u32) -> Result<Fabric<Soc>> {
    let resources =
        Resources::of(SHARES, &manifest.board).map_err(|cause| error!(Other, "{cause}"))?;
    // SAFETY: these are the rank's, which starts once. The DSPs take their memory from the fabric.
    let lease = unsafe { Lease::new(Soc, resources) };
    // Wait for the snoop tests, or the BTL would maintain the caches for masters that do snoop.
    owner::await_ports();
    let fabric = Fabric::open_without_rdma(
        lease,
        &manifest.plan,
        Job { rank, nodes: &manifest.ranks },
        manifest.transports.clone(),
    )
    .map_err(|cause| error!(Other, "{cause}"))?;
    // SAFETY: as for the lease.
    let fabric = unsafe { rdma::add_if_linked(fabric) };
    Ok(fabric.with_node_names(manifest.names.clone()).on_warning(|warning| owner::warn(warning)))
}

struct BareMetal {
    manifest: &'static Manifest,
    rank: u32,
}

impl BareMetal {
    fn remind(&self) {
        let missing: Vec<u32> = owner::with(|owner| owner.bootstrap().missing().collect());
        let Some(&first) = missing.first() else { return };
        let node = self.manifest.name(self.manifest.ranks[first as usize]);
        let others = match missing.len() - 1 {
            0 => "".into(),
            more => format!(" and {more} more"),
        };
        owner::warn(format_args!("waiting for rank {first} on {node}{others} to boot this job"));
    }
}

impl Runtime for BareMetal {
    fn identity(&self) -> Identity {
        let (size, node) = (self.manifest.ranks.len() as u32, self.manifest.plan.node);
        let (node, module) = (self.manifest.name(node).into(), self.manifest.module);
        Identity { rank: self.rank, size, program: 0, node, module }
    }

    fn modex(&self, blob: &[u8]) -> Result<Vec<Vec<u8>>> {
        owner::with(|owner| owner.bootstrap().publish(blob))
            .map_err(|cause| error!(Other, "{cause}"))?;
        let (mut since, mut reminder) = (clock::now(), REMINDER);
        loop {
            let modex =
                owner::with(|owner| owner.bootstrap().modex().filter(|_| !owner.is_repairing()));
            if let Some(modex) = modex {
                defmt::info!("rank {=u32} has met all {=usize} ranks", self.rank, modex.len());
                return Ok(modex);
            }
            if clock::now() - since >= reminder {
                self.remind();
                (since, reminder) = (clock::now(), reminder * 2);
            }
            owner::sleep(reminder);
        }
    }

    fn begin_finalize(&self) -> Result<()> {
        owner::with(|owner| owner.bootstrap().enter(Phase::Finalizing));
        Ok(())
    }

    fn all_finalizing(&self) -> Result<bool> {
        owner::with(|owner| {
            if owner.bootstrap().all_finalizing() {
                owner.stage = Stage::Finalized;
            }
            Ok(owner.stage == Stage::Finalized)
        })
    }

    fn now(&self) -> Duration {
        clock::now()
    }

    fn spin_time(&self) -> Duration {
        SPIN
    }

    fn sleep(&self, _ticket: u32, limit: Duration) {
        owner::sleep(limit);
    }

    fn warn(&self, message: &str) {
        owner::warn(message);
    }

    fn abort(&self, code: i32, cause: &str) -> ! {
        owner::fail(code, format_args!("rank {} aborted the job: {cause}", self.rank))
    }
}

//! Starts this core's rank: opens its BTLs, and gives MPI a bare-metal `Runtime`.
//!
//! The ranks of a node reach each other through the fabric's own rings, which lie in the arena.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::sync::atomic::Ordering;
use core::time::Duration;

use k2mpi_boot::{Bootstrap, Manifest};
use k2mpi_btl::{Btl, Loopback};
use k2mpi_core::{
    Identity, Mpi, NodeMemory, Peer, ProgressThread, Result, Runtime, ThreadLevel, ensure, error,
};
use k2mpi_fabric::{Fabric, Job};
use k2mpi_k2h::Lease;

use crate::console::announce;
use crate::program::{self, Stage};
use crate::thread::{self, Thread};
use crate::{Soc, clock, cores, node_memory, profile, rdma, settings, shared};

/// No link wakes a sleeping core, so a wait spins for a while first.
const SPIN: Duration = Duration::from_micros(500);

/// Waits for the other ranks to boot, however long they take, and starts this one.
///
/// # Safety
/// That of [`Mpi::start`]: there are no threads, so it holds unless the program makes its own.
pub unsafe fn start_rank(threads: ThreadLevel) -> Result<Mpi> {
    ensure!(program::stage() == Stage::Booted, Other, "MPI has been started before");
    program::enter(Stage::Started);

    let (manifest, rank) = (program::manifest(), program::rank());
    let mut btls: Vec<Box<dyn Btl>> = vec![Box::new(Loopback::new(Peer(rank)))];
    if manifest.ranks.len() > 1 {
        btls.push(Box::new(fabric(manifest, rank)?));
    }
    let thread = manifest.settings.progress_delay.map(|delay| Thread { delay });
    let runtime = Box::new(BareMetal { manifest, rank, thread });
    // SAFETY: the caller's promise. The platform's interrupts never call MPI.
    let mpi = unsafe { Mpi::start(runtime, btls, settings::config(&manifest.settings), threads) }?;
    if manifest.settings.explains_transports {
        mpi.explain_routes();
    }
    profile::attach(mpi);
    Ok(mpi)
}

fn fabric(manifest: &Manifest, rank: u32) -> Result<Fabric<Soc>> {
    let resources =
        manifest.resources(cores::number()).map_err(|cause| error!(Other, "{cause}"))?;
    // SAFETY: these are the rank's, which starts once. The DSPs take their memory from the fabric.
    let lease = unsafe { Lease::new(Soc, resources) };
    // Wait for the snoop tests, or the BTL would maintain the caches for masters that do snoop.
    let has_remote_peers = manifest.ranks.len() > cores::count();
    while has_remote_peers && !shared::node().are_ports_settled.load(Ordering::Acquire) {
        program::sleep(Bootstrap::<Soc>::PERIOD);
    }
    let fabric = Fabric::open_without_rdma(
        lease,
        &manifest.plan,
        Job { rank, nodes: &manifest.ranks },
        manifest.transports.clone(),
    )
    .map_err(|cause| error!(Other, "{cause}"))?;
    let fabric = rdma::add_if_linked(fabric);
    Ok(fabric.with_node_names(manifest.names.clone()).on_warning(|warning| program::warn(warning)))
}

struct BareMetal {
    manifest: &'static Manifest,
    rank: u32,
    thread: Option<Thread>,
}

impl Runtime for BareMetal {
    fn identity(&self) -> Identity {
        let (size, node) = (self.manifest.ranks.len() as u32, self.manifest.plan.node);
        let (node, module) = (self.manifest.name(node).into(), self.manifest.module);
        let program = self.manifest.program_of(self.rank).0 as u32;
        Identity { rank: self.rank, size, program, node, module }
    }

    fn modex(&self, blob: &[u8]) -> Result<Vec<Vec<u8>>> {
        Bootstrap::<Soc>::check_blob(blob).map_err(|cause| error!(Other, "{cause}"))?;
        let node = shared::node();
        // SAFETY: a rank starts once, and the copy is never freed.
        unsafe { node.blobs[cores::number()].set(blob.to_vec().leak()) };
        while node.modex.get().is_empty() {
            program::sleep(Bootstrap::<Soc>::PERIOD);
        }
        let modex = node.modex.get();
        defmt::info!("rank {=u32} has met all {=usize} ranks", self.rank, modex.len());
        Ok(modex.iter().map(|blob| blob.get().to_vec()).collect())
    }

    fn begin_finalize(&self) -> Result<()> {
        shared::node().finalizing.fetch_add(1, Ordering::Release);
        Ok(())
    }

    fn all_finalizing(&self) -> Result<bool> {
        let all = shared::node().all_finalizing.load(Ordering::Acquire);
        if all {
            program::enter(Stage::Finalized);
        }
        Ok(all)
    }

    fn create_memory(&self, len: usize) -> Result<Box<dyn NodeMemory>> {
        node_memory::create(len).ok_or_else(|| error!(NoMem, "the node has no {len} free bytes"))
    }

    fn open_memory(&self, name: [u32; 2]) -> Result<Box<dyn NodeMemory>> {
        ensure!(name[0] != 0, NoMem, "the node has no memory to share");
        // SAFETY: the core passes on only the name of memory that its creator still has open.
        Ok(unsafe { node_memory::open(name) })
    }

    fn now(&self) -> Duration {
        clock::now()
    }

    fn spin_time(&self) -> Duration {
        self.manifest.settings.spin_time.unwrap_or(SPIN)
    }

    fn yield_now(&self) {
        thread::yield_now();
    }

    fn arm(&self) -> u32 {
        thread::ticket()
    }

    fn sleep(&self, ticket: u32, limit: Duration) {
        thread::sleep(ticket, limit);
    }

    fn wake(&self) {
        thread::wake_sleepers();
    }

    fn progress_thread(&self) -> Option<&dyn ProgressThread> {
        self.thread.as_ref().map(|thread| thread as _)
    }

    fn inform(&self, message: &str) {
        announce(format_args!("k2mpi: {message}"));
    }

    fn warn(&self, message: &str) {
        program::warn(message);
    }

    fn abort(&self, code: i32, cause: &str) -> ! {
        program::abort(code, cause)
    }
}

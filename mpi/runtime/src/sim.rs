//! Waking ranks on virtual SoCs when a message arrives for them.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering, fence};
use std::time::Duration;

use k2mpi_fabric::Config;
use k2mpi_k2h::plan::{NodeId, NodePlan};
use k2mpi_k2h::{SHARES, arena};
use k2mpi_linux::{Doorbell, Doorbells, SharedMemory};
use k2mpi_linux_k2h::System;
use k2mpi_model::{Cluster, DmaAddress};

use k2mpi_node::RankLease;

use crate::control::{RankInfo, Simulator};

/// How long a rank sleeps if it will be woken. It must still poll, because another job's process
/// may be the one to land its bytes.
const LONGEST_SLEEP: Duration = Duration::from_millis(250);

/// If the job has a [`RankWaker`], registers the memory that this rank polls, and lets it sleep
/// longer.
pub(crate) fn wake_on_arrival(
    info: &RankInfo,
    plan: &NodePlan,
    lease: &RankLease,
    config: Config,
) -> io::Result<Config> {
    let waker = RankWaker::join(info.universe.simulator, lease.bus.system())?;
    let Some(waker) = waker else { return Ok(config) };
    waker.add(plan.node, lease.resources.memory.clone(), info.rank);
    // A diagonal peer writes into the relay memory of the neighbour between, through its other
    // port.
    for cable in plan.hyperlink.iter().flat_map(|plan| plan.ports.iter().flatten()) {
        let start = arena::relay_half(1 - cable.peer_port);
        waker.add(cable.peer, start..start + arena::RELAY_HALF_BYTES, info.rank);
    }
    Ok(Config { sleep_limit: LONGEST_SLEEP, ..config })
}

/// Ends a rank's sleep when bytes land in memory that it polls. Silicon has no such thing; it lets
/// hundreds of ranks share a few cores, by sleeping long and waking on time.
///
/// Any process that uses the model may be the one to land a write, so all of a job's processes
/// share a table of which rank polls which memory.
#[derive(Clone)]
pub struct RankWaker {
    doorbells: Doorbells,
    table: Arc<SharedMemory>,
}

/// The table's entry for one node. Zeros make an empty one.
#[repr(C)]
struct Listeners {
    count: AtomicU32,
    /// Room for the node's own ranks and those of two neighbours, at one share each.
    entries: [Listener; 3 * SHARES as usize],
}

/// A rank, and the offsets in the node's arena that it polls.
#[repr(C)]
struct Listener {
    rank: AtomicU32,
    start: AtomicU32,
    end: AtomicU32,
}

impl RankWaker {
    /// An empty table for a cluster of `nodes`. `doorbells` has one for each rank of the job.
    pub fn create(doorbells: Doorbells, nodes: usize) -> io::Result<Self> {
        let table = SharedMemory::create(nodes * size_of::<Listeners>(), None)?.into();
        Ok(Self { doorbells, table })
    }

    /// The table's descriptor, for [`Simulator::listeners`].
    pub fn descriptor(&self) -> u32 {
        self.table.as_fd().as_raw_fd().cast_unsigned()
    }

    /// Opens the job's table, and [watches](Self::watch) the cluster of `system`. Returns `None` if
    /// the job's ranks wake only by the clock.
    pub fn join(simulator: Option<Simulator>, system: &System) -> io::Result<Option<Self>> {
        let (Some(simulator @ Simulator { listeners: Some(table), .. }), Some(kernel)) =
            (simulator, system.stand_in())
        else {
            return Ok(None);
        };
        let table = SharedMemory::open(SharedMemory::find([simulator.process, table])?)?.into();
        let this = Self { doorbells: simulator.open_doorbells()?, table };
        this.watch(kernel.cluster());
        Ok(Some(this))
    }

    /// Makes this process wake the ranks whose memory its use of `cluster` writes to.
    pub fn watch(&self, cluster: &Cluster) {
        let bells: Vec<Doorbell> = (0..).map_while(|rank| self.doorbells.get(rank)).collect();
        let this = self.clone();
        cluster.watch(move |DmaAddress { node, offset }| {
            // Either the rank's last poll sees the bytes, or this sees its doorbell armed.
            fence(Ordering::SeqCst);
            let Listeners { count, entries } = &this.nodes()[node];
            for Listener { rank, start, end } in entries.iter().take(load(count) as usize) {
                if offset < load(end) && offset >= load(start) {
                    bells[load(rank) as usize].ring();
                }
            }
        });
    }

    /// Empties the table, once the ranks that it lists have exited.
    pub fn clear(&self) {
        for Listeners { count, entries } in self.nodes() {
            entries.iter().for_each(|entry| entry.end.store(0, Ordering::Relaxed));
            count.store(0, Ordering::Release);
        }
    }

    /// Records that `rank` polls `memory` in the arena of `node`.
    fn add(&self, node: NodeId, memory: Range<u32>, rank: u32) {
        let Listeners { count, entries } = &self.nodes()[usize::from(node.0)];
        let entry = &entries[count.fetch_add(1, Ordering::Relaxed) as usize];
        entry.rank.store(rank, Ordering::Relaxed);
        entry.start.store(memory.start, Ordering::Relaxed);
        // Until now the entry has matched no offset.
        entry.end.store(memory.end, Ordering::Release);
    }

    fn nodes(&self) -> &[Listeners] {
        let count = self.table.size() / size_of::<Listeners>();
        // SAFETY: the mapping starts a page and is this long, and any bytes are valid atomics.
        unsafe { std::slice::from_raw_parts(self.table.start().as_ptr().cast(), count) }
    }
}

fn load(word: &AtomicU32) -> u32 {
    word.load(Ordering::Acquire)
}

//! The node monitor on bare metal, where core 0 is always its node's owner.
//!
//! It polls the ports with the same [`Node`] as the monitor under Linux, and the routes with the same
//! [`Rerouter`]. It also polls the [`Bootstrap`], for all the node's ranks. It runs in the timer's
//! interrupt, so the fabric is repaired and heartbeats are sent while core 0's program computes, and
//! after that has ended.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::fmt::{self, Display};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::time::Duration;

use critical_section::Mutex;
use defmt::Display2Format;
use k2mpi_boot::{Bootstrap, Loss, Manifest, Phase};
use k2mpi_k2h::coherence::{Coherence, Master};
use k2mpi_k2h::reroute::{Rerouter, TreePlanner};
use k2mpi_k2h::{Lease, Node, PortState, Status};

use crate::console::announce;
use crate::program::fail;
use crate::shared::{self, Published};
use crate::{Soc, clock, soc};

/// How soon a node whose ranks wait for others to boot says so. The interval then doubles.
const REMINDER: Duration = Duration::from_secs(5);

/// While all ports are up, they are polled once in this many rounds.
const ROUNDS_PER_POLL: u32 = 4;

/// How often the owner runs until every port has come up or has timed out.
const START_UP_PERIOD: Duration = Duration::from_millis(1);

/// How long after its own boot a node takes a link to another of the job's that is still down for
/// dead. If that node only boots later, the link is then used after all.
const BOOT_TIME: Duration = Duration::from_secs(4);

static OWNER: Mutex<RefCell<Option<Owner>>> = Mutex::new(RefCell::new(None));

struct Owner {
    manifest: &'static Manifest,
    /// The rank on each core.
    ranks: Vec<u32>,
    /// Absent on a node that has no rank.
    bootstrap: Option<Bootstrap<Soc>>,
    node: Node<Soc>,
    /// Absent unless the job uses SRIO.
    rerouter: Option<Rerouter<Soc>>,
    /// When to expect the job's other nodes to have booted, until that has been said.
    booted_by: Option<Duration>,
    /// The status area's count of changes to the routes, and what the last warning said was lost.
    route_changes: u32,
    losses: String,
    /// For each bus master, whether the log has said that it does not snoop, or the job does not use it.
    logged_maintenance: [bool; Master::ALL.len()],
    /// When the last reminder was due, and the interval to the next.
    reminder: (Duration, Duration),
    rounds: u32,
    next_round: Duration,
    alarm: Duration,
}

impl Owner {
    fn serve(&mut self) {
        let now = clock::now();
        if now < self.alarm {
            return;
        }
        let is_busy = !self.node.all_ports_up() || self.is_repairing();
        if is_busy || self.rounds.is_multiple_of(ROUNDS_PER_POLL) {
            self.poll_ports();
            self.poll_routes(now);
        }
        if now >= self.next_round {
            self.poll_bootstrap(now);
            self.rounds = self.rounds.wrapping_add(1);
            self.next_round = clock::now() + Bootstrap::<Soc>::PERIOD;
        }
        let is_settled = self.node.is_settled();
        shared::node().are_ports_settled.store(is_settled, Release);
        // Counted from the end, so that the program runs however slow a round is.
        self.alarm = if is_settled { self.next_round } else { clock::now() + START_UP_PERIOD };
    }

    /// Passes what this node's ranks have published to the other nodes, and theirs to these ranks.
    fn poll_bootstrap(&mut self, now: Duration) {
        let (ranks, manifest, is_repairing) = (shared::node(), self.manifest, self.is_repairing());
        let Some(bootstrap) = &mut self.bootstrap else { return };
        for (core, blob) in ranks.blobs[..self.ranks.len()].iter().enumerate() {
            bootstrap.publish(core, blob.get());
        }
        let mut own_loss = None;
        if let [status, core, 1, _] = ranks.failure.load(Relaxed).to_le_bytes() {
            bootstrap.enter(Phase::Failed { core, status });
            own_loss = Some((self.ranks[usize::from(core)], Loss::Failed(status)));
        } else if usize::from(ranks.finalizing.load(Acquire)) == self.ranks.len() {
            bootstrap.enter(Phase::Finalizing);
        }

        let name = |rank: u32| manifest.name(manifest.ranks[rank as usize]);
        if let Some((rank, loss)) = own_loss.or(bootstrap.poll()).filter(|_| is_job_running()) {
            warn(format_args!("rank {rank} on {} {loss}", name(rank)));
            let status = if let Loss::Failed(status @ 1..) = loss { status } else { 1 };
            ranks.job_status.store(status, Release);
        }
        if bootstrap.all_finalizing() {
            ranks.all_finalizing.store(true, Release);
        }
        if !ranks.modex.get().is_empty() {
            return;
        }
        if let Some(blobs) = bootstrap.modex().filter(|_| !is_repairing) {
            let modex = Vec::from_iter(blobs.iter().map(|_| Published::default())).leak();
            // SAFETY: this happens once. The bootstrap lasts for ever, and never changes a blob.
            unsafe {
                modex.iter().zip(blobs).for_each(|(place, blob)| place.set(blob));
                ranks.modex.set(modex);
            }
        } else if !is_job_running() || ranks.blobs[0].get().is_empty() {
            self.reminder = (now, REMINDER);
        } else if let Some(first) = bootstrap.missing().next()
            && now - self.reminder.0 >= self.reminder.1
        {
            self.reminder = (now, self.reminder.1 * 2);
            let others = match bootstrap.missing().count() - 1 {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            warn(format_args!(
                "waiting for rank {first} on {}{others} to boot this job",
                name(first)
            ));
        }
    }

    /// Whether the owners are routing round a failure, or have only just done so.
    fn is_repairing(&self) -> bool {
        self.rerouter.as_ref().is_some_and(Rerouter::is_busy)
    }

    fn poll_routes(&mut self, now: Duration) {
        let (Some(rerouter), status) = (&mut self.rerouter, self.node.status()) else { return };
        if self.booted_by.take_if(|time| *time <= now).is_some() {
            self.manifest.wiring.nodes.iter().for_each(|&node| status.expect(node));
        }
        if self.bootstrap.is_some() {
            status.ask_for_routes();
        }
        if rerouter.is_due() {
            rerouter.poll(&self.node);
        }
        if self.route_changes != status.route_changes() && !status.is_repairing() {
            self.route_changes = status.route_changes();
            let losses = status.losses();
            if losses != self.losses && !losses.is_empty() && is_job_running() {
                warn(format_args!("SRIO has lost {losses}"));
            }
            self.losses = losses;
        }
    }

    fn poll_ports(&mut self) {
        for event in shared::node().segments.hold(|| self.node.poll()) {
            let has_been_up = self.node.status().port(event.port).0 != 0;
            match event.state {
                PortState::Down(_) if has_been_up && is_job_running() => {
                    warn(format_args!("{event}"))
                }
                PortState::Down(_) => defmt::warn!("{}", Display2Format(&event)),
                _ => defmt::info!("{}", Display2Format(&event)),
            }
        }
        for (master, is_logged) in Master::ALL.iter().zip(&mut self.logged_maintenance) {
            if !*is_logged && self.node.status().coherence(*master) == Some(Coherence::Maintained) {
                defmt::warn!("{} does not snoop the caches", Display2Format(master));
                *is_logged = true;
            }
        }
    }
}

/// Begins to bring the node up.
pub fn start(manifest: &'static Manifest) {
    or_fail(soc::check_mpax());
    // Memory may still hold a repair from the last boot.
    Status::new(&Soc).forget_repair(&manifest.plan);
    let node = or_fail(Node::new(Soc, manifest.plan.clone(), manifest.board.clone()));
    let is_unused = Master::ALL.map(|master| match master {
        Master::Edma | Master::Hyperlink => !manifest.transports.hlink,
        Master::Srio => !manifest.transports.srio,
    });
    let unused = Master::ALL.into_iter().zip(is_unused).filter(|&(_, is_unused)| is_unused);
    unused.for_each(|(master, _)| node.skip_snoop_test(master));
    let ranks = manifest.local_ranks();
    let bootstrap = ranks.first().map(|_| {
        let resources = or_fail(manifest.bootstrap_resources());
        // SAFETY: these shares are the bootstrap's, which starts once.
        or_fail(Bootstrap::new(unsafe { Lease::new(Soc, resources) }, manifest))
    });
    let rerouter = manifest.transports.srio.then(|| {
        let names = manifest.names.iter().chain(&manifest.wiring.switch_names).cloned().collect();
        Rerouter::new(&node, manifest.wiring.map.clone(), names, Box::new(TreePlanner))
    });
    let now = clock::now();
    let owner = Owner {
        manifest,
        ranks,
        bootstrap,
        node,
        rerouter: rerouter.flatten(),
        booted_by: Some(now + BOOT_TIME),
        route_changes: 0,
        losses: String::new(),
        logged_maintenance: is_unused,
        reminder: (now, REMINDER),
        rounds: 0,
        next_round: now,
        alarm: now,
    };
    critical_section::with(|section| OWNER.replace(section, Some(owner)));
}

/// Runs `work` on the owner, with interrupts masked. Returns `None` on the other cores, before the
/// owner has started, and if it has crashed while borrowed.
fn with<T>(work: impl FnOnce(&mut Owner) -> T) -> Option<T> {
    critical_section::with(|section| {
        OWNER.borrow(section).try_borrow_mut().ok()?.as_mut().map(work)
    })
}

/// Does what is due, if this core has the owner.
pub fn serve() {
    with(Owner::serve);
}

/// When the owner must next be served, if this core has it.
pub fn alarm() -> Option<Duration> {
    with(|owner| owner.alarm)
}

/// Whether the job is running on this node, so that the user should hear of what harms it.
fn is_job_running() -> bool {
    shared::node().in_mpi.load(Relaxed) > 0 && shared::node().job_status.load(Relaxed) == 0
}

fn warn(message: fmt::Arguments<'_>) {
    announce(format_args!("k2mpi: {message}"));
}

fn or_fail<T>(result: Result<T, impl Display>) -> T {
    result.unwrap_or_else(|cause| fail(1, cause))
}

//! The node monitor on bare metal, where the one program is always its node's owner.
//!
//! It polls the ports with the same [`Node`] as the monitor under Linux, and the routes with the same
//! [`Rerouter`]. It also polls the [`Bootstrap`]. It runs in the timer's interrupt, so the fabric is
//! repaired and heartbeats are sent while the program computes, and after the program has ended.

use alloc::boxed::Box;
use alloc::string::String;
use core::cell::RefCell;
use core::fmt::Display;
use core::ops::Range;
use core::time::Duration;

use aarch32_cpu::asm::wfi;
use aarch32_cpu::interrupt;
use critical_section::Mutex;
use defmt::Display2Format;
use k2mpi_boot::{Bootstrap, HALTED, Loss, Manifest, Phase};
use k2mpi_k2h::coherence::{Coherence, Master};
use k2mpi_k2h::reroute::{Rerouter, TreePlanner};
use k2mpi_k2h::{Lease, Node, PortState, Resources, Status};

use crate::console::announce;
use crate::{Soc, clock, soc};

/// The bootstrap's part of the node's memory.
const BOOTSTRAP_SHARES: Range<u8> = 62..63;

/// While all ports are up, they are polled once in this many rounds.
const ROUNDS_PER_POLL: u32 = 4;

/// How often the owner runs until every port has come up or has timed out.
const START_UP_PERIOD: Duration = Duration::from_millis(1);

/// How long after its own boot a node takes a link to another of the job's that is still down for
/// dead. If that node only boots later, the link is then used after all.
const BOOT_TIME: Duration = Duration::from_secs(4);

static OWNER: Mutex<RefCell<Option<Owner>>> = Mutex::new(RefCell::new(None));

/// How far the program has got with MPI.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Booted,
    Started,
    Finalized,
    Halted,
}

pub struct Owner {
    pub manifest: &'static Manifest,
    pub stage: Stage,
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
    rounds: u32,
    next_round: Duration,
    alarm: Duration,
}

impl Owner {
    pub fn bootstrap(&mut self) -> &mut Bootstrap<Soc> {
        self.bootstrap.as_mut().expect("the program only runs on a node that has a rank")
    }

    /// Does what is due, and names a rank whose loss ends the job.
    fn serve(&mut self) -> Option<(u32, Loss)> {
        let now = clock::now();
        let mut loss = None;
        if now >= self.alarm {
            let is_busy = !self.node.all_ports_up() || self.is_repairing();
            if is_busy || self.rounds.is_multiple_of(ROUNDS_PER_POLL) {
                self.poll_ports();
                self.poll_routes(now);
            }
            if now >= self.next_round {
                loss = self.bootstrap.as_mut().and_then(Bootstrap::poll);
                self.rounds = self.rounds.wrapping_add(1);
                self.next_round = clock::now() + Bootstrap::<Soc>::PERIOD;
            }
            // Counted from the end, so that the program runs however slow a round is.
            self.alarm = if self.node.is_settled() {
                self.next_round
            } else {
                clock::now() + START_UP_PERIOD
            };
        }
        clock::set_alarm(self.alarm);
        loss.filter(|_| self.stage == Stage::Started)
    }

    /// Whether the owners are routing round a failure, or have only just done so.
    pub fn is_repairing(&self) -> bool {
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
            if losses != self.losses && !losses.is_empty() && self.stage == Stage::Started {
                warn(format_args!("SRIO has lost {losses}"));
            }
            self.losses = losses;
        }
    }

    fn poll_ports(&mut self) {
        for event in self.node.poll() {
            let has_been_up = self.node.status().port(event.port).0 != 0;
            match event.state {
                PortState::Down(_) if has_been_up && self.stage == Stage::Started => warn(event),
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
    let bootstrap = manifest.rank().map(|_| {
        let resources = or_fail(Resources::of(BOOTSTRAP_SHARES, &manifest.board));
        // The bootstrap cannot share an LSU, and the rank has the first.
        let resources = Resources { lsu: manifest.board.lsus.end - 1, ..resources };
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
        stage: Stage::Booted,
        bootstrap,
        node,
        rerouter: rerouter.flatten(),
        booted_by: Some(now + BOOT_TIME),
        route_changes: 0,
        losses: String::new(),
        logged_maintenance: is_unused,
        rounds: 0,
        next_round: now,
        alarm: now,
    };
    critical_section::with(|section| OWNER.replace(section, Some(owner)));
    serve();
}

/// Runs `work` on the owner, with interrupts masked.
pub fn with<T>(work: impl FnOnce(&mut Owner) -> T) -> T {
    try_with(work).expect("the owner starts before the program")
}

/// Like [`with`], but returns `None` if the owner has not started, or has crashed while borrowed.
fn try_with<T>(work: impl FnOnce(&mut Owner) -> T) -> Option<T> {
    critical_section::with(|section| {
        OWNER.borrow(section).try_borrow_mut().ok()?.as_mut().map(work)
    })
}

/// Handles the timer's interrupt.
pub fn serve() {
    if let Some((rank, loss)) = try_with(Owner::serve).flatten() {
        let manifest = with(|owner| owner.manifest);
        let status = if let Loss::Failed(status @ 1..) = loss { status } else { 1 };
        let node = manifest.name(manifest.ranks[rank as usize]);
        fail(status.into(), format_args!("rank {rank} on {node} {loss}"));
    }
}

/// Stops the core until the owner next runs, or for `limit` if that is sooner.
pub fn sleep(limit: Duration) {
    with(|owner| {
        clock::set_alarm(owner.alarm.min(clock::now().saturating_add(limit)));
        // A masked interrupt still wakes the core, and is taken once this returns.
        wfi();
    });
}

/// Waits until each port has come up, with its snoop tests done, or has timed out.
pub fn await_ports() {
    while !with(|owner| owner.node.is_settled()) {
        sleep(START_UP_PERIOD);
    }
}

/// Keeps the ports up and the heartbeats going, for the sake of the other nodes.
pub fn serve_for_ever() -> ! {
    interrupt::disable();
    loop {
        if try_with(Owner::serve).is_none() {
            clock::set_alarm(clock::now() + Duration::from_secs(3600));
        }
        wfi();
    }
}

/// Tells the user something on the console.
pub fn warn(message: impl Display) {
    announce(format_args!("k2mpi: {message}"));
}

/// Ends the program. Unless it has finalised MPI, that ends the job.
pub fn exit(status: i32) -> ! {
    if status as u8 == 0 && with(|owner| owner.stage) == Stage::Started {
        fail(1, "the program ended without finalising MPI");
    }
    halt(status as u8)
}

/// Ends the job, giving the cause. The status is never 0.
pub fn fail(status: i32, cause: impl Display) -> ! {
    interrupt::disable();
    warn(cause);
    halt((status as u8).max(1))
}

fn halt(status: u8) -> ! {
    interrupt::disable();
    try_with(|owner| {
        if let Some(bootstrap) =
            owner.bootstrap.as_mut().filter(|_| owner.stage != Stage::Finalized)
        {
            bootstrap.enter(Phase::Failed(status));
        }
        owner.stage = Stage::Halted;
    });
    announce(format_args!("{HALTED}{status}"));
    serve_for_ever()
}

fn or_fail<T>(result: Result<T, impl Display>) -> T {
    result.unwrap_or_else(|cause| fail(1, cause))
}

//! The program on this core: its rank, how far it has got with MPI, its sleeps and its end.

use core::cell::Cell;
use core::fmt::Display;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::time::Duration;

use aarch32_cpu::asm::wfi;
use aarch32_cpu::interrupt;
use critical_section::Mutex;
use k2mpi_boot::{HALTED, Manifest, RANK_HALTED};

use crate::console::{self, announce};
use crate::{clock, cores, owner, shared};

/// How often a core that is not the owner's looks whether the job has failed.
const CHECK_PERIOD: Duration = Duration::from_millis(50);

/// The period of a halted core that has nothing to serve.
const HOUR: Duration = Duration::from_secs(3600);

static MANIFEST: Mutex<Cell<Option<&Manifest>>> = Mutex::new(Cell::new(None));
static STAGE: Mutex<Cell<Stage>> = Mutex::new(Cell::new(Stage::Booted));

/// How far the program has got with MPI.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Booted,
    Started,
    Finalized,
    Halted,
}

pub fn start(manifest: &'static Manifest) {
    critical_section::with(|section| MANIFEST.borrow(section).set(Some(manifest)));
    if cores::count() > 1 {
        console::share_as(rank());
    }
}

pub fn manifest() -> &'static Manifest {
    critical_section::with(|section| MANIFEST.borrow(section).get()).expect("it is read at boot")
}

/// This core's rank. The program only runs on a core that has one.
pub fn rank() -> u32 {
    manifest().local_ranks()[cores::number()]
}

pub fn stage() -> Stage {
    critical_section::with(|section| STAGE.borrow(section).get())
}

/// Goes on to `stage`, and returns the one before.
pub fn enter(stage: Stage) -> Stage {
    critical_section::with(|section| {
        let before = STAGE.borrow(section).replace(stage);
        let [was, is] = [before, stage].map(|it| u8::from(it == Stage::Started));
        shared::node().in_mpi.fetch_add(is.wrapping_sub(was), Relaxed);
        before
    })
}

/// Handles the timer's interrupt.
pub fn tick() {
    owner::serve();
    set_alarm(Duration::MAX);
    let status = shared::node().job_status.load(Acquire);
    if status != 0 && stage() == Stage::Started {
        stop(status);
    }
}

/// Has the timer interrupt when the next [`tick`] is due, or after `limit` if that is sooner.
fn set_alarm(limit: Duration) {
    let (now, period) = (clock::now(), if stage() == Stage::Halted { HOUR } else { CHECK_PERIOD });
    clock::set_alarm(owner::alarm().unwrap_or(now + period).min(now.saturating_add(limit)));
}

/// Stops the core until the next [`tick`], or for `limit` if that is sooner.
pub fn sleep(limit: Duration) {
    critical_section::with(|_| {
        set_alarm(limit);
        // A masked interrupt still wakes the core, and is taken once this returns.
        wfi();
    });
}

/// On core 0, keeps the ports up and the heartbeats going, for the sake of the other ranks.
pub fn idle_for_ever() -> ! {
    interrupt::disable();
    crate::interrupt::stop();
    loop {
        tick();
        wfi();
    }
}

/// Tells the user something about this rank on the console.
pub fn warn(message: impl Display) {
    warn_dynamically(&message);
}

fn warn_dynamically(message: &dyn Display) {
    match console::rank() {
        Some(rank) => announce(format_args!("k2mpi: rank {rank}: {message}")),
        None => announce(format_args!("k2mpi: {message}")),
    }
}

/// Ends the program. Unless it has finalised MPI, that ends the job.
pub fn exit(status: i32) -> ! {
    if status as u8 == 0 && stage() == Stage::Started {
        fail(1, "the program ended without finalising MPI");
    }
    leave();
    halt(status as u8)
}

/// Ends the job, giving the cause. The status is never 0.
pub fn fail(status: i32, cause: impl Display) -> ! {
    leave();
    warn(cause);
    halt((status as u8).max(1))
}

/// The same for `MPI_Abort`.
pub fn abort(status: i32, cause: &str) -> ! {
    leave();
    announce(format_args!("k2mpi: rank {} aborted the job: {cause}", rank()));
    halt((status as u8).max(1))
}

/// Makes sure that the program runs no further, and that it holds up no other core.
fn leave() {
    interrupt::disable();
    shared::abandon_locks();
    console::end_line();
}

/// Stops a rank that has ended by itself.
fn halt(status: u8) -> ! {
    // The node's own last line may be long in coming.
    if let Some(rank) = console::rank().filter(|_| status != 0) {
        announce(format_args!("k2mpi: rank {rank}{RANK_HALTED}{status}"));
    }
    stop(status)
}

/// Stops this core's rank. The last of a node's to stop says so.
fn stop(status: u8) -> ! {
    leave();
    let (node, before) = (shared::node(), enter(Stage::Halted));
    if before != Stage::Finalized {
        let failure = u32::from_le_bytes([status, cores::number() as u8, 1, 0]);
        let _ = node.failure.compare_exchange(0, failure, Relaxed, Relaxed);
        // The owner would say the same, but it may be what has crashed.
        let _ = node.job_status.compare_exchange(0, status, Relaxed, Relaxed);
    }
    let _ = node.status.compare_exchange(0, status, Relaxed, Relaxed);
    if before == Stage::Halted || node.running.fetch_sub(1, AcqRel) <= 1 {
        announce(format_args!("{HALTED}{}", node.status.load(Relaxed)));
    }
    idle_for_ever()
}

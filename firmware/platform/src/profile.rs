//! A rank's side of `mpirun --qemu --profile`. It counts, and prints the counts on the console for
//! `mpirun` to read: [`k2mpi_boot::PROFILE`] has the lines' format. The C library is its only other user.

#![doc(hidden)]

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::fmt::{self, Display};
use core::hint::black_box;
use core::time::Duration;

use critical_section::Mutex;
use k2mpi_boot::{PROFILE, Profiling};
use k2mpi_core::Mpi;
use k2mpi_core::pending::Label;
use k2mpi_core::profile::{Call, Envelope};

use crate::console::announce;
use crate::{clock, program};

/// How many calls of a timeline a rank keeps before it prints them.
const BATCH: usize = 8192;

/// The rank, once it has started, if it is profiled.
static RANK: Mutex<Cell<Option<Mpi>>> = Mutex::new(Cell::new(None));

/// Prints the [`Counts`]. It is set with the first, so that a program with none does not link it.
static PRINT_COUNTS: Mutex<Cell<Option<Print>>> = Mutex::new(Cell::new(None));

type Print = fn();

static COUNTS: Mutex<RefCell<Counts>> =
    Mutex::new(RefCell::new(Counts { totals: Vec::new(), spans: Vec::new(), is_paused: false }));

struct Counts {
    /// Sorted by place and name.
    totals: Vec<Total>,
    /// The timeline's lines that are not yet printed.
    spans: Vec<String>,
    is_paused: bool,
}

/// The calls of a function from one address, or the runs of a kernel on one core.
struct Total {
    kind: &'static str,
    place: usize,
    name: String,
    count: u64,
    time: Duration,
    /// Bytes, or a kernel's cycles.
    amount: Option<u64>,
}

/// How much the job wants recorded.
pub fn wanted() -> Option<Profiling> {
    program::manifest().settings.profiling
}

fn say(line: fmt::Arguments) {
    let rank = program::rank();
    announce(format_args!("{PROFILE}{rank} {line}"));
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}

/// A number, or a dash for none.
fn or_dash(number: Option<impl Display>) -> impl Display {
    fmt::from_fn(move |f| match &number {
        Some(number) => number.fmt(f),
        None => f.write_str("-"),
    })
}

/// Prints the traffic so far, and then that `event` has happened.
fn mark(event: &str) {
    let now = nanoseconds(clock::now());
    if let Some(mpi) = critical_section::with(|section| RANK.borrow(section).get()) {
        for (peer, it) in mpi.peer_stats() {
            say(format_args!(
                "flow {} {} {} {} {} {}",
                peer.0,
                it.bytes_sent,
                it.bytes_direct,
                it.retries,
                it.resends,
                mpi.route(peer).map_or("", |route| route.attr.name)
            ));
        }
    }
    say(format_args!("{event} {now}"));
}

/// Starts to count the traffic of a rank that has just started, if it is profiled.
pub(crate) fn attach(mpi: Mpi) {
    if wanted().is_some() {
        critical_section::with(|section| RANK.borrow(section).set(Some(mpi)));
        mark("start");
    }
}

/// Prints the profile so far, if there is one.
pub(crate) fn end() {
    if wanted().is_some() {
        mark("end");
        critical_section::with(|section| PRINT_COUNTS.borrow(section).get()).inspect(|it| it());
        say(format_args!("batch"));
    }
}

fn with_counts<T>(work: impl FnOnce(&mut Counts) -> T) -> T {
    critical_section::with(|section| {
        // The compiler would see that no other value is ever stored, and call it directly.
        PRINT_COUNTS.borrow(section).set(Some(black_box(print_counts)));
        work(&mut COUNTS.borrow_ref_mut(section))
    })
}

/// `MPI_Pcontrol`: level 0 turns profiling off, 1 turns it on, and 2 prints the profile so far.
pub fn set_level(level: i32) {
    match (level, with_counts(|counts| counts.is_paused)) {
        (0, false) | (1, true) => {
            with_counts(|counts| counts.is_paused = level == 0);
            mark(if level == 0 { "pause" } else { "resume" });
        }
        (2, _) => end(),
        _ => {}
    }
}

/// Counts an MPI call that is about to return to the address `site`.
pub fn record_call(call: &Call, site: usize) {
    let Call { name, times, bytes, envelope: Envelope { peers, tags, root }, object } = *call;
    record("call", site, name, times, bytes, || {
        let [peer, source, tag, receive_tag, root] =
            [peers[0], peers[1], tags[0], tags[1], root].map(or_dash);
        let object = object().map(|Label { kind, name, number }| match name.is_empty() {
            true => format!(" {kind} #{number}"),
            false => format!(" {kind} {}", name.replace(char::is_control, " ")),
        });
        format!(" {peer} {source} {tag} {receive_tag} {root}{}", object.unwrap_or_default())
    });
    // Not for a kernel, whose end the progress thread may find with the engine locked.
    if with_counts(|counts| counts.spans.len() >= BATCH) {
        end();
    }
}

/// Counts a kernel that has just ended on a DSP core, after running for `time`.
pub(crate) fn record_kernel(name: &str, core: u8, time: Duration, cycles: u64) {
    let now = clock::now();
    record("kernel", core.into(), name, [now.saturating_sub(time), now], Some(cycles), String::new);
}

fn record(
    kind: &'static str,
    place: usize,
    name: &str,
    [began, ended]: [Duration; 2],
    amount: Option<u64>,
    details: impl FnOnce() -> String,
) {
    let Some(profiling) = wanted().filter(|_| !with_counts(|counts| counts.is_paused)) else {
        return;
    };
    let span = (profiling == Profiling::Timeline).then(|| {
        let ([began, ended], amount) = ([began, ended].map(nanoseconds), or_dash(amount));
        format!("{kind}-span {name} {place} {began} {ended} {amount}{}", details())
    });
    with_counts(|Counts { totals, spans, .. }| {
        let found = totals.binary_search_by_key(&(place, name), |it| (it.place, &it.name));
        let index = found.unwrap_or_else(|index| {
            let (name, time) = (name.into(), Duration::ZERO);
            totals.insert(index, Total { kind, place, name, count: 0, time, amount: None });
            index
        });
        let total = &mut totals[index];
        (total.count, total.time) = (total.count + 1, total.time + (ended - began));
        total.amount = total.amount.into_iter().chain(amount).reduce(u64::saturating_add);
        spans.extend(span);
    });
}

/// Interrupts stay masked for only a line at a time.
fn print_counts() {
    let line = |Total { kind, place, name, count, time, amount }: &Total| {
        format!("{kind} {name} {place} {count} {} {}", nanoseconds(*time), or_dash(*amount))
    };
    let (totals, spans) = with_counts(|counts| {
        (Vec::from_iter(counts.totals.iter().map(line)), core::mem::take(&mut counts.spans))
    });
    totals.iter().chain(&spans).for_each(|line| say(format_args!("{line}")));
}

/// Notes that the program's first MPI call has begun. Its run is counted from then.
pub fn begin() {
    mark("start");
}

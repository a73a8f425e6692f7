//! A rank's part of `mpirun`'s hang report: the MPI call that it is in, and what it has under way.

use k2mpi_core::Peer;
use k2mpi_core::pending::{CollectiveCall, CommState, Label, Pending, Stage, Tag};
use k2mpi_dsp::DspContext;

use crate::control::{CollectiveReport, ObjectReport, RankReport, Request, rank_list};
use crate::process::Process;
use crate::{profile, stack};

/// The most operations of one stage, and the most callers, that are listed.
const LISTED: usize = 4;

/// What a language binding knows of the program.
#[derive(Clone, Copy)]
pub struct Introspection {
    /// The MPI function that the program has entered last.
    pub latest_call: fn() -> Option<&'static str>,
    /// Its communicators, windows and files.
    pub objects: fn() -> Vec<(Label, CommState)>,
}

impl Introspection {
    /// That of the Rust API, which tracks no calls and has no names.
    pub const NONE: Self = Self { latest_call: || None, objects: Vec::new };
}

/// Answers `mpirun`, from inside the wait or test that the rank is in.
pub fn send(process: &Process, program: Introspection, is_polling: bool, pending: &[Pending]) {
    let (call, ranks) = ((program.latest_call)(), process.info.ranks());
    let objects = (program.objects)().into_iter();
    let objects: Vec<_> = objects.map(|it| Object::new(it, pending, ranks)).collect();
    let kernels = process.dsp_rank.get().map(|&mpi| DspContext::report(mpi)).unwrap_or_default();
    let operations = Rank { objects: &objects, ranks }.operations(pending);
    let mut report = RankReport {
        call: call.map(String::from),
        is_polling,
        // A kernel may yet send what a peer waits for.
        awaited: only_peer(pending).filter(|_| kernels.is_empty()),
        operations: [shorten(kernels.into_iter()), operations].concat(),
        objects: objects.iter().filter(|it| it.is_within_job).map(Object::report).collect(),
        callers: None,
    };
    process.launcher().report(&Request::HangReport(report.clone()));
    // `mpirun` may end the job as soon as it has the whole report.
    profile::send_with_sites();
    let mut callers = if call.is_some() { stack::describe_callers() } else { Vec::new() };
    callers.truncate(LISTED);
    report.callers = Some(callers);
    process.launcher().report(&Request::HangReport(report));
}

/// The peer that all of the rank's operations wait for, if there is one.
fn only_peer(pending: &[Pending]) -> Option<u32> {
    let mut peers = pending.iter().filter(|it| it.stage != Stage::Unexpected).map(|it| it.peer);
    let first = peers.next()??;
    peers.all(|peer| peer == Some(first)).then_some(first.0)
}

/// A communicator, a window or a file.
struct Object {
    label: String,
    is_communicator: bool,
    is_within_job: bool,
    state: CommState,
    /// The sequence number of the collective that the rank waits in.
    waits_in: Option<u32>,
}

impl Object {
    fn new((label, state): (Label, CommState), pending: &[Pending], ranks: u32) -> Self {
        let members = sorted(state.members.iter().map(|it| it.0));
        let is_within_job = members.iter().all(|&rank| rank < ranks);
        let is_collective =
            |it: &Pending| it.tag == Tag::Collective && it.stage != Stage::Unexpected;
        let waits_in = match state.latest {
            Some((number, _)) if state.is_in_collective => Some(number),
            _ => (pending.iter().any(|it| is_collective(it) && state.carries(it)))
                .then(|| state.sequence.wrapping_sub(1)),
        };
        let is_communicator = label.kind == "communicator";
        let label = match label.name.is_empty() && is_within_job {
            true => format!("{label} of {}", rank_list(&members)),
            false => label.to_string(),
        };
        Self { label, is_communicator, is_within_job, state, waits_in }
    }

    /// The lines for the collective that the rank waits in, and for its locks.
    fn lines(&self, rank: Rank) -> impl Iterator<Item = String> {
        let Self { label, state, .. } = self;
        let collective = self.waits_in.map(|number| {
            let call = state.latest.filter(|it| it.0 == number).map(|it| it.1);
            let CollectiveCall { operation, root, bytes } =
                call.unwrap_or(CollectiveCall::plain("a collective"));
            let bytes = bytes.map(|it| format!(" of {it} bytes")).unwrap_or_default();
            let root = root.map(|it| format!(" with root {it}")).unwrap_or_default();
            format!("waits in {operation}{bytes}{root}, on {label}")
        });
        let awaited = (state.awaited_lock)
            .map(|it| format!("waits for the lock of {}, on {label}", rank.peer(Some(it))));
        let held = sorted(state.held_locks.iter().copied());
        let held = (!held.is_empty())
            .then(|| format!("holds the lock of {}, on {label}", rank_list(&held)));
        [collective, awaited, held].into_iter().flatten()
    }

    fn report(&self) -> ObjectReport {
        let CommState { id: (first, context), sequence, latest, awaited_lock, .. } = self.state;
        let collective = |CollectiveCall { operation, root, bytes }| CollectiveReport {
            operation: operation.into(),
            root: root.map(|it| it as u64),
            bytes: bytes.map(|it| it as u64),
        };
        ObjectReport {
            id: (first.0, context),
            label: self.label.clone(),
            sequence,
            latest: latest.map(|(number, call)| (number, collective(call))),
            waits_in: self.waits_in,
            held_locks: sorted(self.state.held_locks.iter().copied()),
            awaited_lock: awaited_lock.map(|it| it.0),
        }
    }
}

fn sorted(peers: impl Iterator<Item = Peer>) -> Vec<u32> {
    std::collections::BTreeSet::from_iter(peers.map(|it| it.0)).into_iter().collect()
}

/// A rank with these `objects`, in a job of so many `ranks`.
#[derive(Clone, Copy)]
struct Rank<'a> {
    objects: &'a [Object],
    ranks: u32,
}

impl Rank<'_> {
    /// Describes `pending`, which is sorted by stage, and then the state of each object.
    fn operations(self, pending: &[Pending]) -> Vec<String> {
        let mut lines = Vec::new();
        for alike in pending.chunk_by(|a, b| a.stage == b.stage) {
            lines.extend(shorten(alike.iter().filter_map(|it| self.describe(it))));
        }
        lines.extend(shorten(self.objects.iter().flat_map(|it| it.lines(self))));
        lines.dedup();
        lines
    }

    /// The line for an operation. A message of the library's own has none if its object's does.
    fn describe(self, operation: &Pending) -> Option<String> {
        let Pending { stage, tag, size, .. } = *operation;
        let object = self.objects.iter().find(|it| it.state.carries(operation));
        let place = object.map(|it| format!(", on {}", it.label)).unwrap_or_default();
        let is_explained = |it: &Object| it.waits_in.is_some() || it.state.awaited_lock.is_some();
        let peer = self.peer(operation.peer);
        let tag = match tag {
            Tag::Given(tag) if object.is_none_or(|it| it.is_communicator) => format!("tag {tag}"),
            Tag::Any => "any tag".into(),
            _ if stage == Stage::Unexpected || object.is_some_and(is_explained) => return None,
            Tag::Collective => return Some(format!("waits for {peer}, in a collective")),
            _ => return Some(format!("waits for {peer}{place}")),
        };
        let what = match stage {
            Stage::Probing => "probes for a message from".into(),
            Stage::Posted => "waits to receive from".into(),
            Stage::Receiving => "waits for the rest of a message from".into(),
            Stage::Sending => format!("waits to send {size} bytes to"),
            Stage::Unexpected => format!("has {size} bytes that no receive has taken, from"),
        };
        Some(format!("{what} {peer}, {tag}{place}"))
    }

    fn peer(self, peer: Option<Peer>) -> String {
        match peer {
            None => "any rank".into(),
            Some(Peer(rank)) if rank < self.ranks => format!("rank {rank}"),
            Some(_) => "a rank of another job".into(),
        }
    }
}

/// The first [`LISTED`] of `lines`, and then the number of the others.
fn shorten(mut lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut listed: Vec<_> = lines.by_ref().take(LISTED).collect();
    let more = lines.count();
    listed.extend((more > 0).then(|| format!("and {more} more of that kind")));
    listed
}

//! Chooses a call's algorithm by its estimated time.
//!
//! For each algorithm, a rank builds the schedules of all ranks without their data, and
//! [estimates](super::estimate) their time. That costs more than most calls do, so calls are sorted
//! into classes. One sample call decides for its whole class, and for every communicator with the
//! same ranks.

use alloc::vec::Vec;
use core::ptr::without_provenance_mut;
use core::time::Duration;

use super::Wiring;
use super::cache::{Cached, Subject};
use super::paths::{Time, nanos};
use super::program::Program;
use crate::coll::schedule::ANNOUNCEMENT_BYTES;
use crate::coll::{Algorithm, Blocks, Collective, Family, Locality, Schedule, Team};
use crate::{Buffer, Reduction};

/// A longer call goes as one of about this length does.
const LONGEST_SAMPLE: usize = 64 << 20;

/// The count for all broadcasts that are no longer than an announcement, and so gain nothing by one.
const SHORTEST_BCAST: usize = ANNOUNCEMENT_BYTES - 1;

/// Between two powers of two whose choices differ, the sizes are divided into this many classes.
const CLASSES_IN_OCTAVE: usize = 8;

/// An algorithm that sends more messages than this is not simulated. That bounds the time and the
/// memory of a choice. `multi_tree` then has a formula, and any other is left out.
const MOST_MESSAGES: usize = 20_000;

/// With fewer bytes than this for each host, `multi_tree` is not worth the packing of its trees.
const LEAST_BYTES_PER_HOST: usize = 8;

/// Where each rank has a block, each has trees of its own to be packed. With more than this, neither
/// those nor a ring can be estimated, and the table chooses.
const MOST_BLOCKS: usize = 1024;

/// From this many bytes `multi_tree` is likely to win. It is then tried first, so that the others can
/// be given up early. It also wins if it is slower by less than one part in [`MARGIN`], because it
/// leaves more of each link to other traffic.
const LONG: usize = 256 << 10;
const MARGIN: Time = 18;

/// With more ranks than this, a simulation takes as long as thousands of short calls. So only calls from
/// [`LONG`] bytes are simulated, one for each power of two.
const MANY_RANKS: usize = 64;

/// The others then go by `latency_tree` up to this many bytes, and beyond it as they would off the fabric.
const SHORT: usize = 2 << 10;

/// How a call is built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method {
    /// `None` for what the call would get off the fabric.
    pub algorithm: Option<Algorithm>,
    /// For a broadcast, another algorithm that first announces its size.
    pub announcer: Option<Option<Algorithm>>,
}

/// All that a choice depends on, besides the ranks. Every rank of a call has the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallClass {
    family: Family,
    /// The items in the vector, or on average in a block if each rank has one.
    count: usize,
    /// The bytes in an item. Data that is not reduced counts in bytes.
    item: usize,
    /// If blocks may differ, the log of the longest over the mean.
    skew: Option<u32>,
    commutes: bool,
    is_user_defined: bool,
    expects_shm: bool,
}

/// The outcome for a class.
#[derive(Clone, Copy, PartialEq)]
struct Choice(Option<Algorithm>);

impl Cached for Choice {
    fn heap_bytes(&self) -> usize {
        0
    }
}

/// The estimates behind a choice.
#[derive(Debug)]
pub struct Estimates {
    /// The length of the sample call's whole vector.
    pub bytes: usize,
    /// The time of each algorithm that can serve it, the quickest first. `None` is `hierarch`.
    pub times: Vec<(Option<Algorithm>, Duration)>,
}

/// Makes the choices for one call.
struct Chooser<'a> {
    team: &'a Team<'a>,
    wiring: &'a Wiring,
    reduction: Option<&'a Reduction>,
}

impl CallClass {
    /// `None` if the call is empty, too large, or of another family.
    fn of(call: &Collective, team: &Team<'_>) -> Option<Self> {
        let (family, bytes) = call.vector().filter(|it| it.1 > 0)?;
        let reduction = call.reduction();
        let item = reduction.map_or(1, |it| it.datatype().size() as usize).max(1);
        let longest = match call {
            Collective::Allgather { recv, .. } => recv.varied_sizes().max(),
            Collective::ReduceScatter { counts, .. } => counts.iter().flatten().copied().max(),
            _ => None,
        };
        let blocks = blocks(family, team.size);
        let (items, most) = (bytes.div_ceil(item), (LONGEST_SAMPLE / item / blocks).max(1));
        let skew = |longest: usize| longest.min(items) as u64 * blocks as u64 / items as u64;
        let is_shortest = family == Family::Bcast && bytes <= ANNOUNCEMENT_BYTES;
        (blocks <= MOST_BLOCKS && item <= LONGEST_SAMPLE / blocks).then_some(Self {
            family,
            count: if is_shortest {
                SHORTEST_BCAST
            } else {
                items.div_ceil(blocks).min(1 << most.ilog2())
            },
            item,
            skew: longest.map(|it| skew(it).max(1).ilog2()),
            commutes: call.commutes(),
            is_user_defined: reduction.is_some_and(Reduction::is_user_defined),
            expects_shm: team.expects_shm,
        })
    }

    /// A call of this class among `size` ranks, with no memory behind its buffers. Its root is rank 0.
    fn sample(&self, size: usize, reduction: Option<&Reduction>) -> Collective {
        let items = self.count * blocks(self.family, size);
        // SAFETY: only schedules that are never run get it.
        let buffer =
            |at, items| unsafe { Buffer::bytes(without_provenance_mut(at), items * self.item) };
        // The addresses need only differ, from each other and from those of scratch memory.
        let (send, recv, root) = (Some(buffer(1 << 28, items)), buffer(1 << 29, items), 0.into());
        // Evenly spaced ranks share the data.
        let counts = self.skew.map(|skew| {
            let each = items / size.div_ceil(1 << skew);
            Vec::from_iter((0..size).map(|rank| if rank % (1 << skew) == 0 { each } else { 0 }))
        });
        match (self.family, reduction.cloned(), counts) {
            (Family::Reduce, Some(reduction), _) => {
                Collective::Reduce { send, recv, reduction, root }
            }
            (Family::Allreduce, Some(reduction), _) => {
                Collective::Allreduce { send, recv, reduction }
            }
            (_, Some(reduction), counts) => {
                let send = counts.as_ref().map(|it| buffer(1 << 28, it.iter().sum())).or(send);
                Collective::ReduceScatter { send, recv, counts, reduction }
            }
            (Family::Bcast, ..) => Collective::Bcast { data: recv, root, is_exact: true },
            (.., None) => {
                let send = Some(buffer(1 << 28, self.count));
                Collective::Allgather { send, recv: Blocks::Even(recv) }
            }
            (.., Some(counts)) => {
                let blocks = counts.into_iter().map(|count| buffer(1 << 29, count));
                Collective::Allgather { send: None, recv: Blocks::Varied(blocks.collect()) }
            }
        }
    }
}

/// How many blocks the vector of a call among `size` ranks has.
fn blocks(family: Family, size: usize) -> usize {
    if matches!(family, Family::Allgather | Family::ReduceScatter) { size } else { 1 }
}

impl Team<'_> {
    /// The method with the least estimate for `call`. `None` if it has no estimates.
    pub(in crate::coll) fn quickest_method(&self, call: &Collective) -> Option<Method> {
        let chooser = self.chooser(call)?;
        let (class, Choice(algorithm)) = chooser.decide(CallClass::of(call, self)?);
        Some(chooser.method(class, algorithm))
    }

    /// The estimates by which the algorithm for `call` is chosen, if it is. They are worked out anew.
    pub fn estimates(&self, call: &Collective) -> Option<Estimates> {
        let chooser = self.chooser(call)?;
        let (class, _) = chooser.decide(CallClass::of(call, self)?);
        if chooser.without_simulation(class).is_some() {
            return None;
        }
        let sample = class.sample(self.size, chooser.reduction);
        let time = |algorithm| {
            let time = chooser.time(&sample, chooser.method(class, algorithm), Time::MAX)?;
            Some((algorithm, Duration::from_nanos(time / 1000)))
        };
        let mut times: Vec<_> = candidates(class.family).filter_map(time).collect();
        times.sort_by_key(|it| it.1);
        Some(Estimates { bytes: sample.vector()?.1, times }).filter(|it| !it.times.is_empty())
    }

    fn chooser<'a>(&'a self, call: &'a Collective) -> Option<Chooser<'a>> {
        let wiring = self.wiring.filter(|wiring| wiring.is_joined())?;
        Some(Chooser { team: self, wiring, reduction: call.reduction() })
    }
}

fn candidates(family: Family) -> impl Iterator<Item = Option<Algorithm>> {
    [None].into_iter().chain(family.algorithms().map(Some))
}

impl Chooser<'_> {
    /// The choice for a call of any count, and the class that decided it. Between powers of two it
    /// bisects once, and further while the choices at the two ends differ.
    fn decide(&self, class: CallClass) -> (CallClass, Choice) {
        let at = |count| (CallClass { count, ..class }, self.choice(CallClass { count, ..class }));
        let mut above = at(class.count.next_power_of_two());
        if above.0 == class || self.team.size > MANY_RANKS {
            return above;
        }
        let mut below = at(above.0.count / 2);
        let finest = (below.0.count / CLASSES_IN_OCTAVE).max(1);
        let widest = (below.0.count / 2).max(1);
        while above.0.count - below.0.count > if below.1 == above.1 { widest } else { finest } {
            let middle = at(below.0.count.midpoint(above.0.count));
            *if class.count <= middle.0.count { &mut above } else { &mut below } = middle;
        }
        above
    }

    fn choice(&self, class: CallClass) -> Choice {
        let Wiring { fabric, members, .. } = self.wiring;
        self.without_simulation(class).unwrap_or_else(|| {
            *fabric.cached(Subject::Choice(class), members, || self.compare(class))
        })
    }

    /// The choice for a class that is not worth simulating.
    fn without_simulation(&self, class: CallClass) -> Option<Choice> {
        let blocks = blocks(class.family, self.team.size);
        let bytes = class.count * class.item * blocks;
        let is_short = blocks == 1 && class.commutes && bytes <= SHORT;
        (self.team.size > MANY_RANKS && bytes < LONG)
            .then_some(Choice(is_short.then_some(Algorithm::LatencyTree)))
    }

    fn compare(&self, class: CallClass) -> Choice {
        const TREES: Option<Algorithm> = Some(Algorithm::MultiTree);
        let sample = class.sample(self.team.size, self.reduction);
        let is_long = sample.vector().is_some_and(|it| it.1 >= LONG);
        let others = candidates(class.family).filter(|&it| !is_long || it != TREES);
        let (mut best, mut least) = (None, Time::MAX);
        for algorithm in is_long.then_some(TREES).into_iter().chain(others) {
            let method = self.method(class, algorithm);
            if let Some(time) = self.time(&sample, method, least).filter(|&time| time < least) {
                let margin = if is_long && algorithm == TREES { time / MARGIN } else { 0 };
                (best, least) = (algorithm, time - margin);
            }
        }
        Choice(best)
    }

    /// A broadcast's first message must come in the same way whatever its size: by the algorithm for
    /// the shortest.
    fn method(&self, class: CallClass, algorithm: Option<Algorithm>) -> Method {
        let is_longer = class.family == Family::Bcast && class.count > SHORTEST_BCAST;
        let first = is_longer.then(|| self.choice(CallClass { count: SHORTEST_BCAST, ..class }).0);
        Method { algorithm, announcer: first.filter(|&first| first != algorithm) }
    }

    /// The time of `sample`. `None` if that is over `limit`, or if the method does not serve it.
    fn time(&self, sample: &Collective, method: Method, limit: Time) -> Option<Time> {
        let is_by_trees = method.algorithm == Some(Algorithm::MultiTree);
        if !self.is_worth_trying(sample, method, limit) {
            return None;
        }
        let (size, mut program, mut messages) = (self.team.size, Program::new(self.wiring), 0);
        for rank in 0..size {
            let schedule =
                Schedule::without_data(sample, &self.team_at(rank), Some(method)).ok()?;
            if schedule.algorithm != method.algorithm {
                return None;
            }
            // Each message is counted at both ends. The first ranks show how many there will be.
            messages += schedule.transfers();
            if messages / 2 > MOST_MESSAGES / size * (rank + 1) + MOST_MESSAGES / 8 {
                return is_by_trees.then(|| self.wiring.pipeline_time(sample))?;
            }
            if program.add(&schedule) > limit {
                return None;
            }
        }
        program.time(limit)
    }

    fn is_worth_trying(&self, sample: &Collective, method: Method, limit: Time) -> bool {
        let Some((family, bytes)) = sample.vector() else { return false };
        let (costs, blocks) = (self.wiring.fabric.costs, blocks(family, self.team.size));
        match method.algorithm {
            Some(Algorithm::ScatterAllgather | Algorithm::Pipeline) => bytes > ANNOUNCEMENT_BYTES,
            Some(Algorithm::MultiTree) => {
                // Each block is a message at every rank.
                let overhead =
                    (blocks as Time - 1) * (nanos(costs.send_ns) + nanos(costs.receive_ns));
                bytes >= LEAST_BYTES_PER_HOST * self.wiring.hosts.len() && overhead < limit
            }
            _ => true,
        }
    }

    /// The team as `rank` sees it, if each node has the shared memory that it is expected to.
    fn team_at(&self, rank: usize) -> Team<'_> {
        let hosts = &self.wiring.groups;
        let locality = match self.team.locality {
            Locality::Hierarchical { level, .. } => {
                let (node, host) = (level.node_of(rank), hosts.group(hosts.group_of(rank)));
                let has_shm = self.team.expects_shm && node.len() > 1 && node == host;
                Locality::Hierarchical { level, has_shm }
            }
            other => other,
        };
        Team { rank, locality, ..*self.team }
    }
}

//! Mapping: which host runs each rank (Open MPI's ras and rmaps).
//!
//! `pool.rs` collects the hosts and their slots from Slurm, hostfiles and `-host`. `policy.rs`
//! reads `--map-by` and its kin. [`Map::new`] places the ranks that a rankfile names, and then the
//! rest by the policy. Last, `gateways.rs` adds the job's gateways. Binding to cores is left to the
//! agents.

pub mod gateways;
mod policy;
mod pool;
pub mod rankfile;
pub mod slurm;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};

use super::{CommandLine, JobConfig};
use crate::binding::Pin;
use crate::tree::{Machine, parent_of};
use policy::MapBy;
pub use policy::{PlacementOptions, Policy};
pub use pool::Host;
use pool::Pool;

/// Far more than the largest cluster runs. It turns a mistyped `-np` into an error message.
const MOST_RANKS: u64 = 1 << 20;

/// The result of mapping.
pub struct Map {
    pub hosts: Vec<Host>,
    /// By rank.
    pub places: Vec<Place>,
}

/// Where one rank runs.
pub struct Place {
    /// An index into [`Map::hosts`].
    pub host: usize,
    /// An index into the command line's programs.
    pub program: usize,
    /// The cores that a rankfile gives it.
    pub pin: Option<Pin>,
}

impl Map {
    /// Maps every rank. A spawned job starts from the hosts that it has `inherited`.
    pub fn new(config: &JobConfig, inherited: Vec<Host>, policy: &Policy) -> Result<Self> {
        let CommandLine { job, programs } = &config.line;
        let mut pool = Pool::new(config, inherited)?;
        if job.placement.nolocal {
            pool.leave_out_this_host()?;
        }
        let rankfile = job.placement.rankfile.as_deref().map(rankfile::read).transpose()?;
        let mut pinned = BTreeMap::new();
        for (rank, entry) in rankfile.into_iter().flatten() {
            let host = pool.find(&entry.host).context(entry.place)?;
            pinned.insert(rank as usize, (host, entry.pin));
        }
        let default = if pool.is_uncounted { MapBy::Evenly } else { MapBy::BySlot };
        let mut mapper = Mapper {
            hosts: &pool.hosts,
            used: pool.hosts.iter().map(|host| host.taken).collect(),
            map_by: policy.map_by.unwrap_or(default),
            may_oversubscribe: policy.may_oversubscribe,
        };

        let mut places = Vec::new();
        for (program, (options, choices)) in programs.iter().zip(&pool.choices).enumerate() {
            let count = match (options.np, pinned.last_key_value()) {
                (Some(count), _) => count.get().into(),
                (None, Some((&last, _))) => (last as u64 + 1).saturating_sub(places.len() as u64),
                (None, None) => mapper.default_count(choices),
            };
            ensure!(count > 0, "no slot is left for {}; give it -np", options.words[0].display());
            ensure!(
                count + places.len() as u64 <= MOST_RANKS,
                "a job has at most {MOST_RANKS} ranks"
            );

            let ranks = places.len()..places.len() + count as usize;
            let mut unpinned = ranks.len();
            for (rank, &(host, _)) in pinned.range(ranks.clone()) {
                mapper.charge(host).with_context(|| format!("cannot place rank {rank}"))?;
                unpinned -= 1;
            }
            let mut mapped = mapper.assign(unpinned, choices)?.into_iter();
            places.extend(ranks.filter_map(|rank| match pinned.get(&rank) {
                Some((host, pin)) => Some(Place { host: *host, program, pin: pin.clone() }),
                None => Some(Place { host: mapped.next()?, program, pin: None }),
            }));
        }
        let (reader, size) = (job.io.stdin.0.unwrap_or(0), places.len());
        ensure!((reader as usize) < size, "--stdin {reader}: the job's last rank is {}", size - 1);
        Ok(Self { hosts: pool.hosts, places })
    }

    pub fn host_of_each_rank(&self) -> Vec<&str> {
        self.places.iter().map(|place| &*self.hosts[place.host].name).collect()
    }

    /// The hosts that have ranks, each with those ranks.
    pub fn by_host(&self) -> Vec<(&Host, Vec<u32>)> {
        let mut hosts: Vec<_> = self.hosts.iter().map(|host| (host, Vec::new())).collect();
        for (place, rank) in self.places.iter().zip(0..) {
            hosts[place.host].1.push(rank);
        }
        hosts.retain(|(_, ranks)| !ranks.is_empty());
        hosts
    }
}

/// Prints the map for `--display-map`. `--display-devel-map` adds the slots and the launch tree.
pub fn display(
    config: &JobConfig,
    map: &Map,
    machines: &[Machine],
    radix: usize,
) -> io::Result<()> {
    let options = &config.line.job.placement;
    if !options.display_map && !options.display_devel_map {
        return Ok(());
    }
    let tree = Vec::from_iter(machines.iter().filter(|it| config.is_virtual() || !it.is_local));
    let indices: HashMap<&str, usize> = tree.iter().map(|it| &*it.host).zip(0..).collect();
    let mut out = io::BufWriter::new(io::stdout());
    for (host, ranks) in map.by_host() {
        let plural = if ranks.len() == 1 { "" } else { "s" };
        write!(out, "{}: {} rank{plural}", host.name, ranks.len())?;
        if options.display_devel_map {
            let parent = indices.get(&*host.name).and_then(|&it| parent_of(it, tree.len(), radix));
            let parent = parent.map_or("mpirun", |index| &tree[index].host);
            write!(out, ", {}, started by {parent}", host.limits())?;
        }
        writeln!(out)?;
        for rank in ranks {
            let program = &config.line.programs[map.places[rank as usize].program];
            writeln!(out, "    rank {rank}: {}", program.words[0].display())?;
        }
    }
    out.flush()
}

/// Assigns ranks to hosts by the policy, one program at a time.
struct Mapper<'a> {
    hosts: &'a [Host],
    /// How many ranks each host has so far.
    used: Vec<u32>,
    map_by: MapBy,
    may_oversubscribe: bool,
}

impl Mapper<'_> {
    /// How many ranks a program has without `-np`.
    fn default_count(&self, choices: &[usize]) -> u64 {
        let share = |&host: &usize| match self.map_by {
            MapBy::PerNode(count) => count,
            _ => self.hosts[host].slots.saturating_sub(self.used[host]),
        };
        choices.iter().map(share).map(u64::from).sum()
    }

    /// The host of each of `count` ranks, chosen from the hosts in `choices`.
    fn assign(&mut self, count: usize, choices: &[usize]) -> Result<Vec<usize>> {
        let mut turns = Vec::with_capacity(count);
        // A priority queue of the hosts that have room. The next rank goes to the least
        // oversubscribed, and among those to the first in `choices`, or when spreading to the least
        // used.
        let entry = |mapper: &Self, turn: usize, given: u32| {
            let (host, used) = (choices[turn], mapper.used[choices[turn]]);
            let excess = (used + 1).saturating_sub(mapper.hosts[host].slots);
            let priority = match mapper.map_by {
                MapBy::BySlot => (excess, 0),
                MapBy::ByNode | MapBy::Evenly => (excess, used),
                MapBy::PerNode(_) => (0, 0),
            };
            let is_open = mapper.has_room(host) && mapper.map_by != MapBy::PerNode(given);
            is_open.then_some(Reverse((priority, turn, given)))
        };
        let mut queue: BinaryHeap<_> =
            (0..choices.len()).filter_map(|turn| entry(self, turn, 0)).collect();
        for _ in 0..count {
            let Some(Reverse((_, turn, given))) = queue.pop() else {
                bail!(self.error_message(count, turns.len(), choices))
            };
            self.used[choices[turn]] += 1;
            queue.extend(entry(self, turn, given + 1));
            turns.push(turn);
        }
        if self.map_by != MapBy::ByNode {
            // Neighbouring ranks talk most, so a host's ranks are consecutive.
            turns.sort_unstable();
        }
        Ok(turns.into_iter().map(|turn| choices[turn]).collect())
    }

    /// Counts a rank that the rankfile puts on `host`.
    fn charge(&mut self, host: usize) -> Result<()> {
        ensure!(self.has_room(host), "{} is full", self.describe(host));
        self.used[host] += 1;
        Ok(())
    }

    fn has_room(&self, host: usize) -> bool {
        let Host { slots, max_slots, .. } = self.hosts[host];
        let used = self.used[host];
        // A host with `slots=0` is excluded, even when oversubscribing.
        (used < slots || (self.may_oversubscribe && slots > 0))
            && max_slots.is_none_or(|max| used < max)
    }

    fn error_message(&self, wanted: usize, room: usize, choices: &[usize]) -> String {
        const SHOWN: usize = 8;
        let mut hosts: Vec<_> =
            choices.iter().take(SHOWN).map(|&host| self.describe(host)).collect();
        hosts
            .extend((choices.len() > SHOWN).then(|| format!("and {} more", choices.len() - SHOWN)));
        let rule = match self.map_by {
            MapBy::PerNode(count) => format!(" at {count} a host"),
            _ if !self.may_oversubscribe => " without oversubscribing".to_owned(),
            _ => String::new(),
        };
        format!(
            "{wanted} ranks are asked for, but{rule} there is room for {room}: {}",
            hosts.join(", ")
        )
    }

    fn describe(&self, host: usize) -> String {
        let host = &self.hosts[host];
        format!("{} ({})", host.name, host.limits())
    }
}

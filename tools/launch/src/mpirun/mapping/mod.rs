//! Which host runs each rank.

pub mod gateways;
mod policy;
mod pool;
pub mod rankfile;
pub mod slurm;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};

use crate::binding::Pin;
use crate::mpirun::options::ProgramOptions;
use policy::Deal;
pub use policy::{PlacementOptions, Policy};
pub use pool::{Host, Pool};
use rankfile::Entry;

/// Far more than the largest cluster runs. It turns a slip of the finger into a message.
const MOST_RANKS: u64 = 1 << 20;

pub struct Map {
    pub hosts: Vec<Host>,
    /// By rank.
    pub places: Vec<Place>,
}

pub struct Place {
    pub host: usize,
    pub program: usize,
    pub pin: Option<Pin>,
}

impl Map {
    pub fn new(
        mut pool: Pool,
        programs: &[ProgramOptions],
        policy: &Policy,
        rankfile: &BTreeMap<u32, Entry>,
    ) -> Result<Self> {
        let mut pinned = BTreeMap::new();
        for (&rank, entry) in rankfile {
            pinned.insert(
                rank as usize,
                (pool.find(&entry.host).context(entry.place.clone())?, &entry.pin),
            );
        }
        let mut dealer = Dealer {
            hosts: &pool.hosts,
            used: pool.hosts.iter().map(|host| host.taken).collect(),
            deal: policy.deal.unwrap_or(if pool.is_uncounted {
                Deal::Evenly
            } else {
                Deal::BySlot
            }),
            may_oversubscribe: policy.may_oversubscribe,
        };

        let mut places = Vec::new();
        for (program, (options, choices)) in programs.iter().zip(&pool.choices).enumerate() {
            let count = match (options.np, pinned.last_key_value()) {
                (Some(count), _) => count.get().into(),
                (None, Some((&last, _))) => (last as u64 + 1).saturating_sub(places.len() as u64),
                (None, None) => dealer.usual_count(choices),
            };
            ensure!(count > 0, "no slot is left for {}; give it -np", options.words[0].display());
            ensure!(
                count + places.len() as u64 <= MOST_RANKS,
                "a job has at most {MOST_RANKS} ranks"
            );

            let ranks = places.len()..places.len() + count as usize;
            let mut loose = ranks.len();
            for (rank, &(host, _)) in pinned.range(ranks.clone()) {
                dealer.charge(host).with_context(|| format!("cannot place rank {rank}"))?;
                loose -= 1;
            }
            let mut dealt = dealer.deal(loose, choices)?.into_iter();
            places.extend(ranks.filter_map(|rank| match pinned.get(&rank) {
                Some(&(host, pin)) => Some(Place { host, program, pin: pin.clone() }),
                None => Some(Place { host: dealt.next()?, program, pin: None }),
            }));
        }
        Ok(Self { hosts: pool.hosts, places })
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

    /// A line for each host and for each rank. `details` may say more of a host.
    pub fn display(
        &self,
        programs: &[ProgramOptions],
        details: impl Fn(&Host) -> String,
    ) -> String {
        let mut text = String::new();
        for (host, ranks) in self.by_host() {
            let plural = if ranks.len() == 1 { "" } else { "s" };
            let _ = writeln!(text, "{}: {} rank{plural}{}", host.name, ranks.len(), details(host));
            for rank in ranks {
                let program = &programs[self.places[rank as usize].program].words[0];
                let _ = writeln!(text, "    rank {rank}: {}", program.display());
            }
        }
        text
    }
}

struct Dealer<'a> {
    hosts: &'a [Host],
    /// How many ranks each host has so far.
    used: Vec<u32>,
    deal: Deal,
    may_oversubscribe: bool,
}

impl Dealer<'_> {
    /// How many ranks a program has without `-np`.
    fn usual_count(&self, choices: &[usize]) -> u64 {
        let share = |&host: &usize| match self.deal {
            Deal::PerNode(count) => count,
            _ => self.hosts[host].slots.saturating_sub(self.used[host]),
        };
        choices.iter().map(share).map(u64::from).sum()
    }

    /// The host of each of `count` ranks.
    fn deal(&mut self, count: usize, choices: &[usize]) -> Result<Vec<usize>> {
        let mut turns = Vec::with_capacity(count);
        // Only the host that gets a rank changes its place in the queue.
        let entry = |dealer: &Self, turn: usize, given: u32| {
            let (host, used) = (choices[turn], dealer.used[choices[turn]]);
            let excess = (used + 1).saturating_sub(dealer.hosts[host].slots);
            let priority = match dealer.deal {
                Deal::BySlot => (excess, 0),
                Deal::ByNode | Deal::Evenly => (excess, used),
                Deal::PerNode(_) => (0, 0),
            };
            let is_open = dealer.has_room(host) && dealer.deal != Deal::PerNode(given);
            is_open.then_some(Reverse((priority, turn, given)))
        };
        let mut queue: BinaryHeap<_> =
            (0..choices.len()).filter_map(|turn| entry(self, turn, 0)).collect();
        for _ in 0..count {
            let Some(Reverse((_, turn, given))) = queue.pop() else {
                bail!(self.refusal(count, turns.len(), choices))
            };
            self.used[choices[turn]] += 1;
            queue.extend(entry(self, turn, given + 1));
            turns.push(turn);
        }
        if self.deal != Deal::ByNode {
            // Neighbouring ranks talk most, so a host's ranks are consecutive.
            turns.sort_unstable();
        }
        Ok(turns.into_iter().map(|turn| choices[turn]).collect())
    }

    fn charge(&mut self, host: usize) -> Result<()> {
        ensure!(self.has_room(host), "{} is full", self.describe(host));
        self.used[host] += 1;
        Ok(())
    }

    fn has_room(&self, host: usize) -> bool {
        let Host { slots, max_slots, .. } = self.hosts[host];
        let used = self.used[host];
        // `slots=0` is how a hostfile sets a host aside.
        (used < slots || (self.may_oversubscribe && slots > 0))
            && max_slots.is_none_or(|max| used < max)
    }

    fn refusal(&self, wanted: usize, room: usize, choices: &[usize]) -> String {
        const SHOWN: usize = 8;
        let mut hosts: Vec<_> =
            choices.iter().take(SHOWN).map(|&host| self.describe(host)).collect();
        hosts
            .extend((choices.len() > SHOWN).then(|| format!("and {} more", choices.len() - SHOWN)));
        let rule = match self.deal {
            Deal::PerNode(count) => format!(" at {count} a host"),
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

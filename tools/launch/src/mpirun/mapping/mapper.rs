//! Assigns one program's ranks to its hosts, and numbers them.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use anyhow::{Result, bail, ensure};

use super::Host;
use super::policy::{MapBy, Policy, RankBy};
use super::selection::Choice;

pub struct Mapper<'a> {
    pub hosts: &'a [Host],
    /// How many ranks each host has so far.
    pub used: &'a mut [u32],
    /// The policy's, or else the default.
    pub map_by: MapBy,
    pub policy: &'a Policy,
}

impl Mapper<'_> {
    /// How many ranks a program has without `-np`.
    pub fn default_count(&self, choices: &[Choice]) -> u64 {
        let mut free = HashMap::new();
        let share = |&Choice { host, slots }: &Choice| match self.map_by {
            MapBy::Sequential => 1,
            MapBy::PerNode(count) => self.quota(host, count),
            _ => {
                let unused = self.hosts[host].slots.saturating_sub(self.used[host]);
                let free = free.entry(host).or_insert(unused);
                let share = slots.min(*free);
                *free -= share;
                share
            }
        };
        choices.iter().map(share).map(u64::from).sum()
    }

    /// The host of each of `count` ranks, chosen from `choices`.
    pub fn assign(&mut self, count: usize, choices: &[Choice]) -> Result<Vec<usize>> {
        if self.map_by == MapBy::Sequential {
            let lines = choices.len();
            ensure!(count <= lines, "{count} ranks are asked for, but seq has lines for {lines}");
            let hosts = choices[..count].iter().map(|choice| choice.host);
            return hosts.map(|host| self.charge(host).map(|()| host)).collect();
        }
        let mut turns = self.take_turns(count, choices)?;
        match (self.policy.rank_by, self.map_by) {
            (Some(RankBy::Node) | None, MapBy::ByNode) => {}
            (Some(RankBy::Node), _) => turns.sort_unstable_by_key(|&(turn, given)| (given, turn)),
            // Neighbouring ranks talk most, so by default a host's ranks are consecutive.
            _ => turns.sort_unstable(),
        }
        Ok(turns.into_iter().map(|(turn, _)| choices[turn].host).collect())
    }

    /// Counts a rank that the rankfile, or a line for the sequential mapper, puts on `host`.
    pub fn charge(&mut self, host: usize) -> Result<()> {
        ensure!(self.has_room(host), "{} is full", self.describe(host));
        self.used[host] += 1;
        Ok(())
    }

    /// For each rank, an index into `choices`, and how many ranks that choice had before.
    fn take_turns(&mut self, count: usize, choices: &[Choice]) -> Result<Vec<(usize, u32)>> {
        let entry = |mapper: &Self, turn: usize, given: u32| {
            Some(Reverse((mapper.load(choices[turn], given)?, turn, given)))
        };
        // The next rank goes to the choice with the least load, and among those to the first.
        let mut queue: BinaryHeap<_> =
            (0..choices.len()).filter_map(|turn| entry(self, turn, 0)).collect();
        let mut turns = Vec::with_capacity(count);
        while turns.len() < count {
            let Some(queued @ Reverse((_, turn, mut given))) = queue.pop() else {
                bail!(self.error_message(count, turns.len(), choices))
            };
            // The entry is stale if another mention of the same host has taken a rank since.
            if entry(self, turn, given) == Some(queued) {
                self.used[choices[turn].host] += 1;
                turns.push((turn, given));
                given += 1;
            }
            queue.extend(entry(self, turn, given));
        }
        Ok(turns)
    }

    /// The cost of one more rank for a choice that has been `given` some. `None` if it is full.
    fn load(&self, Choice { host, slots }: Choice, given: u32) -> Option<[u32; 4]> {
        let (used, all_slots) = (self.used[host], self.hosts[host].slots);
        if !self.has_room(host) || slots == 0 {
            return None;
        }
        // A rank with several cores counts as that many slots, so that other hosts fill first.
        let cores_per_rank = self.policy.binding.cores_per_rank.unwrap_or(1);
        let [beyond_host, beyond_choice, beyond_cores] =
            [(used, all_slots), (given, slots), (used, (all_slots / cores_per_rank).max(1))]
                .map(|(ranks, room)| (ranks + 1).saturating_sub(room));
        match self.map_by {
            MapBy::PerNode(count) => (given < self.quota(host, count)).then_some([0; 4]),
            MapBy::ByNode | MapBy::Evenly => Some([beyond_host, beyond_choice, beyond_cores, used]),
            _ => Some([beyond_host, beyond_choice, beyond_cores, 0]),
        }
    }

    /// How many ranks `host` gets at `count` for each host, or for each unit.
    fn quota(&self, host: usize, count: u32) -> u32 {
        count.saturating_mul(self.hosts[host].units.unwrap_or(1))
    }

    fn has_room(&self, host: usize) -> bool {
        let Host { slots, max_slots, .. } = self.hosts[host];
        let used = self.used[host];
        // A host with `slots=0` is excluded, even when oversubscribing.
        (used < slots || (self.policy.may_oversubscribe && slots > 0))
            && max_slots.is_none_or(|max| used < max)
    }

    fn error_message(&self, wanted: usize, room: usize, choices: &[Choice]) -> String {
        const SHOWN: usize = 8;
        let mut hosts: Vec<_> =
            choices.iter().take(SHOWN).map(|choice| self.describe(choice.host)).collect();
        hosts
            .extend((choices.len() > SHOWN).then(|| format!("and {} more", choices.len() - SHOWN)));
        let rule = match (self.map_by, self.policy.binding.per_unit) {
            (_, Some((count, unit))) => format!(" at {count} a {unit}"),
            (MapBy::PerNode(count), _) => format!(" at {count} a host"),
            _ if !self.policy.may_oversubscribe => " without oversubscribing".to_owned(),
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

//! Turns a hostfile or a `-host` list into hosts with slots.
//!
//! This merges the mentions of a host, replaces `+nI` and `+e`, drops the hosts after a `^`, and
//! keeps the list within the allocation or the hostfile that it picks from.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};

use super::Host;
use super::hardware::K2H_CORES;
use crate::hosts::{HostEntry, HostList, Relative};
use crate::mpirun::JobConfig;

/// A host that a program may use, and how many of its slots.
#[derive(Clone, Copy)]
pub struct Choice {
    /// An index into a list of hosts.
    pub host: usize,
    pub slots: u32,
}

/// The hosts of one list.
#[derive(Default)]
pub struct Selection {
    /// One for each name, with the slots of all its mentions added up.
    pub hosts: Vec<Host>,
    /// Each mention in order: an index into `hosts`, and the slots that it gives.
    mentions: Vec<(usize, Option<u32>)>,
    /// Whether ranks follow the mentions, so that a host's ranks need not be consecutive. This holds
    /// for a hostfile with relative names.
    pub keeps_order: bool,
    /// Whether the user gave any number of slots.
    pub is_counted: bool,
    /// What to call the list in messages.
    source: String,
}

impl Selection {
    /// Hosts that no list names, such as the default ones.
    pub fn of_hosts(hosts: Vec<Host>, source: &str) -> Self {
        let mentions = (0..hosts.len()).map(|index| (index, None)).collect();
        Self { hosts, mentions, source: source.into(), ..Self::default() }
    }

    /// Merges `entries`, none of which is relative.
    pub fn merge(config: &JobConfig, entries: Vec<HostEntry>, source: &str) -> Result<Self> {
        let mut all = Self::of_hosts(Vec::new(), source);
        let mut indices = HashMap::new();
        for HostEntry { name, slots, max_slots, sockets, cores, .. } in entries {
            let name = config.canonical_host(&name)?;
            let index = *indices.entry(name.clone()).or_insert(all.hosts.len());
            all.mentions.push((index, slots));
            all.is_counted |= slots.or(max_slots).is_some() || index < all.hosts.len();
            let slots = slots.or(max_slots).unwrap_or(1);
            if let Some(host) = all.hosts.get_mut(index) {
                host.slots = host.slots.saturating_add(slots);
                host.max_slots =
                    host.max_slots.into_iter().chain(max_slots).reduce(u32::saturating_add);
                (host.sockets, host.cores) = (host.sockets.or(sockets), host.cores.or(cores));
            } else {
                all.hosts.push(Host { max_slots, sockets, cores, ..Host::new(name, slots) });
            }
        }
        if !all.is_counted && config.is_virtual() {
            all.hosts.iter_mut().for_each(|host| host.slots = K2H_CORES);
        }
        Ok(all)
    }

    /// The hosts in the order in which ranks take them: each host once, or each mention.
    pub fn choices(&self, by_mention: bool) -> Vec<Choice> {
        let choice = |(host, slots): (usize, Option<u32>)| Choice {
            host,
            slots: slots.unwrap_or(self.hosts[host].slots),
        };
        match by_mention {
            true => self.mentions.iter().copied().map(choice).collect(),
            false => (0..self.hosts.len()).map(|host| choice((host, None))).collect(),
        }
    }

    /// Checks that each host is in `limit`, and gives it at most the slots that it has there. A
    /// host that is named without a user gets the user that it has there.
    fn keep_within(&mut self, config: &JobConfig, limit: &Self) -> Result<()> {
        // A host is counted if it has a number of slots, or if each of several mentions is a slot.
        // Otherwise it gets all that `limit` gives it.
        let mut counted = HashMap::new();
        for &(index, slots) in &self.mentions {
            let repeat = |it: &mut bool| *it = !self.keeps_order || *it && slots.is_some();
            counted.entry(index).and_modify(repeat).or_insert(slots.is_some());
        }
        let by_name: HashMap<_, _> = limit.hosts.iter().map(|it| (&it.name, it)).collect();
        let by_key: HashMap<_, _> =
            limit.hosts.iter().rev().map(|it| (config.host_key(&it.name), it)).collect();
        for (index, host) in self.hosts.iter_mut().enumerate() {
            let allowed =
                by_name.get(&host.name).or_else(|| by_key.get(&config.host_key(&host.name)));
            let allowed =
                allowed.with_context(|| format!("{} is not in {}", host.name, limit.source))?;
            if !host.name.contains('@') {
                host.name.clone_from(&allowed.name);
            }
            host.slots =
                if counted[&index] { host.slots.min(allowed.slots) } else { allowed.slots };
            host.max_slots = host.max_slots.into_iter().chain(allowed.max_slots).min();
            host.sockets = host.sockets.or(allowed.sockets);
            host.cores = host.cores.or(allowed.cores);
        }
        self.is_counted |= limit.is_counted;
        Ok(())
    }
}

/// What the names of a list are resolved against.
pub struct Selector<'a> {
    pub config: &'a JobConfig,
    /// The hosts that relative names refer to.
    pub base: &'a Selection,
    /// The hosts that the list must be among, if any.
    pub limit: Option<&'a Selection>,
    /// Whether `+e` may take the host of this name.
    pub is_empty: &'a dyn Fn(&str) -> bool,
}

impl Selector<'_> {
    pub fn hostfile(&self, list: &HostList, source: &str) -> Result<Selection> {
        self.select(list, source, list.entries.iter().any(|entry| entry.relative.is_some()))
    }

    pub fn host_option(&self, list: &HostList) -> Result<Selection> {
        self.select(list, "-host", false)
    }

    fn select(&self, list: &HostList, source: &str, keeps_order: bool) -> Result<Selection> {
        let needs_base =
            list.entries.is_empty() || list.entries.iter().any(|it| it.relative.is_some());
        let limit = self.limit.or(needs_base.then_some(self.base));
        let entries = self.expand(list).with_context(|| format!("in {source}"))?;
        ensure!(!entries.is_empty(), "{source} leaves no host");
        let mut selection = Selection::merge(self.config, entries, source)?;
        selection.keeps_order = keeps_order;
        limit.map_or(Ok(()), |limit| selection.keep_within(self.config, limit))?;
        Ok(selection)
    }

    /// The list's entries with absolute names, less the excluded hosts.
    fn expand(&self, list: &HostList) -> Result<Vec<HostEntry>> {
        let key = |name: &str| self.config.host_key(name);
        let keys = |entries: &[HostEntry]| -> Result<HashSet<String>> {
            entries.iter().map(|entry| Ok(key(self.name_of(entry)?))).collect()
        };
        let excluded = keys(&list.excluded)?;
        // `+e` passes over the hosts that the list names in another way, even further down.
        let named = if list.wants_empty_hosts() { keys(&list.entries)? } else { HashSet::new() };
        let mut empty = self.base.hosts.iter().filter(|host| {
            let key = key(&host.name);
            let is_listed = named.contains(&key) || excluded.contains(&key);
            host.slots > 0 && !is_listed && (self.is_empty)(&host.name)
        });

        let renamed = |entry: &HostEntry, name: &str| HostEntry {
            name: name.into(),
            relative: None,
            ..entry.clone()
        };
        let mut entries = Vec::new();
        for entry in &list.entries {
            let Some(Relative::Empty(count)) = entry.relative else {
                entries.push(renamed(entry, self.name_of(entry)?));
                continue;
            };
            let hosts = Vec::from_iter(empty.by_ref().take(count.unwrap_or(usize::MAX)));
            if count.is_some_and(|count| hosts.len() < count) {
                bail!("{} asks for more unused hosts than the {} left", entry.name, hosts.len());
            }
            entries.extend(hosts.iter().map(|host| renamed(entry, &host.name)));
        }
        if list.entries.is_empty() {
            let all = &self.limit.unwrap_or(self.base).hosts;
            entries.extend(all.iter().map(|host| renamed(&HostEntry::default(), &host.name)));
        }
        entries.retain(|entry| excluded.is_empty() || !excluded.contains(&key(&entry.name)));
        Ok(entries)
    }

    /// The entry's name, or that of the host that its `+nI` refers to.
    fn name_of<'a>(&'a self, entry: &'a HostEntry) -> Result<&'a str> {
        let Some(Relative::Index(index)) = entry.relative else { return Ok(&entry.name) };
        let Selection { hosts, source, .. } = self.base;
        let host = hosts.get(index).with_context(|| {
            format!("there is no host +n{index}: {source} has only +n0 to +n{}", hosts.len() - 1)
        })?;
        Ok(&host.name)
    }
}

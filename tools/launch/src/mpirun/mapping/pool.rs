//! The hosts that a job may use, with their slots, and the subset that each program may use.

use std::collections::hash_map::{Entry, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::slurm;
use crate::binding::{self, Processors, Unit};
use crate::hosts::{self, HostEntry};
use crate::mpirun::{JobConfig, ProgramOptions};
use crate::site;

/// A K2H has four ARM cores.
const SLOTS_OF_A_VIRTUAL_NODE: u32 = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub slots: u32,
    pub max_slots: Option<u32>,
    /// How many of its slots the parent and sibling jobs of a spawned job have taken.
    pub taken: u32,
}

pub struct Pool<'a> {
    pub hosts: Vec<Host>,
    /// The index in `hosts` of each name.
    places: HashMap<String, usize>,
    /// For each program, the indices of its hosts. Programs that name the same hosts share a list.
    pub choices: Vec<Rc<[usize]>>,
    /// Whether these are virtual nodes for which the user gave no slots. Ranks are then spread
    /// evenly by default.
    pub is_uncounted: bool,
    /// Whether `hosts` is only the default, and may grow to suit a rankfile.
    is_open: bool,
    config: &'a JobConfig,
}

impl<'a> Pool<'a> {
    /// A spawned job starts from the hosts that it has `inherited`.
    pub fn new(config: &'a JobConfig, inherited: Vec<Host>) -> Result<Self> {
        let mut pool = Self {
            hosts: Vec::new(),
            places: HashMap::new(),
            choices: Vec::new(),
            is_uncounted: config.is_virtual(),
            is_open: false,
            config,
        };
        pool.add_all(inherited);
        let allocation = if config.is_virtual() { None } else { slurm::allocation()? };
        let allocation = allocation.map(|hosts| pool.merge(hosts)).transpose()?;
        let mut lists = HashMap::<_, Rc<[usize]>>::new();
        for program in &config.line.programs {
            let choices = match lists.entry((&program.hostfile, &program.host)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let own = pool.hosts_of(program, allocation.as_deref())?;
                    new.insert(pool.add_all(own))
                }
            };
            pool.choices.push(choices.clone());
        }
        if pool.hosts.is_empty() {
            pool.is_open = allocation.is_none();
            pool.add_all(allocation.map_or_else(|| pool.default_hosts(), Ok)?);
        }
        let all: Rc<[usize]> = (0..pool.hosts.len()).collect();
        for choices in pool.choices.iter_mut().filter(|choices| choices.is_empty()) {
            *choices = all.clone();
        }
        Ok(pool)
    }

    /// Keeps every program off `mpirun`'s own host.
    pub fn leave_out_this_host(&mut self) -> Result<()> {
        let Some(own) = self.places.get(&self.config.here.name) else { return Ok(()) };
        let mut shortened = HashMap::<_, Rc<[usize]>>::new();
        // The clone keeps the old lists alive, so that no new list reuses an address that is a key
        // of `shortened`.
        for (old, choices) in self.choices.clone().iter().zip(&mut self.choices) {
            let others = || old.iter().copied().filter(|index| index != own).collect();
            *choices = shortened.entry(Rc::as_ptr(old)).or_insert_with(others).clone();
            ensure!(!choices.is_empty(), "-nolocal leaves no host");
        }
        Ok(())
    }

    /// The index of a host that a rankfile names. `+nI` is the job's host number I.
    pub fn find(&mut self, name: &str) -> Result<usize> {
        if let Some(index) = name.strip_prefix("+n").and_then(|index| index.parse().ok()) {
            let count = self.hosts.len();
            ensure!(index < count, "there is no host {name}: the job has {count}");
            return Ok(index);
        }
        let name = self.config.canonical_host(name)?;
        match self.places.get(&name) {
            Some(&index) => Ok(index),
            None if self.is_open => Ok(self.add(Host::new(name, 1))),
            None => bail!("{name} is not among the job's hosts"),
        }
    }

    /// The hosts that `program` names. An allocation limits a hostfile, and either limits `-host`.
    fn hosts_of(
        &mut self,
        program: &ProgramOptions,
        allocation: Option<&[Host]>,
    ) -> Result<Vec<Host>> {
        let mut limit = allocation.map(|hosts| (hosts.to_vec(), "Slurm's allocation".to_owned()));
        let mut named = Vec::new();
        if let Some(file) = &program.hostfile {
            named = self.select(hosts::from_file(file)?, limit.as_ref())?;
            limit = Some((named.clone(), format!("the hostfile {}", file.display())));
        }
        if !program.host.is_empty() {
            named = self.select(hosts::from_options(&program.host)?, limit.as_ref())?;
        }
        Ok(named)
    }

    /// Merges `entries`. With a `limit` (some hosts, and their source for messages), each entry
    /// must be among those hosts and gets at most their slots.
    fn select(
        &mut self,
        mut entries: Vec<HostEntry>,
        limit: Option<&(Vec<Host>, String)>,
    ) -> Result<Vec<Host>> {
        let Some((allowed, source)) = limit else { return self.merge(entries) };
        for entry in &mut entries {
            entry.name = self.config.canonical_host(&entry.name)?;
        }
        let mut hosts = self.merge(entries.clone())?;
        let allowed: HashMap<_, _> = allowed.iter().map(|it| (&it.name, it)).collect();
        // A host's slots are counted if it has a number, or is named more than once.
        let mut counted = HashMap::new();
        for HostEntry { name, slots, .. } in &entries {
            counted.entry(name).and_modify(|it| *it = true).or_insert(slots.is_some());
        }
        for host in &mut hosts {
            let allowed = allowed.get(&host.name);
            let allowed = allowed.with_context(|| format!("{} is not in {source}", host.name))?;
            let is_counted = counted[&host.name];
            host.slots = if is_counted { host.slots.min(allowed.slots) } else { allowed.slots };
            host.max_slots = host.max_slots.into_iter().chain(allowed.max_slots).min();
        }
        Ok(hosts)
    }

    /// One host for each name, with the slots of all its entries added up.
    fn merge(&mut self, entries: Vec<HostEntry>) -> Result<Vec<Host>> {
        let mut hosts: Vec<Host> = Vec::new();
        let (mut places, mut is_counted) = (HashMap::new(), false);
        for HostEntry { name, slots, max_slots } in entries {
            let name = self.config.canonical_host(&name)?;
            is_counted |= slots.or(max_slots).is_some();
            let slots = slots.or(max_slots).unwrap_or(1);
            let place = *places.entry(name.clone()).or_insert(hosts.len());
            if let Some(host) = hosts.get_mut(place) {
                is_counted = true;
                host.slots = host.slots.saturating_add(slots);
                host.max_slots =
                    host.max_slots.into_iter().chain(max_slots).reduce(u32::saturating_add);
            } else {
                hosts.push(Host { name, slots, max_slots, taken: 0 });
            }
        }
        if is_counted {
            self.is_uncounted = false;
        } else if self.config.is_virtual() {
            hosts.iter_mut().for_each(|host| host.slots = SLOTS_OF_A_VIRTUAL_NODE);
        }
        Ok(hosts)
    }

    /// Adds a host and returns its index. If several programs name it, it gets the most slots that
    /// any gives.
    fn add(&mut self, host: Host) -> usize {
        let index = *self.places.entry(host.name.clone()).or_insert(self.hosts.len());
        let Some(known) = self.hosts.get_mut(index) else {
            self.hosts.push(host);
            return index;
        };
        known.slots = known.slots.max(host.slots);
        known.max_slots = known.max_slots.or(host.max_slots);
        index
    }

    fn add_all(&mut self, hosts: Vec<Host>) -> Rc<[usize]> {
        hosts.into_iter().map(|host| self.add(host)).collect()
    }

    /// All virtual nodes, or else this machine with a slot for each core.
    fn default_hosts(&self) -> Result<Vec<Host>> {
        let Some(topology) = &self.config.virtual_topology else {
            let cores = binding::Linux::new()?.units(Unit::Core).len();
            return Ok(vec![Host::new(self.config.here.name.clone(), cores as u32)]);
        };
        let host = |node| Host::new(topology.name(node).to_owned(), SLOTS_OF_A_VIRTUAL_NODE);
        Ok(site::usable_nodes(topology).map(host).collect())
    }
}

impl Host {
    pub fn new(name: String, slots: u32) -> Self {
        Self { name, slots, max_slots: None, taken: 0 }
    }

    /// Its slots, as a hostfile would give them.
    pub fn limits(&self) -> String {
        let max = self.max_slots.map(|max| format!(" max_slots={max}")).unwrap_or_default();
        format!("slots={}{max}", self.slots)
    }
}

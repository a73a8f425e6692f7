//! The hosts that a job may use, and which of them each program may.

use std::collections::hash_map::{Entry, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::slurm;
use crate::VirtualCluster;
use crate::binding::{self, Processors, Unit};
use crate::hosts::{self, HostEntry, ThisHost};
use crate::mpirun::options::ProgramOptions;

/// A K2H has four ARM cores.
const SLOTS_OF_A_VIRTUAL_NODE: u32 = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub slots: u32,
    pub max_slots: Option<u32>,
    /// How many ranks of related jobs it has already.
    pub taken: u32,
}

pub struct Pool<'a> {
    pub hosts: Vec<Host>,
    /// The place in `hosts` of each name.
    places: HashMap<String, usize>,
    /// For each program, its places in `hosts`. Programs that name the same hosts share a list.
    pub choices: Vec<Rc<[usize]>>,
    /// Whether nobody has counted slots, so that ranks should rather be spread than packed.
    pub is_uncounted: bool,
    /// Whether `hosts` is only the default, and may grow to suit a rankfile.
    is_open: bool,
    here: &'a ThisHost,
    cluster: Option<&'a dyn VirtualCluster>,
}

impl<'a> Pool<'a> {
    /// A spawned job starts from the hosts that it has `inherited`.
    pub fn new(
        programs: &[ProgramOptions],
        inherited: Vec<Host>,
        here: &'a ThisHost,
        cluster: Option<&'a dyn VirtualCluster>,
    ) -> Result<Self> {
        let mut pool = Self {
            hosts: Vec::new(),
            places: HashMap::new(),
            choices: Vec::new(),
            is_uncounted: cluster.is_some(),
            is_open: false,
            here,
            cluster,
        };
        pool.add_all(inherited);
        let allocation = if cluster.is_none() { slurm::allocation()? } else { None };
        let allocation = allocation.map(|hosts| pool.merge(hosts)).transpose()?;
        let mut lists = HashMap::<_, Rc<[usize]>>::new();
        for program in programs {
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
        let Some(own) = self.places.get(&self.here.name) else { return Ok(()) };
        let mut shortened = HashMap::<_, Rc<[usize]>>::new();
        // The old lists stay, so that no new one gets the address of one of them.
        for (old, choices) in self.choices.clone().iter().zip(&mut self.choices) {
            let others = || old.iter().copied().filter(|index| index != own).collect();
            *choices = shortened.entry(Rc::as_ptr(old)).or_insert_with(others).clone();
            ensure!(!choices.is_empty(), "-nolocal leaves no host");
        }
        Ok(())
    }

    /// The place of a host that a rankfile names.
    pub fn find(&mut self, name: &str) -> Result<usize> {
        if let Some(index) = name.strip_prefix("+n").and_then(|index| index.parse().ok()) {
            ensure!(
                index < self.hosts.len(),
                "there is no host {name}: the job has {}",
                self.hosts.len()
            );
            return Ok(index);
        }
        let name = self.canonical(name)?;
        match self.places.get(&name) {
            Some(&index) => Ok(index),
            None if self.is_open => {
                Ok(self.add(Host { name, slots: 1, max_slots: None, taken: 0 }))
            }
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

    fn select(
        &mut self,
        mut entries: Vec<HostEntry>,
        limit: Option<&(Vec<Host>, String)>,
    ) -> Result<Vec<Host>> {
        let Some((allowed, source)) = limit else { return self.merge(entries) };
        for entry in &mut entries {
            entry.name = self.canonical(&entry.name)?;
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

    /// One host for each name, with the slots of all its mentions.
    fn merge(&mut self, entries: Vec<HostEntry>) -> Result<Vec<Host>> {
        let mut hosts: Vec<Host> = Vec::new();
        let (mut places, mut is_counted) = (HashMap::new(), false);
        for HostEntry { name, slots, max_slots } in entries {
            let name = self.canonical(&name)?;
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
        } else if self.cluster.is_some() {
            hosts.iter_mut().for_each(|host| host.slots = SLOTS_OF_A_VIRTUAL_NODE);
        }
        Ok(hosts)
    }

    /// A host that several programs name has the most slots that any gives it.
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

    fn default_hosts(&self) -> Result<Vec<Host>> {
        let host = |name, slots| Host { name, slots, max_slots: None, taken: 0 };
        Ok(match self.cluster {
            Some(cluster) => {
                cluster.nodes().into_iter().map(|it| host(it, SLOTS_OF_A_VIRTUAL_NODE)).collect()
            }
            None => {
                let cores = binding::Linux::new()?.units(Unit::Core).len();
                vec![host(self.here.name.clone(), cores as u32)]
            }
        })
    }

    fn canonical(&self, name: &str) -> Result<String> {
        canonical(name, self.here, self.cluster)
    }
}

/// The one name by which a job knows the host that the user calls `name`.
pub fn canonical(
    name: &str,
    here: &ThisHost,
    cluster: Option<&dyn VirtualCluster>,
) -> Result<String> {
    match cluster {
        Some(cluster) => cluster.find_node(name),
        None if here.is(name) => Ok(here.name.clone()),
        None => Ok(name.to_owned()),
    }
}

impl Host {
    /// Its slots, as a hostfile would give them.
    pub fn limits(&self) -> String {
        let max = self.max_slots.map(|max| format!(" max_slots={max}")).unwrap_or_default();
        format!("slots={}{max}", self.slots)
    }
}

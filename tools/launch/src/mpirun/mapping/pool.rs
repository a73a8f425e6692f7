//! The hosts that a job may use, with their slots, and the subset that each program may use.
//!
//! Each source of hosts picks from the one before it: Slurm's allocation, the default hostfile, a
//! program's hostfile, and its `-host`.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::hardware::K2H_CORES;
use super::policy::{MapBy, Policy};
use super::selection::{Choice, Selection, Selector};
use super::slurm;
use crate::binding::Linux;
use crate::hosts::{HostList, Relative};
use crate::mpirun::{JobConfig, ProgramOptions};
use crate::site;

/// The installation's default hostfile, under its prefix.
const SITE_HOSTFILE: &str = "etc/openmpi-default-hostfile";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub slots: u32,
    pub max_slots: Option<u32>,
    /// Its sockets, if a hostfile gives them.
    pub sockets: Option<u32>,
    /// The cores of each socket, if a hostfile gives them.
    pub cores: Option<u32>,
    /// With `ppr:N:UNIT`, how many such units it is taken to have.
    pub units: Option<u32>,
    /// The `--prefix` of a program that runs on it.
    pub prefix: Option<PathBuf>,
    /// How many of its slots the parent and sibling jobs of a spawned job have taken.
    pub taken: u32,
}

/// Which hosts a program may use.
#[derive(Clone)]
enum Request {
    /// Those that it names. Programs that name the same hosts share a list.
    Own(Rc<[Choice]>),
    /// It names them with `+e`, so they are chosen once the programs before it are mapped.
    Deferred,
    /// Any of the job's.
    Any,
}

pub struct Pool<'a> {
    pub hosts: Vec<Host>,
    /// The index in `hosts` of each name.
    places: HashMap<String, usize>,
    /// By program.
    requests: Vec<Request>,
    /// The hosts of the programs that name none.
    shared: Rc<[Choice]>,
    /// Whether these are virtual nodes for which the user gave no slots. Ranks are then spread
    /// evenly by default.
    pub is_uncounted: bool,
    /// Whether `hosts` is only the default, and may grow to suit a rankfile.
    is_open: bool,
    /// Slurm's hosts, or the default hostfile's.
    allocation: Option<Rc<Selection>>,
    /// The first program's hostfile, which also serves programs that have none.
    first_hostfile: Option<Rc<Selection>>,
    /// The hosts of a job that names none.
    defaults: Rc<Selection>,
    /// Each hostfile is read once, since it may be a pipe.
    files: HashMap<&'a Path, HostList>,
    /// The hosts that programs with a `+e` have taken.
    reserved: HashSet<usize>,
    config: &'a JobConfig,
    policy: &'a Policy,
}

impl<'a> Pool<'a> {
    /// A spawned job starts from the hosts that it has `inherited`.
    pub fn new(config: &'a JobConfig, inherited: Vec<Host>, policy: &'a Policy) -> Result<Self> {
        let programs = &config.line.programs;
        let has_inherited = !inherited.is_empty();
        let defaults = Rc::new(match has_inherited {
            true => Selection::of_hosts(inherited, "the parent job"),
            false => default_hosts(config, policy)?,
        });
        let mut pool = Self {
            hosts: Vec::new(),
            places: HashMap::new(),
            requests: Vec::new(),
            shared: Rc::default(),
            is_uncounted: config.is_virtual(),
            is_open: false,
            allocation: allocation(config, &defaults)?.map(Rc::new),
            first_hostfile: None,
            defaults: defaults.clone(),
            files: HashMap::new(),
            reserved: HashSet::new(),
            config,
            policy,
        };
        if has_inherited {
            pool.add_all(&defaults);
        }
        for path in programs.iter().filter_map(|program| program.hostfile.as_deref()) {
            if !pool.files.contains_key(path) {
                pool.files.insert(path, HostList::from_file(path)?);
            }
        }
        if let Some(path) = programs.first().and_then(|program| program.hostfile.as_deref()) {
            pool.first_hostfile = Some(Rc::new(pool.select_hostfile(path, &|_| true)?));
        }

        let mut known = HashMap::new();
        for program in programs {
            let key = (&program.hostfile, &program.host);
            let request = known.get(&key).cloned().map_or_else(|| pool.request(program), Ok)?;
            known.insert(key, request.clone());
            pool.requests.push(request);
        }
        // The sequential mapper goes on down the first hostfile with each program that names no host.
        if policy.map_by == Some(MapBy::Sequential)
            && pool.first_hostfile.is_some()
            && programs[0].host.is_empty()
        {
            pool.requests[0] = Request::Any;
        }
        if (0..programs.len()).any(|program| pool.is_shared(program)) {
            pool.shared = pool.share(has_inherited);
        }
        Ok(pool)
    }

    /// Whether `program` names no hosts of its own.
    pub fn is_shared(&self, program: usize) -> bool {
        matches!(self.requests[program], Request::Any)
    }

    /// The hosts that `program` may use. `used` has the number of ranks on each host so far.
    pub fn choices(&mut self, program: usize, used: &[u32]) -> Result<Vec<Choice>> {
        let choices = match &self.requests[program] {
            Request::Own(choices) => choices.clone(),
            Request::Any => self.shared.clone(),
            Request::Deferred => {
                let is_unused = |index: &usize| used[*index] == 0 && !self.reserved.contains(index);
                let is_empty =
                    |name: &str| self.may_use(name) && self.places.get(name).is_none_or(is_unused);
                let selection = self.select(&self.config.line.programs[program], &is_empty)?;
                let choices = self.add_all(&selection);
                self.reserved.extend(choices.iter().map(|choice| choice.host));
                choices.into()
            }
        };
        let mut choices = choices.to_vec();
        choices.retain(|choice| self.may_use(&self.hosts[choice.host].name));
        ensure!(!choices.is_empty(), "-nolocal leaves no host");
        if let Some(most) = self.config.line.job.placement.max_vm_size {
            choices.retain(|choice| choice.host < most.get() as usize);
            ensure!(!choices.is_empty(), "--max-vm-size leaves no host");
        }
        Ok(choices)
    }

    /// The index of a host that a rankfile names. `+nI` is the job's host number I.
    pub fn find(&mut self, name: &str) -> Result<usize> {
        if let Ok(Relative::Index(index)) = name.parse() {
            let count = self.hosts.len();
            ensure!(index < count, "there is no host {name}: the job has {count}");
            return Ok(index);
        }
        let name = self.config.canonical_host(name)?;
        if let Some(&index) = self.places.get(&name) {
            return Ok(index);
        }
        // Only one of the two names may have a user.
        let (key, has_user) = (self.config.host_key(&name), name.contains('@'));
        let is_same = |host: &Host| {
            host.name.contains('@') != has_user && self.config.host_key(&host.name) == key
        };
        match self.hosts.iter().position(is_same) {
            Some(index) => {
                if has_user {
                    self.hosts[index].name.clone_from(&name);
                }
                self.places.insert(name, index);
                Ok(index)
            }
            None if self.is_open => Ok(self.add(&Host::new(name, 1))),
            None => bail!("{name} is not among the job's hosts"),
        }
    }

    fn may_use(&self, name: &str) -> bool {
        !self.config.line.job.placement.nolocal || name != self.config.here.name
    }

    fn request(&mut self, program: &ProgramOptions) -> Result<Request> {
        let file = program.hostfile.as_deref().map(|path| &self.files[path]);
        let option = HostList::from_options(&program.host)?;
        Ok(if file.is_none() && option.is_empty() {
            Request::Any
        } else if file.is_some_and(HostList::wants_empty_hosts) || option.wants_empty_hosts() {
            Request::Deferred
        } else {
            let selection = self.select(program, &|_| true)?;
            Request::Own(self.add_all(&selection).into())
        })
    }

    /// The hosts of the programs that name none: the first hostfile's or the allocation's, and then
    /// those that other programs name.
    fn share(&mut self, has_inherited: bool) -> Rc<[Choice]> {
        let mut selection = self.first_hostfile.clone().or(self.allocation.clone());
        if has_inherited {
            selection = None;
        } else if selection.is_none() && self.hosts.is_empty() {
            (selection, self.is_open) = (Some(self.defaults.clone()), true);
        }
        let mut choices = selection.map(|it| self.add_all(&it)).unwrap_or_default();
        let listed: HashSet<_> = choices.iter().map(|choice| choice.host).collect();
        let others = (0..self.hosts.len()).filter(|host| !listed.contains(host));
        choices.extend(others.map(|host| Choice { host, slots: self.hosts[host].slots }));
        choices.into()
    }

    /// The hosts that `program` names.
    fn select(
        &self,
        program: &ProgramOptions,
        is_empty: &dyn Fn(&str) -> bool,
    ) -> Result<Selection> {
        let file = program.hostfile.as_deref().map(|path| self.select_hostfile(path, is_empty));
        let file = match file.transpose()? {
            Some(file) if program.host.is_empty() => return Ok(file),
            file => file,
        };
        let allocation = self.allocation.as_deref();
        let base = allocation.or(file.as_ref()).or(self.first_hostfile.as_deref());
        let (base, limit) = (base.unwrap_or(&self.defaults), file.as_ref().or(allocation));
        Selector { config: self.config, base, limit, is_empty }
            .host_option(&HostList::from_options(&program.host)?)
    }

    fn select_hostfile(&self, path: &Path, is_empty: &dyn Fn(&str) -> bool) -> Result<Selection> {
        let limit = self.allocation.as_deref();
        let base = limit.or(self.first_hostfile.as_deref().filter(|it| !it.keeps_order));
        Selector { config: self.config, base: base.unwrap_or(&self.defaults), limit, is_empty }
            .hostfile(&self.files[path], &format!("the hostfile {}", path.display()))
    }

    /// Adds a host and returns its index. If several programs name it, it gets the most slots that
    /// any gives.
    fn add(&mut self, host: &Host) -> usize {
        let index = *self.places.entry(host.name.clone()).or_insert(self.hosts.len());
        let Some(known) = self.hosts.get_mut(index) else {
            self.hosts.push(host.clone());
            return index;
        };
        known.slots = known.slots.max(host.slots);
        known.max_slots = known.max_slots.or(host.max_slots);
        index
    }

    /// Adds the hosts of `selection`, and returns them in the order in which ranks take them.
    fn add_all(&mut self, selection: &Selection) -> Vec<Choice> {
        self.is_uncounted &= !selection.is_counted;
        let indices = Vec::from_iter(selection.hosts.iter().map(|host| self.add(host)));
        let by_mention = match self.policy.map_by {
            Some(MapBy::Sequential) => true,
            Some(MapBy::PerNode(_)) => false,
            _ => selection.keeps_order,
        };
        let choices = selection.choices(by_mention).into_iter();
        choices.map(|choice| Choice { host: indices[choice.host], ..choice }).collect()
    }
}

/// All virtual nodes, or else this machine with a slot for each core.
fn default_hosts(config: &JobConfig, policy: &Policy) -> Result<Selection> {
    let Some(topology) = &config.virtual_topology else {
        let cores = policy.binding.count_cores(&Linux::new()?);
        let here = Host::new(config.here.name.clone(), cores);
        return Ok(Selection::of_hosts(vec![here], "a job without a hostfile or an allocation"));
    };
    let host = |node| Host::new(topology.name(node).to_owned(), K2H_CORES);
    let hosts = Vec::from_iter(site::usable_nodes(topology).map(host));
    ensure!(!hosts.is_empty(), "--without leaves no node");
    Ok(Selection::of_hosts(hosts, "the virtual cluster"))
}

/// Slurm's allocation, as the default hostfile narrows it. `None` if there is neither.
fn allocation(config: &JobConfig, defaults: &Selection) -> Result<Option<Selection>> {
    let slurm = if config.is_virtual() { None } else { slurm::allocation(&config.params)? };
    let slurm = slurm.map(|it| Selection::merge(config, it, "Slurm's allocation")).transpose()?;
    let job = &config.line.job;
    let (path, mut list) = match &job.placement.default_hostfile {
        Some(path) if path == Path::new("none") => return Ok(slurm),
        Some(path) => (path.clone(), HostList::read(path)?),
        None if config.is_virtual() || job.no_defaults => return Ok(slurm),
        None => {
            let path =
                k2mpi_params::prefix::find().context("cannot find k2mpi")?.join(SITE_HOSTFILE);
            let list = if path.exists() { HostList::read(&path)? } else { HostList::default() };
            (path, list)
        }
    };
    // The file describes the whole site, of which an allocation is any part.
    if let Some(slurm) = &slurm {
        let allocated: HashSet<_> =
            slurm.hosts.iter().map(|it| config.host_key(&it.name)).collect();
        list.entries
            .retain(|it| it.relative.is_some() || allocated.contains(&config.host_key(&it.name)));
    }
    // Open MPI installs a default hostfile that has only comments.
    if list.is_empty() {
        return Ok(slurm);
    }
    let (limit, is_empty) = (slurm.as_ref(), &|_: &str| true);
    let selector = Selector { config, base: limit.unwrap_or(defaults), limit, is_empty };
    selector.hostfile(&list, &format!("the default hostfile {}", path.display())).map(Some)
}

impl Host {
    pub fn new(name: String, slots: u32) -> Self {
        Self { name, slots, ..Self::default() }
    }

    pub fn set_prefix(&mut self, prefix: &Path) -> Result<()> {
        let own = &*self.prefix.get_or_insert_with(|| prefix.into());
        let (name, both) = (&self.name, [own.display(), prefix.display()]);
        ensure!(own == prefix, "{name} cannot have both --prefix {} and {}", both[0], both[1]);
        Ok(())
    }

    /// Its slots, as a hostfile would give them.
    pub fn limits(&self) -> String {
        let max = self.max_slots.map(|max| format!(" max_slots={max}")).unwrap_or_default();
        format!("slots={}{max}", self.slots)
    }
}

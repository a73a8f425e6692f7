//! Processor binding. `mpirun` sends the policy, and each agent applies it to its own hardware.

mod planned;
mod processors;

use std::fmt::{self, Display};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub use planned::Uniform;
pub use processors::{Cpus, Linux, Processors, parse_list};
use processors::{Part, format_list};

/// A level of a machine's hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[value(rename_all = "lower")]
pub enum Unit {
    HwThread,
    Core,
    L1Cache,
    L2Cache,
    L3Cache,
    Numa,
    #[value(alias = "package")]
    Socket,
    Board,
}

impl FromStr for Unit {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        ValueEnum::from_str(name, true).ok().with_context(|| {
            format!(
                "{name:?} is none of hwthread, core, l1cache, l2cache, l3cache, numa, socket, board"
            )
        })
    }
}

impl Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_ascii_lowercase())
    }
}

/// How many CPUs a rank is bound to (`--bind-to`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Width {
    /// An equal share of the cores, so that threads can use them all; unbound if there are too few.
    #[default]
    Share,
    Unbound,
    /// All the CPUs of each such unit that holds one of the rank's cores.
    Unit(Unit),
}

/// How a host's ranks are numbered among their places (`--rank-by UNIT`).
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ranking {
    pub unit: Unit,
    /// Whether a unit's ranks are consecutive. Otherwise the units take turns.
    pub fills: bool,
}

/// A job's binding policy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Binding {
    pub width: Width,
    /// Ranks take their cores from these units in turn, rather than filling one first.
    pub cycle: Option<Unit>,
    pub cores_per_rank: Option<u32>,
    /// This many consecutive ranks go on each such unit (`ppr:N:UNIT`).
    pub per_unit: Option<(u32, Unit)>,
    pub ranking: Option<Ranking>,
    /// The only cores that the job may use, by their index on the machine (`--cpu-set`).
    pub cpu_set: Option<Cpus>,
    /// Whether each hardware thread counts as a core (`--use-hwthread-cpus`).
    pub counts_threads: bool,
    /// `--report-bindings`.
    pub report: bool,
}

/// A rankfile's `slot=`: `CORES`, or `SOCKETS:CORES` with the cores counted within each socket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    sockets: Option<Cpus>,
    /// `None` for `*`.
    cores: Option<Cpus>,
}

impl FromStr for Pin {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let list =
            |list| parse_list(list).context("expected a slot such as 2, 0-1,3, 1:0-2 or 1:*");
        let (sockets, cores) = text.split_once(':').map_or((None, text), |(s, c)| (Some(s), c));
        let cores = Some(cores).filter(|cores| *cores != "*");
        Ok(Self { sockets: sockets.map(list).transpose()?, cores: cores.map(list).transpose()? })
    }
}

impl Pin {
    /// `core` is the unit that counts as a core.
    fn resolve(&self, machine: &dyn Processors, core: Unit) -> Result<Cpus> {
        let groups = match &self.sockets {
            Some(sockets) => pick(&machine.units(Unit::Socket), sockets, "socket")?,
            None => vec![machine.allowed().clone()],
        };
        let mut cpus = Cpus::new();
        for group in groups {
            let mut cores = machine.units(core);
            cores.retain(|core| core.is_subset(&group));
            let chosen =
                self.cores.as_ref().map_or(Ok(cores.clone()), |it| pick(&cores, it, "core"));
            cpus.extend(chosen?.into_iter().flatten());
        }
        Ok(cpus)
    }
}

fn pick(units: &[Cpus], numbers: &Cpus, kind: &str) -> Result<Vec<Cpus>> {
    let missing =
        |number| format!("the job asks for {kind} {number}, but there are only {}", units.len());
    numbers
        .iter()
        .map(|&number| units.get(number).cloned().with_context(|| missing(number)))
        .collect()
}

impl Binding {
    /// The CPUs of each of a machine's ranks. `pins` has each rank's rankfile slot, if any. `None`
    /// in the result leaves a rank unbound.
    pub fn assign(
        &self,
        machine: &dyn Processors,
        pins: &[Option<&Pin>],
    ) -> Result<Vec<Option<Cpus>>> {
        let usable = self.usable(machine)?;
        let mut places = match self.per_unit {
            _ if self.width == Width::Unbound => Vec::new(),
            Some((count, unit)) => {
                self.places_by_unit(&usable, count as usize, unit, pins.len())?
            }
            None => self.places(&usable, pins.len())?,
        };
        if let Some(Ranking { unit, fills }) = self.ranking {
            let unpinned = pins.iter().filter(|pin| pin.is_none()).count();
            places = places.into_iter().cycle().take(unpinned).collect();
            places.sort();
            let units = usable.units(unit);
            places.sort_by_key(|place| home(&units, place));
            if !fills {
                places = interleave(&places, &units);
            }
        }
        if let Width::Unit(unit) = self.width {
            let units = usable.units(unit);
            let widen = |place: &Cpus| {
                units.iter().filter(|it| !it.is_disjoint(place)).flatten().copied().collect()
            };
            places = places.iter().map(widen).collect();
        }
        // Even ranks that are not bound stay within `--cpu-set`.
        if places.is_empty() && self.cpu_set.is_some() {
            places.push(usable.cpus);
        }
        let mut places = places.iter().cycle();
        let assign = |pin: &Option<&Pin>| match pin {
            Some(pin) => pin.resolve(machine, self.core()).map(Some),
            None => Ok(places.next().cloned()),
        };
        pins.iter().map(assign).collect()
    }

    /// How many ranks the machine takes without sharing a core.
    pub fn count_cores(&self, machine: &dyn Processors) -> u32 {
        self.cpu_set.as_ref().map_or_else(|| machine.units(self.core()).len(), Cpus::len) as u32
    }

    /// How many of the units of [`Self::per_unit`] the job may use on the machine.
    pub fn count_units(&self, machine: &dyn Processors) -> Result<Option<u32>> {
        let count = |(_, unit)| Ok(self.usable(machine)?.units(unit).len() as u32);
        self.per_unit.map(count).transpose()
    }

    /// Checks that the machine has the number of units that `mpirun` mapped its ranks for.
    pub fn check_units(&self, machine: &dyn Processors, assumed: Option<u32>) -> Result<()> {
        let (Some((_, unit)), Some(assumed)) = (self.per_unit, assumed) else { return Ok(()) };
        let actual = self.count_units(machine)?.unwrap_or(assumed);
        ensure!(
            actual == assumed,
            "its {unit} count is {actual}, but ranks were mapped for {assumed}; give it sockets=N \
             cores=N in a hostfile, or use -npernode"
        );
        Ok(())
    }

    /// The unit that the user's numbers of cores refer to.
    fn core(&self) -> Unit {
        if self.counts_threads { Unit::HwThread } else { Unit::Core }
    }

    /// The part of the machine that `--cpu-set` allows.
    fn usable<'a>(&self, machine: &'a dyn Processors) -> Result<Part<'a>> {
        let cpus = match &self.cpu_set {
            Some(set) => {
                Pin { sockets: None, cores: Some(set.clone()) }.resolve(machine, self.core())?
            }
            None => machine.allowed().clone(),
        };
        Ok(Part { machine, cpus })
    }

    /// The places of `count` ranks on each `unit` in turn, for a machine with `ranks` ranks.
    fn places_by_unit(
        &self,
        machine: &dyn Processors,
        count: usize,
        unit: Unit,
        ranks: usize,
    ) -> Result<Vec<Cpus>> {
        let mut all = Vec::new();
        for cpus in machine.units(unit) {
            let part = Part { machine, cpus };
            let mut places = self.places(&part, count)?;
            if places.is_empty() {
                places.push(part.cpus);
            }
            all.extend(places.into_iter().cycle().take(count.min(ranks)));
        }
        Ok(all)
    }

    /// Groups of cores, in the order in which `ranks` ranks take them. Empty if the ranks are to
    /// have equal shares, but outnumber the cores.
    fn places(&self, machine: &dyn Processors, ranks: usize) -> Result<Vec<Cpus>> {
        let by_thread =
            self.width == Width::Unit(Unit::HwThread) || self.cycle == Some(Unit::HwThread);
        let mut cores = machine.units(if by_thread { Unit::HwThread } else { self.core() });
        let each = match (self.cores_per_rank, self.width) {
            (Some(count), _) => count as usize,
            (None, Width::Share) => cores.len() / ranks.max(1),
            (None, _) => 1,
        };
        ensure!(
            each <= cores.len(),
            "each rank is to have {each} cores, but there are {}",
            cores.len()
        );
        if each == 0 {
            return Ok(Vec::new());
        }
        let cycle = machine.units(self.cycle.unwrap_or(Unit::Board));
        cores.sort_by_key(|core| home(&cycle, core));
        let places = cores.chunks_exact(each).map(|it| it.iter().flatten().copied().collect());
        Ok(interleave(&Vec::from_iter(places), &cycle))
    }
}

/// The index of the first of `units` that holds any of `cpus`.
fn home(units: &[Cpus], cpus: &Cpus) -> Option<usize> {
    units.iter().position(|unit| !unit.is_disjoint(cpus))
}

/// Reorders `places`, which are sorted by their unit, so that the `units` take turns.
fn interleave(places: &[Cpus], units: &[Cpus]) -> Vec<Cpus> {
    let in_units = places.chunk_by(|a, b| home(units, a) == home(units, b));
    let mut turns: Vec<_> = in_units.flat_map(|unit| unit.iter().enumerate()).collect();
    turns.sort_by_key(|&(turn, _)| turn);
    turns.into_iter().map(|(_, place)| place.clone()).collect()
}

/// Whether ranks with these bindings outnumber the CPUs that they have between them.
pub fn is_overloaded(bindings: &[Option<Cpus>]) -> bool {
    let cpus = Cpus::from_iter(bindings.iter().flatten().flatten().copied());
    bindings.iter().all(Option::is_some) && cpus.len() < bindings.len()
}

/// A line of `--report-bindings`.
pub fn report(host: &str, rank: u32, machine: &dyn Processors, cpus: Option<&Cpus>) -> String {
    format!("[{host}] MCW rank {rank} {}", describe(machine, cpus))
}

/// The CPUs, then a picture with a bracket for each socket and a field for each core.
fn describe(machine: &dyn Processors, cpus: Option<&Cpus>) -> String {
    let Some(cpus) = cpus else { return "is not bound".into() };
    let cores = machine.units(Unit::Core);
    let draw_core =
        |core: &Cpus| core.iter().map(|cpu| if cpus.contains(cpu) { 'B' } else { '.' }).collect();
    let draw_socket = |socket: &Cpus| {
        let cores: Vec<String> =
            cores.iter().filter(|it| it.is_subset(socket)).map(draw_core).collect();
        format!("[{}]", cores.join("/"))
    };
    let picture: String = machine.units(Unit::Socket).iter().map(draw_socket).collect();
    format!("bound to CPU {}: {picture}", format_list(cpus))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sockets of four cores. With two threads a core, the second ones are numbered from 8.
    struct Server(Cpus);

    impl Processors for Server {
        fn allowed(&self) -> &Cpus {
            &self.0
        }

        fn siblings(&self, cpu: usize, unit: Unit) -> Option<Cpus> {
            let cores = match unit {
                Unit::Core => 1,
                Unit::Socket => 4,
                _ => return None,
            };
            Some((0..16).filter(|other| other % 8 / cores == cpu % 8 / cores).collect())
        }
    }

    fn assign(allowed: &str, ranks: usize, binding: Binding) -> String {
        let all =
            binding.assign(&Server(parse_list(allowed).unwrap()), &vec![None; ranks]).unwrap();
        let lists = all.iter().map(|cpus| cpus.as_ref().map_or("-".into(), format_list));
        lists.collect::<Vec<_>>().join(" ")
    }

    fn to(unit: Unit, cycle: Option<Unit>) -> Binding {
        Binding { width: Width::Unit(unit), cycle, ..Binding::default() }
    }

    #[test]
    fn units_have_open_mpis_names_in_any_case() {
        let units = ["HWthread", "l2cache", "package"].map(|name| name.parse::<Unit>().unwrap());
        assert_eq!(units, [Unit::HwThread, Unit::L2Cache, Unit::Socket]);
    }

    #[test]
    fn by_default_ranks_share_the_cores_until_they_outnumber_them() {
        let on_k2h = |ranks| assign("0-3", ranks, Binding::default());
        assert_eq!(
            [1, 2, 3, 4, 5].map(on_k2h),
            ["0-3", "0-1 2-3", "0 1 2", "0 1 2 3", "- - - - -"]
        );
        assert_eq!(assign("0-15", 2, Binding::default()), "0-3,8-11 4-7,12-15");
        assert_eq!(assign("2,5", 2, Binding::default()), "2 5");
    }

    #[test]
    fn ranks_pack_or_cycle_and_widen_to_their_unit() {
        assert_eq!(assign("0-7", 3, to(Unit::Core, None)), "0 1 2");
        assert_eq!(assign("0-7", 3, to(Unit::Core, Some(Unit::Socket))), "0 4 1");
        assert_eq!(assign("0-7", 3, to(Unit::Socket, Some(Unit::Socket))), "0-3 4-7 0-3");
        assert_eq!(assign("0-15", 2, to(Unit::HwThread, Some(Unit::Core))), "0 1");
        assert_eq!(assign("0-1", 3, to(Unit::Core, None)), "0 1 0");
        let pairs = Binding { cores_per_rank: Some(2), ..to(Unit::Core, Some(Unit::Socket)) };
        assert_eq!(assign("0-7", 3, pairs), "0-1 4-5 2-3");
    }

    #[test]
    fn hardware_threads_can_count_as_cores() {
        let threads = Binding { counts_threads: true, ..Binding::default() };
        assert_eq!(threads.count_cores(&Server(parse_list("0-15").unwrap())), 16);
        assert_eq!(assign("0-1,8-9", 4, threads.clone()), "0 1 8 9");
        assert_eq!(assign("0-15", 1, Binding { cpu_set: parse_list("0,9"), ..threads }), "0,9");
    }

    #[test]
    fn a_pin_counts_cores_within_its_socket() {
        let server = Server(parse_list("0-15").unwrap());
        let resolve = |text: &str| text.parse::<Pin>()?.resolve(&server, Unit::Core);
        let cpus = resolve("1:0-1").unwrap();
        assert_eq!(
            describe(&server, Some(&cpus)),
            "bound to CPU 4-5,12-13: [../../../..][BB/BB/../..]"
        );
        assert_eq!(format_list(&resolve("0:*").unwrap()), "0-3,8-11");
        assert!(resolve("8").unwrap_err().to_string().contains("core 8, but there are only 8"));
        assert!(resolve("3-1").is_err());
    }
}

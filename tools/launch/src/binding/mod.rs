//! Processor binding. `mpirun` sends the policy, and each agent applies it to its own hardware.

mod processors;

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub use processors::{Cpus, Linux, Processors};
use processors::{format_list, parse_list};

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

/// A job's binding policy.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Binding {
    pub width: Width,
    /// Ranks take their cores from these units in turn, rather than filling one first.
    pub cycle: Option<Unit>,
    pub cores_per_rank: Option<u32>,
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
    fn resolve(&self, machine: &impl Processors) -> Result<Cpus> {
        let groups = match &self.sockets {
            Some(sockets) => pick(&machine.units(Unit::Socket), sockets, "socket")?,
            None => vec![machine.allowed().clone()],
        };
        let mut cpus = Cpus::new();
        for group in groups {
            let mut cores = machine.units(Unit::Core);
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
        |number| format!("the rankfile names {kind} {number}, but there are only {}", units.len());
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
        machine: &impl Processors,
        pins: &[Option<&Pin>],
    ) -> Result<Vec<Option<Cpus>>> {
        let by_thread =
            self.width == Width::Unit(Unit::HwThread) || self.cycle == Some(Unit::HwThread);
        let cores = machine.units(if by_thread { Unit::HwThread } else { Unit::Core });
        let each = match (self.cores_per_rank, self.width) {
            (Some(count), _) => count as usize,
            (None, Width::Share) => cores.len() / pins.len().max(1),
            (None, _) => 1,
        };
        ensure!(
            each <= cores.len(),
            "each rank is to have {each} cores, but there are {}",
            cores.len()
        );

        let mut places = Vec::new();
        if each > 0 && self.width != Width::Unbound {
            places = self.places(machine, &cores, each);
        }
        if let Width::Unit(unit) = self.width {
            let units = machine.units(unit);
            let widen = |place: &Cpus| {
                units.iter().filter(|it| !it.is_disjoint(place)).flatten().copied().collect()
            };
            places = places.iter().map(widen).collect();
        }
        let mut places = places.iter().cycle();
        let assign = |pin: &Option<&Pin>| match pin {
            Some(pin) => pin.resolve(machine).map(Some),
            None => Ok(places.next().cloned()),
        };
        pins.iter().map(assign).collect()
    }

    /// Groups of `each` cores, in the order in which ranks take them.
    fn places(&self, machine: &impl Processors, cores: &[Cpus], each: usize) -> Vec<Cpus> {
        let cycle = machine.units(self.cycle.unwrap_or(Unit::Board));
        let home = |cpus: &Cpus| cycle.iter().position(|unit| !unit.is_disjoint(cpus));
        let mut cores = cores.to_vec();
        cores.sort_by_key(home);

        let places: Vec<Cpus> =
            cores.chunks_exact(each).map(|it| it.iter().flatten().copied().collect()).collect();
        let in_units = places.chunk_by(|a, b| home(a) == home(b));
        let mut turns: Vec<_> = in_units.flat_map(|unit| unit.iter().enumerate()).collect();
        turns.sort_by_key(|&(turn, _)| turn);
        turns.into_iter().map(|(_, place)| place.clone()).collect()
    }
}

/// A line of `--report-bindings`: the CPUs, then a picture with a bracket for each socket and a
/// field for each core.
pub fn describe(machine: &impl Processors, cpus: Option<&Cpus>) -> String {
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
    fn a_pin_counts_cores_within_its_socket() {
        let server = Server(parse_list("0-15").unwrap());
        let resolve = |text: &str| text.parse::<Pin>()?.resolve(&server);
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

//! The processors that this process may use, and how the hardware groups them.

use std::collections::BTreeSet;
use std::{fs, io};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use super::Unit;

/// Hardware threads, by the kernel's numbers.
pub type Cpus = BTreeSet<usize>;

/// A machine's CPU topology. The tests supply a large server's.
pub trait Processors {
    /// The CPUs that this process may run on.
    fn allowed(&self) -> &Cpus;

    /// The CPUs that share a `unit` with `cpu`. `None` if the hardware has no such unit.
    fn siblings(&self, cpu: usize, unit: Unit) -> Option<Cpus>;

    /// The allowed CPUs, grouped by `unit`, in the order of each group's first CPU.
    fn units(&self, unit: Unit) -> Vec<Cpus> {
        let mut left = self.allowed().clone();
        let mut units = Vec::new();
        while let Some(&cpu) = left.first() {
            let mut members = match (self.siblings(cpu, unit), unit) {
                (Some(siblings), _) => &siblings & &left,
                (None, Unit::HwThread | Unit::Core | Unit::L1Cache) => Cpus::new(),
                (None, _) => left.clone(),
            };
            members.insert(cpu);
            left = &left - &members;
            units.push(members);
        }
        units
    }
}

/// Some of a machine's CPUs, as a machine of their own.
pub struct Part<'a> {
    pub machine: &'a dyn Processors,
    pub cpus: Cpus,
}

impl Processors for Part<'_> {
    fn allowed(&self) -> &Cpus {
        &self.cpus
    }

    fn siblings(&self, cpu: usize, unit: Unit) -> Option<Cpus> {
        self.machine.siblings(cpu, unit)
    }
}

/// This machine, as `/sys` describes it.
pub struct Linux(Cpus);

impl Linux {
    pub fn new() -> io::Result<Self> {
        let set = sched_getaffinity(Pid::from_raw(0))?;
        Ok(Self((0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect()))
    }
}

impl Processors for Linux {
    fn allowed(&self) -> &Cpus {
        &self.0
    }

    fn siblings(&self, cpu: usize, unit: Unit) -> Option<Cpus> {
        let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
        let read = |file: &str| fs::read_to_string(format!("{folder}/{file}")).ok();
        let cache = |level: &str| {
            let at_level =
                |index: &u32| read(&format!("cache/index{index}/level")).as_deref() == Some(level);
            read(&format!("cache/index{}/shared_cpu_list", (0..8).find(at_level)?))
        };
        let list = match unit {
            Unit::HwThread | Unit::Board => None,
            Unit::Core => read("topology/thread_siblings_list"),
            Unit::L1Cache => cache("1\n"),
            Unit::L2Cache => cache("2\n"),
            Unit::L3Cache => cache("3\n"),
            Unit::Socket => read("topology/core_siblings_list"),
            Unit::Numa => {
                let names = fs::read_dir(&folder).ok()?.flatten().map(|entry| entry.file_name());
                let node =
                    names.flat_map(|name| name.into_string()).find(|name| name.starts_with("node"));
                read(&format!("{}/cpulist", node?))
            }
        };
        parse_list(list?.trim())
    }
}

/// Reads numbers in the kernel's form: `0-2,5`.
pub fn parse_list(text: &str) -> Option<Cpus> {
    let mut numbers = Cpus::new();
    for item in text.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        if first > last || last >= CpuSet::count() {
            return None;
        }
        numbers.extend(first..=last);
    }
    Some(numbers)
}

/// The inverse of [`parse_list`].
pub fn format_list(numbers: &Cpus) -> String {
    let numbers = Vec::from_iter(numbers.iter().copied());
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

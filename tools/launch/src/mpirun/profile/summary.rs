//! The profile of a whole job: what the JSON holds, and the tables that are printed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use k2mpi_runtime::control::{Flow, KernelRuns, ProfileBatch, Routine, Site};
use serde::Serialize;

use super::ModelledTime;
use crate::mpirun::rank_states::RankState;

/// The version of the JSON. It changes when a key is renamed or removed, but not when one is added.
const FORMAT: u32 = 1;

/// The most pairs of ranks that are printed.
const PAIRS: usize = 20;

/// The most call sites that are printed.
const SITES: usize = 20;

#[derive(Serialize)]
pub struct Summary<'a> {
    format: u32,
    routines: Vec<Calls<'a>>,
    sites: Vec<Calls<'a>>,
    ranks: Vec<Rank<'a>>,
    traffic: Vec<&'a Flow>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kernels: Vec<Kernel<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    modelled: Option<ModelledTime>,
}

#[derive(Serialize)]
struct Calls<'a> {
    name: &'a str,
    /// The call site, unless these are all the calls of the function.
    #[serde(skip_serializing_if = "Option::is_none")]
    site: Option<&'a str>,
    calls: u64,
    mean_bytes: Option<u64>,
    seconds: f64,
}

#[derive(Serialize)]
struct Rank<'a> {
    rank: usize,
    host: &'a str,
    seconds: f64,
    mpi_seconds: f64,
    user_seconds: f64,
    system_seconds: f64,
    peak_kib: u64,
    routines: Vec<Calls<'a>>,
    sites: Vec<Calls<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kernels: Vec<Kernel<'a>>,
}

/// The runs of a kernel on the DSP cores that have one number.
#[derive(Serialize)]
struct Kernel<'a> {
    name: &'a str,
    core: u8,
    runs: u64,
    seconds: f64,
    cycles: u64,
}

/// The sums by name and core, in that order.
fn by_kernel<'a>(parts: impl IntoIterator<Item = &'a KernelRuns>) -> Vec<Kernel<'a>> {
    let mut sums = BTreeMap::new();
    for KernelRuns { core, cycles, totals: Routine { name, calls, time, .. } } in parts {
        let none = Kernel { name, core: *core, runs: 0, seconds: 0.0, cycles: 0 };
        let sum = sums.entry((name, core)).or_insert(none);
        (sum.runs, sum.seconds) = (sum.runs + calls, sum.seconds + time.as_secs_f64());
        sum.cycles += cycles;
    }
    sums.into_values().collect()
}

fn by_routine<'a>(routines: impl IntoIterator<Item = &'a Routine>) -> Vec<Calls<'a>> {
    totals(routines.into_iter().map(|it| (it, None)))
}

fn by_site<'a>(sites: impl IntoIterator<Item = &'a Site>) -> Vec<Calls<'a>> {
    totals(sites.into_iter().map(|it| (&it.routine, Some(it.caller.as_str()))))
}

/// The sums by name and site, with the slowest first.
fn totals<'a>(parts: impl Iterator<Item = (&'a Routine, Option<&'a str>)>) -> Vec<Calls<'a>> {
    let mut sums = BTreeMap::<_, Routine>::new();
    for (Routine { name, calls, bytes, time }, site) in parts {
        sums.entry((name.as_str(), site)).or_default().add(*calls, *bytes, *time);
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(_, sum)| Reverse(sum.time));
    let calls = |((name, site), Routine { calls, bytes, time, .. })| Calls {
        name,
        site,
        calls,
        mean_bytes: bytes.and_then(|bytes| bytes.checked_div(calls)),
        seconds: time.as_secs_f64(),
    };
    sums.into_iter().map(calls).collect()
}

impl<'a> Summary<'a> {
    pub fn of(
        states: &'a [RankState],
        batches: &'a [ProfileBatch],
        modelled: Option<ModelledTime>,
    ) -> Self {
        let rank = |(rank, batch): (usize, &'a ProfileBatch)| {
            let usage = states[rank].end.map(|(_, usage)| usage).unwrap_or_default();
            Rank {
                rank,
                host: &states[rank].host,
                seconds: batch.elapsed.as_secs_f64(),
                mpi_seconds: batch.routines.iter().fold(0.0, |sum, it| sum + it.time.as_secs_f64()),
                user_seconds: usage.user.as_secs_f64(),
                system_seconds: usage.system.as_secs_f64(),
                peak_kib: usage.peak_kib,
                routines: by_routine(&batch.routines),
                sites: by_site(&batch.sites),
                kernels: by_kernel(&batch.kernels),
            }
        };
        Self {
            format: FORMAT,
            routines: by_routine(batches.iter().flat_map(|it| &it.routines)),
            sites: by_site(batches.iter().flat_map(|it| &it.sites)),
            ranks: batches.iter().enumerate().map(rank).collect(),
            traffic: batches.iter().flat_map(|it| &it.flows).collect(),
            kernels: by_kernel(batches.iter().flat_map(|it| &it.kernels)),
            modelled,
        }
    }

    pub fn tables(&self) -> String {
        let routines = self.call_table(&self.routines);
        let mut tables = vec![routines, self.rank_table(), self.traffic_table(), self.site_table()];
        tables.extend((!self.kernels.is_empty()).then(|| self.kernel_table()));
        tables.extend(self.modelled.as_ref().map(ModelledTime::to_string));
        tables.join("\n\n")
    }

    /// The slowest call sites. Each is at the end of its row, since it may be long.
    fn site_table(&self) -> String {
        let (listed, others) = self.sites.split_at(self.sites.len().min(SITES));
        let sites = ["called from"].into_iter().chain(listed.iter().flat_map(|it| it.site));
        let table = self.call_table(listed);
        let mut rows: Vec<_> =
            table.lines().zip(sites).map(|(row, site)| format!("{row}  {site}")).collect();
        if !others.is_empty() {
            rows.push(format!("and {} more sites, which --profile-json lists", others.len()));
        }
        rows.join("\n")
    }

    fn call_table(&self, calls: &[Calls]) -> String {
        let whole: f64 = self.ranks.iter().map(|rank| rank.seconds).sum();
        let row = |it: &Calls| {
            [
                it.name.into(),
                it.calls.to_string(),
                it.mean_bytes.map_or("-".into(), |bytes| bytes.to_string()),
                format!("{:.6}", it.seconds),
                format!("{:.2}", it.seconds * 1e6 / it.calls as f64),
                format!("{:.1}", it.seconds * 100.0 / whole),
            ]
        };
        let heads = ["routine", "calls", "mean bytes", "time (s)", "mean (us)", "% of run"];
        table(heads, calls.iter().map(row))
    }

    fn kernel_table(&self) -> String {
        let row = |&Kernel { name, core, runs, seconds, cycles }: &Kernel| {
            let (time, mean) = (format!("{seconds:.6}"), seconds * 1e6 / runs as f64);
            [
                name.escape_debug().to_string(),
                core.to_string(),
                runs.to_string(),
                time,
                format!("{mean:.2}"),
                (cycles / runs).to_string(),
            ]
        };
        table(
            ["kernel", "DSP", "runs", "time (s)", "mean (us)", "mean cycles"],
            self.kernels.iter().map(row),
        )
    }

    fn rank_table(&self) -> String {
        let row = |it: &Rank| {
            let times = [it.seconds, it.mpi_seconds, it.user_seconds, it.system_seconds];
            let [run, mpi, user, system] = times.map(|seconds| format!("{seconds:.3}"));
            [it.rank.to_string(), it.host.into(), run, mpi, user, system, it.peak_kib.to_string()]
        };
        let heads =
            ["rank", "host", "run (s)", "in MPI (s)", "user (s)", "system (s)", "peak (KiB)"];
        table(heads, self.ranks.iter().map(row))
    }

    /// Each transport's total, and then the busiest pairs.
    fn traffic_table(&self) -> String {
        let counts = |it: &Flow| [it.bytes, it.direct_bytes, it.retries, it.resends];
        let mut sums = BTreeMap::<_, [u64; 4]>::new();
        for flow in &self.traffic {
            let sum = sums.entry(flow.transport.as_str()).or_default();
            sum.iter_mut().zip(counts(flow)).for_each(|(sum, count)| *sum += count);
        }
        let mut pairs = self.traffic.clone();
        pairs.sort_by_key(|it| Reverse(it.bytes + it.direct_bytes));
        let row = |pair: String, transport: &str, counts: [u64; 4]| {
            let [copied, direct, retries, resends] = counts.map(|count| count.to_string());
            [pair, transport.into(), copied, direct, retries, resends]
        };
        let sums = sums.into_iter().map(|(transport, sum)| row("all".into(), transport, sum));
        let pair = |it: &&Flow| row(format!("{} -> {}", it.from, it.to), &it.transport, counts(it));
        let heads = ["ranks", "transport", "bytes copied", "bytes direct", "retries", "resends"];
        let table = table(heads, sums.chain(pairs.iter().take(PAIRS).map(pair)));
        match pairs.len().saturating_sub(PAIRS) {
            0 => table,
            more => format!("{table}\nand {more} more pairs, which --profile-json lists"),
        }
    }
}

/// Lays out a table, with the first column aligned left and the others right.
fn table<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [heads.map(String::from)].into_iter().chain(rows).collect();
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}"));
        format!("{:1$}{2}", row[0], widths[0], cells.collect::<String>())
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

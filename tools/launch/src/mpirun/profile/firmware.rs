//! The profile of a bare-metal job, from the lines that its ranks print: see [`k2mpi_boot::PROFILE`].

use std::collections::HashMap;
use std::mem;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use k2mpi_runtime::control::{Flow, KernelRuns, KernelSpan, ProfileBatch, Routine, Site, Span};
use k2mpi_runtime::describe_in_file;
use k2mpi_runtime::profile::Traffic;

use super::Profile;
use crate::mpirun::JobOptions;
use crate::mpirun::rank_states::RankStates;

/// Collects the profile of a job under `--qemu`.
pub struct FirmwareProfile {
    profile: Profile,
    states: RankStates,
    ranks: Vec<Rank>,
}

#[derive(Default)]
struct Rank {
    number: u32,
    program: PathBuf,
    /// The date that stands for its node's reset.
    epoch: Duration,
    /// The names of the call sites that have been looked up.
    callers: HashMap<usize, String>,
    /// The lines since the last `batch`.
    batch: ProfileBatch,
    /// The lines since the last event.
    flows: Vec<Flow>,
    traffic: Traffic,
    /// When its present spell of being profiled began, and how long the earlier ones took.
    since: Option<Duration>,
    earlier: Duration,
    has_started: bool,
}

impl FirmwareProfile {
    /// `ranks` has the node and the ELF file of each. This creates the files that `options` name.
    pub fn new(options: &JobOptions, ranks: &[(&str, &Path)]) -> Result<Self> {
        let hosts = Vec::from_iter(ranks.iter().map(|rank| rank.0));
        let profile = Profile::new(&options.profile, &hosts)?;
        let epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let rank = |(number, &(_, program)): (u32, &(_, &Path))| Rank {
            number,
            program: program.into(),
            epoch,
            ..Rank::default()
        };
        let ranks = (0..).zip(ranks).map(rank).collect();
        Ok(Self { profile, states: RankStates::new(&hosts, 0), ranks })
    }

    /// Takes what follows [`k2mpi_boot::PROFILE`] on a line.
    pub fn read(&mut self, line: &str) -> Result<()> {
        let mut words = Words(line);
        let rank = words.number().and_then(|rank: usize| self.ranks.get_mut(rank));
        let rank = rank.with_context(|| format!("no rank has printed {line:?}"))?;
        match words.next() {
            "batch" => self.profile.add(rank.number, mem::take(&mut rank.batch)),
            kind => rank.read(kind, words).with_context(|| format!("a garbled profile: {line:?}")),
        }
    }

    /// Completes the files, and passes the tables to `print` if `--profile` was given.
    pub fn finish(&mut self, print: impl FnOnce(String)) -> Result<()> {
        self.profile.finish(&self.states.states, None, print)
    }
}

impl Rank {
    fn read(&mut self, kind: &str, mut words: Words) -> Option<()> {
        match kind {
            "flow" => self.flows.push(Flow {
                from: self.number,
                to: words.number()?,
                bytes: words.number()?,
                direct_bytes: words.number()?,
                retries: words.number()?,
                resends: words.number()?,
                transport: words.0.into(),
            }),
            "start" | "pause" | "resume" | "end" => self.note_event(kind, words.time()?),
            "call" | "kernel" => {
                let (name, place) = (words.next().into(), words.number()?);
                let (calls, time, bytes) = (words.number()?, words.time()?, words.number());
                self.add_total(kind == "call", place, Routine { name, calls, bytes, time });
            }
            "call-span" => self.read_call(words)?,
            "kernel-span" => {
                let (name, core) = (words.next(), words.number::<u8>()?);
                let is_it = |it: &KernelRuns| it.core == core && it.totals.name == name;
                let kernel = self.batch.kernels.iter().position(is_it)?;
                let (times, cycles) = (self.dates(&mut words)?, words.number()?);
                self.batch.kernel_spans.push(KernelSpan { kernel, cycles, times });
            }
            _ => return None,
        }
        Some(())
    }

    fn note_event(&mut self, event: &str, now: Duration) {
        let flows = mem::take(&mut self.flows);
        let spell = self.since.map_or(Duration::ZERO, |since| now.saturating_sub(since));
        match event {
            "start" if !self.has_started => self.since = Some(now),
            "pause" => {
                (self.earlier, self.since) = (self.earlier + spell, None);
                self.traffic.pause(&flows);
            }
            "resume" => {
                self.since = Some(now);
                self.traffic.resume(&flows);
            }
            "end" => {
                self.batch.elapsed = self.earlier + spell;
                self.batch.flows = self.traffic.counted(&flows);
            }
            _ => {}
        }
        self.has_started = true;
    }

    fn add_total(&mut self, is_call: bool, place: usize, totals: Routine) {
        if !is_call {
            let (core, cycles) = (place as u8, totals.bytes.unwrap_or(0));
            let totals = Routine { bytes: None, ..totals };
            return self.batch.kernels.push(KernelRuns { core, totals, cycles });
        }
        let caller = self.callers.entry(place).or_insert_with(|| {
            // A return address may already belong to the next line. Thumb's has bit 0 set, too.
            let frames = describe_in_file(&self.program, place.saturating_sub(2));
            frames.into_iter().next().unwrap_or_else(|| format!("?? at address {place:#x}"))
        });
        self.batch.sites.push(Site { caller: caller.clone(), routine: totals.clone() });
        self.batch.routines.push(totals);
    }

    fn read_call(&mut self, mut words: Words) -> Option<()> {
        let (name, _site) = (words.next(), words.next());
        let routine = self.batch.routines.iter().position(|it| it.name == name)?;
        let (times, bytes) = (self.dates(&mut words)?, words.number());
        let [peers, tags] = [(); 2].map(|()| [words.number(), words.number()]);
        let (root, objects) = (words.number(), &mut self.batch.objects);
        let object = words.0.split_once(' ').map(|(kind, name)| {
            objects.push((kind.into(), name.into()));
            objects.len() - 1
        });
        self.batch.spans.push(Span { routine, thread: 0, times, bytes, peers, tags, root, object });
        Some(())
    }

    fn dates(&self, words: &mut Words) -> Option<[Duration; 2]> {
        Some([words.time()?, words.time()?].map(|time| self.epoch + time))
    }
}

/// The rest of a line.
struct Words<'a>(&'a str);

impl<'a> Words<'a> {
    fn next(&mut self) -> &'a str {
        let (word, rest) = self.0.split_once(' ').unwrap_or((self.0, ""));
        self.0 = rest;
        word
    }

    fn number<T: FromStr>(&mut self) -> Option<T> {
        self.next().parse().ok()
    }

    fn time(&mut self) -> Option<Duration> {
        self.number().map(Duration::from_nanos)
    }
}

//! `--profile`: collects the call counts, times and traffic that each rank sends in batches.

mod firmware;
mod modelled;
mod summary;
mod timeline;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use k2mpi_boot::Profiling;
use k2mpi_runtime::control::{Flow, ProfileBatch};
use k2mpi_runtime::profile;

use super::rank_states::RankState;
pub use firmware::FirmwareProfile;
pub use modelled::{LinkLoad, ModelledTime, RankLoad};
use summary::Summary;
use timeline::Timeline;

#[derive(Args)]
#[group(id = "profiling")]
pub struct Options {
    /// Print the calls, call sites, time and traffic of the job at its end
    #[arg(long)]
    profile: bool,
    /// Write them to FILE as JSON
    #[arg(long, value_name = "FILE")]
    pub(super) profile_json: Option<PathBuf>,
    /// Write every call to FILE, as a timeline that Perfetto opens
    #[arg(long, value_name = "FILE")]
    pub(super) profile_timeline: Option<PathBuf>,
}

impl Options {
    /// Whether the totals are to be printed or written.
    pub fn has_summary(&self) -> bool {
        self.profile || self.profile_json.is_some()
    }

    /// What the ranks are to record.
    pub fn profiling(&self) -> Option<Profiling> {
        let totals = self.has_summary().then_some(Profiling::Totals);
        self.profile_timeline.as_ref().map(|_| Profiling::Timeline).or(totals)
    }

    /// The environment variable that turns profiling on in the ranks, if any option asks for it.
    pub fn variable(&self) -> Option<(OsString, OsString)> {
        let detail = match self.profiling()? {
            Profiling::Totals => "totals",
            Profiling::Timeline => profile::TIMELINE,
        };
        Some((profile::VARIABLE.into(), detail.into()))
    }
}

/// A file that the user named, with its path for error messages.
struct OutputFile(PathBuf, BufWriter<File>);

impl OutputFile {
    fn create(path: &Path) -> Result<Self> {
        let file =
            File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self(path.into(), BufWriter::new(file)))
    }

    fn write(&mut self, work: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Result<()> {
        let written = work(&mut self.1).and_then(|()| self.1.flush());
        written.with_context(|| format!("cannot write {}", self.0.display()))
    }
}

pub struct Profile {
    /// By rank, for the MPI program that it runs now.
    totals: Vec<ProfileBatch>,
    /// By rank, the sum over the programs that its script has finished.
    finished: Vec<ProfileBatch>,
    prints: bool,
    json: Option<OutputFile>,
    timeline: Option<Timeline>,
}

impl Profile {
    /// Creates the files now, so that a bad name does not cost a whole run.
    pub fn new(options: &Options, hosts: &[&str]) -> Result<Self> {
        let create = |path: &Option<PathBuf>| path.as_deref().map(OutputFile::create).transpose();
        let timeline = create(&options.profile_timeline)?.map(|file| Timeline::new(file, hosts));
        Ok(Self {
            totals: hosts.iter().map(|_| ProfileBatch::default()).collect(),
            finished: hosts.iter().map(|_| ProfileBatch::default()).collect(),
            prints: options.profile,
            json: create(&options.profile_json)?,
            timeline: timeline.transpose()?,
        })
    }

    /// Takes a batch from `rank`. Its totals replace the earlier ones.
    pub fn add(&mut self, rank: u32, batch: ProfileBatch) -> Result<()> {
        let written = self.timeline.iter_mut().try_for_each(|it| it.add(rank, &batch));
        let totals = &mut self.totals[rank as usize];
        (totals.elapsed, totals.routines) = (batch.elapsed, batch.routines);
        totals.kernels = batch.kernels;
        if !batch.flows.is_empty() {
            totals.flows = batch.flows;
        }
        if !batch.sites.is_empty() {
            totals.sites = batch.sites;
        }
        written
    }

    /// Sets the totals aside, since each rank's next program counts from zero.
    pub fn end_round(&mut self) {
        for (sum, last) in self.finished.iter_mut().zip(&mut self.totals) {
            let last = std::mem::take(last);
            sum.elapsed += last.elapsed;
            sum.routines.extend(last.routines);
            sum.kernels.extend(last.kernels);
            sum.sites.extend(last.sites);
            let earlier = sum.flows.len();
            for flow in last.flows {
                let is_same = |it: &&mut Flow| it.to == flow.to && it.transport == flow.transport;
                match sum.flows[..earlier].iter_mut().find(is_same) {
                    Some(known) => known.add(&flow),
                    None => sum.flows.push(flow),
                }
            }
        }
    }

    /// Completes the files, and passes the tables to `print` if `--profile` was given.
    pub fn finish(
        &mut self,
        ranks: &[RankState],
        modelled: Option<ModelledTime>,
        print: impl FnOnce(String),
    ) -> Result<()> {
        self.end_round();
        let summary = Summary::of(ranks, &self.finished, modelled);
        if self.prints {
            print(summary.tables());
        }
        if let Some(json) = &mut self.json {
            let text = serde_json::to_string_pretty(&summary)?;
            json.write(|file| writeln!(file, "{text}"))?;
        }
        self.timeline.take().map_or(Ok(()), Timeline::finish)
    }
}

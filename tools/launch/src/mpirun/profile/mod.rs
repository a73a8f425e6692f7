//! `--profile`: gathers what the ranks have counted.

mod summary;
mod timeline;

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use k2mpi_runtime::control::ProfileBatch;
use k2mpi_runtime::control::Request;
use k2mpi_runtime::profile;

use crate::tree::{Event, Usage};
use summary::Summary;
use timeline::Timeline;

#[derive(Args)]
#[group(id = "profiling")]
pub struct Options {
    /// Print the calls, time and traffic of the job at its end
    #[arg(long)]
    profile: bool,
    /// Write them to FILE as JSON
    #[arg(long, value_name = "FILE")]
    profile_json: Option<PathBuf>,
    /// Write every call to FILE, as a timeline that Perfetto opens
    #[arg(long, value_name = "FILE")]
    profile_timeline: Option<PathBuf>,
}

impl Options {
    /// What tells the ranks to count, if they are to.
    pub fn variable(&self) -> Option<(OsString, OsString)> {
        let totals = (self.profile || self.profile_json.is_some()).then_some("totals");
        let detail = self.profile_timeline.as_ref().map(|_| profile::TIMELINE).or(totals)?;
        Some((profile::VARIABLE.into(), detail.into()))
    }
}

/// A file that the user named.
struct Outfile(PathBuf, BufWriter<File>);

impl Outfile {
    fn create(path: &Path) -> Result<Self> {
        let file =
            File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self(path.into(), BufWriter::new(file)))
    }

    fn write(
        &mut self,
        work: impl FnOnce(&mut BufWriter<File>) -> std::io::Result<()>,
    ) -> Result<()> {
        let written = work(&mut self.1).and_then(|()| self.1.flush());
        written.with_context(|| format!("cannot write {}", self.0.display()))
    }
}

/// What is known of one rank.
#[derive(Default)]
struct Record {
    host: String,
    counts: ProfileBatch,
    usage: Usage,
}

pub struct Profile {
    ranks: Vec<Record>,
    prints: bool,
    json: Option<Outfile>,
    timeline: Option<Timeline>,
}

impl Profile {
    /// Creates the files now, so that a bad name does not cost a whole run.
    pub fn new(options: &Options, hosts: &[&str]) -> Result<Self> {
        let create = |path: &Option<PathBuf>| path.as_deref().map(Outfile::create).transpose();
        let record = |&host: &&str| Record { host: host.into(), ..Record::default() };
        let timeline = create(&options.profile_timeline)?.map(|file| Timeline::new(file, hosts));
        Ok(Self {
            ranks: hosts.iter().map(record).collect(),
            prints: options.profile,
            json: create(&options.profile_json)?,
            timeline: timeline.transpose()?,
        })
    }

    pub fn note(&mut self, rank: u32, event: &Event) -> Result<()> {
        let Some(Record { counts, usage, .. }) = self.ranks.get_mut(rank as usize) else {
            return Ok(());
        };
        match event {
            Event::Ended(_, used) => *usage = *used,
            Event::Said(Request::Profile(news)) => {
                (counts.elapsed, counts.routines) = (news.elapsed, news.routines.clone());
                if !news.flows.is_empty() {
                    counts.flows = news.flows.clone();
                }
                self.timeline.iter_mut().try_for_each(|it| it.add(rank, news))?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Completes the files, and hands `say` the tables if they are wanted.
    pub fn finish(&mut self, say: impl FnOnce(String)) -> Result<()> {
        let summary = Summary::of(&self.ranks);
        if self.prints {
            say(summary.tables());
        }
        if let Some(json) = &mut self.json {
            json.write(|file| {
                serde_json::to_writer_pretty(&mut *file, &summary)
                    .map_err(Into::into)
                    .and_then(|()| writeln!(file))
            })?;
        }
        self.timeline.take().map_or(Ok(()), Timeline::finish)
    }
}

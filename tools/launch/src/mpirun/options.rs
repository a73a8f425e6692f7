//! `mpirun`'s options. The doc comments of the fields are the text of `--help`.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use super::exit_options::ExitOptions;
use super::legacy_options::Accepted;
use super::mapping::PlacementOptions;
use super::mca::JobParameters;

/// The options of one program of the job.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "For each program")]
pub struct ProgramOptions {
    /// How many ranks run it [default, or with 0: one for each slot]
    #[arg(long, short = 'n', aliases = ["c"], value_name = "N")]
    pub(super) np: Option<u32>,
    /// Its hosts: each mention is a slot, and HOST:N is N slots. +nI is the allocation's host I,
    /// +e:N is N unused ones, and ^HOST leaves one out
    #[arg(long, short = 'H', alias = "hosts", value_name = "HOST,...")]
    pub host: Vec<String>,
    /// Its hosts, a line each: HOST [slots=N] [max_slots=N]
    #[arg(long, visible_alias = "machinefile", value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    /// Give its ranks this variable: mpirun's own, or NAME=VALUE. Before the first program, it is
    /// for all
    #[arg(long, short = 'x', value_name = "NAME")]
    pub export: Vec<OsString>,
    /// Set an MCA parameter, for every program that gives it no other value; `ompi_info --param all`
    /// lists them
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub(super) mca: Vec<String>,
    /// Where k2mpi is installed on its hosts. Before the first program, it is the default for all
    #[arg(long, value_name = "DIR")]
    pub prefix: Option<PathBuf>,
    /// Its working folder [default: this one, or else the home folder]
    #[arg(long, alias = "wd", value_name = "DIR")]
    pub wdir: Option<PathBuf>,
    /// Work in a temporary folder, which is removed when the job ends
    #[arg(long)]
    pub(super) set_cwd_to_session_dir: bool,
    /// Look for it here before PATH
    #[arg(long, value_name = "DIR:...")]
    pub path: Option<OsString>,
    /// Copy it to the other hosts for the length of the job
    #[arg(long, short = 's')]
    pub preload_binary: bool,
    /// Copy these files to each host, where they stay. Each keeps its path, which starts at the
    /// working folder unless it is absolute
    #[arg(long, value_name = "FILE,...", value_delimiter = ',')]
    pub(super) preload_files: Vec<PathBuf>,
    /// Copy them to this folder instead
    #[arg(long, value_name = "DIR")]
    pub(super) preload_files_dest_dir: Option<PathBuf>,
    /// The program and its arguments.
    #[arg(skip)]
    pub words: Vec<OsString>,
}

impl ProgramOptions {
    /// How many ranks run it, if the user has said.
    pub fn count(&self) -> Option<NonZeroU32> {
        self.np.and_then(NonZeroU32::new)
    }

    /// The same, with the options of `defaults` where it has none. Their `-x`, `--mca` and
    /// `--prefix` hold for the whole job anyway.
    pub(super) fn or(self, defaults: Self) -> Self {
        Self {
            np: self.np.or(defaults.np),
            host: if self.host.is_empty() { defaults.host } else { self.host },
            hostfile: self.hostfile.or(defaults.hostfile),
            wdir: self.wdir.or(defaults.wdir),
            set_cwd_to_session_dir: self.set_cwd_to_session_dir || defaults.set_cwd_to_session_dir,
            path: self.path.or(defaults.path),
            preload_binary: self.preload_binary || defaults.preload_binary,
            preload_files: [defaults.preload_files, self.preload_files].concat(),
            preload_files_dest_dir: self.preload_files_dest_dir.or(defaults.preload_files_dest_dir),
            ..self
        }
    }
}

/// The options of the whole job.
#[derive(Args)]
#[command(next_help_heading = "For the job")]
pub struct JobOptions {
    /// Read the programs from FILE, each with its options on a line
    #[arg(long, value_name = "FILE")]
    pub app: Option<PathBuf>,
    /// Set an MCA parameter for every program that has no --mca for it
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub(super) gmca: Vec<String>,
    /// Read MCA parameters from these files, before the usual ones
    #[arg(long, value_name = "FILE:...")]
    am: Vec<String>,
    /// Start the other hosts' agents with this command. It stands for `k2mpi`, or ends in `orted`
    #[arg(long, value_name = "COMMAND")]
    pub(super) launch_agent: Option<String>,
    /// Where each host keeps a preloaded program and temporary working folders [default: TMPDIR]
    #[arg(long, value_name = "DIR")]
    pub(super) tmpdir: Option<PathBuf>,
    /// Add -RANK to the name under which each rank runs
    #[arg(long)]
    pub(super) index_argv_by_rank: bool,
    /// The wiring of the boards
    #[arg(long, value_name = "FILE", value_parser = NonEmptyStringValueParser::new())]
    pub topology: Option<String>,
    /// The program for the DSPs, from `k2mpi cc --dsp`; every host needs it at this path
    #[arg(long, value_name = "FILE", value_parser = absolute)]
    dsp_image: Option<String>,
    /// Plan around a dead node, or a dead link (KIND,A,B)
    #[arg(long, value_name = "PART")]
    pub without: Vec<String>,
    /// End the job after this long, with status 110 [default: MPIEXEC_TIMEOUT]
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<u32>,
    /// Print each rank's CPU time and peak memory at the end
    #[arg(long)]
    pub report_usage: bool,
    /// Print mpirun's process ID: to standard output (-), standard error (+) or a file
    #[arg(long, value_name = "WHERE")]
    pub(super) report_pid: Option<PathBuf>,
    /// Print the URI of the folder of published names, likewise
    #[arg(long, value_name = "WHERE")]
    pub(super) report_uri: Option<PathBuf>,
    /// Say how many ranks start on each host
    #[arg(long, short = 'v', alias = "show-progress")]
    pub(super) verbose: bool,
    /// Take no option from MCA parameters, and no default hostfile. k2mpi's own commands give this.
    #[arg(long, hide = true)]
    pub(super) no_defaults: bool,
    /// What `-gmca` and the programs' `--mca` options amount to.
    #[arg(skip)]
    pub(super) shared_mca: JobParameters,
    /// The `-x` options before the first program.
    #[arg(skip)]
    pub shared_exports: Vec<OsString>,
    /// The `--prefix` before the first program.
    #[arg(skip)]
    pub(super) default_prefix: Option<PathBuf>,
    #[command(flatten)]
    pub(super) accepted: Accepted,

    #[command(flatten, next_help_heading = "Failures")]
    pub(crate) exit: ExitOptions,
    #[command(flatten, next_help_heading = "Input and output")]
    pub(crate) io: IoOptions,
    #[command(flatten, next_help_heading = "Profiling")]
    /// The options for profiling.
    pub profile: super::profile::Options,
    #[command(flatten, next_help_heading = "Placement")]
    pub(crate) placement: PlacementOptions,
}

#[derive(Args)]
pub struct IoOptions {
    /// Which rank reads standard input, or all, or none
    #[arg(long, value_name = "RANK", default_value = "0")]
    pub stdin: Reader,
    /// Start each line with [1,RANK]<stdout>: or [1,RANK]<stderr>:
    #[arg(long)]
    pub tag_output: bool,
    /// Start each line with the time
    #[arg(long)]
    pub timestamp_output: bool,
    /// Print the ranks' output as an XML document
    #[arg(long)]
    pub xml: bool,
    /// Write that document to FILE
    #[arg(long, value_name = "FILE")]
    pub xml_file: Option<PathBuf>,
    /// Run these ranks in xterm windows, as in 0,2-3, or -1 for all. A final ! keeps the windows open
    #[arg(long, value_name = "RANKS")]
    pub xterm: Option<XtermRanks>,
    /// Send each rank's output to FILE.RANK
    #[arg(long, value_name = "FILE")]
    pub output_filename: Option<PathBuf>,
    /// Send the ranks' standard error to standard output
    #[arg(long)]
    pub merge_stderr_to_stdout: bool,
    /// The job's number in tags.
    #[arg(skip = IoOptions::FIRST_JOB)]
    pub job_number: u32,
}

impl IoOptions {
    /// Open MPI's number for the job that `mpirun` starts.
    pub const FIRST_JOB: u32 = 1;
}

/// The ranks that read standard input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    None,
    Rank(u32),
    All,
}

impl Reader {
    /// The rank, if it is the only one.
    pub fn rank(self) -> Option<u32> {
        if let Self::Rank(rank) = self { Some(rank) } else { None }
    }
}

impl FromStr for Reader {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "none" => Ok(Self::None),
            "all" => Ok(Self::All),
            _ => text.parse().map(Self::Rank).ok().context("expected a rank, all or none"),
        }
    }
}

/// The value of `-xterm`.
#[derive(Clone)]
pub struct XtermRanks {
    /// Empty for all ranks.
    ranges: Vec<RangeInclusive<u32>>,
    /// Whether a window stays open after its rank has exited.
    pub holds: bool,
}

impl XtermRanks {
    pub fn contains(&self, rank: u32) -> bool {
        self.ranges.is_empty() || self.ranges.iter().any(|range| range.contains(&rank))
    }

    /// The highest rank that it names.
    pub fn last(&self) -> Option<u32> {
        self.ranges.iter().map(|range| *range.end()).max()
    }
}

impl FromStr for XtermRanks {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
        };
        let ranges = match text.trim_end_matches('!') {
            "-1" | "all" => Some(Vec::new()),
            list => list.split(',').map(range).collect(),
        };
        let ranges = ranges.context("expected ranks such as 0,2-3, or -1 for all")?;
        Ok(Self { ranges, holds: text.ends_with('!') })
    }
}

/// Makes a path absolute, since ranks may start in another folder or change to one.
fn absolute(file: &str) -> Result<String> {
    let path = std::path::absolute(file)?;
    Ok(path.to_str().context("its full name is not UTF-8")?.to_owned())
}

impl JobOptions {
    /// The files that `mpirun` is asked to write.
    pub fn output_files(&self) -> impl Iterator<Item = &PathBuf> {
        let profiles = [&self.profile.profile_json, &self.profile.profile_timeline];
        let others =
            [&self.io.xml_file, &self.io.output_filename, &self.report_pid, &self.report_uri];
        profiles.into_iter().chain(others).flatten()
    }

    /// The MCA parameters that the command line sets. `--topology`, `--dsp-image` and `-am`
    /// override `--mca`.
    pub(crate) fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        let options = [
            ("topology_file", self.topology.as_slice()),
            ("dsp_image", self.dsp_image.as_slice()),
            ("mca_base_param_file_prefix", self.am.as_slice()),
        ];
        let given =
            options.into_iter().flat_map(|(name, files)| files.iter().map(move |it| (name, &**it)));
        let pairs = self.shared_mca.values.iter().map(|(name, value)| (&**name, &**value));
        let overriding = given.clone();
        pairs.filter(move |(name, _)| overriding.clone().all(|it| it.0 != *name)).chain(given)
    }

    /// Whether any rank is to read standard input.
    pub fn reads_input(&self) -> bool {
        self.io.stdin != Reader::None
    }

    /// The job's time limit in seconds, if it has one.
    pub fn time_limit(&self) -> Result<Option<u32>> {
        let seconds = match (self.timeout, std::env::var("MPIEXEC_TIMEOUT")) {
            (None, Ok(text)) if !text.is_empty() => match text.parse() {
                Ok(seconds) => Some(seconds),
                Err(_) => bail!("MPIEXEC_TIMEOUT is {text:?}, not a number of seconds"),
            },
            (seconds, _) => seconds,
        };
        Ok(seconds.filter(|&seconds| seconds > 0))
    }
}

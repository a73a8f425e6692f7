//! `mpirun`'s options. The doc comments of the fields are the text of `--help`.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use super::mapping::PlacementOptions;

/// The options of one program of the job.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "For each program")]
pub struct ProgramOptions {
    /// How many ranks run it [default: one for each slot]
    #[arg(long, short = 'n', aliases = ["c"], value_name = "N")]
    pub np: Option<NonZeroU32>,
    /// Its hosts: each mention is a slot, and HOST:N is N slots
    #[arg(long, short = 'H', alias = "hosts", value_name = "HOST,...")]
    pub host: Vec<String>,
    /// Its hosts, a line each: HOST [slots=N] [max_slots=N]
    #[arg(long, visible_alias = "machinefile", alias = "default-hostfile", value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    /// Give its ranks this variable: mpirun's own, or NAME=VALUE
    #[arg(long, short = 'x', value_name = "NAME")]
    pub export: Vec<OsString>,
    /// Its working folder [default: this one, or else the home folder]
    #[arg(long, alias = "wd", value_name = "DIR")]
    pub wdir: Option<PathBuf>,
    /// Look for it here before PATH
    #[arg(long, value_name = "DIR:...")]
    pub path: Option<OsString>,
    /// Copy it to the other hosts for the length of the job
    #[arg(long, short = 's')]
    pub preload_binary: bool,
    /// The program and its arguments.
    #[arg(skip)]
    pub words: Vec<OsString>,
}

/// The options of the whole job.
#[derive(Args)]
#[command(next_help_heading = "For the job")]
pub struct JobOptions {
    /// Read the programs from FILE, each with its options on a line
    #[arg(long, value_name = "FILE")]
    pub app: Option<PathBuf>,
    /// Set an MCA parameter; `ompi_info --param all` lists them
    #[arg(long, alias = "gmca", num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub mca: Vec<String>,
    /// Where k2mpi is installed on the other hosts
    #[arg(long, value_name = "DIR")]
    pub prefix: Option<PathBuf>,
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
    /// Open MPI's switches for what k2mpi always does.
    #[arg(long, short = 'q', hide = true)]
    #[arg(aliases = ["allow-run-as-root", "noprefix", "hetero-nodes", "hetero-apps"])]
    quiet: bool,

    #[command(flatten, next_help_heading = "Input and output")]
    pub(crate) io: IoOptions,
    #[command(flatten, next_help_heading = "Profiling")]
    pub(crate) profile: super::profile::Options,
    #[command(flatten, next_help_heading = "Placement")]
    pub(crate) placement: PlacementOptions,
}

#[derive(Args)]
pub struct IoOptions {
    /// Which rank reads standard input, or none
    #[arg(long, value_name = "RANK", default_value = "0")]
    pub stdin: Reader,
    /// Start each line with [1,RANK]<stdout>: or [1,RANK]<stderr>:
    #[arg(long)]
    pub tag_output: bool,
    /// Send each rank's output to FILE.RANK
    #[arg(long, value_name = "FILE")]
    pub output_filename: Option<PathBuf>,
    /// Send the ranks' standard error to standard output
    #[arg(long)]
    pub merge_stderr_to_stdout: bool,
    /// The job's number in tags. Open MPI's first job is number 1.
    #[arg(skip = 1u32)]
    pub job_number: u32,
}

/// The rank that reads standard input, if any.
#[derive(Clone, Copy)]
pub struct Reader(pub Option<u32>);

impl FromStr for Reader {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let rank = (text != "none").then(|| text.parse()).transpose();
        rank.map(Self).ok().context("expected a rank, or none")
    }
}

/// Makes a path absolute, since ranks may start in another folder or change to one.
fn absolute(file: &str) -> Result<String> {
    let path = std::path::absolute(file)?;
    Ok(path.to_str().context("its full name is not UTF-8")?.to_owned())
}

impl JobOptions {
    /// The MCA parameters that the command line sets. `--topology` and `--dsp-image` override
    /// `--mca`.
    pub(crate) fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        let options = [("topology_file", &self.topology), ("dsp_image", &self.dsp_image)];
        let given = options.into_iter().filter_map(|(name, file)| Some((name, file.as_deref()?)));
        let pairs = self.mca.as_chunks().0.iter().map(|[name, value]| (&**name, &**value));
        let overriding = given.clone();
        pairs.filter(move |(name, _)| overriding.clone().all(|it| it.0 != *name)).chain(given)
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

//! Open MPI's command-line syntax: options with one dash or two, and programs with `:` between
//! them.
//!
//! Clap accepts neither. So a first pass finds where each program starts and rewrites each option
//! as `--name=value`, and clap then parses the result.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::error::ErrorKind;
use clap::{Arg, Args, Command, FromArgMatches};
use k2mpi_params::limits;
use k2mpi_params::text::{TextFile, nearest};

use super::options::{JobOptions, ProgramOptions};
use crate::{SimPlugin, shell};

/// A parsed `mpirun` command line.
pub struct CommandLine {
    /// The options of the whole job.
    pub job: JobOptions,
    /// Each program with its own options. An MPMD job has several.
    pub programs: Vec<ProgramOptions>,
}

/// Parses `words`, with the simulator's options `S`. `--help` and `--version` return clap's error,
/// which holds their text.
pub fn parse<S: SimPlugin>(words: &[OsString]) -> Result<(CommandLine, S)> {
    let mut parser = Parser::new::<S>();
    let mut programs = Vec::new();
    for segment in words.split(|word| word == ":") {
        programs.push(parser.program(segment)?);
    }
    if let Some(file) = parser.job::<JobOptions>()?.app {
        let [shared @ ProgramOptions { words, .. }] = &programs[..] else { bail!(BOTH) };
        ensure!(words.is_empty(), BOTH);
        programs = parser.app_file(&file, shared)?;
    }
    ensure!(
        programs.iter().all(|program| !program.words.is_empty()),
        "there is no program to run; `mpirun --help` shows how to name one"
    );
    Ok((CommandLine { job: parser.job()?, programs }, parser.job()?))
}

const BOTH: &str = "--app names the programs, so the command line cannot";

struct Parser {
    /// Every option, for looking names up and for `--help`.
    syntax: Command,
    program_syntax: Command,
    /// The job's options, rewritten for clap. They may stand before any of the programs.
    job_words: Vec<OsString>,
}

impl Parser {
    fn new<S: SimPlugin>() -> Self {
        let blank = Command::new("mpirun").no_binary_name(true).args_override_self(true);
        let syntax = JobOptions::augment_args(ProgramOptions::augment_args(blank.clone()));
        let mut syntax = S::augment_args(syntax)
            .about("Start an MPI job. Options take one dash or two.")
            .long_about(None)
            .override_usage("mpirun [OPTIONS] PROGRAM [ARGS]... [: [OPTIONS] PROGRAM [ARGS]...]...")
            .version(concat!("(k2mpi) ", env!("CARGO_PKG_VERSION")));
        syntax.build();
        Self { syntax, program_syntax: ProgramOptions::augment_args(blank), job_words: Vec::new() }
    }

    fn job<T: FromArgMatches>(&mut self) -> Result<T> {
        read(&mut self.syntax, &self.job_words)
    }

    /// Parses one program and the options before it. Options of the whole job go to `job_words`.
    fn program(&mut self, mut words: &[OsString]) -> Result<ProgramOptions> {
        let mut own_words = Vec::new();
        while let Some((word, rest)) = words.split_first() {
            let Some(bare) = word.as_bytes().strip_prefix(b"-") else { break };
            words = rest;
            if bare == b"-" {
                break;
            }
            let mut parts = bare.strip_prefix(b"-").unwrap_or(bare).splitn(2, |&byte| byte == b'=');
            let option = self.find(&String::from_utf8_lossy(parts.next().unwrap_or_default()))?;
            let mut values: Vec<&OsStr> = parts.map(OsStr::from_bytes).collect();
            let wanted = option.get_num_args().map_or(0, |range| range.min_values());
            let (following, rest) = (words.split_at_checked(wanted.saturating_sub(values.len())))
                .with_context(|| format!("{} lacks a value", word.display()))?;
            values.extend(following.iter().map(OsString::as_os_str));
            words = rest;

            let is_own =
                self.program_syntax.get_arguments().any(|it| it.get_id() == option.get_id());
            let rewritten = rewrite(option, &values);
            (if is_own { &mut own_words } else { &mut self.job_words }).extend(rewritten);
        }
        Ok(ProgramOptions { words: words.to_vec(), ..read(&mut self.program_syntax, &own_words)? })
    }

    fn find(&self, name: &str) -> Result<&Arg> {
        fn long_names(option: &Arg) -> impl Iterator<Item = &str> {
            option.get_long().into_iter().chain(option.get_all_aliases().unwrap_or_default())
        }
        ensure!(
            self.syntax.get_arguments().any(|it| it.get_id() == "sim")
                || !name.starts_with("sim") && name != "qemu",
            "--{name} needs the virtual K2H, which a build for boards leaves out"
        );
        let is_named = |option: &&Arg| {
            long_names(option).any(|it| it == name) || name.chars().eq(option.get_short())
        };
        self.syntax.get_arguments().filter(|_| !name.is_empty()).find(is_named).with_context(|| {
            let names = self.syntax.get_arguments().flat_map(long_names);
            let nearest = nearest(name, names).unwrap_or_default();
            format!("there is no option -{name}; the nearest is -{nearest}, and --help lists all")
        })
    }

    /// The programs of an `--app` file. `shared` has the defaults that the command line gave for
    /// all.
    fn app_file(&mut self, path: &Path, shared: &ProgramOptions) -> Result<Vec<ProgramOptions>> {
        let file = TextFile::read(path, limits::APP_FILE)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let mut read_line = |text| {
            let words: Vec<OsString> = shell::split(text)?.into_iter().map(Into::into).collect();
            let (own, shared) = (self.program(&words)?, shared.clone());
            ensure!(!own.words.is_empty(), "the line names no program");
            Ok(ProgramOptions {
                np: own.np.or(shared.np),
                host: if own.host.is_empty() { shared.host } else { own.host },
                hostfile: own.hostfile.or(shared.hostfile),
                export: [shared.export, own.export].concat(),
                wdir: own.wdir.or(shared.wdir),
                path: own.path.or(shared.path),
                preload_binary: own.preload_binary || shared.preload_binary,
                words: own.words,
            })
        };
        let programs = file.lines().map(|line| read_line(line.text).context(line.to_string()));
        let programs = programs.collect::<Result<Vec<_>>>()?;
        ensure!(!programs.is_empty(), "{} names no program", path.display());
        Ok(programs)
    }
}

/// Rewrites an option so that clap cannot mistake a value that starts with a dash for another
/// option.
fn rewrite(option: &Arg, values: &[&OsStr]) -> Vec<OsString> {
    let name = OsString::from(format!("--{}", option.get_long().unwrap_or_default()));
    match values {
        [value] => vec![[&*name, value].join("=".as_ref())],
        _ => [&[&*name], values].concat().into_iter().map(OsStr::to_owned).collect(),
    }
}

fn read<T: FromArgMatches>(syntax: &mut Command, words: &[OsString]) -> Result<T> {
    let parsed = syntax.try_get_matches_from_mut(words).and_then(|it| T::from_arg_matches(&it));
    parsed.map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => error.into(),
        _ => {
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default();
            anyhow!("{}", cause.trim_start_matches("error: ").trim_end())
        }
    })
}

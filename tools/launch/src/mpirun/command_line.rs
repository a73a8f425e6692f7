//! Open MPI's command-line syntax: options with one dash or two, and programs with `:` between
//! them.
//!
//! Clap accepts neither. So a first pass finds where each program starts and rewrites each option
//! as `--name=value`, and clap then parses the result.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{mem, slice};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::error::ErrorKind;
use clap::{Arg, Args, Command, FromArgMatches};
use k2mpi_params::text::{TextFile, likely_meant};
use k2mpi_params::{Origin, Settings, limits};

use super::mapping::PlacementOptions;
use super::options::{JobOptions, ProgramOptions};
use super::{legacy_options, mca};
use crate::{SimPlugin, shell};

/// A parsed `mpirun` command line.
pub struct CommandLine {
    /// The options of the whole job.
    pub job: JobOptions,
    /// Each program with its own options. An MPMD job has several.
    pub programs: Vec<ProgramOptions>,
    /// The options that stand before each program, for a command that is to be passed on.
    pub typed: Vec<Vec<TypedOption>>,
}

/// An option as the user gave it.
pub struct TypedOption {
    /// Its long name, without dashes.
    pub name: String,
    /// Its own word, and those of its values.
    pub words: Vec<OsString>,
}

/// Parses `words`, with the simulator's options `S`, and gathers the MCA parameters. `--help` and
/// `--version` return clap's error, which holds their text.
pub fn parse<S: SimPlugin>(words: &[OsString]) -> Result<(CommandLine, S, Settings)> {
    let mut parser = Parser::new::<S>();
    let (mut programs, mut typed) = (Vec::new(), Vec::new());
    for segment in words.split(|word| word == ":") {
        programs.push(parser.program(segment)?);
        typed.push(mem::take(&mut parser.typed));
    }
    // The first program's `-x` and `--prefix` are the whole job's, as are those beside `--app`.
    let (mut exports, mut prefix) =
        (mem::take(&mut programs[0].export), programs[0].prefix.clone());
    let mut beside_app = Vec::new();
    if let Some(file) = parser.job::<JobOptions>()?.app {
        let [shared @ ProgramOptions { words, .. }] = &programs[..] else { bail!(BOTH) };
        ensure!(words.is_empty(), BOTH);
        beside_app.clone_from(&shared.mca);
        programs = parser.app_file(&file, shared)?;
        exports.append(&mut programs[0].export);
        prefix = prefix.or_else(|| programs[0].prefix.clone());
    }
    ensure!(
        programs.iter().all(|program| !program.words.is_empty()),
        "there is no program to run; `mpirun --help` shows how to name one"
    );

    let mut job: JobOptions = parser.job()?;
    job.shared_mca = mca::of_job([&job.gmca, &beside_app], &mut programs)?;
    let settings = Settings::gather(job.parameters())?;
    let implied = match job.no_defaults {
        true => Vec::new(),
        false => mca::implied_options(&settings, &parser.job_words)?,
    };
    let sim: S = parser.job()?;
    if sim.runs_firmware(&programs) {
        parser.refuse_placement(&implied)?;
    }
    parser.add_defaults(implied)?;
    let shared_mca = job.shared_mca;
    job = parser.job()?;
    (job.shared_mca, job.shared_exports, job.default_prefix) = (shared_mca, exports, prefix);
    Ok((CommandLine { job, programs, typed }, sim, settings))
}

const BOTH: &str = "--app names the programs, so the command line cannot";

struct Parser {
    /// Every option, for looking names up and for `--help`.
    syntax: Command,
    program_syntax: Command,
    /// The job's options, rewritten for clap. They may stand before any of the programs.
    job_words: Vec<OsString>,
    /// The options before the last program, as they were typed.
    typed: Vec<TypedOption>,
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
        let program_syntax = ProgramOptions::augment_args(blank);
        Self { syntax, program_syntax, job_words: Vec::new(), typed: Vec::new() }
    }

    fn job<T: FromArgMatches>(&mut self) -> Result<T> {
        read(&mut self.syntax, &self.job_words)
    }

    /// Puts the options that MCA parameters stand for before the command line's, which so override
    /// them.
    fn add_defaults(&mut self, implied: Vec<mca::ImpliedOption>) -> Result<()> {
        let mut words = Vec::new();
        for option in implied {
            let word = OsString::from(&option.word);
            let alone = read::<JobOptions>(&mut self.syntax, slice::from_ref(&word));
            alone.and_then(|job| job.placement.policy()).with_context(|| option.source())?;
            words.push(word);
        }
        self.job_words.splice(..0, words);
        Ok(())
    }

    /// Firmware has no mapper. Defaults from variables and files are for other jobs, and may stay.
    fn refuse_placement(&self, implied: &[mca::ImpliedOption]) -> Result<()> {
        let placement = PlacementOptions::augment_args(Command::new("mpirun"));
        let by_mca = implied.iter().filter(|it| *it.origin == Origin::CommandLine);
        let typed = self.job_words.iter().filter_map(|word| word.to_str());
        for word in typed.chain(by_mca.map(|it| &*it.word)) {
            let name = word.split('=').next().unwrap_or(word);
            let long = name.strip_prefix("--");
            ensure!(
                placement.get_arguments().all(|option| option.get_long() != long),
                "firmware takes no {name}: -np and -host alone place its ranks"
            );
        }
        Ok(())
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
            let name = option.get_long().unwrap_or_default().to_owned();
            self.typed
                .push(TypedOption { name, words: [slice::from_ref(word), following].concat() });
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
        if let Some(advice) = legacy_options::advice(name) {
            bail!("cannot honour -{name}: {advice}");
        }
        let is_named = |option: &&Arg| {
            long_names(option).any(|it| it == name) || name.chars().eq(option.get_short())
        };
        self.syntax.get_arguments().filter(|_| !name.is_empty()).find(is_named).with_context(|| {
            let names = self.syntax.get_arguments().flat_map(long_names);
            let hint = likely_meant(name, names).map(|it| format!("the nearest is -{it}, and "));
            format!("there is no option -{name}; {}--help lists all", hint.unwrap_or_default())
        })
    }

    /// The programs of an `--app` file. `shared` has the defaults that the command line gave for
    /// all.
    fn app_file(&mut self, path: &Path, shared: &ProgramOptions) -> Result<Vec<ProgramOptions>> {
        let file = TextFile::read(path, limits::APP_FILE)
            .with_context(|| format!("cannot read {}", path.display()))?;
        let mut read_line = |text| {
            let words: Vec<OsString> = shell::split(text)?.into_iter().map(Into::into).collect();
            let own = self.program(&words)?;
            ensure!(!own.words.is_empty(), "the line names no program");
            Ok(own.or(shared.clone()))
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

#[cfg(test)]
mod tests {
    use k2mpi_params::OPTIONS;

    use super::*;
    use crate::NoSim;

    #[test]
    fn each_parameter_stands_for_an_option_of_the_job() {
        let mut parser = Parser::new::<NoSim>();
        for parameter in OPTIONS {
            let value = if parameter.option.ends_with('=') { "1" } else { "" };
            let word = format!("{}{value}", parameter.option).into();
            parser.program(&[word]).unwrap();
            parser.job::<JobOptions>().unwrap();
        }
        assert_eq!(parser.job_words.len(), OPTIONS.len());
    }
}

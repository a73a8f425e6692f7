//! Where the command line and the MCA parameters meet: which programs an `--mca` applies to, and the
//! options that parameters stand for.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::{Result, ensure};
use k2mpi_params::{
    OPTIONS, Origin, Overrides, Settings, Transports, VARIABLE_PREFIX, Value, canonical, may_differ,
};

use super::ProgramOptions;
use super::mapping::groups;

/// The MCA parameters that a command line gives to the whole job.
#[derive(Default)]
pub struct JobParameters {
    pub values: BTreeMap<String, String>,
    /// Each program's `btl`, if they differ. The job's is then their union.
    pub btls: Vec<Transports>,
}

/// The values of `NAME VALUE` pairs. Those of a repeated name are joined with commas.
fn by_name(words: &[String]) -> BTreeMap<String, String> {
    let mut lists = BTreeMap::<_, Vec<&str>>::new();
    for [name, value] in words.as_chunks().0 {
        let list = lists.entry(canonical(name)).or_default();
        if !list.contains(&&**value) {
            list.push(value);
        }
    }
    lists.into_iter().map(|(name, list)| (name.into(), list.join(","))).collect()
}

/// Works out each program's parameters.
///
/// A program has its own `--mca`, or else the last of `defaults` that sets the name, or else the
/// value of the first program that does. Where programs differ, each gets its value by a variable.
pub fn of_job(defaults: [&[String]; 2], programs: &mut [ProgramOptions]) -> Result<JobParameters> {
    let own = Vec::from_iter(programs.iter().map(|program| by_name(&program.mca)));
    let values = own.iter().rev().cloned().chain(defaults.map(by_name)).flatten().collect();
    let mut job = JobParameters { values, btls: Vec::new() };
    for (name, shared) in &mut job.values {
        let values = Vec::from_iter(own.iter().map(|it| it.get(name).unwrap_or(shared).clone()));
        shared.clone_from(&values[0]);
        let Some(other) = values.iter().find(|&value| value != shared) else { continue };
        ensure!(
            may_differ(name),
            "{name} holds for the whole job, so it cannot be both {shared:?} and {other:?}"
        );
        for (program, value) in programs.iter_mut().zip(&values) {
            Overrides::new().set(name, value)?;
            program.export.push(format!("{VARIABLE_PREFIX}{name}={value}").into());
        }
        if name == "btl" {
            job.btls = values.iter().flat_map(|value| Transports::parse(value)).collect();
            *shared = Transports::union(&job.btls);
        }
    }
    Ok(job)
}

/// An option that a parameter stands for.
pub struct ImpliedOption<'a> {
    pub word: String,
    name: &'static str,
    pub origin: &'a Origin,
}

impl ImpliedOption<'_> {
    /// The parameter and its origin, for messages.
    pub fn source(&self) -> String {
        format!("MCA parameter {} ({})", self.name, self.origin)
    }
}

/// The options that `settings` stand for, less those that a higher source overrides. `typed` has
/// the command line's own options, which count as one source with its `--mca`.
pub fn implied_options<'a>(
    settings: &'a Settings,
    typed: &[OsString],
) -> Result<Vec<ImpliedOption<'a>>> {
    let mut sources = BTreeMap::<_, Vec<_>>::new();
    for option in all_implied_options(settings)? {
        sources.entry(Reverse(settings.precedence(option.origin))).or_default().push(option);
    }
    let typed = Vec::from_iter(typed.iter().flat_map(|it| groups::set_by(&it.to_string_lossy())));
    let mut kept = Vec::<ImpliedOption>::new();
    for source in sources.into_values() {
        let mut taken = Vec::from_iter(kept.iter().flat_map(|it| groups::set_by(&it.word)));
        taken.extend(typed.iter().filter(|_| *source[0].origin != Origin::CommandLine));
        let rest = source.into_iter().filter_map(|option| {
            Some(ImpliedOption { word: groups::without(&option.word, &taken)?, ..option })
        });
        kept.extend(rest);
    }
    if let [first, second] =
        Vec::from_iter(kept.iter().filter(|it| it.word.starts_with("--map-by")))[..]
    {
        ensure!(first.word == second.word, "{} and {} disagree", first.source(), second.source());
    }
    Ok(kept)
}

fn all_implied_options(settings: &Settings) -> Result<Vec<ImpliedOption<'_>>> {
    let mut options = Vec::new();
    let mut add = |name, origin, word| options.push(ImpliedOption { word, name, origin });
    if let Some(setting) = settings.get("rmaps")
        && settings.params()?.rmaps.names("seq")
    {
        add("rmaps", &setting.origin, "--map-by=seq".into());
    }
    for parameter in OPTIONS {
        let (name, option) = (parameter.declaration.name, parameter.option);
        let Some(setting) = settings.get(name).filter(|it| !it.text.is_empty()) else { continue };
        if option.ends_with('=') {
            add(name, &setting.origin, format!("{option}{}", setting.text));
        } else if settings.value(name, "0")? {
            add(name, &setting.origin, option.into());
        }
    }
    Ok(options)
}

//! Where the command line and the MCA parameters meet: which programs an `--mca` applies to, and the
//! options that parameters stand for.

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::{Result, ensure};
use k2mpi_params::{OPTIONS, Origin, Overrides, Settings, VARIABLE_PREFIX, is_for_ranks};

use super::ProgramOptions;

/// The names and values that the programs' `--mca` options give to the whole job.
///
/// The first program that sets a parameter sets it for all. A later program that gives another value
/// has that for itself, by a variable.
pub fn of_job<'a>(
    programs: impl IntoIterator<Item = &'a mut ProgramOptions>,
) -> Result<Vec<(String, String)>> {
    let mut job = BTreeMap::new();
    for program in programs {
        let mut own = BTreeMap::<_, Vec<&str>>::new();
        for [name, value] in program.mca.as_chunks().0 {
            own.entry(name).or_default().push(value);
        }
        for (name, mut values) in own {
            values.dedup();
            let value = values.join(",");
            let shared = job.entry(name.clone()).or_insert_with(|| value.clone());
            if *shared != value {
                // Ranks that disagree on a collective's algorithm would hang.
                ensure!(
                    is_for_ranks(name) && !name.starts_with("coll"),
                    "{name} holds for the whole job, so it cannot be both {shared:?} and {value:?}"
                );
                Overrides::new().set(name, &value)?;
                program.export.push(format!("{VARIABLE_PREFIX}{name}={value}").into());
            }
        }
    }
    Ok(job.into_iter().collect())
}

/// An option that a parameter stands for.
pub struct ImpliedOption {
    pub word: OsString,
    /// The parameter and its origin, for messages.
    pub source: String,
}

/// The options that `settings` stand for. Those that take precedence come last.
pub fn implied_options(settings: &Settings) -> Result<Vec<ImpliedOption>> {
    let mut options = Vec::<(&str, &Origin, String)>::new();
    if let Some(setting) = settings.get("rmaps")
        && settings.params()?.rmaps.names("seq")
    {
        options.push(("rmaps", &setting.origin, "--map-by=seq".into()));
    }
    for parameter in OPTIONS {
        let (name, option) = (parameter.declaration.name, parameter.option);
        let Some(setting) = settings.get(name).filter(|it| !it.text.is_empty()) else { continue };
        if option.ends_with('=') {
            options.push((name, &setting.origin, format!("{option}{}", setting.text)));
        } else if settings.value(name, "0")? {
            options.push((name, &setting.origin, option.into()));
        }
    }
    options.sort_by_key(|(_, origin, _)| origin.precedence());
    let option = |(name, origin, word): (_, _, String)| ImpliedOption {
        word: word.into(),
        source: format!("MCA parameter {name} ({origin})"),
    };
    Ok(options.into_iter().map(option).collect())
}

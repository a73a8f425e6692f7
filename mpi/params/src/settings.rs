//! Gathering the text of MCA parameters from the command line, the environment and files.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::table::PER_PROGRAM;
use crate::text::{self, TextFile};
use crate::{OPTIONS, Params, SYNONYMS, TABLE, Value};
use crate::{enclosing_job, foreign, limits, tuned};

/// The prefix of the environment variable that sets a parameter.
pub const VARIABLE_PREFIX: &str = "OMPI_MCA_";

/// The installation's parameter file, under its prefix.
pub const SITE_FILE: &str = "etc/openmpi-mca-params.conf";

/// The parameter file that `k2mpi setup` writes, under a node's root.
pub const NODE_FILE: &str = "etc/k2mpi/mca-params.conf";

/// What is known of a parameter apart from its value.
#[derive(Clone, Copy, Debug)]
pub struct Declaration {
    /// Its name.
    pub name: &'static str,
    /// The name of its type.
    pub kind: &'static str,
    /// Its value when nothing sets it.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
}

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The program, through `MPI_T`.
    Program,
    /// `--mca`.
    CommandLine,
    /// An `OMPI_MCA_` variable.
    Environment,
    /// A line of a parameter file, as `FILE:NUMBER`.
    File(String),
    /// A line of [`NODE_FILE`], which holds only for the board that it is on.
    NodeFile(String),
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Program => "the program",
            Self::CommandLine => "command line",
            Self::Environment => "environment",
            Self::File(place) | Self::NodeFile(place) => place,
        })
    }
}

/// A value as the user wrote it.
#[derive(Clone, Debug)]
pub struct Setting {
    /// The value.
    pub text: String,
    /// Where it was written.
    pub origin: Origin,
}

/// Why the settings cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A value that its parameter's type does not allow.
    #[error("MCA parameter {name} = {:?} ({}): {expected}", .setting.text, .setting.origin)]
    #[expect(missing_docs)]
    Value { name: String, setting: Setting, expected: String },
    /// A line of a parameter file that sets nothing.
    #[error("{place}: expected `name = value`, but found {text:?}")]
    #[expect(missing_docs)]
    Line { place: String, text: String },
    /// A parameter file that exists but cannot be read.
    #[error("cannot read the parameter file {}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    /// Why the cost file cannot be used.
    #[error("{0}")]
    Costs(String),
}

/// What the user has set, known or not: for each name, the value that takes precedence.
#[derive(Clone, Debug, Default)]
pub struct Settings(pub(crate) BTreeMap<String, Setting>);

impl Settings {
    /// Gathers `command_line`, then the environment, then the parameter files. Different values for
    /// one name on the command line are joined with commas.
    pub fn gather<'a>(
        command_line: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, Error> {
        let mut settings = Self::default();
        for (name, text) in command_line {
            match settings.0.get_mut(canonical(name)) {
                Some(earlier) if earlier.text == text => {}
                Some(earlier) => earlier.text = format!("{},{text}", earlier.text),
                None => settings.offer(name, text, Origin::CommandLine),
            }
        }
        let foreign = enclosing_job::foreign_variables();
        for (variable, text) in env::vars_os().filter(|(name, _)| !foreign.contains(name)) {
            if let Some(name) = variable.to_string_lossy().strip_prefix(VARIABLE_PREFIX) {
                settings.offer(name, &text.to_string_lossy(), Origin::Environment);
            }
        }
        for path in settings.files() {
            match settings.read_file(&path, Origin::File) {
                // `mpirun` has passed on what its user's file sets.
                Err(Error::File(_, error))
                    if error.kind() == PermissionDenied && enclosing_job::has_changed_user() => {}
                read => read?,
            }
        }
        // The node's file describes the board, so it is read even if the user has listed other
        // files.
        let root: PathBuf = settings.value("k2h_root", "/")?;
        settings.read_file(&root.join(NODE_FILE), Origin::NodeFile)?;
        tuned::apply(&mut settings)?;
        Ok(settings)
    }

    /// The settings in one parameter file. A file that does not exist has none.
    pub fn of_file(path: &Path) -> Result<Self, Error> {
        let mut settings = Self::default();
        settings.read_file(path, Origin::File).map(|()| settings)
    }

    /// Checks every value, and gives each its type.
    pub fn params(&self) -> Result<Params, Error> {
        Params::new(self)
    }

    /// The setting of `name`, unless it has its default.
    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.0.get(name)
    }

    /// Of two settings, the one whose origin has the greater precedence wins.
    pub fn precedence(&self, origin: &Origin) -> (u8, Reverse<usize>) {
        let (kind, file) = match origin {
            Origin::Program => (4, None),
            Origin::CommandLine => (3, None),
            Origin::Environment => (2, None),
            Origin::File(place) => {
                let has_it = |path: &PathBuf| place.starts_with(&format!("{}:", path.display()));
                (1, self.files().iter().position(has_it))
            }
            Origin::NodeFile(_) => (0, None),
        };
        (kind, Reverse(file.unwrap_or(0)))
    }

    /// Sets `name`, whatever any source says.
    pub fn set(&mut self, name: &str, text: &str) {
        self.0.insert(name.into(), Setting { text: text.into(), origin: Origin::CommandLine });
    }

    /// Every setting, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Setting)> {
        self.0.iter().map(|(name, setting)| (name.as_str(), setting))
    }

    /// The settings that a job takes to its other hosts: all but those of this board's own file.
    pub fn forwarded(&self) -> impl Iterator<Item = (&str, &Setting)> {
        self.iter().filter(|(_, setting)| !matches!(setting.origin, Origin::NodeFile(_)))
    }

    /// A warning for each setting that will not do what it says, and each named file that is
    /// missing.
    pub fn warnings(&self) -> Vec<String> {
        let names = known_names();
        let known = || names.iter().map(String::as_str);
        let unknown = self.iter().filter(|(name, _)| {
            known().all(|known| known != *name)
                && !foreign::is_ignored(name)
                && !tuned::is_detail(name)
        });
        let unknown = unknown.map(|(name, Setting { origin, .. })| match foreign::advice(name) {
            Some(advice) => format!("ignoring Open MPI's parameter {name} ({origin}); {advice}"),
            None => {
                let hint =
                    text::likely_meant(name, known()).map(|it| format!("; the nearest is {it}"));
                let hint = hint.unwrap_or_default();
                format!("ignoring the unknown MCA parameter {name} ({origin}){hint}")
            }
        });
        let named = [self.extra_files(), self.paths("mca_base_param_files")].concat();
        let missing = named.into_iter().filter(|path| !path.exists());
        let missing = missing.map(|path| format!("there is no parameter file {}", path.display()));
        unknown.chain(tuned::warnings(self)).chain(missing).collect()
    }

    /// Sets `name`, unless a source of higher precedence has.
    fn offer(&mut self, name: &str, text: &str, origin: Origin) {
        let setting = Setting { text: text.trim().to_owned(), origin };
        self.0.entry(canonical(name).to_owned()).or_insert(setting);
    }

    /// The paths that the parameter `name` lists, with colons or commas between.
    fn paths(&self, name: &str) -> Vec<PathBuf> {
        let list = self.get(name).map_or("", |setting| &setting.text);
        Vec::parse(&list.replace(':', ",")).unwrap_or_default()
    }

    /// The files of `-am`.
    fn extra_files(&self) -> Vec<PathBuf> {
        let folders = self.paths("mca_base_param_file_path");
        let find = |name: PathBuf| {
            folders.iter().map(|folder| folder.join(&name)).find(|it| it.exists()).unwrap_or(name)
        };
        self.paths("mca_base_param_file_prefix").into_iter().map(find).collect()
    }

    fn files(&self) -> Vec<PathBuf> {
        let mut usual = self.paths("mca_base_param_files");
        if usual.is_empty() {
            usual.extend(env::home_dir().map(|home| home.join(".openmpi/mca-params.conf")));
            usual.extend(crate::prefix::find().map(|prefix| prefix.join(SITE_FILE)));
        }
        [self.extra_files(), usual].concat()
    }

    fn read_file(&mut self, path: &Path, origin: fn(String) -> Origin) -> Result<(), Error> {
        let file = match TextFile::read(path, limits::PARAMETER_FILE) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(()),
            file => file.map_err(|error| Error::File(path.to_owned(), error))?,
        };
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        // Within one file the last line for a name wins.
        for line in file.lines().collect::<Vec<_>>().iter().rev() {
            let (name, text) = (line.text.split_once('='))
                .map(|(name, text)| (name.trim(), text.trim()))
                .filter(|(name, _)| is_name(name))
                .ok_or_else(|| Error::Line { place: line.to_string(), text: line.text.into() })?;
            let unquoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
            let text = unquoted('"').or_else(|| unquoted('\'')).unwrap_or(text);
            self.offer(name, text, origin(line.to_string()));
        }
        Ok(())
    }

    /// The value of `name`, or else `default`, which must be valid.
    pub fn value<T: Value>(&self, name: &str, default: &str) -> Result<T, Error> {
        let Some(setting) = self.get(name) else {
            return Ok(T::parse(default).expect("the table's defaults are valid"));
        };
        let refusal =
            |expected| Error::Value { name: name.into(), setting: setting.clone(), expected };
        T::parse(&setting.text).map_err(refusal)
    }
}

/// Every name that has an effect.
fn known_names() -> Vec<String> {
    let declarations = TABLE.iter().chain(OPTIONS.iter().map(|it| &it.declaration));
    let names = declarations.map(|it| it.name).chain(SYNONYMS.iter().map(|it| it.0));
    names.map(str::to_owned).chain(tuned::names()).collect()
}

/// Whether the programs of one job may have different values of the parameter `name`.
pub fn may_differ(name: &str) -> bool {
    PER_PROGRAM.contains(&name) || known_names().iter().all(|known| known != name)
}

/// Replaces a synonym with the parameter's own name.
pub fn canonical(name: &str) -> &str {
    SYNONYMS.iter().find(|(synonym, _)| *synonym == name).map_or(name, |(_, name)| name)
}

//! The request that goes to each node. It is validated, and its files are read, before any node is
//! touched.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use k2mpi_k2h::SerdesTable;
use k2mpi_params::limits;
use k2mpi_params::{Settings, TABLE};
use serde::{Deserialize, Serialize};

use super::Arguments;
use crate::serdes;
use k2mpi_launch::site;

/// Each choice stays in force until it is given again, or until `--undo`.
#[derive(Args)]
pub struct Choices {
    /// Let these users use the links, and so all memory [default: the user who ran sudo]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    user: Vec<String>,
    /// Install this wiring
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// Install this SerDes table for Hyperlink: a C file of TI's PDK, or one of `k2mpi serdes`
    #[arg(long, value_name = "FILE")]
    hyperlink_serdes: Option<PathBuf>,
    /// Likewise for SRIO
    #[arg(long, value_name = "FILE")]
    srio_serdes: Option<PathBuf>,
    /// Set an MCA parameter for the whole board
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    mca: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Print,
    Apply,
    Undo,
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub action: Action,
    pub sudo: bool,
    pub users: Vec<String>,
    /// The user who ran `sudo k2mpi setup`. The other hosts cannot see `SUDO_USER`.
    pub caller: Option<String>,
    pub files: Vec<DataFile>,
    pub parameters: BTreeMap<String, String>,
}

/// A file to install, and the parameter that is to name it.
#[derive(Serialize, Deserialize)]
pub struct DataFile {
    pub parameter: String,
    pub name: String,
    pub text: String,
}

impl Request {
    pub(super) fn new(Arguments { apply, undo, sudo, choices, .. }: &Arguments) -> Result<Self> {
        let action = match (apply, undo) {
            (_, true) => Action::Undo,
            (true, _) => Action::Apply,
            _ => Action::Print,
        };
        let (files, parameters) = (choices.files()?, choices.parameters()?);
        let users = choices.users()?;
        Ok(Self { action, sudo: *sudo, users, caller: sudo_user(), files, parameters })
    }
}

impl Choices {
    fn users(&self) -> Result<Vec<String>> {
        let mut users = Vec::from_iter(self.user.iter().map(|name| name.trim().to_owned()));
        for name in &users {
            let is_forbidden = |c: char| c == ':' || c.is_whitespace() || c.is_control();
            ensure!(
                !name.is_empty() && !name.contains(is_forbidden),
                "{name:?} is not a user's name"
            );
        }
        users.sort();
        users.dedup();
        Ok(users)
    }

    fn files(&self) -> Result<Vec<DataFile>> {
        type Read = fn(&Path) -> Result<String>;
        let topology: Read = |file| Ok(site::load_topology(file)?.to_json());
        let kinds = [
            (&self.topology, "topology_file", "topology.json", topology),
            (&self.hyperlink_serdes, "k2h_hyperlink_serdes", "hyperlink.serdes", serdes_table),
            (&self.srio_serdes, "k2h_srio_serdes", "srio.serdes", serdes_table),
        ];
        let mut files = Vec::new();
        for (file, parameter, name, read) in kinds {
            if let Some(text) = file.as_deref().map(read).transpose()? {
                files.push(DataFile { parameter: parameter.into(), name: name.into(), text });
            }
        }
        Ok(files)
    }

    fn parameters(&self) -> Result<BTreeMap<String, String>> {
        let pairs = || crate::mca_pairs(&self.mca);
        for (name, value) in pairs() {
            let known = || TABLE.iter().map(|parameter| parameter.name);
            if known().all(|known| known != name) {
                let hint = k2mpi_params::text::likely_meant(name, known());
                let hint = hint.map(|it| format!("; the nearest is {it}")).unwrap_or_default();
                bail!("there is no MCA parameter {name}{hint}");
            }
            let is_forbidden = |c: char| "#'\"".contains(c) || c.is_control();
            ensure!(
                !value.contains(is_forbidden),
                "{name}: put {value:?} in a parameter file by hand"
            );
        }
        let settings = Settings::gather(pairs())?;
        settings.params()?;
        let as_read = |(name, _): (&str, _)| Some((name.into(), settings.get(name)?.text.clone()));
        Ok(pairs().filter_map(as_read).collect())
    }
}

fn serdes_table(file: &Path) -> Result<String> {
    let read = || {
        let text = String::from_utf8_lossy(&limits::read(file, limits::SERDES_BYTES)?).into_owned();
        if file.extension().is_some_and(|it| it.eq_ignore_ascii_case("c")) {
            return serdes::convert(&text);
        }
        text.parse::<SerdesTable>()?;
        Ok(text)
    };
    read().with_context(|| format!("cannot use the SerDes table {}", file.display()))
}

/// The user who gets access if `--user` names nobody.
pub fn sudo_user() -> Option<String> {
    env::var("SUDO_USER").ok().filter(|name| name != "root")
}

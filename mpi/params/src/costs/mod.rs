//! The user's own figures for the table of [`Costs`]: a cost file, and `mpi_costs`.

mod fit;

use std::path::Path;

use k2mpi_core::costs::Costs;

use crate::text::{TextFile, likely_meant};
use crate::{Error, Params, Settings, Value, limits};
pub use fit::{CoreRates, Fit, PairTimes, SHORT_MESSAGE, Transport};

/// The first line of a cost file, with the format's version.
pub const HEADER: &str = "k2mpi costs 1";

/// No figure is larger, so that sums of them cannot overflow.
const LARGEST: u32 = 100_000_000;

/// No header or framing is longer, since a replay holds the packets that carry them.
const MOST_BYTES: u32 = 4096;

/// A figure for one cost, written `name = value`.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    name: &'static str,
    value: u32,
}

impl Value for Cost {
    const KIND: &'static str = "cost";

    fn parse(text: &str) -> Result<Self, String> {
        let (name, value) = (text.split_once('='))
            .ok_or_else(|| format!("expected `name = value`, but found {text:?}"))?;
        let (name, value) = (name.trim(), value.trim());
        let names = Vec::from_iter(Costs::default().entries().map(|(name, ..)| name));
        let Some(&name) = names.iter().find(|it| it.eq_ignore_ascii_case(name)) else {
            let hint = likely_meant(name, names).map(|it| format!("; the nearest is {it}"));
            return Err(format!("no cost is called {name:?}{}", hint.unwrap_or_default()));
        };
        let least = u32::from(name.ends_with("_rate"));
        let most = if name.ends_with("_bytes") { MOST_BYTES } else { LARGEST };
        match value.parse() {
            Ok(value) if (least..=most).contains(&value) => Ok(Self { name, value }),
            _ => Err(format!("{name} is {value:?}, not a whole number from {least} to {most}")),
        }
    }
}

fn read(path: &Path) -> Result<Vec<Cost>, String> {
    let file = TextFile::read(path, limits::PARAMETER_FILE)
        .map_err(|error| format!("cannot read the cost file {}: {error}", path.display()))?;
    let mut lines = file.lines();
    let header = lines.next().map(|it| Vec::from_iter(it.text.split_whitespace()).join(" "));
    let header = header.unwrap_or_default().to_ascii_lowercase();
    if header != HEADER {
        let path = path.display();
        return Err(match header.strip_prefix("k2mpi costs ") {
            Some(version) => format!("{path} is a cost file of version {version:?}, not 1"),
            None => format!("{path} is not a cost file: its first line must be `{HEADER}`"),
        });
    }
    lines.map(|line| Cost::parse(line.text).map_err(|cause| format!("{line}: {cause}"))).collect()
}

impl Params {
    /// The default costs, overridden by `mpi_costs_file` and then by `mpi_costs`.
    pub fn costs(&self) -> Result<Costs, Error> {
        let of_file = self.mpi_costs_file.as_deref().map(read).transpose().map_err(Error::Costs)?;
        let mut costs = Costs::default();
        for cost in of_file.iter().flatten().chain(&self.mpi_costs) {
            costs.entries().filter(|it| it.0 == cost.name).for_each(|it| *it.2 = cost.value);
        }
        Ok(costs)
    }
}

impl Settings {
    /// Moves the figures of the cost file into `mpi_costs`. Ranks must agree on them, and their hosts
    /// may lack the file.
    pub fn inline_costs(&mut self) -> Result<(), Error> {
        let params = self.params()?;
        if params.mpi_costs_file.is_some() {
            let mut costs = params.costs()?;
            let figures = costs.entries().map(|(name, _, value)| format!("{name}={value}"));
            self.set("mpi_costs", &Vec::from_iter(figures).join(","));
            self.set("mpi_costs_file", "");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn costs(file: &str, given: &str) -> Result<Costs, String> {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut settings) = (folder.path().join("costs"), Settings::default());
        std::fs::write(&path, file).unwrap();
        settings.set("mpi_costs_file", path.to_str().unwrap());
        settings.set("mpi_costs", given);
        settings.inline_costs().map_err(|error| error.to_string())?;
        drop(folder);
        Ok(settings.params().unwrap().costs().unwrap())
    }

    #[test]
    fn the_parameter_overrides_the_file_and_the_file_the_defaults() {
        let file = "\u{feff}# ours\r\nk2mpi costs 1\r\ncopy_rate = 2000 # MB/s\r\nsend_ns=0\r\n";
        let expected = Costs { copy_rate: 2000, send_ns: 7, ..Costs::DEFAULT };
        assert_eq!(costs(file, "send_ns=7"), Ok(expected));
    }

    #[test]
    fn a_bad_file_is_refused_with_its_cause() {
        for (file, cause) in [
            ("", "its first line must be `k2mpi costs 1`"),
            ("k2mpi costs 2", "of version \"2\""),
            ("k2mpi costs 1\n\ncopy_rat = 1", ":3: no cost is called \"copy_rat\"; the nearest is"),
            ("k2mpi costs 1\ncopy_rate = 0", "not a whole number from 1 to"),
            ("k2mpi costs 1\nsend_ns = 1.5", "send_ns is \"1.5\", not a whole number"),
            ("k2mpi costs 1\nsend_ns 1", "expected `name = value`"),
        ] {
            let error = costs(file, "").unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}

//! Rankfiles: `rank 0=HOST slot=1:0-2`, a line for each rank.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use k2mpi_params::limits;
use k2mpi_params::text::TextFile;

use crate::binding::Pin;
use crate::hosts::{Relative, check_name};

pub struct Entry {
    /// A name, or `+nI` for the job's host number I.
    pub host: String,
    pub pin: Option<Pin>,
    /// Its file and line, for messages.
    pub place: String,
}

pub fn read(path: &Path) -> Result<BTreeMap<u32, Entry>> {
    let file = TextFile::read(path, limits::HOSTFILE)
        .and_then(TextFile::without_c_comments)
        .with_context(|| format!("cannot read the rankfile {}", path.display()))?;
    let mut entries = BTreeMap::new();
    for line in file.lines() {
        let (rank, entry) = from_line(line.text, line.to_string()).context(line.to_string())?;
        if let Some(Entry { place, .. }) = entries.insert(rank, entry) {
            bail!("{line}: rank {rank} was already placed at {place}");
        }
    }
    ensure!(!entries.is_empty(), "the rankfile {} places no rank", path.display());
    Ok(entries)
}

fn from_line(line: &str, place: String) -> Result<(u32, Entry)> {
    let spaced = line.replace('=', " = ");
    let (rank, host, pin) = match spaced.split_whitespace().collect::<Vec<_>>()[..] {
        ["rank", rank, "=", host] => (rank, host, None),
        ["rank", rank, "=", host, "slot" | "slots", "=", slot] => (rank, host, Some(slot.parse()?)),
        _ => bail!("expected `rank N=HOST slot=CORES`, but found {line:?}"),
    };
    if !matches!(host.parse(), Ok(Relative::Index(_))) {
        check_name(host)?;
    }
    let rank = rank.parse().ok().with_context(|| format!("{rank:?} is not a rank"))?;
    Ok((rank, Entry { host: host.to_owned(), pin, place }))
}

//! `--report-pid` and `--report-uri`, by which a script finds a running `mpirun`.

use std::io::{self, Write};
use std::path::{self, Path};
use std::{fs, process};

use anyhow::{Context, Result};
use k2mpi_params::Params;

use super::JobOptions;
use crate::site;

/// Writes what the options ask for. No other job needs to reach `mpirun` itself, so the URI is that
/// of the folder of published names.
pub fn announce(options: &JobOptions, params: &Params) -> Result<()> {
    if let Some(channel) = &options.report_pid {
        write(channel, &process::id().to_string())?;
    }
    if let Some(channel) = &options.report_uri {
        let names = path::absolute(&params.dpm_name_directory).context("dpm_name_directory")?;
        write(channel, &format!("file://{}{}", site::this_host()?, names.display()))?;
    }
    Ok(())
}

/// `channel` is `-` for standard output, `+` for standard error, or else a file.
fn write(channel: &Path, line: &str) -> Result<()> {
    let written = match channel.to_str() {
        Some("-") => writeln!(io::stdout(), "{line}"),
        Some("+") => writeln!(io::stderr(), "{line}"),
        _ => fs::write(channel, format!("{line}\n")),
    };
    written.with_context(|| format!("cannot write {}", channel.display()))
}

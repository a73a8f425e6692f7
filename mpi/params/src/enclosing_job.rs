//! Keeps a job that a rank starts, say with `system("mpirun ...")`, from inheriting the outer job's
//! settings.
//!
//! `mpirun` passes parameters to ranks in environment variables, which the ranks' children inherit.
//! So it also lists the variables that it has set, each with a checksum of its value. A nested job
//! ignores those, but keeps any that the user had set before, or that the rank has changed since.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;

use crc::{CRC_32_ISO_HDLC, Crc};
use nix::unistd::geteuid;

/// Holds the address of the socket on which a rank's agent listens for it.
pub const CONTROL_VARIABLE: &str = "K2MPI_CONTROL";

/// Holds the list, as `NAME=CHECKSUM` with spaces between.
const VARIABLE: &str = "K2MPI_JOB_VARIABLES";

/// The prefix of the variables that tell a script its rank.
const RANK_PREFIX: &str = "OMPI_COMM_WORLD_";

fn entry(name: &OsStr, value: &OsStr) -> String {
    let checksum = Crc::<u32>::new(&CRC_32_ISO_HDLC).checksum(value.as_encoded_bytes());
    format!("{}={checksum:x}", name.display())
}

/// Makes the list for a job whose ranks get `variables`. It names the settings that `mpirun` adds
/// to its own environment.
pub fn list(variables: &[(OsString, OsString)]) -> (OsString, OsString) {
    let is_setting = |name: &OsStr| {
        ["OMPI_", "K2MPI_"].iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()))
    };
    let own = variables
        .iter()
        .filter(|(name, value)| is_setting(name) && env::var_os(name).as_ref() != Some(value));
    (VARIABLE.into(), Vec::from_iter(own.map(|(name, value)| entry(name, value))).join(" ").into())
}

/// The variables of this process that a job has set, and that nobody has changed since.
fn listed() -> Vec<OsString> {
    let Ok(list) = env::var(VARIABLE) else { return Vec::new() };
    let entries: Vec<_> = list.split(' ').collect();
    let variables = env::vars_os().filter(|(name, value)| entries.contains(&&*entry(name, value)));
    variables.map(|(name, _)| name).collect()
}

/// The variables to ignore: the listed ones, unless this process may be a rank of the job that set
/// them.
pub(crate) fn foreign_variables() -> Vec<OsString> {
    if env::var_os(CONTROL_VARIABLE).is_some() { Vec::new() } else { listed() }
}

/// Whether this is a rank that runs as another user but has kept `HOME`, as under `sudo -E`.
pub(crate) fn has_changed_user() -> bool {
    let home = env::home_dir().and_then(|home| home.metadata().ok());
    env::var_os(CONTROL_VARIABLE).is_some() && home.is_none_or(|it| it.uid() != geteuid().as_raw())
}

/// Removes all that a job has put in this process's environment.
///
/// # Safety
/// The process must have only one thread.
pub unsafe fn leave() {
    let names = env::vars_os().map(|(name, _)| name);
    let place = names.filter(|name| name.as_encoded_bytes().starts_with(RANK_PREFIX.as_bytes()));
    let own = [VARIABLE, CONTROL_VARIABLE].map(OsString::from);
    for name in listed().into_iter().chain(place).chain(own) {
        // SAFETY: no other thread reads the environment.
        unsafe { env::remove_var(name) };
    }
}

//! Entry points for `fuzz/`. Each parses its input as `mpirun` would, and must not panic.

use std::ffi::OsString;
use std::path::Path;

use k2mpi_runtime::control::{self, Reply, Request};
use serde::de::DeserializeOwned;

use super::command_line;
use super::mapping::rankfile;
use crate::tree::{Order, Report};
use crate::{NoSim, hosts};

/// Reads a command line, and the options' values.
pub fn command_line(words: &[OsString]) {
    if let Ok((line, NoSim {}, _)) = command_line::parse(words) {
        let _ = line.job.placement.policy();
        for program in line.programs {
            assert!(!program.words.is_empty());
            let _ = hosts::from_options(&program.host);
        }
    }
}

/// Reads a file as a hostfile and as a rankfile. No name in it may pass for an option of ssh's.
pub fn host_lists(path: &Path) {
    let hosts = hosts::from_file(path).into_iter().flatten().map(|host| host.name);
    let placed = rankfile::read(path).into_iter().flatten().map(|(_, entry)| entry.host);
    assert!(hosts.chain(placed).all(|name| !name.is_empty() && !name.starts_with('-')));
}

/// Reads a frame as each kind of control message.
pub fn control_frame(bytes: &[u8]) {
    fn read<T: DeserializeOwned>(bytes: &[u8]) {
        if let Ok(Some((_, length))) = control::decode::<T>(bytes) {
            assert!(length <= bytes.len());
        }
    }
    for read in [read::<Request>, read::<Reply>, read::<Order>, read::<Report>] {
        read(bytes);
    }
}

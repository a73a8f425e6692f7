//! The record of what setup has changed on a node, from which `--undo` works.
//!
//! An entry is saved before its change is made, and undoing a change that was never made does
//! nothing. So a run that is cut short can be finished or undone.

use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::root::Root;

pub const FOLDER: &str = "/etc/k2mpi";
pub const FILE: &str = "/etc/k2mpi/setup-record.json";
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// The boot during which the last change was made. Changes take effect at the next.
    pub boot_id: Option<String>,
    /// In the order in which they were made.
    pub changes: Vec<Entry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Folder(String),
    /// A file or link, and the digests of the versions that setup has written. Any other digest
    /// means that somebody has edited it.
    File {
        path: String,
        sha256: Vec<String>,
    },
    Line {
        path: String,
        line: String,
    },
    Group(String),
    Member {
        group: String,
        user: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    rest: T,
}

impl Record {
    /// Reads the record, or returns an empty one if there is none.
    pub fn load(root: &Root) -> Result<Self> {
        let read = || {
            let bytes = match fs::read(root.join(FILE)) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
                bytes => bytes?,
            };
            let Versioned::<serde_json::Value> { format, rest } = serde_json::from_slice(&bytes)?;
            ensure!(
                format == FORMAT,
                "its format is version {format}, and this k2mpi reads {FORMAT}"
            );
            Ok(serde_json::from_value(rest)?)
        };
        read().with_context(|| format!("cannot use {FILE}"))
    }

    pub fn save(&self, root: &Root) -> Result<()> {
        let text = serde_json::to_string_pretty(&Versioned { format: FORMAT, rest: self })? + "\n";
        root.write(FILE, text.as_bytes(), 0o644).with_context(|| format!("cannot write {FILE}"))
    }

    /// The digests of what setup has put at `path`.
    pub fn digests(&self, wanted: &str) -> Option<&[String]> {
        self.changes.iter().find_map(|entry| match entry {
            Entry::File { path, sha256 } if path == wanted => Some(&sha256[..]),
            _ => None,
        })
    }

    pub fn add(&mut self, new: Entry) {
        for entry in &mut self.changes {
            match (entry, &new) {
                (entry, new) if entry == new => return,
                (Entry::File { path, sha256 }, Entry::File { path: same, sha256: more })
                    if path == same =>
                {
                    sha256.retain(|digest| !more.contains(digest));
                    return sha256.extend_from_slice(more);
                }
                _ => {}
            }
        }
        self.changes.push(new);
    }
}

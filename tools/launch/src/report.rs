//! A file for a report in JSON, which is opened before the work that it will describe.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

/// A file that is known to be writable. It keeps its old contents until there are new ones.
pub struct ReportFile {
    path: PathBuf,
    file: File,
}

impl ReportFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(path);
        Ok(Self { file: file.with_context(|| refusal(path))?, path: path.to_owned() })
    }

    pub fn save(mut self, report: &impl Serialize) -> Result<()> {
        let text = serde_json::to_string_pretty(report)? + "\n";
        let mut write = || {
            // It may be a pipe or a terminal.
            if self.file.metadata()?.is_file() {
                self.file.set_len(0)?;
            }
            self.file.write_all(text.as_bytes())
        };
        write().with_context(|| refusal(&self.path))
    }
}

fn refusal(path: &Path) -> String {
    format!("cannot write the report {}", path.display())
}

//! A file for a JSON report. It is opened before the work starts, so that a bad path fails early.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

/// A report file that is known to be writable. It keeps its old contents until it is saved.
pub struct ReportFile {
    path: PathBuf,
    file: File,
}

impl ReportFile {
    /// Opens or creates the file, without truncating it.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(path);
        Ok(Self { file: file.with_context(|| error_message(path))?, path: path.to_owned() })
    }

    /// Replaces the file's contents with `report`.
    pub fn save(mut self, report: &impl Serialize) -> Result<()> {
        let text = serde_json::to_string_pretty(report)? + "\n";
        let mut write = || {
            // A pipe or a terminal cannot be truncated.
            if self.file.metadata()?.is_file() {
                self.file.set_len(0)?;
            }
            self.file.write_all(text.as_bytes())
        };
        write().with_context(|| error_message(&self.path))
    }
}

fn error_message(path: &Path) -> String {
    format!("cannot write the report {}", path.display())
}

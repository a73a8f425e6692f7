//! Reading and writing the folders and attributes of sysfs and `/proc/device-tree`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::Error;

/// The names and paths in a folder, sorted. A folder that cannot be read counts as empty.
pub fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let named = |entry: fs::DirEntry| Some((entry.file_name().into_string().ok()?, entry.path()));
    let mut found: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(named).collect();
    found.sort();
    found.into_iter()
}

/// An attribute's text, without its newline.
pub fn read(attribute: &Path) -> Result<String, Error> {
    Ok(fs::read_to_string(attribute).map_err(Error::file("read", attribute))?.trim().to_owned())
}

/// An attribute that holds a number: decimal, or hexadecimal after `0x`.
pub fn number(attribute: &Path) -> Option<u64> {
    let text = read(attribute).ok()?;
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}

/// Writes an attribute, which must exist.
pub fn write(attribute: &Path, text: &str) -> Result<(), Error> {
    let file = File::options().write(true).truncate(true).open(attribute);
    file.and_then(|mut it| it.write_all(text.as_bytes())).map_err(Error::file("write", attribute))
}

//! Reading and writing a node's root folder.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::Kernel;
use crate::file::Driver;

impl Kernel {
    pub(crate) fn path(&self, from_root: &str) -> PathBuf {
        self.root().join(from_root)
    }

    /// A file's text, or none if it is missing.
    pub(crate) fn read(&self, from_root: &str) -> String {
        fs::read_to_string(self.path(from_root)).unwrap_or_default()
    }

    /// The names and paths in a folder, in order; none if it is missing.
    pub(crate) fn entries(&self, folder: &str) -> impl Iterator<Item = (String, PathBuf)> + use<> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut found =
            Vec::from_iter(entries.map(|it| (it.file_name().display().to_string(), it.path())));
        found.sort();
        found.into_iter()
    }

    /// The lines of a folder's `.conf` files, in order, less comments.
    pub(crate) fn configuration(&self, folder: &str) -> Vec<String> {
        let files = self.entries(folder).filter(|it| it.1.extension() == Some("conf".as_ref()));
        files.flat_map(|(_, path)| lines(&fs::read_to_string(path).unwrap_or_default())).collect()
    }

    /// Adds a line to a file, which is made if need be.
    pub(crate) fn append(&self, from_root: &str, line: &str) -> io::Result<()> {
        let path = self.path(from_root);
        let open = || fs::File::options().append(true).create(true).open(&path);
        let mut file = open().or_else(|_| {
            fs::create_dir_all(path.parent().expect("it is in the root folder"))?;
            open()
        })?;
        file.write_all(format!("{line}\n").as_bytes())
    }

    pub(crate) fn set_mode(&self, from_root: &str, mode: u32) -> io::Result<()> {
        fs::set_permissions(self.path(from_root), Permissions::from_mode(mode))
    }

    /// Adds `/dev/NAME`, and returns the device's folder in sysfs.
    pub(crate) fn add_device(
        &self,
        class: &str,
        name: &str,
        driver: &Driver,
    ) -> io::Result<String> {
        let (file, folder) = (format!("dev/{name}"), format!("sys/class/{class}/{name}"));
        self.append(&file, &serde_json::to_string(driver)?)?;
        self.set_mode(&file, 0o600)?;
        self.append(&format!("{folder}/uevent"), &format!("DEVNAME={name}"))?;
        Ok(folder)
    }
}

/// The lines that are neither blank nor comments.
pub fn lines(text: &str) -> Vec<String> {
    let says = |line: &&str| !line.is_empty() && !line.starts_with(['#', ';']);
    text.lines().map(str::trim).filter(says).map(str::to_owned).collect()
}

/// A number as the kernel reads one: hexadecimal after `0x`.
pub fn number(text: &str) -> Option<u64> {
    let text = text.trim();
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}

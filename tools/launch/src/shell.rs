//! Quoting, splitting and `PATH` search, as a POSIX shell does them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{AccessFlags, access};

/// `word`, quoted if a shell would otherwise change it.
pub fn quote(word: impl AsRef<OsStr>) -> OsString {
    let word = word.as_ref().as_bytes();
    // shlex would quote `,` and `=`, which breaks `$(mpicc --showme:link)`.
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte);
    if !word.is_empty() && word.iter().all(plain) {
        return OsStr::from_bytes(word).to_owned();
    }
    let quoted = shlex::bytes::Quoter::new().allow_nul(true).quote(word);
    OsString::from_vec(quoted.expect("only a NUL could be refused").into())
}

/// A command line that a shell splits into exactly `words`.
pub fn join(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> OsString {
    words.into_iter().map(quote).collect::<Vec<_>>().join(OsStr::new(" "))
}

/// Splits `line` into words. Quotes and backslashes are honoured, and nothing is expanded.
pub fn split(line: &str) -> Result<Vec<String>> {
    shlex::split(line).context("a quote is not closed")
}

/// The file that the command `name` runs. A name without a slash is searched for in `folders`.
/// Relative paths start at `here`.
pub fn find_program(name: &Path, folders: &[PathBuf], here: &Path) -> Option<PathBuf> {
    if name.as_os_str().as_bytes().contains(&b'/') {
        return Some(here.join(name)).filter(|file| file.exists());
    }
    let mut files = folders.iter().map(|folder| here.join(folder).join(name));
    files.find(|file| access(file, AccessFlags::X_OK).is_ok() && file.is_file())
}

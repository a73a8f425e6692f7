//! Words as a POSIX shell reads them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// `word`, quoted if a shell would otherwise change it.
pub fn quote(word: impl AsRef<OsStr>) -> OsString {
    let word = word.as_ref().as_bytes();
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"%+,-./:=@_".contains(byte);
    if !word.is_empty() && word.iter().all(plain) {
        return OsStr::from_bytes(word).to_owned();
    }
    let pieces: Vec<&[u8]> = word.split(|&byte| byte == b'\'').collect();
    OsString::from_vec([b"'", &pieces.join(&b"'\\''"[..])[..], b"'"].concat())
}

/// A command line that a shell splits into exactly `words`.
pub fn join(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> OsString {
    words.into_iter().map(quote).collect::<Vec<_>>().join(OsStr::new(" "))
}

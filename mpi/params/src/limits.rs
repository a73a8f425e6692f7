//! How much the files that users name may hold. Each limit is far above any real use, and turns a
//! wrong name, such as that of a device or a data file, into a quick message.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

/// The limits on a kind of [`TextFile`](crate::text::TextFile).
#[derive(Clone, Copy, Debug)]
pub struct TextLimit {
    /// Bytes in the file.
    pub bytes: usize,
    /// Lines that are neither blank nor only a comment.
    pub lines: usize,
}

/// A hostfile or a rankfile.
pub const HOSTFILE: TextLimit = TextLimit { bytes: 16 << 20, lines: 250_000 };

/// An app file.
pub const APP_FILE: TextLimit = TextLimit { bytes: 16 << 20, lines: 10_000 };

/// A parameter file. Every setting goes into each rank's environment.
pub const PARAMETER_FILE: TextLimit = TextLimit { bytes: 1 << 20, lines: 1_000 };

/// Bytes in a line of any of those.
pub const LINE_BYTES: usize = 64 << 10;

/// Bytes in a SerDes table, or in the C file that one is made from.
pub const SERDES_BYTES: usize = 4 << 20;

/// Bytes in a program that is read whole: firmware, a DSP image, or one that is preloaded. Also
/// the bytes in all of a program's preloaded files.
pub const PROGRAM_BYTES: usize = 256 << 20;

/// Reads a file of at most `limit` bytes. The limit must be a whole number of MiB.
pub fn read(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    // A device or a pipe does not tell its length.
    let is_too_long = file.metadata()?.len() > limit as u64
        || file.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit;
    if is_too_long { Err(exceeded("it", limit >> 20, "MiB")) } else { Ok(bytes) }
}

pub(crate) fn exceeded(subject: &str, limit: usize, unit: &str) -> io::Error {
    let message = format!("{subject} is longer than the limit of {limit} {unit}");
    io::Error::new(ErrorKind::FileTooLarge, message)
}

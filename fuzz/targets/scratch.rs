//! For the parsers that take a path.

use std::path::Path;

/// Puts `contents` in a file, in the folder that `scripts/fuzz` has made for this fuzzer.
pub fn file(contents: &[u8]) -> &'static Path {
    let path = Path::new("input");
    std::fs::write(path, contents).unwrap();
    path
}

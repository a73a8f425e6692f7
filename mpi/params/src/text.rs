//! The small files that users write by hand: hostfiles, rankfiles, app files and parameter files.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use crate::limits::{self, TextLimit};

/// A file's lines, as any editor may have saved them.
pub struct TextFile<'a> {
    path: &'a Path,
    text: String,
}

/// A line that is not empty, without its comment and outer blanks.
pub struct Line<'a> {
    /// The line's text.
    pub text: &'a str,
    path: &'a Path,
    number: usize,
}

impl<'a> TextFile<'a> {
    /// Reads UTF-8, or UTF-16 with a byte-order mark, with any kind of line end. NULs are dropped,
    /// so that ASCII in UTF-16 needs no mark.
    pub fn read(path: &'a Path, limit: TextLimit) -> io::Result<Self> {
        let bytes = limits::read(path, limit.bytes)?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let has_nuls = text.trim_end_matches('\0').contains('\0');
        let text = text.replace(['\0', '\u{feff}'], "").replace("\r\n", "\n").replace('\r', "\n");
        // Text pasted from a web page brings no-break spaces.
        let file = Self { path, text: text.replace('\u{a0}', " ") };
        for (line, count) in file.lines().zip(1..) {
            if count > limit.lines {
                return Err(limits::exceeded("it", limit.lines, "lines"));
            }
            if has_nuls && line.text.contains(|c| !matches!(c, '\t' | ' '..='~')) {
                let cause = "is not UTF-8, and the file has no byte-order mark";
                return Err(io::Error::other(format!("line {} {cause}", line.number)));
            }
            if line.text.len() > limits::LINE_BYTES {
                let subject = format!("line {}", line.number);
                return Err(limits::exceeded(&subject, limits::LINE_BYTES, "bytes"));
            }
        }
        Ok(file)
    }

    /// Removes `//` and `/* */` comments too, which hostfiles and rankfiles may have.
    pub fn without_c_comments(self) -> io::Result<Self> {
        let (mut text, mut rest) = (String::new(), &*self.text);
        while let Some(start) = rest.find(['#', '/']) {
            text += &rest[..start];
            rest = &rest[start..];
            if let Some(inside) = rest.strip_prefix("/*") {
                let Some((comment, after)) = inside.split_once("*/") else {
                    let line = text.matches('\n').count() + 1;
                    return Err(io::Error::other(format!("the comment on line {line} has no end")));
                };
                // Later lines keep their numbers.
                text.extend([" "].into_iter().chain(comment.matches('\n')));
                rest = after;
            } else if rest.starts_with('#') || rest.starts_with("//") {
                rest = &rest[rest.find('\n').unwrap_or(rest.len())..];
            } else {
                text.push('/');
                rest = &rest[1..];
            }
        }
        Ok(Self { text: text + rest, path: self.path })
    }

    /// The lines that are neither blank nor only a comment.
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        // 0x1a is how DOS marked the end of a file.
        let blank = |c: char| c.is_whitespace() || c == '\x1a';
        (self.text.lines().zip(1..))
            .map(move |(line, number)| (uncommented(line).trim_matches(blank), number))
            .filter(|(text, _)| !text.is_empty())
            .map(|(text, number)| Line { text, path: self.path, number })
    }
}

/// Shows where the line stands, as `FILE:NUMBER`.
impl Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.path.display(), self.number)
    }
}

/// `line` up to its first `#` outside quotes.
fn uncommented(line: &str) -> &str {
    let mut quote = None;
    for (at, c) in line.char_indices() {
        match (c, quote) {
            ('#', None) => return &line[..at],
            ('"' | '\'', None) => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => {}
        }
    }
    line
}

/// The one of `known` that `word` is likely a misspelling of, if any: it differs by one edit for
/// every three characters, and by two at most.
pub fn likely_meant<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // No name is longer, and each character costs time.
    let word = String::from_iter(word.chars().take(64)).to_ascii_lowercase();
    let distances = known.into_iter().map(|name| (strsim::osa_distance(&word, name), name));
    let (distance, nearest) = distances.min_by_key(|&(distance, _)| distance)?;
    (distance <= (word.len() / 3).min(2)).then_some(nearest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(bytes: &[u8]) -> io::Result<Vec<(usize, String)>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let text = TextFile::read(file.path(), limits::HOSTFILE)?;
        Ok(text.lines().map(|line| (line.number, line.text.to_owned())).collect())
    }

    #[test]
    fn every_editor_gives_the_same_lines() {
        let text = "# first\n\n\ta = '#1' # why\nb";
        let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
        for bytes in [
            text.as_bytes().to_vec(),
            text.replace('\n', "\r").replace(' ', "\u{a0}").into_bytes(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.into_bytes(),
        ] {
            assert_eq!(lines_of(&bytes).unwrap(), [(3, "a = '#1'".into()), (4, "b".into())]);
        }
        assert!(lines_of(b"a\0\xe9\0").unwrap_err().to_string().contains("no byte-order mark"));
    }
}

//! A file's text, and the problems found in it so far.

use std::cell::RefCell;

use crate::{Diagnostic, Error, limits};

/// Problems beyond this many are not recorded, so that a hopeless file fails quickly.
const MOST_PROBLEMS: usize = 200;

/// Characters shown on each side of a problem.
const EXCERPT_REACH: usize = 48;

pub(super) struct Source {
    pub origin: String,
    /// With no byte-order mark, and with `\n` for every kind of line ending.
    pub text: String,
    line_starts: Vec<usize>,
    problems: RefCell<Vec<Diagnostic>>,
}

impl Source {
    pub fn decode(origin: &str, bytes: &[u8]) -> Result<Self, Error> {
        let refuse = |why: &str| {
            let source = Self::new(origin, String::new());
            source.problem(0, || why.to_owned());
            Err(source.into_error())
        };
        if bytes.len() > limits::FILE_BYTES {
            return refuse(&format!(
                "the file is over the limit of {} MiB",
                limits::FILE_BYTES >> 20
            ));
        }
        let text = match bytes {
            [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes),
            [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes),
            // Another encoding does no harm in a comment; in a name it is refused later.
            _ => String::from_utf8_lossy(bytes).into_owned(),
        };
        // DOS tools end a file with ^Z, and some copies pad it with zeros.
        let text = text.trim_start_matches('\u{FEFF}').trim_end_matches(['\x1A', '\0']);
        if text.contains('\0') {
            return refuse(
                "this is not UTF-8 or UTF-16 text; if it is a srio_topology.bin, \
                 `k2mpi topo discover` writes the JSON from the live links",
            );
        }
        Ok(Self::new(origin, text.replace("\r\n", "\n").replace('\r', "\n")))
    }

    fn new(origin: &str, text: String) -> Self {
        let later_lines = text.match_indices('\n').map(|(at, _)| at + 1);
        let line_starts = std::iter::once(0).chain(later_lines).collect();
        Self { origin: origin.to_owned(), text, line_starts, problems: RefCell::default() }
    }

    /// The line, counted from 1, that holds the byte at `at`.
    pub fn line(&self, at: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= at)
    }

    pub fn diagnostic(&self, at: usize, message: String) -> Diagnostic {
        let at = self.text.floor_char_boundary(at);
        let line = self.line(at);
        let before = &self.text[self.line_starts[line - 1]..at];
        let lead_start = before.char_indices().rev().take(EXCERPT_REACH).last();
        let lead = before[lead_start.map_or(0, |(start, _)| start)..].trim_start();
        let tail = self.text[at..].chars().take_while(|&c| c != '\n').take(EXCERPT_REACH);
        Diagnostic {
            origin: self.origin.clone(),
            line,
            column: before.chars().count() + 1,
            message,
            excerpt: lead
                .chars()
                .chain(tail)
                .map(|c| if c.is_control() { ' ' } else { c })
                .collect(),
            excerpt_column: lead.chars().count(),
        }
    }

    /// Notes a problem at the byte `at`.
    pub fn problem(&self, at: usize, message: impl FnOnce() -> String) {
        if self.problems.borrow().len() < MOST_PROBLEMS {
            let diagnostic = self.diagnostic(at, message());
            self.problems.borrow_mut().push(diagnostic);
        }
    }

    pub fn is_clean(&self) -> bool {
        self.problems.borrow().is_empty()
    }

    pub fn into_error(self) -> Error {
        let mut problems = self.problems.into_inner();
        problems.sort_by_key(|problem| (problem.line, problem.column));
        Error::Invalid(problems)
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let units: Vec<_> = bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect();
    String::from_utf16_lossy(&units)
}

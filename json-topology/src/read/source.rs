//! A file's text, and the problems found in it so far.

use std::cell::RefCell;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::{Diagnostic, Error, limits};

/// Problems beyond this many are not recorded, so that a hopeless file fails quickly.
const MOST_PROBLEMS: usize = 200;

/// The most bytes of a line that the renderer gets on each side of a problem. A whole file can be one
/// line, and may have hundreds of problems.
const EXCERPT_REACH: usize = 256;

const HAS_NULS: &str = "this is not UTF-8 text, and has no byte-order mark; if it is a \
    srio_topology.bin, `k2mpi topo discover` writes the JSON from the live links";

pub(super) struct SourceFile {
    pub origin: String,
    /// With no byte-order mark, and with `\n` for every kind of line ending.
    pub text: String,
    line_starts: Vec<usize>,
    /// Whether NULs were dropped from among the text. If the file is refused, that is a likely cause.
    had_nuls: bool,
    problems: RefCell<Vec<Diagnostic>>,
}

impl SourceFile {
    /// Decodes UTF-8, or UTF-16 with a byte-order mark. NULs are dropped, so that ASCII in UTF-16
    /// needs no mark. Bytes of another encoding do no harm in a comment, and are refused in a name.
    pub fn decode(origin: &str, bytes: &[u8]) -> Result<Self, Error> {
        if bytes.len() > limits::FILE_BYTES {
            let (source, most) = (Self::new(origin, ""), limits::FILE_BYTES >> 20);
            source.problem(0, || format!("the file is over the limit of {most} MiB"));
            return Err(source.into_error());
        }
        Ok(Self::new(origin, &encoding_rs::UTF_8.decode(bytes).0))
    }

    fn new(origin: &str, text: &str) -> Self {
        // DOS tools end a file with ^Z, and some copies pad it with zeros.
        let text = text.trim_start_matches('\u{FEFF}').trim_end_matches(['\x1A', '\0']);
        let had_nuls = text.contains('\0');
        let text = text.replace('\0', "").replace("\r\n", "\n").replace('\r', "\n");
        let later_lines = text.match_indices('\n').map(|(at, _)| at + 1);
        let line_starts = std::iter::once(0).chain(later_lines).collect();
        Self { origin: origin.into(), text, line_starts, had_nuls, problems: RefCell::default() }
    }

    /// The line, counted from 1, that holds the byte at `at`.
    pub fn line(&self, at: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= at)
    }

    pub fn diagnostic(&self, at: usize, message: String) -> Diagnostic {
        let at = self.text.floor_char_boundary(at);
        let line = self.line(at);
        let line_start = self.line_starts[line - 1];
        let column = self.text[line_start..at].chars().count() + 1;
        let start = self.text.floor_char_boundary(at.saturating_sub(EXCERPT_REACH)).max(line_start);
        let end = self.text.floor_char_boundary(at + EXCERPT_REACH);
        let shown = self.text[start..end].split('\n').next().filter(|it| !it.trim().is_empty());
        let excerpt = shown.map_or_else(String::new, |shown| {
            let caret = AnnotationKind::Primary.span(at - start..at - start);
            let snippet = Snippet::source(shown).line_start(line).annotation(caret);
            Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)])
        });
        Diagnostic { origin: self.origin.clone(), line, column, message, excerpt }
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
        let encoding = self.had_nuls.then(|| self.diagnostic(0, HAS_NULS.into()));
        let mut problems = Vec::from_iter(encoding.into_iter().chain(self.problems.into_inner()));
        problems.sort_by_key(|problem| (problem.line, problem.column));
        Error::Invalid(problems)
    }
}

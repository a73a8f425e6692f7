//! What can go wrong, in words that name the cause.

use std::{fmt, io};

/// How many problems one message spells out.
const MOST_SHOWN: usize = 50;

/// Why a topology could not be read or planned.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read.
    #[error("cannot read {path}: {cause}")]
    Unreadable {
        /// The file.
        path: String,
        /// What the system said.
        cause: io::Error,
    },
    /// Everything that is wrong with a file, in file order.
    #[error("{}", Listed(.0))]
    Invalid(Vec<Diagnostic>),
    /// A name or an option that does not fit the topology.
    #[error("{0}")]
    Argument(String),
    /// No plan was found that lets the nodes reach each other.
    #[error("{0}")]
    Unroutable(String),
    /// What the checker found wrong with a plan.
    #[error("the plan fails its check:\n{}", Listed(.0))]
    Unsound(Vec<String>),
}

/// A problem at one place in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// The file.
    pub origin: String,
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1, in characters.
    pub column: usize,
    /// The cause.
    pub message: String,
    /// The source line with a caret under that place, or nothing if the line is blank.
    pub excerpt: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { origin, line, column, message, excerpt } = self;
        f.write_str(format!("{origin}:{line}:{column}: {message}\n{excerpt}").trim_end())
    }
}

struct Listed<'a, T>(&'a [T]);

impl<T: fmt::Display> fmt::Display for Listed<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown: Vec<_> = self.0.iter().take(MOST_SHOWN).map(T::to_string).collect();
        f.write_str(&shown.join("\n"))?;
        if self.0.len() > MOST_SHOWN {
            f.write_str("\nthere are more problems; fix these first")?;
        }
        Ok(())
    }
}

/// `; did you mean "x"?` if `word` looks like a typo of one of `known`, and otherwise nothing.
pub(crate) fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word = word.to_lowercase();
    let edits = (word.len() / 3).clamp(1, 3);
    known
        .into_iter()
        .filter(|name| name.len().abs_diff(word.len()) <= edits)
        .map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), name))
        .filter(|&(distance, _)| distance <= edits)
        .min_by_key(|&(distance, _)| distance)
        .map_or_else(String::new, |(_, name)| format!("; did you mean \"{name}\"?"))
}

/// The first few of `names`, and a count of the rest.
pub(crate) fn some_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 6;
    let names: Vec<_> = names.into_iter().collect();
    if names.len() <= SHOWN {
        return names.join(", ");
    }
    format!("{} and {} more", names[..SHOWN].join(", "), names.len() - SHOWN)
}

//! What a command did, and checks that show all of it when they fail.

use std::fmt;

/// A finished command's status and output.
#[must_use]
#[derive(Debug)]
pub struct Outcome {
    pub(crate) line: String,
    /// Its exit status, or 128 plus the signal that ended it.
    pub status: i32,
    /// What it wrote to standard output.
    pub stdout: String,
    /// What it wrote to standard error.
    pub stderr: String,
}

/// An [`Outcome`] whose status has been checked.
#[derive(Debug)]
pub struct Checked(Outcome);

impl Outcome {
    /// Checks that it exited with status 0.
    #[track_caller]
    pub fn succeeds(self) -> Checked {
        self.exits_with(0)
    }

    /// Checks its exit status.
    #[track_caller]
    pub fn exits_with(self, status: i32) -> Checked {
        assert!(self.status == status, "expected status {status}\n{self}");
        Checked(self)
    }

    /// Checks that it failed, and gave `cause` on standard error.
    #[track_caller]
    pub fn fails_with(self, cause: &str) -> Checked {
        assert!(self.status != 0, "expected a failure\n{self}");
        Checked(self).says(cause)
    }

    /// The lines of standard output, sorted, since ranks print in any order.
    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

impl Checked {
    /// Checks that standard output holds `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "expected {text:?} on stdout\n{}", self.0);
        self
    }

    /// Checks that standard error holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr\n{}", self.0);
        self
    }

    /// Checks that standard error is empty.
    #[track_caller]
    pub fn quietly(self) -> Self {
        assert!(self.stderr.is_empty(), "expected nothing on stderr\n{}", self.0);
        self
    }
}

impl std::ops::Deref for Checked {
    type Target = Outcome;

    fn deref(&self) -> &Outcome {
        &self.0
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// The end of a long output is what explains a failure.
        fn tail(text: &str) -> &str {
            &text[text.floor_char_boundary(text.len().saturating_sub(8000))..]
        }
        writeln!(f, "$ {}\nstatus: {}", self.line, self.status)?;
        write!(f, "--- stdout\n{}--- stderr\n{}", tail(&self.stdout), tail(&self.stderr))
    }
}

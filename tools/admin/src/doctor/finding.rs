//! One result of one check.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    /// Jobs run, though perhaps not as well as they could.
    Warn,
    Fail,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub grade: Grade,
    pub what: String,
    /// What the user should do. Empty if the check passed.
    pub remedy: String,
}

impl Finding {
    pub fn ok(what: impl Display) -> Self {
        Self { grade: Grade::Ok, what: what.to_string(), remedy: String::new() }
    }

    pub fn warn(what: impl Display, remedy: &str) -> Self {
        Self { grade: Grade::Warn, what: what.to_string(), remedy: remedy.into() }
    }

    pub fn fail(what: impl Display, remedy: &str) -> Self {
        Self { grade: Grade::Fail, ..Self::warn(what, remedy) }
    }

    pub fn is_failure(&self) -> bool {
        self.grade == Grade::Fail
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, remedy, .. } = self;
        match self.grade {
            Grade::Ok => write!(f, "  ok    {what}"),
            Grade::Warn => write!(f, "  warn  {what}\n        to do: {remedy}"),
            Grade::Fail => write!(f, "  FAIL  {what}\n        to do: {remedy}"),
        }
    }
}

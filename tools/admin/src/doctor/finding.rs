//! One result of one check.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Grade {
    #[serde(rename = "ok")]
    Good,
    /// Jobs run, though perhaps not as well as they could.
    #[serde(rename = "warn")]
    Doubtful,
    #[serde(rename = "fail")]
    Bad,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub grade: Grade,
    pub what: String,
    /// What to do; empty if all is well.
    pub remedy: String,
}

impl Finding {
    pub fn good(what: impl Display) -> Self {
        Self { grade: Grade::Good, what: what.to_string(), remedy: String::new() }
    }

    pub fn doubtful(what: impl Display, remedy: &str) -> Self {
        Self { grade: Grade::Doubtful, what: what.to_string(), remedy: remedy.into() }
    }

    pub fn bad(what: impl Display, remedy: &str) -> Self {
        Self { grade: Grade::Bad, ..Self::doubtful(what, remedy) }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, remedy, .. } = self;
        match self.grade {
            Grade::Good => write!(f, "  ok    {what}"),
            Grade::Doubtful => write!(f, "  warn  {what}\n        to do: {remedy}"),
            Grade::Bad => write!(f, "  FAIL  {what}\n        to do: {remedy}"),
        }
    }
}

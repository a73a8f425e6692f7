//! Errors: a driver's misuse of the hardware ([`Fault`]), and a caller's misuse of the model
//! ([`Error`]).

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use crate::LinkKind;
use crate::bits::Access;

/// Software did something that would hang or corrupt a real chip, or is not known to work on one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("hardware fault on {node}: {cause}")]
pub struct Fault {
    /// The name of the node whose software did it.
    pub node: String,
    /// What it did, and to which register.
    pub cause: String,
}

/// The cause of a [`Fault`], on its way up to where the node is known.
#[derive(Debug)]
pub(crate) struct Violation(pub String);

pub(crate) type Checked<T = ()> = Result<T, Violation>;

pub(crate) trait Context {
    /// Prefixes a violation with what was being done.
    fn during(self, action: impl Display) -> Self;
}

impl<T> Context for Checked<T> {
    fn during(self, action: impl Display) -> Self {
        self.map_err(|Violation(cause)| Violation(format!("{action}: {cause}")))
    }
}

/// Returns a [`Violation`] with the given text.
macro_rules! violation {
    ($($text:tt)*) => {
        return Err($crate::fault::Violation(format!($($text)*)))
    };
}
pub(crate) use violation;

pub(crate) fn unknown_register<T>() -> Checked<T> {
    violation!("no such register")
}

/// Serves a register that software may only read.
pub(crate) fn read_only(access: Access, value: u32) -> Checked<u32> {
    match access {
        Access::Read => Ok(value),
        Access::Write(_) => violation!("the register is read-only"),
    }
}

/// A cluster could not be made, opened or changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A link has no room for another cut.
    #[error("at most {} cuts can wait on one link", crate::cut::PLANNED_CUTS)]
    TooManyCuts,
    /// The host refused the file or its mapping.
    #[error("cannot keep the virtual cluster in {}: {cause}", path.display())]
    Storage {
        /// The file or directory.
        path: PathBuf,
        /// What the host said.
        cause: io::Error,
    },
    /// The file is damaged, or comes from another version.
    #[error("{} does not hold a virtual cluster of this version", .0.display())]
    Format(PathBuf),
    /// A link ends at a port that does not exist or is taken.
    #[error("{device} has no free {kind} port {port}")]
    Port {
        /// The node or switch.
        device: String,
        /// The kind of link.
        kind: LinkKind,
        /// The port.
        port: u8,
    },
    /// There is no such device.
    #[error("no node, switch or endpoint is called {0}")]
    NoDevice(String),
    /// There is no such endpoint.
    #[error("no endpoint is called {0}")]
    NoEndpoint(String),
    /// The host refused the record of what an endpoint is sent.
    #[error("cannot write the endpoint's record to {}: {cause}", path.display())]
    Record {
        /// The file.
        path: PathBuf,
        /// What the host said.
        cause: io::Error,
    },
    /// The forwarding tables have changed too often for their history to be whole.
    #[error("only the first {0} changes to forwarding tables are recorded")]
    HistoryFull(usize),
    /// There is no such link.
    #[error("no {kind} link joins {a} and {b}")]
    NoLink {
        /// The kind of link.
        kind: LinkKind,
        /// One end.
        a: String,
        /// The other.
        b: String,
    },
}

//! The harness of the end-to-end tests, which use an installed tree as its users do.
//!
//! ```no_run
//! let sandbox = k2mpi_tests::Sandbox::with("examples/hello.c");
//! let job = sandbox.run("mpirun -np 2 ./hello").succeeds();
//! assert_eq!(job.sorted_lines().len(), 2);
//! ```

mod command;
mod outcome;
mod sandbox;
mod tree;

pub use command::{Command, Running, eventually};
pub use outcome::{Checked, Outcome};
pub use sandbox::Sandbox;
pub use tree::{cache, cross, is_c6000, labelled_line, repository, tree};

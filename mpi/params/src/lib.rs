//! MCA parameters, which are k2mpi's settings, and the text files that users write.
//!
//! Parameters are named and set as in Open MPI. [`Settings`] gathers their text from these sources,
//! of which an earlier one wins:
//!
//! 1. the program, through `MPI_T` ([`Overrides`]), or `--mca NAME VALUE`;
//! 2. the variable `OMPI_MCA_NAME`, which is also how `mpirun` passes settings to ranks;
//! 3. the files of `-am`, `~/.openmpi/mca-params.conf` and the installation's [`SITE_FILE`];
//! 4. the board's [`NODE_FILE`].
//!
//! [`Settings::params`] then checks each text against its [`Value`] type, and gives [`Params`], a
//! struct with a field for each parameter. To add a parameter, add an entry to `table.rs`.
//!
//! Open MPI's other names stand for options of `mpirun` (`options.rs`), choose a collective's
//! algorithm (`tuned.rs`), or have no counterpart (`foreign.rs`).

mod collectives;
mod components;
pub mod costs;
pub mod enclosing_job;
mod foreign;
pub mod limits;
mod options;
mod overrides;
pub mod prefix;
mod settings;
mod table;
pub mod text;
mod tuned;
mod value;

pub use components::{Components, Transports};
pub use foreign::{IGNORED, is_ignored};
pub use options::{OPTIONS, OptionParameter};
pub use overrides::{Overrides, is_for_ranks};
pub use settings::{
    Declaration, Error, NODE_FILE, Origin, SITE_FILE, Setting, Settings, VARIABLE_PREFIX,
    canonical, may_differ,
};
pub use table::{Params, SYNONYMS, TABLE};
pub use tuned::is_tuned;
pub use value::{PmiVersion, Value};

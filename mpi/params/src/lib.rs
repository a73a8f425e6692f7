//! MCA parameters, and the files that users type.

mod collectives;
pub mod enclosing_job;
pub mod limits;
mod overrides;
pub mod prefix;
mod settings;
mod table;
pub mod text;
mod value;

pub use overrides::{Overrides, is_for_ranks};
pub use settings::{
    Declaration, Error, NODE_FILE, Origin, SITE_FILE, Setting, Settings, VARIABLE_PREFIX,
};
pub use table::{IGNORED, Params, SYNONYMS, TABLE};
pub use value::{LaunchMethod, PmiVersion, Transports, Value};

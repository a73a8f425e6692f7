//! MCA parameters, and the files that users type.

pub mod enclosing_job;
pub mod limits;
pub mod mca;
pub mod prefix;
pub mod text;

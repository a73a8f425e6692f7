//! The `tcp` BTL.

mod interface;

pub use interface::{InterfacePattern, Subnet};

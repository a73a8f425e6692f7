//! The K2H as a board: where its blocks are, what a node is told to do, and how it comes up.
//!
//! Each node has one *owner*, which outlives jobs. It keeps a [`Node`], which applies the node's
//! [plan] and then watches and recovers the ports, and it gives each rank a [`Lease`]. Ranks
//! learn the state of the links from the [`Status`] area of the node's [arena].

#![no_std]

extern crate alloc;

pub mod arena;
mod board;
mod bring_up;
pub mod coherence;
pub mod discover;
pub mod dsp;
mod error;
mod lease;
pub mod map;
pub mod mpax;
mod node;
pub mod plan;
pub mod plan_file;
pub mod quiesce;
mod serdes_table;
mod status;
mod tables;

pub use board::Board;
pub use bring_up::srio::is_running as srio_is_running;
pub use error::{Error, PortError};
pub use lease::{Lease, RANK_SHARES, Resources, SHARES};
pub use node::{Event, Node, PortState};
pub use serdes_table::{SerdesFileError, SerdesTable};
pub use status::{LinkState, Port, Stamp, Status, sleep_token_offset};
pub use tables::{HyperlinkTables, SrioTables, Tables, read_back, reset};

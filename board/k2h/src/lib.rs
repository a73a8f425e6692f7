//! The K2H as a board: its memory map, a node's routing plan, and link bring-up through the
//! drivers.
//!
//! On each node one process, the *owner*, controls the ports. It keeps a [`Node`], which applies
//! the node's [plan], and then acts as the node monitor: it watches the ports and recovers them.
//! With the other nodes' owners it also [routes SRIO round](reroute) whatever stays dead.
//! Each rank has a [`Lease`] on some of the node's DMA memory, its [arena], and on some DMA
//! channels. Ranks learn the state of the links from the arena's [`Status`] area.

#![no_std]

extern crate alloc;

pub mod arena;
mod board;
mod bring_up;
pub mod coherence;
pub mod discover;
pub mod dsp;
pub mod dsp_edma;
pub mod endpoint;
mod error;
mod lease;
pub mod map;
pub mod mpax;
mod node;
pub mod plan;
pub mod plan_file;
pub mod quiesce;
pub mod reroute;
mod routing;
pub mod segments;
mod serdes_table;
mod status;
mod tables;

pub use board::Board;
pub use bring_up::hyperlink::interrupt_through_relay;
pub use bring_up::srio::is_running as srio_is_running;
pub use error::{Error, PortError};
pub use lease::{Lease, RANK_SHARES, Resources, SHARES};
pub use node::{Event, Node, PortState};
pub use serdes_table::{SerdesFileError, SerdesTable};
pub use status::repair::Table;
pub use status::{LinkState, Outage, Port, Reach, Stamp, Status};
pub use tables::{HyperlinkTables, SrioTables, Tables, read_back, reset};

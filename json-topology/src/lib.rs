//! Reads K2H topology files, plans their routes and checks the plans.
//!
//! A [`Topology`] says what is cabled to what. A [`Plan`] says what each node must be told so that
//! all can talk: SRIO IDs and forwarding tables, and Hyperlink windows. No plan exists that has not
//! passed the [`check`], which shares no code with the planner. When parts fail, [`reroute`] repairs
//! the routes, and keeps the IDs.
//!
//! ```
//! use k2mpi_topology::{Plan, PlanOptions, Topology};
//!
//! let topology = Topology::load("moonshot-12")?;
//! let plan = Plan::new(&topology, &PlanOptions::default())?;
//!
//! let job = [topology.find_node("c1n1")?, topology.find_node("c7n1")?];
//! assert_eq!(plan.helpers(&job), [topology.find_node("c4n1")?]);
//! # Ok::<(), k2mpi_topology::Error>(())
//! ```

#![forbid(unsafe_code)]

mod builtin;
pub mod check;
mod draw;
mod error;
mod format;
pub mod generate;
mod json;
pub mod limits;
mod plan;
mod read;
pub mod report;
mod route;
mod single_points;
mod topology;
mod traffic;
mod wiring;
mod without;

pub use draw::{Scale, draw, draw_traffic};
pub use error::{Diagnostic, Error};
pub use format::schema;
pub use k2mpi_k2h::plan::{NodeId, NodePlan};
pub use plan::{Effort, Plan, PlanOptions, cache::cache_folder};
pub use route::reroute;
pub use single_points::SinglePoints;
pub use topology::Topology;
pub use traffic::Traffic;
pub use wiring::{
    Device, End, Endpoint, EndpointId, Link, LinkKind, Node, Rates, Switch, SwitchId, Wiring,
};

//! The virtual K2H: a register-level model of SoCs, the links between them, and SRIO switches and
//! endpoints.
//!
//! A [`Cluster`] is built from a [`Wiring`] and lives in one sparse file, which any number of
//! processes may map. Each of its nodes is a [`Soc`], a [`k2mpi_bus::Bus`] that drivers cannot tell
//! from silicon: a byte reaches another node only through registers that they programmed.
//!
//! ```
//! use k2mpi_bus::{Bus, BusAddress};
//! use k2mpi_model::{Cluster, Config, LinkKind, Wiring};
//!
//! let mut wiring = Wiring::default();
//! let (a, b) = (wiring.node("a"), wiring.node("b"));
//! wiring.link(LinkKind::Hyperlink, (a, 0), (b, 1));
//! let cluster = Cluster::new(&wiring, Config::stepped(1))?;
//!
//! let hyperlink_module_status = BusAddress(0x0235_0830);
//! assert_eq!(cluster.soc(0).read(hyperlink_module_status) & 0x3F, 0, "it starts unpowered");
//! # Ok::<(), k2mpi_model::Error>(())
//! ```
//!
//! # Strict
//! What would hang a chip, or is not known to work on one, is a [`Fault`] that names the node and
//! the register. What a chip loses silently, such as a packet with no route, is lost silently.
//!
//! # Adversarial
//! Nothing happens at once. Engines start late, report completion before their bytes have landed,
//! and unrelated flows overtake each other. The packets of one flow land in order, but each may be
//! torn at any byte. The A15s' caches hold every line, and only some masters snoop them, as the
//! [`Generation`] and the CPU's [`Mapping`] decide. All of it follows from a seed.
//!
//! # Time
//! The model has no thread. Every call on a [`Soc`] first runs the events that have fallen due, on
//! any node, and [`Cluster::run_due`] does so when nobody else calls.
//!
//! # Independent
//! Register offsets are stated here and never taken from the drivers, so that a mistake in a driver
//! is not repeated in the model.

mod barrier;
mod behaviour;
mod bits;
mod cache;
mod cluster;
mod config;
mod cut;
mod ddr;
mod dsp;
mod edma;
mod event_queue;
mod failure;
mod fault;
mod flow;
mod full_disk;
mod generation;
mod gic;
mod hyperlink;
mod inject;
mod kernel;
mod link;
mod lock;
mod machine;
mod memory;
mod migrate;
mod msmc;
mod psc;
mod random;
mod report;
mod serdes;
mod soc;
mod srio;
mod state_file;
mod text;
mod wiring;

pub use behaviour::{Behaviour, Behaviours};
pub use bits::{bit, field};
pub use cache::Mapping;
pub use cluster::Cluster;
pub use config::{Clock, Config, OnFault};
pub use cut::Cables;
pub use ddr::DdrMapping;
pub use dsp::{Dsp, DspRun, WriteLog};
pub use fault::{Error, Fault};
pub use generation::Generation;
pub use inject::InjectedFault;
pub use kernel::Kernel;
pub use memory::DmaAddress;
pub use report::{LinkTraffic, NodeActivity, Report};
pub use soc::Soc;
pub use srio::{ENDPOINT_CHANNELS, Streams, TableChange};
pub use wiring::{Device, LinkKind, Wiring};

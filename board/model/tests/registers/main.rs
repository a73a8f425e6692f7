//! The model, driven through raw registers at the addresses that TI documents. No driver takes part.

mod behaviours;
mod caches;
mod ddr;
mod dsp;
mod edma;
mod endpoint;
mod failures;
mod hyperlink;
mod inject;
mod kernel;
mod rig;
mod sharing;
mod srio;
mod switch;

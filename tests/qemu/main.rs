//! The ARM builds on virtual Cortex-A15s, making real loads and stores against the model.

mod coherence;
mod cores;
mod debugger;
mod devices;
mod dsp;
mod firmware;
mod handover;
mod images;
mod linux;
mod platform;

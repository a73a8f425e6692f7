//! The ARM builds on virtual Cortex-A15s, making real loads and stores against the model.

mod boards;
mod coherence;
mod cores;
mod dsp;
mod firmware;
mod handover;
mod images;
mod linux;
mod platform;

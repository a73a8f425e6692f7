//! The ARM builds on virtual Cortex-A15s, making real loads and stores against the model.

mod boards;
mod dsp;
mod firmware;
mod images;
mod linux;

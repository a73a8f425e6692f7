//! The hardware bus, on boards made of plain files.

mod arena;
mod board;
mod devices;
mod dsp;

//! A rank's use of the topology's endpoints: SRIO devices, such as FPGAs, that run no MPI.
//!
//! A rank opens a *ring* of buffers that an endpoint fills by itself, and each filled buffer
//! completes a request. The rank can also write to the endpoint, read from it and ring it.
//! [`safe`] is the Rust API; the C functions of `mpi-ext-endpoint.h` call [`Endpoints`].
//!
//! The buffers are DSP memory, and the requests are polled with the kernels'. So this is an
//! [extension](k2mpi_dsp::Extension) of the rank's DSP context, made when an endpoint is first
//! opened. Firmware that opens none does not link it.
//!
//! ```text
//! program            rank                               endpoint
//!    |-- open ------->|-- set-up, then CREDIT for all ---->|
//!    |-- next ------->|                                    |
//!    |                |<-------------- a block of samples -|
//!    |                |<----------- its record, a doorbell |
//!    |<- complete ----| check the record; invalidate       |
//!    |-- release ---->| clean; CREDIT for one more ------->|
//!    |-- close ------>|-- STOP; read until it has stopped >|
//! ```
//!
//! A doorbell only wakes the rank, as a peer's does. It is the record that says what has come, so a
//! doorbell that is lost or merged with another loses nothing.

#![no_std]

extern crate alloc;

mod endpoints;
mod link;
mod retries;
mod ring;
pub mod safe;
mod slots;
mod transfer;

pub use endpoints::{EndpointId, Endpoints, RingId};
pub use ring::{Counts, RingShape};
pub use transfer::Action;

/// DMA memory that is valid until it is given back to the DSP context.
type DmaMemory = k2mpi_bus::DmaMemory<'static>;

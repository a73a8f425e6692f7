//! The one-way ring that sm, hlink and srio share.
//!
//! A ring's *image* is an array of 64-byte cells followed by a circular body:
//!
//! ```text
//! cell:  | lap:8 len:24 | checksum:32 | up to 56 bytes of fragment |
//! body:  longer fragments, in order, each starting on a line and never wrapping
//! ```
//!
//! Each fragment takes one cell, so a short one costs one cache line, or one packet. Headers only
//! ever stand in cells, so old payload is never mistaken for one and nothing needs clearing.
//!
//! Only the [`Producer`] writes the image, and only the [`Consumer`] makes the [`Credit`] that
//! frees room in it. In shared memory the two work on the same image. Across a link each has its
//! own, and the transport copies the [`Extent`] of each fragment from one to the other, body first.
//! A long fragment's cell then also holds a checksum of its body, so a link that drops a packet
//! delays the fragment and never spoils it: the producer can [go back](Producer::oldest) and have
//! any part copied again. The layout is little-endian, and the same on 32 and 64 bits.

mod consumer;
mod geometry;
mod producer;
mod seal;
mod short;
mod sum;

pub use consumer::{Consumer, Garbled};
pub use geometry::{Extent, Geometry, INLINE_BYTES, LINE};
pub use producer::{Cursor, Producer};
pub use seal::{Checksummed, Coherent, Credit, Publish};
pub use short::INLINE_PAYLOAD;
pub use sum::checksum;

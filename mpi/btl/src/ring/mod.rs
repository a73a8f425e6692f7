//! The single-producer, single-consumer ring on which the sm, hlink and srio BTLs are built.
//!
//! A ring's *buffer* is an array of 64-byte *cells* followed by a circular *body*. Every fragment
//! takes one cell. A fragment of up to 56 bytes lies in its cell, and so costs one cache line or
//! one packet. A longer one lies in the body, where it starts on a line and never wraps.
//!
//! ```text
//!             consumer: taken                producer: sent
//!                   v                              v
//! cells   | free | A, inline | B's header | C's header | free | free |
//!                                 |            |
//! body    |    free    | B's bytes .... | C's bytes ...... |   free   |
//!
//! a cell  | phase:8 len:24 | checksum:32 | up to 56 bytes of fragment |
//!
//! producer ---- body, then cell ----> consumer, which polls the next cell's phase
//! producer <--- credit: cells and lines consumed so far ----
//! ```
//!
//! The *phase* changes on each pass through the cells, which tells a new cell from an old one.
//! Headers appear only in cells, so old payload is never mistaken for one and nothing needs
//! clearing.
//!
//! Only the [`Producer`] writes the buffer. The [`Consumer`] frees space by returning a [`Credit`],
//! after half of the cells or a quarter of the body. The BTL carries that to the producer.
//!
//! In shared memory both ends use the same buffer, and a cell is published by a release store
//! ([`Coherent`]). Across a link each end has its own buffer, and the BTL copies each fragment's
//! [`Extent`] from one to the other, body first. Cells then carry a checksum of themselves and of
//! their body ([`Checksummed`]). A dropped packet thus delays a fragment but never corrupts it: the
//! producer can [go back](Producer::oldest) and have any part copied again.
//!
//! Each end can compute a body's checksum while it copies the bytes from or to a program's buffer,
//! and so reads them only once. The consumer must then know where they belong before it has checked
//! them. So the cell of a long fragment repeats the fragment's first 16 bytes and its last four.
//!
//! The layout is little-endian, and the same on 32 and 64 bits.

mod cell;
mod consumer;
mod fast_path;
mod geometry;
mod lanes;
mod producer;
mod sum;

pub use cell::{Checksummed, Coherent, Credit, Publish, Summary};
pub use consumer::{Consumer, Garbled};
pub use fast_path::{COMMON_PAYLOAD, INLINE_PAYLOAD};
pub use geometry::{Extent, Geometry, INLINE_BYTES, LINE};
pub use producer::{Cursor, Producer};
pub use sum::checksum;

//! The sizes that [`shm`](super::shm) works with. They are kept outside that module so that the
//! loom test can compile it with small ones.

/// The inline slots in each rank's ring. This bounds how far a rank that only sends can run ahead.
pub const SLOTS: u64 = 8;

/// The most data that an inline slot holds.
pub const INLINE_BYTES: usize = 1024 - 16;

/// The size of a staging buffer. Each rank has two, and fills one while the other is still read.
pub const STAGING_BYTES: usize = 64 << 10;

/// A broadcast is pipelined in chunks of this size: one is copied out while the next is copied in.
pub const BCAST_CHUNK: usize = 16 << 10;

/// How many times a rank polls a flag before it also makes progress on messages.
pub const SPINS: u32 = 128;

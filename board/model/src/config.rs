//! A cluster's settings.

use zerocopy::FromZeros;

use crate::{Behaviours, Generation};

/// What drives the model's delays and [`k2mpi_bus::Bus::now`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromZeros)]
#[repr(u8)]
pub enum Clock {
    /// The host's monotonic clock, which all processes share.
    Host,
    /// A counter that each Bus call and each delay advances. On one thread, a seed replays exactly.
    Virtual,
}

/// What happens at a [`crate::Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromZeros)]
#[repr(u8)]
pub enum OnFault {
    /// The access does nothing, and the node's first fault waits for [`crate::Cluster::take_fault`].
    Record,
    /// The call that detects the fault panics, so that no test can overlook it.
    Panic,
}

/// The settings of a cluster, fixed when it is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromZeros)]
#[repr(C)]
pub struct Config {
    /// Determines every delay, reordering and torn packet.
    pub seed: u64,
    /// The bus address of each node's DMA memory.
    pub arena_base: u32,
    /// Its size.
    pub arena_bytes: u32,
    /// The departures from the model's default assumptions about the hardware.
    pub behaviours: Behaviours,
    /// The source of time.
    pub clock: Clock,
    /// What a fault does.
    pub on_fault: OnFault,
    /// Whose boot loader and kernel the nodes have.
    pub generation: Generation,
}

impl Config {
    /// For a cluster that several processes share.
    pub const fn shared(seed: u64) -> Self {
        Self {
            seed,
            // Where TI's EVM keeps its contiguous memory: physical 0x8_3000_0000.
            arena_base: 0xB000_0000,
            arena_bytes: 64 << 20,
            behaviours: Behaviours::NONE,
            clock: Clock::Host,
            on_fault: OnFault::Record,
            generation: Generation::Sdk,
        }
    }

    /// For a test that steps every node on one thread.
    pub const fn stepped(seed: u64) -> Self {
        Self { clock: Clock::Virtual, on_fault: OnFault::Panic, ..Self::shared(seed) }
    }
}

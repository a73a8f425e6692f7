//! The status area: the part of the arena in which a node's owner publishes the state of its links.
//!
//! Ranks read it before they use a link. Hyperlink neighbours read it through their windows, to
//! check a relay and to identify the node.

pub(crate) mod repair;
pub(crate) mod routes;

use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;

use k2mpi_bus::{Bus, DmaMemory};

pub use self::routes::{Outage, Reach};
use crate::arena::STATUS;
use crate::coherence::{Coherence, LINE_BYTES, Master};
use crate::plan::{NodeId, NodePlan};

/// "K2S" and the layout's version.
const FORMAT: u32 = 0x4B32_5301;

// Offsets in the area. `routes.rs` and `repair.rs` have the rest.
const STAMP: u32 = 0;
const PORTS: u32 = 0x40;
const DMA_ERRORS: u32 = 0x80;
/// A word for each privilege ID.
const COHERENCE: u32 = 0xC0;
/// A line for each SRIO port.
const SCRATCH: u32 = 0x100;
/// A line for each LSU, which ranks write.
const LSU_FAILURES: u32 = 0x200;
/// For the requests that stop the streams of a rank that has died.
const RECLAIM_SCRATCH: u32 = 0x400;
/// The source and the target of EDMA's snoop test.
const EDMA_TEST: [u32; 2] = [0x1000, 0x2000];
/// Two words for each segment of each Hyperlink port, which ranks write: the sender and the serial
/// number of the last request that was granted.
const SEGMENT_REQUESTS: u32 = 0x3000;
/// A *port page* for each Hyperlink port, mapped only for the neighbour on that port. It starts
/// with the port's ID.
const PORT_PAGES: u32 = 0x1_0000;

/// How [`Coherence`] is recorded. Any other word means that the master has not been tested.
const SNOOPED: u32 = u32::from_le_bytes(*b"SNOO");
const MAINTAINED: u32 = u32::from_le_bytes(*b"MAIN");

/// The size of the smallest Hyperlink segment.
pub(crate) const PORT_PAGE_BYTES: u32 = 0x1_0000;

/// One of a node's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Port {
    /// 0 or 1.
    Hyperlink(u8),
    /// 0 to 3.
    Srio(u8),
}

impl Port {
    /// The arena offset of the port's [`LinkState`].
    pub const fn state_offset(self) -> u32 {
        let index = match self {
            Self::Hyperlink(port) => port as u32,
            Self::Srio(port) => 2 + port as u32,
        };
        STATUS.start + PORTS + 4 * index
    }

    /// Every port that a node can have.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..2).map(Self::Hyperlink).chain((0..k2mpi_srio::PORTS).map(Self::Srio))
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hyperlink(port) => write!(f, "Hyperlink port {port}"),
            Self::Srio(port) => write!(f, "SRIO port {port}"),
        }
    }
}

/// A count of the times that a link has come up or gone down, so it is odd while the link is up. A
/// reader who finds it changed knows that writes may have been lost, however brief the outage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkState(pub u32);

impl LinkState {
    /// Whether the link may be used.
    pub const fn is_up(self) -> bool {
        self.0 % 2 == 1
    }
}

/// Identifies the plan that a node holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The node's number in that plan.
    pub node: NodeId,
    /// The digest of the fabric's plan.
    pub fabric: u64,
}

impl Stamp {
    /// The stamp's offset in the arena.
    pub const OFFSET: u32 = STATUS.start + STAMP;

    /// The stamp of a node that holds `plan`.
    pub const fn of(plan: &NodePlan) -> Self {
        Self { node: plan.node, fabric: plan.fabric }
    }

    /// Interprets the words at [`Self::OFFSET`].
    pub fn decode([format, node, low, high]: [u32; 4]) -> Option<Self> {
        let fabric = (u64::from(high) << 32) | u64::from(low);
        (format == FORMAT).then_some(Self { node: NodeId(node as u16), fabric })
    }

    const fn encode(self) -> [u32; 4] {
        [FORMAT, self.node.0 as u32, self.fabric as u32, (self.fabric >> 32) as u32]
    }
}

/// A node's status area. The arena must have passed [`arena::check`](crate::arena::check).
pub struct Status<'a, B> {
    bus: &'a B,
}

impl<'a, B: Bus> Status<'a, B> {
    /// The status area of the node on `bus`.
    pub fn new(bus: &'a B) -> Self {
        Self { bus }
    }

    /// The plan that the node holds. Without one, the rest of the area means nothing.
    pub fn stamp(&self) -> Option<Stamp> {
        Stamp::decode([0, 4, 8, 12].map(|at| self.load(Stamp::OFFSET + at)))
    }

    /// The state of a port's link.
    #[inline]
    pub fn port(&self, port: Port) -> LinkState {
        LinkState(self.load(port.state_offset()))
    }

    /// A number that changes when the owner sees an EDMA error, which may have spoilt any transfer.
    pub fn dma_errors(&self) -> u32 {
        self.load(STATUS.start + DMA_ERRORS)
    }

    /// The result of a master's [snoop test](crate::coherence), if that has run.
    pub fn coherence(&self, master: Master) -> Option<Coherence> {
        match self.load(coherence_offset(master)) {
            SNOOPED => Some(Coherence::Snooped),
            MAINTAINED => Some(Coherence::Maintained),
            _ => None,
        }
    }

    pub(crate) fn set_coherence(&self, master: Master, coherence: Option<Coherence>) {
        let word = match coherence {
            Some(Coherence::Snooped) => SNOOPED,
            Some(Coherence::Maintained) => MAINTAINED,
            None => 0,
        };
        self.store(coherence_offset(master), word);
    }

    /// A number that changes before the result of an LSU's failed command is overwritten.
    pub fn lsu_failures(&self, lsu: u8) -> u32 {
        self.load(lsu_offset(lsu))
    }

    /// Counts such a failure. The caller must hold the LSU's lock. Ranks that share the LSU cannot
    /// tell whose command failed.
    pub fn count_lsu_failure(&self, lsu: u8) {
        self.store(lsu_offset(lsu), self.lsu_failures(lsu).wrapping_add(1));
    }

    /// Records a request for a buffer segment, or returns false if the sender's last was newer.
    pub(crate) fn note_segment_request(
        &self,
        port: u8,
        index: u8,
        sender: u32,
        serial: u32,
    ) -> bool {
        let entry = k2mpi_hyperlink::SEGMENTS as u32 * u32::from(port) + u32::from(index);
        let at = STATUS.start + SEGMENT_REQUESTS + 8 * entry;
        if self.load(at) == sender && serial.wrapping_sub(self.load(at + 4)).cast_signed() < 0 {
            return false;
        }
        self.store(at, sender);
        self.store(at + 4, serial);
        true
    }

    pub(crate) fn count_dma_error(&self) {
        self.store(STATUS.start + DMA_ERRORS, self.dma_errors().wrapping_add(1));
    }

    pub(crate) fn set_port(&self, port: Port, up: bool) {
        let state = self.port(port);
        if state.is_up() != up {
            self.store(port.state_offset(), state.0.wrapping_add(1));
        }
    }

    /// Initialises the area for `plan`, unless it already holds that plan.
    pub(crate) fn adopt(&self, plan: &NodePlan) {
        let is_held = self.stamp() == Some(Stamp::of(plan));
        // Discovery's plan has no digest, and must leave the routes for the plan that it displaces.
        if let Some(srio) = plan.srio.as_ref().filter(|_| plan.fabric != 0)
            && !(is_held && self.has_routes())
        {
            self.reset_routes(srio);
        }
        if is_held {
            return;
        }
        self.erase();
        for port in 0..2 {
            self.store(port_page_offset(port), FORMAT);
            self.store(
                port_page_offset(port) + 4,
                (u32::from(port) << 16) | u32::from(plan.node.0),
            );
        }
        // The format word goes last, since it marks the rest as valid.
        for (index, word) in Stamp::of(plan).encode().into_iter().enumerate().rev() {
            self.store(Stamp::OFFSET + 4 * index as u32, word);
        }
    }

    /// Forgets any repair, so that the node's next owner applies `plan` as it is. No process may be
    /// using the node.
    pub fn forget_repair(&self, plan: &NodePlan) {
        if self.stamp() == Some(Stamp::of(plan)) {
            plan.srio.iter().for_each(|srio| self.reset_routes(srio));
        }
    }

    /// Records that the node holds no plan, and that no link may be used.
    pub(crate) fn erase(&self) {
        self.store(Stamp::OFFSET, 0);
        Port::all().for_each(|port| self.set_port(port, false));
    }

    /// A word for the maintenance packets of an SRIO port.
    pub(crate) fn scratch(&self, port: u8) -> DmaMemory<'a> {
        self.scratch_line(port).slice(0, 4).expect("a line holds a word")
    }

    /// The cache line that holds that word.
    pub(crate) fn scratch_line(&self, port: u8) -> DmaMemory<'a> {
        self.part(STATUS.start + SCRATCH + LINE_BYTES * u32::from(port), LINE_BYTES)
    }

    /// A cache line for whoever is reclaiming a dead rank's lease.
    pub(crate) fn reclaim_scratch(&self) -> DmaMemory<'a> {
        self.part(STATUS.start + RECLAIM_SCRATCH, LINE_BYTES)
    }

    pub(crate) fn edma_test_lines(&self) -> [DmaMemory<'a>; 2] {
        EDMA_TEST.map(|offset| self.part(STATUS.start + offset, 16 * LINE_BYTES))
    }

    /// A Hyperlink port's page.
    pub(crate) fn port_page(&self, port: u8) -> DmaMemory<'a> {
        self.part(port_page_offset(port), PORT_PAGE_BYTES)
    }

    #[inline]
    pub(crate) fn part(&self, offset: u32, len: u32) -> DmaMemory<'a> {
        // SAFETY: every offset here is in the status area, which is never leased.
        unsafe { self.bus.arena() }.slice(offset, len).expect("the arena holds the status area")
    }

    /// Reads words that the node's own CPUs have written.
    pub(crate) fn load_words(&self, offset: u32, count: u32) -> Vec<u32> {
        (0..count).map(|index| self.load(offset + 4 * index)).collect()
    }

    fn clear(&self, offsets: Range<u32>) {
        self.store_words(offsets.start, &alloc::vec![0; offsets.len() / 4]);
    }

    /// Writes words, for every master to see.
    pub(crate) fn store_words(&self, offset: u32, words: &[u32]) {
        let memory = self.part(offset, 4 * words.len() as u32);
        (0..).zip(words).for_each(|(index, &word)| memory.store_unmaintained(4 * index, word));
        self.bus.clean(memory);
    }

    #[inline]
    pub(crate) fn load(&self, offset: u32) -> u32 {
        // SAFETY: as in `part`.
        unsafe { self.bus.load_relaxed(offset) }
    }

    fn store(&self, offset: u32, value: u32) {
        self.part(offset, 4).store(self.bus, 0, value);
    }
}

fn coherence_offset(master: Master) -> u32 {
    STATUS.start + COHERENCE + 4 * master as u32
}

fn lsu_offset(lsu: u8) -> u32 {
    STATUS.start + LSU_FAILURES + 64 * u32::from(lsu)
}

/// The arena offsets of the words that adopting another plan changes, except for the routes.
pub(crate) fn identity_offsets() -> impl Iterator<Item = u32> {
    let port_ids = (0..2).flat_map(|port| [port_page_offset(port), port_page_offset(port) + 4]);
    (STATUS.start..STATUS.start + SCRATCH).step_by(4).chain(port_ids)
}

/// The arena offset of a Hyperlink port's page.
pub(crate) fn port_page_offset(port: u8) -> u32 {
    STATUS.start + PORT_PAGES + PORT_PAGE_BYTES * u32::from(port)
}

/// The node and the port that the start of a port page names.
pub(crate) fn decode_port_id([format, name]: [u32; 2]) -> Option<(NodeId, u8)> {
    (format == FORMAT).then_some((NodeId(name as u16), (name >> 16) as u8))
}

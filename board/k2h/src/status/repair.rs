//! The part of the status area by which a node's other processes follow a repair, and tell the owner
//! what their jobs need of it.

use core::time::Duration;

use k2mpi_bus::Bus;
use k2mpi_srio::{FORWARDING_ENTRIES, Route};

use super::Status;
use crate::arena::STATUS;
use crate::plan::NodeId;

/// A forwarding table, slot by slot.
pub type Table = [Option<Route>; FORWARDING_ENTRIES];

// Offsets in the arena. The owner writes these.
const CHANGES: u32 = STATUS.start + 0x3440;
const IS_REPAIRING: u32 = CHANGES + 4;
const HAS_TABLE: u32 = CHANGES + 8;
/// Two words for each slot: its range, and one more than its port.
const TABLE: u32 = CHANGES + 0x40;
// Any process writes these, so each has cache lines of its own.
const HAS_REQUEST: u32 = STATUS.start + 0x3500;
const IS_MEMBER: u32 = HAS_REQUEST + 0x40;
/// In ticks of [`ticks`].
const HELP_UNTIL: u32 = HAS_REQUEST + 0x80;
/// A bit for each node.
const EXPECTED: u32 = HAS_REQUEST + 0x100;
const END: u32 = EXPECTED + super::routes::NODES / 8;

impl<B: Bus> Status<'_, B> {
    /// A number that changes whenever the owner has published something about the routes.
    pub fn route_changes(&self) -> u32 {
        self.load(CHANGES)
    }

    /// Whether the owners are still at work on the last failure.
    pub fn is_repairing(&self) -> bool {
        self.load(IS_REPAIRING) != 0
    }

    /// The forwarding table that a repair has given the node, in place of its plan's.
    pub fn repaired_table(&self) -> Option<Table> {
        let slot = |slot: usize| {
            let [range, port] = [0, 4].map(|at| self.load(TABLE + 8 * slot as u32 + at));
            Some(Route {
                lo: range as u16,
                hi: (range >> 16) as u16,
                port: port.checked_sub(1)? as u8,
            })
        };
        (self.has_routes() && self.load(HAS_TABLE) != 0).then(|| core::array::from_fn(slot))
    }

    /// Says that the node may have ranks, so that every repair must give it routes. That holds
    /// until the node has another owner.
    pub fn ask_for_routes(&self) {
        self.request(IS_MEMBER, 1);
    }

    /// Says that `node` has been started, so that a link to it which does not work has failed.
    pub fn expect(&self, node: NodeId) {
        let (at, bit) = expected_bit(node);
        self.request(at, self.load(at) | bit);
    }

    /// Says that more nodes are getting owners, so that for `time` no node is to be called out of
    /// reach.
    pub fn promise_help(&self, time: Duration) {
        self.request(HELP_UNTIL, ticks(self.bus.now() + time));
    }

    pub(crate) fn is_member(&self) -> bool {
        self.load(IS_MEMBER) != 0
    }

    pub(crate) fn expects(&self, node: NodeId) -> bool {
        let (at, bit) = expected_bit(node);
        self.load(at) & bit != 0
    }

    pub(crate) fn awaits_help(&self, now: Duration) -> bool {
        ticks(now) < self.load(HELP_UNTIL)
    }

    pub(crate) fn has_request(&self) -> bool {
        self.load(HAS_REQUEST) != 0
    }

    pub(crate) fn take_request(&self) -> bool {
        self.has_request().then(|| self.store(HAS_REQUEST, 0)).is_some()
    }

    pub(crate) fn forget_requests(&self) {
        self.clear(HAS_REQUEST..END);
    }

    pub(crate) fn count_change(&self) {
        self.store(CHANGES, self.route_changes().wrapping_add(1));
    }

    pub(crate) fn set_repairing(&self, is_repairing: bool) {
        self.store(IS_REPAIRING, is_repairing.into());
        self.count_change();
    }

    pub(crate) fn set_table(&self, table: &Table) {
        for (at, slot) in (TABLE..).step_by(8).zip(table) {
            let words = slot
                .map(|it| [(u32::from(it.hi) << 16) | u32::from(it.lo), u32::from(it.port) + 1]);
            self.store_words(at, &words.unwrap_or_default());
        }
        self.store(HAS_TABLE, 1);
    }

    pub(super) fn reset_repair(&self) {
        self.clear(CHANGES..END);
    }

    fn request(&self, at: u32, word: u32) {
        if self.load(at) != word {
            self.store(at, word);
            self.store(HAS_REQUEST, 1);
        }
    }
}

fn expected_bit(node: NodeId) -> (u32, u32) {
    (EXPECTED + u32::from(node.0) / 32 * 4, 1 << (node.0 % 32))
}

/// A time in units of about an eighth of a second.
pub(crate) fn ticks(time: Duration) -> u32 {
    (time.as_secs() as u32).wrapping_mul(8) + (time.subsec_nanos() >> 27)
}

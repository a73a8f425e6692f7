//! Context IDs: the part of an envelope that keeps communicators' messages apart.
//!
//! Each rank picks its own ID for a new communicator and tells the other members, who use it
//! when they send to that rank. So nothing has to be agreed, and threads never race for an ID.

use alloc::collections::BTreeSet;

use super::sorted_map::SortedMap;
use crate::Group;
use crate::pending::HAS_HANG_REPORT;

/// A kind of traffic in a communicator. Each has a context ID of its own, so that no two can match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    PointToPoint,
    Collective,
    /// Within the local group of an intercommunicator.
    LocalCollective,
    /// Making communicators, tagged by the parent's sequence of collectives.
    Creation,
    /// Making communicators, tagged by the user.
    TaggedCreation,
    /// Between the leaders of two groups that are being joined.
    Leaders,
    /// Pairing partitioned sends with their receives.
    Pairing,
    Partitioned,
}

const LANES: u32 = 8;

/// A communicator's context ID at one rank. Those of its other lanes follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Context(pub u32);

impl Context {
    /// The context in which ranks that share no communicator make one.
    pub const OPEN: Self = Self(0);

    #[inline]
    pub const fn lane(self, lane: Lane) -> u32 {
        self.0 + lane as u32
    }

    /// The context that an envelope's `number` is a lane of.
    pub const fn of(number: u32) -> Self {
        Self(number - number % LANES)
    }

    /// Its place in the order of allocation. The two predefined communicators do not count.
    pub const fn ordinal(self) -> u32 {
        (self.0 / LANES).saturating_sub(2)
    }
}

/// The context IDs in use. They are allocated round robin, so that a freed ID is reused as late as
/// possible: receives that were posted on its communicator may still be waiting.
#[derive(Default)]
pub(crate) struct Contexts {
    /// With the group that sends to each, once its communicator is made.
    live: SortedMap<Context, Option<Group>>,
    /// Those whose point-to-point messages are the library's own, as a window's are.
    pub private: BTreeSet<Context>,
    latest: u32,
}

impl Contexts {
    pub fn allocate(&mut self) -> Context {
        loop {
            self.latest = self.latest.wrapping_add(LANES);
            let context = Context(self.latest);
            if context != Context::OPEN && self.live.get(context).is_none() {
                self.live.insert(context, None);
                return context;
            }
        }
    }

    pub fn free(&mut self, context: Context) {
        self.live.remove(context);
        if HAS_HANG_REPORT {
            self.private.remove(&context);
        }
    }

    pub fn set_senders(&mut self, context: Context, senders: Group) {
        self.live.insert(context, Some(senders));
    }

    /// The group that a wildcard receive in this context can match. `None` for an internal lane.
    pub fn senders(&self, number: u32) -> Option<&Group> {
        self.live.get(Context(number))?.as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_wrap_round_those_in_use() {
        let mut contexts = Contexts::default();
        let [first, second] = [(); 2].map(|()| contexts.allocate());
        contexts.free(second);
        contexts.latest = 0u32.wrapping_sub(LANES);
        assert_eq!((first, contexts.allocate()), (Context(LANES), second));
    }
}

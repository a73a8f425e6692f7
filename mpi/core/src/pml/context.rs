//! The numbers that keep communicators' messages apart.
//!
//! Each rank picks its own number for a new communicator and tells the other members, who use it
//! when they send to that rank. So nothing has to be agreed, and threads never race for a number.

use alloc::collections::BTreeMap;

use crate::Group;

/// A kind of traffic in a communicator. Each has a context of its own.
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

/// The first of a communicator's contexts at one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Context(pub u32);

impl Context {
    /// Where ranks that share no communicator meet to make one.
    pub const OPEN: Self = Self(0);

    #[inline]
    pub const fn lane(self, lane: Lane) -> u32 {
        self.0 + lane as u32
    }

    /// Whether what [`lane`](Self::lane) gave carries the program's own sends.
    pub const fn is_point_to_point(number: u32) -> bool {
        number % LANES == Lane::PointToPoint as u32
    }
}

/// The contexts in use. They are handed out in turn, so one that is freed rests for as long as
/// possible, while receives posted on its communicator finish.
#[derive(Debug, Default)]
pub(crate) struct Contexts {
    /// Each with those who send to it, once its communicator is made.
    live: BTreeMap<Context, Option<Group>>,
    latest: u32,
}

impl Contexts {
    pub fn allocate(&mut self) -> Context {
        loop {
            self.latest = self.latest.wrapping_add(LANES);
            let context = Context(self.latest);
            if context != Context::OPEN && !self.live.contains_key(&context) {
                self.live.insert(context, None);
                return context;
            }
        }
    }

    pub fn free(&mut self, context: Context) {
        self.live.remove(&context);
    }

    pub fn set_senders(&mut self, context: Context, senders: Group) {
        self.live.insert(context, Some(senders));
    }

    /// Who sends to what [`Context::lane`] gave, if that carries the program's own sends.
    pub fn senders(&self, number: u32) -> Option<&Group> {
        self.live.get(&Context(number))?.as_ref()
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

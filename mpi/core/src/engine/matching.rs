//! Tag matching. Both sides are hashed by envelope, so the cost does not grow with what is waiting.

use alloc::boxed::Box;
use alloc::vec;

use slab::Slab;

use super::RequestId;
use super::queues::{Place, Pool, Queue};
use crate::{ANY_SOURCE, ANY_TAG};

const BUCKETS: usize = 1024;

/// What a message is matched by. In a receive's pattern, the source and tag may be wildcards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The receiver's number for the communicator, and for the kind of traffic in it.
    pub context: u32,
    /// The sender's rank there.
    pub source: i32,
    /// The message's tag.
    pub tag: i32,
}

impl Envelope {
    /// Whether this pattern takes `message`.
    #[inline]
    pub(super) fn takes(self, message: Self) -> bool {
        self.context == message.context
            && (self.source == message.source || self.source == ANY_SOURCE)
            && (self.tag == message.tag || self.tag == ANY_TAG)
    }

    #[inline]
    fn has_wildcard(self) -> bool {
        self.source == ANY_SOURCE || self.tag == ANY_TAG
    }

    #[inline]
    fn bucket(self) -> usize {
        const GOLDEN: u32 = 0x9E37_79B1;
        let pair = (self.context << 16 ^ self.source as u32).wrapping_mul(GOLDEN);
        ((pair >> 8).wrapping_add(self.tag as u32).wrapping_mul(GOLDEN) >> (32 - BUCKETS.ilog2()))
            as usize
    }
}

fn buckets() -> Box<[Queue; BUCKETS]> {
    vec![Queue::EMPTY; BUCKETS].try_into().expect("the length is right")
}

/// Receives that wait for a message, each filed under its pattern.
#[derive(Debug)]
pub struct Posted {
    pool: Pool<Posting>,
    buckets: Box<[Queue; BUCKETS]>,
    with_wildcards: usize,
    ever_posted: u64,
}

#[derive(Clone, Copy, Debug)]
struct Posting {
    pattern: Envelope,
    receive: RequestId,
    order: u64,
}

impl Posted {
    pub fn new() -> Self {
        Self { pool: Pool::new(), buckets: buckets(), with_wildcards: 0, ever_posted: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pool.is_empty()
    }

    #[inline(always)]
    pub fn post(&mut self, pattern: Envelope, receive: RequestId) {
        self.with_wildcards += usize::from(pattern.has_wildcard());
        self.ever_posted += 1;
        let posting = Posting { pattern, receive, order: self.ever_posted };
        self.pool.push(&mut self.buckets[pattern.bucket()], posting);
    }

    /// Removes the oldest receive that takes `message`.
    #[inline(always)]
    pub fn take(&mut self, message: Envelope) -> Option<RequestId> {
        let (place, posting) = match self.with_wildcards {
            0 => self.oldest_under(message),
            _ => self.oldest_of_any_pattern(message),
        }?;
        Some(self.remove(posting.pattern, place))
    }

    /// Removes `receive`, if it is still waiting.
    pub fn withdraw(&mut self, pattern: Envelope, receive: RequestId) -> bool {
        let bucket = self.buckets[pattern.bucket()];
        let found = self.pool.iter(bucket).find(|(_, posting)| posting.receive == receive);
        found.map(|(place, _)| place).map(|place| self.remove(pattern, place)).is_some()
    }

    #[inline]
    fn oldest_under(&self, pattern: Envelope) -> Option<(Place, &Posting)> {
        self.pool.iter(self.buckets[pattern.bucket()]).find(|(_, it)| it.pattern == pattern)
    }

    fn oldest_of_any_pattern(&self, message: Envelope) -> Option<(Place, &Posting)> {
        let Envelope { context, source, tag } = message;
        [(source, tag), (source, ANY_TAG), (ANY_SOURCE, tag), (ANY_SOURCE, ANY_TAG)]
            .into_iter()
            .filter_map(|(source, tag)| self.oldest_under(Envelope { context, source, tag }))
            .min_by_key(|(_, posting)| posting.order)
    }

    #[inline(always)]
    fn remove(&mut self, pattern: Envelope, place: Place) -> RequestId {
        self.with_wildcards -= usize::from(pattern.has_wildcard());
        self.pool.remove(&mut self.buckets[pattern.bucket()], place).receive
    }
}

/// A message that arrived before its receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId(u32);

/// Messages that wait for a receive: filed by envelope, and in order of arrival for wildcards.
#[derive(Debug)]
pub struct Unexpected<T> {
    messages: Slab<Filed<T>>,
    pool: Pool<(Envelope, MessageId)>,
    buckets: Box<[Queue; BUCKETS]>,
    arrivals: Queue,
}

#[derive(Debug)]
struct Filed<T> {
    message: T,
    bucket: usize,
    in_bucket: Place,
    in_arrivals: Place,
}

impl<T> Unexpected<T> {
    pub fn new() -> Self {
        Self {
            messages: Slab::new(),
            pool: Pool::new(),
            buckets: buckets(),
            arrivals: Queue::EMPTY,
        }
    }

    pub fn file(&mut self, envelope: Envelope, message: T) -> MessageId {
        let id = MessageId(self.messages.vacant_key() as u32);
        let bucket = envelope.bucket();
        let in_bucket = self.pool.push(&mut self.buckets[bucket], (envelope, id));
        let in_arrivals = self.pool.push(&mut self.arrivals, (envelope, id));
        self.messages.insert(Filed { message, bucket, in_bucket, in_arrivals });
        id
    }

    /// Whether no message is waiting unclaimed.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.pool.is_empty()
    }

    /// The oldest unclaimed message that `pattern` takes.
    #[inline]
    pub fn find(&self, pattern: Envelope) -> Option<MessageId> {
        if self.is_empty() {
            return None;
        }
        let queue =
            if pattern.has_wildcard() { self.arrivals } else { self.buckets[pattern.bucket()] };
        self.pool.iter(queue).find(|(_, entry)| pattern.takes(entry.0)).map(|(_, entry)| entry.1)
    }

    /// The oldest unclaimed message for which `wanted` holds.
    pub fn search(&self, wanted: impl Fn(&T) -> bool) -> Option<MessageId> {
        let mut ids = self.pool.iter(self.arrivals).map(|(_, entry)| entry.1);
        ids.find(|id| wanted(&self.messages[id.0 as usize].message))
    }

    /// The unclaimed messages, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.pool.iter(self.arrivals).map(|(_, entry)| &self.messages[entry.1.0 as usize].message)
    }

    /// Hides a message from every later search.
    pub fn claim(&mut self, id: MessageId) {
        let filed = &self.messages[id.0 as usize];
        self.pool.remove(&mut self.buckets[filed.bucket], filed.in_bucket);
        self.pool.remove(&mut self.arrivals, filed.in_arrivals);
    }

    pub fn get(&mut self, id: MessageId) -> &mut T {
        &mut self.messages[id.0 as usize].message
    }

    /// Removes a message that has been claimed.
    pub fn remove(&mut self, id: MessageId) -> T {
        self.messages.remove(id.0 as usize).message
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use proptest::prelude::*;

    use super::*;

    fn envelopes(least_source: i32, least_tag: i32) -> impl Strategy<Value = Envelope> {
        let tags = (least_tag..3).prop_filter("not a tag", |&tag| tag != -1);
        (0..2u32, least_source..3, tags).prop_map(|(context, source, tag)| Envelope {
            context,
            source,
            tag,
        })
    }

    fn events() -> impl Strategy<Value = (bool, Envelope)> {
        prop_oneof![(Just(true), envelopes(ANY_SOURCE, ANY_TAG)), (Just(false), envelopes(0, 0))]
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn matches_as_two_plain_lists_would(events in prop::collection::vec(events(), 200)) {
            let (mut posted, mut unexpected) = (Posted::new(), Unexpected::new());
            let (mut receives, mut messages) = (Vec::new(), Vec::new());
            let take = |list: &mut Vec<(Envelope, u32)>, wanted: &dyn Fn(Envelope) -> bool| {
                list.iter().position(|it| wanted(it.0)).map(|index| list.remove(index).1)
            };
            for (number, (is_receive, envelope)) in (0..).zip(events) {
                if is_receive {
                    let found = unexpected.find(envelope).inspect(|&id| unexpected.claim(id));
                    let found = found.map(|id| unexpected.remove(id));
                    prop_assert_eq!(found, take(&mut messages, &|message| envelope.takes(message)));
                    if found.is_none() {
                        posted.post(envelope, RequestId(number));
                        receives.push((envelope, number));
                    }
                } else {
                    let found = posted.take(envelope).map(|id| id.0);
                    prop_assert_eq!(found, take(&mut receives, &|pattern| pattern.takes(envelope)));
                    if found.is_none() {
                        unexpected.file(envelope, number);
                        messages.push((envelope, number));
                    }
                }
            }
        }
    }
}

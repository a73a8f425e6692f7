//! Tag matching. Both sides are hashed by envelope, so the cost does not grow with what is waiting.

use alloc::vec::Vec;

use k2mpi_btl::Peer;
use slab::Slab;

use super::RequestId;
use super::queues::{Key, Queues};
use crate::{ANY_SOURCE, ANY_TAG};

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
    #[inline]
    fn key(self) -> Key {
        [self.context, self.source as u32, self.tag as u32]
    }

    /// The key of the one pattern with just those wildcards that takes this message.
    #[inline]
    fn key_with(self, Wildcards { source, tag }: Wildcards) -> Key {
        let source = if source { ANY_SOURCE } else { self.source };
        Self { source, tag: if tag { ANY_TAG } else { self.tag }, ..self }.key()
    }
}

/// Which of a pattern's fields are wildcards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Wildcards {
    source: bool,
    tag: bool,
}

impl Wildcards {
    const NONE: Self = Self { source: false, tag: false };

    #[inline]
    fn of([_, source, tag]: Key) -> Self {
        Self { source: source as i32 == ANY_SOURCE, tag: tag as i32 == ANY_TAG }
    }
}

/// Receives that wait for a message, each queued under its pattern.
#[derive(Debug)]
pub struct Posted {
    /// Each with its number in the order of posting.
    queues: Queues<u64>,
    with_wildcards: usize,
    ever_posted: u64,
}

impl Posted {
    pub fn new() -> Self {
        Self { queues: Queues::new(), with_wildcards: 0, ever_posted: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    #[inline(always)]
    pub fn post(&mut self, pattern: Envelope, receive: RequestId) {
        self.with_wildcards += usize::from(Wildcards::of(pattern.key()) != Wildcards::NONE);
        self.ever_posted += 1;
        self.queues.push(pattern.key(), receive.0, self.ever_posted);
    }

    /// Removes the oldest receive that takes `message`.
    #[inline(always)]
    pub fn take(&mut self, message: Envelope) -> Option<RequestId> {
        match self.with_wildcards {
            0 => self.queues.pop(message.key()).map(RequestId),
            _ => self.take_among_wildcards(message),
        }
    }

    fn take_among_wildcards(&mut self, message: Envelope) -> Option<RequestId> {
        let (oldest, _) = [(false, false), (false, true), (true, false), (true, true)]
            .into_iter()
            .filter_map(|(source, tag)| {
                self.queues.first(message.key_with(Wildcards { source, tag }))
            })
            .min_by_key(|&(_, order)| order)?;
        self.withdraw(RequestId(oldest));
        Some(RequestId(oldest))
    }

    /// Removes `receive`, which must be waiting here.
    pub fn withdraw(&mut self, receive: RequestId) {
        let pattern = self.queues.remove(receive.0);
        self.with_wildcards -= usize::from(Wildcards::of(pattern) != Wildcards::NONE);
    }
}

/// A message that arrived before its receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId(u32);

/// What an unexpected message can be looked up by.
pub trait Indexed {
    fn envelope(&self) -> Envelope;

    /// Its sender and the send's ID there, if that waits for an answer.
    fn send(&self) -> Option<(Peer, RequestId)>;
}

/// A way to sort the unexpected messages into queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Index {
    /// All in one.
    Arrival,
    /// One for each pattern that has just these wildcards.
    Pattern(Wildcards),
    /// One for each send that could be cancelled.
    Send,
}

const ARRIVALS: Key = [0; 3];

fn send_key((from, send): (Peer, RequestId)) -> Key {
    [0, from.0, send.0]
}

impl Index {
    fn key(self, message: &impl Indexed) -> Option<Key> {
        match self {
            Self::Arrival => Some(ARRIVALS),
            Self::Pattern(wildcards) => Some(message.envelope().key_with(wildcards)),
            Self::Send => message.send().map(send_key),
        }
    }
}

/// Messages that wait for a receive.
#[derive(Debug)]
pub struct Unexpected<T> {
    messages: Slab<T>,
    /// Of those that are unclaimed; the first is by arrival. Each of the others is built when it is
    /// first needed, so a program pays only for the kinds of wildcard that it uses.
    indexes: Vec<(Index, Queues<()>)>,
    unclaimed: usize,
}

impl<T: Indexed> Unexpected<T> {
    pub fn new() -> Self {
        let usual = [Index::Arrival, Index::Pattern(Wildcards::NONE)];
        Self {
            messages: Slab::new(),
            indexes: usual.map(|it| (it, Queues::new())).into(),
            unclaimed: 0,
        }
    }

    pub fn file(&mut self, message: T) -> MessageId {
        let id = self.messages.vacant_key() as u32;
        for (index, queues) in &mut self.indexes {
            index.key(&message).into_iter().for_each(|key| queues.push(key, id, ()));
        }
        self.messages.insert(message);
        self.unclaimed += 1;
        MessageId(id)
    }

    /// Whether no message is waiting unclaimed.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.unclaimed == 0
    }

    /// The oldest unclaimed message that `pattern` takes.
    #[inline]
    pub fn find(&mut self, pattern: Envelope) -> Option<MessageId> {
        if self.is_empty() {
            return None;
        }
        self.first(Index::Pattern(Wildcards::of(pattern.key())), pattern.key())
    }

    /// The unclaimed message of a send that waits for an answer.
    pub fn find_send(&mut self, from: Peer, send: RequestId) -> Option<MessageId> {
        self.first(Index::Send, send_key((from, send)))
    }

    fn first(&mut self, index: Index, key: Key) -> Option<MessageId> {
        let built = self.indexes.iter().position(|it| it.0 == index);
        let place = built.unwrap_or_else(|| self.build(index));
        self.indexes[place].1.first(key).map(|(id, ())| MessageId(id))
    }

    /// Adds an index, and gives its place.
    #[cold]
    fn build(&mut self, index: Index) -> usize {
        let mut queues = Queues::new();
        for id in self.arrivals() {
            let key = index.key(&self.messages[id as usize]);
            key.into_iter().for_each(|key| queues.push(key, id, ()));
        }
        self.indexes.push((index, queues));
        self.indexes.len() - 1
    }

    fn arrivals(&self) -> impl Iterator<Item = u32> {
        self.indexes[0].1.iter(ARRIVALS)
    }

    /// The unclaimed messages, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.arrivals().map(|id| &self.messages[id as usize])
    }

    /// Hides a message from every later search.
    pub fn claim(&mut self, MessageId(id): MessageId) {
        for (index, queues) in &mut self.indexes {
            if index.key(&self.messages[id as usize]).is_some() {
                queues.remove(id);
            }
        }
        self.unclaimed -= 1;
    }

    /// What it is [looked up by](Indexed) must not be changed.
    pub fn get(&mut self, id: MessageId) -> &mut T {
        &mut self.messages[id.0 as usize]
    }

    /// Removes a message that has been claimed.
    pub fn remove(&mut self, id: MessageId) -> T {
        self.messages.remove(id.0 as usize)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A message and its number. Those with even numbers can be cancelled.
    impl Indexed for (Envelope, u32) {
        fn envelope(&self) -> Envelope {
            self.0
        }

        fn send(&self) -> Option<(Peer, RequestId)> {
            self.1.is_multiple_of(2).then_some((Peer(1), RequestId(self.1)))
        }
    }

    #[derive(Clone, Copy, Debug)]
    enum Event {
        Receive(Envelope),
        Message(Envelope),
        /// Of the receive or the send that was this many events ago.
        Cancel(u32),
    }

    fn takes(pattern: Envelope, message: Envelope) -> bool {
        pattern.context == message.context
            && [message.source, ANY_SOURCE].contains(&pattern.source)
            && [message.tag, ANY_TAG].contains(&pattern.tag)
    }

    fn events(contexts: u32) -> impl Strategy<Value = Event> {
        let envelopes = |least_source: i32, least_tag: i32| {
            let tags = (least_tag..3).prop_map(|tag| if tag < 0 { ANY_TAG } else { tag });
            let fields = (0..contexts, least_source..3, tags);
            fields.prop_map(|(context, source, tag)| Envelope { context, source, tag })
        };
        prop_oneof![
            2 => envelopes(ANY_SOURCE, -1).prop_map(Event::Receive),
            2 => envelopes(0, 0).prop_map(Event::Message),
            1 => (1..40u32).prop_map(Event::Cancel),
        ]
    }

    /// With many contexts the tables grow, and with few the queues do.
    fn histories() -> impl Strategy<Value = Vec<Event>> {
        prop_oneof![Just(1), Just(30)].prop_flat_map(|it| prop::collection::vec(events(it), 500))
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn matches_as_two_plain_lists_would(events in histories()) {
            let (mut posted, mut unexpected) = (Posted::new(), Unexpected::new());
            let (mut receives, mut messages) = (Vec::new(), Vec::new());
            type Item = (Envelope, u32);
            let take = |list: &mut Vec<Item>, wanted: &dyn Fn(&Item) -> bool| {
                list.iter().position(wanted).map(|index| list.remove(index))
            };
            let take_out = |unexpected: &mut Unexpected<Item>, id| {
                unexpected.claim(id);
                unexpected.remove(id)
            };
            for (number, event) in (100..).zip(events) {
                match event {
                    Event::Receive(pattern) => {
                        let found = unexpected.find(pattern).map(|id| take_out(&mut unexpected, id));
                        prop_assert_eq!(found, take(&mut messages, &|it| takes(pattern, it.0)));
                        if found.is_none() {
                            posted.post(pattern, RequestId(number));
                            receives.push((pattern, number));
                        }
                    }
                    Event::Message(envelope) => {
                        let expected = take(&mut receives, &|it| takes(it.0, envelope));
                        prop_assert_eq!(posted.take(envelope), expected.map(|it| RequestId(it.1)));
                        if expected.is_none() {
                            unexpected.file((envelope, number));
                            messages.push((envelope, number));
                        }
                    }
                    Event::Cancel(ago) => {
                        let id = RequestId(number - ago);
                        if take(&mut receives, &|it| it.1 == id.0).is_some() {
                            posted.withdraw(id);
                        }
                        let found = unexpected.find_send(Peer(1), id).map(|id| take_out(&mut unexpected, id));
                        prop_assert_eq!(found, take(&mut messages, &|it| it.send() == Some((Peer(1), id))));
                    }
                }
                prop_assert_eq!(posted.is_empty(), receives.is_empty());
                prop_assert_eq!(unexpected.is_empty(), messages.is_empty());
                prop_assert!(unexpected.iter().eq(&messages));
            }
        }
    }
}

//! Tag matching: the queues of posted receives and of unexpected messages.
//!
//! Both are hashed by envelope, so a match takes the same time however much is waiting. A wildcard is
//! just another value in the key. An incoming message therefore looks under the four patterns that
//! could match it and takes the oldest receive, and an unexpected message is indexed under each
//! kind of pattern that the program has used.

use alloc::vec::Vec;

use k2mpi_btl::Peer;
use serde::{Deserialize, Serialize};
use slab::Slab;
use smallvec::SmallVec;

use super::RequestId;
use super::peers::INLINE_BYTES;
use super::queues::{Key, Queues};
use super::wire::Rts;
use crate::{ANY_SOURCE, ANY_TAG, Status};

/// What a message is matched by. In a receive's *pattern*, the source and tag may be wildcards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Envelope {
    /// The receiver's context ID for the communicator, and for the kind of traffic in it.
    pub context: u32,
    /// The sender's rank in that communicator.
    pub source: i32,
    /// The message's tag.
    pub tag: i32,
}

impl Envelope {
    /// The status of a message of `size` bytes with this envelope.
    #[inline]
    pub(crate) fn status(self, size: u64) -> Status {
        Status { source: self.source, tag: self.tag, size, cancelled: false }
    }

    #[inline]
    fn key(self) -> Key {
        [self.context, self.source as u32, self.tag as u32]
    }

    /// The key of the one pattern with exactly those wildcards that matches this message.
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

/// The posted receives, each queued under its pattern.
#[derive(Default)]
pub struct PostedReceives {
    /// Each entry's value is its number in the order of posting.
    queues: Queues<u64>,
    /// How many have a wildcard. While none has, a match needs one look-up.
    with_wildcards: usize,
    ever_posted: u64,
}

impl PostedReceives {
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

    /// Removes the oldest receive that matches `message`.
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
        self.remove(RequestId(oldest));
        Some(RequestId(oldest))
    }

    /// Removes `receive`, which must be posted.
    pub fn remove(&mut self, receive: RequestId) {
        let pattern = self.queues.remove(receive.0);
        self.with_wildcards -= usize::from(Wildcards::of(pattern) != Wildcards::NONE);
    }
}

/// The handle of an unexpected message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId(u32);

/// A message that arrived before its receive was posted.
pub struct UnexpectedMessage {
    pub from: Peer,
    /// Its header. That of an eager message is kept in the same form.
    pub rts: Rts,
    /// Its eager bytes, as far as they have arrived.
    pub bytes: SmallVec<[u8; INLINE_BYTES]>,
}

/// A way to sort the unexpected messages into queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Index {
    /// One queue of them all.
    Arrival,
    /// A queue for each pattern that has exactly these wildcards.
    Pattern(Wildcards),
    /// A queue for each send that could be cancelled.
    Send,
}

const ARRIVALS: Key = [0; 3];

fn send_key(from: Peer, send: RequestId) -> Key {
    [0, from.0, send.0]
}

impl Index {
    fn key(self, message: &UnexpectedMessage) -> Option<Key> {
        match self {
            Self::Arrival => Some(ARRIVALS),
            Self::Pattern(wildcards) => Some(message.rts.envelope.key_with(wildcards)),
            Self::Send => Some(send_key(message.from, message.rts.send?)),
        }
    }
}

/// The unexpected messages. One that a receive or a matched probe has *claimed* is still stored, but
/// is in no index.
pub struct UnexpectedMessages {
    messages: Slab<UnexpectedMessage>,
    /// The first is by arrival. An index for wildcards or cancellation is built when it is first
    /// needed, so a program pays only for what it uses.
    indexes: Vec<(Index, Queues<()>)>,
    unclaimed: usize,
}

impl UnexpectedMessages {
    pub fn new() -> Self {
        let usual = [Index::Arrival, Index::Pattern(Wildcards::NONE)];
        let indexes = usual.map(|it| (it, Queues::default())).into();
        Self { messages: Slab::new(), indexes, unclaimed: 0 }
    }

    pub fn insert(&mut self, message: UnexpectedMessage) -> MessageId {
        let id = self.messages.vacant_key() as u32;
        for (index, queues) in &mut self.indexes {
            index.key(&message).into_iter().for_each(|key| queues.push(key, id, ()));
        }
        self.messages.insert(message);
        self.unclaimed += 1;
        MessageId(id)
    }

    /// Whether there is no unclaimed message.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.unclaimed == 0
    }

    /// The oldest unclaimed message that `pattern` matches.
    #[inline]
    pub fn find(&mut self, pattern: Envelope) -> Option<MessageId> {
        if self.is_empty() {
            return None;
        }
        self.first(Index::Pattern(Wildcards::of(pattern.key())), pattern.key())
    }

    /// The unclaimed message of a send that waits for its CTS.
    pub fn find_send(&mut self, from: Peer, send: RequestId) -> Option<MessageId> {
        self.first(Index::Send, send_key(from, send))
    }

    fn first(&mut self, index: Index, key: Key) -> Option<MessageId> {
        let built = self.indexes.iter().position(|it| it.0 == index);
        let place = built.unwrap_or_else(|| self.build(index));
        self.indexes[place].1.first(key).map(|(id, ())| MessageId(id))
    }

    /// Adds an index, and returns its position.
    #[cold]
    fn build(&mut self, index: Index) -> usize {
        let mut queues = Queues::default();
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
    pub fn iter(&self) -> impl Iterator<Item = &UnexpectedMessage> {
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

    /// The caller must not change the sender or the RTS, which the indexes depend on.
    pub fn get(&mut self, id: MessageId) -> &mut UnexpectedMessage {
        &mut self.messages[id.0 as usize]
    }

    /// Removes a message that has been claimed.
    pub fn remove(&mut self, id: MessageId) -> UnexpectedMessage {
        self.messages.remove(id.0 as usize)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// An envelope, and the number of the event that brought it.
    type Item = (Envelope, u32);

    /// The send of a message with an even number can be cancelled.
    fn send_of(number: u32) -> Option<RequestId> {
        number.is_multiple_of(2).then_some(RequestId(number))
    }

    fn message((envelope, number): Item) -> UnexpectedMessage {
        let (size, send) = (number.into(), send_of(number));
        let rts = Rts { envelope, size, eager_bytes: 0, send, put: None };
        UnexpectedMessage { from: Peer(1), rts, bytes: SmallVec::new() }
    }

    fn item(message: &UnexpectedMessage) -> Item {
        (message.rts.envelope, message.rts.size as u32)
    }

    #[derive(Clone, Copy, Debug)]
    enum Event {
        Receive(Envelope),
        Message(Envelope),
        /// Of the receive or the send that was this many events ago.
        Cancel(u32),
    }

    fn matches(pattern: Envelope, message: Envelope) -> bool {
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
            let (mut posted, mut unexpected) = (PostedReceives::default(), UnexpectedMessages::new());
            let (mut receives, mut messages) = (Vec::new(), Vec::new());
            let take = |list: &mut Vec<Item>, wanted: &dyn Fn(&Item) -> bool| {
                list.iter().position(wanted).map(|index| list.remove(index))
            };
            let take_out = |unexpected: &mut UnexpectedMessages, id| {
                unexpected.claim(id);
                item(&unexpected.remove(id))
            };
            for (number, event) in (100..).zip(events) {
                match event {
                    Event::Receive(pattern) => {
                        let found = unexpected.find(pattern).map(|id| take_out(&mut unexpected, id));
                        prop_assert_eq!(found, take(&mut messages, &|it| matches(pattern, it.0)));
                        if found.is_none() {
                            posted.post(pattern, RequestId(number));
                            receives.push((pattern, number));
                        }
                    }
                    Event::Message(envelope) => {
                        let expected = take(&mut receives, &|it| matches(it.0, envelope));
                        prop_assert_eq!(posted.take(envelope), expected.map(|it| RequestId(it.1)));
                        if expected.is_none() {
                            unexpected.insert(message((envelope, number)));
                            messages.push((envelope, number));
                        }
                    }
                    Event::Cancel(ago) => {
                        let id = RequestId(number - ago);
                        if take(&mut receives, &|it| it.1 == id.0).is_some() {
                            posted.remove(id);
                        }
                        let found = unexpected.find_send(Peer(1), id).map(|id| take_out(&mut unexpected, id));
                        prop_assert_eq!(found, take(&mut messages, &|it| send_of(it.1) == Some(id)));
                    }
                }
                prop_assert_eq!(posted.is_empty(), receives.is_empty());
                prop_assert_eq!(unexpected.is_empty(), messages.is_empty());
                prop_assert!(unexpected.iter().map(item).eq(messages.clone()));
            }
        }
    }
}

//! The ring, with its two ends on separate buffers as they are across a link.

use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::NonNull;

use k2mpi_btl::MatchHeader;
use k2mpi_btl::ring::{
    Checksummed, Coherent, Consumer, Credit, Garbled, Geometry, INLINE_PAYLOAD, Producer, checksum,
};
use proptest::prelude::*;
use zerocopy::{FromBytes, IntoBytes};

const SMALL: Geometry = Geometry::new(8, 2048).unwrap();

#[repr(align(64))]
struct Memory([u8; SMALL.buffer_bytes() as usize]);

#[derive(Clone, Copy)]
struct Buffer(NonNull<u8>);

impl Buffer {
    fn new() -> Self {
        Self(NonNull::from(&mut Box::leak(Box::new(Memory([0; _]))).0).cast())
    }

    fn get(self, offset: u32) -> u8 {
        assert!(offset < SMALL.buffer_bytes());
        // SAFETY: in bounds, and the tests hold no fragment across this call.
        unsafe { self.0.add(offset as usize).read() }
    }

    fn set(self, offset: u32, byte: u8) {
        assert!(offset < SMALL.buffer_bytes());
        // SAFETY: as in `get`.
        unsafe { self.0.add(offset as usize).write(byte) }
    }
}

struct Link {
    near: Buffer,
    far: Buffer,
    producer: Producer<Checksummed>,
    consumer: Consumer<Checksummed>,
    credit: Credit,
}

impl Link {
    fn new() -> Self {
        let (near, far) = (Buffer::new(), Buffer::new());
        // SAFETY: both buffers are zeroed, aligned and never freed.
        let ends = unsafe { (Producer::new(near.0, SMALL), Consumer::new(far.0, SMALL)) };
        Self { near, far, producer: ends.0, consumer: ends.1, credit: Credit::from_word(0) }
    }

    fn carry(&self, bytes: impl IntoIterator<Item = u32>) {
        bytes.into_iter().for_each(|offset| self.far.set(offset, self.near.get(offset)));
    }

    /// Publishes a fragment and copies its body across, but not its cell, which it returns.
    fn start(&mut self, fragment: &[u8]) -> Option<Range<u32>> {
        self.producer.reserve(fragment.len(), || self.credit)?.copy_from_slice(fragment);
        let extent = self.producer.publish();
        self.carry(extent.body.into_iter().flatten());
        Some(extent.cell)
    }

    fn send(&mut self, fragment: &[u8]) -> bool {
        self.start(fragment).map(|cell| self.carry(cell)).is_some()
    }

    fn receive(&mut self) -> Option<Vec<u8>> {
        let fragment = (self.consumer.poll().unwrap() && self.consumer.is_whole())
            .then(|| self.consumer.fragment().to_vec())?;
        self.credit = self.consumer.release().unwrap_or(self.credit);
        Some(fragment)
    }
}

fn fragments() -> impl Strategy<Value = Vec<u8>> {
    let longest = SMALL.max_fragment() as usize;
    (prop_oneof![1..=64usize, 1..=longest], any::<u8>())
        .prop_map(|(len, first)| (0..len).map(|i| first.wrapping_add(i as u8)).collect())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn behaves_as_a_queue_that_is_never_full_when_empty(
        steps in prop::collection::vec(prop::option::weighted(0.6, fragments()), 400),
    ) {
        let (mut link, mut queue) = (Link::new(), VecDeque::new());
        for step in steps {
            match step {
                Some(fragment) if link.send(&fragment) => queue.push_back(fragment),
                Some(_) => prop_assert!(!queue.is_empty()),
                None => prop_assert_eq!(link.receive(), queue.pop_front()),
            }
        }
    }

    #[test]
    fn a_cell_that_lands_byte_by_byte_is_never_seen_torn(
        fragments in prop::collection::vec(fragments(), 30),
        order in Just((0..64).collect::<Vec<u32>>()).prop_shuffle(),
    ) {
        let mut link = Link::new();
        for fragment in fragments {
            let cell = link.start(&fragment).unwrap();
            for offset in order.iter().map(|i| cell.start + i).filter(|at| cell.contains(at)) {
                let is_announced = link.consumer.poll().unwrap();
                if let Some(ends) = link.consumer.summary().filter(|_| is_announced) {
                    prop_assert!(fragment.starts_with(&ends.head) && fragment.ends_with(&ends.tail));
                }
                let has_come = is_announced && link.consumer.is_whole();
                prop_assert!(!has_come || link.consumer.fragment() == fragment);
                link.carry([offset]);
            }
            prop_assert_eq!(link.receive(), Some(fragment));
        }
    }
}

/// Asserts that `passes` refuses every change to one or two of the bytes at `offsets` in `good`.
fn assert_no_two_wrong_bytes_pass(
    good: &[u8],
    offsets: Range<usize>,
    mut passes: impl FnMut(&[u8]) -> bool,
) {
    assert!(passes(good));
    let mut bytes = good.to_vec();
    for first in offsets.clone() {
        for second in first + 1..offsets.end {
            for [one, other] in (1..=u16::MAX).map(u16::to_le_bytes) {
                (bytes[first], bytes[second]) = (good[first] ^ one, good[second] ^ other);
                assert!(!passes(&bytes), "{bytes:?} passes for {good:?}");
            }
            (bytes[first], bytes[second]) = (good[first], good[second]);
        }
    }
}

#[test]
fn two_wrong_bytes_of_a_cell_do_not_cancel() {
    let mut link = Link::new();
    let cell = link.start(b"twelve bytes").unwrap();
    let good: Vec<u8> = cell.clone().take(20).map(|at| link.near.get(at)).collect();
    assert_no_two_wrong_bytes_pass(&good, 4..20, |bytes| {
        cell.clone().zip(bytes).for_each(|(at, &byte)| link.far.set(at, byte));
        link.consumer.poll().unwrap()
    });
}

#[test]
fn two_wrong_bytes_of_a_body_or_a_credit_do_not_cancel() {
    let body: Vec<u8> = (0..72).collect();
    let sum = checksum(1, &body);
    assert_no_two_wrong_bytes_pass(&body, 56..72, |bytes| checksum(1, bytes) == sum);
    assert_no_two_wrong_bytes_pass(Credit::from_word(0x0123_0456).as_bytes(), 0..8, |bytes| {
        let credit = Credit::read_from_bytes(bytes).unwrap();
        credit == Credit::from_word(credit.word())
    });
}

#[test]
fn two_wrong_bytes_of_a_block_do_not_cancel() {
    let body: Vec<u8> = (0..128).collect();
    let sum = checksum(1, &body);
    assert_no_two_wrong_bytes_pass(&body, 58..70, |bytes| checksum(1, bytes) == sum);
}

/// What a link does to a body: whole packets are missing, stale, or in the wrong place. The numbers
/// that programs send are often so regular that weaker sums miss this.
#[test]
fn no_two_stale_or_misplaced_parts_of_a_regular_body_cancel() {
    let patterns: [fn(u32) -> u32; 6] =
        [|_| 0, |_| u32::MAX, |_| 1 << 31, |at| at, |at| at + 1, |at| at | 1 << 31];
    let bodies = patterns.map(|word| (0..256).map(word).collect::<Vec<_>>());
    for (good, stale) in bodies.iter().flat_map(|it| bodies.iter().map(move |other| (it, other))) {
        let sum = checksum(1, good.as_bytes());
        let check =
            |words: Vec<u32>| assert!(words == *good || checksum(1, words.as_bytes()) != sum);
        for len in [2, 16, 32] {
            let parts = || (0..good.len()).step_by(len).map(|start| start..start + len);
            for (one, other) in parts().flat_map(|it| parts().map(move |other| (it.clone(), other)))
            {
                let (mut torn, mut swapped) = (good.clone(), good.clone());
                one.zip(other).for_each(|(one, other)| {
                    (torn[one], torn[other]) = (stale[one], stale[other]);
                    swapped.swap(one, other);
                });
                check(torn);
                check(swapped);
            }
        }
    }
}

#[test]
fn a_payload_of_any_place_and_length_is_copied_in_and_out_with_its_checksum() {
    let longest = SMALL.max_fragment() as usize;
    let bytes: Vec<u8> = (0..longest).map(|at| (at * at / 5) as u8).collect();
    let mut link = Link::new();
    for (offset, trailer) in [(0, 0), (8, 0), (8, 4), (16, 4), (131, 1)] {
        for len in (offset + trailer).max(1)..=longest {
            let (fragment, payload) = (&bytes[..len], offset..len - trailer);
            let room = link.producer.reserve(len, || link.credit).unwrap();
            room.copy_from_slice(fragment);
            room[payload.clone()].fill(0xEE);
            let extent = link.producer.publish_with(offset, &fragment[payload.clone()]);
            link.carry(extent.body.into_iter().flatten().chain(extent.cell));
            assert!(link.consumer.poll().unwrap());
            // Each way of checking agrees with the sender's.
            let mut whole = Vec::new();
            assert!(link.consumer.copy_whole(&mut whole).unwrap() && whole == fragment);
            let (mut copy, mut expected) = (vec![0xEE; len + 1], vec![0xEE; len + 1]);
            expected[payload.clone()].copy_from_slice(&fragment[payload.clone()]);
            assert!(link.consumer.copy_if_whole(offset, &mut copy[payload]));
            assert_eq!((copy, link.consumer.fragment()), (expected, fragment));
            link.credit = link.consumer.release().unwrap_or(link.credit);
        }
    }
}

#[test]
fn a_copy_with_any_byte_missing_fails_and_stays_in_its_buffer_and_can_be_made_again() {
    const LEN: u32 = 501;
    for missing in 0..LEN {
        let mut link = Link::new();
        link.producer.reserve(LEN as usize, || link.credit).unwrap();
        let extent = link.producer.publish_with(0, &[7; LEN as usize]);
        let body = extent.body.unwrap();
        link.carry(body.clone().filter(|&at| at != body.start + missing).chain(extent.cell));
        let mut copy = [1; LEN as usize];
        assert!(link.consumer.poll().unwrap());
        assert!(!link.consumer.copy_if_whole(8, &mut copy[8..497]));
        assert!(copy[..8] == [1; 8] && copy[497..] == [1; 4]);

        link.carry(body);
        assert!(link.consumer.poll().unwrap());
        assert!(link.consumer.copy_if_whole(8, &mut copy[8..497]));
        assert_eq!(copy[8..497], [7; 489]);
    }
}

#[test]
fn phases_and_credits_wrap() {
    let mut link = Link::new();
    for count in 0..70_000u32 {
        let fragment = count.to_le_bytes().repeat(if count % 2 == 0 { 1 } else { 20 });
        assert!(link.send(&fragment));
        assert_eq!(link.receive(), Some(fragment));
        assert_eq!(link.receive(), None);
    }
}

#[test]
fn torn_and_outdated_credits_free_nothing() {
    let mut link = Link::new();
    while link.send(b"full") {}
    let old = link.credit;
    while link.receive().is_some() {}
    let torn = [&link.credit.as_bytes()[..4], &old.as_bytes()[4..]].concat();
    link.producer.accept(Credit::read_from_bytes(&torn).unwrap());
    assert_eq!(link.producer.outstanding(), 8);
    link.producer.accept(link.credit);
    link.producer.accept(old);
    assert_eq!(link.producer.outstanding(), 0);
}

#[test]
#[should_panic = "may still be arriving"]
fn no_reference_covers_a_body_that_is_not_known_to_be_whole() {
    let mut link = Link::new();
    link.producer.reserve(201, || link.credit).unwrap().fill(7);
    let extent = link.producer.publish();
    link.carry(extent.cell);
    assert!(link.consumer.poll().unwrap());
    link.consumer.fragment();
}

#[test]
fn a_body_with_any_byte_missing_is_not_whole_until_it_is_sent_again() {
    for missing in 0..201 {
        let mut link = Link::new();
        link.producer.reserve(201, || link.credit).unwrap().fill(7);
        let extent = link.producer.publish();
        let body = extent.body.clone().unwrap();
        link.carry(
            body.clone().filter(|&at| at != body.start + missing).chain(extent.cell.clone()),
        );
        assert!(link.consumer.poll().unwrap() && !link.consumer.is_whole());

        let (again, bytes, end) = link.producer.revisit(link.producer.oldest()).unwrap();
        assert_eq!((again, bytes), (extent, &[7; 201][..]));
        assert_eq!(link.producer.revisit(end), None);
        link.carry(body);
        assert!(link.consumer.is_whole());
    }
}

#[test]
fn a_keyed_ring_ignores_what_an_earlier_one_left() {
    let mut link = Link::new();
    assert!(link.send(b"stale"));
    // SAFETY: the buffer is aligned and never freed.
    let keyed = |key| unsafe { Consumer::<Checksummed>::new(link.far.0, SMALL) }.with_key(key);
    assert!(keyed(0).poll().unwrap());
    assert!((1..2000).all(|key| !keyed(key).poll().unwrap()));
}

#[test]
fn a_short_fragment_is_its_header_and_its_bytes() {
    let mut link = Link::new();
    assert_eq!(link.start(b"hello"), Some(0..16));
    let cell: Vec<u8> = (0..13).map(|offset| link.near.get(offset)).collect();
    // The first phase is 1, and a key of 0 is 0x6245_7F24 when hashed.
    assert_eq!((&cell[..4], &cell[8..]), (&[1 ^ 0x24, 5, 0, 0][..], &b"hello"[..]));
}

#[test]
fn an_impossible_length_is_an_error() {
    let buffer = Buffer::new();
    (0..4).for_each(|offset| buffer.set(offset, [1, 0, 0, 1][offset as usize]));
    // SAFETY: the buffer is aligned and never freed.
    let mut consumer = unsafe { Consumer::<Coherent>::new(buffer.0, SMALL) };
    assert_eq!(consumer.poll(), Err(Garbled(1 << 16)));
}

#[test]
fn only_powers_of_two_within_the_limits_make_a_geometry() {
    for (cells, body) in [(2, 1024), (6, 1024), (8, 512), (8, 1025), (8, 4 << 20), (1 << 16, 1024)]
    {
        assert_eq!(Geometry::new(cells, body), None, "{cells} cells, {body} bytes");
    }
}

#[test]
fn the_fast_path_takes_only_the_fragment_that_it_was_asked_for() {
    let buffer = Buffer::new();
    // SAFETY: the buffer is zeroed, aligned and never freed.
    let (mut producer, mut consumer) = unsafe {
        (Producer::<Coherent>::new(buffer.0, SMALL), Consumer::<Coherent>::new(buffer.0, SMALL))
    };
    let (header, bytes): (MatchHeader, Vec<u8>) = ([7; 16], (1..=41).collect());
    assert!(!producer.push_inline(&header, &bytes));
    for len in 0..=INLINE_PAYLOAD {
        let mut space = [0; INLINE_PAYLOAD];
        assert_eq!(consumer.take_inline(&header, &mut space, 2), None);
        assert!(producer.push_inline(&header, &bytes[..len]));
        assert_eq!(consumer.take_inline(&[8; 16], &mut space, 0), None);
        assert!(len == 0 || consumer.take_inline(&header, &mut space[..len - 1], 0).is_none());
        let (taken, credit) = consumer.take_inline(&header, &mut space, 0).unwrap();
        assert_eq!(
            (&space[..taken], &space[taken..]),
            (&bytes[..len], &[0; INLINE_PAYLOAD][len..])
        );
        credit.into_iter().for_each(|credit| producer.accept(credit));
    }
    producer.accept(consumer.credit());
    assert_eq!((0..20).filter(|_| producer.push_inline(&header, &[])).count(), 8);
}

#[test]
fn across_a_link_the_fast_path_takes_only_a_whole_cell_with_the_trailer_asked_for() {
    let mut link = Link::new();
    let (header, bytes): (MatchHeader, Vec<u8>) = ([7; 16], (1..=36).collect());
    for len in 0..=bytes.len() {
        let (mut space, number) = ([0; INLINE_PAYLOAD], len as u32 + 1000);
        let cell = link.producer.prepare_inline(&header, &bytes[..len], Some(number)).unwrap();
        link.producer.commit_inline();
        link.carry((cell.start..cell.start + 4).chain(cell.start + 8..cell.end));
        assert_eq!(link.consumer.take_checksummed(&header, &mut space, Some(number)), None);
        link.carry(cell);
        assert_eq!(link.consumer.take_checksummed(&[8; 16], &mut space, Some(number)), None);
        assert_eq!(link.consumer.take_checksummed(&header, &mut space, Some(number + 1)), None);
        let (taken, credit) =
            link.consumer.take_checksummed(&header, &mut space, Some(number)).unwrap();
        assert_eq!(
            (&space[..taken], &space[taken..]),
            (&bytes[..len], &[0; INLINE_PAYLOAD][len..])
        );
        credit.into_iter().for_each(|credit| link.producer.accept(credit));
    }
}

//! The sm BTL and its doorbells, with threads in the place of ranks.

use std::os::fd::AsFd;
use std::thread;
use std::time::Duration;

use k2mpi_btl::{Btl, Loopback, Peer};
use k2mpi_conformance::{Harness, conform_in_real_time};
use k2mpi_linux::sm::{Segment, Sm};
use k2mpi_linux::{Doorbell, Doorbells, SharedMemory};

fn open(ranks: usize) -> (Vec<Sm>, Vec<Doorbell>) {
    let (segment, bells) =
        (Segment::create(ranks, None).unwrap(), Doorbells::create(ranks).unwrap());
    let bells: Vec<_> = (0..ranks).map(|slot| bells.get(slot).unwrap()).collect();
    let join = |slot| {
        let segment = Segment::open(segment.as_fd().try_clone_to_owned().unwrap()).unwrap();
        // SAFETY: each slot is taken once.
        unsafe { Sm::new(segment, slot, bells.clone()) }
    };
    ((0..ranks).map(join).collect(), bells)
}

/// The ranks of a node, all connected.
fn node(ranks: usize) -> Vec<(Sm, Doorbell)> {
    let (btls, bells) = open(ranks);
    Harness::new(btls, 0).ranks.into_iter().zip(bells).collect()
}

#[test]
fn loopback_conforms() {
    conform_in_real_time(|_| vec![Loopback::new(Peer(0))]);
}

#[test]
fn sm_conforms() {
    conform_in_real_time(|ranks| open(ranks).0);
}

fn wait(bell: &Doorbell, mut done: impl FnMut() -> bool) {
    while !done() {
        let ticket = bell.arm();
        if done() {
            return;
        }
        bell.sleep(ticket, Duration::from_millis(10));
    }
}

fn payload(from: Peer, count: u32) -> Vec<u8> {
    (0..=count * 37 % 700).map(|i| (i + count + from.0) as u8).collect()
}

#[test]
fn fragments_of_several_senders_arrive_whole_and_in_order() {
    const EACH: u32 = 20_000;
    let mut node = node(3);
    let (mut receiver, bell) = node.pop().unwrap();
    thread::scope(|scope| {
        for (me, (mut sm, bell)) in (0..).map(Peer).zip(node) {
            scope.spawn(move || {
                for bytes in (0..EACH).map(|count| payload(me, count)) {
                    wait(&bell, || {
                        let room = sm.reserve(Peer(2), bytes.len()).unwrap();
                        room.map(|room| room.copy_from_slice(&bytes)).is_some()
                    });
                    sm.commit(Peer(2)).unwrap();
                }
            });
        }
        let mut counts = [0; 2];
        while counts != [EACH; 2] {
            wait(&bell, || {
                let Some(fragment) = receiver.peek(&mut ()).unwrap() else { return false };
                assert_eq!(fragment.bytes, payload(fragment.from, counts[fragment.from.index()]));
                counts[fragment.from.index()] += 1;
                true
            });
            receiver.release().unwrap();
        }
    });
}

#[test]
fn reaches_only_other_ranks_of_the_same_segment() {
    let (here, there) = (node(2), node(2));
    let reaches = |other: &Sm| here[0].0.query(&other.address()).is_some();
    assert_eq!([&here[1].0, &here[0].0, &there[1].0].map(reaches), [true, false, false]);
}

#[test]
fn a_ring_after_arming_spoils_the_ticket() {
    let bell = Doorbells::create(1).unwrap().get(0).unwrap();
    let ticket = bell.arm();
    assert_eq!(bell.arm(), ticket);
    bell.ring();
    bell.sleep(ticket, Duration::from_secs(3600));
    assert_ne!(bell.arm(), ticket);
}

#[test]
fn memory_that_is_no_segment_is_refused() {
    let memory = SharedMemory::create(4096, None).unwrap();
    let error = Segment::open(memory.as_fd().try_clone_to_owned().unwrap()).unwrap_err();
    assert!(error.to_string().contains("another version"), "{error}");
}

//! What the standard promises of sends, receives and probes.

use std::thread;

use k2mpi_core::Mode::{Standard, Synchronous};
use k2mpi_core::{
    ANY_SOURCE, ANY_TAG, Buffer, Class, Comm, PROC_NULL, SendPool, Status, ThreadLevel,
};

use crate::job::{EAGER_LIMIT, Job, into, out, pattern, run};

const LONG: usize = 5 * EAGER_LIMIT;

/// Returns once the other of two ranks has got this far too.
pub fn synchronize(world: &Comm) {
    let other = (1 - world.rank(), 999);
    world.exchange(&Buffer::EMPTY, other, &Buffer::EMPTY, other).into_result().unwrap();
}

#[test]
fn messages_of_every_length_arrive_whether_posted_or_unexpected() {
    let lengths =
        [0, 1, 40, 41, 239, 240, 241, EAGER_LIMIT - 1, EAGER_LIMIT, EAGER_LIMIT + 1, LONG];
    run(2, |world| {
        for (to, mode, posted_first) in [0, 1].into_iter().flat_map(|step| {
            let to = (world.rank() + step) % 2;
            [(to, Standard, true), (to, Standard, false), (to, Synchronous, false)]
        }) {
            for len in lengths {
                let (sent, mut got) = (pattern(len, world.rank() as usize), vec![0; len]);
                let mut post = || world.start_receive(&into(&mut got[..]), to, 7).unwrap();
                let receive = posted_first.then(&mut post);
                synchronize(&world);
                let send = world.start_send(&out(&sent[..]), to, 7, mode).unwrap();
                synchronize(&world);
                let status = receive.unwrap_or_else(post).wait().into_result().unwrap();
                send.wait().into_result().unwrap();
                assert_eq!(
                    status,
                    Status { source: to, tag: 7, size: len as u64, cancelled: false }
                );
                assert_eq!(got, pattern(len, to as usize));
            }
        }
    });
}

#[test]
fn wildcards_take_each_senders_messages_in_order() {
    run(4, |world| {
        let length = |count: i32| [4, LONG, 300][count as usize % 3];
        if world.rank() > 0 {
            let messages: Vec<_> = (0..30).map(|count| pattern(length(count), 0)).collect();
            let send = |(tag, bytes): (i32, &Vec<u8>)| {
                world.start_send(&out(&bytes[..]), 0, tag, Standard)
            };
            let sends: Vec<_> = (0..).zip(&messages).map(send).collect();
            return sends.into_iter().for_each(|it| assert_eq!(it.unwrap().wait().error, None));
        }
        let (mut counts, mut got) = ([0; 4], vec![0u8; LONG]);
        for _ in 0..90 {
            let status = world.receive(&into(&mut got[..]), ANY_SOURCE, ANY_TAG).status;
            let count = &mut counts[status.source as usize];
            assert_eq!((status.tag, status.size), (*count, length(*count) as u64));
            *count += 1;
        }
    });
}

#[test]
fn a_synchronous_send_waits_for_its_receive() {
    run(2, |world| {
        let mut send =
            (world.rank() == 0).then(|| world.start_send(&out(&1u8), 1, 0, Synchronous).unwrap());
        synchronize(&world);
        assert!(send.as_mut().is_none_or(|send| !send.test().unwrap()));
        synchronize(&world);
        let end = send.map_or_else(|| world.receive(&into(&mut 0u8), 0, 0), |send| send.wait());
        assert_eq!(end.error, None);
    });
}

#[test]
fn a_truncated_receive_fills_its_buffer_and_no_more() {
    run(2, |world| {
        for len in [20, 600, LONG] {
            if world.rank() == 0 {
                world.send(&out(&pattern(len, 0)[..]), 1, 3, Standard).unwrap();
                continue;
            }
            let mut got = vec![0u8; len];
            let end = world.receive(&into(&mut got[..len / 2]), 0, 3);
            assert_eq!(
                (end.error.unwrap().class(), end.status.size),
                (Class::Truncate, len as u64 / 2)
            );
            assert_eq!(got, [pattern(len / 2, 0), vec![0; len / 2]].concat());
        }
    });
}

#[test]
fn bad_ranks_and_tags_are_named() {
    run(2, |world| {
        let send = |to, tag| world.send(&Buffer::EMPTY, to, tag, Standard);
        assert_eq!(
            send(2, 0).unwrap_err().to_string(),
            "there is no rank 2: ranks run from 0 to 1"
        );
        assert_eq!(send(ANY_SOURCE, 0).unwrap_err().class(), Class::Rank);
        assert_eq!(send(0, ANY_TAG).unwrap_err().class(), Class::Tag);
        assert_eq!(world.receive(&Buffer::EMPTY, 0, -1).error.unwrap().class(), Class::Tag);
        assert_eq!(send(PROC_NULL, 0), Ok(()));
        assert_eq!(world.receive(&Buffer::EMPTY, PROC_NULL, 0).status, Status::FROM_PROC_NULL);
    });
}

#[test]
fn a_claimed_message_is_hidden_from_other_receives() {
    run(2, |world| {
        if world.rank() == 0 {
            return [1u32, 2].iter().for_each(|n| world.send(&out(n), 1, 5, Standard).unwrap());
        }
        assert_eq!(world.probe(ANY_SOURCE, ANY_TAG).unwrap().size, 4);
        let (message, status) = world.claim(0, ANY_TAG).unwrap();
        let (mut first, mut second) = (0u32, 0u32);
        world.receive(&into(&mut second), 0, 5).into_result().unwrap();
        assert_eq!(world.try_probe(0, 5), Ok(None));
        assert_eq!(message.start_receive(&into(&mut first)).unwrap().wait().status, status);
        assert_eq!((first, second), (1, 2));
    });
}

#[test]
fn only_what_is_unmatched_can_be_cancelled() {
    run(2, |world| {
        let (other, long, mut got) = (1 - world.rank(), pattern(LONG, 0), vec![0u8; LONG]);
        let unmatched = [
            world.start_receive(&into(&mut got[..]), other, 1).unwrap(),
            world.start_send(&out(&long[..]), other, 2, Standard).unwrap(),
            world.start_send(&out(&long[..]), other, 2, Standard).unwrap(),
        ];
        unmatched.iter().for_each(|request| request.cancel().unwrap());
        assert_eq!(unmatched.map(|request| request.wait().status.cancelled), [true; 3]);
        synchronize(&world);
        assert_eq!(world.try_probe(other, 2), Ok(None));

        let receive = world.start_receive(&into(&mut got[..]), other, 3).unwrap();
        synchronize(&world);
        let send = world.start_send(&out(&long[..]), other, 3, Standard).unwrap();
        synchronize(&world);
        let matched = [receive, send];
        matched.iter().for_each(|request| request.cancel().unwrap());
        assert_eq!(matched.map(|request| request.wait().status.cancelled), [false; 2]);
        assert_eq!(got, long);
    });
}

#[test]
fn an_exchange_in_place_swaps_long_messages() {
    run(2, |world| {
        let (other, mut bytes) = (1 - world.rank(), pattern(LONG, world.rank() as usize));
        let request = world.start_exchange(&into(&mut bytes[..]), (other, 0), None, (other, 0));
        assert_eq!(request.unwrap().wait().status.source, other);
        assert_eq!(bytes, pattern(LONG, other as usize));
    });
}

#[test]
fn buffered_sends_hold_their_room_until_they_have_gone() {
    run(2, |world| {
        let (other, pool) = (1 - world.rank(), SendPool::new(world.mpi(), Some(LONG + 512)));
        let send = || world.send_buffered(&pool, &out(&pattern(LONG, 0)[..]), other, 0);
        send().unwrap();
        assert_eq!(send().unwrap_err().class(), Class::Buffer);
        let mut flush = pool.flush();
        assert!(!flush.test().unwrap());
        synchronize(&world);
        let mut got = vec![0u8; LONG];
        world.receive(&into(&mut got[..]), other, 0).into_result().unwrap();
        flush.wait().into_result().unwrap();
        send().unwrap();
        world.receive(&into(&mut got[..]), other, 0).into_result().unwrap();
        assert_eq!(got, pattern(LONG, 0));
    });
}

#[test]
fn partitioned_operations_pair_in_the_order_that_they_were_made() {
    run(2, |world| {
        let mut data = [[0u32; 2]; 2];
        let buffers = data.each_mut().map(into);
        if world.rank() == 1 {
            let receives = buffers.map(|buffer| world.partitioned_receive(buffer, 0, 4).unwrap());
            for _ in 0..2 {
                let requests = receives.each_ref().map(|receive| receive.start());
                assert_eq!(requests.map(|request| request.wait().status.tag), [4, 4]);
            }
            return assert_eq!(data, [[1, 1], [2, 2]]);
        }
        buffers.iter().zip([1u8, 2]).for_each(|(it, n)| it.write(0, &[n, 0, 0, 0, n, 0, 0, 0]));
        let sends = buffers.map(|buffer| world.partitioned_send(buffer, 2, 1, 4).unwrap());
        for send in sends.iter().rev().cycle().take(4) {
            let mut request = send.start();
            send.mark_ready(1).unwrap();
            assert!(send.mark_ready(1).is_err() && send.mark_ready(2).is_err());
            assert!(!request.test().unwrap());
            send.mark_ready(0).unwrap();
            request.wait().into_result().unwrap();
        }
    });
}

#[test]
fn threads_exchange_and_make_communicators_concurrently() {
    Job { threads: ThreadLevel::Multiple, ..Job::of(2) }.run(|world| {
        let parents = [(); 4].map(|()| world.duplicate().unwrap());
        thread::scope(|scope| {
            for (seed, parent) in parents.iter().enumerate() {
                scope.spawn(move || {
                    for len in [8, 600, LONG].repeat(10) {
                        let (comm, mut got) = (parent.duplicate().unwrap(), vec![0u8; len]);
                        let (other, sent) = ((1 - comm.rank(), 0), pattern(len, seed));
                        comm.exchange(&out(&sent[..]), other, &into(&mut got[..]), other);
                        assert_eq!(got, sent);
                    }
                });
            }
        });
    });
}

#[test]
fn cancelling_sends_that_have_not_left_keeps_the_others_in_order() {
    run(1, |world| {
        let numbers: Vec<u32> = (0..100).collect();
        let start = |number| world.start_send(&out(number), 0, 0, Synchronous).unwrap();
        // The transport takes the first few. The last ones are cancelled, and others take their places.
        let mut sends: Vec<_> = numbers[..70].iter().map(start).collect();
        let is_cancelled = |number: usize| number % 3 == 1 || (60..70).contains(&number);
        (0..70).filter(|&it| is_cancelled(it)).for_each(|it| sends[it].cancel().unwrap());
        sends.extend(numbers[70..].iter().map(start));
        (70..100).rev().filter(|&it| is_cancelled(it)).for_each(|it| sends[it].cancel().unwrap());
        let (cancelled, kept): (Vec<_>, Vec<_>) =
            sends.into_iter().enumerate().partition(|&(number, _)| is_cancelled(number));
        assert!(cancelled.into_iter().all(|(_, send)| send.wait().status.cancelled));
        for (number, send) in kept {
            let mut got = 0u32;
            world.receive(&into(&mut got), 0, 0).into_result().unwrap();
            assert_eq!((got as usize, send.wait().status.cancelled), (number, false));
        }
    });
}

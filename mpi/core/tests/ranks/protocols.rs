//! The PML's protocols: credit, RDMA, garbled fragments, and a BTL that fails.

use std::sync::Barrier;
use std::sync::atomic::Ordering;

use k2mpi_core::Mode::Standard;
use k2mpi_core::datatype::Constructor;
use k2mpi_core::{Buffer, Class, Datatype, Peer};

use crate::job::{Job, into, out, pattern};
use crate::point_to_point::synchronize;

fn little_credit() -> Job {
    let mut job = Job::of(2);
    job.config.unexpected_limit = 16 << 10;
    job
}

#[test]
fn a_sender_out_of_credit_falls_back_to_rendezvous() {
    little_credit().run(|world| {
        if world.rank() == 1 {
            synchronize(&world);
            synchronize(&world);
            return (0..200u32).for_each(|count| {
                let mut got = [0u32; 50];
                world.receive(&into(&mut got), 0, 1).into_result().unwrap();
                assert_eq!(got, [count; 50]);
            });
        }
        let messages: Vec<_> = (0..200u32).map(|count| [count; 50]).collect();
        let start = |message| world.start_send(&out(message), 1, 1, Standard).unwrap();
        let mut sends: Vec<_> = messages.iter().map(start).collect();
        synchronize(&world);
        let gone = sends.iter_mut().filter_map(|send| send.completion()).count();
        assert!(gone > 0 && gone * 200 <= 8 << 10, "{gone} messages were eager");
        synchronize(&world);
        sends.into_iter().for_each(|send| assert_eq!(send.wait().error, None));
    });
}

#[test]
fn credit_comes_back_as_messages_are_matched() {
    little_credit().run(|world| {
        let other = 1 - world.rank();
        // Both send before they receive, which only works for as long as the sends are eager.
        for count in 0..500u32 {
            world.send(&out(&[count; 50]), other, 0, Standard).unwrap();
            let mut got = [0u32; 50];
            world.receive(&into(&mut got), other, 0).into_result().unwrap();
            assert_eq!(got, [count; 50]);
        }
    });
}

#[test]
fn a_peer_that_always_has_a_message_waiting_cannot_keep_a_rank_from_progress() {
    let both_have_started = Barrier::new(2);
    Job::of(2).run_with_wires(|world, wires| {
        both_have_started.wait();
        if world.rank() == 1 {
            return world.send(&out(&7u8), 0, 0, Standard).unwrap();
        }
        wires.flooded.store(true, Ordering::SeqCst);
        let mut got = [0u8];
        for _ in 0..1000 {
            // As `MPI_Recv` does it.
            if world.try_receive(&mut got, 1, 0).is_none() {
                world.receive(&into(&mut got), 1, 0).into_result().unwrap();
                break;
            }
        }
        assert_eq!(got, [7]);
    });
}

#[test]
fn a_peer_out_of_reach_is_named_and_others_still_work() {
    Job { apart: Some([0, 2]), ..Job::of(3) }.run(|world| {
        if world.rank() == 0 {
            let error = world.send(&Buffer::EMPTY, 2, 0, Standard).unwrap_err();
            let named = "rank 2 on node1 is unreachable from rank 0 on node0";
            assert!(error.to_string().starts_with(named), "{error}");
            assert_eq!(world.receive(&Buffer::EMPTY, 2, 0).error, Some(error));
        }
        if world.rank() < 2 {
            synchronize(&world);
        }
    });
}

#[test]
fn after_a_link_fails_every_call_gives_its_error() {
    Job::of(2).run_with_wires(|world, wires| {
        let other = 1 - world.rank();
        let waiting = world.start_receive(&Buffer::EMPTY, other, 0).unwrap();
        wires.cut();
        let error = waiting.wait().error.unwrap();
        assert_eq!(error.to_string(), "the wire is cut");
        assert_eq!(world.send(&Buffer::EMPTY, other, 0, Standard), Err(error.clone()));
        assert_eq!(world.mpi().finalize(), Err(error));
    });
}

#[test]
fn a_fragment_that_fits_no_operation_is_an_error() {
    let words =
        |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let (data, cts, cancel_ack) = (3, 4, 7);
    for fragment in
        [&[0][..], &[data, 0, 1], &[data, u32::MAX, 1], &[cts, 0, 0], &[cancel_ack, 9, 0]]
    {
        Job::of(2).run_with_wires(|world, wires| {
            if world.rank() == 0 {
                wires.inject(Peer(1), Peer(0), words(fragment));
                let error = world.receive(&into(&mut 0u32), 1, 0).error.unwrap();
                assert_eq!(error.class(), Class::Intern, "{fragment:?}");
            }
        });
    }
}

#[test]
fn a_long_message_goes_by_rdma_unless_its_receive_is_too_short() {
    const LEN: usize = 4000;
    Job { direct: true, ..Job::of(2) }.run_with_wires(|world, wires| {
        let vector =
            Constructor::Vector { count: LEN as i64, length: 1, stride: 2, of: Datatype::BYTE };
        let every_other = Datatype::new(vector).unwrap();
        for (round, room) in [LEN, LEN + 1, LEN - 1].into_iter().enumerate() {
            if world.rank() == 0 {
                let mut spread: Vec<_> =
                    pattern(LEN, round).into_iter().flat_map(|it| [it, 0]).collect();
                // SAFETY: the send ends before the bytes are dropped.
                let buffer = unsafe { Buffer::typed(spread.as_mut_ptr(), 1, &every_other) };
                world.send(&buffer.unwrap(), 1, 0, Standard).unwrap();
            } else {
                let mut got = vec![0u8; room];
                let end = world.receive(&into(&mut got[..]), 0, 0);
                assert_eq!(
                    (end.status.size, end.error.is_some()),
                    (room.min(LEN) as u64, room < LEN)
                );
                assert_eq!(got[..LEN - 1], pattern(LEN - 1, round));
            }
        }
        world.mpi().finalize().unwrap();
        assert_eq!(wires.bytes_put.load(Ordering::SeqCst), 2 * LEN);
    });
}

#[test]
fn a_tiny_message_is_received_without_a_round_trip_though_its_sender_is_out_of_credit() {
    let sender_is_away = Barrier::new(2);
    little_credit().run(|world| {
        if world.rank() == 1 {
            synchronize(&world);
            sender_is_away.wait();
            let mut got = [0u32; 200];
            let start = |word| world.start_receive(&into(word), 0, 1).unwrap();
            let mut receives: Vec<_> = got.iter_mut().map(start).collect();
            let complete = receives.iter_mut().filter_map(|it| it.completion()).count();
            sender_is_away.wait();
            receives.into_iter().for_each(|receive| assert_eq!(receive.wait().error, None));
            assert_eq!(complete, 200);
            return assert!(got.into_iter().eq(0..200));
        }
        let words: Vec<u32> = (0..200).collect();
        let start = |word| world.start_send(&out(word), 1, 1, Standard).unwrap();
        let mut sends: Vec<_> = words.iter().map(start).collect();
        synchronize(&world);
        // Those without credit still wait, so a sender cannot run ahead for ever.
        assert!(sends[199].completion().is_none());
        sender_is_away.wait();
        sender_is_away.wait();
        sends.into_iter().for_each(|send| assert_eq!(send.wait().error, None));
    });
}

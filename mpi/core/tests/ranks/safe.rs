//! The safe API's data, messages and requests.

use k2mpi_core::safe::*;
use k2mpi_core::{Class, Datatype, Likeness, Result, ThreadLevel, element};

use crate::job::{EAGER_LIMIT, Job};

/// Runs `program` on the world communicator of each of `ranks`.
pub fn run(ranks: u32, program: impl Fn(Communicator) -> Result<()> + Sync) {
    run_job(&Job::of(ranks), program);
}

pub fn run_job(job: &Job, program: impl Fn(Communicator) -> Result<()> + Sync) {
    // SAFETY: each rank has one thread.
    job.run(|world| program(unsafe { Process::new(world.mpi()) }.world()).unwrap());
}

pub fn class<T>(result: Result<T>) -> Option<Class> {
    result.err().map(|error| error.class())
}

element! {
    #[derive(Clone, Copy, Debug, PartialEq)]
    struct Particle {
        species: u8,
        position: [f64; 3],
        nearest: Located<i16>,
    }
}

#[test]
fn structs_travel_without_their_padding() {
    let particle = |n: u8| Particle {
        species: n,
        position: [n.into(); 3],
        nearest: Located { value: -1, index: n.into() },
    };
    let particles: Vec<_> = (0..200).map(particle).collect();
    run(2, |world| {
        if world.rank() == 0 {
            return world.send(&particles, 1, 7);
        }
        let (received, status) = world.receive_vec::<Particle>(Any, Any)?;
        assert_eq!((status.source(), status.tag(), status.size()), (Some(0), Some(7), 200 * 31));
        assert_eq!(received, particles);
        Ok(())
    });
}

#[test]
fn a_layout_picks_elements_and_stays_within_its_slice() {
    run(1, |world| {
        let (matrix, mut picked): (Vec<i32>, _) = ((0..12).collect(), [0; 6]);
        let columns = Layout::element().strided(3, 1, 4)?.with_extent(1)?;
        world.run(Call::exchange(columns.of(&matrix[2..]).times(2), 0, &mut picked, 0, 0))?;
        assert_eq!(picked, [2, 6, 10, 3, 7, 11]);

        let error = world.send(columns.of(&matrix[3..]).times(2), 0, 0).unwrap_err();
        assert_eq!(error.to_string(), "the layout covers bytes 0 to 40, but the slice has 36");
        let endless = columns.of(&matrix).times(usize::MAX);
        assert_eq!(class(world.send(endless, 0, 0)), Some(Class::Buffer));
        assert_eq!(class(Layout::<Particle>::from_datatype(Datatype::BYTE)), Some(Class::Type));
        Ok(())
    });
}

#[test]
fn a_scope_waits_for_a_leaked_request() {
    run(2, |world| {
        let other = 1 - world.rank();
        let (mine, mut theirs) = (vec![other as u8; 9 * EAGER_LIMIT], vec![9u8; 9 * EAGER_LIMIT]);
        scope(|scope| {
            let _ = std::mem::ManuallyDrop::new(world.start(scope, Call::send(&mine, other, 0))?);
            world.start(scope, Call::receive(&mut theirs, other, 0)).map(|_| ())
        })?;
        assert!(theirs.iter().all(|&byte| usize::from(byte) == world.rank()));
        Ok(())
    });
}

#[test]
fn a_scope_drops_its_value_only_when_every_operation_has_ended() {
    struct PanicsOnDrop;
    impl Drop for PanicsOnDrop {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new(()));
        }
    }
    run(2, |world| {
        let (mut short, mut late) = (0u8, vec![0u8; 9 * EAGER_LIMIT]);
        if world.rank() == 1 {
            // The second cannot leave until the first, which is too long, has failed.
            world.run(Call::send_synchronous(&[1u8; 2], 0, 0))?;
            return world.send(&vec![7u8; late.len()], 0, 1);
        }
        let unwound = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            scope(|scope| {
                world.start(scope, Call::receive(&mut short, 1, 0))?;
                world.start(scope, Call::receive(&mut late, 1, 1))?;
                Ok(PanicsOnDrop)
            })
        }));
        assert!(unwound.is_err() && late.iter().all(|&byte| byte == 7));
        Ok(())
    });
}

#[test]
fn an_exchange_between_parts_that_overlap_sends_from_a_copy() {
    run(2, |world| {
        let (other, len) = (1 - world.rank(), 9 * EAGER_LIMIT);
        let initial = |rank| Vec::from_iter((0..len + 5).map(|at| 2 * at + rank));
        let (mut cells, part) = (initial(world.rank()), Layout::element().repeated(len)?);
        world.run(Call::exchange_within(&mut cells, &part, (0, other), (5, other), 0))?;
        assert!(cells[5..] == initial(other)[..len]);
        Ok(())
    });
}

#[test]
fn a_packed_struct_is_an_element() {
    element! {
        #[derive(Clone, Copy)]
        #[repr(C, packed)]
        struct Sample { kind: u8, value: f64 }
    }
    assert_eq!((Sample::datatype().size(), Sample::datatype().extent()), (9, 9));
}

#[test]
fn a_scope_that_fails_cancels_its_receives() {
    run(1, |world| {
        let mut value = 0u32;
        let failed = scope(|scope| {
            world.start(scope, Call::receive(&mut value, Any, Any))?;
            world.send(&1u32, 5, 0)
        });
        assert_eq!(class(failed), Some(Class::Rank));
        world.send_buffered(&2u32, 0, 3)?;
        assert_eq!((world.receive_vec::<u32>(0, 3)?.0, value), (vec![2], 0));
        Ok(())
    });
}

#[test]
fn a_finished_receive_gives_its_buffer_back() {
    run(4, |world| {
        if world.rank() > 0 {
            return world.send(&[world.rank(); 2], 0, 0);
        }
        let (mut slots, mut sum) = ([[0usize; 2]; 3], 0);
        scope(|scope| {
            let start = |(slot, from)| world.start_receive(scope, slot, from, 0);
            let mut requests = slots.iter_mut().zip(1..4).map(start).collect::<Result<_>>()?;
            while let Some((_, Finished { status, data })) = Request::wait_any(&mut requests)? {
                assert_eq!(status.source(), Some(data[1]));
                sum += data[0];
            }
            Ok(())
        })?;
        assert_eq!(sum, 6);
        Ok(())
    });
}

#[test]
fn mistakes_are_errors() {
    run(1, |world| {
        assert_eq!(class(world.send(&0u8, usize::MAX - 2, 0)), Some(Class::Rank));
        assert_eq!(class(world.try_probe(0, -2)), Some(Class::Tag));
        assert_eq!(class(world.send(InPlace, 0, 0)), Some(Class::Buffer));
        assert_eq!(class(world.allreduce(1.0f32, Op::BitOr)), Some(Class::Op));
        assert_eq!(class(world.run(Call::scan(&[1u8; 2], &mut [0], Op::Sum))), Some(Class::Count));
        world.send_buffered(&[0u8; 3], 0, 0)?;
        assert_eq!(class(world.receive_vec::<u16>(0, 0)), Some(Class::Type));
        world.send_buffered(&[0u8; 3], 0, 0)?;
        assert_eq!(class(world.receive(&mut 0u16, 0, 0)), Some(Class::Truncate));
        assert_eq!(world.receive(&mut 0u16, None, 0)?.source(), None);
        Ok(())
    });
}

#[test]
fn threads_fill_the_partitions_of_a_send() {
    Job { threads: ThreadLevel::Multiple, ..Job::of(2) }.run(|world| {
        // SAFETY: the job is at the highest level.
        let world = unsafe { Process::<AnyThread>::new(world.mpi()) }.world();
        let mut data = [0usize; 6];
        if world.rank() == 1 {
            let mut receive = world.partitioned_receive(&mut data, 0, 4).unwrap();
            for round in 0..2 {
                receive.run().unwrap();
                assert_eq!(receive.buffers().1, [0, 0, 1, 1, 2, 2].map(|part| part + round));
            }
            return;
        }
        let mut send = world.partitioned_send(&mut data, 3, 1, 4).unwrap();
        for round in 0..2 {
            let sent = scope(|scope| {
                let (request, partitions) = send.start(scope);
                std::thread::scope(|threads| {
                    for (mut partition, value) in partitions.into_iter().zip(round..) {
                        threads.spawn(move || partition.data().fill(value));
                    }
                });
                request.wait()
            });
            sent.unwrap();
        }
    });
}

#[test]
fn groups_make_communicators() {
    run(4, |world| {
        let odd = world.group().exclude([0, 2])?;
        assert_eq!(odd.translate(1, &world.group())?, Some(3));
        let members = world.create(&odd)?.map(|comm| comm.allgather(world.rank())).transpose()?;
        assert_eq!(members, (world.rank() % 2 == 1).then(|| vec![1, 3]));
        let copy = scope(|scope| world.start_duplicate(scope).wait())?.data;
        assert_eq!(copy.compare(&world), Likeness::Congruent);
        copy.barrier()
    });
}

#[test]
fn packed_data_comes_back() -> Result<()> {
    let (mut packed, mut small, mut pair) = (Vec::new(), 0u8, [0i16; 2]);
    pack(&7u8, &mut packed)?;
    pack_external(&[-2i16, 3], &mut packed)?;
    assert_eq!(packed, [7, 0xff, 0xfe, 0, 3]);
    assert!(unpack_external(unpack(&packed, &mut small)?, &mut pair)?.is_empty());
    reduce_local(&[10, 20], &mut pair, Op::Sum)?;
    assert_eq!((small, pair), (7, [8, 23]));
    Ok(())
}

#[test]
fn a_window_is_reached_in_each_kind_of_epoch() {
    run(3, |world| {
        let (rank, mut window) = (world.rank(), world.window::<usize>(6)?);
        let (next, previous, mine) = ((rank + 1) % 3, (rank + 2) % 3, [rank, 10 + rank]);
        let ends = Layout::element().strided(2, 1, 4)?;
        window.fence(|epoch| epoch.put(&mine, (next, 0, &ends)))?;
        let only = |rank| world.group().include([rank]);
        window.among(&only(previous)?, &only(next)?, |epoch| {
            epoch.accumulate(&mine, Op::Sum, (next, 0))
        })?;
        let mut own = [9usize; 5];
        window.lock(rank, LockKind::Exclusive, |epoch| epoch.get(&mut own, (rank, 0)))?;
        assert_eq!(own, [2 * previous, 10 + previous, 0, 0, 10 + previous]);

        let ticket = window.lock_all(|epoch| epoch.fetch(1, Op::Sum, (0, 5)))?;
        assert_eq!(world.allreduce(1 << ticket, Op::Sum)?, 7);
        let former = window.lock_all(|epoch| epoch.compare_and_swap(3, 8, (0, 5)))?;
        assert_eq!(world.allreduce(former, Op::Sum)?, 3 + 8 + 8);
        let beyond = window.fence(|epoch| epoch.put(&mine, (next, 5)));
        assert_eq!(class(beyond), Some(Class::RmaRange));

        let mut solo = world.split(Some(rank as i32), 0)?.unwrap().window::<u8>(1)?;
        assert!(solo.among(&only(rank)?, &only(next)?, |_| Ok(())).is_err());
        solo.free()?;
        window.free()
    });
}

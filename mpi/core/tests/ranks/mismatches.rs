//! Collectives in which one rank makes a different call from the rest, or in which a link is
//! missing. Whatever else happens, a call that succeeds must have the right result.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use k2mpi_core::coll::{Algorithm, Blocks, Collective, Family, Tuning};
use k2mpi_core::{Buffer, Class, Comm, Config, Datatype, Mode, Op, Reduction, Result};

use crate::job::{Job, into, out};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Barrier,
    Bcast(usize),
    Gather(usize),
    Reduce(usize),
    Sum,
    Max,
    /// A sum of the same bytes as floating-point numbers.
    RealSum,
    Scan,
    Allgather,
}

/// A kind of call, and the words that each rank gives.
type Call = (Kind, usize);

fn operand(rank: usize, count: usize) -> Vec<u32> {
    (1..=count as u32).map(|index| index << 8 | 1 << rank).collect()
}

fn run(comm: &Comm, call: &Collective, blocking: bool) -> Result<()> {
    // SAFETY: the buffers of every call here are apart, and outlive it.
    unsafe {
        match blocking {
            true => comm.collective(call),
            false => comm.start_collective(call)?.wait().into_result().map(drop),
        }
    }
}

/// Makes the call. Panics if it succeeds with a result that is not what all ranks' operands give.
fn make(comm: &Comm, (kind, count): Call, blocking: bool) -> Result<()> {
    let (rank, size) = (comm.rank() as usize, comm.size() as usize);
    let fold = |ranks: usize, op: fn(u32, u32) -> u32| {
        let pairwise = |a: Vec<u32>, b| a.into_iter().zip(b).map(|(a, b)| op(a, b)).collect();
        (0..ranks).map(|rank| operand(rank, count)).reduce(pairwise).unwrap()
    };
    let sum = |ranks| fold(ranks, u32::wrapping_add);
    let all = || (0..size).flat_map(|rank| operand(rank, count)).collect();
    let expected = match kind {
        Kind::Bcast(root) => operand(root, count),
        Kind::Gather(root) if root == rank => all(),
        Kind::Reduce(root) if root == rank => sum(size),
        Kind::Barrier | Kind::Gather(_) | Kind::Reduce(_) => Vec::new(),
        Kind::Sum => sum(size),
        Kind::Max => fold(size, u32::max),
        Kind::RealSum => vec![u32::MAX; count],
        Kind::Scan => sum(rank + 1),
        Kind::Allgather => all(),
    };
    let own = operand(rank, count);
    let mut result = if kind == Kind::Bcast(rank) { own.clone() } else { vec![0; expected.len()] };
    let (send, recv) = (Some(out(&own[..])), into(&mut result[..]));
    let op = if kind == Kind::Max { Op::MAX } else { Op::SUM };
    let datatype = if kind == Kind::RealSum { Datatype::FLOAT } else { Datatype::UINT32_T };
    let reduction = Reduction::new(&op, &datatype)?;
    let call = match kind {
        Kind::Barrier => Collective::Barrier,
        Kind::Bcast(root) => Collective::Bcast { data: recv, root: root.into(), is_exact: true },
        Kind::Gather(root) => {
            Collective::Gather { send, recv: Blocks::Even(recv), root: root.into() }
        }
        Kind::Reduce(root) => Collective::Reduce { send, recv, reduction, root: root.into() },
        Kind::Sum | Kind::Max | Kind::RealSum => Collective::Allreduce { send, recv, reduction },
        Kind::Scan => Collective::Scan { send, recv, reduction },
        Kind::Allgather => Collective::Allgather { send, recv: Blocks::Even(recv) },
    };
    run(comm, &call, blocking)?;
    assert!(result == expected, "rank {rank} succeeded in {kind:?} of {count} with wrong data");
    Ok(())
}

/// Runs `program` once the ranks of each node share memory, and then cuts all links to end any
/// hang. On a slow machine the cut may come early, which only makes the test check less.
fn until_hung(job: &Job, program: impl Fn(&Comm) + Sync) {
    let (ended, ready) = (AtomicUsize::new(0), Barrier::new(job.ranks as usize));
    job.run_with_wires(|world, wires| {
        make(&world, (Kind::Sum, 1), true).unwrap();
        ready.wait();
        let start = Instant::now();
        let is_running = || ended.load(SeqCst) < job.ranks as usize;
        let is_early = || start.elapsed() < Duration::from_millis(40);
        thread::scope(|scope| {
            scope.spawn(|| {
                while is_running() && is_early() {
                    thread::sleep(Duration::from_millis(1));
                }
                wires.cut();
            });
            program(&world);
            ended.fetch_add(1, SeqCst);
            while is_running() && world.mpi().poll().is_ok() {}
        });
    });
}

/// Placements that run all in shared memory, all by messages, and hierarchically.
fn layouts() -> [Job; 3] {
    [4, 1, 2].map(|ranks_per_node| Job { ranks_per_node, ..Job::of(4) })
}

fn check_pairs(blocking: bool) {
    use Kind::*;
    let pairs = [
        (Sum, Barrier),
        (Sum, Max),
        (Sum, RealSum),
        (Sum, Scan),
        (Sum, Allgather),
        (Reduce(0), Bcast(2)),
        (Bcast(0), Reduce(0)),
        (Bcast(0), Bcast(2)),
        (Bcast(0), Bcast(3)),
        (Reduce(0), Reduce(1)),
        (Gather(0), Reduce(0)),
    ];
    for job in layouts() {
        for (usual, odd) in pairs {
            for count in [1, 600] {
                until_hung(&job, |world| {
                    let kind = if world.rank() == 2 { odd } else { usual };
                    let _ = make(world, (kind, count), blocking);
                    // What the mismatch has left behind must not spoil the next call either.
                    let _ = make(world, (usual, count + 1), blocking);
                });
            }
        }
    }
}

#[test]
fn blocking_calls_that_differ_give_no_wrong_data() {
    check_pairs(true);
}

#[test]
fn started_calls_that_differ_give_no_wrong_data() {
    check_pairs(false);
}

#[test]
fn a_rank_with_another_count_passes_no_wrong_data_on() {
    use Kind::*;
    let forced = |family, algorithm| Tuning::from_iter([(family, algorithm)]);
    let cases = [
        (Tuning::default(), Sum, [2, 1]),
        (Tuning::default(), Scan, [2, 1]),
        (Tuning::default(), Allgather, [2, 1]),
        (Tuning::default(), Reduce(0), [600, 599]),
        (forced(Family::Bcast, Algorithm::Tree), Bcast(0), [2, 3]),
        (forced(Family::Allreduce, Algorithm::Ring), Sum, [4, 3]),
    ];
    for (collectives, kind, [usual, odd]) in cases {
        for mut job in layouts() {
            job.config.collectives = collectives;
            for blocking in [true, false] {
                until_hung(&job, |world| {
                    let count = if world.rank() == 2 { odd } else { usual };
                    let _ = make(world, (kind, count), blocking);
                });
            }
        }
    }
}

#[test]
fn a_rank_that_has_left_a_call_out_is_not_taken_for_one_that_is_in_it() {
    until_hung(&layouts()[0], |world| {
        // The gather goes by messages, so in shared memory rank 2 is a call behind.
        if world.rank() == 2 {
            let _ = make(world, (Kind::Gather(0), 1), true);
        }
        assert!(make(world, (Kind::Sum, 1), true).is_err());
    });
}

#[test]
fn blocking_allreduces_that_differ_fail_at_both_ranks_and_the_next_works() {
    for (ranks_per_node, count) in [(1, 1), (1, 600), (2, 1), (2, 600)] {
        Job { ranks_per_node, ..Job::of(2) }.run(|world| {
            let kind = if world.rank() == 0 { Kind::Sum } else { Kind::Max };
            assert_eq!(make(&world, (kind, count), true).unwrap_err().class(), Class::NotSame);
            make(&world, (Kind::Sum, count), true).unwrap();
        });
    }
}

#[test]
fn a_call_that_has_lost_a_peer_returns_and_its_buffer_is_not_written_later() {
    for blocking in [true, false] {
        let step = Barrier::new(3);
        Job { ranks_per_node: 1, direct: true, ..Job::of(3) }.run_with_wires(|world, wires| {
            let (own, mut all) = (operand(world.rank() as usize, 5_000), vec![0u32; 15_000]);
            let (send, recv) = (Some(out(&own[..])), Blocks::Even(into(&mut all[..])));
            let gather = Collective::Gather { send, recv, root: 0.into() };
            if world.rank() == 0 {
                wires.sever(0, 1);
                let error = run(&world, &gather, blocking).unwrap_err();
                assert_eq!(error.to_string(), "rank 1 is cut off");
                all.fill(7);
            }
            // Rank 2 comes only now, and must not be left waiting either.
            step.wait();
            if world.rank() == 2 {
                run(&world, &gather, blocking).unwrap();
                world.send(&Buffer::EMPTY, 0, 0, Mode::Standard).unwrap();
            } else if world.rank() == 0 {
                world.receive(&Buffer::EMPTY, 2, 0).into_result().unwrap();
                assert!(all.iter().all(|&word| word == 7));
            }
        });
    }
}

#[test]
fn in_shared_memory_a_rank_that_loses_its_peer_fails_and_so_do_those_that_wait_for_it() {
    let step = Barrier::new(3);
    Job { ranks_per_node: 3, ..Job::of(3) }.run_with_wires(|world, wires| {
        make(&world, (Kind::Sum, 1), true).unwrap();
        step.wait();
        if world.rank() == 0 {
            wires.sever(0, 2);
        }
        // Rank 2 makes no call. The broadcast is longer than the staging area, so its root waits for it.
        if world.rank() != 2 {
            assert!(make(&world, (Kind::Bcast(0), 100_000), true).is_err());
            assert!(make(&world, (Kind::Bcast(0), 1), true).is_err());
        }
        // The loss brings a warning, which is not this test's concern.
        wires.warnings.lock().unwrap().clear();
    });
}

#[test]
fn without_a_link_a_call_fails_at_every_rank_that_needs_it() {
    let collectives = Tuning::from_iter([(Family::Allreduce, Algorithm::Ring)]);
    let config = Config { collectives, ..Config::default() };
    Job { config, apart: Some([0, 1]), ranks_per_node: 1, ..Job::of(4) }.run(|world| {
        for blocking in [true, false] {
            for count in [4, 6_000] {
                assert!(make(&world, (Kind::Sum, count), blocking).is_err());
            }
        }
        assert!(world.duplicate().is_err());
    });
}

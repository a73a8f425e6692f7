//! Collectives and topologies on the engine. Each algorithm is checked in the `schedules` tests.

use k2mpi_core::safe::*;
use k2mpi_core::topology::{Adjacency, Axis, Cartesian, Edge, Neighbor, Topology};
use k2mpi_core::{Class, Config};

use crate::job::{EAGER_LIMIT, Job};
use crate::safe::{class, run, run_job};

#[test]
fn blocking_collectives_agree_with_arithmetic() {
    run(5, |world| {
        let rank = world.rank();
        assert_eq!(world.gather(rank, 3)?, (rank == 3).then(|| vec![0, 1, 2, 3, 4]));
        assert_eq!(world.reduce([rank, 1], Op::Sum, 4)?, (rank == 4).then_some([10, 5]));
        assert_eq!(world.scan(rank, Op::Sum)?, rank * (rank + 1) / 2);
        let bid = Located { value: (rank % 3) as f64, index: rank as i32 };
        assert_eq!(world.allreduce(bid, Op::MaxLoc)?, Located { value: 2.0, index: 2 });
        let digits = Operator::ordered(|[a, m]: [usize; 2], [b, n]| [a * n + b, m * n]);
        assert_eq!(world.allreduce([rank + 1, 10], &digits)?[0], 12345);

        let mut long: Vec<_> = (0..9 * EAGER_LIMIT).map(|i| i + rank).collect();
        world.run(Call::allreduce(InPlace, &mut long, Op::Sum))?;
        assert!(long.iter().enumerate().all(|(i, &sum)| sum == 5 * i + 10));

        let mut lists: Vec<_> = (0..5).map(|length| vec![0usize; length]).collect();
        world.run(Call::allgather(&vec![rank; rank], Varied(lists.iter_mut())))?;
        assert_eq!(lists.concat(), [1, 2, 2, 3, 3, 3, 4, 4, 4, 4]);
        Ok(())
    });
}

#[test]
fn started_collectives_overlap_each_other_and_messages() {
    run(3, |world| {
        let rank = world.rank();
        let (mut sums, mut swapped) = (vec![rank; 2 * EAGER_LIMIT], [rank; 3]);
        scope(|scope| {
            // Rank 0 starts nothing until rank 1 has, and has then gone on to send.
            if rank == 0 {
                world.receive(&mut 0u8, 1, 0)?;
            }
            let first = world.start(scope, Call::allreduce(InPlace, &mut sums, Op::Sum))?;
            let second = world.start(scope, Call::alltoall(InPlace, &mut swapped))?;
            world.send(&0u8, (rank == 1).then_some(0), 0)?;
            world.barrier()?;
            second.wait().and(first.wait())
        })?;
        assert_eq!((sums, swapped), (vec![3; 2 * EAGER_LIMIT], [0, 1, 2]));
        Ok(())
    });
}

#[test]
fn persistent_collectives_start_in_any_order() {
    run(3, |world| {
        let ([mut a, mut b], [mut sum, mut most]) = ([[0usize]; 2], [[0usize]; 2]);
        let mut calls = [
            world.persistent(&mut a, &mut sum, |a, sum| Call::allreduce(a, sum, Op::Sum))?,
            world.persistent(&mut b, &mut most, |b, most| Call::allreduce(b, most, Op::Max))?,
        ];
        for round in 0..4 {
            calls.iter_mut().for_each(|call| call.buffers().0[0] = round + world.rank());
            calls.rotate_left(world.rank() % 2);
            scope(|scope| calls.iter_mut().try_for_each(|call| call.start(scope).map(|_| ())))?;
            calls.rotate_left(world.rank() % 2);
            let results = calls.each_mut().map(|call| call.buffers().1[0]);
            assert_eq!(results, [3 * round + 3, round + 2]);
        }
        Ok(())
    });
}

#[test]
fn an_intercommunicator_gives_each_side_the_others_data() {
    run(5, |world| {
        let low = world.rank() < 2;
        let side = world.split(Some(low.into()), 0)?.unwrap();
        let inter = side.join(0, &world, if low { 2 } else { 0 }, 1)?;
        assert_eq!(inter.allreduce(world.rank(), Op::Sum)?, if low { 9 } else { 1 });
        let root = *[Root::Sibling, Root::Caller].get(world.rank()).unwrap_or(&Root::Rank(1));
        assert_eq!(inter.gather(world.rank(), root)?, (world.rank() == 1).then(|| vec![2, 3, 4]));
        assert_eq!(class(inter.scan(1, Op::Sum)), Some(Class::Comm));
        inter.barrier()
    });
}

#[test]
fn a_wrong_count_fails_there_and_the_collective_still_ends_everywhere() {
    run(6, |world| {
        for (len, expected) in [(2, Class::Truncate), (4, Class::Count)] {
            let mut data = vec![0u8; if world.rank() == 5 { len } else { 3 }];
            let failure = class(world.broadcast(&mut data, 0));
            assert_eq!(failure, (world.rank() == 5).then_some(expected));
        }
        let failure = class(world.run(Call::gather(&[0u8; 2], &mut [0u8; 6], 1)));
        assert_eq!(failure, (world.rank() == 1).then_some(Class::Truncate));
        world.barrier()
    });
}

#[test]
fn a_tree_refuses_overstated_blocks_and_does_not_misplace_them() {
    run(9, |world| {
        let scatter = class(world.run(Call::scatter(&[0u8; 9], &mut [0u8; 2], 0)));
        assert!(world.rank() != 4 || scatter == Some(Class::Count));
        let gather = class(world.run(Call::gather(&[0u8; 1], &mut [0u8; 18], 0)));
        assert_eq!(gather, (world.rank() == 0).then_some(Class::Count));
        world.barrier()
    });
}

#[test]
fn an_unreachable_partner_is_an_error_and_not_a_hang() {
    run_job(&Job { apart: Some([0, 1]), ..Job::of(2) }, |world| {
        assert!(world.barrier().unwrap_err().to_string().contains("unreachable"));
        assert!(scope(|scope| world.start(scope, Call::barrier()).map(|_| ())).is_err());
        Ok(())
    });
}

#[test]
fn a_grid_leaves_out_spare_ranks_and_splits_into_rows() {
    run(7, |world| {
        let axes = vec![Axis { length: 2, periodic: false }, Axis { length: 3, periodic: true }];
        let Some(grid) = world.create_cartesian(Cartesian::new(axes)?, true)? else {
            assert_eq!(world.rank(), 6);
            return Ok(());
        };
        let row = grid.duplicate()?.split_cartesian(&[false, true])?;
        let mut sides = [0usize; 2];
        row.run(Call::neighbor_allgather(&grid.rank(), &mut sides))?;
        assert_eq!((Some(sides[0]), Some(sides[1])), grid.shift(1, 1)?);
        assert_eq!(class(world.shift(0, 1)), Some(Class::Topology));
        Ok(())
    });
}

#[test]
fn reordering_puts_partners_on_one_node_only_if_the_user_asks_too() {
    for config in [Config::default(), Config { reorder: true, ..Config::default() }] {
        run_job(&Job { config: config.clone(), ..Job::of(4) }, |world| {
            let partner = vec![Neighbor { rank: world.rank() ^ 2, weight: 5 }];
            let own = Adjacency { sources: partner.clone(), destinations: partner, weighted: true };
            let pairs = world.create_adjacent(own, true)?;
            let (node, mut theirs) = (world.rank() / 2, [9usize; 2]);
            pairs.run(Call::neighbor_alltoall(&[pairs.rank(), node], &mut theirs))?;
            let unmoved = [world.rank() ^ 2, node ^ 1];
            assert_eq!(theirs, if config.reorder { [pairs.rank() ^ 2, node] } else { unmoved });
            Ok(())
        });
    }
}

#[test]
fn edges_reach_the_ranks_that_they_join() {
    run(3, |world| {
        let ring = (0..3).map(|from| Edge { from, to: (from + 1) % 3, weight: from as u32 });
        let edges: Vec<_> = ring.filter(|_| world.rank() == 1).collect();
        let comm = world.create_distributed(&edges, false)?;
        let Some(Topology::Distributed(own)) = comm.topology() else { panic!("it has no graph") };
        let (rank, previous) = (comm.rank(), (comm.rank() + 2) % 3);
        assert_eq!(own.sources, [Neighbor { rank: previous, weight: previous as u32 }]);
        assert_eq!(own.destinations, [Neighbor { rank: (rank + 1) % 3, weight: rank as u32 }]);
        Ok(())
    });
}

#[test]
fn a_cached_schedule_serves_only_the_same_call() {
    run(3, |world| {
        let (rank, mut slots) = (world.rank(), [[0usize; 2]; 5]);
        for round in 0..3 {
            // The first rounds repeat a few calls. The last makes more than the cache holds.
            for slot in &mut slots[..1 + round / 2 * 4] {
                for (op, len, expected) in
                    [(Op::Sum, 2, [3, 3]), (Op::Max, 2, [2, 1]), (Op::Max, 1, [2, 1])]
                {
                    *slot = [rank, 1];
                    world.run(Call::allreduce(InPlace, &mut slot[..len], op))?;
                    assert_eq!(*slot, expected);
                }
                for root in 0..3 {
                    *slot = [rank, round];
                    world.broadcast(&mut *slot, root)?;
                    assert_eq!(*slot, [root, round]);
                }
            }
        }
        Ok(())
    });
}

//! Collectives in a node's shared memory, alone and as a phase of hierarchical ones.

use std::sync::atomic::Ordering;

use k2mpi_core::coll::{Algorithm, Blocks, Collective, Family, Priorities, Tuning};
use k2mpi_core::datatype::Constructor;
use k2mpi_core::{Buffer, Class, Comm, Config, Datatype, Op, Reduction, Result};
use zerocopy::{FromBytes, IntoBytes};

use crate::job::{Job, into, pattern};
use crate::safe::class;

/// Counts of words for a flag, an inline slot, one chunk and many, and on the limits between them.
const COUNTS: [usize; 8] = [0, 1, 2, 3, 252, 253, 5_000, 70_001];

fn one_node(ranks: u32) -> Job {
    Job { ranks_per_node: ranks, ..Job::of(ranks) }
}

fn run(comm: &Comm, call: Collective) -> Result<()> {
    // SAFETY: every buffer here has memory of its own, and the call blocks.
    unsafe { comm.collective(&call) }
}

fn sum() -> Reduction {
    Reduction::new(&Op::SUM, &Datatype::UINT32_T).unwrap()
}

fn allreduce(comm: &Comm, words: &mut [u32]) -> Result<()> {
    run(comm, Collective::Allreduce { send: None, recv: into(words), reduction: sum() })
}

fn bcast<T: FromBytes + IntoBytes>(comm: &Comm, data: &mut [T], root: usize) -> Result<()> {
    run(comm, Collective::Bcast { data: into(data), root: root.into(), is_exact: true })
}

/// Words, which at odd ranks have a gap after each.
struct Array {
    buffer: Buffer,
    _storage: Vec<u32>,
}

impl Array {
    fn new(comm: &Comm, words: &[u32]) -> Self {
        let (extent, of) = (4 << (comm.rank() % 2), Datatype::UINT32_T);
        let datatype = Datatype::new(Constructor::Resized { lower_bound: 0, extent, of }).unwrap();
        let mut storage = vec![0; 2 * words.len()];
        // SAFETY: the storage has room for the gaps, and lives as long as the buffer.
        let buffer = unsafe { Buffer::typed(storage.as_mut_ptr().cast(), words.len(), &datatype) };
        let buffer = buffer.unwrap();
        buffer.write(0, words.as_bytes());
        Self { buffer, _storage: storage }
    }

    fn words(&self) -> Vec<u32> {
        let mut words = vec![0u32; self.buffer.size() / 4];
        self.buffer.read(0, words.as_mut_bytes());
        words
    }
}

/// The sum of the operands of `ranks`.
fn total(ranks: std::ops::Range<usize>, count: usize) -> Vec<u32> {
    let weight: u32 = ranks.map(|rank| 1 << rank).sum();
    (1..=count as u32).map(|index| index * weight).collect()
}

fn check_every_kind(comm: &Comm, count: usize, root: usize, in_place: bool) {
    let (rank, size) = (comm.rank() as usize, comm.size() as usize);
    let own = total(rank..rank + 1, count);
    let reduce = |in_place: bool, call: &dyn Fn(_, _, _) -> Collective| {
        let [send, recv] = [(); 2].map(|()| Array::new(comm, &own));
        run(comm, call((!in_place).then(|| send.buffer.clone()), recv.buffer.clone(), sum()))
            .unwrap();
        assert!(send.words() == own);
        recv.words()
    };
    use Collective::*;
    let all = reduce(in_place, &|send, recv, reduction| Allreduce { send, recv, reduction });
    assert!(all == total(0..size, count), "allreduce of {count}");
    let to_root = |send, recv, reduction| Reduce { send, recv, reduction, root: root.into() };
    let rooted = reduce(in_place && rank == root, &to_root);
    assert!(rooted == if rank == root { all } else { own.clone() }, "reduce of {count}");
    let prefix = reduce(in_place, &|send, recv, reduction| Scan { send, recv, reduction });
    assert!(prefix == total(0..rank + 1, count), "scan of {count}");
    let before = reduce(in_place, &|send, recv, reduction| Exscan { send, recv, reduction });
    assert!(before == total(0..rank.max(1), count), "exscan of {count}");

    let data = Array::new(comm, &own);
    run(comm, Bcast { data: data.buffer.clone(), root: root.into(), is_exact: true }).unwrap();
    assert!(data.words() == total(root..root + 1, count), "bcast of {count}");

    // Blocks of every length up to the count, so that some are short and some long.
    let block = |rank: usize| total(rank..rank + 1, count * rank / (size - 1));
    let blank =
        |of: usize| if of == rank && in_place { block(of) } else { vec![0; block(of).len()] };
    let (send, blocks) = (Array::new(comm, &block(rank)), (0..size).map(blank));
    let blocks: Vec<_> = blocks.map(|words| Array::new(comm, &words)).collect();
    let recv = Blocks::Varied(blocks.iter().map(|it| it.buffer.clone()).collect());
    run(comm, Allgather { send: (!in_place).then(|| send.buffer.clone()), recv }).unwrap();
    assert!((0..size).all(|rank| blocks[rank].words() == block(rank)), "allgather of {count}");
    run(comm, Barrier).unwrap();
}

#[test]
fn every_kind_and_length_works_on_one_node_with_no_message() {
    for ranks in [2, 3, 5] {
        one_node(ranks).run_with_wires(|world, wires| {
            allreduce(&world, &mut [0]).unwrap();
            let sent = || wires.sent[world.rank() as usize].load(Ordering::SeqCst);
            let before = sent();
            for (turn, count) in COUNTS.into_iter().enumerate() {
                for in_place in [false, true] {
                    check_every_kind(&world, count, turn % ranks as usize, in_place);
                }
            }
            assert_eq!(sent(), before);
        });
    }
}

#[test]
fn hierarchical_collectives_share_memory_within_each_node() {
    Job { ranks_per_node: 3, ..Job::of(7) }.run_with_wires(|world, wires| {
        let shuffled = world.split(Some(0), world.rank() % 3).unwrap().unwrap();
        allreduce(&world, &mut [0]).and(allreduce(&shuffled, &mut [0])).unwrap();
        let sent = || wires.sent[world.rank() as usize].load(Ordering::SeqCst);
        let before = sent();
        for (turn, &count) in COUNTS[..7].iter().enumerate() {
            check_every_kind(&world, count, [0, 2, 3, 6][turn % 4], turn % 2 == 0);
        }
        // The middle rank of a node leads it only as a root, which it never is here.
        assert_eq!(sent() == before, world.rank() % 3 == 1);
        (0..7).for_each(|root| check_every_kind(&shuffled, 300, root, root % 2 == 0));
        world.mpi().finalize().unwrap();
    });
}

#[test]
fn a_root_that_runs_ahead_overwrites_nothing() {
    one_node(3).run(|world| {
        for turn in 0..400 {
            let (root, len) = (turn / 50 % 3, [5, 900, 40_000][turn / 20 % 3]);
            let mut data = pattern(len, if world.rank() == root as i32 { turn } else { 0 });
            bcast(&world, &mut data[..], root).unwrap();
            assert!(data == pattern(len, turn));
        }
    });
}

#[test]
fn ranks_that_disagree_on_a_count_are_told_and_stay_in_step() {
    one_node(3).run(|world| {
        for (usual, odd) in [(1, 2), (2, 3), (1, 9_000), (100, 9_000), (9_000, 90_000)] {
            for (usual, odd) in [(usual, odd), (odd, usual)] {
                let (own, other) = if world.rank() == 1 { (odd, usual) } else { (usual, odd) };
                let expected = if other > own { Class::Truncate } else { Class::Count };
                assert_eq!(allreduce(&world, &mut vec![1; own]).unwrap_err().class(), expected);

                let mut data = vec![world.rank() as u32; own];
                let failure = class(bcast(&world, &mut data[..], 0));
                assert_eq!(failure, (world.rank() == 1).then_some(expected));
                assert!(data[..own.min(usual)].iter().all(|&word| word == 0));
                check_every_kind(&world, 300, 0, false);
            }
        }
    });
}

#[test]
fn priorities_forced_algorithms_and_the_limit_bring_messages_back() {
    let outranked = Priorities { flat: 60, ..Priorities::default() };
    let tuned = |collectives| Config { collectives, ..Config::default() };
    for (config, expected) in [
        (Config::default(), [false; 3]),
        (Config { shm_communicators: 1, ..Config::default() }, [false, true, false]),
        (tuned(Tuning::default().with_priorities(outranked)), [true; 3]),
        (tuned(Tuning::from_iter([(Family::Allreduce, Algorithm::Tree)])), [true; 3]),
    ] {
        Job { config, ..one_node(2) }.run_with_wires(|world, wires| {
            let sent = || wires.sent[world.rank() as usize].load(Ordering::SeqCst);
            let sends = |comm: &Comm| {
                let mut word = [1];
                allreduce(comm, &mut word).unwrap();
                let before = sent();
                allreduce(comm, &mut word).unwrap();
                assert_eq!(word, [4]);
                sent() > before
            };
            let [first, second, third] = [(); 3].map(|()| world.duplicate().unwrap());
            let while_both_live = [sends(&first), sends(&second)];
            drop(first);
            assert_eq!([while_both_live[0], while_both_live[1], sends(&third)], expected);
            world.mpi().finalize().unwrap();
        });
    }
}

#[test]
fn new_communicators_carry_on_in_the_memory_of_freed_ones() {
    for (job, nodes) in [(one_node(3), 1), (Job { ranks_per_node: 2, ..Job::of(4) }, 2)] {
        job.run_with_wires(|world, wires| {
            for turn in 0..9 {
                let same = match turn % 3 {
                    0 => world.duplicate().unwrap(),
                    1 => world.split(Some(0), 0).unwrap().unwrap(),
                    _ => world.create_among(world.group(), 0).unwrap().unwrap(),
                };
                let reversed = world.split(Some(0), -world.rank()).unwrap().unwrap();
                check_every_kind(&same, COUNTS[turn % 7], 0, false);
                check_every_kind(&reversed, COUNTS[6 - turn % 7], 1, true);
            }
            assert_eq!(wires.memories.lock().unwrap().len(), 2 * nodes);
        });
    }
}

#[test]
fn memory_is_not_reused_while_a_rank_holds_it_or_after_a_failure() {
    one_node(3).run_with_wires(|world, wires| {
        let used = |made: usize| {
            let comm = world.duplicate().unwrap();
            check_every_kind(&comm, 5_000, 0, false);
            assert_eq!(wires.memories.lock().unwrap().len(), made);
            comm
        };
        // One rank frees its communicator only after the next has its memory.
        let held = Some(used(1)).filter(|_| world.rank() == 1);
        let second = used(2);
        drop((second, held));
        let third = used(2);
        let mut data = vec![0u32; if world.rank() == 2 { 1 } else { 9_000 }];
        assert_eq!(bcast(&third, &mut data[..], 0).is_err(), world.rank() == 2);
        drop(third);
        used(3);
    });
}

//! One-sided communication by loads and stores, by active messages, and by both in one window.

use k2mpi_core::coll::Collective;
use k2mpi_core::datatype::Constructor;
use k2mpi_core::op::Builtin;
use k2mpi_core::osc::LockKind::{Exclusive, Shared};
use k2mpi_core::osc::{Access, Place, Window};
use k2mpi_core::{Buffer, Class, Comm, Datatype};

use crate::job::{into, out, run};

pub const WORDS: usize = 2000;
static INT: Datatype = Datatype::INT;

pub fn ints(rank: i32, displacement: i64, count: usize) -> Place<'static> {
    Place { rank, displacement, count, datatype: &INT }
}

fn barrier(comm: &Comm) {
    // SAFETY: a barrier has no buffers.
    unsafe { comm.collective(&Collective::Barrier) }.unwrap();
}

/// A copy of this rank's part.
pub fn contents(window: &Window) -> Vec<i32> {
    // SAFETY: the part holds this many, and the tests look only between epochs.
    unsafe { std::slice::from_raw_parts(window.own_part().base.unwrap().cast(), WORDS) }.to_vec()
}

/// Runs `test` on zeroed windows: mapped by all, mapped by some, and mapped by none.
fn on_each_kind(test: impl Fn(&Comm, &Window) + Sync) {
    for (ranks, allocated) in [(2, true), (3, true), (3, false)] {
        run(ranks, |world| {
            let mut memory = vec![0i32; WORDS];
            let window = match allocated {
                true => Window::allocate(&world, WORDS * 4, 4),
                // SAFETY: the memory outlives the window.
                false => unsafe {
                    Window::create(&world, memory.as_mut_ptr().cast(), WORDS * 4, 4)
                },
            };
            let window = window.unwrap();
            // SAFETY: this is the rank's own part, and no epoch is open.
            unsafe { window.own_part().base.unwrap().write_bytes(0, WORDS * 4) };
            barrier(&world);
            test(&world, &window);
            window.free().unwrap();
        });
    }
}

#[test]
fn puts_and_gets_between_fences_follow_the_targets_datatype() {
    on_each_kind(|world, window| {
        let (me, next) = (world.rank(), (world.rank() + 1) % world.size());
        let previous = (me + world.size() - 1) % world.size();
        for count in [3, 900] {
            let data: Vec<i32> = (0..count).map(|at| at * 10 + me).collect();
            let of = Datatype::INT;
            let vector = Constructor::Vector { count: count.into(), length: 1, stride: 2, of };
            let odd = Place { datatype: &Datatype::new(vector).unwrap(), ..ints(next, 1, 1) };
            let mut back = vec![0; data.len()];
            window.fence(false).unwrap();
            window.access(Access::Put(&out(&data[..])), odd).unwrap();
            window.fence(false).unwrap();
            window.access(Access::Get(&into(&mut back[..])), odd).unwrap();
            window.fence(true).unwrap();
            assert_eq!(back, data);
            let expected: Vec<_> = (0..count).flat_map(|at| [0, at * 10 + previous]).collect();
            assert_eq!(contents(window)[..expected.len()], expected);
        }
    });
}

#[test]
fn accumulations_from_all_ranks_lose_nothing() {
    on_each_kind(|world, window| {
        window.lock_all(false).unwrap();
        let mut tickets = [0i32; 50];
        for ticket in &mut tickets {
            let (op, old) = (Builtin::Sum, into(ticket));
            let fetch = Access::Accumulate { op, operand: &out(&1), old: Some(&old) };
            window.start_access(fetch, ints(0, 0, 1)).unwrap().wait().into_result().unwrap();
        }
        for ticket in tickets {
            let mark = Access::Accumulate { op: Builtin::Sum, operand: &out(&1), old: None };
            window.access(mark, ints(1, ticket.into(), 1)).unwrap();
        }
        window.unlock_all().unwrap();
        barrier(world);
        let total = 50 * world.size() as usize;
        match world.rank() {
            0 => assert_eq!(contents(window)[0], total as i32),
            1 => assert_eq!(contents(window)[..=total], [vec![1; total], vec![0]].concat()),
            _ => {}
        }
    });
}

#[test]
fn bytes_can_be_summed() {
    on_each_kind(|world, window| {
        let sum = Access::Accumulate { op: Builtin::Sum, operand: &out(&100u8), old: None };
        window.fence(false).unwrap();
        window.access(sum, Place { datatype: &Datatype::BYTE, ..ints(0, 0, 1) }).unwrap();
        window.fence(true).unwrap();
        let expected = if world.rank() == 0 { 100 * world.size() % 256 } else { 0 };
        assert_eq!(contents(window)[0], expected);
    });
}

#[test]
fn an_exclusive_lock_makes_a_get_and_a_put_one_step() {
    on_each_kind(|world, window| {
        for _ in 0..30 {
            let mut count = 0i32;
            window.lock(1, Exclusive, false).unwrap();
            window.access(Access::Get(&into(&mut count)), ints(1, 5, 1)).unwrap();
            window.flush(Some(1)).unwrap();
            count += 1;
            window.access(Access::Put(&out(&count)), ints(1, 5, 1)).unwrap();
            window.unlock(1).unwrap();
        }
        barrier(world);
        assert_eq!(contents(window)[5], if world.rank() == 1 { 30 * world.size() } else { 0 });
    });
}

#[test]
fn a_lock_is_held_until_a_long_get_has_read_everything() {
    on_each_kind(|world, window| {
        for round in 0..100 {
            let mut words = vec![round; WORDS];
            let buffer = into(&mut words[..]);
            let access =
                if world.rank() == 0 { Access::Put(&buffer) } else { Access::Get(&buffer) };
            window.lock(0, Exclusive, false).unwrap();
            window.access(access, ints(0, 0, WORDS)).unwrap();
            window.unlock(0).unwrap();
            assert!(words.iter().all(|&word| word == words[0]), "the get was torn");
        }
    });
}

#[test]
fn one_compare_and_swap_wins() {
    on_each_kind(|world, window| {
        let (name, mut seen, mut winner) = (world.rank() + 1, -1i32, -1i32);
        window.lock(0, Shared, false).unwrap();
        let swap =
            Access::CompareAndSwap { expected: &out(&0), new: &out(&name), old: &into(&mut seen) };
        window.access(swap, ints(0, 0, 1)).unwrap();
        let old = into(&mut winner);
        let read =
            Access::Accumulate { op: Builtin::NoOp, operand: &out(&[0i32; 0]), old: Some(&old) };
        window.access(read, ints(0, 0, 1)).unwrap();
        window.unlock(0).unwrap();
        assert_eq!(winner, if seen == 0 { name } else { seen });
    });
}

#[test]
fn post_and_start_admit_only_their_groups() {
    on_each_kind(|world, window| {
        let (target, origins) =
            (world.group().include(&[0]).unwrap(), world.group().exclude(&[0]).unwrap());
        if world.rank() == 0 {
            window.post_to(&origins, false).unwrap();
            window.wait().unwrap();
            return assert!(
                contents(window).into_iter().take(world.size() as usize).eq(0..world.size())
            );
        }
        let me = world.rank();
        window.start(&target, false).unwrap();
        window.access(Access::Put(&out(&me)), ints(0, me.into(), 1)).unwrap();
        let stray = window.access(Access::Put(&out(&me)), ints(1, 0, 1));
        assert_eq!(stray.unwrap_err().class(), Class::RmaSync);
        window.complete().unwrap();
    });
}

#[test]
fn an_access_outside_its_window_or_epoch_changes_nothing() {
    on_each_kind(|world, window| {
        let put = |place| window.access(Access::Put(&out(&[7i32; 2])), place).unwrap_err().class();
        assert_eq!(put(ints(0, 0, 2)), Class::RmaSync);
        assert_eq!(window.unlock(0).unwrap_err().class(), Class::RmaSync);
        window.lock(0, Shared, false).unwrap();
        assert_eq!(put(ints(1, 0, 2)), Class::RmaSync);
        assert_eq!(put(ints(0, WORDS as i64 - 1, 2)), Class::RmaRange);
        assert_eq!(put(ints(0, i64::MAX, 2)), Class::RmaRange);
        assert_eq!(put(ints(0, -1, 2)), Class::Disp);
        assert_eq!(put(ints(0, 0, 1)), Class::Truncate);
        assert_eq!(put(ints(9, 0, 2)), Class::Rank);
        assert_eq!(window.free().unwrap_err().class(), Class::RmaSync);
        window.unlock(0).unwrap();
        barrier(world);
        assert_eq!(contents(window), [0; WORDS]);
    });
}

#[test]
fn a_dynamic_window_refuses_what_is_not_attached() {
    run(2, |world| {
        let (window, mut memory, mut address) = (Window::dynamic(&world).unwrap(), [0i32; 4], 0i64);
        let (other, base) = (1 - world.rank(), memory.as_mut_ptr());
        // SAFETY: the memory outlives the window.
        unsafe {
            window.attach(base.cast(), 8).unwrap();
            assert_eq!(window.attach(base.add(1).cast(), 8).unwrap_err().class(), Class::RmaAttach);
        }
        let own = base.expose_provenance() as isize as i64;
        world.exchange(&out(&own), (other, 0), &into(&mut address), (other, 0));
        window.lock_all(false).unwrap();
        window.access(Access::Put(&out(&[1i32, 2])), ints(other, address, 2)).unwrap();
        window.flush(None).unwrap();
        window.access(Access::Put(&out(&[3i32, 4])), ints(other, address + 4, 2)).unwrap();
        assert_eq!(window.flush(None).unwrap_err().class(), Class::RmaRange);
        window.unlock_all().unwrap();
        window.free().unwrap();
        assert_eq!(memory, [1, 2, 0, 0]);
    });
}

#[test]
fn long_accesses_go_in_segments_that_cut_no_element() {
    const PAIRS: usize = 12_000;
    run(2, |world| {
        // Each is a double and an int, 12 bytes packed, so no power of two is a whole number of them.
        let pair = |value: usize, index: i32| [(value as f64).to_bits(), index as u64];
        let mut memory: Vec<_> = (0..PAIRS).map(|_| pair(PAIRS / 2, 0)).collect();
        let mut operand: Vec<_> = (0..PAIRS).map(|at| pair(at, 1)).collect();
        let mut old = vec![[0u64; 2]; PAIRS];
        let datatype = &Datatype::DOUBLE_INT;
        // SAFETY: the three arrays outlive the window, and are looked at only after it is freed.
        let (window, [given, taken]) = unsafe {
            let typed =
                |it: &mut Vec<[u64; 2]>| Buffer::typed(it.as_mut_ptr().cast(), PAIRS, datatype);
            let window = Window::create(&world, memory.as_mut_ptr().cast(), PAIRS * 16, 1);
            (window.unwrap(), [&mut operand, &mut old].map(|it| typed(it).unwrap()))
        };
        let access = Access::Accumulate { op: Builtin::MaxLoc, operand: &given, old: Some(&taken) };
        let place = Place { rank: 1 - world.rank(), displacement: 0, count: PAIRS, datatype };
        window.lock_all(false).unwrap();
        window.start_access(access, place).unwrap().wait().into_result().unwrap();
        assert!(old.iter().all(|&it| it == pair(PAIRS / 2, 0)));
        window.unlock_all().and_then(|()| window.free()).unwrap();
        let expected = (0..PAIRS).map(|at| pair(at.max(PAIRS / 2), (at > PAIRS / 2).into()));
        assert!(memory.into_iter().eq(expected));
    });
}

#[test]
fn the_parts_of_a_shared_window_lie_end_to_end_on_one_node() {
    run(3, |world| {
        assert!(
            Window::allocate_shared(&world, 1, 1).is_err_and(|it| it.class() == Class::RmaShared)
        );
        let node = world.split_by_node(true, 0).unwrap().unwrap();
        let window = Window::allocate_shared(&node, 3, 1).unwrap();
        let [first, last] =
            [0, node.size() - 1].map(|rank| window.part(rank).unwrap().base.unwrap().addr());
        assert_eq!(last - first, 3 * (node.size() as usize - 1));
        window.free().unwrap();
    });
}

//! Windows one of whose ranks is lost: what needs that rank fails, and the rest goes on.

use std::sync::Barrier;
use std::time::Duration;

use k2mpi_core::osc::LockKind::{Exclusive, Shared};
use k2mpi_core::osc::{Access, Window};
use k2mpi_core::{Comm, Peer, Result};

use crate::job::{Job, Wires, into, out};
use crate::windows::{WORDS, contents, ints};

/// One rank's state in a test.
struct Rank<'a> {
    world: Comm,
    window: Window,
    wires: &'a Wires,
    step: &'a Barrier,
}

impl Rank<'_> {
    /// Waits for all ranks, and then until `a` and `b` know that they have lost each other.
    fn sever(&self, a: i32, b: i32) {
        if self.step.wait().is_leader() {
            self.wires.sever(a as u32, b as u32);
        }
        if [a, b].contains(&self.world.rank()) {
            let other = Peer((a + b - self.world.rank()) as u32);
            self.world.mpi().wait_on_engine(|engine| engine.loss_of(other).map(drop)).unwrap();
        }
    }

    fn put(&self, words: &[i32], target: i32) -> Result<()> {
        self.window.access(Access::Put(&out(words)), ints(target, 0, words.len()))
    }
}

/// Runs `test` on an allocated window whose words hold their rank. The windows are never freed.
fn run_job(job: Job, test: impl Fn(&Rank<'_>) + Sync) {
    let step = &Barrier::new(job.ranks as usize);
    job.run_with_wires(|world, wires| {
        let window = Window::allocate(&world, WORDS * 4, 4).unwrap();
        let base = window.own_part().base.unwrap().cast();
        // SAFETY: this is the rank's own part, and no epoch is open.
        unsafe { std::slice::from_raw_parts_mut(base, WORDS) }.fill(world.rank());
        window.fence(true).unwrap();
        let rank = Rank { world, window, wires, step };
        test(&rank);
        step.wait();
        rank.window.expect_locks(false);
        // Each side of a cut warns if it cannot tell that all its messages arrived.
        wires.warnings.lock().unwrap().clear();
    });
}

/// Likewise, with progress threads that serve the ranks which wait for the next step.
fn run(ranks: u32, ranks_per_node: u32, test: impl Fn(&Rank<'_>) + Sync) {
    run_job(
        Job { ranks_per_node, progress_delay: Some(Duration::from_millis(1)), ..Job::of(ranks) },
        test,
    );
}

#[track_caller]
fn assert_lost<T>(result: Result<T>, rank: i32) {
    assert_eq!(result.err().unwrap().to_string(), format!("rank {rank} is cut off"));
}

#[test]
fn a_flush_that_fails_has_finished_with_the_other_targets() {
    run(3, 1, |it| {
        if it.world.rank() != 0 {
            it.step.wait();
            return;
        }
        let (window, mut words) = (&it.window, vec![-1; WORDS]);
        window.lock_all(false).unwrap();
        it.step.wait();
        it.wires.sever(0, 1);
        // Whether a call sees the loss itself depends on when the engine looks.
        drop(it.put(&[7], 1));
        window.access(Access::Get(&into(&mut words[..])), ints(2, 0, WORDS)).unwrap();
        assert_lost(window.flush(None), 1);
        assert_eq!(words, [2; WORDS]);

        assert_lost(window.flush(Some(1)), 1);
        assert_lost(it.put(&[7], 1), 1);
        it.put(&[8], 2).and_then(|()| window.flush(Some(2))).unwrap();
        assert_lost(window.unlock_all(), 1);

        assert_lost(window.lock(1, Shared, false), 1);
        window.lock_all(false).unwrap();
        assert_lost(it.put(&[7], 1), 1);
        window.access(Access::Get(&into(&mut words[..2])), ints(2, 0, 2)).unwrap();
        window.unlock_all().unwrap();
        assert_eq!(words[..2], [8, 2]);
    });
}

#[test]
fn requests_and_waits_for_credit_end_when_the_target_is_lost() {
    run_job(Job { ranks_per_node: 1, ..Job::of(2) }, |it| {
        // From here on the target answers nothing.
        it.step.wait();
        if it.world.rank() == 1 {
            it.step.wait();
            return it.wires.sever(0, 1);
        }
        let mut word = -1;
        it.window.lock(1, Shared, true).unwrap();
        let get = it.window.start_access(Access::Get(&into(&mut word)), ints(1, 0, 1)).unwrap();
        it.step.wait();
        assert_lost((0..).try_for_each(|_| it.put(&[7], 1)), 1);
        assert_lost(get.wait().into_result(), 1);
        assert_lost(it.window.unlock(1), 1);
        assert_eq!(word, -1);
    });
}

#[test]
fn the_locks_of_a_lost_origin_go_to_the_next() {
    // With active messages the target evicts the lost origin, and in shared memory the waiter does.
    for (ranks_per_node, observer) in [(1, 0), (3, 2)] {
        run(3, ranks_per_node, |it| {
            if it.world.rank() == 1 {
                it.window.lock(0, Exclusive, false).unwrap();
            }
            it.sever(1, observer);
            if it.world.rank() == 2 {
                it.window.lock(0, Exclusive, false).unwrap();
                it.put(&[7], 0).and_then(|()| it.window.unlock(0)).unwrap();
            }
        });
    }
}

#[test]
fn a_fence_fails_everywhere_if_any_data_is_missing() {
    for (ranks, ranks_per_node) in [(4, 1), (6, 2)] {
        for target in 2..ranks as i32 {
            run(ranks, ranks_per_node, |it| {
                it.window.fence(false).unwrap();
                it.sever(1, target);
                if it.world.rank() == 1 {
                    assert_lost(it.put(&[7], target), target);
                }
                assert!(it.window.fence(true).is_err());
            });
        }
    }
}

#[test]
fn post_and_start_go_on_with_the_ranks_that_are_left() {
    run(3, 1, |it| {
        let (me, window) = (it.world.rank(), &it.window);
        let others = it.world.group().exclude(&[me]).unwrap();
        it.sever(0, 1);
        window.post_to(&others, false).and_then(|()| window.start(&others, false)).unwrap();
        let word = [me + 10];
        if me != 1 {
            it.put(&word, 2 - me).unwrap();
        }
        for ended in [window.complete(), window.wait()] {
            if me == 2 { ended.unwrap() } else { assert_lost(ended, 1 - me) }
        }
        assert_eq!(contents(window)[0], [12, 1, 10][me as usize]);
    });
}

#[test]
fn a_window_that_could_not_be_freed_is_written_no_more() {
    run(3, 1, |it| {
        it.sever(0, 2);
        assert!(it.window.free().is_err());
        it.step.wait();
        if it.world.rank() == 1 {
            it.window.lock(0, Exclusive, false).and_then(|()| it.put(&[7], 0)).unwrap();
            assert!(it.window.unlock(0).is_err());
        }
        it.step.wait();
        assert_eq!(contents(&it.window)[0], it.world.rank());
        it.window.free().unwrap();
    });
}

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::pool::Pool;

#[test]
fn every_task_runs_once_whether_workers_spin_or_sleep() {
    let pool = Pool::new(4);
    for round in 0..2000 {
        let mut counts = vec![0; round % 23];
        pool.for_each_chunk(&mut counts, 1 + round % 3, |_, chunk| {
            chunk.iter_mut().for_each(|count| *count += 1);
        });
        assert!(counts.iter().all(|&count| count == 1));
        if round % 500 == 0 {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

#[test]
fn short_tasks_run_once_each_too() {
    let pool = Pool::new(4);
    for count in 0..600 {
        let runs = Vec::from_iter((0..count).map(|_| AtomicUsize::new(0)));
        pool.run_tasks(count, true, |task, _| _ = runs[task].fetch_add(1, Relaxed));
        assert!(runs.into_iter().all(|runs| runs.into_inner() == 1));
    }
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
    let pool = Pool::new(3);
    let outcome = catch_unwind(AssertUnwindSafe(|| pool.run(50, |task, _| assert!(task != 40))));
    assert!(outcome.is_err());
    let mut numbers = [0; 9];
    pool.for_each_chunk(&mut numbers, 1, |index, chunk| chunk[0] = index);
    assert_eq!(numbers, [0, 1, 2, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn a_limited_clone_keeps_to_its_first_threads() {
    let whole = Pool::new(4);
    for limit in [2, 1, 9, 3] {
        let mut pool = whole.clone();
        pool.limit(limit);
        assert_eq!(pool.threads(), limit.min(4));
        for _ in 0..50 {
            let done = AtomicUsize::new(0);
            pool.run(64, |_, thread| {
                assert!(thread < limit);
                done.fetch_add(1, Relaxed);
            });
            assert_eq!(done.into_inner(), 64);
            whole.run(64, |_, _| ());
        }
    }
}

#[test]
fn new_threads_serve_every_clone_while_the_old_ones_are_stuck() {
    let (pool, stuck, released) = (Pool::new(2), Barrier::new(3), Barrier::new(3));
    let clone = pool.clone();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            pool.run(2, |_, _| {
                stuck.wait();
                released.wait();
            });
        });
        stuck.wait();
        pool.replace_threads();
        // Passing it takes two threads.
        let both = Barrier::new(2);
        clone.run(2, |_, _| _ = both.wait());
        released.wait();
    });
}

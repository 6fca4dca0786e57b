//! What an operator can do to the replicas.

use super::*;

#[test]
fn a_reset_ends_every_job_and_empties_every_cache() {
    let (rig, job) = (Rig::with_queue(2, 1, 9), job(&[(1, 100)]));
    rig.serve(&on(1, &job));
    let clients = [rig.begin(0, &job, 2), rig.submit(&on(0, &job))];
    std::thread::scope(|scope| {
        let reset = scope.spawn(|| rig.engine.reset("reset"));
        assert_eq!(clients.map(failure), ["reset", "reset"]);
        rig.release(0);
        assert_eq!(reset.join().unwrap(), 2);
    });
    until(|| rig.each(|it| (it.stats.running, it.stats.cache_fill)) == [(0, 0.0); 2]);
    assert_eq!([0, 1].map(|replica| rig.serve(&on(replica, &job))), [(0, 0), (1, 0)]);
}

#[test]
fn an_inactive_replica_takes_work_only_in_place_of_one_that_fails() {
    let (rig, job) = (Rig::new(replicas(3)), job(&[(1, 10)]));
    for (asked, active) in [(9, 3), (0, 1)] {
        rig.engine.set_active_replicas(asked);
        assert_eq!(rig.engine.active_replicas(), active);
    }
    assert_eq!(rig.serve(&on(2, &job)).0, 0);
    rig.device(0, |device| device.refuses_to_start = true);
    rig.strike(0, Fault::Break, 2);
    assert_eq!(rig.serve(&job).0, 1);
    assert_eq!(rig.each(|it| it.takes_work), [false, true, false]);
}

#[test]
fn reallocating_evens_out_what_is_queued_and_leaves_what_runs() {
    let (rig, jobs) = (Rig::with_queue(2, 1, 9), [1, 2, 3, 4, 5, 6].map(|it| job(&[(it, 40)])));
    rig.engine.set_active_replicas(1);
    rig.strike(1, Fault::Hold, 0);
    let mut clients = vec![rig.begin(0, &jobs[0], 2)];
    clients.extend(jobs[1..].iter().map(|job| rig.submit(job)));
    assert_eq!(rig.engine.reallocate(), 0);
    rig.engine.set_active_replicas(2);
    assert_eq!([rig.engine.reallocate(), rig.engine.reallocate()], [3, 0]);
    assert_eq!(clients[0].events.replica(), 0);
    (0..2).for_each(|replica| rig.release(replica));
    clients.into_iter().zip(&jobs).for_each(|(client, job)| drop(finish(client, job)));
    assert_eq!(rig.each(|it| it.stats.generated_tokens), [36, 36]);
}

#[test]
fn reallocating_halves_a_long_queue_and_then_moves_nothing() {
    let rig = Rig::with_queue(2, 1, 400);
    rig.engine.set_active_replicas(1);
    rig.strike(1, Fault::Hold, 0);
    let _running = rig.begin(0, &job(&[(1, 40)]), 2);
    let _waiting = Vec::from_iter((2..202).map(|own| rig.submit(&job(&[(1, 32), (own, 32)]))));
    rig.engine.set_active_replicas(2);
    assert_eq!([rig.engine.reallocate(), rig.engine.reallocate()], [100, 0]);
    (0..2).for_each(|replica| rig.release(replica));
}

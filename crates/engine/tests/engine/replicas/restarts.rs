//! Replicas that hang, cannot start, or are no longer wanted.

use tokenmill_engine::{Health, SubmitError};

use super::*;

fn watched(count: usize, milliseconds: u64) -> Rig {
    let hang_timeout = Some(Duration::from_millis(milliseconds));
    Rig::new(ReplicaOptions { hang_timeout, ..replicas(count) })
}

/// Whether any replica is.
fn is_healthy(rig: &Rig) -> bool {
    rig.each(|it| it.health).contains(&Health::Healthy)
}

#[test]
fn a_hung_step_that_ends_after_all_delivers_nothing_and_frees_its_core() {
    let (rig, job) = (watched(2, 500), job(&[(1, 10)]));
    rig.strike(1, Fault::Toil, 3);
    let mut client = rig.begin(0, &job, 4);
    until(|| !client.read() && client.outcomes[0].tokens.len() == 7);
    rig.release(0);
    until(|| rig.each(|it| it.restarts)[0] > 0 && rig.device(0, |device| device.live_cores) == 1);
    rig.release(1);
    assert_eq!(finish(client, &job).events.replica(), 1);
    assert_eq!(rig.each(|it| it.stats.generated_tokens), [4, 8]);
    assert_eq!(rig.serve(&on(0, &job)), (0, 0));
}

#[test]
fn neither_idleness_nor_a_long_step_with_a_pulse_is_a_hang() {
    let (rig, job) = (watched(2, 1000), job(&[(1, 10)]));
    rig.serve(&on(1, &job));
    rig.strike(0, Fault::Toil, 1);
    let client = rig.submit(&on(0, &job));
    std::thread::sleep(Duration::from_millis(1600));
    rig.release(0);
    finish(client, &job);
    assert_eq!(rig.each(|it| (it.health, it.restarts)), [(Health::Healthy, 0); 2]);
}

#[test]
fn a_restart_that_hangs_leaves_no_job_waiting() {
    let (rig, job) = (watched(1, 500), job(&[(1, 10)]));
    // The new core's first step is held too.
    let client = rig.begin(0, &job, 1);
    assert!(failure(client).starts_with("no replica is left to serve it: it made no progress"));
    assert_eq!(rig.each(|it| it.health), [Health::Down]);
    rig.release(0);
    until(|| is_healthy(&rig));
    rig.serve(&job);
}

#[test]
fn a_restart_that_never_returns_is_followed_by_another() {
    let (starts, gate) = (AtomicU64::new(0), Arc::new(Mutex::new(())));
    let (hang_timeout, passage) = (Some(Duration::from_millis(500)), gate.clone());
    let rig = Rig::with(ReplicaOptions { hang_timeout, ..replicas(1) }, move |_| {
        if starts.fetch_add(1, Relaxed) == 1 {
            drop(passage.lock());
        }
        usual_parts()
    });
    let (_shut, job) = (gate.lock().unwrap(), job(&[(1, 10)]));
    rig.strike(0, Fault::Break, 1);
    failure(rig.submit(&job));
    until(|| is_healthy(&rig));
    rig.serve(&job);
}

#[test]
fn the_only_replica_outlasts_a_job_that_always_hangs_but_hung_cores_do_not_pile_up() {
    let (rig, killer) = (watched(1, 500), job(&[(9, 20)]));
    rig.device(0, |device| device.allergy = Some((Fault::Hold, killer.prompt.to_vec())));
    failure(rig.submit(&killer));
    rig.serve(&job(&[(1, 10)]));
    failure(rig.submit(&killer));
    until(|| rig.each(|it| it.health) == [Health::Down]);
    assert_eq!(rig.device(0, |device| device.live_cores), 3);
    rig.release(0);
    until(|| is_healthy(&rig) && rig.device(0, |device| device.live_cores) == 1);
}

#[test]
fn restarts_are_tried_less_and_less_often_until_one_succeeds() {
    let (rig, job) = (Rig::new(replicas(2)), job(&[(1, 10)]));
    for replica in 0..2 {
        rig.device(replica, |device| device.refuses_to_start = true);
        rig.strike(replica, Fault::Break, 2);
    }
    let reason = failure(rig.submit(&job));
    assert!(reason.starts_with("no replica is left to serve it: "), "{reason}");
    until(|| rig.device(0, |device| device.attempts.len()) > 8);
    assert_eq!(rig.each(|it| (it.health, it.takes_work)), [(Health::Down, false); 2]);
    assert_eq!(rig.engine.submit(vec![job.clone()]).err(), Some(SubmitError::Stopped));
    let attempts = rig.device(0, |device| device.attempts.clone());
    for (doublings, pair) in attempts[1..].windows(2).enumerate() {
        assert!(pair[1] - pair[0] >= Duration::from_millis(1 << doublings));
    }

    rig.device(1, |device| device.refuses_to_start = false);
    until(|| is_healthy(&rig));
    assert_eq!(rig.serve(&on(0, &job)), (1, 0));
    assert_eq!(rig.each(|it| (it.restarts, it.stats.generated_tokens)), [(0, 2), (1, 14)]);
}

#[test]
fn a_restart_may_have_a_smaller_cache() {
    let starts = AtomicU64::new(0);
    let rig = Rig::with(replicas(1), move |_| {
        let pages = if starts.fetch_add(1, Relaxed) == 0 { 256 } else { CONTEXT / PAGE_TOKENS };
        (HashCore::new(pages), usual_parts().1)
    });
    rig.strike(0, Fault::Break, 2);
    rig.serve(&job(&[(1, 10)]));
    assert_eq!(rig.each(|it| it.restarts), [1]);
}

#[test]
fn dropping_the_engine_frees_every_core_but_does_not_wait_for_a_hung_one() {
    let rig = watched(3, 300);
    let client = rig.begin(1, &job(&[(1, 10)]), 1);
    let Rig { controls, engine } = rig;
    drop(engine);
    assert_eq!(failure(client), "the engine stopped before the reply was complete");
    let live_cores = |replica| controls.0.edit(replica, |device| device.live_cores);
    assert!(live_cores(0) == 0 && live_cores(1) > 0 && live_cores(2) == 0);
}

#[test]
fn a_start_fails_whole_and_says_why() {
    let start = |last: fn() -> Result<(HashCore, EngineOptions), CoreError>| {
        let model = Arc::new(());
        let held = model.clone();
        let engine = Engine::replicated(replicas(3), move |replica| {
            let _ = &held;
            if replica < 2 { Ok(usual_parts()) } else { last() }
        });
        assert_eq!(Arc::strong_count(&model), 1);
        engine.err().unwrap().to_string()
    };
    assert_eq!(start(|| Err("out of memory".into())), "out of memory");
    assert_eq!(start(|| panic!("a bug")), "internal error: a bug");
    let shorter = || Ok((usual_parts().0, EngineOptions { context: 64, ..Default::default() }));
    assert_eq!(start(shorter), "the replicas differ in their model or limits");
}

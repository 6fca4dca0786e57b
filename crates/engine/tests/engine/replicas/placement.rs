//! Which replica a submission goes to.

use tokenmill_engine::{Placement, SubmitError};

use super::*;

/// Where `jobs` go if they arrive together, and nothing is computed meanwhile.
fn crowd(rig: &Rig, jobs: impl Iterator<Item = Job>) -> Vec<usize> {
    let replicas = 0..rig.engine.replicas().len();
    replicas.clone().for_each(|replica| rig.strike(replica, Fault::Hold, 0));
    let clients = Vec::from_iter(jobs.map(|job| (rig.submit(&job), job)));
    replicas.for_each(|replica| rig.release(replica));
    clients.into_iter().map(|(client, job)| finish(client, &job).events.replica()).collect()
}

#[test]
fn a_conversation_stays_where_its_prefix_is_unless_replicas_take_turns() {
    for (placement, expected) in [
        (Placement::Prefix, [(0, 0), (1, 0), (1, 100), (0, 100)]),
        (Placement::RoundRobin, [(0, 0), (1, 0), (0, 0), (1, 0)]),
    ] {
        let rig = Rig::new(ReplicaOptions { placement, ..replicas(2) });
        let turns = [&[(1, 100)][..], &[(2, 100)], &[(2, 100), (3, 9)], &[(1, 100), (3, 9)]];
        let served = turns.map(|passages| rig.serve(&Job { max_tokens: 1, ..job(passages) }));
        assert_eq!(served, expected);
    }
}

#[test]
fn another_tenant_s_prefix_attracts_nothing() {
    let (rig, job) = (Rig::new(replicas(2)), job(&[(1, 100)]));
    let salted = Job { cache_salt: Some("a".into()), ..job.clone() };
    assert_eq!([&job, &salted, &job].map(|job| rig.serve(job)), [(0, 0), (1, 0), (0, 99)]);
}

#[test]
fn agents_with_one_system_prompt_spread_evenly_and_then_keep_their_replicas() {
    let rig = Rig::new(replicas(2));
    let turn = |turns: usize| (1..=6).map(move |agent| job(&[(0, 1500), (agent, 200 * turns)]));
    let first = crowd(&rig, turn(1));
    assert_eq!(first.iter().sum::<usize>(), 3, "{first:?}");
    assert_eq!(crowd(&rig, turn(2)), first);
    let mut reversed = crowd(&rig, turn(3).rev());
    reversed.reverse();
    assert_eq!(reversed, first);
}

#[test]
fn the_longer_the_prefix_the_more_company_a_request_puts_up_with() {
    let rig = Rig::new(replicas(2));
    let [short, long] = [job(&[(1, 150)]), job(&[(2, 3000)])];
    [&short, &long].into_iter().for_each(|job| _ = rig.serve(&on(0, job)));
    let busy = (3..6).map(|seed| on(0, &job(&[(seed, 10)])));
    assert_eq!(crowd(&rig, busy.chain([long, short]))[3..], [0, 1]);
}

#[test]
fn a_preference_holds_while_its_replica_exists_and_has_room() {
    let (rig, job) = (Rig::with_queue(2, 1, 1), job(&[(1, 100)]));
    assert_eq!([1, 0, 1].map(|replica| rig.serve(&on(replica, &job)).0), [1, 0, 1]);
    rig.serve(&on(usize::MAX, &job));

    (0..2).for_each(|replica| rig.strike(replica, Fault::Hold, 0));
    let clients = [(); 4].map(|()| rig.submit(&on(1, &job)));
    assert_eq!(clients.each_ref().map(|client| client.events.replica()), [1, 1, 0, 0]);
    assert_eq!(rig.engine.submit(vec![job]).err(), Some(SubmitError::QueueFull));
    assert_eq!(rig.engine.stats().waiting, 4);
}

//! Jobs whose replica fails under them.

use fastrand::Rng;
use tokenmill_engine::{DraftSource, Drafting, Head, Health, Scheduler, SharedDiskCache};

use super::*;
use crate::simulation::{self, check, random_core, random_jobs, random_layout};
use crate::support::POISON;

/// Gives the jobs that were rescued.
fn simulate(seed: u64) -> u64 {
    let rng = &mut Rng::with_seed(seed);
    let (count, has_window, is_recurrent) = (rng.usize(1..=3), rng.bool(), rng.bool());
    let (layout, folder) = (random_layout(rng, has_window, is_recurrent), tempfile::tempdir());
    let disk = SharedDiskCache::open(folder.as_ref().unwrap().path(), 1 << 20, [0; 32]).unwrap();
    let parts = move |_| {
        let rng = &mut Rng::with_seed(seed);
        let source = match rng.usize(..3) {
            0 => None,
            1 => Some(DraftSource::PromptLookup),
            _ => Some(DraftSource::Model(Box::new(HashCore::sloppy(20)))),
        };
        let options = EngineOptions {
            context: simulation::CONTEXT,
            max_running: [1, 3, 64][rng.usize(..3)],
            max_prefill: [7, 100][rng.usize(..2)],
            drafting: source.map(|source| Drafting { source, fixed_tokens: Some(4) }),
            disk_cache: rng.bool().then(|| disk.handle()),
            ..EngineOptions::default()
        };
        let pages = [7, 40][rng.usize(..2)];
        (random_core(rng, layout, pages), options)
    };
    let max_rows = parts(0).0.memory().max_rows();
    let (rig, mut history) = (Rig::with(replicas(count), parts), vec![Vec::new()]);
    for _ in 0..4 {
        let victim = rng.usize(..count);
        let batches = Vec::from_iter((0..4).map(|_| random_jobs(rng, &mut history, max_rows)));
        rig.strike(victim, [Fault::Break, Fault::Crash][rng.usize(..2)], rng.usize(..40));
        let submit = |jobs: &Vec<Job>| rig.engine.submit(jobs.clone()).unwrap();
        let mut clients =
            Vec::from_iter(batches.iter().map(|it| Client::new(submit(it), it.len())));
        rig.engine.reallocate();
        // All are read together, since a reader that falls behind holds its jobs up.
        until(|| clients.iter_mut().map(Client::read).filter(|has_ended| !has_ended).count() == 0);
        batches.iter().zip(&clients).for_each(|(jobs, client)| check(jobs, client, true));
        rig.release(victim);
        until(|| rig.each(|it| it.health).iter().all(|&health| health == Health::Healthy));
    }
    let stats = rig.engine.stats();
    assert_eq!((stats.waiting, stats.running, stats.cache_usage), (0, 0, 0.0));
    rig.each(|replica| replica.rescued_jobs).iter().sum()
}

#[test]
fn no_output_changes_wherever_a_replica_fails() {
    let seeds = (0..16).inspect(|seed| println!("seed {seed}"));
    assert!(seeds.map(simulate).sum::<u64>() > 16);
}

#[test]
fn a_replica_with_other_bits_goes_on_from_the_tokens_that_were_delivered() {
    let sloppy = || (HashCore::sloppy(256), usual_parts().1);
    let rig = Rig::with(replicas(2), move |it| if it == 0 { usual_parts() } else { sloppy() });
    let mut job = Job { max_tokens: 60, logprobs: None, ..job(&[(1, 10)]) };
    job.sampling.temperature = 0.0;
    rig.strike(0, Fault::Break, 30);
    let mut client = rig.submit(&on(0, &job));
    until(|| client.read());
    let (before, after) = client.outcomes[0].tokens.split_at(30);
    assert_eq!(before, &expected(&job, CONTEXT).tokens[..30]);

    let by_the_other = |job: Job| {
        let mut scheduler = Scheduler::new(sloppy().0, sloppy().1);
        let mut client = Client::submit(&mut scheduler, &[job]);
        while scheduler.step() {}
        client.read();
        client.outcomes.remove(0).tokens
    };
    assert_ne!(before, &by_the_other(job.clone())[..30]);
    let prompt = job.prompt.iter().copied().chain(before.iter().map(|(token, _)| *token)).collect();
    assert_eq!(after, by_the_other(Job { prompt, max_tokens: 30, ..job }));
    assert_eq!(
        rig.each(|it| (it.stats.prompt_tokens, it.stats.generated_tokens)),
        [(10, 30), (0, 30)]
    );
}

#[test]
fn pooled_jobs_that_are_done_stay_so_and_the_others_start_again() {
    for is_encoder in [false, true] {
        let rig = Rig::with(replicas(1), move |_| {
            let (mut core, options) = usual_parts();
            core.is_encoder = is_encoder;
            (core, EngineOptions { max_prefill: 48, ..options })
        });
        let pooling = Pooling { head: Head::Embedding, second_segment: None, skipped: 3 };
        let jobs = [1, 2, 3, 4].map(|seed| Job::pooled(job(&[(seed, 40)]).prompt, pooling));
        rig.strike(0, Fault::Break, 2);
        let mut client = Client::new(rig.engine.submit(jobs.to_vec()).unwrap(), 4);
        until(|| client.read());
        assert_eq!(client.outcomes, jobs.map(|job| expected(&job, CONTEXT)));
        assert_eq!(rig.each(|it| (it.restarts, it.rescued_jobs)), [(1, 2)]);
    }
}

#[test]
fn a_job_that_a_sound_core_cannot_compute_costs_no_restart() {
    let rig = Rig::new(replicas(2));
    assert_eq!(failure(rig.submit(&Job::new([POISON]))), "internal error: poisoned");
    assert_eq!(rig.each(|it| (it.health, it.restarts)), [(Health::Healthy, 0); 2]);
}

#[test]
fn a_job_that_kills_replicas_ends_after_two_and_those_beside_it_go_on() {
    for (fault, count) in [(Fault::Break, 1), (Fault::Break, 3), (Fault::Hold, 3)] {
        let hang_timeout = (fault == Fault::Hold).then_some(Duration::from_millis(500));
        let rig = Rig::new(ReplicaOptions { hang_timeout, ..replicas(count) });
        let (killer, others) = (job(&[(9, 20)]), [1, 2, 3].map(|seed| job(&[(seed, 20)])));
        for replica in 0..count {
            rig.device(replica, |device| device.allergy = Some((fault, killer.prompt.to_vec())));
        }
        let first = rig.begin(0, &others[0], 2);
        let [doomed, second, third] =
            [&killer, &others[1], &others[2]].map(|it| rig.submit(&on(0, it)));
        rig.device(0, |device| device.fault = None);

        assert!(failure(doomed).starts_with("replicas keep failing on this request: "));
        [first, second, third].into_iter().zip(&others).for_each(|(it, job)| drop(finish(it, job)));
        until(|| rig.each(|it| it.health).iter().all(|&health| health == Health::Healthy));
        if fault == Fault::Break {
            assert_eq!(rig.each(|it| it.restarts).iter().sum::<u64>(), 2);
        }
    }
}

#[test]
fn a_reply_outlasts_three_failures_at_different_tokens_but_not_four() {
    for failures in [3, 4] {
        let (rig, job) = (Rig::new(replicas(2)), job(&[(1, 10)]));
        (0..2).for_each(|replica| rig.strike(replica, Fault::Hold, 1));
        let mut client = rig.submit(&on(0, &job));
        for (round, replica) in (0..failures).map(|round| (round, round % 2)) {
            until(|| !client.read() && client.outcomes[0].tokens.len() == round + 1);
            if round > 0 {
                until(|| rig.each(|it| it.health) == [Health::Healthy; 2]);
                rig.strike(
                    1 - replica,
                    Fault::Hold,
                    if round == 2 && failures == 3 { 99 } else { 1 },
                );
            }
            until(|| rig.device(replica, |device| device.held_steps > 0));
            rig.strike(replica, Fault::Break, 0);
        }
        if failures == 3 {
            finish(client, &job);
        } else {
            assert_eq!(failure(client), "replicas keep failing on this request: broken");
        }
    }
}

//! Under a random load that never lets up, every small request ends within a bounded number of steps.

use std::time::Duration;

use fastrand::Rng;
use tokenmill_engine::{EngineOptions, Job, PAGE_TOKENS, Scheduler};

use crate::support::{Client, HashCore, expected, text};

const CONTEXT: usize = 32 * PAGE_TOKENS;

/// Far fewer than a batch or a long reply takes.
const STEPS_AMONG_EQUALS: usize = 100;
const STEPS_AT_WORSE_PRIORITY: usize = 400;

/// A user who sends a new request as soon as the last one ends.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Rival {
    Prompt,
    /// Ends with its shortest prompt, which starts out of turn.
    Batch,
    /// Long replies, and more of them than may run.
    Choices,
}

impl Rival {
    fn jobs(self, rng: &mut Rng, max_running: usize) -> Vec<Job> {
        let mut job = |len, max_tokens| Job { max_tokens, ..Job::new(text(rng, len)) };
        match self {
            Self::Prompt => vec![job(20, 1)],
            Self::Batch => {
                (0..300).map(|index| job(if index == 299 { 2 } else { 20 }, 1)).collect()
            }
            Self::Choices => {
                let job = job(20, CONTEXT);
                (0..=max_running as u32).map(|choice| Job { choice, ..job.clone() }).collect()
            }
        }
    }
}

fn simulate(seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let max_running = [2, 4, 16][rng.usize(..3)];
    let options = EngineOptions {
        context: CONTEXT,
        max_running,
        max_prefill: 16,
        prefill_pause: Duration::ZERO,
        ..EngineOptions::default()
    };
    let mut scheduler = Scheduler::new(HashCore::new([48, 1000][rng.usize(..2)]), options);
    let mut rivals = vec![Rival::Prompt; [0, 3, 8][rng.usize(..3)]];
    rivals.extend([Rival::Batch, Rival::Choices].into_iter().filter(|_| rng.bool()));
    // Long replies of a better priority may keep their places until they end.
    let is_worse = !rivals.contains(&Rival::Choices) && rng.bool();
    let limit = if is_worse { STEPS_AT_WORSE_PRIORITY } else { STEPS_AMONG_EQUALS };

    let mut clients: Vec<Option<Client>> = rivals.iter().map(|_| None).collect();
    for _ in 0..6 {
        let len = rng.usize(25..80);
        let job = Job { max_tokens: 5, priority: is_worse.into(), ..Job::new(text(rng, len)) };
        let mut probe = Client::submit(&mut scheduler, std::slice::from_ref(&job));
        // The first probe gets a step to itself, so it has started when the rivals come.
        let has_ended = (0..limit).any(|_| {
            assert!(scheduler.step());
            for (rival, client) in rivals.iter().zip(&mut clients) {
                if client.as_mut().is_none_or(Client::read) {
                    *client = Some(Client::submit(&mut scheduler, &rival.jobs(rng, max_running)));
                }
            }
            probe.read()
        });
        assert!(has_ended, "seed {seed}: starved by {rivals:?} with {max_running} running");
        assert_eq!(probe.outcomes, [expected(&job, CONTEXT)]);
    }
}

#[test]
fn nobody_starves() {
    (0..100).for_each(simulate);
}

//! Jobs' expected outcomes, and clients that read the real ones.

use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use tokenmill_engine::{Core, Event, Events, Finish, Job, MediaSpan, Scheduler};
use tokenmill_sampling::{Candidates, Constraint, Sampler, TokenScores, score};

use crate::hash_core::input;
pub use crate::hash_core::{HashCore, POISON, VOCAB, logits_after, mix};

/// The events that a job must give, worked out with no cache, batch or page.
pub fn expected(job: &Job, context: usize) -> Outcome {
    let (mut sum, mut slot, mut position) = (0u64, 0, 0);
    let mut advance = |token: u32| {
        let (mut axes, mut seen) = ([position; 3], &[][..]);
        let span = job.media.iter().find(|span| span.range().contains(&slot));
        if let Some(MediaSpan { start, rows, is_causal, .. }) = span {
            seen = if *is_causal { &rows[slot - start..][..1] } else { rows };
        }
        match span.and_then(|span| Some((slot - span.start, span.len, span.grid?))) {
            Some((row, len, [_, columns])) => {
                axes = [0, row / columns, row % columns].map(|offset| position + offset as u32);
                position = if row + 1 == len { axes[1].max(axes[2]) + 1 } else { position };
            }
            None => position += 1,
        }
        let state = mix(sum, input(token, slot, axes, seen));
        slot += 1;
        sum = sum.wrapping_add(state);
        logits_after(state)
    };
    if let Some(pooling) = job.pooling {
        let mut pooler = HashCore::new(0).pooler(&job.prompt, pooling).unwrap();
        let states = Vec::from_iter(job.prompt.iter().map(|&token| advance(token)));
        pooler.add(&states[pooling.skipped..].concat());
        let (pooled, finish) = (pooler.pooled(), Some(Ok(Finish::Stop)));
        return Outcome { pooled, finish, ..Outcome::default() };
    }
    let mut outcome = Outcome { finish: Some(Ok(Finish::Length)), ..Outcome::default() };
    let mut logits = advance(job.prompt[0]);
    for &token in &job.prompt[1..] {
        outcome.prompt_scores.extend(job.prompt_logprobs.map(|top| score(&logits, token, top)));
        logits = advance(token);
    }
    let mut sampler = Sampler::new(&job.sampling, job.choice, &job.prompt)
        .with_constraint(job.constraint.as_ref().map(|constraint| constraint.fork()));
    let scratch = &mut Candidates::default();
    for _ in 0..job.max_tokens.min(context - job.prompt.len()) {
        let token = sampler.sample(&logits, scratch).unwrap();
        let scores = job
            .logprobs
            .map(|top| sampler.score(&logits, token, top, job.report, scratch).unwrap());
        sampler.accept(token);
        outcome.tokens.push((token, scores));
        if job.stop_tokens.contains(&token) && outcome.tokens.len() > job.sampling.min_tokens {
            outcome.finish = Some(Ok(Finish::Stop));
            break;
        }
        logits = advance(token);
    }
    outcome
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub prompt_scores: Vec<TokenScores>,
    pub tokens: Vec<(u32, Option<TokenScores>)>,
    pub pooled: Vec<f32>,
    pub finish: Option<Result<Finish, String>>,
}

/// A submission and what has been read of it.
pub struct Client {
    pub events: Events,
    pub outcomes: Vec<Outcome>,
    pub cached: Vec<Option<usize>>,
    pub draft_scores: Vec<Vec<TokenScores>>,
}

impl Client {
    pub fn submit(scheduler: &mut Scheduler<impl Core>, jobs: &[Job]) -> Self {
        Self::new(scheduler.submit(jobs.to_vec()).unwrap(), jobs.len())
    }

    pub fn new(events: Events, jobs: usize) -> Self {
        Self {
            events,
            outcomes: vec![Outcome::default(); jobs],
            cached: vec![None; jobs],
            draft_scores: vec![Vec::new(); jobs],
        }
    }

    /// Takes what has arrived. True once the stream has ended.
    pub fn read(&mut self) -> bool {
        while let Some(next) = self.events.next().now_or_never() {
            let Some((index, event)) = next else { return true };
            let outcome = &mut self.outcomes[index];
            match event {
                Event::Started { cached_tokens, .. } => {
                    assert_eq!(self.cached[index].replace(cached_tokens), None);
                }
                Event::PromptScores(scores) => outcome.prompt_scores.extend(scores),
                Event::Token { token, scores, draft_scores } => {
                    outcome.tokens.push((token, scores));
                    self.draft_scores[index].extend(draft_scores);
                }
                Event::Pooled(values) => outcome.pooled = values,
                Event::Finished(finish) => outcome.finish = Some(Ok(finish)),
                Event::Unsatisfiable(reason) | Event::Failed(reason) => {
                    outcome.finish = Some(Err(reason))
                }
            }
        }
        false
    }
}

/// Rows of `width` values that follow from `seed`. Digests differ only in their last byte.
pub fn picture(seed: u8, start: usize, len: usize, width: usize) -> MediaSpan {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    let rows = (0..len * width).map(|_| rng.f32() - 0.5).collect();
    let digest = std::array::from_fn(|index| if index == 31 { seed } else { 7 });
    MediaSpan { start, len, rows, grid: None, is_causal: true, digest }
}

pub fn text(rng: &mut fastrand::Rng, len: usize) -> Vec<u32> {
    (0..len).map(|_| rng.u32(..POISON)).collect()
}

/// A grammar for: three free tokens, then 1 2 3 4, over and over. `hook` runs for each token taken.
#[derive(Clone)]
pub struct Refrain {
    position: usize,
    mask: [u32; 1],
    hook: Arc<dyn Fn(usize) -> Result<(), String> + Send + Sync>,
}

impl Refrain {
    pub fn with(
        hook: impl Fn(usize) -> Result<(), String> + Send + Sync + 'static,
    ) -> Option<Arc<dyn Constraint>> {
        Some(Arc::new(Self { position: 0, mask: [0], hook: Arc::new(hook) }))
    }
}

impl Constraint for Refrain {
    fn allowed(&mut self) -> Result<&[u32], String> {
        self.mask = [self.forced().first().map_or(u32::MAX, |token| 1 << token)];
        Ok(&self.mask)
    }

    fn accept(&mut self, _: u32) -> Result<(), String> {
        self.position += 1;
        (self.hook)(self.position)
    }

    fn forced(&mut self) -> Vec<u32> {
        (self.position % 7).checked_sub(3).map_or(Vec::new(), |done| (1..=4).skip(done).collect())
    }

    fn fork(&self) -> Box<dyn Constraint> {
        Box::new(self.clone())
    }
}

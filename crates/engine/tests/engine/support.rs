//! A stand-in for a model whose logits depend on every token that its pages hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::{FutureExt, StreamExt};
use tokenmill_engine::{
    Abilities, Batch, Core, CoreError, Event, Events, Finish, Job, Memory, PAGE_TOKENS, Page,
    Pooler, Pooling, Scheduler,
};
use tokenmill_model::PoolingMode;
use tokenmill_sampling::{Candidates, Constraint, Sampler, TokenScores, score};

pub const VOCAB: usize = 24;

/// Computing this token panics.
pub const POISON: u32 = VOCAB as u32 - 1;

pub struct HashCore {
    memory: Memory,
    /// Each slot holds a hash of the prefix that ends there, as real keys depend on their prefix.
    pages: Vec<[u64; PAGE_TOKENS]>,
    logits: Vec<f32>,
    states: Vec<f32>,
    /// Then it refuses a span that is not a whole input.
    pub is_encoder: bool,
    /// The number of rows in each step so far.
    pub steps: Vec<usize>,
    /// Their sum, for when the core has been given away.
    pub rows: Arc<AtomicUsize>,
    pub most_logit_rows: usize,
    pub saved_pages: usize,
    mistakes: bool,
}

impl HashCore {
    pub fn new(pages: usize) -> Self {
        Self {
            memory: Memory::new(pages),
            pages: vec![[0; PAGE_TOKENS]; pages],
            logits: Vec::new(),
            states: Vec::new(),
            is_encoder: false,
            steps: Vec::new(),
            rows: Arc::default(),
            most_logit_rows: 0,
            saved_pages: 0,
            mistakes: false,
        }
    }

    /// Agrees with the usual core about three times in four.
    pub fn sloppy(pages: usize) -> Self {
        Self { mistakes: true, ..Self::new(pages) }
    }

    fn make_copies(&mut self) {
        for (from, to) in self.memory.take_copies() {
            self.pages[to as usize] = self.pages[from as usize];
        }
    }
}

pub fn mix(state: u64, value: u64) -> u64 {
    fastrand::Rng::with_seed(state.rotate_left(7) ^ value).u64(..)
}

pub fn logits_after(state: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(state);
    (0..VOCAB as u32).map(|id| if id == POISON { -100.0 } else { rng.f32() * 4.0 }).collect()
}

impl Core for HashCore {
    fn vocab_size(&self) -> usize {
        VOCAB
    }

    fn memory(&mut self) -> &mut Memory {
        &mut self.memory
    }

    fn step(&mut self, batch: &Batch) -> Result<&[f32], CoreError> {
        self.make_copies();
        assert!(!batch.tokens().contains(&POISON), "poisoned");
        self.logits.clear();
        self.states.clear();
        for span in batch.spans() {
            assert!(!self.is_encoder || self.memory.len(span.sequence) == 0, "a partial input");
            let table = self.memory.page_table(span.sequence);
            for (slot, row) in (self.memory.len(span.sequence)..).zip(span.rows.clone()) {
                assert_eq!(batch.positions()[row] as usize, slot);
                let at = |slot: usize| (table[slot / PAGE_TOKENS] as usize, slot % PAGE_TOKENS);
                let past = (0..slot).map(at).map(|(page, offset)| self.pages[page][offset]);
                let state = mix(past.fold(0, u64::wrapping_add), batch.tokens()[row].into());
                self.pages[at(slot).0][at(slot).1] = state;
                if batch.state_rows().contains(&(row as u32)) {
                    self.states.extend(logits_after(state));
                }
                if batch.logit_rows().contains(&(row as u32)) {
                    let errs = self.mistakes && state.is_multiple_of(4);
                    self.logits.extend(logits_after(state ^ u64::from(errs)));
                }
            }
            self.memory.advance(span.sequence, span.rows.len());
        }
        self.steps.push(batch.tokens().len());
        self.rows.fetch_add(batch.tokens().len(), Relaxed);
        self.most_logit_rows = self.most_logit_rows.max(batch.logit_rows().len());
        Ok(&self.logits)
    }

    fn abilities(&self) -> Abilities {
        let is_encoder = self.is_encoder;
        Abilities { generates: !is_encoder, is_encoder, embedding_size: Some(VOCAB), labels: None }
    }

    fn pooler(&self, tokens: &[u32], pooling: Pooling) -> Option<Pooler> {
        Some(Pooler::new(pooling.head, &[PoolingMode::Mean], VOCAB, pooling.skipped..tokens.len()))
    }

    fn states(&mut self) -> Result<&[f32], CoreError> {
        Ok(&self.states)
    }

    fn save_page(&mut self, page: Page) -> Vec<u8> {
        self.saved_pages += 1;
        self.make_copies();
        self.pages[page as usize].iter().flat_map(|slot| slot.to_le_bytes()).collect()
    }

    fn restore_page(&mut self, page: Page, bytes: &[u8]) -> bool {
        self.make_copies();
        let slots: Vec<_> =
            bytes.as_chunks().0.iter().map(|slot| u64::from_le_bytes(*slot)).collect();
        slots.try_into().map(|slots| self.pages[page as usize] = slots).is_ok()
    }
}

/// The events that a job must give, worked out with no cache, batch or page.
pub fn expected(job: &Job, context: usize) -> Outcome {
    let mut sum = 0u64;
    let mut advance = |token: u32| {
        let state = mix(sum, token.into());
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
        let events = scheduler.submit(jobs.to_vec()).unwrap();
        Self {
            events,
            outcomes: vec![Outcome::default(); jobs.len()],
            cached: vec![None; jobs.len()],
            draft_scores: vec![Vec::new(); jobs.len()],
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

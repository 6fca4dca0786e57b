//! Handing jobs to the engine, which for a prompt with media waits until those are encoded.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};

use tokenmill_engine::{Engine, Events, Job, MediaSpan, SubmitError};
use tokenmill_media::{Encoder, Encoding, Modality, Refusal};

use super::encode::Encoded;
use super::error::{Failure, GenerateError};
use super::media::{Layout, Placed, blame};
use super::stream::Usage;

pub(super) fn prompt_usage(prompts: &[Encoded]) -> Usage {
    let tokens_of = |modality| prompts.iter().map(|it| it.layout.tokens_of(modality)).sum();
    Usage {
        prompt_tokens: prompts.iter().map(|prompt| prompt.tokens.len()).sum(),
        image_tokens: tokens_of(Modality::Image),
        video_tokens: tokens_of(Modality::Video),
        audio_tokens: tokens_of(Modality::Audio),
        ..Usage::default()
    }
}

/// Gives the jobs' events if they could start, and their media if they have any.
pub(super) fn submit(
    engine: &Arc<Engine>,
    encoder: Option<&Encoder>,
    jobs: Vec<Job>,
    prompts: &mut [Encoded],
) -> Result<(Option<Events>, Option<Waiting>), GenerateError> {
    let layouts = Vec::from_iter(prompts.iter_mut().map(|it| std::mem::take(&mut it.layout)));
    let has_media = layouts.iter().any(|layout| !layout.chunks.is_empty());
    let Some(encoder) = encoder.filter(|_| has_media) else {
        return Ok((Some(engine.submit(jobs)?), None));
    };
    let mut waiting = Waiting::new(encoder, layouts, jobs, engine)?;
    Ok((waiting.try_submit()?, Some(waiting)))
}

/// A request's media, from the encoder's queue to the end of its reply.
pub(super) struct Waiting {
    encoding: Encoding,
    /// For each prompt, its spans without their rows.
    spans: Vec<Vec<MediaSpan>>,
    /// Those of each prompt together. Empty once submitted.
    jobs: Vec<Job>,
    engine: Weak<Engine>,
}

impl Waiting {
    /// Takes a layout for each prompt. This blocks while new files are decoded.
    fn new(
        encoder: &Encoder,
        layouts: Vec<Layout>,
        jobs: Vec<Job>,
        engine: &Arc<Engine>,
    ) -> Result<Self, GenerateError> {
        let span = |Placed { start, chunk, .. }: &Placed| MediaSpan {
            start: *start,
            rows: Arc::default(),
            len: chunk.tokens,
            grid: chunk.grid,
            is_causal: encoder.is_causal(),
            digest: chunk.digest,
        };
        let spans = layouts.iter().map(|it| it.chunks.iter().map(span).collect()).collect();
        let placed = layouts.into_iter().flat_map(|layout| layout.chunks);
        let (chunks, names): (_, Vec<_>) = placed.map(|it| (it.chunk, it.name)).unzip();
        let salt = jobs.first().and_then(|job| job.cache_salt.as_deref());
        let encoding = encoder.encode(chunks, salt).map_err(|refusal| match refusal {
            Refusal::Chunk { index, error } => blame(&names[index], error),
            Refusal::TooLarge { .. } => GenerateError::Conflict {
                field: "prompt",
                problem: format!("is too large: {refusal}"),
            },
            Refusal::Busy => SubmitError::QueueFull.into(),
            Refusal::Stopped => SubmitError::Stopped.into(),
        })?;
        Ok(Self { encoding, spans, jobs, engine: Arc::downgrade(engine) })
    }

    pub fn is_submitted(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Submits at once if all rows were cached, so that a full queue is a refusal.
    fn try_submit(&mut self) -> Result<Option<Events>, SubmitError> {
        match self.encoding.poll_rows(&Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(rows)) => self.submit(rows).map(Some),
            _ => Ok(None),
        }
    }

    /// Hands the jobs to the engine once their rows are there.
    pub fn poll_submit(&mut self, context: &Context) -> Poll<Result<Events, Failure>> {
        let rows = ready!(self.encoding.poll_rows(context));
        let rows = rows.map_err(|error| Failure::Engine(error.to_string()))?;
        Poll::Ready(self.submit(rows).map_err(|error| match error {
            SubmitError::QueueFull => Failure::Busy,
            SubmitError::BadMedia(problem) => Failure::Unsatisfiable(problem.into()),
            other => Failure::Engine(other.to_string()),
        }))
    }

    fn submit(&mut self, rows: Vec<Arc<[f32]>>) -> Result<Events, SubmitError> {
        let (mut jobs, mut rows) = (std::mem::take(&mut self.jobs), rows.into_iter());
        let candidates = jobs.len() / self.spans.len();
        for (spans, jobs) in self.spans.drain(..).zip(jobs.chunks_mut(candidates)) {
            let spans = spans.into_iter().zip(&mut rows);
            let media = Arc::from_iter(spans.map(|(span, rows)| MediaSpan { rows, ..span }));
            jobs.iter_mut().for_each(|job| job.media = Arc::clone(&media));
        }
        self.engine.upgrade().ok_or(SubmitError::Stopped)?.submit(jobs)
    }
}

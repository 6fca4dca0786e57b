//! The one path from texts, ids, conversations and pairs to embeddings or scores.
//!
//! Each item of a [`Request`] becomes one job, and the jobs of all requests share the engine's steps.

mod encode;
mod error;
mod outcome;
mod parts;
mod request;
mod sentences;

use std::time::Instant;

use tokenmill_engine::{Head, Job, Pooling};

use crate::Task;
use crate::reply::{Generator, ensure};
use encode::Encoder;
pub use error::{Place, PoolError, PoolFailure, Problem};
use outcome::Finishing;
pub use outcome::{Pending, Pooled};
use parts::Parts;
pub use request::{Input, Item, Output, Request, Truncation};
pub(crate) use sentences::Sentences;

impl Generator {
    /// Checks a request and queues it. This blocks while its items are templated and tokenized.
    pub fn pool(&self, request: Request) -> Result<Pending, PoolError> {
        let abilities = self.engine().abilities();
        let (task, head, size) = match request.output {
            Output::Embedding => (Task::Embed, Head::Embedding, abilities.embedding_size),
            Output::Scores => (Task::Score, Head::Scores, abilities.labels),
            Output::Ranking => (Task::Rank, Head::Scores, abilities.labels),
        };
        task.check(abilities)?;
        let size = size.unwrap_or_default();
        let width = request.dimensions.unwrap_or(size);
        let expected = format_args!("between 1 and {size}, the size of this model's output");
        ensure((1..=size).contains(&width), "dimensions", expected)?;
        request.validate(width)?;

        let Request { input, output, normalize, priority, cache_salt, replica, arrival, .. } =
            request;
        let encoder = Encoder {
            model: self,
            output,
            add_special: request.add_special_tokens,
            truncation: request.truncation,
            template: request.template.as_deref(),
        };
        let jobs = Vec::from_iter(encoder.encode(input)?.into_iter().map(|(framed, skipped)| {
            let pooling = Pooling { head, second_segment: framed.second_segment, skipped };
            let (cache_salt, adapter) = (cache_salt.clone(), request.adapter.clone());
            Job { priority, cache_salt, adapter, replica, ..Job::pooled(framed.tokens, pooling) }
        }));
        let (items, tokens) = (jobs.len(), jobs.iter().map(|job| job.prompt.len()).sum());
        let by_default = output == Output::Embedding && self.sentences().normalize;
        let finishing = Finishing { output, width, normalize: normalize.unwrap_or(by_default) };
        let queued = Instant::now();
        let parts = Parts::submit(self.engine(), jobs)?;
        Ok(Pending::new(parts, items, tokens, finishing, self.stopwatch(arrival, queued, 0)))
    }
}

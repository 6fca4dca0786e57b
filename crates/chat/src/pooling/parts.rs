//! Spreading a large request over the replicas, each of which has only some of the cores.

use futures::{Stream, StreamExt, stream};
use tokenmill_engine::{Engine, Event, Events, Job, SubmitError};

/// A request is divided only if its parts average at least this, so that small ones share steps.
const MIN_PART_TOKENS: usize = 512;

/// A request's submissions, each with the index of its first item.
pub(super) struct Parts(Vec<(usize, Events)>);

impl Parts {
    /// If one is refused, the others are cancelled.
    pub fn submit(engine: &Engine, jobs: Vec<Job>) -> Result<Self, SubmitError> {
        let has_preference = jobs.iter().any(|job| job.replica.is_some());
        let takers = || engine.replicas().iter().filter(|replica| replica.takes_work).count();
        let parts = divide(jobs, if has_preference { 1 } else { takers() }).into_iter();
        let submitted = parts.map(|(first, jobs)| Ok((first, engine.submit(jobs)?)));
        submitted.collect::<Result<_, _>>().map(Self)
    }

    /// Each with its item's index in the request.
    pub fn events(&mut self) -> impl Stream<Item = (usize, Event)> {
        stream::select_all(self.0.iter_mut().map(|(first, events)| {
            let first = *first;
            events.map(move |(index, event)| (first + index, event))
        }))
    }

    /// The first part's.
    pub fn replica(&self) -> Option<usize> {
        self.0.first().map(|(_, events)| events.replica())
    }
}

/// At most `most` runs of nearly equal tokens. Neighbours stay together, as they may share a prefix.
fn divide(jobs: Vec<Job>, most: usize) -> Vec<(usize, Vec<Job>)> {
    let tokens: usize = jobs.iter().map(|job| job.prompt.len()).sum();
    let count = most.min(tokens / MIN_PART_TOKENS).max(1);
    let (mut parts, mut before) = (Vec::<(usize, Vec<Job>)>::new(), 0);
    for (index, job) in jobs.into_iter().enumerate() {
        let middle = before + job.prompt.len() / 2;
        before += job.prompt.len();
        let begins_part = parts.len() < count && middle >= parts.len() * (tokens / count);
        match parts.last_mut() {
            Some((_, part)) if !begins_part => part.push(job),
            _ => parts.push((index, vec![job])),
        }
    }
    parts
}

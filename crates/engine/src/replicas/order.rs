//! A submission, as the fleet remembers it until its last job ends.

use std::sync::Arc;

use super::census::Sighting;
use super::shadow::Trail;
use crate::Job;
use crate::outbox::Lease;

/// A submission that may have caused this many failures ends, even if none was proved on it.
const MAX_SUSPICIONS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Sent,
    /// The scheduler has it, and has yet to report a step since.
    Taken,
    Reported,
}

pub(crate) struct Order {
    pub(super) jobs: Arc<[Job]>,
    pub(super) lease: Arc<Lease>,
    pub(super) stage: Stage,
    /// Of its first prompt. Empty if placement does not look at it.
    pub(super) trail: Trail,
    /// Leading pages of the trail that its replica had when it came.
    pub(super) found_pages: usize,
    pub(super) sighting: Sighting,
    suspicions: usize,
    /// How much had been delivered at the latest of them.
    suspected_at: Option<usize>,
}

impl Order {
    /// This hashes the first prompt if `follows_prefix`.
    pub fn new(jobs: Vec<Job>, lease: Arc<Lease>, follows_prefix: bool) -> Self {
        Self {
            trail: jobs.first().filter(|_| follows_prefix).map(Trail::new).unwrap_or_default(),
            jobs: jobs.into(),
            lease,
            stage: Stage::Sent,
            found_pages: 0,
            sighting: Sighting::default(),
            suspicions: 0,
            suspected_at: None,
        }
    }

    pub(super) fn preference(&self) -> Option<usize> {
        self.jobs.first()?.replica
    }

    /// Then its jobs have steps to themselves, until they are past where their replica failed.
    pub(super) fn is_suspect(&self) -> bool {
        self.suspicions > 0
    }

    /// Notes that it may have made its replica fail. True if it must not be tried again: it has now
    /// done so twice at the same place, this time with no other to blame.
    pub(super) fn suspect(&mut self, is_alone: bool) -> bool {
        let place = self.lease.delivered();
        let is_repeat = self.suspected_at.replace(place) == Some(place);
        self.suspicions += 1;
        (is_repeat && is_alone) || self.suspicions >= MAX_SUSPICIONS
    }
}
